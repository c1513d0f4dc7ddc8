"""A walk along a journal that puts each recorded decision to today's code.

Up to the first difference, today's code would be in the recorded state. So the walk folds the record, and needs
no scheduler: concurrency, crashes, mail, retries and compactions come out as they did.
"""

import copy
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from callboard.actors import bookends, hooks
from callboard.actors.cast import Cast, Part
from callboard.actors.commands import ExecuteTool
from callboard.core.board import tasks
from callboard.core.board.fold import fold
from callboard.core.board.state import Board, TaskState
from callboard.core.conversation.state import Conversation
from callboard.core.ports.hooks import AfterToolCall
from callboard.core.tools.board_tools import BoardTool
from callboard.core.tools.contract import Tool, ToolSource
from callboard.core.values import as_text, plain
from callboard.messages import events as ev
from callboard.messages.chat import ToolResult
from callboard.messages.effects import ToolDefinition
from callboard.messages.tasks import limits_of
from callboard.testing.replay_stage import DryClearance, DryLease, RecordedTool, with_briefings


class Point(NamedTuple):
    what: str
    recorded: str
    today: str


class Walk:
    def __init__(self, cast: Cast, events: Sequence[ev.StoredEvent]) -> None:
        self._cast, self._events = cast, events
        self._board = Board(events[0].run_id)
        self._conversations: dict[str, Conversation] = defaultdict(Conversation)
        self._parts: dict[str, Part] = {}
        self._judged: set[str] = set()
        self._teammates_at_start: dict[str, int] = {}
        self._had_hooks = any(event.type in ("hook_passed", "hook_rejected") for event in events)

    async def step(self, event: ev.StoredEvent) -> list[Point]:
        """The decisions that this event records, each beside today's."""
        task = self._board.tasks.get(event.task_id)
        points = await self._of_task(task, event) if task else self._of_run(event)
        fold(self._board, event)
        if task:
            self._conversations[task.id].fold(event)
        return points

    def _of_run(self, event: ev.StoredEvent) -> list[Point]:
        if event.type == "run_stopped" and event.status == "waiting":
            return [self._unattended("wait")]
        if event.type != "run_started":
            return []
        return [Point("the team's agents", ", ".join(event.agents), ", ".join(self._cast.roles))]

    def _unattended(self, recorded: str) -> Point:
        return Point("the policy for a request that no one answers", recorded, self._cast.policy.unattended)

    async def _of_task(self, task: TaskState, event: ev.StoredEvent) -> list[Point]:
        match event.type:
            case "task_started":
                self._teammates_at_start[task.id] = len(self._board.teammates)
                limits = self._cast.limits.get(self._board.role_of(event.agent), {})
                limits = limits | limits_of(task.task.budget)
                return [Point("the budget", _limits(event.limits), _limits(limits))]
            case "tools_chosen" if not task.tools:
                return await self._opening(task, event)
            case "hook_rejected" if not task.tools:
                return await self._opening(task, event)
            case "request_opened":
                return await self._call(task, event.request.call_id, event)
            case "request_decided" if event.decision.by == "the policy":
                return [self._unattended("deny")]
            case "tool_call_started":
                return await self._call(task, event.call_id, event)
            case "tool_call_finished":
                points = await self._call(task, event.call_id, event)
                return points + (await self._review(task, event, None) if self._went_unreviewed(task, event) else [])
            case "hook_passed" | "hook_rejected" if event.point == "AfterToolCall":
                result = self._conversations[task.id].calls[event.call_id].result
                assert result is not None
                return await self._review(task, result, event.feedback or None)
            case "answer_given":
                call = next(opened.call for opened in task.calls.values() if opened.intent)
                output = plain(self._parts[task.id].tools[call.name].validate(call.arguments)["output"])
                return [Point("the typed answer", as_text(event.output), as_text(output))]
            case "hook_rejected" if not event.call_id:
                return await self._closing(task, event)
            case "message_added" if event.source == "correction":
                return await self._closing(task, event)
            case "task_failed" if event.error.code == "invalid_output":
                return await self._closing(task, event)
            case "task_completed":
                return await self._closing(task, event)
        return []

    async def _opening(self, task: TaskState, event: ev.ToolsChosen | ev.HookDecided) -> list[Point]:
        board = copy.copy(self._board)
        recorded = board.toolsets[event.fingerprint] if event.type == "tools_chosen" else ()
        sourced = {
            item: RecordedTool.offered_by(item, recorded)
            for role in self._cast.every_role
            for item in role.tools
            if isinstance(item, ToolSource)
        }
        # A prompt names the teammates, and one may have joined between its building and its commit.
        for known in range(self._teammates_at_start[task.id], len(self._board.teammates) + 1):
            board.teammates = dict(islice(self._board.teammates.items(), known))
            lease = DryLease(self._cast, board, task, Conversation())
            opened = await bookends.open_task(lease, sourced, 0)
            if not opened or event.type != "tools_chosen":
                today = "starts" if opened else _outcome(lease.written[0])
                return [Point("the task's start", _outcome(event), today)]
            self._parts[task.id] = lease.part
            said = (each for each in self._events[event.seq : event.seq + 2] if each.type == "message_added")
            says = (each for each in lease.written if each.type == "message_added")
            names = ("the system prompt", "the first message")
            # A tool that today's policy bars shows at its calls, which says more than its absence would.
            names_then, part = {tool.name for tool in recorded}, lease.part
            kept = [
                tool.definition for name, tool in part.tools.items() if name in names_then or name not in part.barred
            ]
            points = _tool_points(recorded, kept)
            points += [
                Point(name, old.text, with_briefings(new.text, old.text))
                for name, old, new in zip(names, said, says, strict=False)
            ]
            if all(point.recorded == point.today for point in points):
                break
        return points

    async def _call(self, task: TaskState, call_id: str, event: ev.StoredEvent) -> list[Point]:
        """A call is judged once, where the record first shows what became of it."""
        if call_id in self._judged or (event.type == "tool_call_finished" and event.status == "cancelled"):
            return []
        self._judged.add(call_id)
        lease = self._lease(self._board, task)
        state, clearance = lease.conversation.calls[call_id], DryClearance(lease)
        verdict = await clearance.clear(state)
        if isinstance(verdict, ToolResult):
            today = f"{verdict.status}: {self._cast.redactor.text(verdict.text)}"
        else:
            tool = lease.part.tools[state.call.name]
            failed = event.type == "tool_call_finished" and event.status == "failed"
            if failed and (type(tool).prepare is not Tool.prepare or isinstance(tool, RecordedTool)):
                return []  # The tool itself turned it down, which is a recorded result.
            today = "runs" if isinstance(verdict, ExecuteTool) else f"waits for a decision ({clearance.question})"
        return [Point(f"the call {call_id} to '{state.call.name}'", _outcome(event), today)]

    def _went_unreviewed(self, task: TaskState, event: ev.ToolCallFinished) -> bool:
        """Whether hooks would have seen this result, had the team had any."""
        if self._had_hooks or event.status in ("cancelled", "unknown") or not task.calls[event.call_id].intent:
            return False
        waited = self._conversations[task.id].calls[event.call_id].wait is not None
        return waited or not isinstance(self._parts[task.id].tools.get(event.tool), BoardTool)

    async def _review(self, task: TaskState, event: ev.ToolCallFinished, recorded: str | None) -> list[Point]:
        lease = self._lease(self._board, task)
        call = lease.conversation.calls[event.call_id].call
        result = ToolResult(text=event.text, images=event.images, status=event.status)
        today = await hooks.consult(lease, AfterToolCall, call.id, call=call, result=result)
        before, after = (f"withheld: {feedback}" if feedback else "passed on" for feedback in (recorded, today))
        return [Point(f"the result of {call.id} to '{call.name}'", before, after)]

    async def _closing(self, task: TaskState, event: ev.StoredEvent) -> list[Point]:
        idle = tasks.goes_idle(self._board, task)
        if self._had_hooks:
            passed = ("TeammateIdle", "") in self._conversations[task.id].passed
            idle = passed or (event.type == "hook_rejected" and event.point == "TeammateIdle")
        # Mail and other tasks race with an answer. The record says who won, so the answer meets an empty board.
        board = Board(self._board.run_id)
        lease = self._lease(board, replace(task, inbox=[], unreported={}))
        if not idle:
            lease.conversation.passed.add(("TeammateIdle", ""))
        await bookends.close_task(lease)
        return [Point("the answer", _outcome(event), _outcome(lease.written[0]))]

    def _lease(self, board: Board, task: TaskState) -> DryLease:
        lease = DryLease(self._cast, board, task, self._conversations[task.id])
        lease.part = self._parts[task.id]
        return lease


