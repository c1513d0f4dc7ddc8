"""The queue of submitted runs in SQLite. Writers take turns there, so no claim has to step around another."""

import json
import sqlite3

from callboard.core.ports.journal import CLAIM_HOLDS, Append, Claimed, Wanted

FREE = f"""team = :team AND abs(:now - taken) > {CLAIM_HOLDS} AND run_id = coalesce(:only, run_id)
    AND run_id NOT IN (SELECT value FROM json_each(:skip))"""
READY = f"""SELECT run_id, key FROM queue INDEXED BY queue_in_order
    WHERE kind = 'ready' AND {FREE} AND name IN (SELECT value FROM json_each(:roles))
    AND NOT EXISTS (SELECT 1 FROM keys WHERE (team, key) = (queue.team, queue.key) AND keys.run_id <> queue.run_id)
    ORDER BY priority DESC, running, due LIMIT :ready"""
ALARM = "kind = 'alarm' AND priority = 0 AND running = 0"
ALARMS = f"""SELECT run_id FROM queue WHERE {ALARM} AND due <= :now AND {FREE}
    UNION ALL SELECT run_id FROM queue INDEXED BY queue_by_age WHERE made > :now + 1 AND {ALARM} AND {FREE}
    LIMIT :alarms"""
NEXT_ALARM = f"SELECT min(due) - :now FROM queue WHERE team = :team AND {ALARM} AND due > :now"


def replace(db: sqlite3.Connection, run_id: str, append: Append, now: float) -> None:
    db.execute("DELETE FROM queue WHERE run_id = ?", (run_id,))
    rows = [(run_id, append.team, *entry, now) for entry in append.queue or ()]
    db.executemany("INSERT INTO queue VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 0)", rows)
    if append.ends_run:
        db.execute("DELETE FROM keys WHERE run_id = ?", (run_id,))


def claim(db: sqlite3.Connection, wanted: Wanted, now: float, take: bool) -> Claimed:
    """Without `take` it only looks, which needs no transaction."""
    lists = {"roles": json.dumps(list(wanted.roles)), "skip": json.dumps(list(wanted.skip))}
    values = wanted._asdict() | lists | {"now": now}
    ready = dict(db.execute(READY, values).fetchall())
    alarms = list(dict.fromkeys(run_id for (run_id,) in db.execute(ALARMS, values)))
    if take:
        for run_id, key in list(ready.items()):
            if key is not None:
                query = "INSERT INTO keys VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET key = key WHERE run_id = ?3"
                if not db.execute(query, (wanted.team, key, run_id)).rowcount:
                    del ready[run_id]
        db.executemany("UPDATE queue SET taken = ? WHERE run_id = ?", [(now, name) for name in (*ready, *alarms)])
    return Claimed(list(ready), alarms, db.execute(NEXT_ALARM, values).fetchone()[0])
