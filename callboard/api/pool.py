"""The runs in a journal, from any process: reading, deciding and steering. None of it executes anything."""

import secrets as random
import time
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, Any, Self, get_args

import anyio

from callboard.actors.cast import Cast
from callboard.actors.lease import RunContent
from callboard.actors.open_run import OpenRun
from callboard.actors.runtime import ACTIVE, UNENDED, Runtime
from callboard.actors.stream import stream
from callboard.actors.writer import PAGE
from callboard.api import inputs, wiring
from callboard.api.host import Host
from callboard.core.board import mail, requests, runs, schedule
from callboard.core.board.state import GOAL, Board, Decide, Events
from callboard.core.ports.content import PAGE_BYTES
from callboard.core.redaction import Redactor
from callboard.core.tools import board_tools
from callboard.core.values import as_text, clip, nearest
from callboard.errors import ConfigurationError, Refusal, RunBusy, RunConflict, RunNotFound, WaitTimeout
from callboard.messages import events as ev
from callboard.messages.events import AgentEvent
from callboard.messages.results import PoolSnapshot, Receipt, RunResult, RunSummary, WorkerInfo
from callboard.messages.tasks import Decision, RunStatus, Task

if TYPE_CHECKING:
    from callboard.api.undo import UndoReport

STATUSES = get_args(RunStatus)


