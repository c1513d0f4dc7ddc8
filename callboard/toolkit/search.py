"""`grep` and `find`: ripgrep says where, and the workspace's bounds say what may be shown."""

import contextlib
import io
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, NamedTuple

from callboard import threads
from callboard.errors import Refusal
from callboard.toolkit import system
from callboard.toolkit.anchors import LINE_CHARS, anchor, printable
from callboard.toolkit.bounds import Bounds
from callboard.toolkit.encoding import MARKS, SAMPLE_BYTES, encoding_of
from callboard.toolkit.globs import selector
from callboard.toolkit.process import capture

SECONDS = 60
SHOWN_CHARS = 400
HIT = re.compile(rb"([^\0]*)\0(\d+)(?::(\d+):|-)(\d+)[:-][^\n]*\n")
NAME = re.compile(rb"([^\0]*)\0")


@dataclass(frozen=True)
class SearchMatch:
    path: str
    line: int
    text: str
    anchor: str


@dataclass(frozen=True)
class SearchResult:
    matches: tuple[SearchMatch, ...]
    context: tuple[SearchMatch, ...] = ()
    """The lines around the matches."""
    truncated: bool = False


@dataclass(frozen=True)
class FoundPaths:
    paths: tuple[str, ...]
    truncated: bool = False


class Hit(NamedTuple):
    path: str
    line: int
    column: int
    """0 for a line of context."""
    offset: int


async def grep(
    bounds: Bounds, pattern: str, path: str, globs: Sequence[str], flags: Sequence[str], context: int, limit: int
) -> SearchResult:
    hits: list[Hit] = []
    count = 0

    def take(name: str, found: re.Match[bytes]) -> bool:
        nonlocal count
        count += bool(found[3])
        if count <= limit:
            hits.append(Hit(name, int(found[2]), int(found[3] or 0), int(found[4])))
        return count > limit

    options = ["--with-filename", "--no-heading", "--line-number", "--column", "--byte-offset", "--crlf"]
    options += ["--max-columns=1", f"--context={min(max(context, 0), 20)}", "--no-context-separator"]
    globs = [_relative(bounds, glob) for glob in globs]
    truncated = await _ripgrep(bounds, path, globs, [*options, *flags, f"--regexp={pattern}"], HIT, take)
    lines: list[tuple[Hit, SearchMatch]] = await threads.call(lambda: list(_lines(bounds, sorted(hits))))
    matches, around = (tuple(line for hit, line in lines if bool(hit.column) is side) for side in (True, False))
    return SearchResult(matches, around, truncated)


async def find(bounds: Bounds, pattern: str, path: str, limit: int) -> FoundPaths:
    names: list[str] = []

    @cache
    def is_real(folder: str) -> bool:
        """False for a folder that became a link while ripgrep walked."""
        return os.path.realpath(bounds.root / folder) == str(bounds.root / folder)

    def take(name: str, found: re.Match[bytes]) -> bool:
        names.append(name)
        return len(names) > limit

    pattern = _relative(bounds, pattern)
    glob = pattern if re.search(r"[*?\[{]", pattern) else f"**/*{pattern.removeprefix('./').lstrip('/')}*"
    truncated = await _ripgrep(bounds, path, [glob], ["--files"], NAME, take)
    real = await threads.call(lambda: [printable(name) for name in names if is_real(name.rpartition("/")[0])])
    return FoundPaths(tuple(sorted(real)[:limit]), truncated)


def _relative(bounds: Bounds, glob: str) -> str:
    root = f"{bounds.root.as_posix()}/"
    return glob[len(root) - 1 :] if glob.startswith(root) else glob


def _starting_point(bounds: Bounds, path: str) -> str:
    place = bounds.resolve(path)
    with bounds.explained(path):
        if not place.is_dir():
            system.open_file(bounds.root, place).close()
    return bounds.relative(place)


