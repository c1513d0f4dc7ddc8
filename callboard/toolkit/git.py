"""Three fixed, read-only views of a git repository, whose configuration cannot make them run a program."""

import os
import re
from pathlib import Path
from typing import Any

from pydantic import Field

from callboard import threads
from callboard.core.tools.context import ToolContext
from callboard.errors import Refusal
from callboard.guards.secrets import without_keys
from callboard.messages.effects import ToolDefinition
from callboard.toolkit import system
from callboard.toolkit.anchors import clip
from callboard.toolkit.built_in import Text
from callboard.toolkit.process import Child, capture
from callboard.toolkit.read_tools import READS, PathArguments, WorkspaceTool, one_line
from callboard.toolkit.repository import guarded_environment
from callboard.toolkit.workspace import BoundedWorkspace, StrPath

OUTPUT_BYTES = 2 * 1024 * 1024
CUT = "\n[The output is cut here. Name a path to see less.]"
DIFF = (
    *("diff", "--no-ext-diff", "--no-textconv", "--no-color", "--no-renames", "--relative"),
    *("--ignore-submodules=dirty", "--submodule=short", "--src-prefix=a/", "--dst-prefix=b/"),
)


class GitAdapter:
    """`status`, `diff` and `log` as text, of the files that the workspace may read."""

    def __init__(self, workspace: BoundedWorkspace | StrPath, *, timeout: float = 60) -> None:
        found = workspace if isinstance(workspace, BoundedWorkspace) else BoundedWorkspace(workspace)
        self._bounds, self._timeout = found.bounds, timeout

    async def status(self, path: StrPath = ".") -> str:
        """The branch, then a line for each changed file, as in `git status --short`."""
        options = ["--porcelain", "-z", "--branch", "--no-renames", "-uall", "--ignore-submodules=dirty"]
        child = await self._git(await self._environment(), "status", *options, "--", await self._pathspec(path))
        branch, *entries = os.fsdecode(bytes(child.stdout)).split("\0")[:-1]
        prefix = self._bounds.root.relative_to(await threads.call(self._top)).as_posix() + "/"
        named = ((entry[:3], entry[3:].removeprefix(prefix)) for entry in entries)
        lines = [state + one_line(name) for state, name in named if self._bounds.shows(name)]
        return _bounded("\n".join([branch, *lines]), child.overflowed)

    async def diff(self, path: StrPath = ".", *, ref: str | None = None, staged: bool = False) -> str:
        """Changes that are not staged; or those that are; or those since a commit, or in a range `a..b`."""
        env, where = await self._environment(), await self._pathspec(path)
        command = [*DIFF, *["--cached"] * staged, *await self._commits(env, ref)]
        listed = await self._git(env, *command, "--numstat", "-z", "--", where)
        names = [entry.split("\t", 2)[2] for entry in os.fsdecode(bytes(listed.stdout)).split("\0")[:-1]]
        hidden = await threads.call(lambda: {name for name in names if not self._bounds.opens(name)})
        # A name also selects what lies under it, where a file has become a folder.
        above = {folder.as_posix() for name in hidden for folder in Path(name).parents}
        shown = [f":(literal){name}" for name in names if name not in hidden and name not in above]
        text, cut = "", listed.overflowed
        batches = [shown[at : at + 100] for at in range(0, len(shown), 100)]
        if len(batches) > 1 and len(hidden) <= 100 and not cut:
            # Git compares each path that it is given with every file, so the shorter list is the quicker one.
            batches = [[where, *(f":(exclude,literal){name}" for name in hidden)]]
        for batch in batches:
            child = await self._git(env, *command, "--", *batch)
            text += without_keys(child.stdout.decode(errors="replace"))
            if child.overflowed or len(text) > OUTPUT_BYTES:
                return _bounded(text, True)
        return _bounded(text, cut)

    async def log(self, path: StrPath = ".", *, ref: str | None = None, limit: int = 20) -> str:
        """A line for each commit, the newest first: its hash, date, author and subject."""
        env, where = await self._environment(), await self._pathspec(path)
        if not ref and (await self._git(env, "rev-parse", "-q", "--verify", "HEAD", check=False)).exit_code == 1:
            return ""
        options = ["--no-show-signature", "--no-color", "--no-patch", "--format=%h %as %an: %s", "--encoding=UTF-8"]
        whole = await threads.call(lambda: self._bounds.resolve(path) == self._top())
        commits = await self._commits(env, ref)
        child = await self._git(env, "log", *options, f"-n{max(int(limit), 1)}", *commits, "--", *[where] * (not whole))
        return _bounded(child.stdout.decode(errors="replace"), child.overflowed)

    async def _pathspec(self, path: StrPath) -> str:
        if os.fspath(path).startswith(("-", ":")):
            raise Refusal(f"'{path}' reads as an option of git. Give a plain path; ./ in front makes it one.")
        return f":(literal){self._bounds.relative(await threads.call(self._bounds.resolve, path))}"

    def _top(self) -> Path:
        root = self._bounds.root
        for folder in (root, *root.parents):
            if (folder / ".git").exists():
                return folder
        raise Refusal(f"{root} is not in a git repository. Use ls, find and read instead.")

    async def _commits(self, env: dict[str, str], ref: str | None) -> list[str]:
        """A ref or range as the hashes of commits, so that it cannot name a blob or an option."""
        if not ref:
            return []
        parts = re.split(r"(\.{2,3})", ref, maxsplit=1)
        for index in range(0, len(parts), 2):
            name, found = parts[index] or "HEAD", b""
            if re.fullmatch(r"[\w@][\w./@{}~^+#-]{0,250}", name):
                child = await self._git(env, "rev-parse", "-q", "--verify", f"{name}^{{commit}}", check=False)
                found = bytes(child.stdout).strip()
            if not re.fullmatch(rb"[0-9a-f]+", found):
                raise Refusal(f"{ref[:80]!r} names no commit. Give a branch, tag or hash, or HEAD~1.")
            parts[index] = found.decode()
        return ["".join(parts)]

    async def _environment(self) -> dict[str, str]:
        top = await threads.call(self._top)
        env: dict[str, str] = await threads.call(guarded_environment, top, top / ".git")
        return env

    async def _git(self, env: dict[str, str], *arguments: str, check: bool = True) -> Child:
        root = self._bounds.root
        if (program := await threads.call(system.find_program, "git", root)) is None:
            raise Refusal("git is not installed. Install it with: apt-get install git")
        argv = [program, "--no-pager", *arguments]
        child = await capture(argv, env=env, cwd=root, timeout=self._timeout, most=OUTPUT_BYTES)
        if child.timed_out or (check and child.exit_code):
            cause = "it took too long" if child.timed_out else child.stderr.decode(errors="replace").strip()[:500]
            raise Refusal(f"git {arguments[0]} failed: {cause}")
        return child


