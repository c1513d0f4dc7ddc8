"""Format 1 on SQLite."""

import sqlite3
import time
from collections.abc import Mapping
from pathlib import Path

from callboard.adapters.journals.format_1 import NEW_TABLES, TURNED_AWAY, locks
from callboard.adapters.journals.format_1.events import Upcaster
from callboard.core.ports.journal import labels_of
from callboard.messages.records import Record


def migrate(db: sqlite3.Connection, path: Path, tables: Mapping[str, str]) -> None:
    """Inside the caller's transaction. `tables` has the statements that make today's."""
    script = f"""ALTER TABLE runs RENAME TO old_runs; DROP INDEX runs_by_status;
        ALTER TABLE content RENAME TO contents; CREATE TABLE content (run_id, uri, data);
        {";".join(tables[name] for name in ("runs", *NEW_TABLES))};
        INSERT INTO counters SELECT * FROM shared;
        INSERT INTO runs SELECT id, team, status, pooled, '', 0, 0, summary, 0, NULL FROM old_runs ORDER BY rowid;
        INSERT OR IGNORE INTO runs SELECT DISTINCT run_id, '', 'failed', 0, '', 0, 0, '', 0, NULL FROM events;
        INSERT INTO queue SELECT id, team, 'alarm', '', 0, 0, 0, NULL, 0, 0 FROM runs
            WHERE pooled AND status IN ('queued', 'running');
        DROP TABLE old_runs"""
    for statement in script.split(";"):
        db.execute(statement)
    for (run_id,) in db.execute("SELECT id FROM runs").fetchall():
        _migrate_run(db, run_id)
    for name, expires, info in db.execute("SELECT id, expires, info FROM workers").fetchall():
        # A worker that ended in good order removed its lock file and left its row.
        if (lock := Path(f"{path}-workers", name)).exists() and not locks.has_died(lock):
            db.execute("INSERT INTO leases VALUES (?, ?, ?, '', ?)", (name, time.time(), expires - time.time(), info))
    guarded = {"events": "WHEN NEW.format = 1", "content": "", "shared": "", "workers": ""}
    for table, when in guarded.items():
        refuse = f"SELECT RAISE(ABORT, '{TURNED_AWAY}')"
        db.execute(f"CREATE TRIGGER {table}_format BEFORE INSERT ON {table} {when} BEGIN {refuse}; END")


def _migrate_run(db: sqlite3.Connection, run_id: str) -> None:
    upcaster, seq = Upcaster(), 0
    query = "SELECT seq, task_id, format, type, body FROM events WHERE run_id = ? AND seq > ? ORDER BY seq LIMIT 200"
    while page := db.execute(query, (run_id, seq)).fetchall():
        for row in page:
            seq, _, version, _, body = upcaster.record(Record(*row))
            db.execute(
                "UPDATE events SET format = ?, body = ? WHERE run_id = ? AND seq = ?", (version, body, run_id, seq)
            )
    update = "UPDATE runs SET nonce = ?1, head = ?2, time = ?3, changed = ?3 WHERE id = ?4"
    db.execute(update, (upcaster.nonce, seq, upcaster.time, run_id))
    for label in labels_of(upcaster.metadata):
        db.execute("INSERT INTO labels SELECT ?, number, id FROM runs WHERE id = ?", (label, run_id))
