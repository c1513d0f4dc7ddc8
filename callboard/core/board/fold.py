"""The board as a fold over a run's events."""

import heapq
from collections import deque
from itertools import takewhile

from callboard.core.board import budget, untrusted
from callboard.core.board.budget import Meter
from callboard.core.board.state import ENDED, Board, CallState, MailState, RequestState, Round, TaskState
from callboard.core.values import call_digest
from callboard.messages import events as ev
from callboard.messages.chat import Usage
from callboard.messages.tasks import Failure, TaskStatus, Wait

_QUIET = frozenset({"tools_declared", "memory_changed", "mail_sent", "topic_joined", "topic_left"})
"""Events of a run that, by themselves, call for neither a claim nor a stop."""


def fold(board: Board, event: ev.StoredEvent) -> None:
    board.seq, board.time, board.now = event.seq, event.time, event.time
    if task := board.tasks.get(event.task_id):
        _fold_task(board, task, event)
    elif event.type == "task_created":
        _create(board, event)
    else:
        _fold_run(board, event)


def _fold_run(board: Board, event: ev.StoredEvent) -> None:
    board.needs_scheduling |= event.type not in _QUIET
    match event.type:
        case "run_started" | "run_resumed":
            if event.type == "run_started":
                board.start, board.restrictions = event, event.restrictions
                board.untrusted.add(event.untrusted, event.seq)
                if event.key is not None:
                    board.round = board.keyed_rounds[event.key] = Round(1, event.goal)
            board.account = event.account or board.account
            board.driver, board.pooled = event.driver, event.driver is None
            board.stop = board.exhausted = board.round.last = None
            board.meter.limits = board.meter.limits | event.limits
        case "run_continued":
            board.round = Round(event.seq, event.message)
            board.shut_down.clear()
            if event.key is not None:
                board.keyed_rounds[event.key] = board.round
        case "restrictions_changed":
            board.restrictions = event.restrictions
        case "clock_stepped":
            _step_clock(board, event.seconds)
        case "run_suspended":
            board.driver = None
        case "budget_exceeded":
            board.exhausted = event.message
        case "run_stopped":
            board.stop, board.driver = event, None
            if board.ended:
                unanswered = takewhile(lambda each: each.last is None, reversed(board.keyed_rounds.values()))
                for each in (*unanswered, board.round):
                    each.last = each.last or event.seq
        case "teammate_spawned":
            board.teammates[event.name] = event
        case "teammate_shutdown":
            board.shut_down.add(event.name)
        case "tools_declared":
            board.toolsets[event.fingerprint] = event.tools
        case "memory_changed" if event.value is None:
            board.memory.pop(event.key, None)
        case "memory_changed":
            board.memory[event.key] = event.value
        case "signal_sent":
            _signal(board, event)
        case "topic_joined":
            board.topics[event.topic][event.member] = None
        case "topic_left":
            board.topics[event.topic].pop(event.member, None)
        case "mail_sent":
            _post(board, event)
        case "mail_relayed":
            board.unrelayed.pop(event.id, None)


