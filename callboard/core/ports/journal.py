"""The journal port: what the runtime needs of a store.

An id can be deleted and used again, so a run is known by its id together with a random nonce. A store reads and
writes for a `RunKey` only while that very run exists. This keeps a worker that has not heard of a deletion from
writing to, or reading from, whatever took the run's place.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from callboard.core.values import digest
from callboard.errors import CallboardError, JournalError, RunNotFound, UnreadableRun
from callboard.messages.records import Record
from callboard.messages.results import RunSummary, WorkerInfo

UNDER_WAY = ("queued", "running")
UNENDED = (*UNDER_WAY, "waiting")
ENDINGS = ("completed", "failed", "cancelled")


class RunKey(NamedTuple):
    id: str
    nonce: str


class Head(NamedTuple):
    """Where a run ends. `seq` is 0 for one that does not exist."""

    nonce: str = ""
    seq: int = 0
    time: float = 0
    """Of the last commit."""
    status: str = ""


class QueueEntry(NamedTuple):
    """A submitted run has a task that is ready, a time at which it needs a look, or a worker that holds part of it."""

    kind: Literal["ready", "alarm", "held"]
    name: str
    """The agent whose task is ready, or the worker."""
    due: float
    priority: int = 0
    running: int = 0
    """Of two runs with one priority, the one with fewer tasks in progress goes first."""
    key: str | None = None
    """Once a run has been claimed under a key, no other is until that run has ended."""


class Wanted(NamedTuple):
    """What a worker asks of the queue."""

    team: str
    roles: Collection[str]
    ready: int
    alarms: int
    """The most runs of each kind."""
    skip: Collection[str] = ()
    only: str | None = None


class Claimed(NamedTuple):
    ready: list[str]
    alarms: list[str]
    next_alarm: float | None
    """Seconds from now."""


CLAIM_HOLDS = 1.0
"""Seconds for which a claimed entry is kept from other workers, unless its run's entries are replaced sooner."""


class Append(NamedTuple):
    """Records for one run, numbered on from its last. There may be none if only its queue entries change."""

    team: str
    nonce: str
    records: Sequence[Record]
    summary: RunSummary | None = None
    """The run's line in the listing, unless the run is under way and has the status that it had."""
    observed: bool = True
    """False if the writer has no observers, so that a process that has some should report these events."""
    queue: Sequence[QueueEntry] | None = None
    """In place of the run's entries so far. With none left, the run gives up its concurrency key if it has ended."""
    contents: Mapping[str, bytes] = {}
    """For the content store, by URI."""
    snapshot: bytes | None = None
    """Of the run's state after these records, in place of any earlier one."""

    @property
    def ends_run(self) -> bool:
        return self.summary is not None and self.summary.status in ENDINGS


class Listing(NamedTuple):
    """Which runs to list. Each field that is set narrows the choice."""

    team: str | None = None
    statuses: Collection[str] | None = None
    labels: Collection[str] = ()
    """Those of the metadata that the runs must have."""
    changed_before: float | None = None
    """This one puts the runs in the order of their last change, and does not go with `after`."""
    after: str | None = None
    """The id of the last run on the page before."""
    limit: int | None = None


def labels_of(metadata: Mapping[str, Any], memory_scope: str | None = None) -> list[str]:
    """A digest of each item, by which a store finds the runs that have it. 1 and 1.0 are the same value."""
    items = json.loads(json.dumps([*metadata.items()]), parse_float=_number)
    return [digest(item)[:32] for item in (*items, *filter(None, [memory_scope]))]


def _number(text: str) -> float:
    return int(value) if (value := float(text)).is_integer() else value


class Wakings(NamedTuple):
    """A run wakes when it gets an event although it is new or has stopped. So no one has to look at stopped runs."""

    mark: int
    """Asking since this mark gives every later waking, and perhaps some of these again."""
    runs: dict[str, int]
    """By run, the first event of its earliest waking."""


class Unobserved(NamedTuple):
    run: RunKey
    first: int
    last: int


Decide = Callable[[str, Head, Sequence[Record], float], Append | None]
"""Gets a run's id, its head in the store, the records that the caller has missed, and the journal's time."""


class CommitLost(JournalError):
    """A transaction is known not to have committed, and may be decided and tried again."""


