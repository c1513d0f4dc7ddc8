"""One process's handle on a journal in PostgreSQL."""

import asyncio
import json
import secrets as random
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import starmap
from typing import Any

import anyio

from callboard.adapters.journals import codec, process_lock
from callboard.adapters.journals import postgres_link as link
from callboard.adapters.journals.postgres_schema import migrate
from callboard.core.ports.journal import Append, CommitLost, DecideAppends, JournalConnection
from callboard.errors import JournalError
from callboard.messages.events import StoredEvent
from callboard.messages.results import RunSummary, WorkerInfo

Rows = list[tuple[Any, ...]]
NOTICE_GAP = 0.01
POLL = 2.0
"""A writer can die between its commit and its notice, so listeners also look this often."""
NOW = "extract(epoch FROM clock_timestamp())::float8"
# Rows are locked in one order by everyone, so batches cannot deadlock. A row without a head is no run yet.
LOCK = """INSERT INTO callboard_runs (id) SELECT unnest(%(ids)s::text[]) ORDER BY 1
    ON CONFLICT (id) DO UPDATE SET head = 0 WHERE false"""
HEADS = f"SELECT id, head, {NOW} FROM callboard_runs WHERE id = ANY(%(ids)s::text[])"
MISSED = """SELECT name, format, type, body FROM unnest(%s::text[], %s::bigint[]) AS known (name, head),
    LATERAL (SELECT * FROM callboard_events WHERE run_id = name AND seq > head ORDER BY seq) AS later ORDER BY seq"""
STORE = """INSERT INTO callboard_events SELECT * FROM json_to_recordset(%s)
        AS (r text, s bigint, t text, f integer, k text, b text);
    UPDATE callboard_runs SET head = h, team = coalesce(t, team), status = coalesce(s, status),
        pooled = coalesce(p, pooled), summary = coalesce(j, summary)
        FROM json_to_recordset(%s) AS (i text, h bigint, t text, s text, p boolean, j text)
        WHERE id = i AND id = ANY(%s::text[]);
    COMMIT"""


