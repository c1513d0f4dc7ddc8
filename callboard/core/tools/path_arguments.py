"""Finding the paths among a tool's arguments by its JSON Schema, where pydantic marks each `Path`."""

from collections.abc import Iterator, Mapping
from typing import Any

PATH_FORMATS = ("path", "file-path", "directory-path")


def holds_paths(schema: Any, whole: Mapping[str, Any], visited: tuple[str, ...] = ()) -> bool:
    """Whether a `Path` can occur anywhere in a value of this schema, which is a part of `whole`."""
    if isinstance(schema, list):
        return any(holds_paths(item, whole, visited) for item in schema)
    if not isinstance(schema, dict):
        return False
    if isinstance(reference := schema.get("$ref"), str) and reference not in visited:
        return holds_paths(_definition(reference, whole), whole, (*visited, reference))
    return schema.get("format") in PATH_FORMATS or holds_paths(list(schema.values()), whole, visited)


def paths_in(value: Any, schema: Any, whole: Mapping[str, Any]) -> Iterator[Any]:
    """The parts of a JSON value that stand where the schema has a `Path`."""
    if not isinstance(schema, dict) or value is None:
        return
    if schema.get("format") in PATH_FORMATS and not isinstance(value, list | dict):
        yield value
    referenced = [_definition(schema["$ref"], whole)] if "$ref" in schema else []
    for other in (*referenced, *schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())):
        yield from paths_in(value, other, whole)
    if isinstance(value, list):
        fixed = schema.get("prefixItems", ())
        for index, item in enumerate(value):
            yield from paths_in(item, fixed[index] if index < len(fixed) else schema.get("items"), whole)
    elif isinstance(value, dict):
        fields = schema.get("properties", {})
        defaults = {name: field.get("default") for name, field in fields.items() if isinstance(field, dict)}
        for name, item in (defaults | value).items():
            yield from paths_in(name, schema.get("propertyNames"), whole)
            yield from paths_in(item, fields.get(name, schema.get("additionalProperties")), whole)


def _definition(reference: str, whole: Mapping[str, Any]) -> Any:
    return whole.get("$defs", {}).get(reference.removeprefix("#/$defs/"))
