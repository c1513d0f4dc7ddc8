"""Hooks: a program's chance to veto.

A hook is asked before a thing happens, and the journal's event says afterwards that it did. Where the two have one
name, the class here matches both, so `case TaskCompleted():` works in a hook and on a stream alike.
"""

from abc import ABC
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, field
from typing import Any

from callboard.messages import events as ev
from callboard.messages.chat import Attachment, ToolCall, ToolResult
from callboard.messages.tasks import Task

REJECTIONS = 3
"""How often one task's answer can be sent back."""


@dataclass(frozen=True)
class HookEvent:
    """A point at which hooks are asked."""

    task: Task
    run_id: str = field(default="", kw_only=True)
    agent: str = field(default="", kw_only=True)
    metadata: Mapping[str, Any] = field(default_factory=dict, kw_only=True)


@dataclass(frozen=True)
class MessageReceived(HookEvent):
    """A goal, a follow-up or mail from the host program, before it is stored. A rejection turns down that one alone."""

    text: str
    attachments: tuple[Attachment, ...] = ()


class TaskCreated(HookEvent, ABC):
    """Before a lead's task joins the board, or before any other task first runs."""


@dataclass(frozen=True)
class TaskCompleted(HookEvent, ABC):
    """Before an answer is accepted. A rejection sends it back."""

    output: Any


class TeammateIdle(HookEvent, ABC):
    """An agent is about to finish the last task in sight for it. A rejection keeps it working."""


@dataclass(frozen=True)
class PlanSubmitted(HookEvent, ABC):
    """Before a plan goes to whoever must approve it."""

    plan: str


TaskCreated.register(ev.TaskCreated)
TaskCompleted.register(ev.TaskCompleted)
TeammateIdle.register(ev.TeammateIdle)
PlanSubmitted.register(ev.PlanSubmitted)


@dataclass(frozen=True)
class BeforeToolCall(HookEvent):
    """The call is valid and the policy has not denied it. A rejection keeps it from running.

    Its arguments are those that the tool will get, as JSON: converted, and with the tool's defaults.
    """

    call: ToolCall


@dataclass(frozen=True)
class AfterToolCall(HookEvent):
    """The call has run and its result is journaled. A rejection keeps the result from the model."""

    call: ToolCall
    result: ToolResult


@dataclass(frozen=True)
class Continue:
    """No objection."""


@dataclass(frozen=True)
class Reject:
    """A veto. The agent is told `feedback`."""

    feedback: str


@dataclass(frozen=True)
class Replace:
    """Let `value` take the place of an incoming message, a call's result or an answer. Later hooks see it."""

    value: Any


HookResult = Continue | Reject | Replace
"""A verdict that a hook can give."""


class Hook:
    """Override `on_event`, as sync or async. A hook that raises or times out rejects."""

    gates: bool = True
    """False for an observer: it cannot reject, and its errors are only logged."""
    judges_answers: bool = False
    """True holds each answer back from live streams until the hooks have passed it."""
    timeout: float = 30

    def on_event(self, event: HookEvent) -> HookResult | Awaitable[HookResult | None] | None:
        """Give a verdict. None is no objection."""
        return None