async def _ripgrep(
    bounds: Bounds,
    path: str,
    globs: Sequence[str],
    options: list[str],
    record: re.Pattern[bytes],
    take: Callable[[str, re.Match[bytes]], bool],
) -> bool:
    """Hand each record about a file in bounds to `take` until it has enough. True if some were left."""
    if (program := await threads.call(system.find_program, "rg", bounds.root)) is None:
        raise Refusal(
            "grep and find need ripgrep. Install it with: apt-get install ripgrep "
            "(on Windows: winget install BurntSushi.ripgrep.MSVC). Until then, use ls and read."
        )
    start = await threads.call(_starting_point, bounds, path)
    wanted = selector(globs, start)
    pending, last, shown = b"", b"", ""

    def consume(data: bytes) -> bool:
        nonlocal pending, last, shown
        pending, at = pending + data, 0
        while found := record.match(pending, at):
            at = found.end()
            if found[1] != last:
                # ripgrep's note on a binary file has no record's form, so it ends up before the next name.
                last, name = found[1], re.sub(r"(?s)\A.*\"\\0\" byte[^\n]*\n", "", os.fsdecode(found[1]))
                name = name.replace(os.sep, "/").removeprefix("./")
                shown = name if wanted(name) and bounds.shows(name) and "/.git/" not in f"/{name}" else ""
            if shown and take(shown, found):
                return True
        pending = pending[at:]
        return False

    # The globs are not passed on, because ripgrep's `--glob` would override `.gitignore`.
    argv = [program, "--no-config", "--hidden", "--no-require-git", "--null", "--no-messages", "--color=never"]
    argv += ["--glob=!.git", "--glob=!.callboard", *options, "--", "." if start == "." else f"./{start}"]
    child = await capture(argv, cwd=bounds.root, timeout=SECONDS, most=4096, consume=consume)
    if child.exit_code == 2 and child.stderr:
        cause = child.stderr.decode(errors="replace").strip()[:600]
        raise Refusal(f"The pattern is no valid regular expression. Fix it, or set `literal`.\n{cause}")
    return child.satisfied or child.timed_out


def _lines(bounds: Bounds, hits: list[Hit]) -> Iterator[tuple[Hit, SearchMatch]]:
    """Each line is read again through the bounds, so a link swapped in under ripgrep shows nothing."""
    for name, group in groupby(hits, lambda hit: hit.path):
        if not bounds.opens(name):
            continue
        with contextlib.suppress(OSError, Refusal), system.open_file(bounds.root, bounds.root / Path(name)) as file:
            for hit, line, middle in _texts(file, list(group)):
                text = line.rstrip("\r\n")
                if len(text) > SHOWN_CHARS:
                    text = f"[...] {middle} [...]" if middle else f"{text[:SHOWN_CHARS]} [...]"
                yield hit, SearchMatch(printable(name), hit.line, printable(text), anchor(hit.line, line))


def _texts(file: BinaryIO, hits: list[Hit]) -> Iterator[tuple[Hit, str, str]]:
    """The start of each line and, if the match lies far along it, the text around the match."""
    head = file.read(4)
    if marked := next((name for mark, name in MARKS.items() if head.startswith(mark)), None):
        # ripgrep's offsets count the text after it has dropped the mark and changed the encoding.
        file.seek(0)
        wanted = {hit.line: hit for hit in hits}
        stream = io.TextIOWrapper(file, marked, "replace", newline="\n")
        for number, line in zip(range(1, hits[-1].line + 1), stream, strict=False):
            if hit := wanted.get(number):
                middle = line[hit.column - 100 : hit.column + 300] if hit.column > 300 else ""
                yield hit, line.removeprefix("\ufeff"), middle
        return
    name = "utf-8"
    for hit in hits:
        file.seek(hit.offset)
        data = file.readline(4 * LINE_CHARS + 8)
        if name == "utf-8" and "\ufffd" in data.decode(errors="replace")[:LINE_CHARS]:
            file.seek(0)
            found = encoding_of(file.read(SAMPLE_BYTES))
            name = found.name if found and found.guessed else "utf8"
        file.seek(hit.offset + max(hit.column - 100, 0))
        middle = file.readline(SHOWN_CHARS).decode(name, "ignore").rstrip() if hit.column > 300 else ""
        yield hit, data.decode(name, "replace"), middle
