"""A journal that lives as long as its object."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from itertools import dropwhile, islice

from callboard.adapters.journals import rows
from callboard.core.ports.journal import (
    CLAIM_HOLDS,
    UNDER_WAY,
    AgentPoolStore,
    Append,
    Claimed,
    Decide,
    Head,
    JournalConnection,
    Listing,
    QueueEntry,
    RunKey,
    Unobserved,
    Wakings,
    Wanted,
    labels_of,
    refusal,
)
from callboard.errors import CallboardError
from callboard.messages.records import Record
from callboard.messages.results import RunSummary, WorkerInfo


@dataclass(slots=True)
class _Run:
    head: Head
    summary: RunSummary
    records: list[Record] = field(default_factory=list)
    content: dict[str, bytes] = field(default_factory=dict)
    unobserved: list[Unobserved] = field(default_factory=list)
    snapshot: bytes | None = None


@dataclass(slots=True)
class _Queued:
    team: str
    entries: Sequence[QueueEntry]
    made: float
    taken: float = 0


class InMemoryAgentPoolStore(AgentPoolStore):
    """Its connections may be on different threads."""

    is_shared = False

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.runs: dict[str, _Run] = {}
        self.wakings: list[tuple[RunKey, int]] = []
        self.queue: dict[str, _Queued] = {}
        self.keys: dict[tuple[str, str], str] = {}
        self.shared: dict[str, str] = {}
        self.connections: list[MemoryConnection] = []
        self.lingering: list[WorkerInfo] = []

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[JournalConnection]:
        connection = MemoryConnection(self)
        with self.lock:
            self.connections = [*self.connections, connection]
        try:
            yield connection
        finally:
            with self.lock:
                self.connections = [other for other in self.connections if other is not connection]


class MemoryConnection(JournalConnection):
    def __init__(self, store: InMemoryAgentPoolStore) -> None:
        self._store = store
        self._loop = asyncio.get_running_loop()
        self._news = asyncio.Event()
        self._leases: dict[str, tuple[WorkerInfo, float]] = {}

    async def append(self, known: Mapping[str, Head], decide: Decide, durable: bool) -> dict[str, CallboardError]:
        runs, refused, appends = self._store.runs, {}, {}
        with self._store.lock:
            now = time.time()
            for run_id, seen in known.items():
                head, records = (found.head, found.records) if (found := runs.get(run_id)) else (Head(), [])
                if error := refusal(run_id, seen, head):
                    refused[run_id] = error
                elif append := decide(run_id, head, records[seen.seq :], now):
                    appends[run_id] = append
            for run_id, append in appends.items():
                self._keep(run_id, append, now)
        if appends:
            self._tell_others()
        return refused

    def _keep(self, run_id: str, append: Append, now: float) -> None:
        store, (team, nonce, added, summary, observed, entries, contents, snapshot) = self._store, append
        if entries is not None:
            self._unqueue(run_id, append.ends_run)
            store.queue |= {run_id: _Queued(team, entries, now)} if entries else {}
        if summary:
            store.runs.setdefault(run_id, _Run(Head(), summary)).summary = summary
        if added:
            run = store.runs[run_id]
            if run.head.status not in UNDER_WAY:
                store.wakings.append((RunKey(run_id, nonce), added[0].seq))
            run.records += added
            run.content |= contents
            run.snapshot = snapshot or run.snapshot
            run.head = Head(nonce, added[-1].seq, now, run.summary.status)
            if not observed:
                run.unobserved.append(Unobserved(RunKey(run_id, nonce), added[0].seq, added[-1].seq))

    async def scan(self, run: RunKey, after: int, limit: int, task_id: str | None = None) -> list[Record]:
        records = found.records if (found := self._find(run)) else []
        later = (records[index] for index in range(after, len(records)))
        return list(islice((record for record in later if task_id in (None, record.task_id)), limit))

    async def snapshot(self, run: RunKey) -> bytes | None:
        return found.snapshot if (found := self._find(run)) else None

    async def heads(self, run_ids: Collection[str]) -> dict[str, Head]:
        with self._store.lock:
            return {name: run.head for name in run_ids if (run := self._store.runs.get(name))}

    async def runs(self, listing: Listing) -> list[RunSummary]:
        team, statuses, labels, changed_before, after, limit = listing
        newest = [*reversed(self._store.runs.values())]
        chosen = (
            run.summary.model_copy(deep=True)
            for run in (newest if after is None else [*dropwhile(lambda run: run.summary.id != after, newest)][1:])
            if team in (None, run.summary.team)
            and (statuses is None or run.summary.status in statuses)
            and (not labels or set(labels) <= set(labels_of(run.summary.metadata, run.summary.memory_scope)))
            and (changed_before is None or run.summary.changed <= changed_before)
        )
        return list(islice(chosen, limit))

    async def wakings(self, team: str | None, since: int | None) -> Wakings:
        with self._store.lock:
            later = reversed([] if since is None else self._store.wakings[since:])
            found = {
                key.id: first for key, first in later if (run := self._find(key)) and team in (None, run.summary.team)
            }
            return Wakings(len(self._store.wakings), dict(reversed(found.items())))

    async def delete(self, heads: Mapping[str, Head]) -> list[str]:
        runs = self._store.runs
        with self._store.lock:
            deleted = [name for name, head in heads.items() if name in runs and runs[name].head[:2] == head[:2]]
            for name in deleted:
                del runs[name]
                self._unqueue(name, ended=True)
        self._tell_others()
        return deleted

    async def claim(self, wanted: Wanted) -> Claimed:
        store, now = self._store, time.time()

        def is_free(name: str) -> bool:
            is_wanted = name not in wanted.skip and wanted.only in (None, name)
            return is_wanted and abs(now - store.queue[name].taken) > CLAIM_HOLDS

        with store.lock:
            ready: dict[str, None] = {}
            for name, entry in sorted(self._entries(wanted.team, "ready"), key=lambda pair: _place(pair[1])):
                if len(ready) == wanted.ready or entry.name not in wanted.roles or not is_free(name):
                    continue
                if entry.key is None or store.keys.setdefault((wanted.team, entry.key), name) == name:
                    ready[name] = None
            times = {name: entry.due for name, entry in self._entries(wanted.team, "alarm")}
            due = (name for name in times if times[name] <= now or store.queue[name].made > now + 1)
            alarms = list(islice(filter(is_free, due), wanted.alarms))
            for name in (*ready, *alarms):
                store.queue[name].taken = now
        return Claimed(list(ready), alarms, min((when - now for when in times.values() if when > now), default=None))

    async def abandoned(self, team: str, alive: Collection[str]) -> dict[str, list[str]]:
        with self._store.lock:
            return rows.grouped(
                (name, held.name) for name, held in self._entries(team, "held") if held.name not in alive
            )

    async def key_holder(self, team: str, key: str) -> str | None:
        return self._store.keys.get((team, key))

    async def take_unobserved(self, team: str, run_ids: Collection[str] | None) -> list[Unobserved]:
        taken = []
        with self._store.lock:
            for name in self._store.runs if run_ids is None else run_ids:
                run = self._store.runs.get(name)
                if run and run.summary.team == team and (run.summary.pooled or run_ids is not None):
                    taken += run.unobserved
                    run.unobserved = []
        return taken

    async def put_content(self, run: RunKey, uri: str, data: bytes) -> None:
        if found := self._find(run):
            found.content[uri] = data

    async def get_content(self, run: RunKey, uri: str, start: int, size: int | None) -> bytes | None:
        data = found.content.get(uri) if (found := self._find(run)) else None
        return None if data is None else data[start : None if size is None else start + size]

    async def list_content(self, run: RunKey) -> list[str]:
        return list(found.content) if (found := self._find(run)) else []

    async def update_shared(self, key: str, change: Callable[[str | None, float], str | None]) -> None:
        with self._store.lock:
            if (value := change(self._store.shared.get(key), time.time())) is None:
                self._store.shared.pop(key, None)
            else:
                self._store.shared[key] = value

    async def read_shared(self, prefix: str) -> tuple[dict[str, str], float]:
        with self._store.lock:
            return {key: value for key, value in self._store.shared.items() if key.startswith(prefix)}, time.time()

    async def heartbeat(self, worker: WorkerInfo, lease: float) -> None:
        self._leases[worker.id] = worker, time.monotonic() + lease

    def linger(self) -> None:
        self._store.lingering += [worker for worker, _ in self._leases.values()]

    async def workers(self) -> list[WorkerInfo]:
        leases = {name: lease for each in self._store.connections for name, lease in list(each._leases.items())}
        leases |= {worker.id: (worker, 0.0) for worker in self._store.lingering}
        return [
            worker if expires > time.monotonic() else worker.model_copy(update={"state": "silent"})
            for worker, expires in leases.values()
        ]

    async def forget_silent(self, workers: Collection[str], seconds: float) -> None:
        """All workers are of this process, so none can be proved to have stopped before it ends."""

    async def changed(self) -> None:
        await self._news.wait()
        self._news.clear()

    async def check(self) -> list[str]:
        return []

    def _find(self, key: RunKey) -> _Run | None:
        run = self._store.runs.get(key.id)
        return run if run and run.head.nonce == key.nonce else None

    def _entries(self, team: str, kind: str) -> Iterator[tuple[str, QueueEntry]]:
        for name, queued in self._store.queue.items():
            yield from ((name, entry) for entry in queued.entries if (queued.team, entry.kind) == (team, kind))

    def _unqueue(self, run_id: str, ended: bool) -> None:
        self._store.queue.pop(run_id, None)
        if ended:
            self._store.keys = {key: holder for key, holder in self._store.keys.items() if holder != run_id}

    def _tell_others(self) -> None:
        for other in self._store.connections:
            if other is not self:
                with suppress(RuntimeError):  # Its loop has just closed.
                    other._loop.call_soon_threadsafe(other._news.set)


def _place(entry: QueueEntry) -> tuple[int, int, float]:
    return -entry.priority, entry.running, entry.due
