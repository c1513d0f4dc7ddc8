"""Whether a reply is an answer: its type, and the slips that are worth one more turn."""

import contextlib
import json
import re
from collections.abc import Collection
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from callboard.core import prompts
from callboard.core.canonical import plain
from callboard.core.conversation import Answer, Conversation
from callboard.core.signature import PlainSchema
from callboard.errors import ConfigurationError, Refusal

CORRECTIONS = 2
FENCED = re.compile(r"```(?:json)?\s*\n(.*?)```", re.DOTALL)
CALL_OPENING = re.compile(
    r"""(?:\s|`{1,3}\w*|<[\w|/]{1,20}>|\[)*+
        (?: \{ .{0,80}? "(?:name|tool|function)" \s*:\s* "(?P<named>[\w-]+)" | (?P<called>[\w-]+) \s? [({] )""",
    re.VERBOSE | re.DOTALL,
)
CALL_INSIDE = re.compile(r"""["']name["']\s*:\s*["'](?:[\w-]+\.)?([\w-]+)["']\s*,\s*["'](?:arguments|parameters)["']""")


class OutputType:
    """An agent's `output=`, as the answer tool's schema and as a check."""

    def __init__(self, kind: Any) -> None:
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
            schema = self._adapter.json_schema(schema_generator=PlainSchema)
        except PydanticUserError as error:
            raise ConfigurationError(f"output={kind!r} cannot be written as JSON: {error.message}") from None
        # A tool's arguments are an object, so any other type is wrapped in one.
        self._wrapped = "properties" not in schema
        if self._wrapped:
            shared = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            schema = {"type": "object", "properties": {"answer": schema}, "required": ["answer"], **shared}
        self.parameters = schema
        fields = (f'"{name}": <{field.get("type", "value")}>' for name, field in schema["properties"].items())
        self.form = "{" + ", ".join(fields) + "}"
        """The top level of the schema, short enough for a small model to copy."""

    def correction(self, problem: Refusal) -> str:
        return prompts.WRONG_TYPE.format(problem=problem, form=self.form)

    def from_arguments(self, arguments: dict[str, Any]) -> Any:
        return self._checked(arguments.get("answer", arguments) if self._wrapped else arguments)

    def from_text(self, text: str) -> Any:
        value: Any = text.strip()
        fenced = FENCED.search(text)
        for part in (text, fenced[1] if fenced else "", text[text.find("{") : text.rfind("}") + 1]):
            with contextlib.suppress(ValueError, RecursionError):
                value = plain(json.loads(part))
                break
        return self.from_arguments(value) if isinstance(value, dict) else self._checked(value)

    def load(self, stored: Any) -> Any:
        return self._adapter.validate_json(json.dumps(stored))

    def _checked(self, value: Any) -> Any:
        """The value as the model gave it, since only that is sure to validate again in another process."""
        try:
            self.load(value)
        except ValidationError as error:
            found = [f"{'.'.join(map(str, e['loc'])) or 'answer'}: {e['msg']}" for e in error.errors()[:8]]
            raise Refusal(f"{'; '.join(found)}.") from None
        return value


def output_of(conversation: Conversation, kind: OutputType | None, tools: Collection[str]) -> Any:
    """The task's output. A `Refusal` is a correction, or once those are used up, why the task fails."""
    answer, last = conversation.answer, conversation.corrections >= CORRECTIONS
    assert answer is not None
    if answer.typed:
        return answer.value
    if kind is None:
        if not last and (problem := correction(answer, tools, conversation.calls_made > 0)):
            raise Refusal(problem)
        return answer.value
    try:
        return kind.from_text(answer.value)
    except Refusal as wrong:
        if last:
            raise Refusal(f"The answer does not fit the agent's output type: {wrong}") from None
        raise Refusal(correction(answer, tools, conversation.calls_made > 0) or kind.correction(wrong)) from None


def correction(answer: Answer, tools: Collection[str], has_called: bool = True) -> str | None:
    """What to say to a reply that is not meant as an answer. Text is never run as a call."""
    text = answer.value.strip()
    if answer.cut_off:
        return prompts.CUT_OFF
    if not text:
        return prompts.EMPTY.format(or_call=f", or call one of these tools: {', '.join(tools)}" if tools else "")
    found = CALL_OPENING.match(text)
    if found and (name := found["named"] or found["called"]) in tools and text[-1] in "})]>`":
        return prompts.CALL_AS_TEXT.format(tool=name)
    # Prose may quote a call. It is no answer if the model has done nothing else, or stops to wait for the result.
    if (not has_called or text.rstrip("`\n").endswith("}")) and (found := CALL_INSIDE.search(text)):
        return prompts.CALL_AS_TEXT.format(tool=found[1]) if found[1] in tools else None
    return None
