"""The runs in a journal, from any process: reading, deciding and steering. None of it executes anything."""

import secrets as random
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar, get_args

import anyio

from callboard.actors.process import drafts, successors, upkeep
from callboard.actors.process.run_journal import RunJournal
from callboard.actors.process.runtime import Runtime
from callboard.actors.process.sessions import Sessions
from callboard.actors.task import memory
from callboard.actors.task.opening import take_in
from callboard.actors.team_spec import TeamSpec
from callboard.api import forgetting, inputs, intake, watching, wiring
from callboard.core.board import accounts, cron, mail, queue, reports, requests, runs, schedule, signals
from callboard.core.board.reports import Report
from callboard.core.board.state import GOAL, Board, Decide, Deciding, Events
from callboard.core.conversation.replies import LARGEST_ARGUMENTS
from callboard.core.conversation.state import Conversation
from callboard.core.ports.content import PAGE_BYTES
from callboard.core.ports.journal import UNDER_WAY, Listing, labels_of
from callboard.core.redaction import Redactor
from callboard.core.tools import board_tools
from callboard.core.tools.output import Output
from callboard.core.values import duplicate
from callboard.errors import ConfigurationError, Refusal, RunBusy, RunNotFound, UnreadableRun, WaitTimeout
from callboard.kinds import check_kinds
from callboard.log import warn
from callboard.messages import events as ev
from callboard.messages.chat import ChatMessage
from callboard.messages.events import AgentEvent
from callboard.messages.results import PoolSnapshot, Receipt, RunResult, RunSummary, Schedule, Spending, WorkerInfo
from callboard.messages.tasks import Decision, RunStatus, Task
from callboard.text import as_text, clip, nearest

if TYPE_CHECKING:
    from callboard.api.undo import UndoReport

T = TypeVar("T")

STATUSES = get_args(RunStatus)
LOOK_FOR_OBSTACLE = 10.0
"""Seconds after which `wait` checks that some worker could take the run, and logs it if none can."""


