"""Which tasks a worker takes of one run, and when the run stops."""

from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from callboard.core.board import requests, tasks
from callboard.core.board.budget import Exceeded, Meter
from callboard.core.board.restrictions import missing_guards
from callboard.core.board.state import GOAL, AgentPath, Board, Events, TaskState
from callboard.messages import events as ev
from callboard.messages.tasks import Failure, Limits, Wait, limits_of

PATIENCE = 300.0
"""Seconds for which a run sits out a timer. A longer one stops it as waiting."""
PATIENCE_WITH_REQUESTS = 5.0
WAIT_FOR_EMPTY_WORKER = 3.0
"""Seconds for which a task on its last attempt waits for a worker that holds nothing else."""
CLOCK_TOLERANCE = 1.0
"""Seconds by which a clock may seem to jump before it counts as having been set."""
Gone = Mapping[str, Literal["dead", "silent"]]
"""Workers by their ids. A silent one may still be running."""


class Claimant(NamedTuple):
    """A worker, as it comes to one run for tasks."""

    worker: str
    roles: Collection[str]
    limits: Mapping[AgentPath, Limits]
    """The budgets of the agents in its code."""
    guards: tuple[str, ...]
    room: int = 0
    """The most tasks of this run that it may hold."""
    holds_others: bool = False
    """It holds tasks of other runs."""
    patience: float = PATIENCE
    answered: Collection[str] | None = None
    """The requests that its approver is done with, or None if it has no approver."""


def schedule(board: Board, me: Claimant) -> Events:
    """Wake the tasks whose time has come, stop those that are out of time, claim some, and see if the run stops."""
    if board.ended or not (board.pooled or board.driver == me.worker):
        return
    yield from requests.expire(board)
    while (alarm := board.next_alarm()) and alarm[0] <= board.now:
        yield ev.TaskWoken(task_id=alarm[1].id)
    if board.stop:
        return
    for task in held_by(board, me.worker):
        if task.status == "running" and (exceeded := _out_of_time(task.meters, board.now)):
            yield from tasks.run_out(board, task, exceeded)
    if board.ready and not board.exhausted and (exceeded := _out_of_time([board.meter], board.now)):
        yield ev.BudgetExceeded(message=f"{exceeded} {exceeded.way_on}")
    yield from _claim(board, me)
    if stop := _stop(board, me):
        yield stop


def stop_if_done(board: Board) -> Events:
    """Lets the commit that ends the last task end the run too, so that nothing comes between the two."""
    if not (board.unfinished or board.unrelayed or board.stop):
        yield _ending(board)


def next_look(board: Board, me: Claimant) -> float | None:
    """When `schedule` may have something to do although no event has come; `board.now` for at once."""
    if board.stop:
        return None
    mine = held_by(board, me.worker)
    times = [meter.deadline(board.now) for task in mine for meter in task.meters]
    times += [state.request.expires_at for state in board.open_requests.values() if state.request.kind != "signal"]
    if alarm := board.next_alarm():
        times.append(alarm[0])
    if _stop(board, me) or board.now < board.time - CLOCK_TOLERANCE:
        times.append(board.now)
    if task := _next_task(board, me, mine):
        times.append(_not_before(board, me, task, mine))
    return min((time for time in times if time is not None), default=None)


def to_approve(board: Board, me: Claimant) -> list[str]:
    """The requests for this worker's approver. A plan is the lead's to review for as long as anything can run."""
    if me.answered is None:
        return []
    idle = not board.running and not board.ready
    return [
        name
        for name, state in board.open_requests.items()
        if state.attendant in (None, me.worker) and (idle or not state.request.for_lead) and name not in me.answered
        if state.request.kind in requests.FOR_PEOPLE
    ]


def reap(board: Board, gone: Gone) -> Events:
    """Take back what these workers hold, so that their tasks can be claimed again."""
    for task in list(board.running.values()):
        if task.worker and task.worker in gone:
            dead = gone[task.worker] == "dead"
            detail = f"Worker {task.worker} {'died' if dead else 'went silent'}."
            yield from tasks.release(board, task, "lost", detail, maybe_running=not dead)
    for state in list(board.open_requests.values()):
        if state.attendant in gone:
            yield ev.RequestParked(task_id=state.request.task_id, request_id=state.request.id)


def suspend(board: Board, worker: str) -> Events:
    """Give up all that a worker holds of the run."""
    for task in held_by(board, worker):
        yield from tasks.hand_back(board, task, "suspended")
    yield from reap(board, {worker: "dead"})
    if board.driver == worker and (board.unfinished or board.unrelayed):
        yield ev.RunSuspended()


