"""Starting, continuing and cancelling a whole run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from callboard.core.board import restrictions, schedule, tasks
from callboard.core.board.mail import HOST
from callboard.core.board.state import ENDED, GOAL, Board, Deciding, Events, TaskState
from callboard.core.values import digest
from callboard.errors import Refusal, RunBusy, RunConflict
from callboard.messages import events as ev
from callboard.messages.tasks import Failure, Limits, Restrictions, SecretFingerprint, Task


@dataclass(frozen=True, slots=True)
class RunRequest:
    """What a caller wants of a run, whether or not it exists yet."""

    team: str
    agents: tuple[str, ...]
    restrictions: Restrictions
    secrets: tuple[SecretFingerprint, ...] = ()
    goal: str | None = None
    plan: Sequence[Task] | None = None
    metadata: dict[str, Any] | None = None
    team_limits: Limits = field(default_factory=dict)
    limits: Limits = field(default_factory=dict)
    packs: dict[str, str] = field(default_factory=dict)
    launch: dict[str, Any] = field(default_factory=dict)
    priority: int = 0
    concurrency_key: str | None = None
    message: str | None = None
    key: str | None = None
    resume: bool = False
    """Go on even if the run has ended with tasks unfinished."""
    retry_failed: bool = False
    accept_changes: bool = False
    replace_policy: bool = False

    @property
    def continues(self) -> bool:
        """Whether it makes sense only for a run that exists."""
        return self.message is not None or (self.goal is None and self.plan is None)

    @property
    def plan_digest(self) -> str | None:
        if self.plan is None:
            return None
        return digest([task.model_dump(mode="json", exclude_defaults=True) for task in self.plan])


def begin(board: Board, request: RunRequest, driver: str | None, nonce: str) -> Events:
    plan = tasks.check_plan(board, request.agents, request.plan) if request.plan else []
    yield ev.RunStarted(
        team=request.team,
        agents=request.agents,
        goal=request.goal,
        plan=request.plan_digest,
        metadata=request.metadata or {},
        limits=request.team_limits | request.limits,
        packs=request.packs,
        launch=request.launch,
        nonce=nonce,
        driver=driver,
        restrictions=request.restrictions,
        secrets=request.secrets,
        priority=request.priority,
        concurrency_key=request.concurrency_key,
    )
    if request.goal is not None:
        yield from tasks.create(board, _goal(request.goal, request.agents[0]), "goal")
    for task in plan:
        yield from tasks.create(board, task, creator=GOAL if request.goal is not None else None)


def check_same(board: Board, request: RunRequest) -> None:
    start = board.start
    given = request.goal is not None or request.plan is not None
    keyed = board.keyed_rounds.get(request.key or "")
    differences = {
        f"belongs to the team '{start.team}'": request.team != start.team,
        f"has other agents ({', '.join(start.agents)})": given and set(request.agents) != set(start.agents),
        "has another goal": given and request.goal != start.goal,
        "has another plan": given and request.plan_digest != start.plan,
        "has other metadata": request.metadata is not None and request.metadata != start.metadata,
        f"has used the key '{request.key}' for another message": keyed and keyed.message != request.message,
    }
    for what, differs in differences.items():
        if differs:
            raise RunConflict(f"Run '{board.run_id}' exists and {what}. Use another id, or give the same.")


def to_reopen(board: Board, request: RunRequest) -> list[TaskState]:
    """The ended tasks that a request gives another go, in the order of their creation."""
    chosen: dict[str, TaskState] = {}
    for task in board.tasks.values() if request.retry_failed or (_goes_on(board, request) and request.limits) else ():
        if task.status == "failed" and task.error and task.kind != "subagent":
            if request.retry_failed or task.error.code == "budget_exceeded":
                chosen[task.id] = task
        elif task.status == "skipped":
            blocked = (name for name in task.task.depends_on if board.tasks[name].status != "completed")
            if all(name in chosen for name in blocked):
                chosen[task.id] = task
    goal = board.tasks.get(GOAL)
    if goal and goal.status in ENDED and (chosen or is_follow_up(board, request)):
        chosen[GOAL] = goal
    return list(chosen.values())


def is_follow_up(board: Board, request: RunRequest) -> bool:
    return request.message is not None and request.key not in board.keyed_rounds


def is_answered(board: Board, request: RunRequest) -> bool:
    """Whether the journal already holds the result that the request asks for."""
    if request.message is not None:
        return not is_follow_up(board, request) and board.keyed_rounds[request.key or ""].last is not None
    return board.ended and not (_goes_on(board, request) and (board.unfinished or to_reopen(board, request)))


def carry_on(board: Board, request: RunRequest, driver: str | None, gone: Mapping[str, bool]) -> Events:
    """Take up a run that exists. A submitted run stays with its pool, which a driver merely joins."""
    check_same(board, request)
    if is_answered(board, request):
        return
    if board.driver not in (None, driver, *gone):
        raise RunBusy(
            f"Run '{board.run_id}' is being driven by another live process ({board.driver}). "
            "Wait for it, watch it or cancel it."
        )
    rules = restrictions_after(board, request)
    if driver and (missing := restrictions.missing_guards(rules, request.restrictions.guards)):
        raise RunConflict(
            f"Run '{board.run_id}' was started with {' and '.join(missing)}, which this team lacks. "
            "Restore the code, or resume with accept_changes=True (--accept-changes)."
        )
    yield from schedule.reap(board, gone)
    reopened = to_reopen(board, request)
    if (follow_up := request.message if is_follow_up(board, request) else None) is not None:
        yield ev.RunContinued(message=follow_up, key=request.key)
    driver = None if board.pooled else driver
    news = request.limits if _changes_budget(board, request) else {}
    if board.stop or news or (board.driver, board.pooled) != (driver, driver is None):
        yield ev.RunResumed(driver=driver, limits=news)
    if rules != board.restrictions:
        yield ev.RestrictionsChanged(restrictions=rules)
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
        limits = request.limits if task.error and task.error.code == "budget_exceeded" else {}
        yield ev.TaskReopened(task_id=task.id, follow_up=follow_up is not None and task.id == GOAL, limits=limits)


def restrictions_after(board: Board, request: RunRequest) -> Restrictions:
    """A request adds its team's to the run's. Only one that says so takes any away."""
    kept = Restrictions(
        policies=() if request.replace_policy else board.restrictions.policies,
        guards=() if request.accept_changes else board.restrictions.guards,
    )
    return restrictions.combine(kept, request.restrictions)


def add(board: Board, plan: Sequence[Task]) -> Deciding[list[str]]:
    if board.ended:
        raise RunConflict(f"Run '{board.run_id}' has ended. Start another, or send it a follow-up.")
    for task in (checked := tasks.check_plan(board, board.members, plan)):
        yield from tasks.create(board, task)
    return [task.id for task in checked]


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
        if board.shut_down.issuperset(board.assignable):
            chosen += [task for task in board.tasks.values() if task.agent is None]
    for task in chosen:
        yield from tasks.cancel(board, task, reason)


def _changes_budget(board: Board, request: RunRequest) -> bool:
    return any(board.meter.limits.get(name, -1) != value for name, value in request.limits.items())


def _goes_on(board: Board, request: RunRequest) -> bool:
    return request.resume or _changes_budget(board, request)


def _goal(text: str, lead: str, inputs: Sequence[str] = ()) -> Task:
    title = text.strip().partition("\n")[0][:80]
    return Task(id=GOAL, title=title, description=text, assignee=lead, depends_on=list(inputs))
