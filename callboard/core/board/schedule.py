"""Which tasks a worker takes, and when a run stops. Decided inside the transaction, on the newest board."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from callboard.core.board import tasks
from callboard.core.board.budget import Exceeded, Meter
from callboard.core.board.state import GOAL, Board, Events, TaskState
from callboard.messages import events as ev
from callboard.messages.tasks import Failure, Limits, Wait, limits_of

PATIENCE = 0.25
"""Seconds for which a worker leaves ready tasks beyond its share to the other workers."""
LONG_PATIENCE = 3.0
"""The same for one that has no time to spare, and for a task that should have a worker to itself."""


@dataclass(slots=True, eq=False, repr=False)
class Claimant:
    """What one worker can take of one run."""

    worker: str
    roles: Collection[str]
    concurrency: int
    limits: Mapping[str, Limits] = field(default_factory=dict)
    """The budgets of the agents in its code, by name."""
    peers: int = 1
    """How many workers serve the run, this one included."""
    busy: bool = False
    """Its process has had little processor time to spare, so more tasks would only slow those that it has."""
    elsewhere: int = 0
    """Tasks that it holds of other runs."""
    wary: bool = False
    """One of those is on its last attempt."""
    declined: float | None = None
    """Since when it has been leaving tasks to the others."""
    asking: Collection[str] = ()
    """Requests that its approver has before it."""
    claiming: bool = True


def schedule(board: Board, me: Claimant) -> Events:
    if board.stop or not (board.pooled or board.driver == me.worker):
        return
    while (alarm := board.next_alarm()) and alarm[0] <= board.now:
        yield ev.TaskWoken(task_id=alarm[1].id)
    for task in held_by(board, me):
        if task.status == "running" and (exceeded := _out_of_time(task.meters, board.now)):
            yield from tasks.run_out(board, task, exceeded)
    if board.ready and not board.exhausted and (exceeded := _out_of_time([board.meter], board.now)):
        yield ev.BudgetExceeded(message=str(exceeded))
    if me.claiming and not board.exhausted:
        yield from _claim(board, me)
    if stop := _stop(board, me):
        yield stop


def next_look(board: Board, me: Claimant) -> float | None:
    """When `schedule` may have something to do although no event has come; `board.now` for at once."""
    if board.stop:
        return None
    mine = held_by(board, me)
    times = [meter.deadline(board.now) for task in mine for meter in task.meters]
    if alarm := board.next_alarm():
        times.append(alarm[0])
    if _stop(board, me):
        times.append(board.now)
    if me.claiming and not board.exhausted and not _is_wary(me, mine) and (task := _next_task(board, me, mine)):
        times.append(_not_before(board, me, task, len(mine)))
    return min((time for time in times if time is not None), default=None)


def reap(board: Board, gone: Mapping[str, bool]) -> Events:
    """Take back what these workers hold. The value is True for one that is known to be dead."""
    for task in list(board.running.values()):
        if task.worker and task.worker in gone:
            dead = gone[task.worker]
            detail = f"Worker {task.worker} {'died' if dead else 'went silent'}."
            yield from tasks.release(board, task, "lost", detail, maybe_running=not dead)
    for state in list(board.open_requests.values()):
        if state.attendant in gone:
            yield ev.RequestParked(task_id=state.request.task_id, request_id=state.request.id)


def holders(board: Board) -> set[str]:
    workers = [board.driver, *(task.worker for task in board.running.values())]
    return {worker for worker in (*workers, *(r.attendant for r in board.open_requests.values())) if worker}


def held_by(board: Board, me: Claimant) -> list[TaskState]:
    return [task for task in board.running.values() if task.worker == me.worker]


def on_last_attempt(task: TaskState) -> bool:
    return task.losses >= tasks.ATTEMPTS - 1


def _is_wary(me: Claimant, mine: list[TaskState]) -> bool:
    """A last attempt runs alone until it makes progress, so that a task that kills workers fails no other."""
    return me.wary or any(map(on_last_attempt, mine))


def _not_before(board: Board, me: Claimant, task: TaskState, held: int) -> float:
    """When this worker may take a task that it has room for."""
    if on_last_attempt(task) and held + me.elsewhere:
        return task.since + LONG_PATIENCE
    # A busy worker takes less as the queue shortens, so that all finish together.
    others = len(board.ready) + (0 if me.busy else len(board.running) - held)
    if held * (me.peers - 1) < others:
        me.declined = None
        return board.now
    me.declined = me.declined or board.now
    return me.declined + (LONG_PATIENCE if me.busy else PATIENCE)


def _claim(board: Board, me: Claimant) -> Events:
    mine = held_by(board, me)
    wary = _is_wary(me, mine)
    while not wary and (task := _next_task(board, me, mine)):
        if board.now < _not_before(board, me, task, len(mine)):
            return
        agent = task.agent or min(_free_agents(board, me), key=board.load.__getitem__)
        limits = me.limits.get(board.role_of(agent), {}) | limits_of(task.task.budget)
        yield ev.TaskStarted(task_id=task.id, agent=agent, worker=me.worker, epoch=task.epoch + 1, limits=limits)
        mine.append(task)
        wary = on_last_attempt(task)
    me.declined = None


def _next_task(board: Board, me: Claimant, mine: list[TaskState]) -> TaskState | None:
    if len(mine) >= me.concurrency or not board.ready:
        return None
    queues = [*me.roles, *([None] if _free_agents(board, me) else [])]
    firsts = [task for queue in queues if (task := board.first_ready(queue))]
    return min(firsts, key=lambda task: (-task.task.priority, task.number), default=None)


def _free_agents(board: Board, me: Claimant) -> list[str]:
    return [member for member in board.hands if board.role_of(member) in me.roles]


def _out_of_time(meters: list[Meter], now: float) -> Exceeded | None:
    for meter in reversed(meters):
        if (deadline := meter.deadline(now)) is not None and deadline <= now:
            return Exceeded(meter, "seconds", meter.limits["seconds"] or 0)
    return None


def _stop(board: Board, me: Claimant) -> ev.RunStopped | None:
    if board.running or board.unrelayed:
        return None
    if not board.unfinished:
        return _ending(board)
    if board.exhausted:
        return _failed("budget_exceeded", f"{board.exhausted} Resume the run with a larger one.")
    if board.ready or board.next_alarm():
        return None
    if board.open_requests:
        attended = any(state.attendant or name in me.asking for name, state in board.open_requests.items())
        return None if attended else ev.RunStopped(status="waiting")
    stuck = [
        f"{task.label} waits for {' or '.join(map(_describe, task.waits))}"
        for task in list(board.waiting.values())[:20]
    ]
    failed = _causes([task for task in board.tasks.values() if task.status == "failed"])
    return _failed("stalled", f"No one can go on: {'; '.join(stuck)}. {failed}".rstrip())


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
