"""A tool's JSON Schema in a form that every provider takes. Calls are checked against the original."""

from typing import Any
from urllib.parse import unquote

from callboard.adapters.providers.history import Json

_NOT_AT_THE_ROOT = {"$schema", "$ref", "allOf", "anyOf", "oneOf", "not", "enum", "const"}
_SCHEMAS_BY_NAME = {"properties", "patternProperties", "$defs", "definitions"}
_SCHEMAS = {"items", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf"}


def portable(schema: Json) -> Json:
    """The root becomes a plain object with `properties`, and every array gets `items`."""
    flat = _flatten(schema, schema, set())
    return dict(_with_items(flat | {"type": "object"}))


def _flatten(node: Any, root: Json, seen: set[str]) -> Json:
    if not isinstance(node, dict):
        return {"properties": {}}
    flat = {key: value for key, value in node.items() if key not in _NOT_AT_THE_ROOT}
    properties, required = dict(flat.get("properties") or {}), list(flat.pop("required", None) or ())
    parts = list(node.get("allOf", ()))
    if isinstance(reference := node.get("$ref"), str) and reference not in seen:
        seen.add(reference)
        parts.append(_resolve(reference, root))
    every = [_flatten(part, root, seen) for part in parts]
    some = [_flatten(part, root, seen) for part in (*node.get("anyOf", ()), *node.get("oneOf", ()))]
    for part in every:
        properties = part["properties"] | properties
        required += part.get("required", ())
    choices: dict[str, list[Any]] = {}
    for part in some:
        required += [name for name in part.get("required", ()) if all(name in p.get("required", ()) for p in some)]
        for name, choice in part["properties"].items():
            if choice not in choices.setdefault(name, []):
                choices[name].append(choice)
    for name, options in choices.items():
        properties.setdefault(name, options[0] if len(options) == 1 else {"anyOf": options})
    return flat | {"properties": properties} | ({"required": list(dict.fromkeys(required))} if required else {})


def _resolve(reference: str, root: Json) -> Any:
    node: Any = root if reference.startswith("#") else None
    for step in unquote(reference).split("/")[1:]:
        node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
    return node


def _with_items(node: Any) -> Any:
    if isinstance(node, list):
        return [_with_items(item) for item in node]
    if not isinstance(node, dict):
        return node
    fixed = dict(node)
    for key, value in node.items():
        if key in _SCHEMAS_BY_NAME and isinstance(value, dict):
            fixed[key] = {name: _with_items(item) for name, item in value.items()}
        elif key in _SCHEMAS:
            fixed[key] = _with_items(value)
    kind = node.get("type")
    if kind == "array" or (isinstance(kind, list) and "array" in kind):
        fixed.setdefault("items", {})
    return fixed
