"""Tools that act on the board. They are decisions, so their change commits together with their result."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from callboard.core.board import mail, requests, tasks
from callboard.core.board.state import ENDED, GOAL, Board, Events, TaskState
from callboard.core.conversation.state import HANDOFF
from callboard.core.tools.context import ToolContext
from callboard.core.tools.output import Output, OutputType
from callboard.core.tools.signature import Signature, TypedTool
from callboard.core.workflow.spec import Workflow
from callboard.errors import Refusal, RunConflict
from callboard.messages import events as ev
from callboard.messages.chat import ToolCall, ToolResult
from callboard.messages.effects import ToolDefinition
from callboard.messages.tasks import Decision, Task, Wait
from callboard.text import as_text, clip, nearest

DEEPEST = 3
MOST_SUBAGENTS = 100
MOST_TEAMMATES = 100
LONGEST_VALUE = 16 * 1024
MOST_KEYS = 1000
LONGEST_SLEEP = 30 * 24 * 3600
TEXT = {"type": "string"}
REVIEW_PLAN = "I need your approval. Call plan_review with request_id {request}. My plan:\n{plan}"
Offset = Annotated[int, Field(ge=0)]

MOST_HANDOFFS = 8


class Noted(NamedTuple):
    """A result with notes, which take effect only if the hooks let the result through."""

    text: str
    notes: dict[str, Any]


Outcome = Generator[ev.StoredEvent, None, str | Noted | Wait]


@dataclass(frozen=True)
class Caller:
    """A call of a board tool, and the settings that it is made under."""

    board: Board
    task: TaskState
    call: ToolCall
    attendant: str | None
    lead_reviews: bool
    pool_mail: bool
    review: bool
    """Whether hooks must see a result before the model does."""


class BoardTool(TypedTool):
    built_in = True

    @property
    def delegates(self) -> bool:
        """Whether it sets others to work under rules of their own, which an agent that may only read must not do."""
        return self.definition.name in DELEGATING

    def __init__(self, function: Callable[..., Outcome], name: str = "", description: str = "") -> None:
        self.function = function
        self.signature = Signature(function, name or function.__name__, skip=1)
        self.definition = ToolDefinition(
            name=name or function.__name__,
            description=description or self.signature.description,
            parameters=self.signature.schema if name else _terse(self.signature.schema),
            effects="read",
        )

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> Any:
        raise Refusal(f"'{self.definition.name}' works only inside a run.")

    def decide(self, caller: Caller, arguments: dict[str, Any]) -> Events:
        ids: dict[str, Any] = {"task_id": caller.task.id, "call_id": caller.call.id}
        name = caller.call.name
        review = caller.review and name != "final_answer"  # An answer meets the hooks as `TaskCompleted`.
        try:
            outcome = yield from self.function(caller, **arguments)
        except (Refusal, RunConflict) as refusal:
            yield ev.ToolCallFinished(**ids, tool=name, status="failed", text=str(refusal), review=review)
            return
        if caller.task.status in ENDED:
            return
        if isinstance(outcome, Wait):
            yield ev.ToolCallWaiting(**ids, wait=outcome)
        else:
            text, notes = outcome if isinstance(outcome, Noted) else (outcome, {})
            yield ev.ToolCallFinished(**ids, tool=name, text=clip(text, LONGEST_VALUE), notes=notes, review=review)


class AnswerTool(BoardTool):
    def __init__(self, output: OutputType) -> None:
        self._output = output
        self.function = _final_answer
        self.definition = ToolDefinition(
            name="final_answer",
            description="Give the task's result. This ends the task.",
            parameters=output.parameters,
            effects="read",
        )

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            return {"output": self._output.from_arguments(arguments)}
        except Refusal as problem:
            raise Refusal(f"The answer does not fit: {problem} Call again in the form {self._output.form}") from None


class WorkflowTool(BoardTool):
    """A workflow as a tool of an agent. It runs as a task of its own, and the call waits for its result."""

    delegates = True

    def __init__(self, workflow: Workflow[..., Any]) -> None:
        self._workflow = workflow
        self.function, self.signature = self._start, workflow.signature
        self.definition = ToolDefinition(
            name=workflow.name, description=self.signature.description, parameters=self.signature.schema, effects="read"
        )

    def _start(self, caller: Caller, /, **arguments: Any) -> Outcome:
        name = self._workflow.name
        return _spawn(caller, name, name, background=False, arguments=self._workflow.dump(arguments))


class HandoffTool(BoardTool):
    delegates = True

    def __init__(self, names: Sequence[str]) -> None:
        def handoff(caller: Caller, to: str) -> Outcome:
            """Hand this conversation over to another agent, who then talks with the user in your place."""
            yield from ()
            if to not in names:
                raise Refusal(f"You cannot hand over to '{to}'. Choose from: {', '.join(names)}.")
            if caller.task.handoffs >= MOST_HANDOFFS:
                message = f"The conversation was handed over {MOST_HANDOFFS} times without an answer."
                yield from tasks.fail(caller.board, caller.task, "handoff_loop", message)
            return Noted(f"Handed over to {to}.", {HANDOFF: to})

        super().__init__(handoff)
        self.definition.parameters["properties"]["to"]["enum"] = list(names)


def agent_tool(name: str, description: str) -> BoardTool:
    """An agent as a tool of another."""

    def delegate(caller: Caller, task: str, background: bool = False) -> Outcome:
        return _spawn(caller, name, task, background)

    return BoardTool(delegate, name, f"{description} It sees only the task that you give it.".strip())


def wake_result(board: Board, task: TaskState, wait: Wait) -> tuple[ToolResult, tuple[str, ...]] | None:
    """If a call's wait is over: its result, and the tasks whose endings that reports."""
    if not board.is_met(wait, task):
        return None
    if wait.request:
        request, _, decision = board.requests[wait.request]
        return (requests.result_of(request, decision), ()) if decision else None
    ended = tuple(name for name in wait.tasks if board.tasks[name].status in ENDED)
    if not wait.mail and (child := board.tasks[wait.tasks[0]]).status == "completed":
        return ToolResult(text=as_text(child.output)), ended
    parts = [report(board, ended)]
    if left := [name for name in wait.tasks if board.tasks[name].status not in ENDED]:
        parts.append(f"Not ended yet: {', '.join(left[:50])}.")
    if task.inbox:
        parts.append("You have mail; it follows.")
    elif not ended:
        parts.append("The time is up and no mail came.")
    return ToolResult(text="\n\n".join(filter(None, parts)), status="completed" if wait.mail else "failed"), ended


