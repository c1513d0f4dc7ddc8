"""A git worktree for one task, and the merge of its work into the user's folder.

A worktree starts from the files as they are, uncommitted changes included. So the merge is between working files, with
that start as its base, and it leaves uncommitted whatever was uncommitted on either side. The task's commits
are then put on the user's branch. Each step can be cut off anywhere and run again.
"""

import contextlib
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from callboard.errors import Refusal, StalePreparation
from callboard.toolkit import system
from callboard.toolkit.bounds import Bounds
from callboard.toolkit.entries import NOTHING, read_entry, remove_empty_folders, replace_entry
from callboard.toolkit.repository import Change, Git, Repository, identity, joined, version
from callboard.toolkit.snapshots import Snapshots

MARKER = re.compile(rb"(?m)^(?:<{7}|>{7}) [0-9a-f]{40}")
MOST_ROUNDS = 10
OURS = identity("Callboard") | dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "946684800 +0000")


class Merge(NamedTuple):
    files: tuple[str, ...] = ()
    """Those that were merged or, with `is_conflict`, those that the agent must look at."""
    is_conflict: bool = False
    lost_commits: bool = False
    """The conflict has turned the task's commits back into uncommitted changes."""
    branch: str = ""
    """Where the task's commits are, if they could not go on the user's branch."""


@dataclass
class _State:
    base: str
    """The commit that the worktree's work starts from."""
    pending: str = ""
    """A tree that the worktree's files are about to become."""
    conflicts: list[str] = field(default_factory=list)
    answer: int = -1
    """The one that met those conflicts."""
    lost_commits: bool = False
    rounds: int = 0
    told: list[str] = field(default_factory=list)
    """Files that cannot be merged at all, and that the agent has heard of."""
    plan: list[str] = field(default_factory=list)
    """The trees of the task, of the user's folder and of their merge, once that is being written."""
    published: list[str] = field(default_factory=list)
    """The task's last commit, and what the user's branch becomes with it."""


