"""What a replay puts around the runtime's gates, so that they decide as usual and nothing happens."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any, Literal

from callboard.actors.cast import Cast
from callboard.actors.clearance import Clearance
from callboard.actors.commands import ExecuteTool
from callboard.actors.lease import Lease
from callboard.actors.open_run import OpenRun
from callboard.core.board.state import Board, Decide, TaskState
from callboard.core.conversation.state import Conversation
from callboard.core.ports.model import LlmClient, Price
from callboard.core.tools.context import ToolContext
from callboard.core.tools.contract import Tool, ToolSource
from callboard.messages import events as ev
from callboard.messages.chat import ChatMessage, Usage
from callboard.messages.effects import ToolDefinition
from callboard.messages.tasks import Wait
from callboard.testing.instrument import ToolProxy
from callboard.testing.stores import InMemoryToolkitContentStore

PARAGRAPH, ANY_TEXT = "<briefing of a built-in tool>", "<briefing of a tool>"


class DryLease(Lease):
    """Collects what a task would write. The recorded board and conversation stay as they are."""

    def __init__(self, cast: Cast, board: Board, task: TaskState, conversation: Conversation) -> None:
        nothing: Any = None
        run = OpenRun(board.run_id)
        run.board = board
        start = ev.TaskStarted(task_id=task.id, agent=task.agent or "", worker="replay", epoch=1)
        super().__init__(cast, nothing, nothing, run, start)
        self._task = task
        self.content = InMemoryToolkitContentStore()  # type: ignore[assignment]
        self.conversation = copy.copy(conversation)
        self.conversation.passed = set()  # Today's hooks are asked, whatever the recorded ones said.
        self.written: list[ev.StoredEvent] = []

    @property
    def task(self) -> TaskState:
        return self._task

    def note(self, *events: ev.StoredEvent) -> None:
        self.written += [event for event in events if event.type not in ("hook_passed", "custom")]

    def tell(self, decide: Decide) -> None:
        # The rest of a decision may count on its first event having been folded.
        self.written += [next(decide(self.board))]

    async def commit(self, decide: Decide, durable: bool = False) -> Sequence[ev.StoredEvent]:
        self.tell(decide)
        return self.written[-1:]


class DryClearance(Clearance):
    """Stops short of `prepare` and of opening a request."""

    question = ""

    async def _ask(
        self, order: ExecuteTool, kind: Literal["approval", "in_doubt"], reason: str, preview: str | None = None
    ) -> Wait:
        self.question = kind
        return Wait()


@dataclass
class RecordedTool(Tool):
    """Stands in for a tool of an MCP server, which a replay does not start."""

    definition: ToolDefinition

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return arguments  # The schema is the recorded one, and so is its verdict.

    @classmethod
    def offered_by(cls, source: ToolSource, recorded: Sequence[ToolDefinition]) -> list[Tool]:
        prefixes = (f"{source.name}__", re.sub(r"[^A-Za-z0-9_-]", "_", source.name[:20]) + "__")
        return [cls(tool) for tool in recorded if tool.name.startswith(prefixes)]

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> Any:
        raise AssertionError("a replay runs no tool")


class Unbriefed(ToolProxy):
    """A briefing describes the world as it was, so a mark holds the place of the recorded one."""

    async def briefing(self, context: ToolContext[Any]) -> str:
        return PARAGRAPH if self.built_in else ANY_TEXT

    @classmethod
    def wrap(cls, tool: Tool) -> Tool:
        return tool if type(tool).briefing is Tool.briefing else cls(tool)


def with_briefings(today: str, recorded: str) -> str:
    """Today's prompt with the recorded briefings in the places of the marks."""
    wildcards = {PARAGRAPH: r"[^\n]+(?:\n[^\n]+)*", ANY_TEXT: ".*?", f"\n\n{ANY_TEXT}": r"(?:\n\n.*?)?"}
    pieces = re.split(f"({'|'.join(wildcards)})", today)
    if len(pieces) == 1:
        return today
    if re.fullmatch("".join(wildcards.get(piece) or re.escape(piece) for piece in pieces), recorded, re.DOTALL):
        return recorded
    # They differ. What is left is to keep the briefings, which come late in a prompt, out of the diff.
    pairs = zip(reversed(today.split("\n\n")), chain(reversed(recorded.split("\n\n")), repeat("")), strict=False)
    return "\n\n".join(reversed([old if new in wildcards else new for new, old in pairs]))


class AbsentModel(LlmClient):
    """It has a price so that a money budget accepts it."""

    price = Price(input=0, output=0)

    async def chat(self, messages: Sequence[ChatMessage], tools: Sequence[ToolDefinition]) -> tuple[ChatMessage, Usage]:
        raise AssertionError("a replay calls no model")
