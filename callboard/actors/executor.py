"""The tool executor: runs cleared calls under their timeouts. Whatever a tool does, the call gets a result."""

import asyncio
from collections.abc import Callable
from typing import assert_never

import anyio

from callboard.actors.actor import Actor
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
                self.spawn(self._execute, message)
            case ToolReturned():
                self._supervisor.tell(message)
            case _:
                assert_never(message)

    async def _execute(self, order: ExecuteTool) -> ToolReturned:
        tool, key = order.tool, order.context.idempotency_key
        definition = tool.definition
        result: ToolResult | None
        if tool.threaded:
            on_threads.add(key)
        try:
            with anyio.move_on_after(definition.timeout) as deadline:
                result = take_result(await tool.execute(order.arguments, order.context))
            if deadline.cancelled_caught:
                text = f"Timed out after {definition.timeout:g} s."
                if tool.threaded or not definition.effects.read_only:
                    result = ToolResult(status="unknown", text=f"{text} {UNKNOWN}")
                else:
                    result = ToolResult(status="timed_out", text=f"{text} Ask for less, or try another way.")
        except StalePreparation:
            result = None
        except OutcomeUnknown as error:
            result = ToolResult(status="unknown", text=f"{describe(error)} {UNKNOWN}")
        except BaseException as error:
            # SystemExit, and even a CancelledError that is not ours, is the tool's own failure.
            task = asyncio.current_task()
            if isinstance(error, GeneratorExit) or self.crew.stopped or (task and task.cancelling()):
                raise
            result = ToolResult(status="failed", text=describe(error))
        on_threads.discard(key)
        return ToolReturned(order.call, result)
