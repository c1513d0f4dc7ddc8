"""What every worker does by the clock: it submits the runs that schedules call for, and deletes old ones."""

import asyncio
import secrets
from functools import partial

from pydantic import ValidationError

from callboard.actors.process import upkeep
from callboard.actors.process.runtime import Runtime
from callboard.core.board import cron, runs
from callboard.core.board.cron import StandingOrder
from callboard.core.board.state import Board, Events
from callboard.errors import CallboardError, JournalError, UnreadableRun
from callboard.log import warn

PACE = 1.0
"""Seconds between two looks at the schedules."""
PRUNE_EVERY = 600.0
SILENT_DAYS = 7
"""For how long a silent worker stays listed, if the team has no `keep_days`. It is never less than a day."""


async def do_chores(runtime: Runtime) -> None:
    try:
        async with asyncio.TaskGroup() as chores:
            chores.create_task(_fire_schedules(runtime))
            chores.create_task(_apply_retention(runtime))
    except* Exception as errors:
        runtime.fail(errors.exceptions[0])


async def _fire_schedules(runtime: Runtime) -> None:
    reported: set[str] = set()
    while True:
        stored, now = await runtime.journal.read_shared(cron.key_of(runtime.team.name))
        pause = PACE
        for key, text in stored.items():
            try:
                order = StandingOrder.model_validate_json(text)
                if order.next_at <= now:
                    await _fire(runtime, key, text, order, now)
                pause = min(pause, max(0, order.next_at - now))
            except (ValidationError, CallboardError) as error:
                if isinstance(error, JournalError) and not isinstance(error, UnreadableRun):
                    raise
                if text not in reported:
                    warn("schedule skipped", schedule=key, error=str(error)[:300])
                reported.add(text)
        await asyncio.sleep(pause)


async def _fire(runtime: Runtime, key: str, text: str, order: StandingOrder, now: float) -> None:
    """The run is made before the schedule moves on. If we die between the two, the next worker finds it made."""

    def begin(board: Board) -> Events:
        if not board.seq:
            yield from runs.begin(board, order.request, None, secrets.token_hex(12))

    def move_on(stored: str | None, now: float, moved: str) -> str | None:
        return moved if stored == text else stored

    async with runtime.runs.open(cron.run_id_of(order, cron.latest_due(order, now))) as run:
        await run.commit_from_outside(begin)
    moved = order.model_copy(update={"next_at": cron.next_time(order.cron, order.timezone, now)})
    await runtime.journal.update_shared(key, partial(move_on, moved=moved.model_dump_json()))
    if runtime.on_change:
        runtime.on_change()


async def _apply_retention(runtime: Runtime) -> None:
    team, days = runtime.team.name, runtime.team.keep_days
    while True:
        if days is not None:
            await upkeep.prune(runtime, team, days)
        await upkeep.forget_silent_workers(runtime, team, max(1, SILENT_DAYS if days is None else days) * 86400)
        await asyncio.sleep(PRUNE_EVERY if days is None else min(PRUNE_EVERY, max(PACE, days * 86400)))