class PostgresConnection(JournalConnection):
    """Only the writer's link ever waits for a lock, so reads and heartbeats go on behind a frozen worker."""

    def __init__(self, address: link.Address) -> None:
        self._reader = link.Link(address, link.FIRST_WAIT)
        self._writer = link.Link(address, link.LONGEST_WAIT)
        self._turn = asyncio.Lock()
        self._stall = link.STALL
        self._loop = asyncio.get_running_loop()
        self._name = random.token_hex(8)
        self._listener: link.Listener | None = None
        self._news = asyncio.Event()
        self._notice: asyncio.TimerHandle | None = None
        self._noticed = 0.0
        self._neighbours = process_lock.Neighbours()

    async def set_up(self) -> None:
        await self._reader.do(migrate)
        self._reader.patience = link.LONGEST_WAIT

    async def close(self) -> None:
        if self._listener:
            self._listener.close()
        if self._notice:
            self._notice.cancel()
            self._notify()
        await self._writer.close()
        if ours := self._neighbours.leave():
            self._reader.soon("DELETE FROM callboard_workers WHERE id = ANY(%s)", list(map(_key, ours)))
        await self._reader.close()

    async def append(self, heads: Mapping[str, int], decide: DecideAppends, durable: bool) -> None:
        """Every commit is durable: one that a server's crash took back would leave its writers ahead of it."""
        if not heads:
            return
        names = {_key(run_id): run_id for run_id in heads}
        begin = f"BEGIN; SET LOCAL idle_in_transaction_session_timeout = '{self._stall}s'; {LOCK}; {HEADS}"
        async with self._turn:
            try:
                rows = await self._writer.do(lambda db: _last(db, begin, {"ids": list(names)}), hurry=True)
                missed = await self._missed(heads, {names[name]: head for name, head, _ in rows})
                if appends := [append for append in decide(missed, rows[0][2]) if append.events]:
                    await self._store(appends)
                else:
                    self._writer.roll_back()
            except BaseException:
                self._writer.roll_back()
                raise

    async def _missed(self, heads: Mapping[str, int], stored: Mapping[str, int]) -> dict[str, list[StoredEvent]]:
        """Read on the other link: the server cannot time out a transaction while it is stuck sending to it."""
        if lost := [run_id for run_id, head in heads.items() if stored[run_id] < head]:
            raise JournalError(
                f"The journal has lost events of run '{lost[0]}': it was deleted, restored from a backup, or taken "
                "over by a replica that was behind. Check what its tools did before you resume it."
            )
        behind = {_key(run_id): run_id for run_id, head in heads.items() if stored[run_id] > head}
        missed: dict[str, list[StoredEvent]] = {}
        if behind:
            values = list(behind), [heads[run_id] for run_id in behind.values()]
            for name, *row in await self._reader.do(lambda db: _last(db, MISSED, values), hurry=True):
                # If we have lost the lock meanwhile there may be more, and our commit will fail.
                missed.setdefault(behind[name], []).append(codec.decode(*row))
        return missed

    async def _store(self, appends: Sequence[Append]) -> None:
        events, runs = [], []
        for run_id, added, summary in appends:
            name = _key(run_id)
            for _, seq, task_id, version, kind, body in map(codec.encode, added):
                events.append({"r": name, "s": seq, "t": _key(task_id), "f": version, "k": kind, "b": body})
            line: dict[str, object] = {"i": name, "h": added[-1].seq}
            if summary:
                line |= {"t": _key(summary.team), "s": summary.status, "p": summary.pooled}
                line["j"] = summary.model_dump_json()
            runs.append(line)
        values = *(json.dumps(rows, ensure_ascii=False) for rows in (events, runs)), [run["i"] for run in runs]
        try:
            await self._writer.do(lambda db: db.execute(STORE, values), again=False)
        except link.Dropped:
            # Taking the lock again waits until the earlier transaction has ended, one way or the other.
            find = f"BEGIN; {LOCK}; SELECT FROM callboard_events WHERE (run_id, seq, body) = (%(r)s, %(s)s, %(b)s)"
            found = await self._writer.do(lambda db: _last(db, find, events[-1] | {"ids": [events[-1]["r"]]}))
            self._writer.roll_back()
            if not found:
                self._stall = min(self._stall * 2, 600)  # The cause may have been our own slowness.
                raise CommitLost(
                    f"The connection to {self._reader.address.name} keeps dropping before a commit. "
                    "What the journal holds is safe; fix the cause and resume."
                ) from None
        self._stall = link.STALL
        self._announce()

    async def scan(
        self, run_id: str, after: int = 0, limit: int | None = None, task_id: str | None = None
    ) -> Iterator[StoredEvent]:
        query = """SELECT format, type, body FROM callboard_events WHERE run_id = %s AND seq > %s
            AND task_id = coalesce(%s, task_id) ORDER BY seq LIMIT %s"""
        rows = await self._rows(query, _key(run_id), after, task_id and _key(task_id), limit)
        return starmap(codec.decode, rows)

    async def heads(self, run_ids: Collection[str]) -> dict[str, int]:
        names = {_key(run_id): run_id for run_id in run_ids}
        query = "SELECT id, head FROM callboard_runs WHERE id = ANY(%s) AND head > 0"
        return {names[name]: head for name, head in await self._rows(query, list(names))} if names else {}

    async def runs(
        self, team: str | None = None, statuses: Collection[str] | None = None, pooled: bool | None = None
    ) -> list[RunSummary]:
        query = """SELECT summary FROM callboard_runs WHERE (%s OR status = ANY(%s::text[]))
            AND team = coalesce(%s, team) AND pooled = coalesce(%s, pooled) ORDER BY number DESC"""
        rows = await self._rows(query, statuses is None, list(statuses or ()), team and _key(team), pooled)
        return [RunSummary.model_validate_json(summary) for (summary,) in rows]

    async def delete(self, run_id: str, head: int) -> bool:
        query = """WITH run AS (DELETE FROM callboard_runs WHERE id = %(id)s AND head <= %(head)s RETURNING id),
            events AS (DELETE FROM callboard_events WHERE run_id IN (SELECT id FROM run)),
            content AS (DELETE FROM callboard_content WHERE run_id IN (SELECT id FROM run)) SELECT;
            SELECT FROM callboard_runs WHERE id = %(id)s"""
        async with self._turn:
            return not await self._writer.do(lambda db: _last(db, query, {"id": _key(run_id), "head": head}))

    async def put_content(self, run_id: str, uri: str, data: bytes) -> None:
        query = "INSERT INTO callboard_content VALUES (%s, %s, %s) ON CONFLICT DO NOTHING"
        await self._rows(query, _key(run_id), _key(uri), data)

    async def get_content(self, run_id: str, uri: str, start: int, size: int | None) -> bytes | None:
        most = 2**30 - 1  # No value in PostgreSQL is larger.
        query = "SELECT substr(data, %s, %s) FROM callboard_content WHERE run_id = %s AND uri = %s"
        size = most if size is None else min(size, most)
        rows = await self._rows(query, min(start, most) + 1, size, _key(run_id), _key(uri))
        return bytes(rows[0][0]) if rows else None

    async def update_shared(self, key: str, change: Callable[[str | None, float], str]) -> None:
        lock = f"""BEGIN; INSERT INTO callboard_shared VALUES (%s) ON CONFLICT (key)
            DO UPDATE SET key = excluded.key RETURNING value, {NOW}"""
        written = None

        def work(db: link.Db) -> None:
            nonlocal written
            [(stored, now)] = _last(db, lock, [_key(key)])
            if written is None or stored != written:
                written = json.dumps(change(stored and json.loads(stored), now))
            db.execute("UPDATE callboard_shared SET value = %s WHERE key = %s; COMMIT", [written, _key(key)])

        async with self._turn:
            await self._writer.do(work)

    async def heartbeat(self, worker: WorkerInfo, lease: float) -> None:
        self._neighbours.join(worker.id)
        query = f"""INSERT INTO callboard_workers VALUES (%s, {NOW}, %s, %s)
            ON CONFLICT (id) DO UPDATE SET beat = excluded.beat, lease = excluded.lease, info = excluded.info"""
        await self._rows(query, _key(worker.id), lease, worker.model_dump_json())

    async def workers(self) -> list[WorkerInfo]:
        # No one can send a heartbeat to a server that is away, so each lease starts afresh when it is back.
        query = f"""SELECT info, lease,
            {NOW} - greatest(beat, extract(epoch FROM pg_postmaster_start_time())::float8) FROM callboard_workers"""
        listed = []
        for info, lease, quiet in await self._rows(query):
            worker = WorkerInfo.model_validate_json(info)
            if self._neighbours.has_died(worker.id):
                await self._rows("DELETE FROM callboard_workers WHERE id = %s", _key(worker.id))
                self._neighbours.bury(worker.id)
            elif min(quiet, time.monotonic() - self._reader.mended) < lease:
                listed.append(worker)
            else:
                listed.append(worker.model_copy(update={"state": "silent"}))
        return listed

    async def changed(self) -> None:
        self._listener = self._listener or link.Listener(
            self._reader.address, self._name, lambda: self._loop.call_soon_threadsafe(self._news.set)
        )
        with anyio.move_on_after(POLL):
            await self._news.wait()
        self._news.clear()

    def _announce(self) -> None:
        """Outside the append, where a notice would make all of the server's commits queue, and one for a burst."""
        if not self._notice:
            self._notice = self._loop.call_at(self._noticed + NOTICE_GAP, self._notify)

    def _notify(self) -> None:
        self._notice, self._noticed = None, self._loop.time()
        self._reader.soon(f"NOTIFY {link.CHANNEL}, %s", self._name)

    async def _rows(self, query: str, *values: object) -> Rows:
        return await self._reader.do(lambda db: _last(db, query, values or None))


def _last(db: link.Db, statements: str, values: Sequence[object] | Mapping[str, object] | None) -> Rows:
    """The rows of the last statement."""
    cursor = db.execute(statements, values)
    while cursor.nextset():
        pass
    return [] if cursor.description is None else cursor.fetchall()


def _key(text: str) -> str:
    """As `text` can hold it, which rules out NUL."""
    return json.dumps(text)[1:-1]
