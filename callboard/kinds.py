"""The type of each option by its name, so that a wrong one is refused where it is given."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

from callboard.errors import ConfigurationError

_KINDS: dict[str, tuple[Any, str]] = {
    name: (kind, words)
    for kind, words, names in (
        (str | None, "text", "name description by only url"),
        (str | Callable, "text or a function", "instructions"),
        (str | os.PathLike, "a path", "root"),
        (str | os.PathLike | None, "a path", "work_dir source_root cwd"),
        (Sequence | os.PathLike | None, "a path or a list of words", "command"),
        (Mapping | None, "a dict", "metadata env headers"),
        (Callable | None, "a function", "approver deps_for on_ready reconcile"),
        (int, "a whole number", "concurrency slots"),
        (int | None, "a whole number", "priority"),
        (Real, "a number of seconds", "lease grace patience parse_timeout"),
        (Real | None, "a number of seconds", "timeout"),
        (Real, "a number of days", "older_than_days"),
        (Real | None, "a number of days", "keep_days"),
        # Text such as "no" would count as true.
        (int | None, "True or False", "pool_mail subagents can_ask worktree network allow_private trusted sse"),
        (int | None, "True or False", "retry_failed accept_changes replace_policy supersede"),
        (int, "True or False", "reversible idempotent parallel untrusted"),
        (Iterable, "a list", "agents hooks observers workflows secrets late_tools handoffs roles"),
        (Iterable, "a list", "protected readers readable args include exclude"),
        (Iterable | os.PathLike, "a list of paths", "skills scripts"),
        (Iterable | None, "a list", "tasks history names"),
        (Collection | None, "a list", "teamwork"),
        (Sequence | None, "a list", "attachments"),
    )
    for name in names.split()
}


def check_kinds(owner: str, given: Mapping[str, object], **classes: type) -> None:
    """`classes` are for the options that take None or an object of Callboard's own.

    An error shows only the value's type, since the value may be a secret.
    """
    for name, value in given.items():
        own = classes.get(name)
        kind, words = (own | None, f"a {own.__name__} object") if own else _KINDS.get(name, (object, ""))
        if not isinstance(value, kind):
            got = f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__
            raise ConfigurationError(f"{owner}'s {name} is {words}; got {got}.")


def texts(name: str, given: Iterable[str | None]) -> list[str]:
    """One text or several. A None among them is left out, as from a variable that is not set."""
    listed = [given] if isinstance(given, str) else [each for each in given if each is not None]
    if wrong := [each for each in listed if not isinstance(each, str)]:
        raise ConfigurationError(f"{name} is a list of texts; got {type(wrong[0]).__name__} in it.")
    return listed
