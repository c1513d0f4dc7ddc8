"""Format 1 on PostgreSQL."""

import json
from collections.abc import Mapping

from callboard.adapters.journals.format_1 import NEW_TABLES, TURNED_AWAY, locks
from callboard.adapters.journals.format_1.events import Upcaster
from callboard.adapters.journals.postgres.link import Db
from callboard.adapters.journals.worker_locks import machine_folder
from callboard.core.ports.journal import labels_of
from callboard.messages.records import FORMAT, Record


def migrate(db: Db, tables: Mapping[str, str]) -> None:
    """Inside the caller's transaction. `tables` has the statements that make today's."""
    # The runs are locked first, as an old worker's commit locks them, so that the two cannot deadlock.
    db.execute(f"""
        ALTER TABLE callboard_runs ADD nonce text NOT NULL DEFAULT '', ADD time double precision NOT NULL DEFAULT 0,
            ADD changed double precision NOT NULL DEFAULT 0;
        DROP INDEX callboard_runs_status_idx;
        ALTER TABLE callboard_content RENAME TO callboard_contents;
        CREATE TABLE callboard_content (LIKE callboard_contents);
        {";".join(tables[name] for name in ("indexes", *NEW_TABLES))};
        INSERT INTO callboard_queue SELECT id, team, 'alarm', '', 0, 0, 0, NULL, 0, 0 FROM callboard_runs
            WHERE pooled AND status IN ('queued', 'running');
        INSERT INTO callboard_counters SELECT * FROM callboard_shared;
        CREATE FUNCTION callboard_turn_away() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE '{TURNED_AWAY}'; END$$;
        CREATE TRIGGER format BEFORE INSERT ON callboard_events
            FOR EACH ROW WHEN (NEW.format = 1) EXECUTE FUNCTION callboard_turn_away()""")
    for table in ("content", "shared", "workers"):
        db.execute(f"CREATE TRIGGER format BEFORE INSERT ON callboard_{table} EXECUTE FUNCTION callboard_turn_away()")
    for (run_id,) in db.execute("SELECT id FROM callboard_runs WHERE head > 0").fetchall():
        _migrate_run(db, run_id)
    folder = machine_folder()
    for name, beat, lease, info in db.execute("SELECT id, beat, lease, info FROM callboard_workers").fetchall():
        if not (folder and locks.has_died(folder / name.encode().hex())):
            db.execute("INSERT INTO callboard_leases VALUES (%s, %s, %s, '', %s)", (name, beat, lease, info))


def _migrate_run(db: Db, run_id: str) -> None:
    upcaster, seq = Upcaster(), 0
    query = """SELECT seq, task_id, format, type, body FROM callboard_events WHERE run_id = %s AND seq > %s
        ORDER BY seq LIMIT 200"""
    update = """UPDATE callboard_events SET format = %s, body = b
        FROM unnest(%s::bigint[], %s::text[]) AS page (s, b) WHERE run_id = %s AND seq = s"""
    while page := db.execute(query, (run_id, seq)).fetchall():
        new = [upcaster.record(Record(number, json.loads(f'"{task}"'), *rest)) for number, task, *rest in page]
        db.execute(update, (FORMAT, [record.seq for record in new], [record.body for record in new], run_id))
        seq = new[-1].seq
    finish = """UPDATE callboard_runs SET nonce = %(nonce)s, time = %(time)s, changed = %(time)s WHERE id = %(id)s;
        INSERT INTO callboard_labels SELECT unnest(%(labels)s::text[]), number, id FROM callboard_runs
            WHERE id = %(id)s"""
    db.execute(finish, vars(upcaster) | {"id": run_id, "labels": labels_of(upcaster.metadata)})
