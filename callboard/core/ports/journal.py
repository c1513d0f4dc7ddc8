"""The journal port."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import NamedTuple, Protocol

from callboard.errors import JournalError
from callboard.messages.events import StoredEvent
from callboard.messages.results import RunSummary, WorkerInfo


class Append(NamedTuple):
    """Events for one run, numbered on from its last."""

    run_id: str
    events: Sequence[StoredEvent]
    summary: RunSummary | None
    """The run's line in the index, if it is new or has changed."""


DecideAppends = Callable[[Mapping[str, Sequence[StoredEvent]], float], Sequence[Append]]


class CommitLost(JournalError):
    """A transaction is known not to have committed, and may be decided and tried again."""


class JournalConnection(Protocol):
    """One process's handle on a journal. Its methods may be called concurrently, but only one `append` at a time."""

    async def append(self, heads: Mapping[str, int], decide: DecideAppends, durable: bool) -> None:
        """In one transaction: lock the runs, call `decide` once and store what it returns.

        `decide` gets, for each run that has any, the events after the caller's head, and the journal's
        time. A `durable` commit is on disk when this returns; any other survives the process at least.
        """

    async def scan(
        self, run_id: str, after: int = 0, limit: int | None = None, task_id: str | None = None
    ) -> Iterator[StoredEvent]:
        """A run's events in order, or one task's, as of this call. An unknown run has none.

        Each is decoded when it is reached. A page of them alive at once would set off the garbage collector.
        """

    async def read(
        self, run_id: str, after: int = 0, limit: int | None = None, task_id: str | None = None
    ) -> list[StoredEvent]:
        return list(await self.scan(run_id, after, limit, task_id))

    async def heads(self, run_ids: Collection[str]) -> dict[str, int]:
        """The last `seq` of each of these runs that exists."""

    async def runs(
        self, team: str | None = None, statuses: Collection[str] | None = None, pooled: bool | None = None
    ) -> list[RunSummary]:
        """Newest first."""

    async def delete(self, run_id: str, head: int) -> bool:
        """Remove a run with its content, unless it has events after `head`."""

    async def put_content(self, run_id: str, uri: str, data: bytes) -> None: ...

    async def get_content(self, run_id: str, uri: str, start: int, size: int | None) -> bytes | None: ...

    async def update_shared(self, key: str, change: Callable[[str | None, float], str]) -> None:
        """Replace a value that all runs share with `change(value, now)`, atomically."""

    async def heartbeat(self, worker: WorkerInfo, lease: float) -> None:
        """Say that this worker is alive for `lease` seconds more. Closing the connection ends that."""

    async def workers(self) -> list[WorkerInfo]:
        """Those that are alive or silent. One that has sent a heartbeat and is not listed is dead."""

    async def changed(self) -> None:
        """Return once another connection may have written since the last return. For one task only."""


class AgentPoolStore(ABC):
    """Where a team's runs live. Any number of connections, in any process, see each other."""

    paths: Sequence[Path] = ()
    """The files and folders that tools must be kept from."""
    secrets: Sequence[str] = ()
    _instant = False
    """Its connections' `append` never waits, so any task may call it and none is cancelled inside it."""

    @abstractmethod
    def connect(self) -> AbstractAsyncContextManager[JournalConnection]: ...
