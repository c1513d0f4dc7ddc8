"""Starting, continuing and cancelling a whole run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from callboard.core.board import requests, restrictions, schedule, tasks
from callboard.core.board.mail import HOST
from callboard.core.board.state import ENDED, GOAL, Board, Deciding, Events, TaskState
from callboard.core.values import digest
from callboard.errors import Refusal, RunBusy, RunConflict
from callboard.messages import events as ev
from callboard.messages.chat import Attachment, ChatMessage
from callboard.messages.tasks import Account, Failure, Limits, Restrictions, SecretFingerprint, Task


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
    workflow: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    account: Account | None = None
    team_account: Account | None = None
    memory_scope: str | None = None
    attachments: tuple[Attachment, ...] = ()
    contents: tuple[bytes, ...] = ()
    """The attachments' bytes."""
    history: tuple[ChatMessage, ...] = ()
    screened_by: tuple[str, ...] = ()
    message: str | None = None
    opens: bool = False
    """The message is the goal if the run does not exist yet."""
    supersede: bool = False
    by: str = "the user"
    key: str | None = None
    resume: bool = False
    """Go on even if the run has ended with tasks unfinished."""
    retry_failed: bool = False
    accept_changes: bool = False
    replace_policy: bool = False

    @property
    def continues(self) -> bool:
        """Whether it makes sense only for a run that exists."""
        return not self.opens and (self.message is not None or not self.names_work)

    @property
    def names_work(self) -> bool:
        return self.goal is not None or self.plan is not None or self.workflow is not None

    @property
    def plan_digest(self) -> str | None:
        if self.plan is None:
            return None
        return digest([task.model_dump(mode="json", exclude_defaults=True) for task in self.plan])


def begin(board: Board, request: RunRequest, driver: str | None, nonce: str) -> Events:
    plan = tasks.check_plan(board, request.agents, request.plan) if request.plan else []
    goal = request.message if request.opens else request.goal
    yield ev.RunStarted(
        team=request.team,
        agents=request.agents,
        goal=goal,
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
        workflow=request.workflow,
        arguments=request.arguments,
        key=request.key if request.opens else None,
        account=request.account or request.team_account,
        memory_scope=request.memory_scope,
    )
    if request.workflow is not None:
        yield from tasks.create(board, _goal(request.workflow, request.workflow), "goal", arguments=request.arguments)
    elif goal is not None:
        first = _goal(goal, request.agents[0])
        yield from tasks.create(board, first, "goal", attachments=request.attachments, history=request.history)
    for task in plan:
        yield from tasks.create(board, task, creator=GOAL if goal is not None else None)


def begin_successor(board: Board, start: ev.RunStarted, signals: Sequence[ev.SignalSent]) -> Events:
    """The run in which a workflow goes on. It has no driver yet, unless it belongs to a pool like the one before."""
    if board.seq:
        return
    assert start.workflow is not None
    yield start
    yield from tasks.create(board, _goal(start.workflow, start.workflow), "goal", arguments=start.arguments)
    yield from (ev.SignalSent(name=each.name, value=each.value, key=each.key) for each in signals)
    if not board.pooled:
        yield ev.RunSuspended()


def successor_start(board: Board, nonce: str) -> tuple[ev.RunStarted, list[ev.SignalSent]]:
    """What `begin_successor` needs of the run that ends. The budget starts afresh."""
    assert board.successor is not None
    kept = board.start.model_dump(exclude=set(ev.Event.model_fields), exclude_defaults=True)
    news: dict[str, Any] = {
        "arguments": board.successor.arguments,
        "limits": board.meter.limits,
        "account": board.account,
    }
    news["untrusted"] = board.untrusted.sources
    start = ev.RunStarted.model_validate(kept | news | {"nonce": nonce, "restrictions": board.restrictions})
    return start, sorted((each for named in board.signals.values() for each in named), key=lambda each: each.seq)


