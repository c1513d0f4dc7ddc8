"""Which lines of a file an agent has been shown, so that it replaces no others without being told.

Each stretch of lines that was shown leaves a note with hashes of its text. A line counts as seen for as long as the
file still has that text in that place. The notes are a task's `ToolContext.notes`, so they survive a crash.
"""

import hashlib
import os
from collections.abc import MutableMapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from callboard.toolkit.anchors import line_end, printable, split_lines

HASH_CHARS = 8
MOST_BLOCKS = 32
"""A stretch is hashed in blocks, so that someone's change to one line does not void all the rest."""


def lines_of(text: str) -> list[str]:
    return [line.rstrip("\r\n") for line in split_lines(printable(text), line_end(text))]


class Seen:
    """One agent's view of one file. Lines count from 1 and are as `lines_of` gives them."""

    def __init__(self, notes: MutableMapping[str, Any], file: Path, reply_id: str = "") -> None:
        self._notes, self._reply_id = notes, reply_id
        self._prefix = f"seen:{hashlib.sha256(os.fsencode(file)).hexdigest()[:12]}:"
        # The model has yet to read the results of this reply's calls, so what those show does not count.
        found = (notes[key] for key in list(notes) if key.startswith(self._prefix))
        self._stretches = [note[:3] for note in found if not reply_id or note[3] != reply_id]

    def __bool__(self) -> bool:
        return bool(self._stretches)

    def add(self, first: int, lines: Sequence[str]) -> None:
        if (stretch := _stretch(first, lines)) not in self._stretches:
            self._notes[f"{self._prefix}{first}+{len(lines)}"] = [*stretch, self._reply_id]

    def among(self, lines: Sequence[str]) -> set[int]:
        """The numbers of those of a file's present lines that were shown."""
        seen: set[int] = set()
        for first, count, hashes in self._stretches:
            for index, block in enumerate(_blocks(first, count)):
                noted = hashes[index * HASH_CHARS : (index + 1) * HASH_CHARS]
                if not seen.issuperset(block) and noted == _hash(lines[block.start - 1 : block.stop - 1]):
                    seen.update(block)
        return seen

    def after(self, old: Sequence[str], new: Sequence[str]) -> dict[str, Any]:
        """The notes to add once the agent itself has changed the file. It knows the lines that it wrote."""
        seen, head = self.among(old), _shared(old, new)
        tail = _shared(old[head:][::-1], new[head:][::-1])
        known = {n for n in seen if n <= head} | {n + len(new) - len(old) for n in seen if n > len(old) - tail}
        if seen.issuperset(range(head + 1, len(old) - tail + 1)):
            known.update(range(head + 1, len(new) - tail + 1))
        runs = [[*run] for is_known, run in groupby(range(1, len(new) + 1), known.__contains__) if is_known]
        own = (_stretch(run[0], new[run[0] - 1 : run[-1]]) for run in runs[:MOST_BLOCKS])
        return {f"{self._prefix}own{index}": [*stretch, ""] for index, stretch in enumerate(own)}


def _stretch(first: int, lines: Sequence[str]) -> list[Any]:
    hashes = (_hash(lines[block.start : block.stop]) for block in _blocks(0, len(lines)))
    return [first, len(lines), "".join(hashes)]


def _blocks(first: int, count: int) -> list[range]:
    size = max(8, -(-count // MOST_BLOCKS))
    return [range(start, min(start + size, first + count)) for start in range(first, first + count, size)]


def _hash(lines: Sequence[str]) -> str:
    return hashlib.sha256("\n".join([*lines, ""]).encode()).hexdigest()[:HASH_CHARS]


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    return next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))
