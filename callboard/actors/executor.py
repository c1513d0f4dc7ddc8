"""The tool executor: runs cleared calls under their timeouts. Whatever a tool does, the call gets a result."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, assert_never

import anyio

from callboard.actors.actor import Actor, is_cancellation
from callboard.actors.commands import ExecuteTool, ExecutorMessage, SupervisorMessage, ToolReturned
from callboard.core.intake import take_result
from callboard.errors import OutcomeUnknown, StalePreparation, describe
from callboard.messages.chat import ToolResult

UNKNOWN = "It may or may not have taken effect. Check before you repeat it."

CLEAN_UP = 0.5
"""Seconds that a cancelled tool is waited for. After that it is left to itself."""

cut_off: set[str] = set()
"""Idempotency keys of effects that this process started and did not see end. A thread of theirs may yet act."""
_abandoned: set[asyncio.Task[Any]] = set()


class ToolExecutor(Actor[ExecutorMessage]):
    def __init__(self, supervisor: Actor[SupervisorMessage], on_crash: Callable[[Exception], None]) -> None:
        super().__init__(supervisor.crew, on_crash)
        self._supervisor = supervisor

    def receive(self, message: ExecutorMessage) -> None:
        match message:
            case ExecuteTool():
                self.spawn(
                    self._execute, message, limit=(message.tool.definition.timeout, partial(_timed_out, message))
                )
            case ToolReturned():
                self._supervisor.tell(message)
            case _:
                assert_never(message)

    async def _execute(self, order: ExecuteTool) -> ToolReturned:
        """The tool gets a native task: it is cancelled once, so its clean-up can await, and it cannot hold us."""
        key = order.context.idempotency_key
        if not order.tool.definition.effects.read_only:
            cut_off.add(key)
        outcome: asyncio.Future[ToolResult | None] = asyncio.get_running_loop().create_future()
        task = asyncio.create_task(_run(order, outcome))
        try:
            result = await outcome
        except asyncio.CancelledError:
            task.cancel()
            _abandoned.add(task)
            task.add_done_callback(_abandoned.discard)
            with anyio.CancelScope(shield=True):
                await asyncio.wait([task], timeout=CLEAN_UP)
            raise
        cut_off.discard(key)
        return ToolReturned(order.call, result)


async def _run(order: ExecuteTool, outcome: asyncio.Future[ToolResult | None]) -> None:
    result: ToolResult | None
    try:
        result = take_result(await order.tool.execute(order.arguments, order.context))
    except StalePreparation:
        result = None
    except OutcomeUnknown as error:
        result = ToolResult(status="unknown", text=f"{describe(error)} {UNKNOWN}")
    except BaseException as error:
        if is_cancellation(error):
            # Unless we did it, the loop is closing or the tool cancelled its own task.
            result = ToolResult(status="unknown", text=f"The call was cancelled. {UNKNOWN}")
        else:
            result = ToolResult(status="failed", text=describe(error))
    if not outcome.done():
        outcome.set_result(result)


def _timed_out(order: ExecuteTool) -> ToolReturned:
    definition = order.tool.definition
    text = f"Timed out after {definition.timeout:g} s."
    if order.tool.threaded or not definition.effects.read_only:
        return ToolReturned(order.call, ToolResult(status="unknown", text=f"{text} {UNKNOWN}"))
    return ToolReturned(order.call, ToolResult(status="timed_out", text=f"{text} Ask for less, or try another way."))
