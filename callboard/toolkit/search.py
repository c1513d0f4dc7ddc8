"""`grep` and `find`: ripgrep says where, and the workspace's bounds say what may be shown.

`grep` asks ripgrep twice. A walk names the files that match, and those that could match once they are decoded.
The text of these, as `read` shows it, is then searched in the order of their names until there are enough lines.
"""

import contextlib
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import anyio

from callboard import threads
from callboard.errors import Refusal
from callboard.toolkit import system
from callboard.toolkit.anchors import LINE_CHARS, anchor, printable
from callboard.toolkit.bounds import BULKY, Bounds
from callboard.toolkit.globs import selector
from callboard.toolkit.lookalikes import folded, in_any_spelling
from callboard.toolkit.process import capture
from callboard.toolkit.reading import searchable
from callboard.toolkit.reading.page import WorkspaceFileKind
from callboard.toolkit.reading.searchable import Searchable
from callboard.toolkit.reading.source import is_in_use

SECONDS = 60
UNASKED_SECONDS, UNASKED_BYTES = 5, 10 * 1024 * 1024
"""A search of a whole folder parses documents for this long, and none that is larger."""
SHOWN_CHARS = 400
CONTAINERS = (WorkspaceFileKind.ARCHIVE, WorkspaceFileKind.SQLITE)
BATCH = 100
"""So many paths fit on a command line, also on Windows."""
HIT = re.compile(rb"([^\0]*)\0(\d+)(?::(\d+):|-)(\d+)[:-][^\n]*\n")
NAME = re.compile(rb"([^\0]*)\0")
# The signs of UTF-16, a document, an e-mail or a notebook. In these, not even ASCII need be stored as it reads.
ENCODED = [r"\x00", r"(?-i:%PDF-\d)", r'(?-i:Content-Transfer-Encoding: |MIME-Version: |"cell_type")']
# A first byte with nothing after it, or a later one with no first: the usual ways of not being UTF-8.
NOT_UTF8 = r"(?-ui:[\xc0-\xff]([^\x80-\xbf]|$)|(^|[^\x80-\xff])[\x80-\xbf])"


@dataclass(frozen=True)
class SearchMatch:
    path: str
    line: int
    text: str
    anchor: str
    """For `edit`. A document's lines have none."""
    start: int | str | None = None
    """In a document, the `start` of the read that shows this line."""


@dataclass(frozen=True)
class SearchResult:
    matches: tuple[SearchMatch, ...]
    context: tuple[SearchMatch, ...] = ()
    """The lines around the matches."""
    truncated: bool = False
    skipped: tuple[str, ...] = ()
    """Archives, databases and long documents, which are searched in full only if `path` or `glob` asks for them."""
    unread: tuple[str, ...] = ()
    """Documents that could not be read in full, such as scans."""


@dataclass(frozen=True)
class FoundPaths:
    paths: tuple[str, ...]
    truncated: bool = False


class Hit(NamedTuple):
    file: int
    line: int
    column: int
    """0 for a line of context."""
    offset: int


class Ripgrep:
    """The runs of ripgrep for one call, which share its time."""

    def __init__(self, bounds: Bounds, path: str) -> None:
        if (program := system.find_program("rg", bounds.root)) is None:
            raise Refusal(
                "grep and find need ripgrep. Install it with: apt-get install ripgrep "
                "(on Windows: winget install BurntSushi.ripgrep.MSVC). Until then, use ls and read."
            )
        place = bounds.resolve(path)
        with bounds.explained(path):
            if not place.is_dir() and not is_in_use(str(place)):
                system.open_file(bounds.root, place).close()
        self.start, self.is_folder = bounds.relative(place), place.is_dir()
        self.timed_out = False
        self._program, self._root, self._deadline = program, bounds.root, time.monotonic() + SECONDS
        # In a repository, this option makes ripgrep 14 and later obey a `.gitignore` above it too.
        in_repository = any(os.path.exists(folder / ".git") for folder in (place, *place.parents))
        self._walking = ["--hidden", "--glob=!.git", "--glob=!.callboard", *["--no-require-git"] * (not in_repository)]

    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    async def walk(self, options: Sequence[str], wanted: Callable[[str], bool], most: int | None = None) -> list[str]:
        """Globs are left to `wanted`, because ripgrep's `--glob` would override `.gitignore`."""
        names: list[str] = []

        def take(found: re.Match[bytes]) -> bool:
            name = os.fsdecode(found[1]).replace(os.sep, "/").removeprefix("./")
            if wanted(name) and "/.git/" not in f"/{name}":
                names.append(name)
            return len(names) == most

        await self.run([*self._walking, *options, "--", "." if self.start == "." else f"./{self.start}"], NAME, take)
        return names

    async def run(self, words: list[str], record: re.Pattern[bytes], take: Callable[[re.Match[bytes]], bool]) -> None:
        """Hand each record to `take` until it has enough."""
        pending = b""

        def consume(data: bytes) -> bool:
            nonlocal pending
            pending, at = pending + data, 0
            while found := record.match(pending, at):
                at = found.end()
                if take(found):
                    return True
            pending = pending[at:]
            return False

        argv = [self._program, "--no-config", "--null", "--no-messages", "--color=never", *words]
        child = await capture(argv, cwd=self._root, timeout=max(self.seconds_left(), 1), most=4096, consume=consume)
        if child.exit_code == 2 and child.stderr:
            cause = child.stderr.decode(errors="replace").strip()[:600]
            raise Refusal(f"The pattern is no valid regular expression. Fix it, or set `literal`.\n{cause}")
        self.timed_out |= child.timed_out


