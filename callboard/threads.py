"""Calling a user's function, sync or async, without blocking the event loop."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Await an async function; run a sync one on a thread, which a cancel abandons.

    The thread is a daemon of its own: a pool's threads would keep the process from exiting, and a few
    stuck calls would starve the rest.
    """
    if is_async(function):
        return await function(*args, **kwargs)
    outcome: Future[tuple[Any, BaseException | None]] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result((function(*args, **kwargs), None))
        except BaseException as error:
            outcome.set_result((None, error))

    # Wrapped before the thread can end, so that its outcome reaches the loop after whatever else it sent there.
    ended = asyncio.wrap_future(outcome)
    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    value, error = await ended
    if error is not None:
        raise error
    return await value if inspect.isawaitable(value) else value
