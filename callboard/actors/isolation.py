"""Running a program's own code, such as a tool, a hook or a model's client, so that it cannot harm an actor."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import Any, TypeVar

from callboard.errors import CallboardError, describe

T = TypeVar("T")
CLEAN_UP = 0.5
"""Seconds for which cancelled code is waited for, before it is left to itself."""
_running: set[asyncio.Task[None]] = set()
"""The event loop keeps only weak references to its tasks."""


class Overdue(TimeoutError):
    """The code ran out of time and was cancelled."""


class Aborted(CallboardError):
    """The code exited or cancelled its own task. `__cause__` says which."""


async def run_isolated(work: Callable[[], Awaitable[T]], timeout: float | None, variables: Context | None = None) -> T:
    """Await `work()` in a task of its own, which is cancelled once if its time runs out or the caller is cancelled.

    Pieces of work that are given the same `variables` see each other's context variables.
    """
    outcome: asyncio.Future[tuple[Any, BaseException | None]] = asyncio.Future()

    def end(value: Any, error: BaseException | None) -> None:
        if not outcome.done():
            outcome.set_result((value, error))

    async def contained() -> None:
        try:
            end(await work(), None)
        except BaseException as error:
            end(None, error)
        finally:
            _running.discard(task)

    loop, overdue = asyncio.get_running_loop(), Overdue(f"no answer in {timeout or 0:g} s")
    _running.add(task := loop.create_task(contained(), context=variables))
    timer = None if timeout is None else loop.call_later(timeout, end, None, overdue)
    try:
        value, error = await outcome
    finally:
        if timer:
            timer.cancel()
        if task in _running:
            task.add_done_callback(_running.discard)
            task.cancel()
            await asyncio.wait([task], timeout=CLEAN_UP)
    if isinstance(error, Exception):
        raise error
    if error:
        raise Aborted(describe(error)) from error
    result: T = value
    return result
