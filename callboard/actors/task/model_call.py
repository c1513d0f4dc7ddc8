"""One turn of an agent's model: compaction, the call, and what follows a failure."""

import random
from collections.abc import Sequence
from functools import partial

import anyio

from callboard.actors.isolation import Overdue, run_isolated
from callboard.actors.process.drafts import Draft
from callboard.actors.process.services import Services
from callboard.actors.task.admission import Admission
from callboard.actors.task.journal import TaskJournal
from callboard.actors.task.setup import TaskSetup
from callboard.core.board import tasks
from callboard.core.board.budget import Grant
from callboard.core.conversation import compaction, replies, turns
from callboard.core.conversation.compaction import Compaction, PromptSize
from callboard.core.conversation.state import OPENING, Conversation, History, is_droppable, size_of
from callboard.core.conversation.turns import Turn
from callboard.core.ports.model import DeclinedReply
from callboard.errors import ContextOverflow, FailedAssertion, ModelError, describe
from callboard.log import warn_of
from callboard.messages import events as ev
from callboard.messages.chat import ChatMessage, Usage

FRAMING = 400
"""Tokens that a provider may add to a prompt of its own accord, chiefly to explain tools."""


class ModelCaller:
    """A part of the agent's actor, which shares the agent's conversation."""

    def __init__(self, services: Services, setup: TaskSetup, journal: TaskJournal, conversation: Conversation) -> None:
        self._setup = setup
        self._journal = journal
        self._conversation = conversation
        self._admission = Admission(setup, journal, conversation)
        self._draft = Draft(journal.run.feed, setup.view, services.draft_begun.set)
        self._task_id = setup.view.id
        self._tools_size = setup.toolset.size
        self._models = list(setup.agent.models())
        """The one in use, and then the fallbacks that are left."""
        self._tries = 0
        self._is_summary_wanted = False

    async def take_turn(self) -> None:
        """Add one thing to the conversation: a reply, a compaction or a failure."""
        plan = self._compaction()
        if plan and not plan.request:
            return await self._drop_output(plan.upto)
        turn = self._turn(plan)
        may_compact = not (self._is_summary_wanted or turn.summarises or self._conversation.compactions)
        if (grant := await self._admission.admit(turn, may_compact)) is None:
            self._is_summary_wanted = True
            return None
        try:
            reply, usage = await self._call(plan, grant)
        except FailedAssertion:
            raise
        except Exception as error:
            return await self._on_failure(turn, error)
        finally:
            self._draft.end()
        self._tries, self._is_summary_wanted = 0, False
        if plan and plan.request:
            await self._summarise(plan.upto, reply, usage)
        else:
            await self._record(ev.ModelReplied(task_id=self._task_id, message=reply, usage=usage))
        return await self._admission.settle(turn, usage)

    def _compaction(self) -> Compaction | None:
        conversation, window = self._conversation, self._models[0].client.context_window
        if self._is_summary_wanted or compaction.is_due(conversation, self._tools_size, window):
            return compaction.plan(conversation, window, conversation.overflowed, self._is_summary_wanted)
        return None

    async def _drop_output(self, upto: int) -> None:
        can_read = "read_resource" in self._setup.offered
        dropped = filter(is_droppable, self._conversation.messages[:upto]) if can_read else ()
        uris = {message.call_id or "": await self._keep(message.text, [message]) for message in dropped}
        await self._record(ev.Compacted(task_id=self._task_id, upto=upto, uris=uris))

    async def _summarise(self, upto: int, reply: ChatMessage, usage: Usage) -> None:
        setup, replaced, uri = self._setup, self._conversation.messages[OPENING:upto], None
        if "read_resource" in setup.offered:
            uri = await self._keep(compaction.transcript(replaced), replaced)
        changing = {tool.name for tool in setup.toolset.definitions if not tool.effects.read_only}
        effects = compaction.effects_of(self._conversation, upto, changing)
        team = await self._journal.read(compaction.team_in_view)
        summary = compaction.summary_of(reply, replaced) + compaction.reminders(effects, team, uri)
        await self._record(
            ev.Compacted(task_id=self._task_id, upto=upto, summary=summary, effects=effects, usage=usage)
        )

    async def _keep(self, text: str, messages: Sequence[ChatMessage]) -> str:
        """Store the text of what leaves the history, with the way to each of its pictures. Returns its URI."""
        content = self._journal.run.content
        for message in messages:
            for image in message.images:
                uri, place = await content.put(image.data), message.call_id or message.role
                text += f'\n[To see a picture from {place} again, call read_resource(uri="{uri}")]'
        return await content.put(text.encode())

    def _turn(self, plan: Compaction | None) -> Turn:
        model, size = self._models[0], compaction.prompt_size(self._conversation, self._tools_size)
        if plan and plan.request:
            size = PromptSize(0, sum(map(size_of, plan.request)))
        elif model.client.max_tokens and self._tools_size and not size.counted:
            size = PromptSize(0, size.added + FRAMING)
        return Turn(model.name, model.client.max_tokens, size, *model.rates(size.counted + size.added), bool(plan))

    async def _call(self, plan: Compaction | None, grant: Grant) -> tuple[ChatMessage, Usage]:
        setup, conversation, model = self._setup, self._conversation, self._models[0]
        if plan and plan.request:
            call = partial(model.client.stream, plan.request, (), lambda *_: None, grant.max_tokens)
        else:
            history = History(conversation.messages)
            on_delta = (lambda *_: None) if setup.team.holds_answers else self._draft.add
            call = partial(model.client.stream, history, setup.toolset.definitions, on_delta, grant.max_tokens)
        returned = await run_isolated(call, setup.team.retry.timeout)
        prefix, first = f"call_{setup.view.number}_", conversation.calls_made + 1
        reply, usage = replies.take_reply(returned, prefix, first, setup.team.redactor, setup.view.nonce)
        if usage.usd is None and (usd := model.cost(usage)) is not None:
            usage = Usage.model_validate(dict(usage) | {"usd": usd})
        if setup.team.holds_answers and reply.text and not (plan or replies.is_answer(reply)):
            self._draft.publish("text", reply.text)
        return reply, usage

    async def _on_failure(self, turn: Turn, raised: Exception) -> None:
        """Mend the history, wait and try again, turn to the fallback, or give up this attempt at the task."""
        team, conversation, error = self._setup.team, self._conversation, self._as_model_error(raised)
        self._draft.end(is_void=True)
        self._tries += 1
        failed = ev.ModelCallFailed(
            task_id=self._task_id,
            error=team.redactor.text(str(error))[:2000],
            billed=error.billed,
            usage=error.usage if isinstance(error, DeclinedReply) else None,
            overflow=isinstance(error, ContextOverflow),
            busy=error.reason in ("overload", "rate_limit"),
        )
        await self._admission.settle(turn, failed.usage, failed.billed)
        if error.reason in ("reasoning", "picture") and conversation.holds(error.reason):
            return await self._record(failed.model_copy(update={"removes": error.reason, "retry_in": 0}))
        if failed.busy and self._setup.view.is_pooled and len(self._models) == 1:
            asked, jitter = error.retry_after or 0, random.random()
            await self._journal.let_go(
                lambda board, task: turns.ride_out(board, task, failed, team.retry, asked, jitter)
            )

        wait = turns.retry_wait(error, conversation.model_failures + 1, team.retry, random.random())
        is_used_up = wait is None or self._tries >= team.retry.tries or not isinstance(raised, ModelError | Overdue)
        if failed.overflow:
            is_hopeless = conversation.overflowed or conversation.compactions > 1
            window = self._models[0].client.context_window
            is_used_up, wait = is_hopeless or compaction.plan(conversation, window, overflowed=True) is None, None
        if is_used_up and len(self._models) > 1:
            del self._models[0]
            self._tries, is_used_up, wait = 0, False, 0
        is_final = is_used_up and (wait is None or self._setup.view.errors + 1 >= tasks.ATTEMPTS)
        await self._record(failed.model_copy(update={"retry_in": None if is_final else wait}))
        if is_used_up and wait is None:
            await self._journal.fail("context_overflow" if failed.overflow else "model_error", failed.error)
        await anyio.sleep(0 if is_final else wait or 0)
        if is_used_up:
            await self._journal.let_go(partial(tasks.release, reason="error", detail=failed.error))
        return None

    def _as_model_error(self, raised: Exception) -> ModelError:
        if isinstance(raised, ModelError):
            return raised
        if isinstance(raised, Overdue):
            return ModelError(f"The model gave {raised}.", retryable=True, billed=True)
        view = self._setup.view
        warn_of("model client raised", raised, self._setup.team.redactor.text, run=view.run_id, task=view.id)
        return ModelError(describe(raised), retryable=True, billed=True)

    async def _record(self, event: ev.StoredEvent) -> None:
        await self._journal.record_soon(event)
        self._conversation.fold(event)
