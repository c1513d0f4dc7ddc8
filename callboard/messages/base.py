"""The base of every message type."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

from pydantic import BaseModel, ConfigDict

Fields = ParamSpec("Fields")
Message = TypeVar("Message", bound=BaseModel)


class Frozen(BaseModel):
    # Validators are built on first use, which keeps `import callboard` quick.
    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, ser_json_bytes="base64", val_json_bytes="base64"
    )


def unchecked(kind: Callable[Fields, Message]) -> Callable[Fields, Message]:
    """A constructor that skips validation, for the messages that every turn makes from values already checked.

    It takes half the time and memory of the usual one. Fields with a default factory must be given.
    """
    model = cast(type[Message], kind)
    defaults = {name: field.default for name, field in model.model_fields.items()}
    names, new = set(defaults), object.__new__
    slots = ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
    set_values, set_names, set_extra, set_private = (vars(BaseModel)[slot].__set__ for slot in slots)

    def make(**fields: Any) -> Message:
        message = new(model)
        set_values(message, defaults | fields)
        set_names(message, names)
        set_extra(message, None)
        set_private(message, None)
        return message

    return cast(Callable[Fields, Message], make)
