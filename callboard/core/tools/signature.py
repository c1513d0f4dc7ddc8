"""A function's parameters as a JSON Schema and a validator."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from callboard.core.tools.context import ToolContext
from callboard.core.tools.contract import Tool
from callboard.errors import ConfigurationError


class Signature:
    """Read from type hints and the docstring (Google, NumPy or Sphinx style)."""

    def __init__(self, function: Callable[..., Any], name: str, skip: int = 0) -> None:
        """The first `skip` parameters are the caller's to fill."""
        target = function.func if isinstance(function, partial) else function
        bound = function.keywords if isinstance(function, partial) else {}
        self.description, notes = _read_docstring(inspect.getdoc(target) or "")
        self.context_names: list[str] = []
        self._names: dict[str, str] = {}
        fields: dict[str, Any] = {}
        for parameter in list(inspect.signature(function).parameters.values())[skip:]:
            if parameter.name in bound:
                continue
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise ConfigurationError(f"Tool '{name}' cannot take '{parameter}'. Use named parameters.")
            hint = _hint(target, parameter, name)
            if is_context(hint):
                self.context_names.append(parameter.name)
                continue
            # Fields get neutral names, since a parameter may be called `schema` or `_id`.
            field = f"p{len(fields)}"
            self._names[field] = parameter.name
            described = {"description": notes[parameter.name]} if parameter.name in notes else {}
            extra: list[Any] = [Field(alias=parameter.name, **described)]  # type: ignore[call-overload]
            if isinstance(default := parameter.default, FieldInfo):
                extra, default = [default, *extra], parameter.empty
            annotation = Annotated[hint, *extra]  # type: ignore[valid-type]
            fields[field] = annotation if default is parameter.empty else (annotation, default)
        try:
            self._model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
            self.schema = self._model.model_json_schema(schema_generator=PlainSchema)
        except PydanticUserError as error:
            cause = error.message.partition(". ")[0]
            raise ConfigurationError(f"Tool '{name}' has a parameter that JSON cannot hold: {cause}.") from None
        del self.schema["title"]

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Typed values that share nothing with `arguments`. Raises pydantic's `ValidationError`."""
        values = self._model.__pydantic_validator__.validate_json(to_json(arguments)).__dict__
        return {name: values[field] for field, name in self._names.items()}


class TypedTool(Tool):
    """A tool whose arguments are checked and converted by a function's type hints."""

    signature: Signature

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            return self.signature.validate(arguments)
        except ValidationError as error:
            raise self.invalid([(item["loc"], item["msg"]) for item in error.errors()]) from None


class PlainSchema(GenerateJsonSchema):
    """Leaves out the titles of fields, which would cost tokens on every turn and say nothing."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def is_context(hint: Any) -> bool:
    if isinstance(hint, str):
        return hint.rpartition("[")[0].endswith("ToolContext") or hint.endswith("ToolContext")
    kinds = [hint, *get_args(hint)] if type(None) in get_args(hint) else [hint]
    return any((get_origin(kind) or kind) is ToolContext for kind in kinds)


def _hint(function: Callable[..., Any], parameter: inspect.Parameter, tool: str) -> Any:
    if parameter.annotation is parameter.empty:
        return Any
    if is_context(parameter.annotation):
        return ToolContext
    scope = vars(sys.modules.get(function.__module__, sys))
    holder = type("Holder", (), {"__annotations__": {"hint": parameter.annotation}})
    try:
        names = getattr(inspect.unwrap(function), "__globals__", scope)
        return get_type_hints(holder, names, {}, include_extras=True)["hint"]
    except NameError as error:
        raise ConfigurationError(
            f"Tool '{tool}': the type of '{parameter.name}' cannot be found ({error}). Define it at module level."
        ) from None


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    if "\n" not in text:
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    notes = {item.arg_name: " ".join(item.description.split()) for item in parsed.params if item.description}
    return (parsed.description or "").strip(), notes
