"""Which paths a workspace lets in: the one check that every tool goes through."""

import contextlib
import os
import re
from collections import deque
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

from callboard import threads
from callboard.errors import Refusal
from callboard.guards.access import Access
from callboard.guards.secrets import DEFAULT_SECRETS, JOURNAL_FOLDER, Secrets, original_name
from callboard.toolkit import system
from callboard.toolkit.lookalikes import nearest_paths, paths_like, spelt_out

BULKY = frozenset({".git", ".venv", "venv", "node_modules", "__pycache__", ".tox"})
COMPARED_PATHS = 50_000
URI = re.compile(r"[a-z][a-z0-9+.-]+://|(?:file|mailto|urn|blob|javascript|jar|about|view-source):", re.I)
opened_roots: set[Path] = set()
"""The folders that this process has made a workspace of."""


@dataclass(frozen=True)
class Bounds:
    root: Path
    secrets: Secrets = DEFAULT_SECRETS
    protected: tuple[Path, ...] = ()
    access: Access | None = None

    def resolve(self, path: str | os.PathLike[str], *, write: bool = False) -> Path:
        """Where a path leads, or a `Refusal`. Open the result through `system`, which follows no link."""
        text = os.fspath(path)
        if "\0" in text or len(text) > 4096 or re.search("[\ud800-\udc7f\udd00-\udfff]", text):
            raise Refusal(f"{text[:80]!r} is not a valid path. Give one relative to the workspace.")
        if URI.match(text):
            raise Refusal(f"'{text[:200]}' is a URI. Give the path of a file in the workspace.")
        given = self.root / (self.access.there(Path(text)) if self.access and self.access.worktree else text)
        spelled, place = Path(os.path.abspath(given)), Path(os.path.realpath(given))
        if not place.is_relative_to(self.root) or text.startswith("~/"):
            raise Refusal(f"'{text}' is outside the workspace. Give a path inside it, relative to {self.root}.")
        for each in (place, spelled):
            names = each.relative_to(self.root).parts if each.is_relative_to(self.root) else ()
            if any(map(system.odd_name, names)):
                raise Refusal(f"'{text}' is not a plain file name on this system. Choose another.")
            if reason := self.hides(each, "/".join(names)) or self.secrets.held_in(each):
                raise Refusal(f"'{text}' {reason}, so no tool may read or change it. Go on without it.")
            if write and ".git" in map(str.lower, names):
                raise Refusal(f"'{text}' belongs to git, so no tool may change it. Edit the working files.")
        if os.path.lexists(place) or not (alike := paths_like(self.root, place.relative_to(self.root).parts)):
            return place
        places = [self.resolve(each) for each in alike if os.path.exists(each)]
        # The policy has judged a change by the path as it was given, so only a read is led to another.
        if len(places) > 1 or (places and write):
            stored = " and ".join(f"'{spelt_out(self.relative(each))}'" for each in alike)
            raise Refusal(f"'{spelt_out(text)}' differs invisibly from {stored}. Give the path exactly.")
        return places[0] if places else place

    def hides(self, place: Path, relative: str) -> str:
        """Why a path, given also from the root, is out of reach; or "" if it is not. No file is opened."""
        if self.secrets.named(relative):
            return "is named like a secret"
        if JOURNAL_FOLDER in relative.lower().split("/"):
            return "belongs to the journal"
        if any(place.is_relative_to(path) for path in self.off_limits):
            return "is protected"
        return "is denied by the policy" if self.denies(str(place)) else ""

    def denies(self, path: str) -> bool:
        """Whether a deny rule covers an absolute path, or the file that it is a backup or a packed copy of."""
        return self.access is not None and any(map(self.access.denies, {path, original_name(path)}))

    def hides_member(self, archive: Path, member: str) -> str:
        """The same for a file in an archive, which counts as lying wherever it might have been packed from."""
        names = [name for name in re.split(r"[/\\]", member) if name not in ("", ".", "..")]
        tails = ["/".join(names[start:]) for start in range(len(names))]
        places = ((folder / tail, tail) for tail in tails for folder in (archive, archive.parent, self.root))
        return next(filter(None, (self.hides(place, tail) for place, tail in places)), "")

    def shows(self, relative: str) -> bool:
        """Whether a path that a walk of the workspace came to may be named."""
        return not self.hides(self.root / relative, relative)

    def opens(self, relative: str) -> bool:
        """Whether its content may be shown too. This reads the start of the file."""
        return self.shows(relative) and not self.secrets.held_in(self.root / relative)

    def for_tool(self, name: str) -> "Bounds":
        """These bounds as they are for another tool."""
        return replace(self, access=self.access and self.access.for_tool(name))

    def relative(self, place: Path) -> str:
        return place.relative_to(self.root).as_posix()

    @cached_property
    def off_limits(self) -> tuple[Path, ...]:
        return (*self.protected, *(self.access.protected if self.access else ()))

    def entries(self, place: Path) -> list[tuple[str, bool, int | None]]:
        """What a folder shows, in order: each name, whether it is a folder, and a file's size."""
        found = []
        with system.open_folder(self.root, place) as folder:
            for entry in folder.entries():
                if self.shows(self.relative(place / entry.name)):
                    with contextlib.suppress(OSError):
                        regular = entry.is_file(follow_symlinks=False)
                        size = entry.stat(follow_symlinks=False).st_size if regular else None
                        found.append((entry.name, entry.is_dir(follow_symlinks=False), size))
        return sorted(found, key=lambda entry: entry[0].casefold())

    def walk(self) -> Iterator[tuple[str, bool]]:
        """Paths that may be read too, and whether each is a folder, the shallowest first.

        Hidden and bulky folders stay shut.
        """
        reader = self.for_tool("read")
        waiting = deque([self.root])
        while waiting:
            place = waiting.popleft()
            with contextlib.suppress(OSError):
                for name, is_folder, _ in self.entries(place):
                    if reader.denies(str(place / name)):
                        continue
                    yield self.relative(place / name), is_folder
                    if is_folder and name not in BULKY and not name.startswith("."):
                        waiting.append(place / name)

    @contextlib.contextmanager
    def explained(self, path: str | os.PathLike[str]) -> Iterator[None]:
        """Turn the system's errors about `path` into refusals that say what to do."""
        try:
            yield
        except OSError as error:
            raise self._refusal(os.fspath(path), error) from None

    @contextlib.asynccontextmanager
    async def explaining(self, path: str | os.PathLike[str]) -> AsyncIterator[None]:
        """The same on the event loop, which must not wait while the nearest paths are looked for."""
        try:
            yield
        except OSError as error:
            raise await threads.call(self._refusal, os.fspath(path), error) from None

    def _refusal(self, path: str, error: OSError) -> Refusal:
        if isinstance(error, FileNotFoundError):
            return Refusal(f"'{path}' does not exist. The nearest paths: {self.nearest(path)}.")
        if isinstance(error, NotADirectoryError):
            return Refusal(f"'{path}' takes a file or a link for a folder. Check the path with ls.")
        return Refusal(f"'{path}' cannot be used: {error.strerror or error}.")

    def nearest(self, path: str) -> str:
        return nearest_paths(path, (found for found, _ in islice(self.walk(), COMPARED_PATHS)))