class AgentPool:
    """A handle on a journal that needs no team's code. With `name`, its listings keep to that team."""

    def __init__(self, journal: wiring.Journal, *, name: str | None = None, secrets: Iterable[str] = ()) -> None:
        check_kinds("A pool", locals())
        self.store = wiring.open_store(journal)
        self._team = name
        self._spec = TeamSpec(name or "", Redactor(wiring.known_secrets(secrets, self.store)))
        self._sessions = Sessions(lambda: Runtime(self._spec, self.store))

    async def __aenter__(self) -> Self:
        """Keep connections open over many calls. Leaving suspends the runs that this process drives."""
        await self._sessions.enter()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._sessions.exit()

    # Reading

    async def get(self, id: str) -> RunResult:
        """A run as it stands. One whose processes have all died is `queued`."""
        async with self._open(id) as (runtime, run):
            report, holders = await run.read(lambda board: (reports.report(board), schedule.holders(board)))
            result = self._present(report)
            if result.continued_as:
                onward = await successors.find(run.store, result.continued_as)
                result = result.model_copy(update={"continued_as": onward})
            if result.status in UNDER_WAY:
                result = result.model_copy(update={"obstacle": await _obstacle(run)})
            is_abandoned = result.status == "running" and holders and len(await runtime.gone(holders)) == len(holders)
            return result.model_copy(update={"status": "queued"}) if is_abandoned else result

    async def runs(
        self,
        status: RunStatus | None = None,
        metadata: Mapping[str, Any] | None = None,
        limit: int | None = None,
        *,
        after: str | None = None,
    ) -> list[RunResult]:
        """Newest first. `metadata` matches runs that have at least these items.

        For the next page, give the last run's id as `after`. A run that cannot be read is listed as failed, with the
        error `damaged`.
        """
        async with self._sessions.session():
            found: list[RunResult] = []
            # The index cannot tell a crashed run from one that is running, so all that are under way are looked at.
            for summary in await self.summaries(status, metadata, None if status in UNDER_WAY else limit, after=after):
                if len(found) == limit:
                    break
                try:
                    if status in (None, (result := await self.get(summary.id)).status):
                        found.append(result)
                except UnreadableRun as error:
                    found.append(reports.unreadable(summary, str(error)))
                except RunNotFound:
                    continue  # It has just been deleted.
            return found

    async def summaries(
        self,
        status: RunStatus | None = None,
        metadata: Mapping[str, Any] | None = None,
        limit: int | None = None,
        *,
        after: str | None = None,
    ) -> list[RunSummary]:
        """As `runs`, from the index alone, which is quick but shows a crashed run as running."""
        check_kinds("A listing", locals())
        if status not in (None, *STATUSES):
            raise ConfigurationError(f"A status is one of {', '.join(STATUSES)}; got {status!r}.")
        if not (limit is None or (isinstance(limit, int) and limit >= 0)):
            raise ConfigurationError(f"A limit is a whole number, zero or more; got {limit!r:.100}.")
        labels = labels_of(inputs.take_json(dict(metadata or {}), "metadata", self._spec.redactor))
        statuses = UNDER_WAY if status in UNDER_WAY else status and [status]
        async with self._sessions.session() as runtime:
            if after is not None and not await runtime.journal.heads([inputs.check_id(after)]):
                raise await self._not_found(after)
            return await runtime.journal.runs(Listing(self._team, statuses, labels, after=after, limit=limit))

    async def summary(self, id: str) -> RunSummary | None:
        """One run's line, or None if there is no such run. `changed` is the time of its last event."""
        async with self._open(id, may_be_new=True) as (_, run):
            return await run.read(
                lambda board: reports.summary(board).model_copy(update={"changed": board.time}) if board.seq else None
            )

    async def events(
        self, run_id: str, after: int = 0, follow: bool = False, *, live: bool = True
    ) -> AsyncIterator[AgentEvent]:
        """The stored events after a `seq`. With `follow`, new ones too, until the run stops.

        Unless `live` is false, a follower also gets the text of each reply as `text_delta` events.
        """
        async with self._open(run_id) as (_, run):
            feed, head = run.feed, run.feed.seq

            def last() -> int | None:
                return head if not follow else feed.seq if feed.has_stopped else None

            if follow and live:
                holds_answers = await run.read(lambda board: board.restrictions.holds_answers)
                events = drafts.follow(run, max(0, after), holds_answers)
            else:
                events = run.stream(max(0, after), last)
            async for event in events:
                yield event

    async def messages(self, run_id: str, task_id: str = GOAL) -> list[ChatMessage]:
        """A conversation as its model has it, with the system prompt. `run(history=)` takes it."""
        async with self._open(run_id) as (_, run):
            await run.read(lambda board: _check_task(board, task_id))
            conversation = Conversation()
            async for event in run.stored(0, run.feed.seq, task_id):
                await take_in(conversation, event, run.content)
        # A history in which a call has no result could not be given to any model.
        return self.redact(conversation.messages[: -1 if conversation.open_calls else None])

    async def memory(self, scope: str) -> dict[str, Any]:
        """The notes that the runs of a memory scope share."""
        async with self._sessions.session() as runtime:
            return await memory.recall(runtime.journal, scope)

    async def spending(self) -> list[Spending]:
        """What each account has used."""
        async with self._sessions.session() as runtime:
            stored, _ = await runtime.journal.read_shared(accounts.PREFIX)
        ledgers = {
            key.removeprefix(accounts.PREFIX): accounts.Ledger.model_validate_json(text) for key, text in stored.items()
        }
        return [
            Spending(account=name, usd=it.usd, tokens=it.tokens, turns=it.turns) for name, it in sorted(ledgers.items())
        ]

    async def schedules(self) -> list[Schedule]:
        """The standing orders, by team and name."""
        async with self._sessions.session() as runtime:
            stored, _ = await runtime.journal.read_shared(cron.key_of(self._team) if self._team else cron.PREFIX)
        return [Schedule.model_validate_json(stored[key], extra="ignore") for key in sorted(stored)]

    async def wait(self, id: str, timeout: float | None = None) -> RunResult:
        """The result at the run's next stop."""
        check_kinds("A wait", locals())
        async with self._open(id) as (_, run):
            told = None
            with anyio.move_on_after(timeout):
                while True:
                    with anyio.move_on_after(LOOK_FOR_OBSTACLE):
                        await run.feed.until(lambda: run.feed.has_stopped)
                    if report := await run.read(lambda board: board.stop and reports.report(board)):
                        return self._present(report)
                    if (obstacle := await _obstacle(run)) not in (None, told):
                        warn("run cannot go on", run=id, why=(told := obstacle))
            status, is_pooled = await run.read(lambda board: (board.status, board.pooled))
            hint = await _obstacle(run) or ("" if is_pooled else "Is a process driving it?")
            raise WaitTimeout(f"Run '{id}' is still {status} after {timeout:g} s. {hint}".strip())

    async def workers(self) -> list[WorkerInfo]:
        """The processes that serve a pool or drive a run, unless they are known to be dead."""
        async with self._sessions.session() as runtime:
            return [worker for worker in await runtime.journal.workers() if self._team in (None, worker.team)]

    async def snapshot(self) -> PoolSnapshot:
        """The runs that have not ended and the workers, with a cursor from which `watch` misses nothing."""
        async with self._sessions.session() as runtime:
            cursor, unended = await watching.cursor_now(runtime.journal, self._team)
            live = []
            for run_id in unended:
                with suppress(RunNotFound, UnreadableRun):
                    live.append(await self.get(run_id))
                    cursor[run_id] = live[-1].seq
            return PoolSnapshot(runs=live, workers=await self.workers(), cursor=cursor)

    async def watch(
        self, cursor: Mapping[str, int] | None = None, only: Collection[str] | None = None
    ) -> AsyncIterator[AgentEvent]:
        """The events of every run, or `only` of these, after `cursor`, a `seq` by run id. It has no end."""
        # A connection of its own hears of this process's commits as it does of any other's.
        async with self.store.connect() as journal:
            async for event in watching.watch(journal, self._team, {} if cursor is None else cursor, only):
                yield self.redact(event)

    def redact(self, value: T) -> T:
        """Text, JSON or a message without the secrets that this handle knows."""
        redacted: T = self._spec.redactor.value(value)
        return redacted

    # Deciding. These only record: workers continue a submitted run, and `resume` any other.

    async def approve(
        self,
        run_id: str,
        request_id: str,
        *,
        by: str | None = None,
        arguments: Mapping[str, Any] | None = None,
        always: bool = False,
    ) -> None:
        """Let the call run, with `arguments` instead of its own if they are given. For a call in doubt: run it again.

        An edit that leaves out a required argument changes only those that it names. It is validated and judged anew.
        With `always`, the request's `rules` hold for the rest of the run.
        """
        edited = None if arguments is None else inputs.take_json(dict(arguments), "arguments", self._spec.redactor)
        await self.decide(run_id, request_id, Decision(verdict="approve", by=by, arguments=edited, always=always))

    async def answer(self, run_id: str, request_id: str, value: Any, *, by: str | None = None) -> None:
        """Answer a question, or give a deferred call its result. A value of the wrong type raises `Refusal`."""
        value = inputs.take_json(value, "The answer", self._spec.redactor)
        await self.decide(run_id, request_id, Decision(verdict="answer", value=value, by=by))

    async def deny(self, run_id: str, request_id: str, reason: str = "", *, by: str | None = None) -> None:
        """Refuse a call or a plan. The model is told the reason."""
        await self.decide(run_id, request_id, Decision(verdict="deny", text=self._as_text(reason), by=by))

    async def settle(self, run_id: str, request_id: str, result: Any = "", *, by: str | None = None) -> None:
        """Say that a call in doubt did happen, with this result."""
        value = None if isinstance(result, str) else inputs.take_json(result, "The result", self._spec.redactor)
        await self.decide(
            run_id, request_id, Decision(verdict="settle", text=self._as_text(result), value=value, by=by)
        )

    async def decide(self, run_id: str, request_id: str, decision: Decision) -> None:
        """Record a decision of any kind, such as one that an approver made."""
        inputs.check_texts(request_id=request_id, by=decision.by)
        if len(as_text([decision.value, decision.arguments])) > LARGEST_ARGUMENTS:
            raise Refusal(f"An answer or edited arguments hold {LARGEST_ARGUMENTS >> 20} MiB at most.")
        async with self._open(run_id) as (_, run):
            decision = await run.without_secrets(decision)
            decision = decision.model_copy(update={"text": clip(decision.text, PAGE_BYTES // 5)})
            await run.commit_from_outside(lambda board: requests.decide(board, request_id, decision))

    # Steering

    async def cancel(self, run_id: str, agent: str | None = None, *, by: str | None = None) -> None:
        """Cancel a run and those that it continues as, or the unfinished tasks of one agent, or one task by its id."""
        inputs.check_texts(agent=agent, by=by)
        target = run_id
        while True:
            async with self._open(target, may_be_new=target != run_id) as (_, run):
                if not run.feed.seq:  # The run before was cancelled before it could make this one.
                    return
                reason = await run.without_secrets(f"Cancelled by {by or 'the user'}.")
                await run.commit_from_outside(partial(runs.cancel, target=agent, reason=reason))
                successor = await run.read(lambda board: board.successor)
                if successor is None or agent is not None:
                    return
                target = await successors.find(run.store, successor.next_id)

    async def signal(self, run_id: str, name: str, value: Any = None, *, key: str | None = None) -> None:
        """Send a value to a workflow's `flow.receive`. It is kept if it comes early. A repeated `key` sends nothing."""
        inputs.check_texts(name=name or "", key=key)
        value = inputs.take_json(value, "A signal's value", self._spec.redactor)
        target: str | None = run_id
        while target:
            async with self._open(target) as (runtime, run):
                send = partial(signals.send, name=name or "", value=await run.without_secrets(value), key=key)
                if target := await run.commit_from_outside(send):
                    await runtime.runs.start_successor(run, random.token_hex(12))
                    target = await successors.find(run.store, target)

    async def unschedule(self, name: str) -> None:
        """End a standing order. Runs that it has submitted go on."""
        found = [each for each in await self.schedules() if each.name == name]
        if len(found) != 1:
            several = f"Several teams have a schedule '{name}'. Open the journal with the name of one."
            raise Refusal(several if found else f"There is no schedule '{name}'.")
        async with self._sessions.session() as runtime:
            await runtime.journal.update_shared(cron.key_of(found[0].team, name), lambda stored, now: None)

    async def send(self, run_id: str, text: str, to: str | None = None, *, key: str | None = None) -> Receipt:
        """Mail to an agent, a task, a `#topic` or "run". By default to the lead, or to all if there is no goal.

        A repeated `key` sends nothing and returns the first one's receipt.
        """
        inputs.check_texts(to=to, key=key)
        if to == "pool":
            key = key or random.token_hex(8)
            await self.broadcast(text, key=key)

        def send(board: Board) -> Deciding[Receipt]:
            mail_id = yield from mail.send(
                board, to or (GOAL if GOAL in board.tasks else "run"), text, key, screened_by=hooks
            )
            return mail.receipt(board, mail_id)

        async with self._open(run_id) as (_, run):
            text, hooks = await run.without_secrets(inputs.take_mail(text)), self._spec.gating_hooks
            metadata = await run.read(lambda board: duplicate(board.start.metadata))
            text = await intake.screened(self._spec, text, run_id, metadata)
            return await run.commit_from_outside(send)

    async def broadcast(self, text: str, *, key: str | None = None) -> list[str]:
        """Mail everyone in every run of the team that has not ended. Returns the ids of the runs reached."""
        inputs.check_texts(key=key)
        text, key = await intake.screened(self._spec, inputs.take_mail(text), "", {}), key or random.token_hex(8)
        async with self._sessions.session() as runtime:
            return await runtime.runs.broadcast(self._team, text, key, mail.HOST, screened_by=self._spec.gating_hooks)

    async def receipt(self, run_id: str, mail_id: str) -> Receipt:
        """Who has read a piece of mail by now."""
        async with self._open(run_id) as (_, run):
            return await run.read(lambda board: mail.receipt(board, mail_id))

    async def join(self, run_id: str, agent: str, topic: str) -> None:
        """Have an agent get the mail that is sent to a topic."""
        inputs.check_texts(agent=agent, topic=topic)
        await self._write(run_id, lambda board: mail.subscribe(board, agent, topic, True))

    async def leave(self, run_id: str, agent: str, topic: str) -> None:
        """Take an agent off a topic."""
        inputs.check_texts(agent=agent, topic=topic)
        await self._write(run_id, lambda board: mail.subscribe(board, agent, topic, False))

    async def remember(self, run_id: str, key: str, value: Any) -> None:
        """Set a key of the team's shared memory; None deletes it. `RunResult.memory` or `memory` has them all."""
        inputs.check_texts(key=key)
        async with self._open(run_id) as (_, run):
            key, value = await run.without_secrets([key, inputs.take_json(value, "The value", self._spec.redactor)])
            if (scope := await run.read(lambda board: board.start.memory_scope)) is None:
                await run.commit_from_outside(lambda board: board_tools.remember(board, key, value))
            else:
                await memory.remember(run.store, scope, key, value)

    async def add_tasks(self, run_id: str, tasks: Sequence[Task]) -> list[str]:
        """Add to the board of a run that has not ended. Returns the tasks' ids."""
        async with self._open(run_id) as (_, run):
            plan = await run.without_secrets(inputs.take_plan(tasks, self._spec.redactor))
            return await run.commit_from_outside(lambda board: runs.add(board, plan))

    async def compact(self, run_id: str, task_id: str = GOAL) -> None:
        """Have a conversation summarised before its next turn."""
        inputs.check_texts(task_id=task_id)

        def request(board: Board) -> Events:
            _check_task(board, task_id)
            yield ev.CompactionRequested(task_id=task_id)

        await self._write(run_id, request)

    # Clearing up

    async def undo(self, run_id: str, *, preview: bool = False, after: int = 0) -> "UndoReport":
        """Revert the run's changes to files, or those after a `seq`. A file that has changed since is kept."""
        from callboard.api.undo import undo

        async with self._open(run_id) as (_, run):
            if not preview and (await self.get(run_id)).status == "running":
                raise RunBusy(f"Run '{run_id}' is running. Wait for it or cancel it, then undo it.")
            return await undo([event async for event in run.stored(after, run.feed.seq)], run.content, preview)

    async def delete(self, run_id: str) -> None:
        """Remove a run that has ended or is damaged, with its stored content."""
        async with self._sessions.session() as runtime:
            if not (heads := await runtime.journal.heads([inputs.check_id(run_id)])):
                raise await self._not_found(run_id)
            await upkeep.delete(runtime, run_id, heads[run_id])

    async def prune(self, older_than_days: float) -> list[str]:
        """Delete the runs that have ended and were last used longer ago than this. Returns their ids."""
        check_kinds("A deletion", locals())
        async with self._sessions.session() as runtime:
            return await upkeep.prune(runtime, self._team, older_than_days)

    async def forget(self, *, metadata: Mapping[str, Any] | None = None, memory_scope: str | None = None) -> list[str]:
        """Cancel and delete the runs and schedules that have this metadata or this scope, and the scope's memory.

        Returns the runs' ids.
        """
        check_kinds("A deletion", locals())
        inputs.check_texts(memory_scope=memory_scope)
        if not (metadata or memory_scope):
            raise ConfigurationError("Say whom to forget, by metadata or by a memory scope.")
        wanted = inputs.take_json(dict(metadata or {}), "metadata", self._spec.redactor)
        async with self._sessions.session() as runtime:
            return await forgetting.forget(runtime, self._team, wanted, memory_scope)

    async def verify(self) -> list[str]:
        """Read every event and all stored content, and say what is damaged."""
        async with self._sessions.session() as runtime:
            return await upkeep.verify(runtime, self._team)

    @asynccontextmanager
    async def _open(self, run_id: str, may_be_new: bool = False) -> AsyncIterator[tuple[Runtime, RunJournal]]:
        async with self._sessions.session() as runtime, runtime.runs.open(inputs.check_id(run_id)) as run:
            if not (run.feed.seq or may_be_new):
                raise await self._not_found(run_id)
            yield runtime, run

    async def _not_found(self, run_id: str) -> RunNotFound:
        known = [run.id for run in await self.summaries(limit=1000)]
        near = ", ".join([name for name in known if name.startswith(run_id)][:3]) or nearest(run_id, known, 3)
        return RunNotFound(
            f"There is no run '{run_id}'. {f'The nearest: {near}.' if known else 'The journal has none.'}"
        )

    async def _write(self, run_id: str, decide: Decide[None]) -> None:
        async with self._open(run_id) as (_, run):
            await run.commit_from_outside(decide)

    def _present(self, report: Report) -> RunResult:
        """With the outputs of typed agents as their types, if this handle has their code."""
        result = self.redact(report.result)
        tasks = dict(zip(report.result.tasks, result.tasks.values(), strict=True))
        for task_id, (path, given) in report.authors.items() if result.team == self._spec.name else ():
            if agent := self._spec.agents.get(path):
                output = agent.load(Output(tasks[task_id].output, given))
                tasks[task_id] = tasks[task_id].model_copy(update={"output": output})
        return result.model_copy(update={"tasks": tasks, "output": tasks[reports.answering(tasks)].output})

    def _as_text(self, value: Any) -> str:
        return as_text(inputs.take_json(value, "The text", self._spec.redactor))


async def _obstacle(run: RunJournal) -> str | None:
    if not await run.read(lambda board: board.pooled and bool(board.ready)):
        return None
    team, key = await run.read(lambda board: (board.start.team, board.start.concurrency_key))
    if key is not None and (holder := await run.store.key_holder(team, key)) not in (None, run.id):
        return f"Run '{holder}' has the same concurrency key, and has not ended."
    return await run.read(partial(queue.obstacle, workers=await run.store.workers()))


def _check_task(board: Board, task_id: str) -> None:
    if task_id not in board.tasks:
        raise Refusal(f"Run '{board.run_id}' has no task '{task_id}'. The nearest: {nearest(task_id, board.tasks)}.")
