"""The tool executor: runs cleared calls under their timeouts. Whatever a tool does, the call gets a result."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import assert_never

from callboard.actors.actor import Actor, is_cancellation
from callboard.actors.commands import ExecuteTool, ExecutorMessage, SupervisorMessage, ToolReturned
from callboard.core.intake import take_result
from callboard.errors import OutcomeUnknown, StalePreparation, describe
from callboard.messages.chat import ToolResult

UNKNOWN = "It may or may not have taken effect. Check before you repeat it."

on_threads: set[str] = set()
"""Idempotency keys of calls whose threads this process started and has not seen end."""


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
        tool, key = order.tool, order.context.idempotency_key
        result: ToolResult | None
        if tool.threaded:
            on_threads.add(key)
        try:
            result = take_result(await tool.execute(order.arguments, order.context))
        except StalePreparation:
            result = None
        except OutcomeUnknown as error:
            result = ToolResult(status="unknown", text=f"{describe(error)} {UNKNOWN}")
        except BaseException as error:
            if is_cancellation(error):
                raise
            if (task := asyncio.current_task()) and task.cancelling():
                return _timed_out(order)  # It failed while it was being stopped.
            result = ToolResult(status="failed", text=describe(error))
        on_threads.discard(key)
        return ToolReturned(order.call, result)


def _timed_out(order: ExecuteTool) -> ToolReturned:
    definition = order.tool.definition
    text = f"Timed out after {definition.timeout:g} s."
    if order.tool.threaded or not definition.effects.read_only:
        return ToolReturned(order.call, ToolResult(status="unknown", text=f"{text} {UNKNOWN}"))
    return ToolReturned(order.call, ToolResult(status="timed_out", text=f"{text} Ask for less, or try another way."))
