"""This process among the other workers: it says that it is alive, and takes back the tasks of those that are gone."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial

import anyio

from callboard.actors.process.open_runs import OpenRuns
from callboard.core.board import schedule
from callboard.core.ports.journal import JournalConnection
from callboard.errors import RunNotFound, UnreadableRun
from callboard.messages.results import WorkerInfo

LOOK_FOR_DEAD = 1.0
"""Seconds between two looks at the other workers."""


async def gone(journal: JournalConnection, workers: Collection[str]) -> schedule.Gone:
    """Those of these workers that are not alive."""
    states = {worker.id: worker.state for worker in await journal.workers()} if workers else {}
    return {name: "silent" if name in states else "dead" for name in workers if states.get(name) != "alive"}


class Heartbeat:
    def __init__(self, journal: JournalConnection, runs: OpenRuns, info: WorkerInfo, lease: float) -> None:
        self._journal = journal
        self._runs = runs
        self._info = info
        self._lease = lease
        self._patient_until = 0.0

    async def beat(self, **changes: object) -> None:
        self._info = self._info.model_copy(update=changes)
        await self._journal.heartbeat(self._info, self._lease)

    async def run(self, is_in_pool: Callable[[], bool]) -> None:
        pause, beaten = self._lease / 3, time.monotonic()
        while True:
            await anyio.sleep(min(pause, LOOK_FOR_DEAD))
            if time.monotonic() + LOOK_FOR_DEAD / 2 >= beaten + pause:
                await self.beat()
                if time.monotonic() > beaten + 2 * pause:
                    # Whatever held us up, such as a locked journal, may have held up the others' heartbeats too.
                    self._patient_until = time.monotonic() + 2 * pause
                beaten = time.monotonic()
            if is_in_pool():
                await self.reap()

    async def reap(self) -> None:
        alive = {worker.id for worker in await self._journal.workers() if worker.state == "alive"}
        abandoned = await self._journal.abandoned(self._info.team, alive | {self._info.id})
        # They are looked up again, since a worker may have started between the two queries.
        lost = await gone(self._journal, {worker for workers in abandoned.values() for worker in workers})
        if time.monotonic() < self._patient_until:
            lost = {worker: how for worker, how in lost.items() if how == "dead"}
        for run_id in [run_id for run_id, workers in abandoned.items() if lost.keys() & workers]:
            with suppress(RunNotFound, UnreadableRun):
                async with self._runs.open(run_id) as run:
                    await run.commit(partial(schedule.reap, gone=lost))
