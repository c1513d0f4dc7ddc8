"""The journal in one SQLite file, for any number of processes on one machine."""

import asyncio
import json
import os
import random
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from itertools import starmap
from pathlib import Path
from typing import TypeVar

import anyio

from callboard.adapters.journals import codec, process_lock
from callboard.core.ports.journal import AgentPoolStore, DecideAppends, JournalConnection
from callboard.errors import JournalError
from callboard.messages.events import StoredEvent
from callboard.messages.results import RunSummary, WorkerInfo

T = TypeVar("T")
APPLICATION_ID = int.from_bytes(b"CLBD")
POLL = 0.05
"""SQLite cannot wake another process, so an idle one looks at a counter in shared memory this often."""
QUICK_SYNC = 0.001
"""A disk that syncs in less time than this is waited for on the event loop: a thread would cost about as much."""
LONGEST_WAIT = 600
SCHEMA = (
    """CREATE TABLE events (run_id TEXT NOT NULL, seq INTEGER NOT NULL, task_id TEXT NOT NULL,
        format INTEGER NOT NULL, type TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (run_id, seq))""",
    """CREATE TABLE runs (id TEXT PRIMARY KEY, team TEXT NOT NULL, status TEXT NOT NULL,
        pooled INTEGER NOT NULL, summary TEXT NOT NULL)""",
    "CREATE INDEX runs_by_status ON runs (status)",
    "CREATE TABLE content (run_id TEXT NOT NULL, uri TEXT NOT NULL, data BLOB NOT NULL, PRIMARY KEY (run_id, uri))",
    "CREATE TABLE shared (key TEXT PRIMARY KEY, value TEXT NOT NULL)",
    "CREATE TABLE workers (id TEXT PRIMARY KEY, expires REAL NOT NULL, info TEXT NOT NULL)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {codec.FORMAT}",
)
READ = "SELECT format, type, body FROM events WHERE run_id = ? AND seq > ?"


