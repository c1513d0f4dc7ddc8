"""Whether a reply is an answer: of the right type, and no slip."""

import json
import re
from collections.abc import Collection
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from callboard.core.conversation import prompts, slips
from callboard.core.conversation.state import Answer, Conversation
from callboard.core.tools.signature import PlainSchema
from callboard.core.values import plain
from callboard.errors import ConfigurationError, Refusal

CORRECTIONS = 2
FENCED = re.compile(r"```(?:json)?[ \t\r]*\n(.*?)```", re.DOTALL)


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

    def from_text(self, text: str, as_it_stands: bool = False) -> Any:
        """The whole text, its fenced block, or else the last object that stands apart in it and has a wanted field."""
        value: Any = text.strip()
        fenced = FENCED.search(text)
        try:
            value = plain(json.loads(fenced[1] if fenced and value[0] not in '{["' else text))
        except (ValueError, RecursionError):
            for apart, found in slips.json_objects(text):
                if apart and (found.keys() & self.parameters["properties"] or _answer_call(found)):
                    value = found
        if not isinstance(value, dict):
            return self._checked(value)
        if (arguments := _answer_call(value)) is not None:
            if not as_it_stands:
                raise Refusal("it is a call written as text.")
            value = arguments
        return self.from_arguments(value)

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


def _answer_call(found: dict[str, Any]) -> dict[str, Any] | None:
    name, arguments = slips.as_call(found)
    return arguments if name == "final_answer" and isinstance(arguments, dict) else None


def output_of(conversation: Conversation, kind: OutputType | None, tools: Collection[str]) -> Any:
    """The task's output. A `Refusal` is a correction or, once those are used up, why the task fails."""
    answer, last = conversation.answer, conversation.corrections >= CORRECTIONS
    assert answer is not None
    if answer.typed:
        return answer.value
    if not last and (slip := _slip(answer, conversation, kind, tools)):
        raise Refusal(slip)
    if kind is None:
        return answer.value
    try:
        return kind.from_text(answer.value, as_it_stands=last)
    except Refusal as wrong:
        why = f"The answer does not fit the agent's output type: {wrong}"
        raise Refusal(why if last else kind.correction(wrong)) from None


def is_stuck(conversation: Conversation, kind: OutputType | None, tools: Collection[str]) -> bool:
    """The replies on both sides of a correction are slips, so nothing in them is worth mending."""
    replies = conversation.messages[-3::2] if conversation.just_corrected else []
    said = [_slip(Answer(reply.text, cut_off=reply.truncated), conversation, kind, tools) for reply in replies]
    return bool(said) and all(said) and prompts.CUT_OFF not in said


def _slip(answer: Answer, conversation: Conversation, kind: OutputType | None, tools: Collection[str]) -> str | None:
    # An answer in the right form may still name `final_answer`, and is then no slip.
    if kind and not answer.cut_off and "final_answer" in answer.value:
        return None
    others = [name for name in tools if name != "final_answer"]
    return slips.correction(answer, others, conversation.messages, conversation.asked, bool(kind))
