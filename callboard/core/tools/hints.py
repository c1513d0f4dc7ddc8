"""Type hints: the words in them, and their form for pydantic."""

import operator
import sys
import typing
from collections.abc import Iterator
from functools import reduce
from types import UnionType
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import typing_extensions


def remarks(hint: Any) -> Iterator[str]:
    """The plain text and the `Doc`s of every `Annotated` in a hint, which pydantic passes over."""
    parts = get_args(hint)
    if get_origin(hint) is Annotated:
        said = (each.documentation if isinstance(each, typing_extensions.Doc) else each for each in parts[1:])
        yield from (text for text in said if isinstance(text, str))
        parts = parts[:1]
    for part in parts:
        yield from remarks(part)


def for_pydantic(hint: Any, twins: dict[Any, Any]) -> Any:
    """Before Python 3.12 pydantic refuses `typing.TypedDict`, so each gets a twin from typing_extensions."""
    if sys.version_info >= (3, 12):
        return hint
    if typing.is_typeddict(hint):
        if hint not in twins:
            # The twin exists before its fields do, since one of them may hold the type itself.
            twin = twins[hint] = typing_extensions.TypedDict(hint.__name__, {})  # type: ignore[operator]
            fields = get_type_hints(hint, include_extras=True)
            twin.__annotations__ = {name: for_pydantic(field, twins) for name, field in fields.items()}
            for name in ("__doc__", "__required_keys__", "__optional_keys__"):
                setattr(twin, name, getattr(hint, name))
        return twins[hint]
    parts = tuple(for_pydantic(part, twins) for part in get_args(hint))
    if all(map(operator.is_, parts, get_args(hint))):
        return hint
    origin = get_origin(hint)
    return reduce(operator.or_, parts) if origin is UnionType else origin[parts if parts[1:] else parts[0]]
