"""A function's parameters as a JSON Schema and a validator."""

import inspect
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import to_json

from callboard.core.tools.arguments import clarified
from callboard.core.tools.context import ToolContext
from callboard.core.tools.contract import Tool
from callboard.core.tools.docstrings import Note, split_docstring
from callboard.core.tools.hints import for_pydantic, remarks
from callboard.errors import ConfigurationError

Function = Callable[..., Any]


class Signature:
    """Read from the type hints and the docstring of any callable."""

    def __init__(self, function: Function, name: str, skip: int = 0) -> None:
        """The first `skip` parameters are the caller's to fill."""
        layers = _layers(function)
        try:
            whole = signature_of(function)
        except (TypeError, ValueError):
            raise ConfigurationError(f"Tool '{name}' does not show its parameters. Wrap it in a function.") from None
        bound = {keyword for layer in layers if isinstance(layer, partial) for keyword in layer.keywords}
        parameters = _named([each for each in list(whole.parameters.values())[skip:] if each.name not in bound], name)
        self.description, notes = split_docstring(_docstring(layers), whole.parameters)
        self.returns: Any = Any
        self.hints: dict[str, Any] = {}
        with suppress(Exception):  # A function works without this type, so it need not be one that can be found.
            if whole.return_annotation is not whole.empty:
                self.returns = for_pydantic(_resolved(whole.return_annotation, layers[-1]), {})
            if returns := " ".join(remarks(_resolved(whole.return_annotation, layers[-1]))):
                self.description = f"{self.description}\n\nReturns: {returns}".strip()
        self.positional = [each.name for each in parameters if each.kind is each.POSITIONAL_ONLY]
        self.context_names: list[str] = []
        self._names: dict[str, str] = {}
        fields: dict[str, Any] = {}
        said: dict[str, list[str]] = {}
        twins: dict[Any, Any] = {}
        for parameter in parameters:
            hint = _hint(layers[-1], parameter, name, twins)
            if is_context(hint):
                self.context_names.append(parameter.name)
                continue
            # Fields get neutral names, since a parameter may be called `schema` or `_id`.
            field = f"p{len(fields)}"
            self._names[field], self.hints[parameter.name] = parameter.name, hint
            note = notes.get(parameter.name, Note())
            said[parameter.name] = [*remarks(hint), note.text, f"({note.type})" if note.type and hint is Any else ""]
            extra: list[Any] = [Field(alias=parameter.name)]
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
        for parameter_name, texts in said.items():
            _describe(self.schema, parameter_name, texts)

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Typed values that share nothing with `arguments`. Raises pydantic's `ValidationError`."""
        values = self._model.__pydantic_validator__.validate_json(to_json(arguments)).__dict__
        return {name: values[field] for field, name in self._names.items()}


class TypedTool(Tool):
    """A tool whose arguments are checked and converted by a function's type hints."""

    signature: Signature

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        with suppress(ValidationError):
            return self.signature.validate(arguments)
        try:
            return self.signature.validate(clarified(arguments, self._accepted))
        except ValidationError as error:
            raise self.invalid([(item["loc"], item["msg"]) for item in error.errors()]) from None


class PlainSchema(GenerateJsonSchema):
    """Leaves out the titles of fields, which would cost tokens on every turn and say nothing."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        return _with_remarks(super().model_schema(schema), schema["cls"])

    def dataclass_schema(self, schema: Any) -> JsonSchemaValue:
        return _with_remarks(super().dataclass_schema(schema), schema["cls"])

    def typed_dict_schema(self, schema: Any) -> JsonSchemaValue:
        return _with_remarks(super().typed_dict_schema(schema), schema.get("cls"))


def is_context(hint: Any) -> bool:
    if isinstance(hint, str):
        return hint.rpartition("[")[0].endswith("ToolContext") or hint.endswith("ToolContext")
    kinds = [hint, *get_args(hint)] if type(None) in get_args(hint) else [hint]
    return any((get_origin(kind) or kind) is ToolContext for kind in kinds)


def signature_of(function: Function) -> inspect.Signature:
    return inspect.signature(_bare(function))


def name_of(function: Function) -> str:
    layers = _layers(function)
    outermost = next(layer for layer in layers if not isinstance(layer, partial) or hasattr(layer, "__name__"))
    return getattr(outermost, "__name__", type(outermost).__name__)


def _bare(function: Function) -> Function:
    """After `update_wrapper`, a partial claims to take the arguments that it has filled in."""
    if isinstance(function, partial):
        return partial(_bare(function.func), *function.args, **function.keywords)
    return function


def _layers(function: Any) -> list[Any]:
    """A callable and all that it stands for, down to the function whose source has the hints."""
    if isinstance(function, partial):
        return [function, *_layers(function.func)]
    if hasattr(function, "__wrapped__"):
        return [function, *_layers(function.__wrapped__)]
    if callable(function) and inspect.isfunction(type(function).__call__) and not inspect.isclass(function):
        return [function, *_layers(function.__call__)]
    return [function]


def _docstring(layers: list[Any]) -> str:
    """The outermost one, and for a callable object that of `__call__` too."""
    texts: list[str] = []
    for layer in layers:
        is_call = getattr(layer, "__name__", "") == "__call__"
        # Python supplies text of its own for a partial, for `__call__` and for a dataclass.
        text = vars(layer).get("__doc__") if isinstance(layer, partial) else layer.__doc__
        text = text or ("" if is_call or isinstance(layer, partial) else inspect.getdoc(layer))
        made_up = f"{(layer if inspect.isclass(layer) else type(layer)).__name__}("
        if text and not text.startswith(made_up) and (is_call or not texts):
            texts.append(inspect.cleandoc(text))
    return "\n\n".join(dict.fromkeys(texts))


def _named(parameters: list[inspect.Parameter], tool: str) -> list[inspect.Parameter]:
    """Beside named parameters, `*args` and `**kwargs` without a type are left empty."""
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    for each in parameters:
        if each not in named and not (named and each.annotation in (each.empty, Any, object, "Any", "object")):
            raise ConfigurationError(f"Tool '{tool}' cannot take '{each}'. Use named parameters.")
    return named


def _hint(function: Function, parameter: inspect.Parameter, tool: str, twins: dict[Any, Any]) -> Any:
    if parameter.annotation is parameter.empty:
        return Any
    if is_context(parameter.annotation):
        return ToolContext
    try:
        return for_pydantic(_resolved(parameter.annotation, function), twins)
    except NameError as error:
        raise ConfigurationError(
            f"Tool '{tool}': the type of '{parameter.name}' cannot be found ({error}). Define it at module level."
        ) from None


def _resolved(annotation: Any, function: Function) -> Any:
    scope = vars(sys.modules.get(getattr(function, "__module__", ""), sys))
    holder = type("Holder", (), {"__annotations__": {"hint": annotation}})
    return get_type_hints(holder, getattr(function, "__globals__", scope), {}, include_extras=True)["hint"]


def _with_remarks(schema: JsonSchemaValue, kind: Any) -> JsonSchemaValue:
    with suppress(NameError, TypeError):  # Pydantic also finds types that were defined inside a function.
        for name, hint in get_type_hints(kind, include_extras=True).items():
            _describe(schema, name, remarks(hint))
    return schema


def _describe(schema: JsonSchemaValue, name: str, texts: Iterable[str]) -> None:
    """Add to the description of a property."""
    if (field := schema.get("properties", {}).get(name)) is not None:
        every = dict.fromkeys(filter(None, [field.get("description"), *texts]))
        field |= {"description": "\n".join(every)} if every else {}
