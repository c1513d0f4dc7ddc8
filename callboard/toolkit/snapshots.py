"""What a command did to a workspace, so that undo can take it back.

Each workspace has a git repository of ours in the state folder, so the user's own is neither needed nor touched. A
*span* is the pair of trees from before and after one execution. The spans of a call are stored under its key, outside
the journal, so they are there even if the call never got its result.
"""

import contextlib
import hashlib
import json
import os
import shutil
import stat
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from callboard.errors import Refusal
from callboard.toolkit import system
from callboard.toolkit.bounds import BULKY
from callboard.toolkit.changes import DRAFT, FILE_BYTES
from callboard.toolkit.repository import Change, Git, Repository, as_variables, identity, joined

KEPT_DAYS = 30
MOST_FILES, MOST_BYTES = 200_000, 2 * 1024**3
"""Of the changes that one snapshot takes in."""
BEAT = 1.0
"""Seconds between the signs of life that an open span leaves. After a kill, later changes are not the command's."""
VERBATIM = "* -text -eol -filter -ident -working-tree-encoding\n"
CONFIG = """[core]
compression = 1
untrackedCache = true
[status]
showUntrackedFiles = all
[index]
version = 4
skipHash = true
"""
Takes = Callable[[str], bool]


@dataclass
class Span:
    before: str
    after: str = ""
    not_its_own: list[str] = field(default_factory=list)
    """Files that `before` lacks although they were there, and files that someone else changed."""
    only: list[str] | None = None
    is_whole: bool = False
    """The execution could do nothing that the trees do not show."""


