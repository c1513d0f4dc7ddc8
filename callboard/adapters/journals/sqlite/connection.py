"""One process's handle on a journal in SQLite."""

import asyncio
import json
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio

from callboard.adapters.journals import rows
from callboard.adapters.journals.listing import query as listing_query
from callboard.adapters.journals.sqlite import queue
from callboard.adapters.journals.sqlite.database import Database
from callboard.adapters.journals.worker_locks import WorkerLocks
from callboard.core.ports.journal import (
    UNDER_WAY,
    Append,
    Claimed,
    Decide,
    Head,
    JournalConnection,
    Listing,
    RunKey,
    Unobserved,
    Wakings,
    Wanted,
    labels_of,
    refusal,
)
from callboard.errors import CallboardError, JournalError
from callboard.messages.records import Record
from callboard.messages.results import RunSummary, WorkerInfo

POLL = 0.05
"""SQLite cannot wake another process, so an idle one looks at a counter in shared memory this often."""
HEAD = "SELECT nonce, head, time, status FROM runs WHERE id = ?"
RECORDS = "SELECT seq, task_id, format, type, body FROM events WHERE run_id = ?1"
FORGET_SILENT = "DELETE FROM leases WHERE id = ? AND beat < ?"
EXISTS = "EXISTS (SELECT 1 FROM runs WHERE id = ?1 AND nonce = ?2)"


