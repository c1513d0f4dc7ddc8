"""A pool's worker: finds the team's submitted runs and coordinates its share of each."""

import anyio

from callboard.actors.coordinator import Finished, Look
from callboard.actors.log import warn
from callboard.actors.runtime import ACTIVE, SUSPENSION_GRACE, Runtime, Service
from callboard.errors import JournalError


async def serve(runtime: Runtime, service: Service, stop: anyio.Event, grace: float) -> None:
    """Work until `stop`. Then take nothing new, and give tasks in progress `grace` seconds to finish."""
    runtime.service = service
    try:
        await runtime.equip()
        await runtime.beat()
        async with anyio.create_task_group() as group:
            group.start_soon(_take_work, runtime)
            group.start_soon(_wait_for_failure, runtime, group.cancel_scope)
            await stop.wait()
            group.cancel_scope.cancel()
        for coordinator in runtime.coordinators.values():
            coordinator.me.claiming = False
        with anyio.move_on_after(grace):
            while runtime.free_slots() < service.slots and not runtime.failure:
                runtime.news.clear()
                await runtime.news.wait()
        runtime.check()
    finally:
        with anyio.CancelScope(shield=True):
            await runtime.suspend(runtime.coordinators.values(), SUSPENSION_GRACE)
        runtime.service = None


async def _take_work(runtime: Runtime) -> None:
    try:
        while True:
            runtime.news.clear()
            for coordinator in list(runtime.coordinators.values()):
                coordinator.tell(Look())
            if runtime.free_slots() > 0:
                await _join_runs(runtime)
            await runtime.news.wait()
            await anyio.sleep(0.005)  # Let a burst of changes pass as one.
    except Exception as error:
        runtime.fail(error)


async def _join_runs(runtime: Runtime) -> None:
    """Oldest first, and those that no one works on before those that someone does."""
    found = await runtime.journal.runs(runtime.cast.name, ACTIVE, pooled=True)
    new = [summary for summary in reversed(found) if summary.id not in runtime.coordinators]
    if new:
        await runtime.gone(())
    for summary in sorted(new, key=lambda summary: summary.status != "queued"):
        if runtime.free_slots() <= 0:
            return
        try:
            async with runtime.open(summary.id) as run:
                if run.board.pooled and not run.board.stop:
                    await runtime.coordinate(run).begin(lambda board: iter(()))
        except Finished:
            continue
        except JournalError as error:
            runtime.check()
            warn("run skipped", error=str(error), run=summary.id)


async def _wait_for_failure(runtime: Runtime, scope: anyio.CancelScope) -> None:
    await runtime.closing.wait()
    scope.cancel()
