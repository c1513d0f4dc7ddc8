"""A run that this process is driving."""

from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import Any

from callboard.actors.process.drafts import whole_text
from callboard.actors.run.handle import RunHandle
from callboard.api.pool import AgentPool
from callboard.messages.events import AgentEvent, LiveEvent
from callboard.messages.results import Receipt, RunResult
from callboard.messages.tasks import Task


class Run:
    """Made by `team.start`."""

    def __init__(self, team: AgentPool, handle: RunHandle) -> None:
        self.id = handle.run.id
        self.resumed_at = handle.resumed_at
        """The last event that the journal held before this handle took the run up."""
        self._team = team
        self._handle = handle

    async def events(self, after: int | None = None) -> AsyncIterator[AgentEvent]:
        """The events of the goal or of the latest follow-up, text deltas included, until the run stops."""
        handle = self._handle
        # A consumer who goes on from a cursor of its own may have missed any part of a reply in progress.
        position = handle.live if after is None or after <= self.resumed_at else handle.run.feed.live_position()
        start, holds_answers = handle.first_seq - 1 if after is None else after, self._team._spec.holds_answers
        # The handle may have outlived the connection that it was made with.
        async with self._team._sessions.session() as runtime:
            run = replace(handle.run, store=runtime.journal)
            async for event in run.stream(start, handle.last_seq, position, holds_answers):
                if handle.is_repeat and not isinstance(event, LiveEvent) and (text := whole_text(event, holds_answers)):
                    yield text
                yield event

    async def result(self) -> RunResult:
        """Wait for the run to stop. Raises `RunSuspended` if it was let go first."""
        return self._team._present(await self._handle.report())

    async def send(self, text: str, to: str | None = None, *, key: str | None = None) -> Receipt:
        """Mail that an agent reads before its next model call. By default it goes to the lead."""
        return await self._team.send(self.id, text, to, key=key)

    async def add(self, tasks: Sequence[Task]) -> list[str]:
        """Put more tasks on the board. Returns their ids."""
        return await self._team.add_tasks(self.id, tasks)

    async def cancel(self, agent: str | None = None) -> None:
        """Cancel the run, or the work of one agent or task."""
        await self._team.cancel(self.id, agent)


class Starting:
    """What `team.start` returns: enter it, or await it inside `async with team`."""

    def __init__(
        self, attached: AbstractAsyncContextManager[Run], detached: Callable[[], Coroutine[Any, Any, Run]]
    ) -> None:
        self._attached = attached
        self._detached = detached

    def __await__(self) -> Generator[Any, None, Run]:
        return self._detached().__await__()

    async def __aenter__(self) -> Run:
        return await self._attached.__aenter__()

    async def __aexit__(self, *error: Any) -> bool | None:
        return await self._attached.__aexit__(*error)
