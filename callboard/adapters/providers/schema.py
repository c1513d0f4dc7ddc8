"""A tool's JSON Schema in a form that every provider takes. Calls are checked against the original."""

import re
from typing import Any

from callboard.adapters.providers.history import Json
from callboard.core.tools.arguments import referenced

_NOT_AT_THE_ROOT = {"$schema", "$ref", "allOf", "anyOf", "oneOf", "not", "enum", "const"}
_SCHEMAS_BY_NAME = {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas"}
_SCHEMAS = {"items", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf"}
_SCHEMAS |= {"not", "if", "then", "else", "contains", "propertyNames", "unevaluatedItems", "unevaluatedProperties"}


def portable(schema: Json) -> Json:
    """The root becomes a plain object with `properties`, every array gets `items`, and all is in draft 2020-12."""
    flat = _flatten(schema, schema, set())
    return dict(_mended(flat | {"type": "object"}))


def _flatten(node: Any, root: Json, seen: set[str]) -> Json:
    if not isinstance(node, dict):
        return {"properties": {}}
    flat = {key: value for key, value in node.items() if key not in _NOT_AT_THE_ROOT}
    properties, required = dict(flat.get("properties") or {}), list(flat.pop("required", None) or ())
    parts = list(node.get("allOf", ()))
    if isinstance(reference := node.get("$ref"), str) and reference not in seen:
        seen.add(reference)
        parts.append(referenced(reference, root))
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


def _mended(node: Any) -> Any:
    if isinstance(node, list):
        return [_mended(item) for item in node]
    if not isinstance(node, dict):
        return node
    fixed = _in_draft_2020(node)
    for key, value in fixed.items():
        if key in _SCHEMAS_BY_NAME and isinstance(value, dict):
            fixed[key] = {name: _mended(item) for name, item in value.items()}
        elif key in _SCHEMAS:
            fixed[key] = _mended(value)
    kind = node.get("type")
    if kind == "array" or (isinstance(kind, list) and "array" in kind):
        fixed.setdefault("items", {})
    return fixed


def _in_draft_2020(node: Json) -> Json:
    """One level of a schema, without the spellings of older drafts that Anthropic refuses."""
    new = {key: value for key, value in node.items() if key not in ("$schema", "additionalItems")}
    if isinstance(node.get("items"), list):
        new |= {"prefixItems": node["items"], "items": node.get("additionalItems", {})}
    if new.get("prefixItems") == []:
        del new["prefixItems"]
    if re.search(r"#.", str(node.get("$id", ""))):
        del new["$id"]
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(flag), bool) and new.pop(flag) and bound in new:
            new[flag] = new.pop(bound)
    if isinstance(reference := node.get("$ref"), str):
        new["$ref"] = re.sub(r"/items/(?=\d+(/|$))", "/prefixItems/", reference)
    return new