def check_same(board: Board, request: RunRequest) -> None:
    start, given = board.start, request.names_work
    keyed = board.keyed_rounds.get(request.key or "")
    differences = {
        f"belongs to the team '{start.team}'": request.team != start.team,
        f"has other agents ({', '.join(start.agents)})": given and set(request.agents) != set(start.agents),
        "has another goal": given and request.goal != start.goal,
        "has another workflow": given and request.workflow != start.workflow,
        "has other arguments": given and request.arguments != start.arguments,
        "is a workflow, which takes signals and no messages": start.workflow and request.message is not None,
        "has another memory scope": request.memory_scope not in (None, start.memory_scope),
        "has another concurrency key": request.concurrency_key not in (None, start.concurrency_key),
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
        # A workflow decides for itself which of its steps to try again.
        if task.status == "failed" and task.error and task.kind != "subagent" and not task.is_step:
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
        if is_follow_up(board, request) or (asked := board.keyed_rounds[request.key or ""]).last is None:
            return False
        wants_more = asked is board.round and (request.retry_failed or _changes_budget(board, request))
        return not (wants_more and (board.unfinished or to_reopen(board, request)))
    return board.ended and not (_goes_on(board, request) and (board.unfinished or to_reopen(board, request)))


def carry_on(board: Board, request: RunRequest, driver: str | None, gone: schedule.Gone) -> Events:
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
    account = request.account if request.account != board.account else None
    if board.stop or news or account or (board.driver, board.pooled) != (driver, driver is None):
        yield ev.RunResumed(driver=driver, limits=news, account=account)
    if rules != board.restrictions:
        yield ev.RestrictionsChanged(restrictions=rules)
    if follow_up is not None:
        yield from _follow_up(board, request, follow_up)
    for task in reopened:
        limits = request.limits if task.error and task.error.code == "budget_exceeded" else {}
        is_asked = follow_up is not None and task.id == GOAL
        anew = _goal_anew(task, request) if is_asked and _was_turned_down(task) else None
        yield ev.TaskReopened(task_id=task.id, follow_up=is_asked, limits=limits, anew=anew)
    for task in board.tasks.values() if request.accept_changes else ():
        if task.is_workflow and task.status not in ENDED:
            yield ev.ChangesAccepted(task_id=task.id)


def _follow_up(board: Board, request: RunRequest, text: str) -> Events:
    if request.supersede:
        yield from requests.withdraw(board, request.by)
    mail = partial(ev.MailSent, id=f"m{len(board.mail) + 1}", sender=HOST, text=text, screened_by=request.screened_by)
    if GOAL not in board.tasks:
        done = [task.id for task in board.tasks.values() if task.status == "completed" and not task.creator]
        if stalled := tuple(task.id for task in board.waiting.values() if any(wait.mail for wait in task.waits)):
            yield mail(to="run", tasks=stalled)
        yield from tasks.create(
            board, _goal(text, board.start.agents[0], done), "goal", attachments=request.attachments
        )
    elif not _was_turned_down(board.tasks[GOAL]):
        yield mail(to=GOAL, tasks=(GOAL,), attachments=request.attachments)


def _was_turned_down(goal: TaskState) -> bool:
    return goal.error is not None and goal.error.code == "hook_rejected" and not goal.meters[0].usage().turns


def _goal_anew(goal: TaskState, request: RunRequest) -> ev.TaskCreated:
    """The next message is the goal, or else the hook would be asked about the first one for ever."""
    task = _goal(request.message or "", goal.agent or "", goal.task.depends_on)
    return ev.TaskCreated(task=task, kind="goal", attachments=request.attachments, history=goal.created.history)


def restrictions_after(board: Board, request: RunRequest) -> Restrictions:
    """A request adds its team's to the run's. Only one that says so takes any away."""
    kept = Restrictions(policies=board.restrictions.policies) if request.accept_changes else board.restrictions
    kept = kept.model_copy(update={"policies": ()}) if request.replace_policy else kept
    return restrictions.combine(kept, request.restrictions).model_copy(update={"granted": board.restrictions.granted})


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
    if request.account not in (None, board.account):
        return True
    return any(board.meter.limits.get(name, -1) != value for name, value in request.limits.items())


def _goes_on(board: Board, request: RunRequest) -> bool:
    return request.resume or _changes_budget(board, request)


def _goal(text: str, lead: str, inputs: Sequence[str] = ()) -> Task:
    title = text.strip().partition("\n")[0][:80]
    return Task(id=GOAL, title=title, description=text, assignee=lead, depends_on=list(inputs))
