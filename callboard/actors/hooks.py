"""Asking a team's hooks, outside any transaction, and recording what they say."""

import copy
from typing import Any, cast

import anyio

from callboard import threads
from callboard.actors.actor import is_cancellation
from callboard.actors.lease import Lease
from callboard.core.ports.hooks import Continue, Hook, HookEvent, Reject
from callboard.errors import describe
from callboard.log import warn
from callboard.messages import events as ev
from callboard.messages.tasks import Task


async def consult(
    lease: Lease, kind: type[HookEvent], call_id: str = "", task: Task | None = None, **fields: Any
) -> str | None:
    """The first rejection's feedback, or None. A recorded pass is not asked for again.

    A rejection is only noted here: the caller notes its consequence at once, so the two commit together.
    """
    point = cast(ev.HookPoint, kind.__name__)
    if not lease.cast.hooks or (point, call_id) in lease.conversation.passed:
        return None
    assignment = lease.part.assignment
    # Hooks get copies: they can veto a call, but not alter it behind the policy's back.
    fields = copy.deepcopy(fields)
    event = kind(task or assignment, **fields, run_id=lease.run.id, agent=lease.agent, metadata=assignment.metadata)
    for hook in lease.cast.hooks:
        if (feedback := await _ask(hook, event)) is not None:
            feedback = lease.cast.redactor.text(feedback[:8000])
            ids: dict[str, Any] = {"task_id": lease.task_id, "point": point, "call_id": call_id}
            lease.note(ev.HookDecided(type="hook_rejected", feedback=feedback, **ids))
            return feedback
    lease.note(ev.HookDecided(type="hook_passed", task_id=lease.task_id, point=point, call_id=call_id))
    return None


async def _ask(hook: Hook, event: HookEvent) -> str | None:
    timeout, gates = getattr(hook, "timeout", Hook.timeout), getattr(hook, "gates", True)
    try:
        with anyio.move_on_after(timeout) as deadline:
            verdict = await threads.call(hook.on_event, event)
        if deadline.cancelled_caught:
            raise TimeoutError(f"no verdict in {timeout:g} s")
        if not gates or verdict is None or isinstance(verdict, Continue):
            return None
        if not isinstance(verdict, Reject):
            raise TypeError(f"it must return Continue(), Reject(feedback) or None, not {verdict!r:.100}")
        return str(verdict.feedback) or "no reason given"
    except BaseException as error:
        if is_cancellation(error):
            raise
        problem = f"The hook {type(hook).__name__} failed: {describe(error)}"
        if gates:
            return problem
        warn("hook failed", error=problem, run=event.run_id, agent=event.agent)
        return None
