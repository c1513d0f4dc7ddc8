"""Looking after a journal: deleting runs, and checking that all of it can be read."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from callboard.actors.process import successors
from callboard.actors.process.drafts import DRAFT
from callboard.actors.process.runtime import Runtime
from callboard.actors.process.transaction import RunState
from callboard.actors.process.writer import read_page
from callboard.core.board import schedule
from callboard.core.board.state import Board
from callboard.core.ports.content import content_uri
from callboard.core.ports.journal import ENDINGS, UNENDED, Head, Listing, RunKey
from callboard.errors import RunConflict, RunNotFound, UnreadableRun
from callboard.log import warn

BATCH = 200
"""Runs that are deleted in one transaction."""


async def delete(runtime: Runtime, run_id: str, head: Head) -> None:
    """A damaged run cannot be cancelled, so it may be deleted whatever its status."""
    damage = await _damage(runtime, run_id, head) if head.status in UNENDED else None
    if damage and damage.misuse:
        raise damage  # It is in a newer format, and may be sound.
    if not ((damage or head.status not in UNENDED) and await _remove(runtime, {run_id: head})):
        raise RunConflict(f"Run '{run_id}' has not ended. Cancel it before you delete it.")


async def prune(runtime: Runtime, team: str | None, days: float) -> list[str]:
    """A run is deleted only if it is still as it was found, so one that is used meanwhile stays.

    So does a damaged one, which is logged: it may be the only sign of a failing disk.
    """
    deleted: list[str] = []
    passed_over: set[str] = set()
    # Runs are dated by the journal's clock, with which this machine's need not agree.
    cutoff = (await runtime.journal.read_shared(DRAFT))[1] - days * 86400
    while True:
        spared = passed_over | await successors.first_runs(runtime.journal)
        listed = await runtime.journal.runs(Listing(team, ENDINGS, changed_before=cutoff, limit=BATCH + len(spared)))
        if not (old := [run.id for run in listed if run.id not in spared]):
            return deleted
        unused = {}
        for run_id, head in (await runtime.journal.heads(old)).items():
            if damage := await _damage(runtime, run_id, head):
                warn("run not pruned", error=str(damage), run=run_id)
            elif head.status in ENDINGS and head.time <= cutoff:
                unused[run_id] = head
        deleted += (removed := await _remove(runtime, unused))
        passed_over |= set(old) - set(removed)


async def forget_silent_workers(runtime: Runtime, team: str, seconds: float) -> None:
    """One that still holds a task stays, so that its calls are not taken for those of a process that is dead."""
    workers = [worker for worker in await runtime.journal.workers() if worker.team == team]
    if not (silent := {worker.id for worker in workers if worker.state == "silent"}):
        return
    holding = await runtime.journal.abandoned(team, {worker.id for worker in workers} - silent)
    idle = silent.difference(*holding.values())
    # The queue knows only of submitted runs. Who drives any other is on its board.
    for summary in await runtime.journal.runs(Listing(team, ["running"])) if idle else ():
        if not summary.pooled:
            with suppress(RunNotFound, UnreadableRun):
                async with runtime.runs.open(summary.id) as run:
                    idle -= await run.read(schedule.holders)
    await runtime.journal.forget_silent(idle, seconds)


async def verify(runtime: Runtime, team: str | None) -> list[str]:
    problems = await runtime.journal.check()
    for summary in await runtime.journal.runs(Listing(team)):
        for run_id, head in (await runtime.journal.heads([summary.id])).items():
            if damage := await _damage(runtime, run_id, head):
                problems.append(str(damage))
            for uri in await runtime.journal.list_content(key := RunKey(run_id, head.nonce)):
                data = await runtime.journal.get_content(key, uri, 0, None)
                if data is not None and content_uri(data) != uri:
                    problems.append(f"Run '{run_id}' is damaged: {uri} does not match its checksum.")
    return problems


async def _damage(runtime: Runtime, run_id: str, head: Head) -> UnreadableRun | None:
    """The run is read anew, since a board that is open may be from before the damage."""
    state = RunState(Board(run_id))
    try:
        while state.board.seq < head.seq and await read_page(runtime.journal, state, head):
            await asyncio.sleep(0)
    except UnreadableRun as error:
        return error
    return None


async def _remove(runtime: Runtime, heads: Mapping[str, Head]) -> list[str]:
    deleted = await runtime.journal.delete(heads) if heads else []
    runtime.runs.forget(deleted)
    await successors.forget(runtime.journal, deleted)
    # A process that died while it shared a draft has left its text behind.
    nonces = {heads[run_id].nonce for run_id in deleted}
    for key in (await runtime.journal.read_shared(DRAFT))[0] if deleted else ():
        if key.split(":")[1] in nonces:
            await runtime.journal.update_shared(key, lambda stored, now: None)
    return deleted