def report(board: Board, names: Iterable[str]) -> str:
    return "\n\n".join(
        f"Task '{task.id}' ({task.task.title}) {task.status}:\n"
        + (task.error.message if task.error else as_text(task.output))
        for task in (board.tasks[name] for name in names)
    )


def proposed_task(arguments: dict[str, Any]) -> Task:
    return Task(**{name: value for name, value in arguments.items() if value})


def task_create(
    caller: Caller,
    title: Annotated[str, Field(min_length=1)],
    description: str = "",
    assignee: str = "",
    depends_on: tuple[str, ...] = (),
    priority: Annotated[int, Field(ge=-1000, le=1000)] = 0,
    id: Annotated[str, Field(max_length=200)] = "",
) -> Outcome:
    """Give a task to a teammate (any free one, without assignee). It gets the outputs of depends_on."""
    fields = {"title": title, "description": description, "assignee": assignee, "depends_on": depends_on}
    proposed = proposed_task(fields | {"priority": priority, "id": id})
    [task] = tasks.check_plan(caller.board, caller.board.members, [proposed])
    yield from tasks.create(caller.board, task, creator=caller.task.id)
    return f"Created task '{task.id}'."


def task_list(caller: Caller, offset: Offset = 0) -> Outcome:
    """List the tasks and their status. A long list says at which offset it goes on."""
    yield from ()
    listed = [task for task in caller.board.tasks.values() if task.kind == "task"]
    lines = [f"{task.id}: {task.status}, {task.agent or 'unassigned'}, {task.task.title[:80]}" for task in listed]
    return _page(lines, offset) if lines else "There are no tasks."


def task_wait(caller: Caller, ids: tuple[str, ...] = ()) -> Outcome:
    """Wait for tasks to end (all of yours, without ids) and get their outputs."""
    yield from ()
    names = tuple(_other_task(caller, name).id for name in dict.fromkeys(ids)) or tuple(caller.task.unreported)
    return Wait(tasks=names, mail=True) if names else "You have no tasks to wait for."


def task_cancel(caller: Caller, id: str) -> Outcome:
    """Cancel a task."""
    task = _other_task(caller, id)
    yield from tasks.cancel(caller.board, task, f"Cancelled by {caller.task.agent}.")
    yield ev.OutputsDelivered(task_id=caller.task.id, tasks=(id,) if task.status == "cancelled" else ())
    return f"Task '{id}' is {task.status}."


