"""The base of every message type."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, ParamSpec, TypeVar, cast

from pydantic import BaseModel, ConfigDict

Fields = ParamSpec("Fields")
Message = TypeVar("Message", bound=BaseModel)


class Frozen(BaseModel):
    # Validators are built on first use, which keeps `import callboard` quick.
    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, ser_json_bytes="base64", val_json_bytes="base64"
    )


_new = object.__new__
_set_values, _set_names, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
)


def unchecked(kind: Callable[Fields, Message]) -> Callable[Fields, Message]:
    """A constructor that skips validation, for the messages that every run makes from values already checked.

    It takes half the time and memory of the usual one. Fields with a default factory must be given.
    """
    model = cast(type[Message], kind)
    defaults = {name: field.default for name, field in model.model_fields.items()}
    names = _names(model)

    def make(**fields: Any) -> Message:
        message = _new(model)
        _set_values(message, defaults | fields)
        _set_names(message, names)
        _set_extra(message, None)
        _set_private(message, None)
        return message

    return cast(Callable[Fields, Message], make)


def assemble(model: type[Message], values: Iterable[Any]) -> Message:
    """An unchecked message from as many of these values as it has fields, in the fields' order."""
    message = _new(model)
    _set_values(message, dict(zip(_order(model), values, strict=False)))
    _set_names(message, _names(model))
    _set_extra(message, None)
    _set_private(message, None)
    return message


def slim(*messages: BaseModel) -> None:
    """Make validated messages as small as unchecked ones, by dropping their notes of which fields were given."""
    for message in messages:
        _set_names(message, _names(type(message)))


@cache
def _names(model: type[BaseModel]) -> set[str]:
    return set(model.model_fields)


@cache
def _order(model: type[BaseModel]) -> tuple[str, ...]:
    return tuple(model.model_fields)
