"""A workflow's function, run against its record alone. It gets the recorded results, and no step is made."""

import asyncio
from collections.abc import Sequence
from typing import Any

from callboard.actors.task.setup import TaskSetup
from callboard.actors.workflow.execution import Execution, Order, Returned
from callboard.actors.workflow.flow import NewRun, begin
from callboard.core.ports.content import ContentStore
from callboard.core.tools.contract import Tool
from callboard.core.workflow.ledger import Step, name_of
from callboard.errors import describe
from callboard.messages import events as ev
from callboard.messages.effects import ToolDefinition
from callboard.messages.tasks import Wait
from callboard.testing.replay_tools import RecordedTool
from callboard.text import as_text


class DryRun:
    """The host of an execution whose branches stop for good at the first step that has no result."""

    def __init__(self, setup: TaskSetup, events: Sequence[ev.StoredEvent], content: ContentStore) -> None:
        self.setup = setup
        self.content = content
        self.tools: dict[str, Tool] = {}
        """By recorded call, the tool that today's code gives it."""
        self._events = events
        self._execution = Execution()
        self._news = asyncio.Event()

    async def outcome(self) -> str | None:
        """How the function ends, in words. None if it comes to steps that are open or new."""
        execution, view, workflow = self._execution, self.setup.view, self.setup.agent.workflow
        assert workflow is not None
        for event in self._events:
            if event.task_id == view.id:
                execution.ledger.fold(event)
        execution.host = self
        begin(execution)
        try:
            while execution.busy and execution.outcome is None:
                await self._news.wait()
                self._news.clear()
            outcome = execution.outcome
        finally:
            if task := execution.abandon():
                await asyncio.wait([task], timeout=1)
        if isinstance(outcome, Returned | NewRun):
            value = workflow.returns.dump(outcome.value) if isinstance(outcome, Returned) else None
            return f"accepted: {as_text(value)}"
        if isinstance(outcome, Exception):
            return f"fails: {describe(outcome)}"
        return f"has changed: {outcome}" if outcome else None

    def tool_named(self, name: str) -> Tool | None:
        """A server is not started, so one of its tools is known only by what its calls recorded."""
        if (tool := self.setup.team.tool_named(name, {})) or "__" not in name:
            return tool
        intents = (event for event in self._events if event.type == "tool_call_started" and event.tool == name)
        return RecordedTool(ToolDefinition(name=name, effects=next((each.operations for each in intents), "external")))

    def reached(self, step: Step, order: Order) -> None:
        if order.tool and step.started.digest == order.digest:
            self.tools[step.started.call.id] = order.tool

    async def start(self, order: Order, failed_try: Step | None) -> Step:
        raise AssertionError(f"a replay does not make {name_of(order.place)}")

    async def advance(self, step: Step, order: Order) -> Wait | None:
        raise AssertionError(f"a replay does not make {name_of(order.place)}")

    async def given_answer(self, task_id: str) -> Any:
        return next(
            (e.given for e in reversed(self._events) if e.type == "task_completed" and e.task_id == task_id), None
        )

    def look(self) -> None:
        self._news.set()
