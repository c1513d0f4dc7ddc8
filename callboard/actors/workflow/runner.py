"""The runner that drives a task by a workflow's function. Like an agent, it asks its supervisor for every effect."""

import asyncio
import secrets
from collections.abc import Sequence
from functools import partial
from typing import Any

from callboard.actors.mailbox import Mailbox
from callboard.actors.process.services import Services
from callboard.actors.task.batch import MOST_AT_ONCE
from callboard.actors.task.journal import TaskJournal
from callboard.actors.task.messages import (
    CallsEnded,
    CallTools,
    Fail,
    Look,
    ProposeAnswer,
    RunnerMessage,
    SentBack,
    SupervisorMessage,
    WaitFor,
)
from callboard.actors.task.setup import TaskSetup
from callboard.actors.workflow import blame
from callboard.actors.workflow.execution import Execution, Order, Returned
from callboard.actors.workflow.flow import NewRun, begin
from callboard.actors.workflow.parking import LINGER
from callboard.core.board.state import Board, CallState, Events, TaskState
from callboard.core.ports.content import ContentStore
from callboard.core.tools.contract import Tool
from callboard.core.tools.output import Output
from callboard.core.values import duplicate
from callboard.core.workflow import steps
from callboard.core.workflow.ledger import Mismatch, Step
from callboard.errors import FailedAssertion, StepFailed, describe
from callboard.log import warn_of
from callboard.messages import events as ev
from callboard.messages.chat import ToolCall
from callboard.messages.tasks import Wait

WAY_ON = "Restore the code, keep both ways with flow.patched, or go on with accept_changes=True (--accept-changes)."
NOT_JSON = (
    "The result of '{name}' cannot be stored as JSON: {error}. Return plain values, such as str(error) for a failure, "
    "and go on with team.retry (--retry-failed), which repeats no step."
)


