"""Asking a team's hooks. This happens outside any transaction, and the caller records what they said."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextvars import Context
from functools import partial
from typing import Any, NamedTuple, cast

from callboard import threads
from callboard.actors.isolation import Overdue, run_isolated
from callboard.actors.task.setup import TaskSetup
from callboard.actors.team_spec import TeamSpec
from callboard.core.ports.hooks import (
    AfterToolCall,
    Continue,
    Hook,
    HookEvent,
    MessageReceived,
    Reject,
    Replace,
    TaskCompleted,
)
from callboard.core.tools.results import take_result
from callboard.core.workflow.values import value_type
from callboard.errors import describe
from callboard.log import warn_of
from callboard.messages import events as ev
from callboard.messages.chat import Attachment, ToolResult
from callboard.messages.tasks import Task

LONGEST_FEEDBACK = 8000


def _as_message(value: Any) -> str:
    if not (isinstance(value, str) and value.strip()):
        raise TypeError(f"a message can only be replaced by text, not {value!r:.100}")
    return value


REPLACEABLE: Mapping[type[HookEvent], tuple[str, Callable[[Any], Any]]] = {
    MessageReceived: ("text", _as_message),
    AfterToolCall: ("result", take_result),
    TaskCompleted: ("output", lambda value: value),
}
"""The field that `Replace` replaces, and what makes a value fit for it."""


class Said(NamedTuple):
    feedback: str | None = None
    """Of the first rejection."""
    replacement: Replace | None = None


async def consult(
    setup: TaskSetup, kind: type[HookEvent], call_id: str = "", variables: Context | None = None, **fields: Any
) -> ev.HookDecided:
    view, assignment = setup.view, setup.assignment
    about = {"task": assignment, "run_id": view.run_id, "agent": view.agent, "metadata": assignment.metadata}
    feedback, replacement = await ask_all(setup.team, kind, about, fields, variables)
    place: dict[str, Any] = {"task_id": view.id, "point": cast(ev.HookPoint, kind.__name__), "call_id": call_id}
    if feedback is None and replacement:
        try:
            value = setup.team.redactor.value(_as_stored(replacement.value))
            return ev.HookDecided(type="hook_passed", replaced=True, value=value, **place)
        except ValueError as error:
            feedback = f"A hook's replacement cannot be stored as JSON: {error}"
    return ev.HookDecided(type="hook_passed" if feedback is None else "hook_rejected", feedback=feedback or "", **place)


async def screen(
    team: TeamSpec, text: str, attachments: Sequence[Attachment], run_id: str, metadata: Mapping[str, Any]
) -> tuple[str, str | None]:
    """An incoming message as the hooks leave it, and their feedback if they reject it."""
    task = Task(title=text.strip().partition("\n")[0][:80], description=text)
    about = {"task": task, "run_id": run_id, "metadata": metadata}
    feedback, replacement = await ask_all(
        team, MessageReceived, about, {"text": text, "attachments": tuple(attachments)}
    )
    return team.redactor.text(replacement.value) if replacement else text, feedback


async def ask_all(
    team: TeamSpec,
    kind: type[HookEvent],
    about: dict[str, Any],
    fields: dict[str, Any],
    variables: Context | None = None,
) -> Said:
    """A hook that gates and fails, in whatever way, rejects."""
    replacement = None
    for hook in team.hooks:
        # Each hook gets copies: it can veto a call, but not alter it behind the policy's back.
        event = kind(**about | copy.deepcopy(fields))
        timeout, gates = getattr(hook, "timeout", Hook.timeout), getattr(hook, "gates", True)
        try:
            verdict = await run_isolated(partial(threads.call, hook.on_event, event), timeout, variables)
            if not gates or verdict is None or isinstance(verdict, Continue):
                continue
            if isinstance(verdict, Replace) and kind in REPLACEABLE:
                name, fit = REPLACEABLE[kind]
                fields, replacement = fields | {name: fit(verdict.value)}, verdict
                continue
            if not isinstance(verdict, Reject):
                also = ", Replace(value)" * (kind in REPLACEABLE)
                raise TypeError(f"it must return Continue(), Reject(feedback){also} or None, not {verdict!r:.100}")
            feedback = str(verdict.feedback) or "no reason given"
        except Exception as error:
            warn_of("hook failed", error, team.redactor.text, run=event.run_id, agent=event.agent)
            if not gates:
                continue
            cause = f"no verdict in {timeout:g} s" if isinstance(error, Overdue) else describe(error)
            feedback = f"The hook {type(hook).__name__} failed: {cause}"
        return Said(team.redactor.text(feedback)[:LONGEST_FEEDBACK])
    return Said(None, replacement)


def _as_stored(value: Any) -> Any:
    return value.text if isinstance(value, ToolResult) else value_type(Any).dump(value)