class Worktree:
    """All methods block. `bounds` is the user's workspace, which may be a part of the repository."""

    def __init__(self, bounds: Bounds, key: str) -> None:
        if (repository := Repository.around(bounds.root)) is None:
            raise Refusal(f"{bounds.root} is not in a git repository. Run git init there, or leave out worktree=True.")
        self.top, self._bounds, self._repository = repository.top, bounds, repository
        self.root = bounds.root
        self._name = f"callboard-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
        shared = hashlib.sha256(os.fsencode(repository.common)).hexdigest()[:16]
        self.path = system.state_folder() / "worktrees" / shared / self._name
        self._own = Repository(self.path, repository.common / "worktrees" / self._name, repository.common)
        self._file = self.path.with_suffix(".json")

    @property
    def exists(self) -> bool:
        return self._file.exists() and (self.path / ".git").exists()

    def open(self) -> None:
        """Make it anew."""
        with self._locked() as git:
            if version(git) < (2, 38):
                raise Refusal("Merging a worktree takes git 2.38. Upgrade git.")
            self._remove()
            base = self._as_commit(git, self._users_files(git)[0])
            git("worktree", "add", "-q", "--force", "--detach", "--no-checkout", str(self.path), base)
            self._inside(git)("read-tree", "--reset", "-u", base)
            (self.path / self._bounds.root.relative_to(self.top)).mkdir(parents=True, exist_ok=True)
            self._save(_State(base))

    def remove(self) -> None:
        with system.locked(self.path.parent):
            self._remove()

    def merge(self, answer: int, key: str) -> Merge:
        """`answer` numbers the agent's answer, which meets the same conflicts however often it is judged."""
        with self._locked() as git:
            state, inside = _State(**json.loads(self._file.read_text("utf-8"))), self._inside(git)
            self._catch_up(inside, state)
            self._unnest(inside)
            if state.answer != answer:
                marked = [name for name in state.conflicts if MARKER.search(read_entry(self.path, name).data or b"")]
                state.conflicts, state.lost_commits = marked, False
                self._note_conflicts(state, answer)
            for _ in range(MOST_ROUNDS):
                if state.conflicts:
                    return Merge(tuple(state.conflicts), True, state.lost_commits)
                with contextlib.suppress(StalePreparation):  # Someone saved a file just then.
                    if (files := self._merge_files(git, inside, state, answer, key)) is not None:
                        return Merge(files, branch=self._publish(git, inside, state))
            raise Refusal("The files that it has to merge keep changing.")

    def _merge_files(self, git: Git, inside: Git, state: _State, answer: int, key: str) -> tuple[str, ...] | None:
        """None after a conflict, which leaves the user's folder as it is and the merged files in the worktree."""
        work = self._own.working_tree(inside, self._shows)[0]
        shared, left_out = self._users_files(git)
        # A merge that was cut off goes on from its plan, so that no change is applied twice.
        base, theirs = state.plan[1:] if state.plan[:1] == [work] else (git.tree_of(state.base), work)
        merged, state.conflicts = _three_way(git, base, shared, theirs)
        if state.conflicts:
            state.lost_commits = inside.head() != state.base
            state.base, state.pending, state.plan = self._as_commit(git, shared), merged, []
            self._note_conflicts(state, answer)
            self._catch_up(inside, state)
            return None

        changes = [each for each in git.changes(shared, merged) if "160000" not in (each.old_mode, each.new_mode)]
        found = {change.path: read_entry(self.top, change.path) for change in changes}
        if self._users_files(git)[0] != shared:
            raise StalePreparation("The user's folder has changed.")
        # Git knows nothing of what an ignored or hidden file holds, so it is never replaced.
        taken = {each.path for each in changes if each.old_mode == NOTHING and found[each.path].data is not None}
        taken |= left_out & found.keys()
        if untold := sorted(taken - set(state.told)):
            state.conflicts, state.told = untold, sorted(taken)
            self._note_conflicts(state, answer)
            return None
        state.plan = [work, shared, merged]
        self._save(state)
        changes = sorted((each for each in changes if each.path not in taken), key=lambda c: c.new_mode != NOTHING)
        with self._recorded(key, changes), tempfile.TemporaryDirectory() as name, git.scratch_index() as scratch:
            scratch("read-tree", merged)
            written = joined(change.path for change in changes if change.new_mode != NOTHING)
            scratch("checkout-index", f"--prefix={name}/", "-z", "--stdin", input=written)
            for change in changes:
                replace_entry(self.top, change.path, found[change.path], read_entry(Path(name), change.path))
                if change.new_mode == NOTHING:
                    remove_empty_folders(self._bounds.root, self._in_workspace(change.path) or "", len(change.path))
        return tuple(sorted(change.path for change in git.changes(git.tree_of(state.base), work)))

    def _publish(self, git: Git, inside: Git, state: _State) -> str:
        """Put the task's commits on the user's branch. If they do not fit there, returns the branch that has them."""
        if (tip := inside.head()) == state.base:
            return ""
        old = new = git.head()
        if state.published[:1] == [tip] and old and not git.line("rev-list", "-1", f"{old}..{state.published[1]}"):
            return ""
        try:
            if self._repository.is_mid_operation:
                raise Refusal("The user is in the middle of a merge or a rebase.")
            for commit in git.line("rev-list", "--reverse", f"{state.base}..{tip}").split():
                new = _picked(git, commit, new)
            state.published = [tip, new]
            self._save(state)
            # This refuses to replace what the user has staged.
            git("read-tree", "-i", "-m", git.tree_of(old), new)
            git("update-ref", "-m", f"merge {self._name}", "HEAD", new, old)
        except Refusal:
            git("update-ref", f"refs/heads/{self._name}", tip)
            return self._name
        return ""

    def _recorded(self, key: str, changes: list[Change]) -> contextlib.AbstractContextManager[object]:
        names = [name for change in changes if (name := self._in_workspace(change.path))]
        span = Snapshots(self._bounds.root).span(key, lambda name: True, only=names, is_whole=True)
        return span if names else contextlib.nullcontext()

    def _note_conflicts(self, state: _State, answer: int) -> None:
        state.answer, state.rounds = answer, state.rounds + bool(state.conflicts)
        if state.rounds > MOST_ROUNDS:
            state.rounds = 0
            self._save(state)
            raise Refusal(f"{', '.join(state.conflicts[:20])} still conflict after {MOST_ROUNDS} answers.")
        self._save(state)

    def _catch_up(self, inside: Git, state: _State) -> None:
        if state.pending:
            inside("read-tree", "--reset", "-u", state.pending)
            inside("update-ref", "--no-deref", "HEAD", state.base)
            inside("read-tree", "--reset", state.base)
            state.pending = ""
            self._save(state)

    def _unnest(self, inside: Git) -> None:
        """Git passes over a repository that the task made in its worktree, so its files would be lost with that."""
        untracked = "ls-files", "-z", "--others", "--exclude-standard"
        while nested := [self.path / name / ".git" for name in inside.names(*untracked) if name.endswith("/")]:
            for each in nested:
                if each.is_dir() and not each.is_symlink():
                    shutil.rmtree(each)
                else:
                    each.unlink()

    def _users_files(self, git: Git) -> tuple[str, set[str]]:
        return self._repository.working_tree(git, self._opens, overlooked=True)

    def _as_commit(self, git: Git, tree: str) -> str:
        if (head := git.head()) and git.tree_of(head) == tree:
            return head
        return _commit(git, tree, head, "Uncommitted changes in the shared folder")

    def _in_workspace(self, name: str) -> str | None:
        path = self.top / name
        return self._bounds.relative(path) if path.is_relative_to(self._bounds.root) else None

    def _shows(self, name: str) -> bool:
        return (inner := self._in_workspace(name)) is not None and self._bounds.shows(inner)

    def _opens(self, name: str) -> bool:
        return (inner := self._in_workspace(name)) is not None and self._bounds.opens(inner)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[Git]:
        with system.locked(self.path.parent) as held:
            for name in ("index.lock", "HEAD.lock"):
                (self._own.git_dir / name).unlink(missing_ok=True)  # Whoever held it has died.
            yield replace(self._repository.git(), held=held)

    def _inside(self, git: Git) -> Git:
        return replace(git, cwd=self.path).given(GIT_DIR=str(self._own.git_dir), GIT_WORK_TREE=str(self.path))

    def _remove(self) -> None:
        self._file.unlink(missing_ok=True)
        for folder, folders, _ in os.walk(self.path):
            for inner in (os.path.join(folder, name) for name in folders):
                if not os.path.islink(inner) and not os.access(inner, os.R_OK | os.W_OK | os.X_OK):
                    os.chmod(inner, 0o700)
        for each in (self.path, self._own.git_dir):
            shutil.rmtree(each, ignore_errors=True)
        with contextlib.suppress(OSError):
            self._own.git_dir.parent.rmdir()

    def _save(self, state: _State) -> None:
        system.save(self._file, json.dumps(asdict(state)))