def _outcome(event: ev.StoredEvent) -> str:
    match event.type:
        case "tools_chosen":
            return "starts"
        case "tool_call_started":
            return "runs"
        case "request_opened":
            return f"waits for a decision ({event.request.kind})"
        case "tool_call_finished":
            return f"{event.status}: {event.text}"
        case "hook_rejected":
            return f"rejected at {event.point}: {event.feedback}"
        case "message_added":
            return f"sent back: {event.text}"
        case "task_completed":
            return f"accepted: {as_text(event.output)}"
        case "task_failed":
            return f"fails: {event.error.message}"
    return event.type


def _tool_points(recorded: Sequence[ToolDefinition], today: Sequence[ToolDefinition]) -> list[Point]:
    before, after = ("\n".join(tool.name for tool in tools) for tools in (recorded, today))
    changed = [(old, new) for old, new in zip(recorded, today, strict=False) if old != new]
    return [
        Point("the list of tools", before, after),
        *(Point(f"the tool '{old.name}'", _definition(old), _definition(new)) for old, new in changed),
    ]


def _definition(tool: ToolDefinition) -> str:
    return json.dumps(tool.model_dump(mode="json"), indent=1, sort_keys=True, ensure_ascii=False)


def _limits(limits: dict[str, float | None]) -> str:
    return (
        ", ".join(f"{name}={value if value is None else float(value)}" for name, value in sorted(limits.items()))
        or "none"
    )
