"""The tool executor of one task. Whatever a tool does, its call gets an outcome."""

import asyncio
import threading
from collections.abc import Callable
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import anyio

from callboard import threads
from callboard.actors.isolation import Aborted, Overdue, run_isolated
from callboard.actors.mailbox import Mailbox, Question
from callboard.actors.process.services import Services
from callboard.actors.process.transaction import LeaseEnded
from callboard.actors.task.journal import TaskJournal
from callboard.core.ports.content import PAGE_BYTES
from callboard.core.tools.context import ToolContext
from callboard.core.tools.contract import Tool
from callboard.core.tools.results import is_slight, take_result
from callboard.core.values import plain
from callboard.core.workflow.values import ValueType
from callboard.errors import CallboardError, Deferred, OutcomeUnknown, Refusal, StalePreparation, describe
from callboard.log import warn_of
from callboard.messages import events as ev
from callboard.messages.chat import ToolResult

UNKNOWN = "It may or may not have taken effect. Check before you repeat it."
MOST_UNSTORED = 10_000
"""Custom events of one task that may wait to be stored."""


class Outcome(NamedTuple):
    result: ToolResult | Deferred | StalePreparation
    raised: bool = False


@dataclass(frozen=True, eq=False)
class Execute(Question[Outcome]):
    """Run a call whose intent is in the journal."""

    tool: Tool
    arguments: dict[str, Any]
    context: ToolContext[Any]
    variables: Context
    returns: ValueType | None


@dataclass(frozen=True, eq=False)
class Flush(Question[None]):
    """Answered once the custom events before it are on their way to the journal."""


class ToolExecutor:
    """Owns the task's calls in flight and their timeouts, and passes on the custom events that they emit."""

    def __init__(self, services: Services, journal: TaskJournal) -> None:
        self.mailbox: Mailbox[Execute | Flush | ev.CustomEvent] = Mailbox(MOST_UNSTORED)
        self._services = services
        self._journal = journal
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._has_emitted = False

    async def run(self) -> None:
        async with asyncio.TaskGroup() as calls:
            while True:
                match message := await self.mailbox.receive():
                    case Execute():
                        calls.create_task(self._execute(message))
                    case Flush():
                        message.answer(None)
                    case ev.CustomEvent():
                        await self._journal.record_soon(message)

    def emit(self, name: str, data: Any = None) -> None:
        """A tool on a thread waits for room. One on the event loop cannot, so it is refused."""
        redactor = self._services.team.redactor
        event = ev.CustomEvent(
            task_id=self._journal.lease.task_id, name=redactor.text(name), data=redactor.value(plain(data))
        )
        if len(event.model_dump_json()) > PAGE_BYTES:
            raise Refusal(f"A custom event holds {PAGE_BYTES // 1024} KiB at most.")
        self._has_emitted = True
        if threading.get_ident() != self._thread:
            if self._loop.is_running():
                asyncio.run_coroutine_threadsafe(self.mailbox.send(event), self._loop).result()
            return
        try:
            self.mailbox.post(event)
        except anyio.WouldBlock:
            raise Refusal(f"{MOST_UNSTORED:,} custom events wait to be stored. Await something between them.") from None

    def close(self) -> None:
        self.mailbox.close(LeaseEnded())

    async def _execute(self, order: Execute) -> None:
        definition, key, unfinished = (
            order.tool.definition,
            order.context.idempotency_key,
            self._services.unfinished_effects,
        )
        work: Callable[[], Any] = partial(order.tool.execute, order.arguments, order.context)
        if not definition.effects.read_only:
            unfinished.add(key)
        try:
            value = await run_isolated(work, definition.timeout, order.variables)
            take = partial(take_result, value, order.returns)
            outcome = Outcome(take() if is_slight(value) else await threads.call(take))
        except Exception as error:
            outcome = self._outcome_of(error, order)
        if not (isinstance(outcome.result, ToolResult) and outcome.result.status == "unknown"):
            unfinished.discard(key)
        if self._has_emitted:
            await self.mailbox.ask(Flush())
        order.answer(outcome)

    def _outcome_of(self, error: Exception, order: Execute) -> Outcome:
        definition, context = order.tool.definition, order.context
        match error:
            case Deferred() | StalePreparation():
                return Outcome(error)
            case OutcomeUnknown():
                return Outcome(ToolResult(status="unknown", text=f"{describe(error)} {UNKNOWN}"), raised=True)
            case Aborted(__cause__=asyncio.CancelledError()) if not definition.effects.read_only:
                return Outcome(ToolResult(status="unknown", text=f"The call was cancelled. {UNKNOWN}"), raised=True)
            case Overdue() if order.tool.threaded or not definition.effects.read_only:
                return Outcome(
                    ToolResult(status="unknown", text=f"Timed out after {definition.timeout:g} s. {UNKNOWN}"), True
                )
            case Overdue():
                text = f"Timed out after {definition.timeout:g} s. Ask for less, or try another way."
                return Outcome(ToolResult(status="timed_out", text=text), raised=True)
            case _ if not (definition.effects.read_only or definition.idempotent) and _lost_its_answer(error):
                return Outcome(ToolResult(status="unknown", text=f"{describe(error)} {UNKNOWN}"), raised=True)
        # A refusal is the tool's considered answer, such as "no such file", and no sign that it is broken.
        is_broken = not isinstance(error, CallboardError) or isinstance(error, Aborted)
        if is_broken:
            warn_of(
                "tool raised",
                error,
                context.redactor.text,
                tool=definition.name,
                run=context.run_id,
                call=context.call_id,
            )
        return Outcome(ToolResult(status="failed", text=describe(error)), raised=is_broken)


def _lost_its_answer(error: BaseException | None, depth: int = 10) -> bool:
    """Whether a request timed out or was cut off. HTTP clients raise errors of their own from these two."""
    if error is None or isinstance(error, CallboardError) or not depth:
        return False
    is_lost = isinstance(error, TimeoutError | ConnectionResetError)
    return is_lost or _lost_its_answer(error.__cause__ or error.__context__, depth - 1)
