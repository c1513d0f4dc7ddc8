"""The agent: owns one conversation, calls the model, and asks its supervisor for everything else."""

import time
from collections.abc import Callable
from typing import Any, Literal, assert_never

from callboard.actors.actor import Actor
from callboard.actors.commands import (
    AgentMessage,
    CallModel,
    ModelAnswered,
    ModelFailed,
    Proceed,
    ProposeAnswer,
    RequestCalls,
    RequestTurn,
    SupervisorMessage,
    UsageSeen,
)
from callboard.actors.lease import Lease
from callboard.core.conversation.state import History
from callboard.core.tools.results import take_reply
from callboard.core.values import clean_text, clip
from callboard.errors import ModelError, describe
from callboard.messages import events as ev
from callboard.messages.base import unchecked
from callboard.messages.chat import Usage

_replied, _usage = unchecked(ev.ModelReplied), unchecked(Usage)


class AgentActor(Actor[AgentMessage]):
    def __init__(self, supervisor: Actor[SupervisorMessage], lease: Lease) -> None:
        super().__init__(supervisor.crew)
        self._supervisor = supervisor
        self._lease = lease
        self._timeout = lease.cast.retry.timeout

    def receive(self, message: AgentMessage) -> None:
        match message:
            case Proceed():
                self._proceed()
            case CallModel():
                self.crew.spawn(self, self._call_model, message, limit=(self._timeout, self._timed_out))
            case ModelAnswered():
                self._record(message)
                if self._lease.cast.rate_limit:
                    self._supervisor.tell(UsageSeen(message.usage))
                else:
                    self._proceed()
            case ModelFailed():
                self._publish(ev.DeltaReset)
                self._supervisor.tell(message)
            case _:
                assert_never(message)

    def _proceed(self) -> None:
        """The next step follows from the conversation alone, so a resume is no different from a live run."""
        conversation = self._lease.conversation
        if conversation.calls:
            self._supervisor.tell(RequestCalls())
        elif conversation.answer:
            self._supervisor.tell(ProposeAnswer())
        else:
            self._supervisor.tell(RequestTurn())

    async def _call_model(self, order: CallModel) -> ModelAnswered | ModelFailed:
        lease, client = self._lease, order.client
        conversation = lease.conversation
        try:
            if order.compaction and order.compaction.request:
                returned = await client.stream(order.compaction.request, (), lambda *_: None, order.max_tokens)
            else:
                history, tools = History(conversation.messages), lease.toolset.definitions
                returned = await client.stream(history, tools, self._on_delta, order.max_tokens)
            reply, usage = take_reply(returned, f"call_{lease.task.number}_", conversation.calls_made + 1)
            if usage.usd is None and (usd := client.cost(usage)) is not None:
                priced: dict[str, Any] = usage.__dict__ | {"usd": usd}
                usage = _usage(**priced)
        except ModelError as error:
            return ModelFailed(error, by_provider=True)
        except Exception as error:
            return ModelFailed(ModelError(describe(error), retryable=True, billed=True), by_provider=False)
        return ModelAnswered(reply, usage, order.compaction)

    def _timed_out(self) -> ModelFailed:
        text = f"The model gave no answer in {self._timeout:g} s."
        return ModelFailed(ModelError(text, retryable=True, billed=True), by_provider=True)

    def _record(self, answered: ModelAnswered) -> None:
        lease, reply, usage = self._lease, answered.reply, answered.usage
        if (plan := answered.compaction) and plan.request:
            # A model that gives no summary must not cost the agent all memory of its work.
            summary = reply.text.strip() or clip(plan.request[-1].text, len(plan.request[-1].text) // 4)
            lease.note(ev.Compacted(task_id=lease.task_id, upto=plan.upto, summary=summary, usage=usage))
        else:
            lease.note(_replied(task_id=lease.task_id, message=reply, usage=usage))

    def _on_delta(self, kind: Literal["text", "thinking"], text: str) -> None:
        self._publish(ev.Delta, type=f"{kind}_delta", text=clean_text(text))

    def _publish(self, kind: Callable[..., ev.LiveEvent], **fields: str) -> None:
        lease, run = self._lease, self._lease.run
        if run.streamed:
            parent = lease.task.parent
            place = {"task_id": lease.task_id, "agent": lease.agent, "parent": parent.id if parent else ""}
            run.publish_live(
                kind(run_id=run.id, seq=run.stored, time=time.time() + run.clock_offset, **place, **fields)
            )
