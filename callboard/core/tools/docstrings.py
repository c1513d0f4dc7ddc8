"""Moving what a docstring says of each parameter to that parameter. Every other word stays where it was.

The libraries that parse docstrings drop what they do not expect, such as a warning after the last section.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

_HEADING = re.compile(r"(?i)\s*(args|arguments|param(eter)?s|(keyword|other) (args|arguments|parameters))(:?)\s*")
_UNDERLINE = re.compile(r"\s*-{3,}\s*")
_ENTRIES = {
    "google": re.compile(r"\s*(?:- )?(?P<name>\w+)\s*(?:\((?P<type>.*?)\)\s*)?:(?P<text>.*)"),
    "numpy": re.compile(r"\s*(?P<name>\w+)\s*(?::(?P<type>.*))?"),
    "sphinx": re.compile(r"\s*:(?:param|parameter|arg|key|keyword) (?:(?P<type>[^:]+) )?(?P<name>\w+):(?P<text>.*)"),
    "sphinx type": re.compile(r"\s*:type (?P<name>\w+):(?P<type>.*)"),
}


class Note(NamedTuple):
    text: str = ""
    type: str = ""


def split_docstring(docstring: str, names: Collection[str]) -> tuple[str, dict[str, Note]]:
    """The text without the entries for these parameters, and the entries. Google, NumPy or Sphinx style."""
    lines, kept = docstring.splitlines()[::-1], list[str]()
    notes: dict[str, Note] = {}
    heading: list[str] = []
    style, depth = "", 0
    while lines:
        line = lines.pop()
        is_underlined = bool(lines and _UNDERLINE.fullmatch(lines[-1]))
        if (title := _HEADING.fullmatch(line)) and (title[5] or is_underlined):
            kept += heading
            heading = [line, lines.pop()] if is_underlined else [line]
            style, depth = "numpy" if is_underlined else "google", _indent(line)
            continue
        found = (_ENTRIES[each].fullmatch(line) for each in (style, "sphinx", "sphinx type") if each)
        if entry := next((each.groupdict("") for each in found if each and each["name"] in names), None):
            words, earlier = [entry.get("text", "")], notes.get(entry["name"], Note())
            while _continues(lines, _indent(line)):
                words.append(lines.pop())
            notes[entry["name"]] = Note(_joined(earlier.text, *words), _joined(earlier.type, entry["type"]))
            heading = []
            continue
        kept += [*heading, line]
        heading = []
        if is_underlined or (style == "google" and line.strip() and _indent(line) <= depth):
            style = ""
    return re.sub(r"\n{3,}", "\n\n", "\n".join(kept + heading)).strip(), notes


def _continues(lines: list[str], depth: int) -> bool:
    """Whether the next line with words on it is indented further."""
    return _indent(next((line for line in reversed(lines) if line.strip()), "")) > depth


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _joined(*texts: str) -> str:
    return " ".join(" ".join(texts).split())