class SqliteConnection(JournalConnection):
    def __init__(self, path: Path) -> None:
        self._database = Database(path)
        self._locks = WorkerLocks(Path(f"{path}-workers"))
        self._workers: set[str] = set()
        self._lingers = False
        self._version = 0

    async def open(self) -> None:
        await self._database.open()
        self._version = await self._data_version()

    async def close(self) -> None:
        self._locks.release(self._lingers)
        try:
            # The released locks say the same, so this may fail, as it does on a full disk.
            with anyio.move_on_after(1, shield=True), suppress(JournalError):
                if self._workers and not self._lingers:
                    await self._database.write(lambda: self._forget(self._workers))
                    self._discard_locks(self._workers)
        finally:
            with anyio.CancelScope(shield=True):
                await self._database.close()

    async def append(self, known: Mapping[str, Head], decide: Decide, durable: bool) -> dict[str, CallboardError]:
        def work() -> dict[str, CallboardError]:
            refused, now = {}, time.time()
            for run_id, seen in known.items():
                head = self._head(run_id)
                if error := refusal(run_id, seen, head):
                    refused[run_id] = error
                    continue
                behind = head.seq > seen.seq
                missed = self._execute(f"{RECORDS} AND seq > ?2 ORDER BY seq", run_id, seen.seq) if behind else []
                if append := decide(run_id, head, [Record(*row) for row in missed], now):
                    self._store(run_id, head, append, now)
            return refused

        return await self._database.write(work, durable)

    def _store(self, run_id: str, head: Head, append: Append, now: float) -> None:
        _, nonce, records, summary, observed, entries, contents, snapshot = append
        if entries is not None:
            queue.replace(self._database.db, run_id, append, now)
        if not records:
            return
        self._database.db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", [(run_id, *r) for r in records])
        for uri, data in contents.items():
            self._execute("INSERT OR IGNORE INTO contents VALUES (?, ?, ?)", run_id, uri, data)
        if snapshot:
            self._execute("REPLACE INTO snapshots VALUES (?, ?)", run_id, snapshot)
        if summary:
            query = """INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?7, NULL) ON CONFLICT (id)
                DO UPDATE SET status = ?3, pooled = ?4, head = ?6, time = ?7, summary = ?8, changed = ?7"""
            line = summary.team, summary.status, summary.pooled, nonce, records[-1].seq, now, summary.model_dump_json()
            self._execute(query, run_id, *line)
            for label in () if head.seq else labels_of(summary.metadata, summary.memory_scope):
                self._execute("INSERT INTO labels SELECT ?, number, id FROM runs WHERE id = ?", label, run_id)
        else:
            self._execute("UPDATE runs SET head = ?, time = ? WHERE id = ?", records[-1].seq, now, run_id)
        if head.status not in UNDER_WAY:
            self._execute("INSERT INTO wakings VALUES (NULL, ?, ?)", run_id, records[0].seq)
        if not observed:
            self._execute("INSERT INTO unobserved VALUES (?, ?, ?)", run_id, records[0].seq, records[-1].seq)

    async def scan(self, run: RunKey, after: int, limit: int, task_id: str | None = None) -> list[Record]:
        query = f"{RECORDS} AND {EXISTS} AND seq > ?3 AND task_id = coalesce(?4, task_id) ORDER BY seq LIMIT ?5"
        return [Record(*row) for row in await self._rows(query, *run, after, task_id, limit)]

    async def snapshot(self, run: RunKey) -> bytes | None:
        found = await self._rows(f"SELECT CAST(data AS BLOB) FROM snapshots WHERE run_id = ?1 AND {EXISTS}", *run)
        return found[0][0] if found else None

    async def heads(self, run_ids: Collection[str]) -> dict[str, Head]:
        query = "SELECT id, nonce, head, time, status FROM runs WHERE id IN (SELECT value FROM json_each(?))"
        return {run_id: Head(*head) for run_id, *head in await self._rows(query, json.dumps(list(run_ids)))}

    async def runs(self, listing: Listing) -> list[RunSummary]:
        query, values = listing_query(listing, prefix="", slot="?")
        return [rows.summary_of(*row) for row in await self._rows(query, *values)]

    async def wakings(self, team: str | None, since: int | None) -> Wakings:
        [(mark,)] = await self._rows("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'wakings'")
        query = """SELECT id, first FROM wakings CROSS JOIN runs ON id = run_id
            WHERE mark > ? AND team = coalesce(?, team) ORDER BY mark"""
        return Wakings(mark, rows.earliest(await self._rows(query, since, team)))

    async def delete(self, heads: Mapping[str, Head]) -> list[str]:
        def work() -> list[str]:
            unchanged = [run_id for run_id, head in heads.items() if self._head(run_id)[:2] == head[:2]]
            for run_id in unchanged:
                self._execute("DELETE FROM runs WHERE id = ?", run_id)
                for table in ("events", "contents", "unobserved", "queue", "keys", "labels", "wakings", "snapshots"):
                    self._execute(f"DELETE FROM {table} WHERE run_id = ?", run_id)
            return unchanged

        deleted = await self._database.write(work, durable=True, slow=True)
        await self._database.clear_log()
        return deleted

    async def claim(self, wanted: Wanted) -> Claimed:
        database = self._database
        found = await database.read(lambda: queue.claim(database.db, wanted, time.time(), take=False))
        if found.ready or found.alarms:
            return await database.write(lambda: queue.claim(database.db, wanted, time.time(), take=True))
        return found

    async def abandoned(self, team: str, alive: Collection[str]) -> dict[str, list[str]]:
        query = """SELECT run_id, name FROM queue
            WHERE team = ? AND kind = 'held' AND name NOT IN (SELECT value FROM json_each(?))"""
        return rows.grouped(await self._rows(query, team, json.dumps(list(alive))))

    async def key_holder(self, team: str, key: str) -> str | None:
        found = await self._rows("SELECT run_id FROM keys WHERE team = ? AND key = ?", team, key)
        return found[0][0] if found else None

    async def take_unobserved(self, team: str, run_ids: Collection[str] | None) -> list[Unobserved]:
        chosen = "pooled AND ?2" if run_ids is None else "id IN (SELECT value FROM json_each(?2))"
        query = f"""SELECT id, nonce, first, last FROM unobserved CROSS JOIN runs ON id = run_id
            WHERE team = ?1 AND {chosen} ORDER BY run_id, first"""
        values = team, run_ids is None or json.dumps(list(run_ids))

        def take() -> list[Unobserved]:
            taken = [Unobserved(RunKey(*row[:2]), *row[2:]) for row in self._execute(query, *values)]
            for run, first, _ in taken:
                self._execute("DELETE FROM unobserved WHERE run_id = ? AND first = ?", run.id, first)
            return taken

        return await self._database.write(take) if await self._rows(f"{query} LIMIT 1", *values) else []

    async def put_content(self, run: RunKey, uri: str, data: bytes) -> None:
        query = f"INSERT OR IGNORE INTO contents SELECT ?1, ?3, ?4 WHERE {EXISTS}"
        await self._database.write(lambda: self._execute(query, *run, uri, data), slow=True)

    async def get_content(self, run: RunKey, uri: str, start: int, size: int | None) -> bytes | None:
        def work() -> bytes | None:
            query = f"SELECT rowid FROM contents WHERE run_id = ?1 AND {EXISTS} AND uri = ?3"
            for (row,) in self._database.db.execute(query, (*run, uri)):
                with self._database.db.blobopen("contents", "data", row, readonly=True) as blob:
                    blob.seek(min(start, len(blob)))
                    return blob.read(-1 if size is None else min(size, len(blob)))
            return None

        return await self._database.read(work, slow=True)

    async def list_content(self, run: RunKey) -> list[str]:
        return [uri for (uri,) in await self._rows(f"SELECT uri FROM contents WHERE run_id = ?1 AND {EXISTS}", *run)]

    async def update_shared(self, key: str, change: Callable[[str | None, float], str | None]) -> None:
        def work() -> None:
            [(stored,)] = self._execute("SELECT max(value) FROM counters WHERE key = ?", key)
            if (value := change(stored, time.time())) is None:
                self._execute("DELETE FROM counters WHERE key = ?", key)
            else:
                self._execute("REPLACE INTO counters VALUES (?, ?)", key, value)

        await self._database.write(work)

    async def read_shared(self, prefix: str) -> tuple[dict[str, str], float]:
        query = "SELECT key, value FROM counters WHERE key >= ? AND key < ?"
        return dict(await self._rows(query, prefix, f"{prefix}\U0010ffff")), time.time()

    async def heartbeat(self, worker: WorkerInfo, lease: float) -> None:
        def work() -> list[str]:
            others = self._execute("SELECT id, locks FROM leases") if worker.id not in self._workers else []
            self._forget(dead := [name for name, locks in others if self._locks.state(name, locks) == "dead"])
            self._workers.add(worker.id)
            row = worker.id, time.time(), lease, self._locks.hold(worker.id), worker.model_dump_json()
            self._execute("REPLACE INTO leases VALUES (?, ?, ?, ?, ?)", *row)
            return dead

        self._discard_locks(await self._database.write(work))

    def linger(self) -> None:
        self._lingers = True

    async def workers(self) -> list[WorkerInfo]:
        # A heartbeat from the future was made by a wrong clock, and counts no longer than any other.
        return [
            rows.worker_of(name, info, state, abs(time.time() - beat) < lease)
            for name, beat, lease, locks, info in await self._rows("SELECT * FROM leases")
            if (state := self._locks.state(name, locks)) != "dead"
        ]

    async def forget_silent(self, workers: Collection[str], seconds: float) -> None:
        old = [(worker, time.time() - seconds) for worker in workers]
        await self._database.write(lambda: self._database.db.executemany(FORGET_SILENT, old))

    async def changed(self) -> None:
        seen, pause = self._version, POLL / 8
        while self._version == seen:
            await asyncio.sleep(pause)
            pause = min(POLL, pause * 2)
            self._version = await self._data_version()

    async def check(self) -> list[str]:
        def work() -> list[str]:
            problems = [problem for (problem,) in self._execute("PRAGMA integrity_check") if problem != "ok"]
            lost = self._execute("SELECT DISTINCT run_id FROM events WHERE run_id NOT IN (SELECT id FROM runs)")
            return problems + [f"The events of run '{run_id}' are in no listing." for (run_id,) in lost]

        return await self._database.read(work, slow=True)

    def _head(self, run_id: str) -> Head:
        return Head(*found[0]) if (found := self._execute(HEAD, run_id)) else Head()

    def _forget(self, workers: Collection[str]) -> None:
        for worker in workers:
            self._execute("DELETE FROM leases WHERE id = ?", worker)

    def _discard_locks(self, workers: Collection[str]) -> None:
        """Only once their rows are gone, since the files are the proof that they are dead."""
        for worker in workers:
            self._locks.discard(worker)

    async def _data_version(self) -> int:
        return int((await self._rows("PRAGMA data_version"))[0][0])

    async def _rows(self, query: str, *values: object) -> list[Any]:
        return await self._database.read(lambda: self._execute(query, *values))

    def _execute(self, query: str, *values: object) -> list[Any]:
        return self._database.db.execute(query, values).fetchall()
