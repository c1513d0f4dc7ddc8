"""A run's events for one consumer, who pulls by cursor and so holds nothing up."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable

from callboard.actors.open_run import OpenRun
from callboard.actors.runtime import Runtime
from callboard.actors.writer import PAGE
from callboard.messages.events import AgentEvent, LiveEvent


async def stream(
    runtime: Runtime, run: OpenRun, after: int, last: Callable[[], int | None], live_from: int | None = None
) -> AsyncIterator[AgentEvent]:
    """Stored events up to `last()`, which is None until the end is known, with live ones in their places."""
    redact = runtime.cast.redactor.model
    while True:
        end = last()
        target, count = run.stored if end is None else end, run.live_count
        live: deque[LiveEvent] = deque(() if live_from is None else run.live_since(live_from))
        live_from = None if live_from is None else count
        while after < target:
            runtime.check()
            if not (page := await runtime.journal.read(run.id, after, min(PAGE, target - after))):
                return  # The run has been deleted.
            for event in page:
                while live and live[0].seq < event.seq:
                    yield redact(live.popleft())
                yield redact(event)
            after = page[-1].seq
            await asyncio.sleep(0)
        for delta in live:
            yield redact(delta)
        if end is not None:
            return
        if run.stored <= after and run.live_count == count and last() is None:
            runtime.check()
            await run.news()
