"""Starting, continuing, cancelling and reporting on a whole run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from callboard.core.board import schedule, tasks
from callboard.core.board.mail import HOST
from callboard.core.board.state import ENDED, GOAL, Board, Events, TaskState
from callboard.core.values import digest, duplicate
from callboard.errors import Refusal, RunBusy, RunConflict
from callboard.messages import events as ev
from callboard.messages.base import unchecked
from callboard.messages.results import RunResult, RunSummary, TaskResult
from callboard.messages.tasks import Failure, Limits, Task

_task, _summary = unchecked(Task), unchecked(RunSummary)
_of_run, _of_task = unchecked(RunResult), unchecked(TaskResult)


@dataclass(slots=True, eq=False, repr=False)
class Order:
    """What a caller wants of a run, whether or not it exists yet."""

    team: str
    agents: tuple[str, ...]
    goal: str | None = None
    plan: Sequence[Task] | None = None
    metadata: dict[str, Any] | None = None
    team_limits: Limits = field(default_factory=dict)
    limits: Limits = field(default_factory=dict)
    packs: dict[str, str] = field(default_factory=dict)
    launch: dict[str, Any] = field(default_factory=dict)
    message: str | None = None
    key: str | None = None
    resume: bool = False
    """Go on even if the run has ended with tasks unfinished."""
    retry_failed: bool = False
    accept_changes: bool = False

    @property
    def continues(self) -> bool:
        """Whether it makes sense only for a run that exists."""
        return self.message is not None or (self.goal is None and self.plan is None)

    @property
    def plan_digest(self) -> str | None:
        if self.plan is None:
            return None
        return digest([task.model_dump(mode="json", exclude_defaults=True) for task in self.plan])


def begin(board: Board, order: Order, driver: str | None, nonce: str) -> Events:
    plan = tasks.check_plan(board, order.agents, order.plan) if order.plan else []
    yield ev.RunStarted(
        team=order.team,
        agents=order.agents,
        goal=order.goal,
        plan=order.plan_digest,
        metadata=order.metadata or {},
        limits=order.team_limits | order.limits,
        packs=order.packs,
        launch=order.launch,
        nonce=nonce,
        driver=driver,
    )
    if order.goal is not None:
        yield from tasks.create(board, _goal(order.goal, order.agents[0]), "goal")
    for task in plan:
        yield from tasks.create(board, task, creator=GOAL if order.goal is not None else None)


def check_same(board: Board, order: Order) -> None:
    start = board.start
    given = order.goal is not None or order.plan is not None
    keyed = board.keyed_rounds.get(order.key or "")
    differences = {
        f"belongs to the team '{start.team}'": order.team != start.team,
        f"has other agents ({', '.join(start.agents)})": given and set(order.agents) != set(start.agents),
        "has another goal": given and order.goal != start.goal,
        "has another plan": given and order.plan_digest != start.plan,
        "has other metadata": order.metadata is not None and order.metadata != start.metadata,
        f"has used the key '{order.key}' for another message": keyed and keyed.message != order.message,
    }
    for what, differs in differences.items():
        if differs:
            raise RunConflict(f"Run '{board.run_id}' exists and {what}. Use another id, or give the same.")


def to_reopen(board: Board, order: Order) -> list[TaskState]:
    """The ended tasks that an order gives another go, in the order of their creation."""
    chosen: dict[str, TaskState] = {}
    for task in board.tasks.values() if order.retry_failed or (_goes_on(board, order) and order.limits) else ():
        if task.status == "failed" and task.error and task.kind != "subagent":
            if order.retry_failed or task.error.code == "budget_exceeded":
                chosen[task.id] = task
        elif task.status == "skipped":
            blocked = (name for name in task.task.depends_on if board.tasks[name].status != "completed")
            if all(name in chosen for name in blocked):
                chosen[task.id] = task
    goal = board.tasks.get(GOAL)
    if goal and goal.status in ENDED and (chosen or is_follow_up(board, order)):
        chosen[GOAL] = goal
    return list(chosen.values())


def is_follow_up(board: Board, order: Order) -> bool:
    return order.message is not None and order.key not in board.keyed_rounds


def is_answered(board: Board, order: Order) -> bool:
    """Whether the journal already holds the result that the order asks for."""
    if order.message is not None:
        return not is_follow_up(board, order) and board.keyed_rounds[order.key or ""].last is not None
    return board.ended and not (_goes_on(board, order) and (board.unfinished or to_reopen(board, order)))


def carry_on(board: Board, order: Order, driver: str | None, gone: Mapping[str, bool]) -> Events:
    """Take up a run that exists. A submitted run stays with its pool, which a driver merely joins."""
    check_same(board, order)
    if is_answered(board, order):
        return
    if board.driver not in (None, driver, *gone):
        raise RunBusy(
            f"Run '{board.run_id}' is being driven by another live process ({board.driver}). "
            "Wait for it, watch it or cancel it."
        )
    yield from schedule.reap(board, gone)
    reopened = to_reopen(board, order)
    if (follow_up := order.message if is_follow_up(board, order) else None) is not None:
        yield ev.RunContinued(message=follow_up, key=order.key)
    driver = None if board.pooled else driver
    news = order.limits if _changes_budget(board, order) else {}
    if board.stop or news or (board.driver, board.pooled) != (driver, driver is None):
        yield ev.RunResumed(driver=driver, limits=news)
    if follow_up is not None:
        mail_id = f"m{len(board.mail) + 1}"
        if GOAL in board.tasks:
            yield ev.MailSent(id=mail_id, sender=HOST, to=GOAL, text=follow_up, tasks=(GOAL,))
        else:
            done = [task.id for task in board.tasks.values() if task.status == "completed" and not task.creator]
            if stalled := tuple(task.id for task in board.waiting.values() if any(wait.mail for wait in task.waits)):
                yield ev.MailSent(id=mail_id, sender=HOST, to="run", text=follow_up, tasks=stalled)
            yield from tasks.create(board, _goal(follow_up, board.start.agents[0], done), "goal")
    for task in reopened:
        limits = order.limits if task.error and task.error.code == "budget_exceeded" else {}
        yield ev.TaskReopened(task_id=task.id, follow_up=follow_up is not None and task.id == GOAL, limits=limits)


def add(board: Board, plan: Sequence[Task]) -> Events:
    if board.ended:
        raise RunConflict(f"Run '{board.run_id}' has ended. Start another, or send it a follow-up.")
    for task in tasks.check_plan(board, board.members, plan):
        yield from tasks.create(board, task)


def cancel(board: Board, target: str | None, reason: str) -> Events:
    """Cancel the run, or one agent's or one task's work. Their owners' leases end here."""
    if target is None:
        if board.unfinished or not board.ended:
            # Last first, so that no task is skipped for the sake of another.
            for task in reversed(list(board.tasks.values())):
                yield from tasks.cancel(board, task, reason)
            yield ev.RunStopped(status="cancelled", error=Failure(code="cancelled", message=reason))
        return
    chosen = [task for task in board.tasks.values() if task.agent == target]
    if target in board.tasks and target not in board.members:
        chosen = [board.tasks[target]]
    if not chosen and target not in board.members:
        raise Refusal(f"Run '{board.run_id}' has no agent or task '{target}'. Its agents: {', '.join(board.members)}.")
    if any(task.kind == "goal" and task.status not in ENDED for task in chosen):
        yield from cancel(board, None, reason)
    elif target in board.members and target not in board.shut_down and not board.ended:
        yield ev.TeammateShutdown(name=target)
        if board.shut_down.issuperset(board.hands):
            chosen += [task for task in board.tasks.values() if task.agent is None]
    for task in chosen:
        yield from tasks.cancel(board, task, reason)


