"""The supervisor of one task. All that the task's runner wants of the world passes through here.

It has two children, the runner and the tool executor. None of the three defends itself: if one crashes, all end, and
the coordinator starts them anew from the journal.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from callboard.actors.isolation import run_isolated
from callboard.actors.mailbox import Mailbox
from callboard.actors.process.drafts import Draft
from callboard.actors.process.run_journal import RunJournal
from callboard.actors.process.services import Services
from callboard.actors.process.transaction import Lease, LeaseEnded
from callboard.actors.task import hooks
from callboard.actors.task.agent import AgentRunner
from callboard.actors.task.batch import MOST_AT_ONCE, run_batch
from callboard.actors.task.executor import ToolExecutor
from callboard.actors.task.journal import TaskJournal
from callboard.actors.task.messages import (
    CallsEnded,
    CallTools,
    Drain,
    Fail,
    ProposeAnswer,
    RunnerMessage,
    SentBack,
    SupervisorMessage,
    WaitFor,
)
from callboard.actors.task.opening import LONGEST_OPENING
from callboard.actors.task.setup import TaskSetup, set_up
from callboard.actors.task.tool_call import CallPath
from callboard.actors.task.worktree import TaskWorktree
from callboard.actors.workflow.runner import WorkflowRunner
from callboard.core.board import mail, schedule, tasks
from callboard.core.board.budget import Exceeded
from callboard.core.board.state import Board, Events, TaskState
from callboard.core.board.views import view_of
from callboard.core.ports.hooks import REJECTIONS, TaskCompleted, TaskCreated, TeammateIdle
from callboard.core.tools import changes
from callboard.core.tools.output import Output
from callboard.errors import CodeChanged, ConfigurationError, Refusal, RunConflict
from callboard.messages import events as ev
from callboard.messages.tasks import Wait
from callboard.text import as_text
from callboard.toolkit import background


class Runner(Protocol):
    async def run(self) -> None:
        """Drive the task until its lease ends."""


MakeRunner = Callable[[Services, TaskSetup, TaskJournal, Mailbox[SupervisorMessage], Mailbox[RunnerMessage]], Runner]


def runner_for(setup: TaskSetup) -> MakeRunner:
    return WorkflowRunner if setup.agent.workflow else AgentRunner


class Supervisor:
    """Owns the task's lease and its calls, and applies the policy, the hooks and the failure budget to them."""

    _setup: TaskSetup

    def __init__(self, services: Services, run: RunJournal, lease: Lease, deps: Any) -> None:
        # Room for all the calls that a runner may have outstanding, for its last word, and for `Drain` or `Look`.
        self.mailbox: Mailbox[SupervisorMessage] = Mailbox(MOST_AT_ONCE + 2)
        self._runner: Mailbox[RunnerMessage] = Mailbox(MOST_AT_ONCE + 2)
        self._services = services
        self._deps = deps
        self._journal = TaskJournal(run, lease)
        self._executor = ToolExecutor(services, self._journal)
        self._path: CallPath | None = None
        self._worktree: TaskWorktree | None = None

    async def run(self) -> None:
        """Always ends with an exception, which is `LeaseEnded` unless something has crashed."""
        try:
            async with asyncio.TaskGroup() as children:
                children.create_task(self._open_and_run())
                children.create_task(self._executor.run())
                while True:
                    match message := await self.mailbox.receive():
                        case CallTools():
                            children.create_task(self._call_tools(message))
                        case ProposeAnswer():
                            children.create_task(self._judge_answer(message))
                        case WaitFor():
                            await self._journal.let_go(partial(tasks.wait, waits=message.waits), message.memo)
                        case Fail():
                            await self._fail(message)
                        case Drain():
                            if self._path:
                                await self._path.drain()
                            raise LeaseEnded
        finally:
            self._executor.close()
            self._runner.close(LeaseEnded())
            self.mailbox.close(LeaseEnded())

    async def _open_and_run(self) -> None:
        services, journal = self._services, self._journal
        view = await journal.read(view_of)
        try:
            setup = self._setup = await run_isolated(
                partial(set_up, services.team, view, services.sourced, deps=self._deps, memory=journal.run.store),
                LONGEST_OPENING,
            )
            if differences := changes.changes(view.tools or (), setup.definitions):
                raise RunConflict("; ".join(differences))
        except RunConflict as difference:
            await journal.fail("code_changed", f"This worker's code differs: {difference}. {changes.WAY_ON}")
        try:
            if view.limits_money:
                setup.agent.require_price()
        except ConfigurationError as error:
            await journal.fail("no_price", str(error))

        if view.tools is None:
            # A lead's tasks met the hooks when it asked for them.
            if services.team.hooks and not (view.from_lead or view.is_handed_over):
                await journal.record_soon(verdict := await hooks.consult(setup, TaskCreated))
                if verdict.type == "hook_rejected":
                    await journal.fail("hook_rejected", verdict.feedback)
            fingerprint, definitions = setup.toolset.fingerprint, setup.toolset.definitions
            await journal.commit_soon(lambda board, task: tasks.choose_tools(board, task.id, fingerprint, definitions))
        elif not view.calls:
            await journal.commit_soon(tasks.check_failures)
        setup = replace(setup, kept=partial(services.kept.get, view.run_id, view.id))
        if setup.agent.worktree or view.has_worktree:
            self._worktree = await TaskWorktree.enter(setup, journal)
        setup = self._setup = self._worktree.setup if self._worktree else setup
        await self._tell_of_lost_jobs()
        attendant = services.worker if services.team.attends(view.restrictions) else None
        self._path = CallPath(setup, journal, self._executor, attendant)
        await runner_for(setup)(services, setup, journal, self.mailbox, self._runner).run()

    async def _tell_of_lost_jobs(self) -> None:
        view = self._setup.view
        lost = background.lost_jobs(
            self._path.notes if self._path else view.notes,
            partial(self._services.kept.get, view.run_id, view.id, background.Jobs),
        )

        def tell(board: Board, task: TaskState) -> Events:
            for number, command in lost.items():
                text = background.LOST.format(number=number, command=command)
                with suppress(Refusal):  # Its inbox is full. It hears when it asks for the job.
                    yield from mail.send(board, task.id, text, f"{task.id}-job-{number}", sender="the shell")

        if lost:
            await self._journal.commit(tell)

    async def _call_tools(self, order: CallTools) -> None:
        assert self._path is not None
        events, blockers = await run_batch(self._path, order)
        if exceeded := next((each for each in blockers if isinstance(each, Exceeded)), None):
            await self._path.drain()
            await self._journal.let_go(partial(tasks.run_out, exceeded=exceeded))
        if not blockers and any(map(_is_setback, events)):
            await self._journal.commit_soon(tasks.check_failures)
        self._runner.post(
            CallsEnded(order.batch_id, events, tuple(each for each in blockers if isinstance(each, Wait)))
        )

    async def _fail(self, ending: Fail) -> None:
        assert self._path is not None
        await self._path.drain()
        if ending.code == "code_changed" and not self._setup.view.is_pooled:
            raise CodeChanged(self._setup.team.redactor.text(ending.message))  # Its caller is told, and can mend it.
        await self._journal.fail(ending.code, ending.message)

    async def _judge_answer(self, proposal: ProposeAnswer) -> None:
        def complete(board: Board, task: TaskState) -> Events:
            yield from tasks.complete(board, task, *output)
            yield from schedule.stop_if_done(board)

        output, feedback = await self._ask_hooks(proposal.output) if self._setup.team.hooks else (proposal.output, None)
        if feedback is None and self._worktree:
            await self._services.kept.close(self._journal.run.id, [self._setup.view.id])  # They may still be writing.
            if feedback := await self._worktree.merge():
                await self._tell_of_lost_jobs()
        if feedback is None:
            if self._setup.team.holds_answers and not (self._setup.agent.output or self._setup.agent.workflow):
                Draft(self._journal.run.feed, self._setup.view).publish("text", as_text(output.value))
            # The runner's memo does not know what the hooks have put in the answer's place.
            await self._journal.commit(complete, memo=proposal.memo if output is proposal.output else None)
            if self._worktree:  # Mail has come meanwhile, so the task goes on.
                await self._worktree.reopen()
                await self._tell_of_lost_jobs()
        self._runner.post(SentBack(feedback))

    async def _ask_hooks(self, output: Output) -> tuple[Output, str | None]:
        setup, journal, kind = self._setup, self._journal, self._setup.agent.output
        rejections, goes_idle = await journal.read(lambda board, task: (task.rejections, tasks.goes_idle(board, task)))
        verdict = await hooks.consult(setup, TaskCompleted, output=setup.agent.load(output))
        if verdict.replaced:
            try:
                output = kind.validate(verdict.value) if kind else Output(verdict.value)
            except Refusal as problem:
                await journal.fail("hook_rejected", f"A hook's replacement does not fit the output type: {problem}")
        await journal.record_soon(verdict)
        if verdict.type == "hook_rejected" and rejections >= REJECTIONS:
            message = f"A hook rejected the answer {rejections + 1} times. The last: {verdict.feedback}"
            await journal.fail("hook_rejected", message)
        if verdict.type == "hook_passed" and goes_idle and rejections < REJECTIONS:
            await journal.record_soon(verdict := await hooks.consult(setup, TeammateIdle))
        return output, verdict.feedback if verdict.type == "hook_rejected" else None


def _is_setback(event: ev.StoredEvent) -> bool:
    return event.type == "hook_rejected" or (event.type == "tool_call_finished" and event.status != "completed")
