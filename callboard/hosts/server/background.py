"""What a server does between requests: it keeps the journal open, watches it, and works on the team's runs."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

import anyio

from callboard import AgentEvent, AgentTeam
from callboard.errors import first_error
from callboard.log import warn_of

RETRY_AFTER = 2.0


class Background:
    """It lives in a task of its own, so that a request can start it where the app is mounted without its lifespan."""

    def __init__(self, team: AgentTeam, works: bool, observers: Sequence[Callable[[AgentEvent], None]]) -> None:
        self.is_healthy = False
        self._team, self._works, self._observers = team, works, observers
        self._task: asyncio.Task[None] | None = None
        self._cursor: dict[str, int] | None = None

    @asynccontextmanager
    async def lifespan(self, app: object) -> AsyncIterator[None]:
        await self.start()
        try:
            yield
        finally:
            self._stop.set()
            with anyio.CancelScope(shield=True):
                await asyncio.wait(filter(None, [self._task]))

    async def start(self) -> None:
        """Raises what kept the journal, the models or the tools' servers from being reached."""
        if self._task is None or self._task.done() or self._task.get_loop() is not asyncio.get_running_loop():
            self._stop = anyio.Event()
            self._ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            self._task = asyncio.create_task(self._keep_going(), name="callboard server")
        await asyncio.shield(self._ready)

    async def _keep_going(self) -> None:
        """Once it has started, it outlives a journal that fails for a while."""
        while not self._stop.is_set():
            try:
                await self._work()
            except Exception as error:
                if not self._ready.done():
                    self._ready.set_exception(first_error(error))
                    return
                warn_of("the server lost its journal, and will try again", first_error(error), self._team.redact)
            self.is_healthy = False
            with anyio.move_on_after(RETRY_AFTER):
                await self._stop.wait()

    async def _work(self) -> None:
        async with self._team, anyio.create_task_group() as group:
            if self._cursor is None:
                self._cursor = (await self._team.snapshot()).cursor
            group.start_soon(self._watch, self._cursor)
            if self._works:
                await self._team.serve(stop=self._stop, grace=20, on_ready=self._on_ready)
            else:
                await self._team.summaries(limit=1)
                await self._on_ready()
                await self._stop.wait()
            group.cancel_scope.cancel()

    async def _on_ready(self) -> None:
        self.is_healthy = True
        if not self._ready.done():
            self._ready.set_result(None)

    async def _watch(self, cursor: dict[str, int]) -> None:
        async for event in self._team.watch(cursor):
            cursor[event.run_id] = event.seq
            for observer in self._observers:
                observer(event)