class WorkflowRunner:
    """Owns one execution of the function for as long as the lease lasts, and gives the task up when all of it waits."""

    _execution: Execution

    def __init__(
        self,
        services: Services,
        setup: TaskSetup,
        journal: TaskJournal,
        supervisor: Mailbox[SupervisorMessage],
        mailbox: Mailbox[RunnerMessage],
    ) -> None:
        self.setup = setup
        self.content: ContentStore = journal.run.content
        self._services = services
        self._journal = journal
        self._supervisor = supervisor
        self._mailbox = mailbox
        self._key = setup.view.nonce, setup.view.id
        self._attendant = services.worker if setup.team.attends(setup.view.restrictions) else None
        self._room = asyncio.Semaphore(MOST_AT_ONCE)
        self._replies: dict[str, asyncio.Future[CallsEnded]] = {}
        self._fresh: dict[str, CallState] = {}
        self._timer: asyncio.TimerHandle | None = None

    async def run(self) -> None:
        execution = self._execution = await self._recall()
        execution.host, execution.is_replaying, is_kept = self, bool(execution.ledger.unreached(())), False
        self._journal.run.feed.watchers.add(self.look)
        try:
            begin(execution)
            self.look()
            while execution.outcome is None:
                message = await self._mailbox.receive()
                if isinstance(message, CallsEnded):
                    self._pass_on(message)
                elif execution.parked and not execution.outcome and (waits := await self._wake_branches()):
                    is_kept = await self._keep(waits)
                    await self._supervisor.send(WaitFor(waits, None))
                    await asyncio.Future()  # The supervisor gives up the task, which ends this runner.
            await self._finish(execution.outcome)
        finally:
            self._journal.run.feed.watchers.discard(self.look)
            if self._timer:
                self._timer.cancel()
            for reply in self._replies.values():
                reply.cancel()
            if not is_kept:
                self._services.parking.abandon(execution)

    async def _recall(self) -> Execution:
        """An execution that this process has kept needs only what other workers have recorded since."""
        view, kept = self.setup.view, self._services.parking.take(self._key)
        execution: Execution = kept or Execution()
        try:
            after = max(execution.ledger.seq, view.first_seq)
            async for event in self._journal.run.stored(
                after, view.seq if self._journal.lease.epoch > 1 else 0, view.id
            ):
                if kept and event.type in ("task_reopened", "changes_accepted"):
                    self._services.parking.abandon(kept)
                    return await self._recall()
                execution.ledger.fold(event)
        except BaseException:
            self._services.parking.abandon(execution)
            raise
        return execution

    async def _wake_branches(self) -> tuple[Wait, ...]:
        """Wake the branches that can go on. If none can and none is busy, returns what they all wait for."""
        execution = self._execution
        if execution.is_replaying and execution.busy:
            return ()
        execution.is_replaying, parked = False, dict(execution.parked)

        def look(board: Board, task: TaskState) -> tuple[list[asyncio.Future[None]], float]:
            return [branch for branch, wait in parked.items() if not wait or board.is_met(wait, task)], board.now

        over, now = await self._journal.read(look)
        for branch in over:
            execution.wake(branch)
        waits = tuple(dict.fromkeys(filter(None, execution.parked.values())))
        if self._timer:
            self._timer.cancel()
        if times := [wait.until - now for wait in waits if wait.until is not None]:
            self._timer = asyncio.get_running_loop().call_later(max(0, min(times)), self.look)
        return () if execution.busy or execution.parked.keys() - parked.keys() else waits

    async def _keep(self, waits: Sequence[Wait]) -> bool:
        seq, now = await self._journal.read(lambda board, task: (board.seq, board.now))
        if all(wait.until is not None and wait.until > now + LINGER and not wait.request for wait in waits):
            return False
        self._execution.ledger.seq = seq
        self._services.parking.keep(self._key, self._execution)
        return True

    async def _finish(self, outcome: Returned | BaseException) -> None:
        workflow, task_id = self.setup.agent.workflow, self.setup.view.id
        assert workflow is not None
        if failure := self._execution.host_failure or (isinstance(outcome, FailedAssertion) and outcome):
            raise failure
        if isinstance(outcome, NewRun):
            await self._services.runs.start_successor(self._journal.run, secrets.token_hex(12))
            outcome = Returned(None)
        if isinstance(outcome, Returned):
            try:
                output = self.setup.team.redactor.value(workflow.returns.dump(outcome.value))
                ending: SupervisorMessage = ProposeAnswer(Output(output), None)
            except ValueError as error:
                ending = Fail("invalid_output", NOT_JSON.format(name=workflow.name, error=error))
        elif isinstance(outcome, Mismatch):
            ending = Fail("code_changed", f"The workflow '{workflow.name}' has changed: {outcome}. {WAY_ON}")
        else:
            warn_of("workflow failed", outcome, self.setup.team.redactor.text, run=self._journal.run.id, task=task_id)
            await self._journal.record_soon(blame.blame_for(outcome, task_id))
            ending = Fail("step_failed" if isinstance(outcome, StepFailed) else "workflow_error", describe(outcome))
        await self._supervisor.send(ending)
        while True:
            if isinstance(message := await self._mailbox.receive(), SentBack):
                await self._supervisor.send(Fail("hook_rejected", f"A hook rejected the result: {message.feedback}"))

    def _pass_on(self, ended: CallsEnded) -> None:
        if not (reply := self._replies.pop(ended.batch_id)).done():
            reply.set_result(ended)

    # What the execution's branches ask for.

    def look(self) -> None:
        self._mailbox.nudge(Look())

    def tool_named(self, name: str) -> Tool | None:
        return self.setup.team.tool_named(name, self._services.sourced)

    def reached(self, step: Step, order: Order) -> None:
        """Only a replay takes note."""

    async def given_answer(self, task_id: str) -> Any:
        return await self._journal.read(
            lambda board, _: duplicate(getattr(board.tasks[task_id].completion, "given", None))
        )

    async def start(self, order: Order, failed_try: Step | None) -> Step:
        view, ledger, (branch, name, occurrence) = self.setup.view, self._execution.ledger, order.place
        call = ToolCall(id=f"step_{view.number}_{ledger.steps_started + 1}", name=name, arguments=order.arguments)
        earlier = failed_try if failed_try and failed_try.started.digest == order.digest else None
        started = ev.StepStarted(
            task_id=view.id,
            call=self.setup.team.redactor.hide(call, view.nonce),
            branch=self.setup.team.redactor.value(branch),
            occurrence=occurrence,
            digest=order.digest,
            first_try=(earlier.started.first_try or earlier.started.call.id) if earlier else "",
        )
        step = ledger.add(started)
        if order.tool:
            self._fresh[call.id] = CallState(started.call, first_try=started.first_try)
            await self._journal.record_soon(started)
            return step

        def decide(board: Board, task: TaskState) -> Events:
            yield started
            waited = earlier.wait if earlier else None
            yield from steps.open_step(board, task, started.call, order.given, waited, self._attendant)

        self._follow((await self._journal.commit(decide)).events)
        return step

    async def advance(self, step: Step, order: Order) -> Wait | None:
        call_id = step.started.call.id
        if order.tool is None:
            settle = partial(steps.settle, call_id=call_id, check=order.check, attendant=self._attendant)
            self._follow((await self._journal.commit(settle)).events)
            return None if step.result else step.wait
        state = self._fresh.pop(call_id, None) or await self._journal.read(lambda board, task: task.calls[call_id])
        tool = self.setup.team.wrap_tool(order.tool) if self.setup.team.wrap_tool else order.tool
        async with self._room:
            reply = self._replies[call_id] = asyncio.Future[CallsEnded]()
            await self._supervisor.send(CallTools([state], call_id, {state.call.name: tool}, order.returns))
            ended = await reply
        self._follow(ended.events)
        return next(iter(ended.waits), None)

    def _follow(self, events: Sequence[ev.StoredEvent]) -> None:
        for event in events:
            self._execution.ledger.follow(event)
