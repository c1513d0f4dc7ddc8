"""A workflow's own steps, such as a timer. They act on the board alone, so each is a decision.

One is opened in the commit that records it. If it has to wait, it is settled in a later one, once its wait is over.
"""

from collections.abc import Callable
from typing import Any

from callboard.core.board import requests, tasks
from callboard.core.board.state import ENDED, Board, Deciding, Events, TaskState
from callboard.errors import Refusal
from callboard.messages import events as ev
from callboard.messages.chat import ToolCall, ToolResult
from callboard.messages.tasks import Task, Wait
from callboard.text import as_text

PREFIX = "flow."
"""No tool's name has a dot."""
Check = Callable[[Any], Any]
"""Gives an answer as its type's validators leave it, or raises `Refusal`."""


def open_step(
    board: Board, task: TaskState, call: ToolCall, given: Any, earlier: Wait | None, attendant: str | None
) -> Events:
    """`given` is what the step needs beside its arguments. `earlier` is what a failed try of it waited for."""
    arguments = call.arguments
    outcome: ToolResult | Wait = _value(given)
    match call.name.removeprefix(PREFIX):
        case "now":
            outcome = _value(board.now)
        case "sleep":
            outcome = earlier or Wait(until=board.now + arguments["seconds"], seconds=arguments["seconds"])
        case "ask":
            outcome = yield from _ask(board, task, arguments["agent"], arguments["prompt"], earlier)
        case "question":
            text, timeout = arguments["question"], arguments["timeout"]
            outcome = yield from requests.ask(
                board, task, call, "question", text, attendant, timeout, json_schema=given
            )
        case "receive" if arguments["name"] in board.signals:
            outcome = yield from _take_signal(board, task, arguments["name"])
        case "receive":
            wait = yield from requests.ask(board, task, call, "signal", arguments["name"], None, arguments["timeout"])
            outcome = wait.model_copy(update={"signal": arguments["name"]})
        case "continue_as_new":
            first, _, count = board.run_id.rpartition("~")
            next_id = f"{first}~{int(count) + 1}" if first and count.isdecimal() else f"{board.run_id}~2"
            yield ev.ContinuedAsNew(task_id=task.id, next_id=next_id, arguments=arguments)
    yield _as_event(task, call, outcome)


def settle(board: Board, task: TaskState, call_id: str, check: Check | None, attendant: str | None) -> Events:
    """Give a step its result if its wait is over. Another branch may have taken the signal that woke it."""
    call, wait = task.calls[call_id].call, task.calls[call_id].wait
    assert wait is not None
    request, _, decision = board.requests[wait.request] if wait.request else (None, None, None)
    is_late = wait.until is not None and wait.until <= board.now
    outcome: ToolResult | Wait | None = None
    if request and decision:
        outcome = requests.result_of(request, decision)
        try:
            outcome = _value(check(decision.value)) if check and decision.verdict == "answer" else outcome
        except Refusal as problem:
            # Only the workflow has the type's own validators, so the answer was taken without them.
            again, timeout = f"{call.arguments['question']} (The last answer did not fit: {problem})", wait.seconds
            schema = request.json_schema
            outcome = yield from requests.ask(
                board, task, call, "question", again, attendant, timeout, json_schema=schema
            )
    elif wait.signal in board.signals and (wait.until is None or board.signals[wait.signal][0].time <= wait.until):
        outcome = yield from _take_signal(board, task, wait.signal)
    elif wait.signal and is_late:
        outcome = ToolResult(text=f"No signal '{wait.signal}' came in {wait.seconds:g} s.", status="timed_out")
    elif request and is_late:
        yield from requests.expire(board)
        return (yield from settle(board, task, call_id, check, attendant))
    elif wait.tasks and (child := board.tasks[wait.tasks[0]]).status in ENDED:
        yield ev.OutputsDelivered(task_id=task.id, tasks=wait.tasks)
        outcome = _outcome_of(child)
    elif is_late:
        outcome = _value(None)
    if outcome is not None:
        yield _as_event(task, call, outcome)
    return None


def _ask(board: Board, task: TaskState, agent: str, prompt: str, earlier: Wait | None) -> Deciding[Wait]:
    """A second try goes on with the first one's conversation, so that none of its calls is made again."""
    if earlier:
        if board.tasks[earlier.tasks[0]].status != "completed":
            yield ev.TaskReopened(task_id=earlier.tasks[0])
        return earlier
    proposed = Task(title=prompt.strip().partition("\n")[0][:80], description=prompt, assignee=agent)
    [child] = tasks.check_plan(board, [agent], [proposed])
    yield from tasks.create(board, child, creator=task.id)
    return Wait(tasks=(child.id,))


def _take_signal(board: Board, task: TaskState, name: str) -> Deciding[ToolResult]:
    value = board.signals[name][0].value
    yield ev.SignalTaken(task_id=task.id, name=name)
    return _value(value)


def _outcome_of(child: TaskState) -> ToolResult:
    if child.status == "completed":
        return _value(child.output)
    assert child.error is not None
    text = f"The task '{child.id}' of {child.agent} {child.status}: {child.error.message}"
    return ToolResult(text=text, status="cancelled" if child.status == "cancelled" else "failed")


def _value(value: Any) -> ToolResult:
    return ToolResult(text=as_text(value), is_json=not isinstance(value, str))


def _as_event(task: TaskState, call: ToolCall, outcome: ToolResult | Wait) -> ev.StoredEvent:
    if isinstance(outcome, Wait):
        return ev.ToolCallWaiting(task_id=task.id, call_id=call.id, wait=outcome)
    return ev.ToolCallFinished(task_id=task.id, call_id=call.id, tool=call.name, **outcome.model_dump())