def teammate_spawn(
    caller: Caller, name: Annotated[str, Field(pattern=r"^[\w-]{1,64}$")], role: str, instructions: str
) -> Outcome:
    """Add a teammate. If role is a teammate's name it gets that one's tools, otherwise yours."""
    board = caller.board
    if name in (*board.members, *mail.EVERYONE, mail.HOST):
        raise Refusal(f"The name '{name}' is taken. Choose another.")
    if len(board.teammates) >= MOST_TEAMMATES:
        raise Refusal(f"A run can spawn {MOST_TEAMMATES} teammates at most. Give the work to those you have.")
    like = board.role_of(role if role in board.members else caller.task.agent or "")
    yield ev.TeammateSpawned(name=name, role=role, instructions=instructions, like=like)
    return f"{name} has joined. Give it work with task_create."


def subagent_run(
    caller: Caller, task: str, kind: Literal["explore", "plan", "general"] = "general", background: bool = False
) -> Outcome:
    """Hand a task to a helper that sees nothing else. explore and plan can only read."""
    return _spawn(caller, kind, task, background, preset=True)


def mail_send(caller: Caller, to: str, text: str, key: str = "") -> Outcome:
    """Send mail to a teammate, a #topic or "run" (everyone). Mail with a key that you used before is not sent again."""
    board = caller.board
    if to == "pool" and not caller.pool_mail:
        raise Refusal("This team may not write to other runs. Use 'run' to reach everyone in this one.")
    before = len(board.mail)
    mail_id = yield from mail.send(board, to, text, key or None, caller.task)
    if len(board.mail) == before:
        return "That key was used before, so nothing was sent."
    idle = [name for name in board.mail[mail_id].recipients if board.held.get(name)]
    return f"Sent. {', '.join(idle)} has no task now and will read it with the next." if idle else "Sent."


def mail_wait(caller: Caller, seconds: Annotated[float, Field(ge=0, le=LONGEST_SLEEP)] = 0, task: str = "") -> Outcome:
    """Sleep until mail comes, the seconds pass or the task ends."""
    yield from ()
    names = (_other_task(caller, task).id,) if task else ()
    return Wait(mail=True, tasks=names, until=caller.board.now + seconds if seconds else None, seconds=seconds or None)


def mail_topic(caller: Caller, topic: str, leave: bool = False) -> Outcome:
    """Join a #topic to get its mail, or leave it."""
    yield from mail.subscribe(caller.board, caller.task.agent or "", topic, not leave)
    return "Left." if leave else "Joined."


def team_memory(caller: Caller, key: str = "", value: str | None = None, offset: Offset = 0) -> Outcome:
    """The team's shared notes. Give key and value to store (empty to delete), key to read, and neither to list keys."""
    if value is None:
        return look_up(caller.board.memory, key, offset)
    yield from remember(caller.board, key, value or None)
    return "Stored." if value else "Deleted."


def look_up(memory: Mapping[str, Any], key: str, offset: int) -> str:
    if key and key not in memory:
        return f"Nothing is stored under '{key}'. The nearest keys: {nearest(key, memory)}."
    return as_text(memory[key]) if key else _page(list(memory), offset) if memory else "Nothing is stored."


def plan_submit(caller: Caller, plan: Annotated[str, Field(min_length=1, max_length=32_000)]) -> Outcome:
    """Submit your plan and wait for its approval."""
    board, lead = caller.board, caller.board.tasks.get(GOAL)
    lead = lead if lead and lead is not caller.task and not lead.is_workflow else None
    reachable = lead and lead.status not in ENDED and len(lead.inbox) < mail.MOST_UNREAD
    for_lead = bool(caller.lead_reviews and reachable)
    attendant = None if for_lead else caller.attendant
    yield ev.PlanSubmitted(task_id=caller.task.id, text=plan)
    shown = {"arguments": {"plan": plan}, "preview": plan, "for_lead": for_lead}
    wait = yield from requests.ask(
        board, caller.task, caller.call, "plan", "a plan needs approval", attendant, None, **shown
    )
    if for_lead:
        yield from mail.send(board, GOAL, REVIEW_PLAN.format(request=wait.request, plan=plan), origin=caller.task)
    return wait