def _fold_task(board: Board, task: TaskState, event: ev.StoredEvent) -> None:
    match event.type:
        case "model_call_started":
            task.reservation = event
            task.turns += 1
            budget.reserve(task.meters, event.tokens, event.usd, event.time)
        case "model_replied":
            _charge(board, task, event.usage)
            task.losses, task.compaction_due, task.busy_since = 0, False, None
            task.failures.batch += 1
            for call in event.message.tool_calls:
                task.calls[call.id] = CallState(call, event.message.truncated, made_at=event.seq)
        case "step_started":
            task.calls[event.call.id] = CallState(event.call, first_try=event.first_try, made_at=event.seq)
        case "signal_taken":
            board.signals[event.name].popleft()
            if not board.signals[event.name]:
                del board.signals[event.name]
        case "continued_as_new":
            board.successor = event
        case "handed_over":
            _hand_over(board, task, event.to)
        case "tool_call_started":
            state = task.calls[event.call_id]
            for meter in task.meters:
                meter.tool_calls += state.intent is None
                meter.last_seen = event.time
            task.calls[event.call_id] = state._replace(intent=event, doubt=None)
        case "tool_call_waiting":
            task.calls[event.call_id] = task.calls[event.call_id]._replace(wait=event.wait)
        case "tool_call_finished":
            _finish_call(board, task, event)
        case "hook_passed" | "hook_rejected":
            _hook_verdict(task, event)
        case "model_call_failed":
            task.turns -= not event.billed
            task.busy_since = min(task.busy_since or event.time, event.time) if event.busy else None
            _charge(board, task, event.usage, event.billed)
        case "compacted":
            task.compaction_due = False
            _charge(board, task, event.usage)
        case "compaction_requested":
            task.compaction_due = True
        case "tools_chosen":
            task.tools = event.fingerprint
        case "mail_sent":
            _post(board, event)
        case "mail_screened":
            changes = {"text": event.text, "screened_by": event.by} | ({"attachments": ()} if event.rejected else {})
            task.inbox = [mail.model_copy(update=changes) if mail.id == event.id else mail for mail in task.inbox]
        case "mail_delivered":
            task.inbox = [mail for mail in task.inbox if mail.id not in event.ids]
            for mail_id in event.ids:
                board.mail[mail_id].read_by.append(event.agent)
        case "outputs_delivered":
            for other in event.tasks:
                task.unreported.pop(other, None)
        case "request_opened":
            _set_request(board, task, RequestState(event.request, event.attendant))
        case "request_parked":
            _set_request(board, task, board.requests[event.request_id]._replace(attendant=None))
        case "request_decided":
            _set_request(board, task, board.open_requests[event.request_id]._replace(decision=event.decision))
            if any(wait.request == event.request_id for wait in task.waits):
                _move(board, task, "pending")
        case "worktree_opening" | "worktree_opened" | "worktree_merging" | "worktree_merged" | "worktree_removed":
            task.worktree = event
        case "plan_approved":
            task.plan_approved = True
        case "task_started":
            _start(board, task, event)
        case "task_released":
            task.errors += event.reason == "error"
            task.losses += event.reason == "lost"
            if event.reason == "crashed":
                task.crashes = (*task.crashes[-9:], event.time)
            for state in [state for state in task.calls.values() if event.maybe_running and state.intent]:
                task.calls[state.call.id] = state._replace(maybe_running=True)
            _move(board, task, "pending", lost=event.reason == "lost")
        case "task_waiting":
            _wait(board, task, event)
        case "task_woken":
            _move(board, task, "pending")
        case "task_completed":
            task.completion = event
            _end(board, task, "completed", None)
        case "task_failed":
            _end(board, task, "failed", event.error)
        case "task_cancelled":
            _end(board, task, "cancelled", event.error)
        case "task_skipped":
            _end(board, task, "skipped", event.error)
        case "task_reopened":
            _reopen(board, task, event)


def _create(board: Board, event: ev.TaskCreated) -> None:
    creator = board.tasks[event.creator] if event.creator else None
    given, parent = event.task, creator if event.kind == "subagent" else None
    meters = [Meter(f"task '{given.id}'"), *(parent.meters if parent else [board.meter])]
    number = len(board.tasks) + 1
    task = TaskState(
        given.id, given, event.kind, number, creator, parent, event.preset, meters, given.assignee, event.time, event
    )
    board.tasks[task.id] = task
    board.unfinished += 1
    board.subagents += event.kind == "subagent"
    if creator:
        creator.unreported[task.id] = None
    for name in given.depends_on:
        if (other := board.tasks[name]).status != "completed":
            other.dependants.append(task)
            task.blockers += 1
    _move(board, task, "pending")


def _start(board: Board, task: TaskState, event: ev.TaskStarted) -> None:
    task.agent, task.worker, task.epoch = event.agent, event.worker, event.epoch
    task.first_seq, task.lease_seq = task.first_seq or event.seq, event.seq
    task.meters[0].limits = event.limits | task.raised_limits
    _move(board, task, "running")
    board.running[task.id] = task
    board.load[event.agent] += 1
    for meter in task.meters:
        meter.start_clock(event.time)
    if task.kind != "subagent":
        board.conversations[event.agent][task.id] = task
        task.inbox = sorted([*task.inbox, *board.held.pop(event.agent, ())], key=lambda mail: mail.seq)


