"""Any Python value as JSON, whole and exact.

Data frames, arrays and database rows are known by their methods, so none of their libraries is imported.
"""

import dataclasses
import math
from collections.abc import Collection, Iterable
from datetime import date, time
from enum import Enum
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from callboard.core.values import MAX_DEPTH
from callboard.errors import describe

MISSING = ("NAType", "NaTType", "MaskedConstant")
"""The types of pandas's and numpy's marks for a missing value."""
TABLE_METHODS = ("to_dicts", "to_pylist", "to_list")
"""Those with which polars and pyarrow give plain rows."""


def to_json_value(value: Any, above: tuple[int, ...] = ()) -> Any:
    """A part that cannot be converted is replaced by a note, and the rest is kept."""
    if value is None or type(value) in (str, int, bool):
        return value
    if id(value) in above or len(above) > MAX_DEPTH:
        return f"<a {type(value).__name__} that {'holds itself' if id(value) in above else 'is nested too deep'}>"
    try:
        return _converted(value, (*above, id(value)))
    except Exception as error:
        return f"<a {type(value).__name__} that cannot be shown: {describe(error)}>"


def _converted(value: Any, above: tuple[int, ...]) -> Any:
    kind = type(value)
    if kind.__name__ in MISSING:
        return None
    if isinstance(value, Enum):
        return to_json_value(value.value, above)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else {"nan": "NaN", "inf": "Infinity"}.get(f"{value}", "-Infinity")
    if isinstance(value, str | int):
        return str.__str__(value) if isinstance(value, str) else int(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value).decode(errors="backslashreplace")
    if (pairs := _fields(value, above)) is not None:
        return _object(pairs, above)
    if (listed := _listed(value)) is not value:
        return to_json_value(listed, above)
    if isinstance(value, Collection):
        return [to_json_value(item, above) for item in value]
    try:
        return to_jsonable_python(value, inf_nan_mode="strings")
    except PydanticSerializationError:
        if hasattr(value, "__dict__") and str(value) == object.__repr__(value):  # Its text would say nothing.
            return _object([item for item in vars(value).items() if not item[0].startswith("_")], above) or str(value)
        return str(value)


def _fields(value: Any, above: tuple[int, ...]) -> Iterable[tuple[Any, Any]] | None:
    """The names and values of whatever has named parts."""
    if isinstance(value, BaseModel):
        dumped = value.model_dump(mode="json", by_alias=True, fallback=lambda odd: to_json_value(odd, above))
        return dumped.items() if isinstance(dumped, dict) else None
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(names := getattr(value, "_fields", None), tuple) and isinstance(value, Collection):
        return zip(names, value, strict=True)
    if (dtype := getattr(value, "dtype", None)) is not None and getattr(dtype, "names", None) and not value.shape:
        return [(name, value[name]) for name in dtype.names]
    if hasattr(type(value), "itertuples") or not hasattr(type(value), "keys"):
        return None
    # A row of sqlite3 has keys, but gives its values when it is iterated.
    return value.items() if hasattr(type(value), "items") else zip(value.keys(), value, strict=True)


def _listed(value: Any) -> Any:
    """A table or an array in Python's own types, or else the value itself."""
    kind = type(value)
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if hasattr(kind, "itertuples"):
        table = {"columns": list(value.columns), "rows": list(value.itertuples(index=False, name=None))}
        is_numbered = list(value.index) == list(range(len(value))) and not any(value.index.names)
        return table if is_numbered else {"index_names": list(value.index.names), "index": list(value.index)} | table
    if hasattr(kind, "tolist") and hasattr(value, "dtype"):
        if getattr(value.dtype, "names", None) or getattr(value.dtype, "kind", "") in ("m", "M"):
            # `tolist` would lose the fields' names, and give times in nanoseconds as bare numbers.
            return list(value) if value.shape else None if str(value) == "NaT" else str(value)
        return value.tolist()
    return next((getattr(value, name)() for name in TABLE_METHODS if hasattr(kind, name)), value)


def _object(pairs: Iterable[tuple[Any, Any]], above: tuple[int, ...]) -> Any:
    """A list of pairs if the keys cannot be told apart as JSON's, as when a query gives two columns one name."""
    items = [[to_json_value(key, above), to_json_value(item, above)] for key, item in pairs]
    if any(isinstance(key, list | dict) for key, _ in items):
        return items
    named = {key if isinstance(key, str) else str(key): item for key, item in items}
    return named if len(named) == len(items) else items
