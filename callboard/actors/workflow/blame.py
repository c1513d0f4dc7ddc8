"""Which steps a workflow's failure comes from, and which it made in reaction. Both are noted on the exceptions."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from callboard.messages import events as ev

E = TypeVar("E", bound=BaseException)


def caused_by(error: E, call_id: str) -> E:
    vars(error)["_failed_call"] = call_id
    return error


def along_with(error: E, others: Iterable[BaseException]) -> E:
    """For the failure of a map, which stands for those of all its items."""
    vars(error).setdefault("_other_failures", []).extend(others)
    return error


def note_reaction(call_id: str, inherited: BaseException | None) -> None:
    """If a step is made in an `except` or a `finally`, remember it with the exception."""
    if error := sys.exception() or inherited:
        vars(error).setdefault("_reactions", []).append(call_id)


def blame_for(error: BaseException, task_id: str) -> ev.StepsBlamed:
    """Follows `raise ... from`. An exception that was merely being handled when another came has been dealt with."""
    calls, reactions, pending, seen = [], [], [error], set()
    while pending:
        if id(each := pending.pop()) not in seen:
            seen.add(id(each))
            calls += [vars(each)["_failed_call"]] if "_failed_call" in vars(each) else []
            reactions += vars(each).get("_reactions", ())
            pending += vars(each).get("_other_failures", ())
            pending += each.exceptions if isinstance(each, BaseExceptionGroup) else ()
            # A handler that raises an error of its own, with or without `from`, passes the failure on.
            pending += filter(None, [each.__cause__ or (None if "_failed_call" in vars(each) else each.__context__)])
    return ev.StepsBlamed(task_id=task_id, calls=tuple(calls), reactions=tuple(reactions))
