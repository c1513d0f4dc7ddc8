"""Keeps one runtime open for as long as anything in an event loop uses it."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio

from callboard.actors.process.runtime import Runtime


class Sessions:
    def __init__(self, make: Callable[[], Runtime]) -> None:
        self._make = make
        self._runtimes: dict[asyncio.AbstractEventLoop, Runtime] = {}
        self._users: Counter[Runtime] = Counter()
        self._entries: Counter[asyncio.AbstractEventLoop] = Counter()

    @property
    def is_entered(self) -> bool:
        return asyncio.get_running_loop() in self._entries

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Runtime]:
        """A runtime that has failed is replaced, so a server outlives a full disk."""
        loop = asyncio.get_running_loop()
        runtime = self._runtimes.get(loop)
        if runtime is None or runtime.failure:
            runtime = self._runtimes[loop] = self._make()
        self._users[runtime] += 1
        try:
            await runtime.ready()
            yield runtime
        finally:
            self._users[runtime] -= 1
            await self._close_if_unused(loop, runtime)

    async def enter(self) -> None:
        async with self.session():
            self._entries[asyncio.get_running_loop()] += 1

    async def exit(self) -> None:
        loop = asyncio.get_running_loop()
        self._entries[loop] -= 1
        if not self._entries[loop]:
            del self._entries[loop]
            if runtime := self._runtimes.get(loop):
                await runtime.suspend(runtime.coordinators.values())
                await self._close_if_unused(loop, runtime)

    async def _close_if_unused(self, loop: asyncio.AbstractEventLoop, runtime: Runtime) -> None:
        if self._users[runtime]:
            return
        del self._users[runtime]
        if loop not in self._entries or runtime.failure:
            if self._runtimes.get(loop) is runtime:
                del self._runtimes[loop]
            with anyio.CancelScope(shield=True):
                await runtime.close()
