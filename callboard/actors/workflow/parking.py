"""Executions that wait and hold no lease. One that is woken soon goes on where it was, and need not be replayed."""

import asyncio
from typing import Any, Protocol

from callboard.actors.isolation import CLEAN_UP

LINGER = 60.0
"""Seconds for which an execution is kept. One that sleeps for longer is not kept at all."""
MOST = 256


class Parked(Protocol):
    def abandon(self) -> asyncio.Task[None] | None: ...


class Parking:
    def __init__(self) -> None:
        self._kept: dict[object, tuple[Parked, asyncio.TimerHandle]] = {}
        self._unwinding: set[asyncio.Task[None]] = set()

    def keep(self, key: object, execution: Parked) -> None:
        self._drop(key)
        self._kept[key] = execution, asyncio.get_running_loop().call_later(LINGER, self._drop, key)
        if len(self._kept) > MOST:
            self._drop(next(iter(self._kept)))

    def take(self, key: object) -> Any:
        if key not in self._kept:
            return None
        execution, timer = self._kept.pop(key)
        timer.cancel()
        return execution

    def abandon(self, execution: Parked) -> None:
        if (task := execution.abandon()) and not task.done():
            self._unwinding.add(task)
            task.add_done_callback(self._unwinding.discard)

    async def close(self) -> None:
        for key in list(self._kept):
            self._drop(key)
        if self._unwinding:
            await asyncio.wait(self._unwinding, timeout=CLEAN_UP)

    def _drop(self, key: object) -> None:
        if execution := self.take(key):
            self.abandon(execution)