class JournalConnection(Protocol):
    """One process's handle on a journal. Its methods may be called concurrently, but only one `append` at a time.

    A method that writes raises `JournalError`, and writes nothing, once the journal has a newer format.
    """

    async def append(self, known: Mapping[str, Head], decide: Decide, durable: bool) -> dict[str, CallboardError]:
        """In one transaction: lock these runs, call `decide` once for each, and store what it returns.

        A run that `refusal` objects to is not decided on, and is returned with that error. A `durable` commit is
        on disk when this returns. Any other survives the process at least.
        """

    async def scan(self, run: RunKey, after: int, limit: int, task_id: str | None = None) -> list[Record]:
        """A run's records in order, or one task's. A run that does not exist has none."""

    async def snapshot(self, run: RunKey) -> bytes | None:
        """The last one that came with an append."""

    async def heads(self, run_ids: Collection[str]) -> dict[str, Head]:
        """Those of these runs that exist."""

    async def runs(self, listing: Listing) -> list[RunSummary]:
        """Newest first."""

    async def wakings(self, team: str | None, since: int | None) -> Wakings:
        """Without `since`, only the mark."""

    async def delete(self, heads: Mapping[str, Head]) -> list[str]:
        """Remove each of these runs that still has this head, with all that belongs to it. Returns their ids."""

    async def claim(self, wanted: Wanted) -> Claimed:
        """The runs that are first in the queue. An alarm that was set in the future, by a wrong clock, is due."""

    async def abandoned(self, team: str, alive: Collection[str]) -> dict[str, list[str]]:
        """By run, the workers other than these that hold a part of it."""

    async def key_holder(self, team: str, key: str) -> str | None:
        """The run that has this concurrency key."""

    async def take_unobserved(self, team: str, run_ids: Collection[str] | None) -> list[Unobserved]:
        """The appends that no observer saw, of these runs or of the team's submitted ones. Each is given once."""

    async def put_content(self, run: RunKey, uri: str, data: bytes) -> None: ...

    async def get_content(self, run: RunKey, uri: str, start: int, size: int | None) -> bytes | None: ...

    async def list_content(self, run: RunKey) -> list[str]: ...

    async def update_shared(self, key: str, change: Callable[[str | None, float], str | None]) -> None:
        """Replace a value that all runs share with `change(value, now)`, atomically. None deletes it."""

    async def read_shared(self, prefix: str) -> tuple[dict[str, str], float]:
        """The shared values whose keys start like this, and the journal's time."""

    async def heartbeat(self, worker: WorkerInfo, lease: float) -> None:
        """Say that this worker is alive for `lease` seconds more. Closing the connection says that it is dead."""

    def linger(self) -> None:
        """Have closing leave the worker silent, not dead, because one of its calls may still be running."""

    async def workers(self) -> list[WorkerInfo]:
        """Those that are alive or silent. One that has sent a heartbeat and is not listed is proven dead."""

    async def forget_silent(self, workers: Collection[str], seconds: float) -> None:
        """Remove those of these workers that have sent no heartbeat for so long. They then count as dead."""

    async def changed(self) -> None:
        """Return once another connection may have written since the last return. For one task only."""

    async def check(self) -> list[str]:
        """What is wrong with the store's own structure."""


class AgentPoolStore(ABC):
    """Where a team's runs live. Any number of connections, in any process, see each other."""

    paths: Sequence[Path] = ()
    """The files and folders that tools must be kept from."""
    secrets: Sequence[str] = ()
    is_shared: bool = True
    """Whether other processes can reach it."""

    @abstractmethod
    def connect(self) -> AbstractAsyncContextManager[JournalConnection]: ...


def refusal(run_id: str, known: Head, stored: Head) -> CallboardError | None:
    """Why someone who has read a run up to `known` cannot go on with it."""
    if known.seq and (not stored.seq or stored.nonce != known.nonce):
        return RunNotFound(f"Run '{run_id}' has been deleted.")
    if stored.seq < known.seq:
        return UnreadableRun(
            f"The journal has lost events of run '{run_id}': it was restored from a backup, or taken over by a "
            "replica that was behind. Check what the run's tools did before you resume it."
        )
    return None
