"""Hooks: a program's chance to veto."""

from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, field
from typing import Any

from callboard.messages.chat import ToolCall, ToolResult
from callboard.messages.tasks import Task

REJECTIONS = 3
"""How often one task's answer can be sent back."""


@dataclass(frozen=True)
class HookEvent:
    task: Task
    run_id: str = field(default="", kw_only=True)
    agent: str = field(default="", kw_only=True)
    metadata: Mapping[str, Any] = field(default_factory=dict, kw_only=True)


@dataclass(frozen=True)
class TaskCreated(HookEvent):
    """Before a lead's task joins the board, or before any other task first runs."""


@dataclass(frozen=True)
class TaskCompleted(HookEvent):
    output: Any


@dataclass(frozen=True)
class TeammateIdle(HookEvent):
    """An agent is about to finish the last task in sight for it. A rejection keeps it working."""


@dataclass(frozen=True)
class PlanSubmitted(HookEvent):
    plan: str


@dataclass(frozen=True)
class BeforeToolCall(HookEvent):
    call: ToolCall


@dataclass(frozen=True)
class AfterToolCall(HookEvent):
    """The call has run and its result is journaled. A rejection keeps the result from the model."""

    call: ToolCall
    result: ToolResult


@dataclass(frozen=True)
class Continue:
    pass


@dataclass(frozen=True)
class Reject:
    feedback: str


HookResult = Continue | Reject


class Hook:
    """Override `on_event`, as sync or async. A hook that raises or times out rejects."""

    gates: bool = True
    """False for an observer: it cannot reject, and its errors are only logged."""
    timeout: float = 30

    def on_event(self, event: HookEvent) -> HookResult | Awaitable[HookResult | None] | None:
        return None
