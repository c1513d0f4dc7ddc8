"""A run as views need it, folded from its events: its board, what it cost, and what it did to the world."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from callboard.core.board import schedule
from callboard.core.board.budget import Meter
from callboard.core.board.fold import fold
from callboard.core.board.requests import FOR_PEOPLE
from callboard.core.board.state import ENDED, GOAL, Board, TaskState
from callboard.core.ports.journal import UNDER_WAY, UNENDED
from callboard.messages import events as ev
from callboard.messages.chat import Usage
from callboard.text import as_text

__all__ = ["ENDED", "FOR_PEOPLE", "GOAL", "UNDER_WAY", "UNENDED", "Audit", "Meter", "TaskState"]


@dataclass
class Effect:
    """A call that could change something, or that was asked about or refused."""

    seq: int
    time: float
    task_id: str
    agent: str
    call_id: str
    tool: str
    arguments: dict[str, Any]
    verdict: str = "allowed"
    by: str = "the policy"
    reason: str = ""
    status: str = "not run"
    asked: dict[str, Any] | None = None
    """The arguments before a person edited them."""
    decisions: list[dict[str, Any]] = field(default_factory=list)
    """Every decision about it in order: an approved call may later be in doubt."""


@dataclass
class StepRecord:
    """A step of a workflow."""

    task_id: str
    call_id: str
    name: str
    arguments: dict[str, Any]
    branch: tuple[str, ...]
    began: float
    ended: float | None = None
    status: str = "open"


class Audit:
    """A view's own copy of a run. Give `fold` each stored event in order."""

    def __init__(self, run_id: str) -> None:
        self.board = Board(run_id)
        self.board.start = ev.RunStarted(team="", agents=(), nonce="")  # A view draws before the first event comes.
        self.effects: dict[str, Effect] = {}
        self.steps: dict[str, StepRecord] = {}
        self._meters: dict[str, Meter] = defaultdict(lambda: Meter(""))

    def fold(self, event: ev.StoredEvent) -> None:
        if task := self.board.tasks.get(event.task_id):
            # The board bills a task's meters, so the agent's is among them for the length of one event.
            agent, own = self._meters[event.agent], task.meters
            self._note(event)
            task.meters = [*own, agent]
            fold(self.board, event)
            task.meters = own
        else:
            fold(self.board, event)

    @property
    def holders(self) -> set[str]:
        """The workers that hold a part of the run."""
        return schedule.holders(self.board)

    def usage_of(self, agent: str) -> Usage:
        """Without that of its subagents."""
        return self._meters[agent].usage()

    def usage_by_agent(self) -> dict[str, Usage]:
        return {name: meter.usage() for name, meter in self._meters.items() if name}

    def _note(self, event: ev.StoredEvent) -> None:
        if event.type == "step_started":
            self.steps[event.call.id] = StepRecord(
                event.task_id, event.call.id, event.call.name, event.call.arguments, event.branch, event.time
            )
        elif event.type == "tool_call_finished" and (step := self.steps.get(event.call_id)):
            step.status, step.ended = event.status, event.time
        match event.type:
            case "request_opened":
                effect = self._effect(event, event.request.call_id)
                effect.verdict, effect.by, effect.reason = "waiting", "", event.request.reason
                effect.status = "in doubt" if event.request.kind == "in_doubt" else effect.status
            case "request_decided":
                request, decision = self.board.requests[event.request_id].request, event.decision
                effect = self.effects[request.call_id]
                effect.verdict = {"approve": "approved", "deny": "denied", "settle": "settled"}.get(
                    decision.verdict, "answered"
                )
                effect.by = "the timeout" if decision.expired else decision.by or "a person"
                effect.reason = as_text(decision.value) if decision.verdict == "answer" else decision.text
                if decision.arguments is not None:
                    effect.asked, effect.arguments = effect.arguments, decision.arguments
                effect.decisions.append({"request_id": request.id, "kind": request.kind, **decision.model_dump()})
            case "hook_rejected" if event.call_id and event.point != "AfterToolCall":
                effect = self._effect(event, event.call_id)
                effect.verdict, effect.by, effect.reason = "denied", "a hook", event.feedback
            case "tool_call_started" if (
                event.operations != ("read",) or event.tool == "handoff" or event.call_id in self.effects
            ):
                effect = self._effect(event, event.call_id)
                effect.status = "started"
                effect.reason = effect.reason if effect.decisions else event.allowed_by
            case "tool_call_finished" if event.status == "denied" or event.call_id in self.effects:
                effect = self._effect(event, event.call_id)
                effect.status = "not run" if event.status == "denied" else event.status
                if event.status == "denied" and effect.verdict != "denied":
                    effect.verdict, effect.by, effect.reason = "denied", "the policy", event.text
                elif effect.verdict == "waiting":
                    effect.verdict = "received" if event.status == "completed" else "undecided"

    def _effect(self, event: ev.Event, call_id: str) -> Effect:
        if call_id not in self.effects:
            call = self.board.tasks[event.task_id].calls[call_id].call
            place = event.seq, event.time, event.task_id, event.agent
            self.effects[call_id] = Effect(*place, call_id, call.name, call.arguments)
        return self.effects[call_id]
