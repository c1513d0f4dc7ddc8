"""One process's handle on a journal in PostgreSQL."""

import asyncio
import json
import secrets as random
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import anyio

from callboard.adapters.journals import rows
from callboard.adapters.journals.listing import query as listing_query
from callboard.adapters.journals.postgres import link, queue, schema
from callboard.adapters.journals.postgres.schema import CURRENT
from callboard.adapters.journals.worker_locks import WorkerLocks, machine_folder
from callboard.core.ports.journal import (
    UNDER_WAY,
    Append,
    Claimed,
    CommitLost,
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
from callboard.errors import CallboardError
from callboard.messages.records import FORMAT, Record
from callboard.messages.results import RunSummary, WorkerInfo

Rows = list[tuple[Any, ...]]
NOTICE_GAP = 0.01
POLL = 2.0
"""A writer can die between its commit and its notice, so listeners also look this often."""
NOW = "extract(epoch FROM clock_timestamp())::float8"
# Rows are locked in one order by everyone, so batches cannot deadlock. A row without a head is no run yet.
LOCK = """INSERT INTO callboard_runs (id) SELECT unnest(%(ids)s::text[]) ORDER BY 1
    ON CONFLICT (id) DO UPDATE SET head = 0 WHERE false"""
HEAD = "id, nonce, head, time, coalesce(status, '')"
MISSED = """SELECT name, seq, task_id, format, type, body FROM unnest(%s::text[], %s::bigint[]) AS known (name, head),
    LATERAL (SELECT * FROM callboard_events WHERE run_id = name AND seq > head ORDER BY seq) AS later ORDER BY seq"""
EVENTS = """INSERT INTO callboard_events SELECT * FROM json_to_recordset(%(events)s)
    AS (r text, s bigint, t text, f integer, k text, b text)"""
# Most commits only move the heads of runs that are under way, and the server plans this statement far more quickly.
ADVANCE = f"""{EVENTS}; UPDATE callboard_runs SET head = h, time = %(now)s
    FROM json_to_recordset(%(runs)s) AS (i text, h bigint) WHERE id = i AND id = ANY(%(ids)s::text[]); COMMIT"""
STORE = f"""{EVENTS};
    WITH changed AS (SELECT * FROM json_to_recordset(%(runs)s)
            AS (i text, n text, h bigint, t text, s text, p boolean, j text, u bigint, w bigint, l text[])),
        noted AS (INSERT INTO callboard_unobserved SELECT i, u, h FROM changed WHERE u IS NOT NULL),
        woken AS (INSERT INTO callboard_wakings SELECT i, w FROM changed WHERE w IS NOT NULL),
        labelled AS (INSERT INTO callboard_labels SELECT unnest(l), (SELECT number FROM callboard_runs WHERE id = i), i
            FROM changed)
    UPDATE callboard_runs SET nonce = n, head = h, time = %(now)s, team = coalesce(t, team),
        status = coalesce(s, status), pooled = coalesce(p, pooled), summary = coalesce(j, summary),
        changed = CASE WHEN j IS NULL THEN callboard_runs.changed ELSE %(now)s END
        FROM changed WHERE id = i AND id = ANY(%(ids)s::text[]);
    DELETE FROM callboard_runs WHERE id = ANY(%(ids)s::text[]) AND head = 0;
    COMMIT"""
PUT_CONTENT = "INSERT INTO callboard_contents VALUES (%s, %s, %s) ON CONFLICT DO NOTHING"
PUT_SNAPSHOT = "INSERT INTO callboard_snapshots VALUES (%s, %s) ON CONFLICT (run_id) DO UPDATE SET data = excluded.data"
EXISTS = "SELECT id FROM callboard_runs WHERE id = %(id)s AND nonce = %(nonce)s"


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
        self._locks = WorkerLocks(machine_folder())
        self._workers: set[str] = set()
        self._lingers = False

    async def set_up(self) -> None:
        await self._reader.do(self._reader.address.refuse_shared_sessions)
        await self._reader.do(schema.bring_up_to_date)
        self._reader.patience = link.LONGEST_WAIT

    async def close(self) -> None:
        if self._listener:
            self._listener.close()
        if self._notice:
            self._notice.cancel()
            self._notify()
        await self._writer.close()
        self._locks.release(self._lingers)
        with anyio.move_on_after(1), suppress(CallboardError):
            for worker in self._workers:
                if self._lingers:
                    await self._rows(f"UPDATE callboard_leases SET lease = 0 WHERE id = %s AND {CURRENT}", _key(worker))
                else:
                    await self._forget(worker)
        await self._reader.close()

    async def append(self, known: Mapping[str, Head], decide: Decide, durable: bool) -> dict[str, CallboardError]:
        """Every commit is durable: one that a server's crash took back would leave its writers ahead of it."""
        if not known:
            return {}
        ids = {"ids": list(map(_key, known))}
        begin = f"""BEGIN; SET LOCAL idle_in_transaction_session_timeout = '{self._stall}s'; {LOCK};
            SELECT {HEAD}, {schema.VERSION}, {NOW} FROM callboard_runs WHERE id = ANY(%(ids)s::text[])"""
        async with self._turn:
            try:
                locked = await self._writer.do(lambda db: _last(db, begin, ids), hurry=True)
                version, now = locked[0][-2:]
                schema.check_format(version)
                heads = {_text(name): Head(*head) for name, *head, _, _ in locked}
                refused = {name: error for name in known if (error := refusal(name, known[name], heads[name]))}
                good = {name: head for name, head in known.items() if name not in refused}
                missed = await self._missed({name: head for name, head in good.items() if heads[name].seq > head.seq})
                decided = ((name, decide(name, heads[name], missed.get(name, ()), now)) for name in good)
                if appends := {name: append for name, append in decided if append}:
                    await self._store(appends, heads, ids | {"now": now})
                else:
                    self._writer.roll_back()
                return refused
            except BaseException:
                self._writer.roll_back()
                raise

    async def _missed(self, behind: Mapping[str, Head]) -> dict[str, list[Record]]:
        """Read on the other link: the server cannot time out a transaction while it is stuck sending to it."""
        missed: dict[str, list[Record]] = {}
        if behind:
            values = list(map(_key, behind)), [head.seq for head in behind.values()]
            for name, *row in await self._reader.do(lambda db: _last(db, MISSED, values), hurry=True):
                # If we have lost the lock meanwhile there may be more, and our commit will fail.
                missed.setdefault(_text(name), []).append(_record(*row))
        return missed

    async def _store(self, appends: Mapping[str, Append], heads: Mapping[str, Head], values: Mapping[str, Any]) -> None:
        events, runs, entries, requeued, ended = [], [], [], [], []
        blobs: list[tuple[str, Sequence[object]]] = []
        for run_id, append in appends.items():
            team, nonce, records, summary, observed, its_entries, contents, snapshot = append
            name = _key(run_id)
            blobs += [(PUT_CONTENT, (name, _key(uri), data)) for uri, data in contents.items()]
            blobs += [(PUT_SNAPSHOT, (name, snapshot))] if snapshot else []
            requeued += [name] * (its_entries is not None)
            ended += [name] * append.ends_run
            for entry in its_entries or ():
                texts = {
                    "run": name,
                    "team": _key(team),
                    "name": _key(entry.name),
                    "key": entry.key and _key(entry.key),
                }
                entries.append(entry._asdict() | texts)
            if not records:
                continue
            for seq, task_id, version, kind, body in records:
                events.append({"r": name, "s": seq, "t": _key(task_id), "f": version, "k": kind, "b": body})
            line: dict[str, Any] = {"i": name, "n": nonce, "h": records[-1].seq}
            line["u"] = None if observed else records[0].seq
            if summary:
                labels = labels_of(summary.metadata, summary.memory_scope)
                line |= {"t": _key(summary.team), "s": summary.status, "p": summary.pooled}
                line |= {"j": summary.model_dump_json(), "l": [] if heads[run_id].seq else labels}
            line["w"] = None if heads[run_id].status in UNDER_WAY else records[0].seq
            runs.append(line)
        values = {**values, "events": json.dumps(events, ensure_ascii=False), "runs": json.dumps(runs)}
        values |= {"requeued": requeued, "ended": ended, "entries": json.dumps(entries)}
        only_advances = all(head.seq for head in heads.values()) and not any(
            line["u"] or line["w"] or "j" in line for line in runs
        )
        statements = f"{queue.REPLACE}; " * bool(requeued) + (ADVANCE if only_advances else STORE)

        def work(db: link.Db) -> None:
            for statement, row in blobs:
                db.execute(statement, row)
            db.execute(statements, values)

        try:
            await self._writer.do(work, again=False)
        except link.Dropped:
            if not events:
                return  # The entries that stay will bring a worker back to the run.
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

    async def scan(self, run: RunKey, after: int, limit: int, task_id: str | None = None) -> list[Record]:
        query = f"""SELECT seq, task_id, format, type, body FROM callboard_events WHERE run_id = %(id)s
            AND EXISTS ({EXISTS}) AND seq > %(after)s AND task_id = coalesce(%(task)s, task_id)
            ORDER BY seq LIMIT %(limit)s"""
        found = await self._rows_of(run, query, after=after, task=task_id and _key(task_id), limit=limit)
        return [_record(*row) for row in found]

    async def snapshot(self, run: RunKey) -> bytes | None:
        found = await self._rows_of(run, f"SELECT data FROM callboard_snapshots WHERE run_id IN ({EXISTS})")
        return bytes(found[0][0]) if found else None

    async def heads(self, run_ids: Collection[str]) -> dict[str, Head]:
        query = f"SELECT {HEAD} FROM callboard_runs WHERE id = ANY(%s) AND head > 0"
        found = await self._rows(query, list(map(_key, run_ids))) if run_ids else []
        return {_text(name): Head(*head) for name, *head in found}

    async def runs(self, listing: Listing) -> list[RunSummary]:
        query, values = listing_query(listing, prefix="callboard_", slot="%s", as_key=_key)
        return [
            rows.summary_of(_text(name), _text(team), *rest) for name, team, *rest in await self._rows(query, *values)
        ]

    async def wakings(self, team: str | None, since: int | None) -> Wakings:
        # Every transaction before this mark has ended, so none of them can still add a waking.
        [(mark,)] = await self._rows("SELECT pg_snapshot_xmin(pg_current_snapshot())::text::bigint")
        query = """SELECT id, first FROM callboard_wakings JOIN callboard_runs ON id = run_id
            WHERE mark >= %s AND team = coalesce(%s, team) ORDER BY mark"""
        found = await self._rows(query, since, team and _key(team))
        return Wakings(mark, rows.earliest((_text(name), first) for name, first in found))

    async def delete(self, heads: Mapping[str, Head]) -> list[str]:
        if not heads:
            return []
        # The rows are locked first, so that the deletion sees all that was committed under those locks.
        query = f"""BEGIN; {LOCK};
            WITH run AS (DELETE FROM callboard_runs
                USING unnest(%(ids)s::text[], %(nonces)s::text[], %(seqs)s::bigint[])
                    AS given (i, n, h) WHERE id = i AND ((nonce, head) = (n, h) OR head = 0) RETURNING id),
                events AS (DELETE FROM callboard_events WHERE run_id IN (SELECT id FROM run)),
                contents AS (DELETE FROM callboard_contents WHERE run_id IN (SELECT id FROM run)),
                snapshots AS (DELETE FROM callboard_snapshots WHERE run_id IN (SELECT id FROM run)),
                entries AS (DELETE FROM callboard_queue WHERE run_id IN (SELECT id FROM run)),
                keys AS (DELETE FROM callboard_keys WHERE run_id IN (SELECT id FROM run)),
                labels AS (DELETE FROM callboard_labels WHERE run_id IN (SELECT id FROM run)),
                wakings AS (DELETE FROM callboard_wakings WHERE run_id IN (SELECT id FROM run)),
                noted AS (DELETE FROM callboard_unobserved WHERE run_id IN (SELECT id FROM run))
            SELECT id, {schema.VERSION} FROM run"""
        values = {"ids": list(map(_key, heads)), "nonces": [h.nonce for h in heads.values()]}

        def work(db: link.Db) -> list[str]:
            deleted = _last(db, query, values | {"seqs": [head.seq for head in heads.values()]})
            schema.check_format(deleted[0][1] if deleted else FORMAT)
            db.execute("COMMIT")
            return [_text(name) for name, _ in deleted]

        async with self._turn:
            deleted = await self._writer.do(work)
        self._announce()
        return deleted

    async def claim(self, wanted: Wanted) -> Claimed:
        values = wanted._asdict() | {"team": _key(wanted.team), "only": wanted.only and _key(wanted.only)}
        values |= {"roles": list(map(_key, wanted.roles)), "skip": list(map(_key, wanted.skip))}
        found = await self._reader.do(lambda db: _last(db, queue.CLAIM, values))
        ready, alarms = ({_text(row[1]): None for row in found if row[0] == kind} for kind in ("ready", "alarm"))
        return Claimed(list(ready), list(alarms), next(row[-1] for row in found if row[0] == "next"))

    async def abandoned(self, team: str, alive: Collection[str]) -> dict[str, list[str]]:
        found = await self._rows(queue.ABANDONED, _key(team), list(map(_key, alive)))
        return rows.grouped((_text(run_id), _text(worker)) for run_id, worker in found)

    async def key_holder(self, team: str, key: str) -> str | None:
        found = await self._rows(
            "SELECT run_id FROM callboard_keys WHERE team = %s AND key = %s", _key(team), _key(key)
        )
        return _text(found[0][0]) if found else None

    async def take_unobserved(self, team: str, run_ids: Collection[str] | None) -> list[Unobserved]:
        query = f"""DELETE FROM callboard_unobserved USING callboard_runs WHERE id = run_id AND team = %s
            AND (pooled AND %s OR id = ANY(%s::text[])) AND {CURRENT} RETURNING id, nonce, first, last"""
        taken = await self._rows(query, _key(team), run_ids is None, list(map(_key, run_ids or ())))
        return sorted(Unobserved(RunKey(_text(name), nonce), first, last) for name, nonce, first, last in taken)

    async def put_content(self, run: RunKey, uri: str, data: bytes) -> None:
        # The lock keeps a deletion from passing between the look at the run and the insert.
        query = f"""INSERT INTO callboard_contents SELECT id, %(uri)s, %(data)s FROM ({EXISTS} FOR KEY SHARE) AS run
            WHERE {CURRENT} ON CONFLICT DO NOTHING; SELECT {schema.VERSION}"""
        [(version,)] = await self._rows_of(run, query, uri=_key(uri), data=data)
        schema.check_format(version)

    async def get_content(self, run: RunKey, uri: str, start: int, size: int | None) -> bytes | None:
        most = 2**30 - 1  # No value in PostgreSQL is larger.
        query = f"""SELECT substr(data, %(start)s, %(size)s) FROM callboard_contents
            WHERE run_id IN ({EXISTS}) AND uri = %(uri)s"""
        size = most if size is None else min(size, most)
        found = await self._rows_of(run, query, start=min(start, most) + 1, size=size, uri=_key(uri))
        return bytes(found[0][0]) if found else None

    async def list_content(self, run: RunKey) -> list[str]:
        query = f"SELECT uri FROM callboard_contents WHERE run_id IN ({EXISTS})"
        return [_text(uri) for (uri,) in await self._rows_of(run, query)]

    async def update_shared(self, key: str, change: Callable[[str | None, float], str | None]) -> None:
        lock = f"""BEGIN; INSERT INTO callboard_counters VALUES (%s) ON CONFLICT (key)
            DO UPDATE SET key = excluded.key RETURNING value, {NOW}, {schema.VERSION}"""
        written = None

        def work(db: link.Db) -> None:
            nonlocal written
            [(stored, now, version)] = _last(db, lock, [_key(key)])
            schema.check_format(version)
            if written is None or stored != written:
                written = json.dumps(change(stored and json.loads(stored), now))
            store = (
                "DELETE FROM callboard_counters" if written == "null" else "UPDATE callboard_counters SET value = %(v)s"
            )
            db.execute(f"{store} WHERE key = %(k)s; COMMIT", {"v": written, "k": _key(key)})

        async with self._turn:
            await self._writer.do(work)

    async def read_shared(self, prefix: str) -> tuple[dict[str, str], float]:
        query = f"""SELECT key, value FROM callboard_counters WHERE key >= %s AND key < %s AND value IS NOT NULL
            UNION ALL SELECT NULL, ({NOW})::text"""
        found: dict[Any, str] = dict(await self._rows(query, _key(prefix), f"{_key(prefix)}\x7f"))
        now = float(found.pop(None))
        return {_text(key): json.loads(value) for key, value in found.items()}, now

    async def heartbeat(self, worker: WorkerInfo, lease: float) -> None:
        query = f"""INSERT INTO callboard_leases SELECT %s, {NOW}, %s, %s, %s WHERE {CURRENT} ON CONFLICT (id)
            DO UPDATE SET (beat, lease, locks, info) = (excluded.beat, excluded.lease, excluded.locks, excluded.info);
            SELECT {schema.VERSION}"""
        self._workers.add(worker.id)
        [(version,)] = await self._rows(
            query, _key(worker.id), lease, self._locks.hold(worker.id), worker.model_dump_json()
        )
        schema.check_format(version)

    def linger(self) -> None:
        self._lingers = True

    async def workers(self) -> list[WorkerInfo]:
        # No one can send a heartbeat to a server that is away, so each lease starts afresh when it is back.
        query = f"""SELECT id, locks, info, lease, least(abs({NOW} - beat),
            abs({NOW} - extract(epoch FROM pg_postmaster_start_time())::float8)) FROM callboard_leases"""
        listed = []
        for name, locks, info, lease, quiet in await self._rows(query):
            if (state := self._locks.state(_text(name), locks)) == "dead":
                await self._forget(_text(name))
            else:
                lease_holds = min(quiet, time.monotonic() - self._reader.mended) < lease
                listed.append(rows.worker_of(_text(name), info, state, lease_holds))
        return listed

    async def forget_silent(self, workers: Collection[str], seconds: float) -> None:
        query = f"DELETE FROM callboard_leases WHERE id = ANY(%s::text[]) AND beat < {NOW} - %s AND {CURRENT}"
        await self._rows(query, list(map(_key, workers)), seconds)

    async def changed(self) -> None:
        self._listener = self._listener or link.Listener(
            self._reader.address, self._name, lambda: self._loop.call_soon_threadsafe(self._news.set)
        )
        with anyio.move_on_after(POLL):
            await self._news.wait()
        self._news.clear()

    async def check(self) -> list[str]:
        query = "SELECT DISTINCT run_id FROM callboard_events WHERE run_id NOT IN (SELECT id FROM callboard_runs)"
        return [f"The events of run '{_text(name)}' are in no listing." for (name,) in await self._rows(query)]

    async def _forget(self, worker: str) -> None:
        """The row goes first, since the lock files are the proof that the worker is dead."""
        if await self._rows(f"DELETE FROM callboard_leases WHERE id = %s AND {CURRENT} RETURNING id", _key(worker)):
            self._locks.discard(worker)

    def _announce(self) -> None:
        """Outside the append, where a notice would make all of the server's commits queue, and one for a burst."""
        if not self._notice:
            self._notice = self._loop.call_at(self._noticed + NOTICE_GAP, self._notify)

    def _notify(self) -> None:
        self._notice, self._noticed = None, self._loop.time()
        self._reader.soon(f"NOTIFY {link.CHANNEL}, %s", self._name)

    async def _rows(self, query: str, *values: object) -> Rows:
        return await self._reader.do(lambda db: _last(db, query, values or None))

    async def _rows_of(self, run: RunKey, query: str, **values: object) -> Rows:
        return await self._reader.do(lambda db: _last(db, query, values | {"id": _key(run.id), "nonce": run.nonce}))


def _last(db: link.Db, statements: str, values: Sequence[object] | Mapping[str, object] | None) -> Rows:
    """The rows of the last statement."""
    cursor = db.execute(statements, values)
    while cursor.nextset():
        pass
    return [] if cursor.description is None else cursor.fetchall()


def _key(text: str) -> str:
    """As `text` can hold it, which rules out NUL."""
    return json.dumps(text)[1:-1]


def _text(key: str) -> str:
    try:
        return str(json.loads(f'"{key}"')) if "\\" in key else key
    except ValueError:
        return key  # It is damaged, which the checksum will show.


def _record(seq: int, task_id: str, version: int, kind: str, body: str) -> Record:
    return Record(seq, _text(task_id), version, kind, body)
