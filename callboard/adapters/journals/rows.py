"""Reading the rows that both databases keep of runs and workers. A damaged one must not spoil a listing."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, get_args

from pydantic import ValidationError

from callboard.adapters.journals.worker_locks import State
from callboard.messages.results import RunSummary, WorkerInfo
from callboard.messages.tasks import RunStatus


def summary_of(run_id: str, team: str, status: Any, pooled: bool, stored: str) -> RunSummary:
    with suppress(ValidationError):
        if (summary := RunSummary.model_validate_json(stored)).id == run_id:
            return summary
    status = status if status in get_args(RunStatus) else "failed"
    return RunSummary(
        id=str(run_id), team=str(team), title="", status=status, pooled=bool(pooled), metadata={}, created=0, changed=0
    )


def worker_of(worker_id: str, stored: str, locks: State, lease_holds: bool) -> WorkerInfo:
    try:
        worker = WorkerInfo.model_validate_json(stored)
    except ValidationError:
        worker = WorkerInfo(id=worker_id, team="", host="", pid=0)
    alive = lease_holds and locks != "stopped"
    return worker.model_copy(update={"id": worker_id, "state": "alive" if alive else "silent"})


def grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name, member in pairs:
        groups.setdefault(name, []).append(member)
    return groups


def earliest(pairs: Iterable[tuple[str, int]]) -> dict[str, int]:
    found: dict[str, int] = {}
    for name, seq in pairs:
        found[name] = min(seq, found.get(name, seq))
    return found
