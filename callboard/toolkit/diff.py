"""Unified diffs that `git apply` accepts, in bounded time."""

import os
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from callboard.errors import Refusal
from callboard.toolkit import system
from callboard.toolkit.anchors import split_lines

INPUT_BYTES = 10 * 1024 * 1024
OUTPUT_BYTES = 2 * 1024 * 1024
WORK = 2_000_000
"""Steps of search. Past them, what is left is shown as replaced: a longer diff, and still a right one."""
Pair = tuple[int, int]


def create_unified_diff(old_text: str | None, new_text: str | None, path: str = "file", *, context: int = 3) -> str:
    """The patch from one text to the other, or "" if they are the same. None stands for no file."""
    if any(_size(text or "") > INPUT_BYTES for text in (old_text, new_text)):
        raise Refusal("A diff takes texts of up to 10 MiB each. Compare smaller parts.")
    if old_text == new_text:
        return ""
    old, new = split_lines(old_text or ""), split_lines(new_text or "")
    if not old and not new:
        change = "new" if old_text is None else "deleted"
        return f"diff --git {_name('a', path).strip()} {_name('b', path).strip()}\n{change} file mode 100644\n"
    parts = [
        f"--- {'/dev/null' if old_text is None else _name('a', path)}\n",
        f"+++ {'/dev/null' if new_text is None else _name('b', path)}\n",
        *_hunks(old, new, max(context, 0)),
    ]
    if _size(diff := "".join(parts)) > OUTPUT_BYTES:
        raise Refusal("The diff is over 2 MiB, and a part of it would not apply. Compare smaller parts.")
    return diff


def diff_files(
    old_path: str | os.PathLike[str], new_path: str | os.PathLike[str], path: str | None = None, *, context: int = 3
) -> str:
    """The patch that gives the first file the content of the second. It names the first, or `path`.

    Bytes that are not UTF-8 survive if the patch is saved with `errors="surrogateescape"`.
    """
    texts = []
    for each in (old_path, new_path):
        place = Path(each).resolve()
        try:
            with system.open_file(place.parent, place) as file:
                data = file.read(INPUT_BYTES + 1)
        except OSError as error:
            raise Refusal(f"'{each}' cannot be compared: {error.strerror}.") from None
        if len(data) > INPUT_BYTES or b"\0" in data:
            raise Refusal(f"'{each}' is binary or over 10 MiB. A diff takes text files up to that size.")
        texts.append(data.decode(errors="surrogateescape"))
    given = Path(old_path)
    name = given.name if given.is_absolute() or ".." in given.parts else given.as_posix()
    return create_unified_diff(texts[0], texts[1], path or name, context=context)


def _size(text: str) -> int:
    return len(text) if text.isascii() or len(text) > INPUT_BYTES else len(text.encode(errors="replace"))


def _name(side: str, path: str) -> str:
    if path.isprintable() and not set(path) & set('"\\'):
        return f"{side}/{path}" + "\t" * (" " in path)
    escaped = "".join(chr(b) if 32 <= b < 127 and chr(b) not in '"\\' else f"\\{b:03o}" for b in os.fsencode(path))
    return f'"{side}/{escaped}"'


def _hunks(old: list[str], new: list[str], context: int) -> Iterator[str]:
    groups: list[list[tuple[int, int, int, int]]] = []
    i = j = 0
    for x, y in [*_common(old, new), (len(old), len(new))]:
        if x > i or y > j:
            if not groups or i - groups[-1][-1][1] > 2 * context:
                groups.append([])
            groups[-1].append((i, x, j, y))
        i, j = x + 1, y + 1
    for group in groups:
        before, after = min(context, group[0][0]), min(context, len(old) - group[-1][1])
        at, end = group[0][0] - before, group[-1][1] + after
        yield f"@@ -{_span(at, end)} +{_span(group[0][2] - before, group[-1][3] + after)} @@\n"
        for i, x, j, y in [*group, (end, end, 0, 0)]:
            for sign, lines in ((" ", old[at:i]), ("-", old[i:x]), ("+", new[j:y])):
                for line in lines:
                    yield sign + line + ("" if line.endswith("\n") else "\n\\ No newline at end of file\n")
            at = x


def _span(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"


def _common(old: list[str], new: list[str]) -> Iterator[Pair]:
    """Lines that stay: those that are unique on both sides, then the shortest script between each two."""
    work, i, j = WORK, 0, 0
    for x, y in [*_unique(old, new), (len(old), len(new))]:
        while i < x and j < y and old[i] == new[j]:
            yield i, j
            i, j = i + 1, j + 1
        tail = 0
        while tail < min(x - i, y - j) and old[x - tail - 1] == new[y - tail - 1]:
            tail += 1
        if work > 0 and tail < min(x - i, y - j):
            pairs, work = _myers(old[i : x - tail], new[j : y - tail], work)
            yield from ((i + a, j + b) for a, b in pairs)
        yield from ((x - back, y - back) for back in range(tail, -(x < len(old)), -1))
        i, j = x + 1, y + 1


def _unique(old: list[str], new: list[str]) -> list[Pair]:
    """The longest run of lines that each side has once, and in the same order."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: j for j, line in enumerate(new) if in_new[line] == 1 == in_old[line]}
    pairs = [(i, places[line]) for i, line in enumerate(old) if line in places]
    ends: list[int] = []
    ranks = []
    for _, j in pairs:
        ranks.append(rank := bisect_left(ends, j))
        ends[rank : rank + 1] = [j]
    run: list[Pair] = []
    for pair, rank in zip(reversed(pairs), reversed(ranks), strict=True):
        if rank == len(ends) - 1 - len(run):
            run.append(pair)
    return run[::-1]


def _myers(old: list[str], new: list[str], work: int) -> tuple[list[Pair], int]:
    """The pairs of Myers's shortest edit script, or none if the work runs out; and the work left."""
    rounds: list[list[int]] = [[0]]

    def origin(depth: int, index: int) -> tuple[int, int]:
        """Where a diagonal starts in this round, and its place in the round before."""
        last = rounds[depth]
        if index == 0 or (index < depth and last[index - 1] < last[index]):
            return last[index], index
        return last[index - 1] + 1, index - 1

    while work > 0:
        depth = len(rounds) - 1
        rounds.append(reach := [])
        for index in range(depth + 1):
            x = start = origin(depth, index)[0]
            k = 2 * index - depth
            while x < len(old) and x - k < len(new) and old[x] == new[x - k]:
                x += 1
            reach.append(x)
            work -= 3 + x - start
            if x >= len(old) and x - k >= len(new):
                pairs: list[Pair] = []
                for back in range(depth, -1, -1):
                    end, k = rounds[back + 1][index], 2 * index - back
                    start, index = origin(back, index)
                    pairs += [(at, at - k) for at in range(end - 1, start - 1, -1)]
                return pairs[::-1], work
    return [], 0
