"""The journal of a team that names none.

Its runs are kept where the command line keeps its own. The exception is a run that has no id and whose tools only
read: nothing could be repeated or undone, and no one could ask for it again, so it stays in memory and a program that
only has such runs leaves no file behind.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

import anyio

from callboard.adapters.journals.memory import InMemoryAgentPoolStore
from callboard.core.ports.journal import (
    AgentPoolStore,
    Claimed,
    Decide,
    Head,
    JournalConnection,
    Listing,
    RunKey,
    Unobserved,
    Wakings,
    Wanted,
)
from callboard.errors import CallboardError
from callboard.messages.records import Record
from callboard.messages.results import RunSummary, WorkerInfo


class DefaultStore(AgentPoolStore):
    def __init__(self, durable: AgentPoolStore) -> None:
        self.durable = durable
        self.memory = InMemoryAgentPoolStore()
        self.in_memory: set[str] = set()
        """The ids of the runs that are kept in memory."""
        self.paths, self.secrets, self.is_shared = durable.paths, durable.secrets, durable.is_shared

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[JournalConnection]:
        async with AsyncExitStack() as stack:
            yield _Connection(self, await stack.enter_async_context(self.memory.connect()), stack)


class _Connection(JournalConnection):
    """Passes each call to the store that has the run. The durable one is opened when it is first needed."""

    def __init__(self, store: DefaultStore, memory: JournalConnection, stack: AsyncExitStack) -> None:
        self._store = store
        self._memory = memory
        self._stack = stack
        self._durable: JournalConnection | None = None
        self._opening = asyncio.Lock()
        self._wanted = asyncio.Event()
        self._heartbeat: tuple[WorkerInfo, float] | None = None

    async def append(self, known: Mapping[str, Head], decide: Decide, durable: bool) -> dict[str, CallboardError]:
        kept = {name: head for name, head in known.items() if name not in self._store.in_memory}
        refused = await (await self._open()).append(kept, decide, durable) if kept else {}
        others = {name: head for name, head in known.items() if name not in kept}
        return refused | await self._memory.append(others, decide, durable)

    async def scan(self, run: RunKey, after: int, limit: int, task_id: str | None = None) -> list[Record]:
        return await (await self._home(run)).scan(run, after, limit, task_id)

    async def snapshot(self, run: RunKey) -> bytes | None:
        return await (await self._home(run)).snapshot(run)

    async def heads(self, run_ids: Collection[str]) -> dict[str, Head]:
        kept = [name for name in run_ids if name not in self._store.in_memory]
        durable = await self._existing() if kept else None
        return (await durable.heads(kept) if durable else {}) | await self._memory.heads(run_ids)

    async def runs(self, listing: Listing) -> list[RunSummary]:
        """Those in memory come first."""
        in_memory = listing.after in self._store.in_memory
        found = await self._memory.runs(listing) if in_memory or listing.after is None else []
        if durable := await self._existing():
            found += await durable.runs(listing._replace(after=None) if in_memory else listing)
        return found[: listing.limit]

    async def wakings(self, team: str | None, since: int | None) -> Wakings:
        """The mark is the durable store's, so those in memory are given again each time."""
        mark, found = await durable.wakings(team, since) if (durable := await self._existing()) else (0, {})
        return Wakings(mark, found | (await self._memory.wakings(team, None if since is None else 0)).runs)

    async def delete(self, heads: Mapping[str, Head]) -> list[str]:
        return [name for journal in await self._both() for name in await journal.delete(heads)]

    async def claim(self, wanted: Wanted) -> Claimed:
        return await (await self._open()).claim(wanted)

    async def abandoned(self, team: str, alive: Collection[str]) -> dict[str, list[str]]:
        return await self._opened[-1].abandoned(team, alive)

    async def key_holder(self, team: str, key: str) -> str | None:
        return await self._opened[-1].key_holder(team, key)

    async def take_unobserved(self, team: str, run_ids: Collection[str] | None) -> list[Unobserved]:
        return [each for journal in self._opened for each in await journal.take_unobserved(team, run_ids)]

    async def put_content(self, run: RunKey, uri: str, data: bytes) -> None:
        await (await self._home(run)).put_content(run, uri, data)

    async def get_content(self, run: RunKey, uri: str, start: int, size: int | None) -> bytes | None:
        return await (await self._home(run)).get_content(run, uri, start, size)

    async def list_content(self, run: RunKey) -> list[str]:
        return await (await self._home(run)).list_content(run)

    async def update_shared(self, key: str, change: Callable[[str | None, float], str | None]) -> None:
        await (await self._open()).update_shared(key, change)

    async def read_shared(self, prefix: str) -> tuple[dict[str, str], float]:
        return await (await self._existing() or self._memory).read_shared(prefix)

    async def heartbeat(self, worker: WorkerInfo, lease: float) -> None:
        self._heartbeat = worker, lease
        if worker.serving:
            await self._open()
        for journal in self._opened:
            await journal.heartbeat(worker, lease)

    def linger(self) -> None:
        for journal in self._opened:
            journal.linger()

    async def workers(self) -> list[WorkerInfo]:
        return list(
            {worker.id: worker for journal in await self._both() for worker in await journal.workers()}.values()
        )

    async def forget_silent(self, workers: Collection[str], seconds: float) -> None:
        for journal in await self._both():
            await journal.forget_silent(workers, seconds)

    async def changed(self) -> None:
        async def wait(change: Callable[[], Awaitable[None]]) -> None:
            await change()
            either.cancel_scope.cancel()

        async with anyio.create_task_group() as either:
            either.start_soon(wait, self._memory.changed)
            either.start_soon(wait, self._durable.changed if self._durable else self._appears)

    async def check(self) -> list[str]:
        return [problem for journal in await self._both() for problem in await journal.check()]

    @property
    def _opened(self) -> list[JournalConnection]:
        return [self._memory, self._durable] if self._durable else [self._memory]

    async def _both(self) -> list[JournalConnection]:
        await self._existing()
        return self._opened

    async def _home(self, run: RunKey) -> JournalConnection:
        return self._memory if run.id in self._store.in_memory else await self._open()

    async def _existing(self) -> JournalConnection | None:
        """Merely looking makes no file."""
        self._wanted.set()
        return await self._open() if self._durable or self._exists() else None

    async def _appears(self) -> None:
        await self._wanted.wait()
        while not self._exists():
            await asyncio.sleep(0.1)
        await self._open()

    def _exists(self) -> bool:
        return not self._store.paths or self._store.paths[0].exists()

    async def _open(self) -> JournalConnection:
        if self._durable is None:
            async with self._opening:
                if self._durable is None:
                    durable = await self._stack.enter_async_context(self._store.durable.connect())
                    if self._heartbeat:
                        await durable.heartbeat(*self._heartbeat)
                    self._durable = durable
                    self._wanted.set()
        return self._durable
