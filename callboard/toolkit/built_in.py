"""What the built-in tools share: arguments as pydantic models, and results that fit in a page."""

import json
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic.json_schema import JsonSchemaValue

from callboard.core.ports.content import PAGE_BYTES
from callboard.core.tools.contract import Tool
from callboard.core.tools.signature import PlainSchema

Text = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]
"""A whole number has one spelling, so it is taken as text. A fraction is not: 3.10 would become "3.1"."""
FROM_JSON = BeforeValidator(lambda value: json.loads(value) if isinstance(value, str) else value)
"""For a list that a model may send as the text of its JSON."""


class Arguments(BaseModel):
    """The arguments of one tool. "3" is taken for 3, "true" for true, and null for an argument left out."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        return {name: value for name, value in given.items() if value is not None} if isinstance(given, dict) else given

    @classmethod
    def parameters(cls) -> dict[str, Any]:
        return cls.model_json_schema(schema_generator=_TerseSchema)


class _TerseSchema(PlainSchema):
    """An argument that may be left out needs no mention of null, and a model's class name says nothing."""

    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        return super().default_schema(schema) if schema.get("default") else self.generate_inner(schema["schema"])

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        return {key: value for key, value in super().model_schema(schema).items() if key != "title"}


class BuiltInTool(Tool):
    built_in = True
    _arguments: ClassVar[type[Arguments]]

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            return self._arguments.model_validate(arguments).model_dump(exclude_unset=True)
        except ValidationError as error:
            raise self.invalid([(item["loc"], item["msg"]) for item in error.errors()]) from None


def listing(lines: Iterable[str], more: str, *, truncated: bool = False, notes: Sequence[str] = ()) -> str:
    """As many lines as fit in a page, then the advice `more` if any were left out."""
    kept, room = [], PAGE_BYTES - 1024
    for line in lines:
        if (room := room - len(line.encode()) - 1) < 0:
            break
        kept.append(line)
    return "\n".join([*kept, *notes, *[f"[{more}]"] * (truncated or room < 0)])