def ask_user(caller: Caller, question: Annotated[str, Field(min_length=1, max_length=32_000)]) -> Outcome:
    """Ask the user something that you cannot find out yourself, and wait for the answer."""
    board, call = caller.board, caller.call
    return (yield from requests.ask(board, caller.task, call, "question", question, caller.attendant, json_schema=TEXT))


def plan_review(caller: Caller, request_id: str, approve: bool, feedback: str = "") -> Outcome:
    """Approve or reject a teammate's plan."""
    state = caller.board.requests.get(request_id)
    if state is None or not state.request.for_lead:
        mine = [name for name, other in caller.board.open_requests.items() if other.request.for_lead]
        raise Refusal(f"'{request_id}' is not a plan for you to review. Those that are: {', '.join(mine) or 'none'}.")
    decision = Decision(verdict="approve" if approve else "deny", text=feedback, by=caller.task.agent)
    yield from requests.decide(caller.board, request_id, decision)
    return "Approved." if approve else "Rejected."


def remember(board: Board, key: str, value: Any) -> Events:
    check_note(board.memory, key, value)
    yield ev.MemoryChanged(key=key, value=value)


def check_note(memory: Mapping[str, Any], key: str, value: Any) -> None:
    if not key or len(key) > 200 or len(as_text(value)) > LONGEST_VALUE:
        raise Refusal(f"A key has 1 to 200 characters, and a value {LONGEST_VALUE:,} at most.")
    if value is not None and key not in memory and len(memory) >= MOST_KEYS:
        raise Refusal(f"The shared memory holds {MOST_KEYS:,} keys at most. Delete one first.")


GROUPS: dict[str, tuple[Callable[..., Outcome], ...]] = {
    "tasks": (task_create, task_wait, task_list, task_cancel),
    "spawn": (teammate_spawn,),
    "mail": (mail_send, mail_wait, mail_topic),
    "memory": (team_memory,),
    "subagents": (subagent_run,),
    "wait": (task_wait,),
    "plan": (plan_submit,),
    "review": (plan_review,),
    "ask": (ask_user,),
}
DELEGATING = frozenset({"task_create", "task_cancel", "teammate_spawn", "plan_review"})


@cache
def board_tool(function: Callable[..., Outcome]) -> BoardTool:
    return BoardTool(function)


def _terse(schema: dict[str, Any]) -> dict[str, Any]:
    """Without what tells a model nothing, since a schema is paid for on every turn."""
    fields = {
        name: {key: value for key, value in field.items() if key != "default" or value}
        for name, field in schema["properties"].items()
    }
    return {key: value for key, value in schema.items() if key != "additionalProperties"} | {"properties": fields}


def _page(lines: list[str], offset: int) -> str:
    shown, room = list[str](), LONGEST_VALUE - 100
    for line in lines[offset:]:
        if (room := room - len(line) - 1) < 0:
            shown.append(f"[{len(lines):,} in all. For more, call again with offset={offset + len(shown)}.]")
            break
        shown.append(line)
    return "\n".join(shown) or f"There are only {len(lines):,}."


def _final_answer(caller: Caller, output: Output) -> Outcome:
    yield ev.AnswerGiven(task_id=caller.task.id, output=output.value, given=output.given)
    return "Recorded."


def _spawn(caller: Caller, agent: str, text: str, background: bool, **fields: Any) -> Outcome:
    board = caller.board
    if len(caller.task.meters) - 1 > DEEPEST:
        raise Refusal(f"Subagents go {DEEPEST} deep at most. Do this yourself.")
    if board.subagents >= MOST_SUBAGENTS:
        raise Refusal(f"A run can have {MOST_SUBAGENTS} subagents at most. Do this yourself.")
    if not text.strip():
        raise Refusal("The task is empty. Say what the helper should do.")
    proposed = Task(title=text.strip().partition("\n")[0][:80], description=text, assignee=agent)
    [task] = tasks.check_plan(board, [agent], [proposed], prefix="s")
    yield from tasks.create(board, task, "subagent", caller.task.id, **fields)
    return f"Started as task '{task.id}'. Get its output with task_wait." if background else Wait(tasks=(task.id,))


def _other_task(caller: Caller, name: str) -> TaskState:
    task = caller.board.tasks.get(name)
    if task is None or task is caller.task or task.kind == "goal":
        others = (other for other in caller.board.tasks if other not in (caller.task.id, GOAL))
        raise Refusal(f"There is no other task '{name}'. The nearest: {nearest(name, others)}.")
    return task