class AgentPool:
    """A handle on a journal that needs no team's code. With `name`, its listings keep to that team."""

    def __init__(self, journal: wiring.Journal, *, name: str | None = None, secrets: Iterable[str] = ()) -> None:
        self.store = wiring.open_store(journal)
        self._team = name
        self._cast = Cast(name or "", Redactor(wiring.known_secrets(secrets, self.store)))
        self._host = Host(lambda: Runtime(self._cast, self.store))

    async def __aenter__(self) -> Self:
        """Keep connections open over many calls. Leaving suspends the runs that this process drives."""
        await self._host.enter()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._host.exit()

    # Reading

    async def get(self, id: str) -> RunResult:
        async with self._open(id) as (runtime, run):
            while run.stored != run.board.seq:
                runtime.check()
                await run.news()
            result, holders = runs.result(run.board), schedule.holders(run.board)
            if result.status == "running" and len(await runtime.presence.gone(holders)) == len(holders):
                result = result.model_copy(update={"status": "queued"})
            return self._present(result)

    async def runs(
        self,
        status: RunStatus | None = None,
        metadata: Mapping[str, Any] | None = None,
        limit: int | None = None,
    ) -> list[RunResult]:
        """Newest first. `metadata` matches runs that have at least these items."""
        async with self._session():
            found: list[RunResult] = []
            for summary in await self.summaries(status, metadata):
                if len(found) == limit:
                    break
                if status in (None, (result := await self.get(summary.id)).status):
                    found.append(result)
            return found

    async def summaries(
        self, status: RunStatus | None = None, metadata: Mapping[str, Any] | None = None
    ) -> list[RunSummary]:
        """As `runs`, from the index alone, which is quick but shows a crashed run as running."""
        if status not in (None, *STATUSES):
            raise ConfigurationError(f"A status is one of {', '.join(STATUSES)}; got {status!r}.")
        async with self._session() as runtime:
            found = await runtime.journal.runs(self._team, ACTIVE if status in ACTIVE else status and [status])
        wanted = inputs.take_json(dict(metadata or {}), "metadata", self._cast.redactor).items()
        return [run for run in found if all(key in run.metadata and run.metadata[key] == v for key, v in wanted)]

    async def events(self, run_id: str, after: int = 0, follow: bool = False) -> AsyncIterator[AgentEvent]:
        """The stored events after a `seq`. With `follow`, new ones too, until the run stops."""
        async with self._open(run_id) as (runtime, run):
            head = run.stored

            def last() -> int | None:
                return head if not follow else run.stored if run.has_stopped else None

            async for event in stream(runtime, run, max(0, after), last):
                yield event

    async def wait(self, id: str, timeout: float | None = None) -> RunResult:
        """The result at the run's next stop."""
        async with self._open(id) as (runtime, run):
            with anyio.move_on_after(timeout):
                while not run.has_stopped:
                    runtime.check()
                    await run.news()
                return self._present(runs.result(run.board))
            hint = "Is a worker serving its team?" if run.board.pooled else "Is a process driving it?"
            raise WaitTimeout(f"Run '{id}' is still {run.board.status} after {timeout:g} s. {hint}")

    async def workers(self) -> list[WorkerInfo]:
        async with self._session() as runtime:
            return [worker for worker in await runtime.journal.workers() if self._team in (None, worker.team)]

    async def snapshot(self) -> PoolSnapshot:
        """The runs that have not ended and the workers, with a cursor from which `watch` misses nothing."""
        async with self._session() as runtime:
            cursor = await runtime.journal.heads([run.id for run in await self.summaries()])
            live = [await self.get(run.id) for run in await runtime.journal.runs(self._team, UNENDED)]
            return PoolSnapshot(runs=live, workers=await self.workers(), cursor=cursor | {r.id: r.seq for r in live})

    async def watch(
        self, cursor: Mapping[str, int] | None = None, only: Collection[str] | None = None
    ) -> AsyncIterator[AgentEvent]:
        """The events of every run, or `only` of these, after `cursor`, a `seq` by run id. It has no end."""
        seen = dict(cursor or {})
        # A connection of its own hears of this process's commits as it does of any other's.
        async with self.store.connect() as journal:
            while True:
                names = [run.id for run in reversed(await journal.runs(self._team))] if only is None else only
                for run_id, head in (await journal.heads(names)).items():
                    while seen.get(run_id, 0) < head:
                        page = await journal.read(run_id, seen.get(run_id, 0), PAGE)
                        seen[run_id] = page[-1].seq if page else head
                        for event in page:
                            yield self._cast.redactor.model(event)
                await journal.changed()

    # Deciding. These only record: workers continue a submitted run, and `resume` any other.

    async def approve(self, run_id: str, request_id: str, *, by: str | None = None) -> None:
        """Let the call run. For a call in doubt: run it again."""
        await self._decide(run_id, request_id, Decision(verdict="approve", by=by))

    async def deny(self, run_id: str, request_id: str, reason: str = "", *, by: str | None = None) -> None:
        await self._decide(run_id, request_id, Decision(verdict="deny", text=self._brief(reason), by=by))

    async def settle(self, run_id: str, request_id: str, result: Any = "", *, by: str | None = None) -> None:
        """Say that a call in doubt did happen, with this result."""
        await self._decide(run_id, request_id, Decision(verdict="settle", text=self._brief(result), by=by))

    # Steering

    async def cancel(self, run_id: str, agent: str | None = None, *, by: str | None = None) -> None:
        """Cancel a run, or the unfinished tasks of one agent, or one task by its id."""
        await self._write(run_id, lambda board: runs.cancel(board, agent, f"Cancelled by {by or 'the user'}."))

    async def send(self, run_id: str, text: str, to: str | None = None, *, key: str | None = None) -> Receipt:
        """Mail to an agent, a task, a `#topic` or "run". By default to the lead, or to all if there is no goal.

        A repeated `key` sends nothing and returns the first one's receipt.
        """
        text = self._cast.redactor.text(text)
        if to == "pool":
            key = key or random.token_hex(8)
            await self.broadcast(text, key=key)

        def send(board: Board) -> Events:
            return mail.send(board, to or (GOAL if GOAL in board.tasks else "run"), text, key)

        async with self._open(run_id) as (runtime, run):
            sent = [event.id for event in await runtime.write(run, send) if event.type == "mail_sent"]
            return mail.receipt(run.board, sent[0] if sent else run.board.mail_keys[mail.HOST, key or ""])

    async def broadcast(self, text: str, *, key: str | None = None) -> list[str]:
        """Mail everyone in every run of the team that has not ended. Returns the ids of the runs reached."""
        async with self._session() as runtime:
            return await runtime.broadcast(self._cast.redactor.text(text), key or random.token_hex(8), mail.HOST)

    async def receipt(self, run_id: str, mail_id: str) -> Receipt:
        async with self._open(run_id) as (_, run):
            return mail.receipt(run.board, mail_id)

    async def join(self, run_id: str, agent: str, topic: str) -> None:
        await self._write(run_id, lambda board: mail.subscribe(board, agent, topic, True))

    async def leave(self, run_id: str, agent: str, topic: str) -> None:
        await self._write(run_id, lambda board: mail.subscribe(board, agent, topic, False))

    async def remember(self, run_id: str, key: str, value: Any) -> None:
        """Set a key of the team's shared memory; None deletes it. `RunResult.memory` has them all."""
        value = inputs.take_json(value, "The value", self._cast.redactor)
        await self._write(run_id, lambda board: board_tools.remember(board, key, value))

    async def add_tasks(self, run_id: str, tasks: Sequence[Task]) -> list[str]:
        """Add to the board of a run that has not ended. Returns the tasks' ids."""
        plan = inputs.take_plan(tasks, self._cast.redactor)
        events = await self._write(run_id, lambda board: runs.add(board, plan))
        return [event.task_id for event in events if event.type == "task_created"]

    async def compact(self, run_id: str, task_id: str = GOAL) -> None:
        """Have a conversation summarised before its next turn."""

        def request(board: Board) -> Events:
            if task_id not in board.tasks:
                raise Refusal(f"Run '{run_id}' has no task '{task_id}'. The nearest: {nearest(task_id, board.tasks)}.")
            yield ev.CompactionRequested(task_id=task_id)

        await self._write(run_id, request)

    # Clearing up

    async def undo(self, run_id: str, *, preview: bool = False, after: int = 0) -> "UndoReport":
        """Revert the run's edits and writes, or those after a `seq`. A file that has changed since is kept."""
        from callboard.api.undo import undo

        async with self._open(run_id) as (runtime, _):
            if not preview and (await self.get(run_id)).status == "running":
                raise RunBusy(f"Run '{run_id}' is running. Wait for it or cancel it, then undo it.")
            return await undo(await runtime.journal.read(run_id, after), RunContent(runtime.journal, run_id), preview)

    async def delete(self, run_id: str) -> None:
        """Remove a run that has ended, with its stored content."""
        async with self._open(run_id) as (runtime, run):
            if not run.board.ended or not await runtime.journal.delete(run_id, run.stored):
                raise RunConflict(f"Run '{run_id}' has not ended. Cancel it before you delete it.")
            run.board, run.stored = Board(run_id), 0

    async def prune(self, older_than_days: float) -> list[str]:
        """Delete the runs that ended longer ago than this. Returns their ids."""
        cutoff = time.time() - older_than_days * 86400
        async with self._session():
            old = [run.id for run in await self.summaries() if run.status not in UNENDED and run.changed <= cutoff]
            for run_id in old:
                await self.delete(run_id)
        return old

    def _session(self) -> AbstractAsyncContextManager[Runtime]:
        return self._host.session()

    @asynccontextmanager
    async def _open(self, run_id: str) -> AsyncIterator[tuple[Runtime, OpenRun]]:
        async with self._session() as runtime, runtime.open(inputs.check_id(run_id)) as run:
            if not run.board.seq:
                raise await self._not_found(run_id)
            yield runtime, run

    async def _not_found(self, run_id: str) -> RunNotFound:
        known = [run.id for run in (await self.summaries())[:5000]]
        near = ", ".join([name for name in known if name.startswith(run_id)][:3]) or nearest(run_id, known, 3)
        return RunNotFound(
            f"There is no run '{run_id}'. {f'The nearest: {near}.' if known else 'The journal has none.'}"
        )

    async def _write(self, run_id: str, decide: Decide) -> Collection[ev.StoredEvent]:
        async with self._open(run_id) as (runtime, run):
            return await runtime.write(run, decide)

    async def _decide(self, run_id: str, request_id: str, decision: Decision) -> None:
        await self._write(run_id, lambda board: requests.decide(board, request_id, decision))

    def _present(self, result: RunResult) -> RunResult:
        """A result as its caller gets it."""
        if not result.waiting:
            return result
        return result.model_copy(update={"waiting": self._cast.redactor.value(result.waiting)})

    def _brief(self, value: Any) -> str:
        return clip(as_text(inputs.take_json(value, "The text", self._cast.redactor)), PAGE_BYTES // 5)
