"""Asking a team's hooks. This happens outside any transaction, and the caller records what they said."""

import copy
from contextvars import Context
from functools import partial
from typing import Any, cast

from callboard import threads
from callboard.actors.isolation import Overdue, run_isolated
from callboard.actors.task.setup import TaskSetup
from callboard.core.ports.hooks import Continue, Hook, HookEvent, Reject
from callboard.errors import describe
from callboard.log import warn_of
from callboard.messages import events as ev

LONGEST_FEEDBACK = 8000


async def consult(
    setup: TaskSetup, kind: type[HookEvent], call_id: str = "", variables: Context | None = None, **fields: Any
) -> ev.HookDecided:
    """The first rejection, or a pass."""
    view = setup.view
    about: dict[str, Any] = {"task_id": view.id, "point": cast(ev.HookPoint, kind.__name__), "call_id": call_id}
    for hook in setup.team.hooks:
        # Each hook gets copies: it can veto a call, but not alter it behind the policy's back.
        given = {"task": setup.assignment} | copy.deepcopy(fields)
        event = kind(**given, run_id=view.run_id, agent=view.agent, metadata=setup.assignment.metadata)
        if (feedback := await _ask(setup, hook, event, variables)) is not None:
            return ev.HookDecided(
                type="hook_rejected", feedback=setup.team.redactor.text(feedback)[:LONGEST_FEEDBACK], **about
            )
    return ev.HookDecided(type="hook_passed", **about)


async def _ask(setup: TaskSetup, hook: Hook, event: HookEvent, variables: Context | None) -> str | None:
    """A hook that gates and fails, in whatever way, rejects."""
    timeout, gates = getattr(hook, "timeout", Hook.timeout), getattr(hook, "gates", True)
    try:
        verdict = await run_isolated(partial(threads.call, hook.on_event, event), timeout, variables)
        if not gates or verdict is None or isinstance(verdict, Continue):
            return None
        if not isinstance(verdict, Reject):
            raise TypeError(f"it must return Continue(), Reject(feedback) or None, not {verdict!r:.100}")
        return str(verdict.feedback) or "no reason given"
    except Exception as error:
        warn_of("hook failed", error, setup.team.redactor.text, run=event.run_id, agent=event.agent)
        cause = f"no verdict in {timeout:g} s" if isinstance(error, Overdue) else describe(error)
        return f"The hook {type(hook).__name__} failed: {cause}" if gates else None
