"""An agent's `output=`: the schema of its answers, their one validation, and their way back from the journal."""

import json
import re
from contextlib import suppress
from difflib import get_close_matches
from functools import cached_property, partial
from typing import Any, NamedTuple

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import SchemaValidator, core_schema, to_json

from callboard.core.tools.arguments import clarified
from callboard.core.tools.signature import PlainSchema
from callboard.core.values import json_objects, plain
from callboard.errors import ConfigurationError, Refusal, describe

FENCED = re.compile(r"```(?:json)?[ \t\r]*\n(.*?)```", re.DOTALL)
CHECKS = frozenset(
    {"gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length", "pattern", "now_op", "tz_constraint", "strict"}
)


class Output(NamedTuple):
    """An answer as the journal holds it. See `TaskCompleted`."""

    value: Any
    given: Any = None


class OutputType:
    def __init__(self, kind: Any) -> None:
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
            schema = self._adapter.json_schema(schema_generator=PlainSchema)
        except PydanticUserError as error:
            raise ConfigurationError(f"output={kind!r} cannot be written as JSON: {error.message}") from None
        self._schema = dict(schema)
        # A tool's arguments are an object, so any other type is wrapped in one.
        self._wrapped = "properties" not in schema
        if self._wrapped:
            shared = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            schema = {"type": "object", "properties": {"answer": schema}, "required": ["answer"], **shared}
        self.parameters = schema
        fields = (f'"{name}": <{field.get("type", "value")}>' for name, field in schema["properties"].items())
        self.form = "{" + ", ".join(fields) + "}"
        """The top level of the schema, in one line."""

    def from_arguments(self, arguments: dict[str, Any]) -> Output:
        if self._wrapped:
            return self.validate(arguments.get("answer", arguments))
        fields = self.parameters["properties"]
        if fields and not arguments.keys() & fields.keys():
            # Whatever the model meant, a type whose fields all have defaults would accept this as an empty answer.
            if len(arguments) == 1 and isinstance(inner := next(iter(arguments.values())), dict):
                return self.from_arguments(inner)
            raise Refusal(f"It has none of the fields {', '.join(fields)}. Give them even if they are empty.")
        for name in arguments.keys() - fields.keys():
            if meant := get_close_matches(name.lower(), fields.keys() - arguments.keys(), n=1, cutoff=0.8):
                raise Refusal(f"There is no field '{name}'. Did you mean '{meant[0]}'?")
        return self.validate(arguments)

    def from_text(self, text: str) -> Output:
        """The whole text, or else the one JSON value in it that stands apart. Of two, either might be a draft."""
        try:
            value = plain(json.loads(text))
        except (ValueError, RecursionError):
            wanted = {*self.parameters["properties"], "arguments"}
            found = [each for apart, each in json_objects(text) if apart and each.keys() & wanted]
            for fenced in FENCED.findall(text):
                with suppress(ValueError, RecursionError):
                    found.append(plain(json.loads(fenced)))
            value = found[0] if found else text.strip()
            if any(other != value for other in found):
                raise Refusal("It holds several different answers. Give only the final one.") from None
        if not isinstance(value, dict):
            return self.validate(value)
        is_call = value.get("name") == "final_answer" and isinstance(value.get("arguments"), dict)
        return self.from_arguments(value["arguments"] if is_call else value)

    def load(self, stored: Output) -> Any:
        """The answer as its type. No validator runs again, and what no longer fits the type stays plain JSON."""
        with suppress(Exception):
            if stored.given is not None:
                return self._adapter.validate_json(to_json(stored.given))
        with suppress(Exception):
            return self._loader.validate_json(to_json(stored.value))
        return stored.value

    def validate(self, given: Any) -> Output:
        try:
            try:
                answer = self._adapter.validate_json(to_json(given))
            except ValidationError:
                if (clearer := clarified(given, self._schema)) == given:
                    raise
                answer = self._adapter.validate_json(to_json(given := clearer))
            value = plain(self._adapter.dump_python(answer, mode="json", by_alias=True, warnings=False))
        except ValidationError as error:
            found = [f"{'.'.join(map(str, e['loc'])) or 'answer'}: {e['msg']}" for e in error.errors()[:8]]
            raise Refusal(f"{'; '.join(found)}.") from None
        except Exception as error:
            raise Refusal(f"{describe(error)}.") from None
        # Some types lose something on the way to JSON, such as a `SecretStr` or an excluded field.
        with suppress(Exception):
            if self.load(Output(value)) == answer:
                return Output(value)
        return Output(value, given)

    @cached_property
    def _loader(self) -> SchemaValidator:
        return SchemaValidator(without_checks(self._adapter.core_schema))


def without_checks(schema: Any) -> Any:
    """A core schema that only converts: it has no constraints, and none of the program's validators."""
    if isinstance(schema, list | tuple):
        return type(schema)(map(without_checks, schema))
    if not isinstance(schema, dict):
        return schema
    if not isinstance(kind := schema.get("type"), str):
        return {name: without_checks(item) for name, item in schema.items()}
    reference = {"ref": schema["ref"]} if "ref" in schema else {}
    if kind in ("function-before", "function-after", "function-wrap") and not _is_pydantics(schema["function"]):
        return without_checks(schema["schema"]) | reference
    if kind in ("model", "dataclass"):
        build = partial(_build, schema["cls"], kind, schema.get("root_model", False))
        return core_schema.no_info_after_validator_function(build, without_checks(schema["schema"]), **reference)
    plain_parts = ("default", "expected", "metadata", "serialization")
    loose = {name: part if name in plain_parts else without_checks(part) for name, part in schema.items()}
    if kind.endswith("-field"):
        loose.pop("validation_alias", None)
        loose |= {"validation_alias": schema["serialization_alias"]} if "serialization_alias" in schema else {}
    return {name: part for name, part in loose.items() if name not in CHECKS}


def _is_pydantics(function: dict[str, Any]) -> bool:
    return str(getattr(function["function"], "__module__", "")).startswith("pydantic")


def _build(cls: Any, kind: str, is_root: bool, fields: Any) -> Any:
    if kind == "model":
        return cls.model_construct(fields) if is_root else cls.model_construct(**fields[0], **fields[1] or {})
    instance = object.__new__(cls)
    for name, value in fields[0].items():
        object.__setattr__(instance, name, value)
    return instance