def _commit(git: Git, tree: str, parent: str, message: str) -> str:
    return git.given(**OURS).line("commit-tree", "--no-gpg-sign", "-m", message, *["-p", parent] * bool(parent), tree)


def _three_way(git: Git, base: str, ours: str, theirs: str) -> tuple[str, list[str]]:
    """The merge of three trees, and the files that conflict. Where markers cannot show a conflict, ours stays."""
    if base in (ours, theirs) or ours == theirs:
        return theirs if base == ours else ours, []
    root = _commit(git, base, "", "Base")
    sides = (_commit(git, tree, root, "Side") for tree in (ours, theirs))
    tree, *conflicts = git.names("merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", *sides, ok=(0, 1))
    return tree, sorted(set(filter(None, conflicts)))


def _picked(git: Git, commit: str, onto: str) -> str:
    """The commit as it would be on top of another, with its author, dates and message."""
    _, parent_line, rest = git("cat-file", "commit", commit).split(b"\n", 2)
    if (parent := parent_line.split()[1].decode()) == onto:
        return commit
    tree, conflicts = _three_way(git, git.tree_of(parent), git.tree_of(onto), git.tree_of(commit))
    if conflicts:
        raise Refusal("It builds on changes that are not committed.")
    header = f"tree {tree}\n" + f"parent {onto}\n" * bool(onto)
    return git.line("hash-object", "-t", "commit", "-w", "--stdin", input=header.encode() + rest)
