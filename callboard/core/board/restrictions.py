"""A run is never executed under looser rules than it was given.

Policies are data, so the run keeps every one that it was given and each of them judges every call. Hooks and plan
approvals are code, so the run keeps their names, and a process that lacks one of them does not execute it.
"""

from collections import Counter

from callboard.messages.tasks import Restrictions


def combine(held: Restrictions, added: Restrictions) -> Restrictions:
    policies = [*held.policies, *(policy for policy in added.policies if policy not in held.policies)]
    guards = (*held.guards, *missing_guards(added, held.guards))
    return Restrictions(
        policies=tuple(policies), guards=guards, holds_answers=held.holds_answers or added.holds_answers
    )


def missing_guards(wanted: Restrictions, present: tuple[str, ...]) -> list[str]:
    return list((Counter(wanted.guards) - Counter(present)).elements()) if wanted.guards else []
