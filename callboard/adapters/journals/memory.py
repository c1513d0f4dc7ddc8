"""A journal that lives as long as its object."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from contextlib import asynccontextmanager, suppress

from callboard.adapters.journals.event_log import EventLog
from callboard.core.ports.journal import AgentPoolStore, DecideAppends, JournalConnection
from callboard.messages.events import StoredEvent
from callboard.messages.results import RunSummary, WorkerInfo


class InMemoryAgentPoolStore(AgentPoolStore):
    """Its connections may be on different threads."""

    _instant = True

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.events: dict[str, EventLog] = {}
        self.index: dict[str, RunSummary] = {}
        self.content: dict[str, dict[str, bytes]] = {}
        self.shared: dict[str, str] = {}
        self.connections: list[_Connection] = []

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[JournalConnection]:
        connection = _Connection(self)
        with self.lock:
            self.connections = [*self.connections, connection]
        try:
            yield connection
        finally:
            with self.lock:
                self.connections = [other for other in self.connections if other is not connection]


class _Connection(JournalConnection):
    def __init__(self, store: InMemoryAgentPoolStore) -> None:
        self._store = store
        self._loop = asyncio.get_running_loop()
        self._news = asyncio.Event()
        self._leases: dict[str, tuple[WorkerInfo, float]] = {}

    async def append(self, heads: Mapping[str, int], decide: DecideAppends, durable: bool) -> None:
        store = self._store
        with store.lock:
            missed = {}
            for name, head in heads.items():
                if (log := store.events.get(name)) and len(log.starts) > head:
                    missed[name] = list(log.scan(head))
            appends = decide(missed, time.time())
            for run_id, events, summary in appends:
                log = store.events.get(run_id) or store.events.setdefault(run_id, EventLog())
                log.extend(events)
                if summary:
                    store.index[run_id] = summary
        if appends and len(store.connections) > 1:
            self._tell_others()

    async def scan(
        self, run_id: str, after: int = 0, limit: int | None = None, task_id: str | None = None
    ) -> Iterator[StoredEvent]:
        with self._store.lock:
            return log.scan(after, limit, task_id) if (log := self._store.events.get(run_id)) else iter(())

    async def heads(self, run_ids: Collection[str]) -> dict[str, int]:
        return {name: len(log.starts) for name in run_ids if (log := self._store.events.get(name))}

    async def runs(
        self, team: str | None = None, statuses: Collection[str] | None = None, pooled: bool | None = None
    ) -> list[RunSummary]:
        return [
            run
            for run in list(self._store.index.values())[::-1]
            if team in (None, run.team)
            and pooled in (None, run.pooled)
            and (statuses is None or run.status in statuses)
        ]

    async def delete(self, run_id: str, head: int) -> bool:
        store = self._store
        with store.lock:
            if len(store.events.get(run_id, EventLog()).starts) != head:
                return False
            for table in (store.events, store.index, store.content):
                table.pop(run_id, None)
        self._tell_others()
        return True

    async def put_content(self, run_id: str, uri: str, data: bytes) -> None:
        self._store.content.setdefault(run_id, {})[uri] = data

    async def get_content(self, run_id: str, uri: str, start: int, size: int | None) -> bytes | None:
        data = self._store.content.get(run_id, {}).get(uri)
        return None if data is None else data[start : None if size is None else start + size]

    async def update_shared(self, key: str, change: Callable[[str | None, float], str]) -> None:
        with self._store.lock:
            self._store.shared[key] = change(self._store.shared.get(key), time.time())

    async def heartbeat(self, worker: WorkerInfo, lease: float) -> None:
        self._leases[worker.id] = worker, time.time() + lease

    async def workers(self) -> list[WorkerInfo]:
        return [
            worker if expires > time.time() else worker.model_copy(update={"state": "silent"})
            for connection in self._store.connections
            for worker, expires in list(connection._leases.values())
        ]

    async def changed(self) -> None:
        await self._news.wait()
        self._news.clear()

    def _tell_others(self) -> None:
        for other in self._store.connections:
            if other is not self:
                with suppress(RuntimeError):  # Its loop has just closed.
                    other._loop.call_soon_threadsafe(other._news.set)
