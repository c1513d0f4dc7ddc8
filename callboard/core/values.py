"""Values in the form that the journal stores, so that a live run and a resumed one see the same."""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any

from pydantic_core import from_json, to_json

from callboard.messages.chat import ToolCall

MAX_DEPTH = 100


def clean_text(text: str) -> str:
    """Without lone surrogates, which UTF-8 cannot hold."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


def plain(value: Any) -> Any:
    """A copy made of JSON's types alone. Raises ValueError for what JSON cannot hold."""
    encoded = to_json(value, inf_nan_mode="null")
    copy = from_json(encoded)
    if len(encoded) > 2 * MAX_DEPTH:
        level = [copy]
        for _ in range(MAX_DEPTH):
            containers = (item for item in level if isinstance(item, dict | list))
            level = [inner for item in containers for inner in (item.values() if isinstance(item, dict) else item)]
            if not level:
                return copy
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    return copy


def duplicate(value: Any) -> Any:
    """A deep copy of what is plain already."""
    if isinstance(value, dict):
        return {key: duplicate(item) for key, item in value.items()}
    return [duplicate(item) for item in value] if isinstance(value, list) else value


def digest(value: Any) -> str:
    """SHA-256 of canonical JSON."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def call_digest(call: ToolCall) -> str:
    return digest([call.name, call.arguments])


def json_objects(text: str, most: int = 20) -> Iterator[tuple[bool, dict[str, Any]]]:
    """The outermost JSON objects up to the first broken one, and whether each ends the text or starts a line."""
    at = 0
    for _ in range(most):
        if not (opened := re.compile(r'\{\s*"').search(text, at)):
            return
        try:
            value, at = json.JSONDecoder().raw_decode(text, opened.start())
            found = plain(value)
        except (ValueError, RecursionError):
            return
        yield text[: opened.start()].rstrip(" ").endswith("\n") or not text[at:].strip("`.\n "), found
