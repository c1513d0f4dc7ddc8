"""Values between a workflow and its journal. The first run gets them from their JSON, as a replay does."""

import dataclasses
import json
from contextlib import suppress
from functools import cached_property, lru_cache
from types import NoneType
from typing import Any

from pydantic import (
    BaseModel,
    ConfigDict,
    PydanticUserError,
    Secret,
    SecretBytes,
    SecretStr,
    TypeAdapter,
    ValidationError,
)
from pydantic_core import SchemaValidator, to_json, to_jsonable_python

from callboard.core.tools.output import Output, without_checks
from callboard.core.values import digest, plain
from callboard.errors import Refusal
from callboard.messages.chat import Image, ToolResult

BINARY = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="strings")


class ValueType:
    """A type that pydantic does not know is treated as no type at all."""

    def __init__(self, kind: Any) -> None:
        try:
            # In a list, a model keeps its own configuration and any other type gets ours.
            self._adapter: TypeAdapter[Any] = TypeAdapter(list[kind], config=BINARY)
        except (PydanticUserError, TypeError):
            self._adapter, kind = TypeAdapter(list[Any], config=BINARY), Any
        self.kind = kind

    @cached_property
    def schema(self) -> dict[str, Any]:
        return TypeAdapter(self.kind).json_schema()

    @property
    def result_schema(self) -> dict[str, Any]:
        """What a step's result must fit when a person gives it. Empty if any text will do."""
        with suppress(PydanticUserError):
            return {} if self.kind in (None, NoneType, str, Image, ToolResult) else self.schema
        return {}

    def dump(self, value: Any) -> Any:
        """Raises `ValueError` for what JSON cannot hold."""
        return plain(json.loads(self._adapter.dump_json([value], by_alias=True, warnings=False))[0])

    def check(self, given: Any) -> Any:
        """JSON as the type's validators leave it, or a `Refusal`."""
        try:
            return self.dump(self._adapter.validate_json(to_json([given]))[0])
        except ValidationError as error:
            found = [f"{'.'.join(map(str, each['loc'][1:])) or 'value'}: {each['msg']}" for each in error.errors()[:8]]
            raise Refusal("; ".join(found)) from None

    def holds(self, value: Any) -> bool:
        with suppress(Exception):
            return bool(self._loader.validate_json(to_json([value])))
        return False

    def load(self, stored: Output) -> Any:
        """No validator runs, so a replay gets the same in any year. What does not fit the type stays plain JSON."""
        with suppress(Exception):
            return self._loader.validate_json(to_json([stored.value]))[0]
        return stored.value

    @cached_property
    def _loader(self) -> SchemaValidator:
        return SchemaValidator(without_checks(self._adapter.core_schema), {"val_json_bytes": "base64"})


def value_type(kind: Any) -> ValueType:
    with suppress(TypeError):  # An annotation may hold something that cannot be hashed.
        return _known_type(kind)
    return ValueType(kind)


_known_type = lru_cache(maxsize=1024)(ValueType)


def as_arguments(given: dict[str, Any]) -> dict[str, Any]:
    """Raises `ValueError` for what JSON cannot hold."""
    arguments: dict[str, Any] = plain(to_jsonable_python(given, inf_nan_mode="strings", by_alias=True))
    return arguments


def digest_of(arguments: dict[str, Any]) -> str:
    """Raises `ValueError` for what JSON cannot hold, and for a secret, of which it would hold only asterisks."""
    return digest(to_jsonable_python(_ordered(arguments), inf_nan_mode="strings"))[:32]


def refuse_secrets(arguments: dict[str, Any]) -> None:
    """Raises `ValueError` if one of pydantic's secrets is among them, however deep."""
    _ordered(arguments)


def _ordered(value: Any) -> Any:
    """Each process gives a set another order."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, Secret | SecretStr | SecretBytes):
        raise ValueError(f"a {type(value).__name__} is not stored")
    if isinstance(value, set | frozenset):
        return sorted(to_json(_ordered(item)) for item in value)
    if isinstance(value, BaseModel):
        return _ordered(dict(value))
    if dataclasses.is_dataclass(value):
        return {field.name: _ordered(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: _ordered(item) for key, item in value.items()}
    return list(map(_ordered, value)) if isinstance(value, list | tuple) else value
