"""The one notation in which every format shows what plain text would lose.

10⁶  H₂O  x^{n}  x_{i}    raised and lowered text
~~not~~                   struck out
[hidden: text]            hidden
[white text: text]        in white, with no fill known behind it
text <address>            a link
☒  ☐                      a box that is ticked, or not
[merged left]             a cell that is part of the one to its left
[merged: North]           a cell that is part of the one above it, which says "North"
"""

import re
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Literal, NamedTuple

from callboard.toolkit.reading.symbols import symbol_text

Script = Literal["", "^", "_"]
SMALL = "0123456789+-−=()"
SCRIPTS = {"^": str.maketrans(SMALL, "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁼⁽⁾"), "_": str.maketrans(SMALL, "₀₁₂₃₄₅₆₇₈₉₊₋₋₌₍₎")}
MERGED_LEFT = "[merged left]"
WIDEST_SPAN = 256
"""A cell can claim to span any number of columns. Only this many are written out."""


class Look(NamedTuple):
    """Those features of a run of text that change what it means."""

    script: Script = ""
    struck: bool = False
    hidden: bool = False
    font: str = ""
    link: str = ""
    white: bool = False
    filled: bool = False
    """Something lies behind the text, or may, against which white shows."""

    @property
    def blends_in(self) -> bool:
        return self.white and not (self.filled or self.hidden)


PLAIN, FILLED = Look(), Look(filled=True)
Run = tuple[str, Look]


def join(runs: Iterable[Run]) -> str:
    """Runs as one text. Neighbours that look alike share one mark, however the file has split them."""
    texts = [run if run[1] is PLAIN or not run[1].font else _as_drawn(*run) for run in runs]
    if all(look in (PLAIN, FILLED) for _, look in texts):
        return "".join(text for text, _ in texts)
    return _marked([run for run in texts if run[0]], 0)


def _as_drawn(text: str, look: Look) -> Run:
    return symbol_text(text, look.font), look._replace(font="")


def _marked(runs: list[Run], depth: int) -> str:
    if depth == len(MARKS):
        return "".join(text for text, _ in runs)
    feature, mark = MARKS[depth]
    parts = []
    for value, alike in groupby(runs, lambda run: getattr(run[1], feature)):
        text = _marked(list(alike), depth + 1)
        core = text.strip()
        parts.append(text.replace(core, mark(core, value), 1) if value and core else text)
    return "".join(parts)


def scripted(text: str, script: str) -> str:
    if re.fullmatch("[®™©°*†‡]+|st|nd|rd|th", text):  # These mean the same on the line.
        return text
    return text.translate(SCRIPTS[script]) if set(text) <= set(SMALL) else f"{script}{{{text}}}"


def link(text: str, address: str) -> str:
    if address.removeprefix("mailto:").rstrip("/") in (text.rstrip("/"), ""):
        return text
    return f"{text} <{address}>".lstrip()


def hidden(text: str) -> str:
    return text and f"[hidden: {text}]"


def box(ticked: bool) -> str:
    return "☒" if ticked else "☐"


def bullet(character: str, font: str) -> str:
    """What stands before an item. Only a box, a tick or a cross says more than that it is one."""
    drawn = symbol_text(character, font)
    return drawn if drawn in ("☒", "☑", "☐", "✓", "✔", "✗", "✘") else "-"


def merged(above: str) -> str:
    """A cell that belongs to one in an earlier row. The mark keeps an amount from being counted twice."""
    return f"[merged: {above[:80]}{'...' * (len(above) > 80)}]" if above else "[merged]"


def attachment(name: str, size: int) -> str:
    return f"[Attachment: {name} ({size:,} bytes). Read it with `member`.]"


def picture(name: str) -> str:
    return f'[Picture: see it with member="{name.rpartition("/")[2]}"]'


def table_row(cells: Iterable[str]) -> str:
    flat = (" ".join(cell.splitlines()).replace("|", "\\|") for cell in cells)
    return f"| {' | '.join(flat)} |"


class Spans:
    """Lays out the rows of a table in which a cell says how many rows and columns it spans."""

    def __init__(self) -> None:
        self._covered: dict[int, tuple[int, str]] = {}
        """By column: how many more rows a cell above reaches down, and what stands in them."""

    def row(self, cells: Iterable[tuple[str, int, int]]) -> str:
        """`cells` has the text, the rows and the columns of each cell that starts in this row."""
        shown = {column: text for column, (_, text) in self._covered.items()}
        self._covered = {column: (left - 1, text) for column, (left, text) in self._covered.items() if left > 1}
        column = 0
        for text, rows, columns in cells:
            while column in shown:
                column += 1
            for step in range(min(max(columns, 1), WIDEST_SPAN)):
                shown[column + step] = MERGED_LEFT if step else text
                if rows > 1:
                    self._covered[column + step] = rows - 1, MERGED_LEFT if step else merged(text)
        return table_row(shown.get(column, "") for column in range(max(shown, default=-1) + 1))


MARKS: list[tuple[str, Callable[[str, str], str]]] = [
    ("hidden", lambda text, _: hidden(text)),
    ("blends_in", lambda text, _: f"[white text: {text}]"),
    ("link", link),
    ("struck", lambda text, _: f"~~{text}~~"),
    ("script", scripted),
]
"""The features of a `Look` from the outermost mark to the innermost."""
