"""The team's runs as rows, kept fresh by one watch on the journal that all clients share."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from callboard import AgentEvent, AgentTeam, Decision, RunNotFound, Usage
from callboard.errors import UnreadableRun
from callboard.hosts.server.bodies import Row
from callboard.messages.results import RunSummary
from callboard.messages.tasks import Failure

KEPT = 20_000
"""Rows that are remembered, so that a list reads only the runs that have changed."""


class Listener:
    """The runs that have changed since it last asked. One that is slow gets each run once, and holds up no one."""

    def __init__(self) -> None:
        self._changed: dict[str, dict[str, Decision]] = {}
        self._news = asyncio.Event()

    def tell(self, event: AgentEvent) -> None:
        decided = self._changed.setdefault(event.run_id, {})
        if event.type == "request_decided":
            decided[event.request_id] = event.decision
        self._news.set()

    async def take(self) -> dict[str, dict[str, Decision]]:
        await self._news.wait()
        self._news.clear()
        changed, self._changed = self._changed, {}
        return changed


class Overview:
    def __init__(self, team: AgentTeam) -> None:
        self._team = team
        self._rows: dict[str, asyncio.Task[Row | None]] = {}
        self._listeners: dict[str | None, set[Listener]] = {}

    def take_in(self, event: AgentEvent) -> None:
        self._rows.pop(event.run_id, None)
        for listener in (*self._listeners.get(None, ()), *self._listeners.get(event.run_id, ())):
            listener.tell(event)

    @contextmanager
    def listen(self, run_id: str | None = None) -> Iterator[Listener]:
        """To one run, or to all."""
        listeners = self._listeners.setdefault(run_id, set())
        listeners.add(listener := Listener())
        try:
            yield listener
        finally:
            listeners.remove(listener)
            if not listeners:
                del self._listeners[run_id]

    async def until_beyond(self, run: RunSummary, seq: int) -> None:
        """Return once a run has a later event. Raises `RunNotFound` if it was deleted, even if its id is used again."""
        with self.listen(run.id) as listener:
            while (row := await self.row(run.id)) and (row.created, row.seq) <= (run.created, seq):
                await listener.take()
        if row is None or row.created != run.created:
            raise RunNotFound(f"Run '{run.id}' has been deleted.")

    async def unended(self, metadata: Mapping[str, Any]) -> list[RunSummary]:
        """Oldest first. A run that stops or wakes between two of the queries is found by the third."""
        found = {
            each.id: each
            for status in ("running", "waiting", "running")
            for each in await self._team.summaries(status, metadata)
        }
        return sorted(found.values(), key=lambda each: (each.created, each.id))

    async def row(self, run_id: str, listed: RunSummary | None = None) -> Row | None:
        """None for a run that has been deleted. `listed` may show a change that the watch has yet to report."""
        known = self._rows.get(run_id)
        if known is None or (known.done() and not _still_holds(known, listed)):
            known = self._rows[run_id] = asyncio.create_task(self._read(run_id, listed))
            if len(self._rows) > KEPT:
                del self._rows[next(iter(self._rows))]
        row = await asyncio.shield(known)
        return row if row is None or listed is None or row.created == listed.created else None

    async def _read(self, run_id: str, listed: RunSummary | None) -> Row | None:
        try:
            summary, run = await self._team.summary(run_id), await self._team.get(run_id)
        except RunNotFound:
            return None
        except UnreadableRun as error:
            failure = Failure(code="damaged", message=str(error))
            damaged = {"status": "failed", "usage": Usage(), "waiting": [], "error": failure, "seq": 0}
            return Row.model_validate(dict(listed) | damaged) if listed else None
        state = {name: getattr(run, name) for name in ("status", "usage", "waiting", "error", "seq")}
        return Row.model_validate(dict(self._team.redact(summary)) | state) if summary else None


def _still_holds(reading: asyncio.Task[Row | None], listed: RunSummary | None) -> bool:
    if reading.cancelled() or reading.exception() or (row := reading.result()) is None:
        return False
    return listed is None or (
        (row.created, row.status) == (listed.created, listed.status) and row.changed >= listed.changed
    )