class Snapshots:
    """All methods block."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._folder = system.state_folder() / "snapshots" / _name(str(root))
        self._git_dir = self._folder / ".git"

    @contextlib.contextmanager
    def span(
        self, key: str, takes: Takes, *, only: Sequence[str] | None = None, guards: bool = False, is_whole: bool = False
    ) -> Iterator[list[str]]:
        """Record what happens to the files, or to `only` these, inside the block.

        A block that `guards` what the snapshot leaves out gets those paths. With `is_whole`, it can do nothing else.
        """
        self.close_killed(key, takes)
        with self._git() as git:
            states, ignored = _look(git, only, lists_ignored=guards)
            before, skipped = self._take(git, takes, only, states)
            left_out = list(filter(takes, (*skipped, *ignored))) if guards else []
            span = Span(before, "", skipped, None if only is None else list(only), is_whole)
            self._save(key, spans := [*self._load(key), span])
        has_ended = threading.Event()

        def beat() -> None:
            while not has_ended.wait(BEAT):
                with contextlib.suppress(OSError):
                    os.utime(self._record(key))

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield left_out
        finally:
            has_ended.set()
            # If this fails, the span stays open and counts as that of a killed command.
            with contextlib.suppress(Refusal, OSError), self._git() as git:
                span.after = self._take(git, takes, only)[0]
                self._save(key, spans)

    def close_killed(self, key: str, takes: Takes) -> None:
        """End a span that a dead process left open, before anything else changes the files."""
        if (spans := self._load(key)) and not spans[-1].after:
            with self._git() as git:
                self._save(key, [*spans[:-1], self._closed(git, key, spans[-1], takes)])

    def changes(self, key: str, takes: Takes) -> tuple[list[Change], bool]:
        """What a call did to files and folders, and whether that is all that it did."""
        if not (spans := self._load(key)):
            return [], False
        found: list[Change] = []
        with self._git() as git:
            for span in (each if each.after else self._closed(git, key, each, takes) for each in spans):
                changes = git.changes(span.before, span.after, "-t")
                foreign = {*span.not_its_own, *self._were_ignored(git, span.before, changes)}
                only = None if span.only is None else set(span.only)
                for change in changes:
                    is_folder = "040000" in (change.old_mode, change.new_mode)
                    if change.path not in foreign and (only is None or change.path in only or is_folder):
                        found.append(change)
        return found, all(span.is_whole for span in spans)

    def blobs(self, ids: Sequence[str]) -> list[bytes]:
        with self._git() as git:
            data, at, found = git("cat-file", "--batch", input="".join(f"{each}\n" for each in ids).encode()), 0, []
        for _ in ids:
            head = data[at : (end := data.index(b"\n", at))].split()
            if len(head) != 3:
                raise Refusal("The stored copy of its earlier content is gone.")
            found.append(data[end + 1 : end + 1 + int(head[2])])
            at = end + 2 + int(head[2])
        return found

    def _take(
        self, git: Git, takes: Takes, only: Sequence[str] | None, states: dict[str, str] | None = None
    ) -> tuple[str, list[str]]:
        """The files as a tree, and those that changed but are hidden, unreadable or too large for it."""
        states = _look(git, only)[0] if states is None else states
        gone = [name for name, state in states.items() if state[1] == "D"]
        present = [name for name, state in states.items() if state[1] not in "D "]
        if len(present) > MOST_FILES:
            raise Refusal(f"the workspace has over {MOST_FILES:,} new files that git does not ignore")
        taken: list[str] = []
        skipped: list[str] = []
        size = 0
        for name in present:
            try:
                status = os.lstat(path := f"{self.root}/{name}")
            except OSError:
                gone.append(name)
                continue
            can_read = stat.S_ISLNK(status.st_mode) or (stat.S_ISREG(status.st_mode) and os.access(path, os.R_OK))
            if can_read and status.st_size <= FILE_BYTES and takes(name) and not name.endswith(DRAFT):
                taken.append(name)
                size += status.st_size
            else:
                (gone if stat.S_ISDIR(status.st_mode) and only is not None else skipped).append(name)
        if size > MOST_BYTES:
            raise Refusal(f"the workspace has over {MOST_BYTES >> 30} GiB of new files that git does not ignore")
        # Many files go into one pack, which is several times as fast as a file for each.
        bulk = git.given(**as_variables({"core.bigFileThreshold": "1"})) if len(taken) > 200 else git
        if taken or set(states.values()) - {"??"} or not (self._folder / "tree").exists():
            (self._folder / "tree").unlink(missing_ok=True)
            bulk.stage(taken, [*gone, *(name for name in skipped if states[name] != "??")])
            # With the tree as its last commit, the next status lists only what has changed since.
            tree = git.line("write-tree")
            system.save(self._git_dir / "HEAD", git.given(**identity("Callboard")).line("commit-tree", tree) + "\n")
            system.save(self._folder / "tree", tree)
        return (self._folder / "tree").read_text(), skipped

    def _closed(self, git: Git, key: str, span: Span, takes: Takes) -> Span:
        last_alive, after = self._record(key).stat().st_mtime + 2 * BEAT, self._take(git, takes, span.only)[0]
        paths = (change.path for change in git.changes(span.before, after))
        later = [name for name in paths if os.path.lexists(at := self.root / name) and at.lstat().st_ctime > last_alive]
        return replace(span, after=after, not_its_own=[*span.not_its_own, *later])

    def _were_ignored(self, git: Git, before: str, changes: list[Change]) -> list[str]:
        """A command that changes a `.gitignore` makes files appear that it did not create."""
        if not any(Path(change.path).name == ".gitignore" for change in changes):
            return []
        with tempfile.TemporaryDirectory() as folder, git.scratch_index() as scratch:
            then = replace(scratch, cwd=Path(folder)).given(GIT_WORK_TREE=folder)
            then("read-tree", before)
            rules = then("ls-files", "-z", "--", ":(glob)**/.gitignore")
            then("checkout-index", "-z", "--stdin", input=rules)
            added = joined(f"./{change.path}" for change in changes if not change.old.strip("0"))
            return [name[2:] for name in then.names("check-ignore", "-z", "--stdin", input=added, ok=(0, 1))]

    @contextlib.contextmanager
    def _git(self) -> Iterator[Git]:
        env = system.plain_environment() | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "LC_ALL": "C"}
        env |= {"HOME": str(self._folder), "XDG_CONFIG_HOME": str(self._folder), "GIT_DIR": str(self._git_dir)}
        with system.locked(self._folder) as held:
            git = Git(self.root, env | {"GIT_WORK_TREE": str(self.root)}, held)
            (self._git_dir / "index.lock").unlink(missing_ok=True)  # Whoever held it has died.
            if not (self._folder / "root").exists():
                self._create(git)
            elif time.time() - (self._folder / "root").stat().st_mtime > 86400:
                self._prune(git)
            yield git

    def _create(self, git: Git) -> None:
        shutil.rmtree(self._git_dir, ignore_errors=True)
        git("init", "-q", "--template=")
        for folder in ("info", "calls", "refs/spans"):
            (self._git_dir / folder).mkdir()
        (self._git_dir / "info/attributes").write_text(VERBATIM)
        (self._git_dir / "info/exclude").write_text("".join(f"{name}/\n" for name in sorted(BULKY)))
        with open(self._git_dir / "config", "a") as config:
            config.write(CONFIG)
        if repository := Repository.around(self.root):
            # A file that the user's repository tracks counts, even if a pattern would ignore it.
            with contextlib.suppress(Refusal):
                theirs = replace(repository.git(), cwd=self.root)
                git.stage(theirs.names("ls-files", "-z", "--cached", "--ignored", "--exclude-standard"))
        system.save(self._folder / "root", json.dumps(str(self.root)))
        for marker in self._folder.parent.glob("*/root"):
            with contextlib.suppress(OSError, ValueError):
                idle = (time.time() - marker.stat().st_mtime) / 86400
                if idle > (KEPT_DAYS + 1 if os.path.exists(json.loads(marker.read_text())) else 1):
                    shutil.rmtree(marker.parent)

    def _prune(self, git: Git) -> None:
        for file in (*self._git_dir.glob("calls/*"), *self._git_dir.glob("refs/spans/*")):
            if time.time() - file.stat().st_mtime > KEPT_DAYS * 86400:
                file.unlink()
        git("prune")
        os.utime(self._folder / "root")

    def _record(self, key: str) -> Path:
        return self._git_dir / "calls" / _name(key)

    def _load(self, key: str) -> list[Span]:
        try:
            return [Span(**fields) for fields in json.loads(self._record(key).read_text("utf-8"))]
        except (OSError, ValueError):
            return []

    def _save(self, key: str, spans: list[Span]) -> None:
        for tree in filter(None, (spans[-1].before, spans[-1].after)):
            system.save(self._git_dir / "refs/spans" / tree, f"{tree}\n")
        system.save(self._record(key), json.dumps([asdict(span) for span in spans]))


def _look(git: Git, only: Sequence[str] | None, lists_ignored: bool = False) -> tuple[dict[str, str], list[str]]:
    """The state of each changed file and, if asked for, the paths that git ignores."""

    def list_ignored() -> list[str]:
        options = ("--others", "--ignored", "--exclude-standard", "--directory")
        return git.names("ls-files", "-z", *options) if lists_ignored else []

    with ThreadPoolExecutor(1) as pool:
        ignored = pool.submit(list_ignored)
        states = _status(git) if only is None else dict.fromkeys(only, " M")
    seeded: set[str] = set()
    # Git looks into a repository within the workspace only once the index has a file there.
    while nested := [name for name in states if name.endswith("/") and name not in seeded]:
        blob, seeded = git.line("hash-object", "-w", "--stdin"), seeded | set(nested)
        git("update-index", "-z", "--index-info", input=joined(f"100644 {blob}\t{each}{DRAFT}" for each in nested))
        states = _status(git)
    return states, list_ignored() if seeded else ignored.result()


def _status(git: Git) -> dict[str, str]:
    """Of all git's ways to find changes, only this one skips the folders that have not changed."""
    return {line[3:]: line[:2] for line in git.names("status", "--porcelain", "-z", "--no-renames")}


def _name(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]