def result(board: Board) -> RunResult:
    """Outputs are as stored: plain JSON."""
    results = {task.id: _task_result(board, task) for task in board.tasks.values()}
    return _of_run(
        id=board.run_id,
        team=board.start.team,
        status=board.status,
        output=results[answering(results)].output,
        error=board.stop.error if board.stop else None,
        usage=board.meter.usage(),
        waiting=[state.request for state in board.open_requests.values()],
        tasks=results,
        metadata=duplicate(board.start.metadata),
        memory=duplicate(board.memory),
        seq=board.seq,
    )


def answering(results: Mapping[str, TaskResult]) -> str:
    """The task whose output is the run's: the lead's, or else the last of the plan."""
    return (
        GOAL if GOAL in results else next(task.id for task in reversed(list(results.values())) if task.kind == "task")
    )


def summary(board: Board) -> RunSummary:
    first = next(iter(board.tasks.values()), None)
    return _summary(
        id=board.run_id,
        team=board.start.team,
        title=first.task.title[:200] if first else "",
        status=board.status,
        pooled=board.pooled,
        metadata=duplicate(board.start.metadata),
        created=board.start.time,
        changed=board.now,
    )


def _changes_budget(board: Board, order: Order) -> bool:
    return any(board.meter.limits.get(name, -1) != value for name, value in order.limits.items())


def _goes_on(board: Board, order: Order) -> bool:
    return order.resume or _changes_budget(board, order)


def _task_result(board: Board, task: TaskState) -> TaskResult:
    return _of_task(
        id=task.id,
        title=task.task.title,
        kind=task.kind,
        status="pending" if board.exhausted and task.status == "waiting" else task.status,
        agent=task.agent,
        parent=task.creator.id if task.creator else None,
        output=duplicate(task.output) if task.status == "completed" else None,
        error=task.error,
        usage=task.meters[0].usage(),
        worker=task.worker,
        since=task.since,
    )


def _goal(text: str, lead: str, inputs: Sequence[str] = ()) -> Task:
    title = text.strip().partition("\n")[0][:80]
    return _task(id=GOAL, title=title, description=text, assignee=lead, depends_on=list(inputs), metadata={})
