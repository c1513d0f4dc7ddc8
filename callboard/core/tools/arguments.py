"""Values that a model wrote in another form than the schema asks for, but with only one possible meaning."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from pydantic_core import from_json

from callboard.core.values import plain

Schema = dict[str, Any]
_TYPES = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string", list: "array"}
_COMBINATORS = ("anyOf", "oneOf", "allOf")


def clarified(value: Any, schema: Schema) -> Any:
    """A copy to try when `value` has failed validation. It must be validated in its turn.

    Where no text belongs, the text of JSON is taken for that JSON. Where only text belongs, a whole number is taken
    for its digits. Null for an optional field that cannot be null is taken for leaving the field out.
    """
    return _clarified(value, [schema], schema)


def _clarified(value: Any, schemas: list[Any], root: Schema) -> Any:
    choices = _choices(schemas, root)
    if not _fitting(value, choices) and _fitting(meant := _other_reading(value), choices):
        value = meant
    choices = _fitting(value, choices)
    if choices and isinstance(value, list):
        return [_clarified(item, [_item(each, place) for each in choices], root) for place, item in enumerate(value)]
    if not choices or not isinstance(value, dict):
        return value
    fields = {}
    for name, item in value.items():
        owners = [each for each in choices if name in each["properties"]]
        wanted = [each["properties"][name] for each in owners] or [each.get("additionalProperties") for each in choices]
        is_optional = any(name not in each["required"] for each in owners)
        if item is not None or not is_optional or _fitting(None, _choices(wanted, root)):
            fields[name] = _clarified(item, wanted, root)
    return fields


def _other_reading(value: Any) -> Any:
    if type(value) is int:  # A fraction has several spellings: 3.10 would become "3.1".
        return str(value)
    if isinstance(value, str):
        with suppress(ValueError):
            parsed = from_json(value.lower() if value in ("True", "False") else value)
            if plain(parsed) == parsed:  # NaN and 1e999 parse, but are not JSON.
                return parsed
    return value


def _fitting(value: Any, choices: list[Schema]) -> list[Schema]:
    """The choices that allow a value of this type."""
    kind = _TYPES.get(type(value), "object")
    names = {kind, "number"} if kind == "integer" else {kind}

    def allows(choice: Schema) -> bool:
        if listed := [choice["const"]] if "const" in choice else choice.get("enum"):
            return any(type(item) is type(value) for item in listed)
        allowed = choice.get("type", kind)
        return not names.isdisjoint([allowed] if isinstance(allowed, str) else allowed)

    return list(filter(allows, choices))


def _item(schema: Schema, place: int) -> Any:
    items = schema.get("items")
    fixed, rest = (items, schema.get("additionalItems")) if isinstance(items, list) else ((), items)
    fixed = schema.get("prefixItems", fixed)
    return fixed[place] if place < len(fixed) else rest


def _choices(schemas: list[Any], root: Schema) -> list[Schema]:
    """Every form that these schemas offer, without references and combinators."""
    seen: set[int] = set()

    def forms(schema: Any, outer: Schema) -> Iterator[Schema]:
        if schema is False or id(schema) in seen:
            return
        seen.add(id(schema))
        schema = schema if isinstance(schema, dict) else {}
        merged = outer | schema
        merged["properties"] = outer["properties"] | schema.get("properties", {})
        merged["required"] = [*outer["required"], *schema.get("required", ())]
        inner = [part for name in _COMBINATORS for part in schema.get(name, ())]
        inner += [referenced(schema["$ref"], root)] if "$ref" in schema else []
        for part in inner:
            yield from forms(part, merged)
        if not inner:
            yield merged

    return [form for schema in schemas for form in forms(schema, {"properties": {}, "required": []})]


def referenced(reference: str, root: Schema) -> Any:
    """The part of a schema that a `$ref` names, or None if it is elsewhere."""
    node: Any = root if reference.startswith("#") else None
    for step in unquote(reference).split("/")[1:]:
        node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
    return node
