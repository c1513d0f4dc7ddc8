"""What a task's three actors say to each other. Commands are imperative; outcomes are in the past tense."""

from dataclasses import dataclass
from typing import Any

from pydantic_core import to_jsonable_python

from callboard.core.board.budget import Exceeded
from callboard.core.conversation.compaction import Compaction
from callboard.core.ports.model import LlmClient
from callboard.core.tools.context import ToolContext
from callboard.core.tools.contract import Tool
from callboard.core.values import digest
from callboard.errors import ModelError
from callboard.messages.chat import ChatMessage, ToolCall, ToolResult, Usage
from callboard.messages.tasks import Wait

# To the agent


class Proceed:
    """Take the conversation's next step."""


@dataclass(slots=True, eq=False, repr=False)
class CallModel:
    client: LlmClient
    max_tokens: int | None
    compaction: Compaction | None


@dataclass(slots=True, eq=False, repr=False)
class ModelAnswered:
    reply: ChatMessage
    usage: Usage
    compaction: Compaction | None


# To the executor


@dataclass(slots=True, eq=False, repr=False)
class ExecuteTool:
    call: ToolCall
    tool: Tool
    arguments: dict[str, Any]
    """Validated."""
    context: ToolContext[Any]
    mutating: bool
    allowed_by: str = ""

    @property
    def digest(self) -> str:
        """Of an unsafe call, by its validated arguments, so that 5 and "5" are one call."""
        if not self.mutating or self.tool.definition.idempotent:
            return ""
        return digest([self.call.name, to_jsonable_python(self.arguments, fallback=repr, bytes_mode="base64")])


# To the supervisor


class RequestTurn:
    """The agent wants to call its model."""


@dataclass(slots=True, eq=False, repr=False)
class UsageSeen:
    usage: Usage


class RequestCalls:
    """The agent wants the calls of its last reply carried out."""


class ProposeAnswer:
    """The agent holds that it is done."""


@dataclass(slots=True, eq=False, repr=False)
class ModelFailed:
    error: ModelError
    by_provider: bool
    """False for an exception that the client did not mean to raise."""


@dataclass(slots=True, eq=False, repr=False)
class ToolReturned:
    call: ToolCall
    result: ToolResult | None
    """None if the tool found its preparation stale and did nothing."""


@dataclass(slots=True, eq=False, repr=False)
class CallAdvanced:
    """The call got its result or its review, or is held up by `blocker`."""

    call_id: str
    blocker: Wait | Exceeded | None = None


class Drain:
    """Start nothing new, and stop once no effect is in flight."""


AgentMessage = Proceed | CallModel | ModelAnswered | ModelFailed
SupervisorMessage = (
    RequestTurn | RequestCalls | ProposeAnswer | ModelFailed | UsageSeen
    | ExecuteTool | ToolReturned | CallAdvanced | Drain
)  # fmt: skip
