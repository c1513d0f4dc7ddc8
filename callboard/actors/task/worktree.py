"""A task's worktree as journaled effects. Each step has its intent on disk first, and can be run again."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from callboard import threads
from callboard.actors.task.journal import TaskJournal
from callboard.actors.task.setup import TaskSetup
from callboard.core.board.state import Board, Events, TaskState
from callboard.errors import Refusal, describe
from callboard.messages import events as ev
from callboard.toolkit.bounds import Bounds
from callboard.toolkit.read_tools import WorkspaceTool
from callboard.toolkit.worktrees import Merge, Worktree

CONFLICT = (
    "Your changes conflict with changes that others have made since you began, in: {files}. Your files now have theirs "
    "too. Between <<<<<<< and ======= are their lines, and from there to >>>>>>> yours. In a file without markers, "
    "their version stays unless you change it again. Read each file, resolve it, check the result, and answer again."
)
UNCOMMITTED = " Your commits have become uncommitted changes, so commit again."
IN_USE = ("worktree_opened", "worktree_merging")


class TaskWorktree:
    def __init__(self, setup: TaskSetup, journal: TaskJournal, worktree: Worktree) -> None:
        self.setup = replace(setup, worktree=(worktree.top, worktree.path), _access={})
        self._journal = journal
        self._worktree = worktree

    @classmethod
    async def enter(cls, setup: TaskSetup, journal: TaskJournal) -> Self | None:
        """The worktree that the task works in, if any. A subagent shares that of the task above it."""
        owner, last = await journal.read(_nearest)
        is_shared = last is not None and owner != setup.view.id
        if not (setup.agent.worktree or (last and last.type != "worktree_removed")):
            return None
        root = Path(last.root) if last else setup.roots[1]
        tools = (each for each in setup.agent.tools if isinstance(each, WorkspaceTool) and each.root == root)
        bounds = next((tool.workspace.bounds for tool in tools), Bounds(root))
        try:
            bounds = replace(bounds, access=setup.access_from(root, "read"))
            key = setup.view.idempotency_key(owner)
            self = cls(setup, journal, worktree := await threads.call(Worktree, bounds, key))
            for tool in setup.tools.values():
                if tool.root and tool.root in worktree.top.parents:
                    raise Refusal(f"'{tool.definition.name}' works above the repository. Build it for {worktree.top}.")
            if not (is_shared or (last and last.type in IN_USE)):
                await self.open()
            elif not await threads.call(lambda: worktree.exists):
                raise Refusal(f"{worktree.path} is gone, or on another machine.")
        except (Refusal, OSError) as error:
            await journal.fail("worktree", f"The task's worktree cannot be used: {describe(error)}")
        return self

    async def open(self) -> None:
        await self._record("worktree_opening")
        await threads.call(self._worktree.open)
        await self._record("worktree_opened")

    async def reopen(self) -> None:
        if (await self._journal.read(_nearest))[0] == self.setup.view.id:
            await self.open()

    async def merge(self) -> str | None:
        """Merge the task's work and remove the worktree. After a conflict it stays, and this returns what to do."""
        owner, _ = await self._journal.read(_nearest)
        if owner != self.setup.view.id:
            return None
        answer = await self._journal.read(lambda board, task: task.failures.batch)
        key = self.setup.view.idempotency_key(f"{owner}-merge-{answer}")
        await self._record("worktree_merging", snapshot=key)
        try:
            merge: Merge = await threads.call(self._worktree.merge, answer, key)
        except (Refusal, OSError) as error:
            problem = f"The task's work could not be merged, and stays in {self._worktree.path}: {describe(error)}"
            await self._journal.fail("worktree", problem)
        files = tuple(name.encode(errors="replace").decode() for name in merge.files[:200])
        if merge.is_conflict:
            await self._record("worktree_conflict", files=files)
            return CONFLICT.format(files=", ".join(files)) + UNCOMMITTED * merge.lost_commits
        await self._record("worktree_merged", files=files, branch=merge.branch)
        await threads.call(self._worktree.remove)
        await self._record("worktree_removed")
        return None

    async def _record(self, step: Any, **fields: Any) -> None:
        where: dict[str, Any] = {"root": str(self._worktree.root), "path": str(self._worktree.path)}
        event = ev.WorktreeChanged(type=step, task_id=self.setup.view.id, **where, **fields)
        await self._journal.commit(partial(_only, event), durable=True)


def _only(event: ev.StoredEvent, board: Board, task: TaskState) -> Events:
    yield event


def _nearest(board: Board, task: TaskState) -> tuple[str, ev.WorktreeChanged | None]:
    """The task whose worktree this one would use, and the last step of that."""
    above = (each for each in reversed(task.lineage) if each.worktree and each.worktree.type in IN_USE)
    owner = next(above, task)
    return owner.id, owner.worktree
