"""Text that looks the same but is stored otherwise, which a model cannot tell apart and so cannot copy exactly."""

import heapq
import re
import unicodedata
from collections.abc import Iterable
from pathlib import PurePosixPath

from callboard.core.values import nearest

SPACES = "\u00a0\u2000-\u200a\u202f\u205f\u3000"
INVISIBLE = "\u00ad\u200b\u200e\u200f\u2060\ufeff"


def folded(text: str) -> str:
    """One spelling for all that look alike: composed accents, plain spaces, and nothing that has no width."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", re.sub(f"[{INVISIBLE}]", "", re.sub(f"[{SPACES}]", " ", text)))


def the_same(wanted: str, names: Iterable[str]) -> list[str]:
    """The name itself if it is there, or else all that look like it."""
    alike = [name for name in names if folded(name) == folded(wanted)]
    return [wanted] if wanted in alike else alike


def spelt_out(text: str) -> str:
    """With an escape for each character that hides a difference."""
    return re.sub(f"[{SPACES}{INVISIBLE}\u0300-\u036f]", lambda found: f"\\u{ord(found[0]):04x}", text)


def nearest_paths(wanted: str, paths: Iterable[str]) -> str:
    """The paths that were most likely meant. Comparing is slow, so those with the most in common are picked first."""
    text = folded(wanted[-200:]).casefold()
    triples = {text[at : at + 3] for at in range(len(text) - 2)}

    def shared(path: str) -> tuple[int, int]:
        return sum(map(folded(path).casefold().__contains__, triples)), -len(path)

    likely = heapq.nlargest(200, paths, key=shared)
    stem = PurePosixPath(text).stem
    return nearest(wanted[-200:], [path for path in likely if PurePosixPath(path).stem.casefold() == stem] or likely)
