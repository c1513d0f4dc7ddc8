"""Finding a git repository, and running git's plumbing on it so that its configuration starts no program."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

from callboard.errors import Refusal
from callboard.toolkit import system

SETTINGS = {
    "core.fsmonitor": "false",
    "core.hooksPath": os.devnull,
    "core.quotePath": "false",
    "diff.autoRefreshIndex": "false",
    "diff.orderFile": os.devnull,
    "log.follow": "false",
    "log.showSignature": "false",
}
DRIVERS = {"filter": {"clean": "", "smudge": "", "process": "", "required": "false"}, "merge": {"driver": "false"}}
"""What switches a configured program off."""
SECONDS = 600
UNFINISHED = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")


class Change(NamedTuple):
    """One path that differs between two trees. A mode of zeros means that it is not there."""

    path: str
    old_mode: str
    new_mode: str
    old: str
    new: str


@dataclass(frozen=True)
class Git:
    """Its calls block, so they belong on a thread."""

    cwd: Path
    env: Mapping[str, str]
    held: tuple[int, ...] = ()
    """Locks that git inherits, so that they hold until it ends even if this process is killed."""

    def __call__(self, *words: str, input: bytes = b"", ok: tuple[int, ...] = (0,)) -> bytes:
        if (program := system.find_program("git", self.cwd)) is None:
            raise Refusal("git is not installed. Install it with: apt-get install git")
        try:
            done = subprocess.run(
                [program, "--no-pager", *words],
                cwd=self.cwd,
                env=dict(self.env),
                input=input,
                capture_output=True,
                timeout=SECONDS,
                start_new_session=True,
                pass_fds=self.held,
            )
        except subprocess.TimeoutExpired:
            raise Refusal(f"git {words[0]} failed: it took too long") from None
        if done.returncode not in ok:
            raise Refusal(f"git {words[0]} failed: {done.stderr.decode(errors='replace').strip()[:500]}")
        return done.stdout

    def line(self, *words: str, input: bytes = b"", ok: tuple[int, ...] = (0,)) -> str:
        return os.fsdecode(self(*words, input=input, ok=ok)).strip()

    def names(self, *words: str, input: bytes = b"", ok: tuple[int, ...] = (0,)) -> list[str]:
        return os.fsdecode(self(*words, input=input, ok=ok)).split("\0")[:-1]

    def given(self, **env: str) -> Self:
        return replace(self, env={**self.env, **env})

    def head(self) -> str:
        """The current commit, or "" before the first."""
        return self.line("rev-parse", "-q", "--verify", "HEAD^{commit}", ok=(0, 1))

    def tree_of(self, commit: str) -> str:
        return self.line("rev-parse", f"{commit}^{{tree}}") if commit else self.line("mktree")

    def changes(self, old: str, new: str, *options: str) -> list[Change]:
        fields = self.names("diff-tree", "-r", "-z", "--no-renames", *options, old, new)
        return [Change(path, *about[1:].split()[:4]) for about, path in zip(fields[::2], fields[1::2], strict=True)]

    def unstaged(self, *paths: str) -> tuple[list[str], list[str]]:
        """The files that differ from the index or are new, and those that are gone. Ignored files are not new."""
        fields = self.names("diff-files", "-z", "--name-status", "--ignore-submodules", "--", *paths)
        states = dict(zip(fields[1::2], fields[::2], strict=True))
        new = self.names("ls-files", "-z", "--others", "--exclude-standard", "--", *paths)
        return [*(name for name in states if states[name] != "D"), *new], [n for n in states if states[n] == "D"]

    def stop_overlooking(self) -> None:
        """Have this index see changes to the files that it marks as assume-unchanged or skip-worktree."""
        marked = (line[2:] for line in self.names("ls-files", "-z", "-v") if line[0] == "S" or line[0].islower())
        # A sparse checkout marks the files that it leaves out, and those are not deleted.
        if names := joined(name for name in marked if os.path.lexists(self.cwd / name)):
            for option in ("--no-assume-unchanged", "--no-skip-worktree"):
                self("update-index", option, "-z", "--stdin", input=names)

    def stage(self, present: Iterable[str], gone: Iterable[str] = ()) -> None:
        if names := joined(gone):
            self("update-index", "-z", "--force-remove", "--stdin", input=names)
        if names := joined(present):
            self("update-index", "-z", "--add", "--remove", "--replace", "--stdin", input=names)

    @contextlib.contextmanager
    def scratch_index(self, copy_of: Path | None = None) -> Iterator[Self]:
        with tempfile.TemporaryDirectory(prefix="callboard-") as folder:
            if copy_of and copy_of.exists():
                shutil.copy2(copy_of, f"{folder}/index")  # Git compares the files' times with the index's own.
            yield self.given(GIT_INDEX_FILE=f"{folder}/index")


@dataclass(frozen=True)
class Repository:
    top: Path
    git_dir: Path
    common: Path
    """Where the objects and refs are. It differs from `git_dir` in a linked worktree."""

    @classmethod
    def around(cls, folder: Path) -> Self | None:
        """A command can write a `.git` file, so one counts only if what it points at points back."""
        top = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)
        if top is None or (marker := top / ".git").is_symlink():
            return None
        if marker.is_dir():
            return cls(top, marker, marker)
        with contextlib.suppress(OSError, ValueError):
            git_dir = (top / marker.read_text().removeprefix("gitdir:").strip()).resolve()
            if git_dir.parent.name == "worktrees" and not git_dir.is_relative_to(top):
                is_ours = (git_dir / (git_dir / "gitdir").read_text().strip()).resolve() == marker
                return cls(top, git_dir, git_dir.parent.parent) if is_ours else None
            back = re.search(r"(?m)^\s*worktree = (.+)", (git_dir / "config").read_text())
            if back and (git_dir / back[1]).resolve() == top and not git_dir.is_relative_to(top):
                return cls(top, git_dir, git_dir)  # A submodule.
        return None

    def git(self) -> Git:
        return Git(self.top, guarded_environment(self.top, self.git_dir) | {"GIT_LITERAL_PATHSPECS": "1"})

    @property
    def is_mid_operation(self) -> bool:
        return any((self.git_dir / name).exists() for name in UNFINISHED)

    def working_tree(
        self, git: Git, takes: Callable[[str], bool], *paths: str, overlooked: bool = False
    ) -> tuple[str, set[str]]:
        """The files as they are now, as a tree, and the changed ones that were not taken. The index stays as it is.

        With `overlooked`, it also has the changes that the user has told git not to see.
        """
        with git.scratch_index(self.git_dir / "index") as scratch:
            if overlooked:
                scratch.stop_overlooking()
            present, gone = scratch.unstaged(*paths)
            left = {name for name in (*present, *gone) if name.endswith("/") or not takes(name)}
            scratch.stage((name for name in present if name not in left), (name for name in gone if name not in left))
            return scratch.line("write-tree"), left


def guarded_environment(top: Path, git_dir: Path) -> dict[str, str]:
    env = system.plain_environment() | {"GIT_DIR": str(git_dir), "GIT_WORK_TREE": str(top), "LC_ALL": "C"}
    # With no protocol allowed, a partial clone cannot start a transport to fetch what it lacks.
    env |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}
    git = Git(top, env)
    if version(git) < (2, 31):
        raise Refusal("Git's filters cannot be turned off here, which takes git 2.31. Upgrade git.")
    keys = git.names("config", "-z", "--name-only", "--get-regexp", r"^filter\.|^merge\..*\.driver$", ok=(0, 1, 128))
    drivers = {key.rpartition(".")[0] for key in keys}
    off = {f"{name}.{key}": value for name in drivers for key, value in DRIVERS[name.partition(".")[0]].items()}
    return env | as_variables(SETTINGS | off)


def as_variables(settings: Mapping[str, str]) -> dict[str, str]:
    env = {"GIT_CONFIG_COUNT": str(len(settings))}
    for index, (key, value) in enumerate(settings.items()):
        env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return env


def version(git: Git) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", git.line("version"))[:2])


def joined(names: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(name) + b"\0" for name in names)


def identity(name: str, email: str = "callboard@localhost") -> dict[str, str]:
    pairs = (("NAME", name), ("EMAIL", email))
    return {f"GIT_{role}_{field}": value for role in ("AUTHOR", "COMMITTER") for field, value in pairs}