def _bounded(text: str, cut: bool) -> str:
    kept = clip(text, OUTPUT_BYTES - len(CUT))
    return kept + CUT * (cut or len(kept) < len(text))


class GitStatusExecutor(WorkspaceTool):
    _arguments = PathArguments
    definition = ToolDefinition(
        name="git_status", description="List changed files.", parameters=PathArguments.parameters(), effects=READS
    )

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> str:
        text = await GitAdapter(self.workspace.under(context)).status(**arguments)
        return text if "\n" in text else f"{text}\nNo changes."


class DiffArguments(PathArguments):
    ref: Text | None = Field(None, description="A commit to compare with, or a range like main..HEAD.")
    staged: bool = Field(False, description="Show the staged changes.")


class GitDiffExecutor(WorkspaceTool):
    _arguments = DiffArguments
    definition = ToolDefinition(
        name="git_diff",
        description="Show unstaged changes, staged ones, or those since `ref`.",
        parameters=DiffArguments.parameters(),
        effects=READS,
    )

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> str:
        text = await GitAdapter(self.workspace.under(context)).diff(**arguments)
        return text or "No changes in tracked files. git_status lists new and staged ones."


class LogArguments(PathArguments):
    ref: Text | None = Field(None, description="A commit to start from, or a range like main..HEAD.")
    limit: int = Field(20, description="How many commits at most.")


class GitLogExecutor(WorkspaceTool):
    _arguments = LogArguments
    definition = ToolDefinition(
        name="git_log", description="List commits.", parameters=LogArguments.parameters(), effects=READS
    )

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> str:
        return await GitAdapter(self.workspace.under(context)).log(**arguments) or "No commits."