def _hand_over(board: Board, task: TaskState, to: str) -> None:
    board.conversations[task.agent or ""].pop(task.id, None)
    task.agent, task.tools, task.plan_approved = to, None, False
    task.handoffs += 1
    _move(board, task, "pending")


def _signal(board: Board, event: ev.SignalSent) -> None:
    board.signals.setdefault(event.name, deque()).append(event)
    if event.key is not None:
        board.signal_keys.add(event.key)
    for task in [task for task in board.waiting.values() if any(wait.signal == event.name for wait in task.waits)]:
        _move(board, task, "pending")


def _reopen(board: Board, task: TaskState, event: ev.TaskReopened) -> None:
    board.unfinished += 1
    task.error, task.crashes, task.busy_since = None, (), None
    task.errors = task.losses = task.turns = task.rejections = 0
    task.failures.streaks.clear()
    task.meters[0].restart()
    task.raised_limits |= {name: value for name, value in event.limits.items() if name in task.meters[0].limits}
    if event.anew:
        task.created, task.task = event.anew, event.anew.task
    if event.follow_up:
        # A new request: neither the old plan's approval nor its loose ends carry over.
        task.plan_approved, task.handoffs = False, 0
        task.unreported = {name: None for name in task.unreported if board.tasks[name].status not in ENDED}
    if task.creator:
        task.creator.unreported[task.id] = None
    _move(board, task, "pending")


def _wait(board: Board, task: TaskState, event: ev.TaskWaiting) -> None:
    if any(board.is_met(wait, task) for wait in event.waits):
        return _move(board, task, "pending")
    _move(board, task, "waiting")
    board.waiting[task.id] = task
    task.waits = event.waits
    task.awaited = [{name for name in wait.tasks if board.tasks[name].status not in ENDED} for wait in event.waits]
    for wait, names in zip(task.waits, task.awaited, strict=True):
        for name in names:
            board.watchers[name][task.id] = task
        if wait.until is not None:
            heapq.heappush(board.alarms, (wait.until, task.id, task.epoch))
    return None


def _end(board: Board, task: TaskState, status: TaskStatus, error: Failure | None) -> None:
    _move(board, task, status)
    task.error, task.calls = error, {}
    board.unfinished -= 1
    if task.agent and task.kind != "subagent":
        board.conversations[task.agent].pop(task.id, None)
        board.held[task.agent] += task.inbox
        task.inbox = []
    if status == "completed":
        for dependant in task.dependants:
            dependant.blockers -= 1
            if not dependant.blockers and dependant.status == "pending":
                _move(board, dependant, "pending")
        task.dependants = []
    for watcher in board.watchers.pop(task.id, {}).values():
        for names in watcher.awaited:
            if task.id in names:
                names.remove(task.id)
                if not names:
                    _move(board, watcher, "pending")
                    break


def _move(board: Board, task: TaskState, status: TaskStatus, lost: bool = False) -> None:
    """Leave the present status, with all that goes with it, for another."""
    board.needs_scheduling = True
    if board.running.pop(task.id, None):
        _charge(board, task, None)
        task.worker = None
        board.load[task.agent or ""] -= 1
        for meter in task.meters:
            meter.stop_clock(board.now, lost)
    board.waiting.pop(task.id, None)
    board.ready.discard(task.id)
    task.status, task.since, task.waits, task.awaited = status, board.now, (), []
    if status == "pending" and not task.blockers:
        board.ready.add(task.id)
        heapq.heappush(board.queues[board.queue_of(task)], (-task.task.priority, task.number, task.id))
    if board.stop and not board.ended:
        board.stop = None


def _charge(board: Board, task: TaskState, usage: Usage | None, billed: bool = True) -> None:
    if (held := task.reservation) is None:
        return
    task.reservation = None
    budget.charge(task.meters, held.tokens, held.usd, usage, billed)
    if usage is not None and held.tokens and (size := usage.total_tokens) > board.largest_call.get(held.model, -1):
        board.largest_call[held.model] = size