async def grep(
    bounds: Bounds, pattern: str, path: str, globs: Sequence[str], flags: Sequence[str], context: int, limit: int
) -> SearchResult:
    rg: Ripgrep = await threads.call(Ripgrep, bounds, path)
    if "--fixed-strings" in flags:
        pattern = re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", pattern)
    options = ["--text", "--crlf", *(flag for flag in flags if flag != "--fixed-strings")]
    # As escapes, all characters pass through a command line, whatever the locale.
    options.append("--regexp=" + re.sub("[^\x01-\x7f]", lambda it: rf"\x{{{ord(it[0]):X}}}", in_any_spelling(pattern)))
    names = await _candidates(rg, pattern, options, _selector(bounds, globs, rg.start))
    asked_for = not rg.is_folder or any(not glob.startswith("!") for glob in globs)
    options.append(f"--context={min(max(context, 0), 20)}")
    matches: list[SearchMatch] = []
    around: list[SearchMatch] = []
    skipped: list[str] = []
    unread: list[str] = []
    more = False
    deadline = time.monotonic() + (rg.seconds_left() - SECONDS / 10 if asked_for else UNASKED_SECONDS)
    most = sys.maxsize if asked_for else searchable.KEPT_BYTES
    copies = Path(await threads.call(tempfile.mkdtemp))
    try:
        while names and not more and rg.seconds_left() > 0:
            files: list[Searchable] = await threads.call(_next_batch, bounds, names, copies)
            for index, file in enumerate(files):
                if file.kind != WorkspaceFileKind.TEXT:
                    if asked_for or (file.kind not in CONTAINERS and file.size <= UNASKED_BYTES):
                        with contextlib.suppress(OSError, Refusal):
                            await searchable.parse(bounds, file, copies / f"parsed{index}", deadline, most)
                    if file.unread or file.unfinished:
                        (unread if file.unread or asked_for else skipped).append(printable(file.name))
            files = [file for file in files if file.kind == WorkspaceFileKind.TEXT or file.starts]
            hits, more = await _hits(rg, files, options, limit - len(matches))
            for hit, line in await threads.call(list, _lines(bounds, files, hits)):
                (matches if hit.column else around).append(line)
    finally:
        with anyio.CancelScope(shield=True):
            await threads.call(shutil.rmtree, copies, ignore_errors=True)
    truncated = more or bool(names) or rg.timed_out
    return SearchResult(tuple(matches), tuple(around), truncated, tuple(skipped), tuple(unread))


async def find(bounds: Bounds, pattern: str, path: str, limit: int) -> FoundPaths:
    rg: Ripgrep = await threads.call(Ripgrep, bounds, path)
    is_glob = re.search(r"[*?\[{]", pattern)
    name = folded(_relative(bounds, pattern)).removeprefix("./").lstrip("/")
    matches = _selector(bounds, [pattern if is_glob else f"**/*{name}*"], rg.start)

    def wanted(path: str) -> bool:
        return matches(path) and bounds.shows(path)

    def is_named(path: str) -> bool:
        return f"/{folded(path)}".casefold().endswith(f"/{name.casefold()}") and bounds.shows(path)

    @cache
    def is_real(folder: str) -> bool:
        """False for a folder that became a link while ripgrep walked."""
        return os.path.realpath(bounds.root / folder) == str(bounds.root / folder)

    paths = await rg.walk(["--files"], wanted, limit + 1)
    if not paths or not is_glob:
        ignored_too = ["--files", "--no-ignore", *(f"--glob=!{folder}" for folder in BULKY)]
        paths += await rg.walk(ignored_too, is_named if paths else wanted, limit + 1)
    paths = sorted(set(paths or await rg.walk(["--files", "--no-ignore"], wanted, limit + 1)))
    real = await threads.call(lambda: [printable(path) for path in paths if is_real(path.rpartition("/")[0])])
    return FoundPaths(tuple(real[:limit]), len(paths) > limit or rg.timed_out)


