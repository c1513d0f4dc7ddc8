"""Pools of workers from a command: serving, and one run on a pool of its own."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from callboard import AgentEvent, Budget, Request, RunResult, WorkerPool
from callboard.api.audit import FOR_PEOPLE, UNDER_WAY
from callboard.errors import CallboardError, ConfigurationError, Refusal, RunConflict, RunNotFound
from callboard.hosts.cli import logs
from callboard.hosts.cli.driving import Driver
from callboard.hosts.cli.lines import count
from callboard.hosts.cli.progress import Progress
from callboard.hosts.cli.signals import interruptible
from callboard.hosts.cli.terminal import say


async def serve(pool: WorkerPool, name: str) -> int:
    try:
        with interruptible():
            async with pool:
                say(f"Serving {name} with {count(len(pool.pids), 'worker')}. Ctrl-C or SIGTERM drains them.")
                try:
                    await pool.wait()
                except asyncio.CancelledError:
                    say("Draining: tasks in progress may finish. A second signal stops them at once.")
                    raise
    except CallboardError as error:
        if isinstance(error, ConfigurationError):
            raise
        say(f"Error: {error}", "red")
        return 1
    return 0


async def drive(
    driver: Driver, journal: str | None, workers: int, goal: Any, id: str | None, budget: Budget | None
) -> int:
    """Submit a run and serve it until it stops."""
    team, run_id, after = driver.team, None, 0
    # Other queued runs of the team may have been given another model.
    id = id or secrets.token_hex(6)
    pool = WorkerPool("", workers, journal=journal, grace=0, only=id, launch=team.launch)
    with interruptible():
        async with team, pool:
            with suppress(RunNotFound):
                after = (await team.get(id)).seq
            run_id = await logs.logged(team).submit(goal, id=id, budget=budget)
            following = asyncio.create_task(_Follower(driver, run_id, after).result())
            serving = asyncio.create_task(pool.wait())
            try:
                done, _ = await asyncio.wait([following, serving], return_when=asyncio.FIRST_COMPLETED)
            finally:
                following.cancel()
                serving.cancel()
            if serving in done:
                serving.result()
            return driver.stopped(following.result())
    return driver.suspended(run_id)


class _Follower:
    """Shows a submitted run. Workers have no terminal, so the person is asked here."""

    def __init__(self, driver: Driver, run_id: str, after: int) -> None:
        self._team, self._asks, self._progress = driver.team, driver.asks, Progress(driver.quiet)
        self._id, self._after = run_id, after
        self._questions: dict[str, asyncio.Task[None]] = {}
        self._turn = asyncio.Lock()

    async def result(self) -> RunResult:
        self._progress.begin(self._id)
        try:
            while True:
                unanswered = [question for question in self._questions.values() if not question.done()]
                result = await self._team.get(self._id)
                unanswered += filter(None, map(self._open, result.waiting))
                if result.seq > self._after or result.status in UNDER_WAY:
                    with suppress(BrokenPipeError):
                        await self._progress.follow(self._events())
                elif result.status == "waiting" and unanswered:
                    await asyncio.wait(unanswered, return_when=asyncio.FIRST_COMPLETED)
                else:
                    return result
        finally:
            for question in self._questions.values():
                question.cancel()

    async def _events(self) -> AsyncIterator[AgentEvent]:
        async for event in self._team.events(self._id, self._after, follow=True, live=False):
            self._after = event.seq
            yield event
            if event.type == "request_opened":
                self._open(event.request)
            elif event.type == "request_decided" and event.request_id in self._questions:
                self._questions[event.request_id].cancel()

    def _open(self, request: Request) -> asyncio.Task[None] | None:
        """Each is asked once, so that "later" holds."""
        if not self._asks or request.kind not in FOR_PEOPLE or request.id in self._questions:
            return None
        return self._questions.setdefault(request.id, asyncio.create_task(self._ask(request)))

    async def _ask(self, request: Request) -> None:
        async with self._turn:
            decision = await self._progress.ask(request)
        if decision:
            with suppress(RunConflict, Refusal):  # Someone else was quicker, or the answer does not fit.
                await self._team.decide(self._id, request.id, decision)
