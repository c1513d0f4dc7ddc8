"""Ctrl-C and SIGTERM as cancellation."""

import asyncio
import signal
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress

import anyio

INTERRUPTED = 130


@contextmanager
def interruptible() -> Iterator[anyio.CancelScope]:
    """A scope that Ctrl-C and SIGTERM cancel. A second signal has its usual effect."""
    loop, signals = asyncio.get_running_loop(), (signal.SIGINT, signal.SIGTERM)

    def interrupt(*_: object) -> None:
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(scope.cancel)

    with anyio.CancelScope() as scope:
        before = [signal.signal(number, interrupt) for number in signals]
        try:
            yield scope
        finally:
            for number, handler in zip(signals, before, strict=True):
                signal.signal(number, handler)


async def until_interrupted(work: Awaitable[object]) -> bool:
    """Whether a signal ended it. It is cancelled only once, so a full-screen view can put the terminal back."""
    task = asyncio.ensure_future(work)
    with interruptible():
        await asyncio.wait([task])
    interrupted = task.cancel()
    with suppress(asyncio.CancelledError):
        await task
    return interrupted
