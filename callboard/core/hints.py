"""Pointing from a wrong name to the right ones."""

from collections.abc import Iterable
from difflib import get_close_matches


def nearest(name: str, known: Iterable[str], most: int = 5) -> str:
    """The known names that are closest to `name`, as text for an error."""
    names = list(known)
    return ", ".join(get_close_matches(name[:200], names, n=most, cutoff=0)) or "none"