def _finish_call(board: Board, task: TaskState, event: ev.ToolCallFinished) -> None:
    state = task.calls[event.call_id]
    task.losses = 0
    if state.intent and (state.intent.untrusted or untrusted.NOTE in event.notes):
        board.untrusted.add([state.intent.untrusted, *event.notes.get(untrusted.NOTE, ())], event.seq)
    asked = [each.request.id for each in (state.approval, state.doubt) if each]
    for request_id in (*asked, state.wait and state.wait.request):
        if request_id and board.open_requests.pop(request_id, None):
            board.needs_scheduling = True
    if event.status == "unknown":
        if state.intent and state.intent.operations != ("read",) and not state.intent.idempotent:
            board.unknown |= {call_digest(state.call), state.intent.digest}
    elif board.unknown and event.status == "completed":
        board.unknown -= {call_digest(state.call), state.intent.digest if state.intent else ""}
    if event.review:
        task.calls[event.call_id] = state._replace(result=event)
    else:
        _close_call(task, event, state.rejected)


def _hook_verdict(task: TaskState, event: ev.HookDecided) -> None:
    rejected = event.type == "hook_rejected"
    if (state := task.calls.get(event.call_id)) is None:
        task.rejections += rejected
    elif state.result:
        _close_call(task, state.result, rejected)
    elif rejected:
        task.calls[event.call_id] = state._replace(rejected=True)
    else:
        task.calls[event.call_id] = state._replace(hooks_passed=state.hooks_passed | {event.point})


def _close_call(task: TaskState, result: ev.ToolCallFinished, rejected: bool) -> None:
    del task.calls[result.call_id]
    task.failures.count(result, rejected)
    if not rejected:
        task.notes.update(result.notes)


def _set_request(board: Board, task: TaskState, state: RequestState) -> None:
    request = state.request
    board.requests[request.id] = board.open_requests[request.id] = state
    if state.decision:
        del board.open_requests[request.id]
    if request.kind == "in_doubt":
        task.calls[request.call_id] = task.calls[request.call_id]._replace(doubt=state)
    elif request.kind == "approval":
        call = task.calls[request.call_id]._replace(approval=state)
        # The hooks have not seen edited arguments.
        task.calls[request.call_id] = call if call.edited is None else call._replace(hooks_passed=frozenset())
    board.needs_scheduling = True


def _step_clock(board: Board, seconds: float) -> None:
    """Time budgets do not count the step, and no sleep ends later than its whole length from now."""

    def bounded(wait: Wait) -> Wait:
        if wait.until is None or wait.seconds is None:
            return wait
        return wait.model_copy(update={"until": min(wait.until, board.now + wait.seconds)})

    board.meter.shift_clock(seconds)
    for task in board.tasks.values():
        task.meters[0].shift_clock(seconds)
        task.since, task.crashes = min(task.since, board.now), tuple(when + seconds for when in task.crashes)
        task.calls = {name: s._replace(wait=s.wait and bounded(s.wait)) for name, s in task.calls.items()}
        task.waits = tuple(map(bounded, task.waits))
        for until in [wait.until for wait in task.waits if wait.until is not None]:
            heapq.heappush(board.alarms, (until, task.id, task.epoch))


def _post(board: Board, mail: ev.MailSent) -> None:
    readers = [board.tasks[name] for name in mail.tasks]
    board.untrusted.add(mail.untrusted, mail.seq)
    board.mail[mail.id] = MailState([*(task.agent or task.id for task in readers), *mail.held_for])
    if mail.key is not None:
        board.mail_keys[mail.sender, mail.key] = mail.id
    if mail.to == "pool" and mail.task_id:
        board.unrelayed[mail.id] = mail
        board.needs_scheduling = True
    for agent in mail.held_for:
        board.held[agent].append(mail)
    for task in readers:
        task.inbox.append(mail)
        if any(wait.mail for wait in task.waits):
            _move(board, task, "pending")
