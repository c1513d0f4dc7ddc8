"""Deleting all that a journal holds about someone."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from callboard.actors.process import upkeep
from callboard.actors.process.runtime import Runtime
from callboard.actors.task import memory
from callboard.core.board import cron, runs
from callboard.core.board.cron import StandingOrder
from callboard.core.ports.journal import Listing, labels_of
from callboard.errors import RunConflict, RunNotFound, UnreadableRun


async def forget(runtime: Runtime, team: str | None, metadata: Mapping[str, Any], scope: str | None) -> list[str]:
    """Schedules go first and memory last, so that nothing is left that could bring back what was deleted."""
    journal, deleted = runtime.journal, []
    choices = [set(labels) for labels in (labels_of(metadata), labels_of({}, scope)) if labels]
    for key, text in (await journal.read_shared(cron.key_of(team) if team else cron.PREFIX))[0].items():
        request = StandingOrder.model_validate_json(text).request
        if any(labels <= set(labels_of(request.metadata or {}, request.memory_scope)) for labels in choices):
            await journal.update_shared(key, lambda stored, now: None)
    for labels in choices:
        while listed := await journal.runs(Listing(team, labels=labels, limit=upkeep.BATCH)):
            for summary in listed:
                with suppress(RunNotFound, UnreadableRun):
                    async with runtime.runs.open(summary.id) as run:
                        if run.feed.seq:
                            await run.commit_from_outside(lambda board: runs.cancel(board, None, "Forgotten."))
                for run_id, head in (await journal.heads([summary.id])).items():
                    with suppress(RunConflict):  # It has just been taken up again, and is listed once more.
                        await upkeep.delete(runtime, run_id, head)
                        deleted.append(run_id)
    if scope is not None:
        for key in await memory.recall(journal, scope):
            await memory.remember(journal, scope, key, None)
    await journal.delete({})  # A store that keeps a log of its writes empties it now.
    return deleted