class SqliteAgentPoolStore(AgentPoolStore):
    """The file and its folder are made on first use. It must be on a local disk."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        self.paths = [Path(f"{self.path}{suffix}") for suffix in ("", "-wal", "-shm", "-journal", "-workers")]

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[JournalConnection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            # Only a file that we make is opened outside SQLite: closing any other would drop its locks.
            with suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
            db = sqlite3.connect(self.path, timeout=0, isolation_level=None, check_same_thread=False)
        except (OSError, sqlite3.Error) as error:
            cause = "it is a folder" if self.path.is_dir() else error
            raise JournalError(
                f"Cannot open the journal {self.path}: {cause}. Choose another path.", misuse=True
            ) from None
        connection = _Connection(db, self.path, self.paths[-1])
        try:
            await connection.set_up()
            yield connection
        finally:
            connection.close()


class _Connection(JournalConnection):
    """Statements run on the event loop, where they take microseconds; only a slow sync to disk takes a thread."""

    def __init__(self, db: sqlite3.Connection, path: Path, lock_folder: Path) -> None:
        self._db = db
        self._path = path
        self._lock_folder = lock_folder
        self._turn = asyncio.Lock()
        self._thread = anyio.CapacityLimiter(1)
        self._locks: dict[str, process_lock.ProcessLock] = {}
        self._durable = False
        self._sync_time = 2 * QUICK_SYNC
        """The slowest of the last few syncs to disk."""
        self._version = 0

    async def set_up(self) -> None:
        db = self._db

        def is_new() -> bool:
            query = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
            owner, version, tables = db.execute(query).fetchone()
            if owner != APPLICATION_ID and (owner or tables):
                raise self._foreign("it is another program's SQLite database")
            if version > codec.FORMAT:
                raise codec.too_new(f"format {version}")
            return not tables

        def create() -> None:
            for statement in SCHEMA if is_new() else ():
                db.execute(statement)

        new = await self._do(is_new)
        if self._path.stat().st_size == 1:  # SQLite takes a file of one byte for an empty database.
            raise self._foreign("it is not a SQLite database")
        if new:
            os.chmod(self._path, 0o600)
        await self._do(lambda: db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL"))
        if new:
            await self._do(create, write=True)
        self._version = await self._do(self._data_version)

    def close(self) -> None:
        self._db.close()
        for lock in self._locks.values():
            lock.release()

    async def append(self, heads: Mapping[str, int], decide: DecideAppends, durable: bool) -> None:
        db = self._db

        def work() -> None:
            missed = {}
            for run_id, head in heads.items():
                if rows := db.execute(f"{READ} ORDER BY seq", (run_id, head)).fetchall():
                    missed[run_id] = [codec.decode(*row) for row in rows]
            for run_id, events, summary in decide(missed, time.time()):
                db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", map(codec.encode, events))
                if summary:
                    db.execute(
                        "INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5) "
                        "ON CONFLICT (id) DO UPDATE SET status = ?3, pooled = ?4, summary = ?5",
                        (run_id, summary.team, summary.status, summary.pooled, summary.model_dump_json()),
                    )

        await self._do(work, write=True, durable=durable)

    async def scan(
        self, run_id: str, after: int = 0, limit: int | None = None, task_id: str | None = None
    ) -> Iterator[StoredEvent]:
        query = f"{READ} AND task_id = coalesce(?, task_id) ORDER BY seq LIMIT coalesce(?, -1)"
        return starmap(codec.decode, await self._rows(query, run_id, after, task_id, limit))

    async def heads(self, run_ids: Collection[str]) -> dict[str, int]:
        query = "SELECT value, (SELECT max(seq) FROM events WHERE run_id = value) FROM json_each(?)"
        return {run_id: head for run_id, head in await self._rows(query, json.dumps(list(run_ids))) if head}

    async def runs(
        self, team: str | None = None, statuses: Collection[str] | None = None, pooled: bool | None = None
    ) -> list[RunSummary]:
        chosen = "1" if statuses is None else f"status IN ({', '.join('?' * len(statuses))})"
        query = f"SELECT summary FROM runs WHERE {chosen} AND team = coalesce(?, team) AND pooled = coalesce(?, pooled)"
        rows = await self._rows(f"{query} ORDER BY rowid DESC", *(statuses or ()), team, pooled)
        return [RunSummary.model_validate_json(summary) for (summary,) in rows]

    async def delete(self, run_id: str, head: int) -> bool:
        def work() -> bool:
            if self._db.execute(READ, (run_id, head)).fetchone():
                return False
            self._db.execute("PRAGMA secure_delete=ON")
            for table, column in (("events", "run_id"), ("content", "run_id"), ("runs", "id")):
                self._db.execute(f"DELETE FROM {table} WHERE {column} = ?", (run_id,))
            return True

        return await self._do(work, write=True)

    async def put_content(self, run_id: str, uri: str, data: bytes) -> None:
        query = "INSERT OR IGNORE INTO content VALUES (?, ?, ?)"
        await self._do(lambda: self._db.execute(query, (run_id, uri, data)), write=True)

    async def get_content(self, run_id: str, uri: str, start: int, size: int | None) -> bytes | None:
        def work() -> bytes | None:
            query = "SELECT rowid FROM content WHERE run_id = ? AND uri = ?"
            for (row,) in self._db.execute(query, (run_id, uri)).fetchall():
                with self._db.blobopen("content", "data", row, readonly=True) as blob:
                    blob.seek(min(start, len(blob)))
                    return blob.read(-1 if size is None else min(size, len(blob)))
            return None

        return await self._do(work)

    async def update_shared(self, key: str, change: Callable[[str | None, float], str]) -> None:
        def work() -> None:
            row = self._db.execute("SELECT value FROM shared WHERE key = ?", (key,)).fetchone()
            self._db.execute("REPLACE INTO shared VALUES (?, ?)", (key, change(row and row[0], time.time())))

        await self._do(work, write=True)

    async def heartbeat(self, worker: WorkerInfo, lease: float) -> None:
        def work() -> None:
            if worker.id not in self._locks:
                self._locks[worker.id] = process_lock.ProcessLock(self._lock_folder / worker.id)
                for (other,) in self._db.execute("SELECT id FROM workers").fetchall():
                    if not process_lock.is_held(self._lock_folder / other):
                        process_lock.discard(self._lock_folder / other)
                        self._db.execute("DELETE FROM workers WHERE id = ?", (other,))
            row = (worker.id, time.time() + lease, worker.model_dump_json())
            self._db.execute("REPLACE INTO workers VALUES (?, ?, ?)", row)

        await self._do(work, write=True)

    async def workers(self) -> list[WorkerInfo]:
        return [
            WorkerInfo.model_validate_json(info).model_copy(update={} if expires > time.time() else {"state": "silent"})
            for name, expires, info in await self._rows("SELECT id, expires, info FROM workers")
            if name in self._locks or process_lock.is_held(self._lock_folder / name)
        ]

    async def changed(self) -> None:
        seen, pause = self._version, POLL / 8
        while self._version == seen:
            await asyncio.sleep(pause)
            pause = min(POLL, pause * 2)
            self._version = await self._do(self._data_version)

    def _data_version(self) -> int:
        return int(self._db.execute("PRAGMA data_version").fetchone()[0])

    async def _rows(self, query: str, *values: object) -> list[sqlite3.Row]:
        return await self._do(lambda: self._db.execute(query, values).fetchall())

    async def _do(self, work: Callable[[], T], write: bool = False, durable: bool = False) -> T:
        """Wait for other processes without blocking the loop. A write holds the lock before `work` starts."""
        db, waited = self._db, 0.0
        while True:
            async with self._turn:
                try:
                    if not write:
                        return work()
                    if durable != self._durable:
                        db.execute(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
                        self._durable = durable
                    db.execute("BEGIN IMMEDIATE")
                    try:
                        done = work()
                        if not durable:
                            db.commit()
                        elif self._sync_time < QUICK_SYNC:
                            self._sync()
                        else:
                            await anyio.to_thread.run_sync(self._sync, limiter=self._thread)
                        return done
                    finally:
                        db.rollback()
                except (sqlite3.Error, OSError) as error:
                    name = getattr(error, "sqlite_errorname", "")
                    if not name.startswith(("SQLITE_BUSY", "SQLITE_PROTOCOL")) or waited > LONGEST_WAIT:
                        raise self._explain(name, error) from None
            waited += (pause := random.uniform(0.0005, min(0.02, 0.002 + waited / 20)))
            await asyncio.sleep(pause)

    def _sync(self) -> None:
        began = time.perf_counter()
        self._db.commit()
        self._sync_time = max(time.perf_counter() - began, self._sync_time * 0.7)

    def _explain(self, name: str, error: Exception) -> JournalError:
        if name == "SQLITE_NOTADB":
            return self._foreign("it is not a SQLite database")
        if name.startswith("SQLITE_CORRUPT"):
            return JournalError(f"The journal {self._path} is damaged ({error}). Restore a backup.")
        if name.startswith("SQLITE_BUSY"):
            cause = f"another process has held it for {LONGEST_WAIT} s, and may be frozen"
        elif name.startswith("SQLITE_IOERR"):
            cause = f"{error}; the disk may be full, or the file at its size limit"
        else:
            cause = str(error)
        return JournalError(
            f"Cannot use the journal {self._path}: {cause}. What it holds is safe; fix the cause and resume."
        )

    def _foreign(self, why: str) -> JournalError:
        return JournalError(
            f"{self._path} is not a Callboard journal: {why}. It was not changed; choose another path.", misuse=True
        )
