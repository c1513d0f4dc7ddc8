"""The tool executor: runs cleared calls under their timeouts. Whatever a tool does, the call gets a result."""

import asyncio
import sys
import types
from collections.abc import Awaitable, Callable, Generator
from contextvars import copy_context
from functools import partial
from typing import Any

from callboard.actors.actor import Actor, Crew, is_cancellation
from callboard.actors.commands import ExecuteTool, SupervisorMessage, ToolReturned
from callboard.core.tools.results import take_result
from callboard.errors import OutcomeUnknown, StalePreparation, describe
from callboard.messages.chat import ToolResult

UNKNOWN = "It may or may not have taken effect. Check before you repeat it."

cut_off: set[str] = set()
"""Idempotency keys of effects that this process started and did not see end. A thread of theirs may yet act."""


class ToolExecutor(Actor[ExecuteTool]):
    def __init__(self, supervisor: Actor[SupervisorMessage]) -> None:
        super().__init__(supervisor.crew)
        self._supervisor = supervisor

    def receive(self, message: ExecuteTool) -> None:
        limit = message.tool.definition.timeout, partial(_timed_out, message)
        self.crew.spawn(self._supervisor, _execute, message, self.crew, limit=limit)


async def _execute(order: ExecuteTool, crew: Crew) -> ToolReturned:
    if order.mutating:
        cut_off.add(order.context.idempotency_key)
    result: ToolResult | None
    try:
        result = take_result(await _set_apart(order.tool.execute(order.arguments, order.context), crew))
    except StalePreparation:
        result = None
    except OutcomeUnknown as error:
        result = ToolResult(status="unknown", text=f"{describe(error)} {UNKNOWN}")
    except BaseException as error:
        if is_cancellation(error):
            # If we did it, no one hears this. Otherwise the loop is closing or the tool cancelled its own task.
            return ToolReturned(order.call, ToolResult(status="unknown", text=f"The call was cancelled. {UNKNOWN}"))
        result = ToolResult(status="failed", text=describe(error))
    if order.mutating and (task := asyncio.current_task()) and not task.cancelling():
        cut_off.discard(order.context.idempotency_key)
    return ToolReturned(order.call, result)


@types.coroutine
def _set_apart(work: Awaitable[Any], crew: Crew) -> Generator[Any, Any, Any]:
    """Await `work` much as a task of its own would, at less cost.

    It keeps the context variables that it sets to itself. If it waits, or keeps a reference to its task, it is
    that task's last job: a watchdog or a cancel scope that it leaves behind would otherwise cancel a later call.
    """
    context, steps, waited = copy_context(), work.__await__(), False
    step: Callable[[Any], Any] = steps.send
    value, task = None, asyncio.current_task(crew.loop)
    # Not counted through `task`: whether loading a local adds a reference varies with the Python and the place.
    references = sys.getrefcount(asyncio.current_task(crew.loop))
    while True:
        try:
            awaited = context.run(step, value)
        except StopIteration as end:
            return end.value
        finally:
            if waited or sys.getrefcount(asyncio.current_task(crew.loop)) > references:
                crew.retire(task)
        waited = True
        try:
            step, value = steps.send, (yield awaited)
        except BaseException as error:
            step, value = steps.throw, error


def _timed_out(order: ExecuteTool) -> ToolReturned:
    text = f"Timed out after {order.tool.definition.timeout:g} s."
    if order.tool.threaded or order.mutating:
        return ToolReturned(order.call, ToolResult(status="unknown", text=f"{text} {UNKNOWN}"))
    return ToolReturned(order.call, ToolResult(status="timed_out", text=f"{text} Ask for less, or try another way."))
