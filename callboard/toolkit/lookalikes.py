"""Text that looks the same but is stored otherwise, which a model cannot tell apart and so cannot copy exactly."""

import contextlib
import heapq
import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from callboard.text import nearest

SPACES = "\u00a0\u2000-\u200a\u202f\u205f\u3000"
INVISIBLE = "\u00ad\u200b\u200e\u200f\u2060\ufeff"
# An escape, a class, a count, a group's name, or a letter with its accents. Only the last has other spellings.
TOKEN = re.compile(
    r"\\.|\[\^?\]?(?:\\.|\[:\^?\w+:\]|[^\]\\])*+\]|\{[^{}]*\}|\(\?P?<\w+>"
    "|([\u1100-\u1112][\u1161-\u1175][\u11a8-\u11c2]?|.[\u0300-\u036f\u3099\u309a]*)",
    re.S,
)


def folded(text: str) -> str:
    """One spelling for all that look alike: composed accents, plain spaces, and nothing that has no width."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", re.sub(f"[{INVISIBLE}]", "", re.sub(f"[{SPACES}]", " ", text)))


def the_same(wanted: str, names: Iterable[str]) -> list[str]:
    """The name itself if it is there, or else all that look like it."""
    plain = folded(wanted)
    alike = [name for name in names if folded(name) == plain]
    return [wanted] if wanted in alike else alike


def paths_like(root: Path, names: Iterable[str]) -> list[Path]:
    """What lies below `root` at a path that looks like this one. No link is followed."""
    found = [root]
    for name in names:
        folders, found = found, []
        for folder in folders:
            with contextlib.suppress(OSError):
                found += [folder / each for each in the_same(name, () if folder.is_symlink() else os.listdir(folder))]
    return found


def in_any_spelling(pattern: str) -> str:
    """A regular expression that matches its accents whether composed or not, and any space for a plain one."""

    def spellings(token: re.Match[str]) -> str:
        if token[0] == " " and not re.search(r"\(\?[a-z]*x", pattern):  # With that flag, a space stands for nothing.
            return f"[ {SPACES}]"
        forms = {token[0], unicodedata.normalize("NFC", token[0]), unicodedata.normalize("NFD", token[0])}
        return f"(?:{'|'.join(sorted(forms))})" if token[1] and len(forms) > 1 and token[0][0].isalpha() else token[0]

    return TOKEN.sub(spellings, pattern)


def lookalike_pattern(text: str) -> re.Pattern[str]:
    """Matches `text` however it is stored. An unusual space or an invisible character in it is taken as meant."""
    letters = (each if each == " " else re.escape(each) for each in unicodedata.normalize("NFC", text))
    return re.compile(f"[{INVISIBLE}]*?".join(map(in_any_spelling, letters)) + "(?![\u0300-\u036f])")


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
