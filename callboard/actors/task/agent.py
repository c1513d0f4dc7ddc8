"""The agent: the runner that drives a task by a conversation with a model."""

from dataclasses import replace
from functools import partial

from callboard.actors.isolation import run_isolated
from callboard.actors.mailbox import Mailbox
from callboard.actors.process.services import Services
from callboard.actors.task import hooks
from callboard.actors.task.journal import TaskJournal
from callboard.actors.task.messages import (
    CallsEnded,
    CallTools,
    ProposeAnswer,
    RunnerMessage,
    SentBack,
    SupervisorMessage,
    WaitFor,
)
from callboard.actors.task.model_call import ModelCaller
from callboard.actors.task.opening import LONGEST_OPENING, current_prompt, opening_messages, take_in
from callboard.actors.task.setup import TaskSetup
from callboard.core.board import tasks
from callboard.core.board.state import ENDED, Board, CallState, TaskState
from callboard.core.conversation import prompts, replies
from callboard.core.conversation.replies import Correction, Unusable
from callboard.core.conversation.state import Conversation
from callboard.core.tools import board_tools
from callboard.core.tools.results import fit
from callboard.messages import events as ev
from callboard.messages.tasks import Wait

REPEATS = 3
"""Identical calls in a row after which the model is told that it is going round in circles."""


class AgentRunner:
    """Owns one conversation. Its next step follows from the conversation alone, so a resume is like any other turn."""

    def __init__(
        self,
        services: Services,
        setup: TaskSetup,
        journal: TaskJournal,
        supervisor: Mailbox[SupervisorMessage],
        mailbox: Mailbox[RunnerMessage],
    ) -> None:
        self._services = services
        self._setup = setup
        self._journal = journal
        self._supervisor = supervisor
        self._mailbox = mailbox
        self._task_id = setup.view.id
        self._conversation = Conversation()

    async def run(self) -> None:
        await self._recall()
        conversation = self._conversation
        model = ModelCaller(self._services, self._setup, self._journal, conversation)
        await self._open()
        while True:
            if conversation.open_calls:
                await self._call_tools()
            elif conversation.handoff:
                await self._journal.let_go(partial(tasks.hand_over, to=conversation.handoff))
            elif conversation.has_answer:
                await self._answer()
            else:
                if conversation.repeats >= REPEATS:
                    await self._say("note", prompts.REPEATED)
                await model.take_turn()

    async def _recall(self) -> None:
        """Fold what the journal holds of the conversation, going on from the last runner's memo if there is one."""
        run, after = self._journal.run, self._setup.view.first_seq
        if (memo := run.feed.memos.pop(self._task_id, None)) and isinstance(memo.state, Conversation):
            self._conversation, after = memo.state, memo.seq
        if self._journal.lease.epoch > 1:
            async for event in run.stored(after, self._setup.view.seq, self._task_id):
                await take_in(self._conversation, event, run.content)

    async def _open(self) -> None:
        """Build the first messages, or else a new system prompt after a handoff or for a new message from the user."""
        setup, conversation, content = self._setup, self._conversation, self._journal.run.content
        if not conversation.messages:
            screened = await self._with_screened_goal()
            await self._record(*await run_isolated(partial(opening_messages, screened, content), LONGEST_OPENING))
        elif conversation.has_stale_prompt:
            await self._record((await run_isolated(partial(opening_messages, setup, content), LONGEST_OPENING))[0])
        elif setup.view.has_new_message:
            prompt = await run_isolated(
                partial(current_prompt, setup, content, conversation.briefings), LONGEST_OPENING
            )
            if prompt.text != conversation.messages[0].text:
                await self._record(prompt)

    async def _with_screened_goal(self) -> TaskSetup:
        """A goal that came through a handle without this team's hooks meets them now."""
        setup, view, goal = self._setup, self._setup.view, self._setup.assignment
        if view.kind != "goal" or set(setup.team.gating_hooks) <= set(view.first_guards):
            return setup
        text, feedback = await hooks.screen(
            setup.team, goal.description, view.created.attachments, view.run_id, goal.metadata
        )
        if feedback is not None:
            await self._journal.fail("hook_rejected", feedback)
        changes = {"title": text.strip().partition("\n")[0][:80], "description": text}
        return replace(setup, assignment=goal.model_copy(update=changes))

    async def _call_tools(self) -> None:
        conversation, recorded = self._conversation, self._setup.view.calls
        reply = conversation.messages[-1]
        calls = [
            recorded.get(name) or CallState(call, reply.truncated) for name, call in conversation.open_calls.items()
        ]
        self._supervisor.post(CallTools(calls, reply.tool_calls[0].id, self._setup.tools))
        ended = await self._mailbox.receive()
        assert isinstance(ended, CallsEnded)
        for event in ended.events:
            conversation.fold(event)
        if ended.waits:
            await self._wait_for(*ended.waits)

    async def _answer(self) -> None:
        setup, conversation = self._setup, self._conversation
        has_mail, unreported, report = await self._journal.read(_loose_ends)
        if has_mail:
            conversation.has_answer = False
        elif report is not None:
            report, _ = await fit(setup.team.redactor.text(report), self._journal.run.content)
            delivered = ev.OutputsDelivered(task_id=self._task_id, tasks=unreported)
            await self._say("outputs", prompts.OUTPUTS.format(report=report), delivered)
        elif unreported:
            await self._wait_for(Wait(tasks=unreported, mail=True))
        else:
            match verdict := replies.judge_answer(
                conversation, setup.agent.output, setup.offered, setup.is_small_model
            ):
                case Correction():
                    await self._say("correction", verdict.text)
                case Unusable():
                    await self._journal.fail("invalid_output", verdict.why)
                case _:
                    # The lead's conversation is the only one that a follow-up goes on with.
                    self._supervisor.post(ProposeAnswer(verdict, conversation if setup.view.kind == "goal" else None))
                    sent_back = await self._mailbox.receive()
                    assert isinstance(sent_back, SentBack)
                    if sent_back.feedback is not None:
                        await self._say("feedback", prompts.SENT_BACK.format(feedback=sent_back.feedback))

    async def _wait_for(self, *waits: Wait) -> None:
        self._supervisor.post(WaitFor(waits, self._conversation))
        await self._mailbox.receive()  # No reply comes. The supervisor gives up the task, which ends this runner.

    async def _say(self, source: ev.MessageSource, text: str, *also: ev.StoredEvent) -> None:
        text = prompts.NOTE.format(text=self._setup.team.redactor.text(text))
        await self._record(ev.MessageAdded(task_id=self._task_id, source=source, text=text), *also)

    async def _record(self, *events: ev.StoredEvent) -> None:
        await self._journal.record_soon(*events)
        for event in events:
            await take_in(self._conversation, event, self._journal.run.content)


def _loose_ends(board: Board, task: TaskState) -> tuple[bool, tuple[str, ...], str | None]:
    """An answer is premature while there is unread mail, or while tasks that the agent started are unheard of."""
    names = tuple(task.unreported)
    have_ended = bool(names) and all(board.tasks[name].status in ENDED for name in names)
    return bool(task.inbox), names, board_tools.report(board, names) if have_ended else None
