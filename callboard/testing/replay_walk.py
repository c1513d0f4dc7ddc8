"""A walk along a journal that puts each recorded decision to today's code.

Up to the first difference, today's code would be in the recorded state. So the walk folds the record, and needs
no scheduler: concurrency, crashes, mail, retries and compactions come out as they did.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from callboard.actors.task import hooks, tool_call
from callboard.actors.task.opening import opening_messages
from callboard.actors.task.setup import TaskSetup, set_up
from callboard.actors.team_spec import TeamSpec
from callboard.core.board import requests, schedule, tasks
from callboard.core.board.fold import fold
from callboard.core.board.state import Board, CallState, TaskState
from callboard.core.board.views import view_of
from callboard.core.conversation import prompts, replies, small_models
from callboard.core.conversation.state import Conversation
from callboard.core.ports.content import ContentStore
from callboard.core.ports.hooks import AfterToolCall, TaskCompleted, TaskCreated, TeammateIdle
from callboard.core.tools import calls
from callboard.core.tools.contract import Tool, ToolSource
from callboard.core.tools.output import Output
from callboard.messages import events as ev
from callboard.messages.chat import ToolResult
from callboard.messages.effects import ToolDefinition
from callboard.messages.tasks import Restrictions
from callboard.testing.replay_flow import DryRun
from callboard.testing.replay_tools import RecordedTool
from callboard.testing.stores import InMemoryToolkitContentStore
from callboard.text import as_text


class Point(NamedTuple):
    what: str
    recorded: str
    today: str


class Walk:
    def __init__(self, team: TeamSpec, events: Sequence[ev.StoredEvent], content: ContentStore) -> None:
        self._events = events
        self._content = content
        self._step_tools: dict[str, Tool] = {}
        self._endings: dict[str, str | None] = {}
        """By task, how today's workflow ends."""
        self._team = team
        self._board = Board(events[0].run_id)
        self._conversations: dict[str, Conversation] = defaultdict(Conversation)
        self._setups: dict[str, TaskSetup] = {}
        self._judged: set[str] = set()
        self._members_at_start: dict[str, int] = {}
        self._last: dict[str, ev.StoredEvent] = {}
        self._had_hooks = any(isinstance(event, ev.HookDecided) for event in events)
        spawned = (event.name for event in events if event.type == "teammate_spawned")
        self._members = (*getattr(events[0], "agents", ()), *spawned)
        self._openings: dict[str, list[ev.MessageAdded]] = defaultdict(list)
        for event in events:
            if event.type == "message_added" and event.source in ("system", "task"):
                self._openings[event.task_id].append(event)

    async def step(self, event: ev.StoredEvent) -> list[Point]:
        """The decisions that this event records, each beside today's."""
        task = self._board.tasks.get(event.task_id)
        points = await self._of_task(task, event) if task else self._of_run(event)
        fold(self._board, event)
        if task:
            self._last[task.id] = event
        if task and not task.is_workflow:
            self._conversations[task.id].fold(event)
        return points

    def _of_run(self, event: ev.StoredEvent) -> list[Point]:
        if (
            event.type == "run_stopped"
            and event.status == "waiting"
            and any(state.request.kind in requests.FOR_PEOPLE for state in self._board.open_requests.values())
        ):
            return [self._unattended("wait")]
        if event.type != "run_started":
            return []
        return [Point("the team's agents", ", ".join(event.agents), ", ".join(self._team.members))]

    def _unattended(self, recorded: str) -> Point:
        return Point("the policy for a request that no one answers", recorded, self._team.policy.unattended)

    async def _of_task(self, task: TaskState, event: ev.StoredEvent) -> list[Point]:
        match event.type:
            case "task_started":
                self._members_at_start[task.id] = len(self._board.members)
                limits = schedule.limits_for(self._board, task, event.agent, self._team.limits)
                return [Point("the budget", _limits(event.limits), _limits(limits))]
            case "tools_chosen" if task.is_workflow:
                return await self._workflow(task)
            case "task_completed" if task.is_workflow:
                today = self._endings[task.id] or "makes more steps"
                was_replaced = getattr(self._last[task.id], "replaced", False)
                return [] if was_replaced else [Point("the workflow's result", _outcome(event), today)]
            case "hook_rejected" if task.is_workflow and not event.call_id:
                return []
            case "tools_chosen" | "hook_rejected" if not task.tools:
                return await self._opening(task, event)
            case "request_opened":
                return await self._call(task, event.request.call_id, event)
            case "request_decided" if event.decision.by == "the policy":
                return [self._unattended("deny")]
            case "tool_call_started":
                return await self._call(task, event.call_id, event)
            case "tool_call_finished":
                points = await self._call(task, event.call_id, event)
                return points + (await self._review(task, event, "") if self._went_unreviewed(task, event) else [])
            case "hook_passed" | "hook_rejected" if event.point == "AfterToolCall":
                result = task.calls[event.call_id].result
                assert result is not None
                return await self._review(task, result, event.feedback)
            case "answer_given":
                call = next(opened.call for opened in task.calls.values() if opened.intent and not opened.wait)
                output = self._setups[task.id].tools[call.name].validate(call.arguments)["output"]
                return [Point("the typed answer", as_text(event.output), as_text(output.value))]
            case "hook_passed" if event.replaced:
                self._judged.add(task.id)  # Once this is folded, the history no longer has the model's own answer.
                return [] if task.is_workflow else await self._answer(task, event)
            case "task_completed" if task.id in self._judged:
                self._judged.remove(task.id)
            case "hook_rejected" if not event.call_id:
                return await self._answer(task, event)
            case "message_added" if event.source == "correction":
                return await self._answer(task, event)
            case "task_failed" if event.error.code == "invalid_output":
                return await self._answer(task, event)
            case "task_completed":
                return await self._answer(task, event)
        return []

    async def _workflow(self, task: TaskState) -> list[Point]:
        """The function is run against all of its record at once, which also shows the tool of each step."""
        view = view_of(self._board, task)._replace(restrictions=Restrictions())
        setup = self._setups[task.id] = await set_up(self._team, view, {})
        dry_run = DryRun(setup, self._events, self._content)
        ending = self._endings[task.id] = await dry_run.outcome()
        self._step_tools |= dry_run.tools
        same = "makes the recorded steps"
        now = ending if ending and ending.startswith("has changed") else same
        return [Point(f"the workflow '{task.agent}'", same, now)]

    def _tool(self, task: TaskState, state: CallState) -> Tool | None:
        return self._step_tools.get(state.call.id) or self._setups[task.id].tools.get(state.call.name)

    async def _opening(self, task: TaskState, event: ev.StoredEvent) -> list[Point]:
        # After a handoff only the system prompt is built anew.
        team, later = self._team, [each for each in self._openings[task.id] if each.seq > event.seq]
        said = later[: 1 if self._conversations[task.id].messages else 2]
        recorded = self._board.toolsets[event.fingerprint] if event.type == "tools_chosen" else ()
        sources = (item for agent in team.agents.values() for item in agent.tools if isinstance(item, ToolSource))
        sourced = {source: RecordedTool.offered_by(source, recorded) for source in sources}
        was_small_model = bool(said) and small_models.NOTES[0] in said[0].text
        # Today's policy alone judges the calls, as it would in a new run.
        view = view_of(self._board, task)._replace(restrictions=Restrictions())
        setup = await set_up(team, view, sourced, was_small_model)
        verdict = await hooks.consult(setup, TaskCreated) if not (view.from_lead or view.is_handed_over) else None
        today = _outcome(verdict) if verdict and verdict.type == "hook_rejected" else "starts"
        if today != "starts" or event.type != "tools_chosen":
            return [Point("the task's start", _outcome(event), today)]

        # A tool that today's policy bars shows at its calls, which says more than its absence would.
        names = {tool.name for tool in recorded}
        kept = [tool for name, tool in setup.definitions.items() if name in names or name not in setup.barred]
        # A prompt names the teammates, and one may have joined between the task's start and the prompt's building.
        for known in range(self._members_at_start[task.id], len(self._members) + 1):
            then = view._replace(members=self._members[:known], tools=tuple(kept))
            setup = self._setups[task.id] = await set_up(team, then, sourced, was_small_model)
            says = await opening_messages(setup, InMemoryToolkitContentStore(), said[0].briefings if said else ())
            pairs = zip(("the system prompt", "the first message"), said, says, strict=False)
            points = [Point(name, old.text, new.text) for name, old, new in pairs]
            if all(point.recorded == point.today for point in points):
                break
        return _tool_points(recorded, kept) + points

    async def _call(self, task: TaskState, call_id: str, event: ev.StoredEvent) -> list[Point]:
        """A call is judged once, where the record first shows what became of it."""
        if call_id in self._judged or (event.type == "tool_call_finished" and event.status == "cancelled"):
            return []
        if task.is_workflow and call_id not in self._step_tools:
            return []  # It is one of the workflow's own, or a failed try that a later one has replaced.
        self._judged.add(call_id)
        setup, state = self._setups[task.id], task.calls[call_id]._replace(hooks_passed=frozenset())
        checked, _ = await tool_call.check(
            setup, state, tool := self._tool(task, state), tool_call.lacks_plan(task, setup)
        )
        passed = checked if isinstance(checked, ToolResult) else checked.passed
        step = calls.step_on(self._board, state, passed)
        if isinstance(step, ToolResult):
            today = f"{step.status}: {self._team.redactor.text(step.text)}"
        else:
            assert tool is not None
            failed = event.type == "tool_call_finished" and event.status == "failed"
            if failed and (type(tool).prepare is not Tool.prepare or isinstance(tool, RecordedTool)):
                return []  # The tool itself turned it down, which is a recorded result.
            today = f"waits for a decision ({step.kind})" if isinstance(step, calls.Ask) else "runs"
        return [Point(f"the call {call_id} to '{state.call.name}'", _outcome(event), today)]

    def _went_unreviewed(self, task: TaskState, event: ev.ToolCallFinished) -> bool:
        """Whether hooks would have seen this result, had the team had any."""
        has_run = task.calls[event.call_id].intent and event.status not in ("cancelled", "unknown")
        return bool(has_run) and not self._had_hooks and event.tool != "final_answer"

    async def _review(self, task: TaskState, event: ev.ToolCallFinished, recorded: str) -> list[Point]:
        setup = self._setups[task.id]
        call = tool_call.as_validated(setup, state := task.calls[event.call_id], self._tool(task, state))
        result = ToolResult(text=event.text, images=event.images, status=event.status)
        today = (await hooks.consult(setup, AfterToolCall, call.id, call=call, result=result)).feedback
        before, after = (f"withheld: {feedback}" if feedback else "passed on" for feedback in (recorded, today))
        return [Point(f"the result of {call.id} to '{call.name}'", before, after)]

    async def _answer(self, task: TaskState, event: ev.StoredEvent) -> list[Point]:
        setup, kind = self._setups[task.id], self._setups[task.id].agent.output
        match verdict := replies.judge_answer(self._conversations[task.id], kind, setup.offered, setup.is_small_model):
            case replies.Correction():
                today = f"sent back: {prompts.NOTE.format(text=verdict.text)}"
            case replies.Unusable():
                today = f"fails: {verdict.why}"
            case _:
                # Other tasks race with an answer, so the record says whether the agent was about to go idle.
                asked = (getattr(each, "point", "") for each in (self._last[task.id], event))
                goes_idle = "TeammateIdle" in asked if self._had_hooks else tasks.goes_idle(self._board, task)
                said = await hooks.consult(setup, TaskCompleted, output=setup.agent.load(verdict))
                verdict = Output(said.value) if said.replaced else verdict
                if said.type == "hook_passed" and goes_idle:
                    said = await hooks.consult(setup, TeammateIdle)
                today = f"accepted: {as_text(verdict.value)}" if said.type == "hook_passed" else _outcome(said)
        return [Point("the answer", _outcome(event), self._team.redactor.text(today))]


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
        case "hook_passed":
            return f"accepted: {as_text(event.value)}"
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