def holders(board: Board) -> set[str]:
    workers = [board.driver, *(task.worker for task in board.running.values())]
    return {worker for worker in (*workers, *(r.attendant for r in board.open_requests.values())) if worker}


def held_by(board: Board, worker: str) -> list[TaskState]:
    return [task for task in board.running.values() if task.worker == worker]


def on_last_attempt(task: TaskState) -> bool:
    """Such a task runs alone until it makes progress, so that one that kills workers fails no other."""
    return task.losses >= tasks.ATTEMPTS - 1


def limits_for(board: Board, task: TaskState, agent: str, by_agent: Mapping[AgentPath, Limits]) -> Limits:
    own = {} if task.preset else by_agent.get(board.path_of(task, agent), {})
    return own | limits_of(task.task.budget)


def _claim(board: Board, me: Claimant) -> Events:
    mine = held_by(board, me.worker)
    while (task := _next_task(board, me, mine)) and board.now >= _not_before(board, me, task, mine):
        agent = task.agent or min(_free_agents(board, me), key=board.load.__getitem__)
        limits = limits_for(board, task, agent, me.limits)
        yield ev.TaskStarted(task_id=task.id, agent=agent, worker=me.worker, epoch=task.epoch + 1, limits=limits)
        mine.append(task)


def _next_task(board: Board, me: Claimant, mine: list[TaskState]) -> TaskState | None:
    if len(mine) >= me.room or not board.ready or board.exhausted:
        return None
    if any(map(on_last_attempt, mine)) or missing_guards(board.restrictions, me.guards):
        return None
    queues = [*me.roles, *([None] if _free_agents(board, me) else [])]
    firsts = [task for queue in queues if (task := board.first_ready(queue))]
    return min(firsts, key=lambda task: (-task.task.priority, task.number), default=None)


def _not_before(board: Board, me: Claimant, task: TaskState, mine: list[TaskState]) -> float:
    return task.since + WAIT_FOR_EMPTY_WORKER if on_last_attempt(task) and (mine or me.holds_others) else board.now


def _free_agents(board: Board, me: Claimant) -> list[str]:
    return [member for member in board.assignable if board.role_of(member) in me.roles]


def _out_of_time(meters: list[Meter], now: float) -> Exceeded | None:
    for meter in reversed(meters):
        if (deadline := meter.deadline(now)) is not None and deadline <= now:
            return Exceeded(meter.owner, "seconds", meter.limits["seconds"] or 0)
    return None


def _stop(board: Board, me: Claimant) -> ev.RunStopped | None:
    if board.running or board.unrelayed:
        return None
    if not board.unfinished:
        return _ending(board)
    if board.exhausted:
        return _failed("budget_exceeded", board.exhausted)
    alarm = board.next_alarm()
    if board.ready or any(_is_sat_out(wait, board.now, me) for task in board.waiting.values() for wait in task.waits):
        return None
    if board.open_requests or alarm:
        attended = to_approve(board, me) or any(state.attendant for state in board.open_requests.values())
        return None if attended else ev.RunStopped(status="waiting", wake_at=alarm[0] if alarm else None)
    stuck = [
        f"{task.label} waits for {' or '.join(map(_describe, task.waits))}"
        for task in list(board.waiting.values())[:20]
    ]
    failed = _causes([task for task in board.tasks.values() if task.status == "failed"])
    return _failed("stalled", f"No one can go on: {'; '.join(stuck)}. {failed}".rstrip())


def _is_sat_out(wait: Wait, now: float, me: Claimant) -> bool:
    """A request's deadline is no reason to keep its caller from hearing of it, unless it is upon us."""
    patience = min(me.patience, PATIENCE_WITH_REQUESTS) if wait.request else me.patience
    return wait.until is not None and wait.until <= now + patience


def _ending(board: Board) -> ev.RunStopped:
    if goal := board.tasks.get(GOAL):
        if goal.status == "completed":
            return ev.RunStopped(status="completed")
        return ev.RunStopped(status="cancelled" if goal.status == "cancelled" else "failed", error=goal.error)
    given = [task for task in board.tasks.values() if task.kind == "task"]
    unmet = [task for task in given if task.status != "completed"]
    if not unmet:
        return ev.RunStopped(status="completed")
    return _failed("tasks_failed", f"{len(unmet)} of {len(given)} tasks did not complete. {_causes(unmet)}")


def _causes(unmet: list[TaskState]) -> str:
    return " ".join(f"'{task.id}' {task.status}: {task.error.message}" for task in unmet[:5] if task.error)


def _failed(code: str, message: str) -> ev.RunStopped:
    return ev.RunStopped(status="failed", error=Failure(code=code, message=message))


def _describe(wait: Wait) -> str:
    return f"the end of {', '.join(wait.tasks[:10])}" if wait.tasks else "mail"