def _relative(bounds: Bounds, glob: str) -> str:
    root = f"{bounds.root.as_posix()}/"
    return glob[len(root) - 1 :] if glob.startswith(root) else glob


def _selector(bounds: Bounds, globs: Sequence[str], start: str) -> Callable[[str], bool]:
    matches = selector([folded(_relative(bounds, glob)) for glob in globs], folded(start))
    return lambda path: matches(folded(path))


async def _candidates(rg: Ripgrep, pattern: str, options: list[str], wanted: Callable[[str], bool]) -> list[str]:
    """The files that may match, the first of them last."""
    # Alone, the pattern is checked without what is added to it, and a complaint quotes nothing else.
    await rg.run([*options, "--", "-"], NAME, bool)
    if not rg.is_folder:
        return list(filter(wanted, [rg.start]))
    only_ascii = pattern.isascii() and not re.search(r"(?<!\\)\.(?!\*)|\\[wWSDpPxuU]|\[\^", pattern)
    signs = ENCODED if only_ascii else [*ENCODED, NOT_UTF8]
    options = ["--files-with-matches", *options, *(f"--regexp={sign}" for sign in signs)]
    names = await rg.walk(options, wanted)
    if not names and not await rg.walk(["--files"], bool, 1):
        names = await rg.walk(["--no-ignore", *options], wanted)  # The whole folder is ignored, yet it was asked for.
    return sorted(names, reverse=True)


def _next_batch(bounds: Bounds, names: list[str], copies: Path) -> list[Searchable]:
    files: list[Searchable] = []
    while names and len(files) < BATCH:
        with contextlib.suppress(OSError, Refusal):
            if bounds.shows(name := names.pop()):
                files += filter(None, [searchable.examine(bounds, name, copies / str(len(files)))])
    return files


async def _hits(rg: Ripgrep, files: list[Searchable], options: list[str], most: int) -> tuple[list[Hit], bool]:
    """The first `most` matches with their context, and whether there are more."""
    paths = {os.fsencode(file.copy or f"./{file.name}"): index for index, file in enumerate(files)}
    hits: list[Hit] = []

    def take(found: re.Match[bytes]) -> bool:
        nonlocal most
        most -= bool(found[3])
        if most >= 0:
            hits.append(Hit(paths[found[1]], int(found[2]), int(found[3] or 0), int(found[4])))
        return most < 0

    form = ["--with-filename", "--no-heading", "--line-number", "--column", "--byte-offset", "--no-context-separator"]
    form += ["--max-columns=1", "--encoding=none", "--threads=1"]
    if files:
        await rg.run([*form, *options, "--", *map(os.fsdecode, paths)], HIT, take)
    return hits, most < 0


def _lines(bounds: Bounds, files: list[Searchable], hits: list[Hit]) -> Iterator[tuple[Hit, SearchMatch]]:
    """Each line is read again through the bounds, so a link swapped in under ripgrep shows nothing."""
    for found, group in groupby(hits, lambda hit: files[hit.file]):
        with contextlib.suppress(OSError, Refusal), found.open(bounds.root) as file:
            for hit in group:
                file.seek(hit.offset)
                line = file.readline(4 * LINE_CHARS + 8).decode(errors="replace")
                if len(text := line.rstrip("\r\n")) > SHOWN_CHARS and hit.column > 300:
                    file.seek(hit.offset + hit.column - 100)
                    text = f"[...] {file.readline(SHOWN_CHARS).decode(errors='ignore').rstrip()} [...]"
                elif len(text) > SHOWN_CHARS:
                    text = f"{text[:SHOWN_CHARS]} [...]"
                mark = "" if found.starts else anchor(hit.line, line)
                yield hit, SearchMatch(printable(found.name), hit.line, text, mark, found.start_for(hit.line))
