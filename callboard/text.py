"""Values as text for a person or a model. Any layer may import this module."""

import json
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


def as_text(value: Any) -> str:
    """A string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def clip(text: str, most: int) -> str:
    """The head and the tail of a long text."""
    if len(text) <= most:
        return text
    return f"{text[: most * 3 // 4]}\n[... {len(text) - most:,} characters left out ...]\n{text[-(most // 4) :]}"


def nearest(name: str, known: Iterable[str], most: int = 5) -> str:
    """The known names that are closest to `name`, as text for an error."""
    names = list(known)
    return ", ".join(get_close_matches(name[:200], names, n=most, cutoff=0)) or "none"
