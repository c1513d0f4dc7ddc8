"""The journal's tables in PostgreSQL. They go in the first schema of the connection's search path."""

from callboard.adapters.journals.postgres.link import Db
from callboard.errors import JournalError
from callboard.messages.records import FORMAT, too_new

TABLES = {
    "runs": """CREATE TABLE callboard_runs (id text COLLATE "C" PRIMARY KEY,
        number bigint GENERATED ALWAYS AS IDENTITY, head bigint NOT NULL DEFAULT 0, team text, status text,
        pooled boolean, summary text, nonce text NOT NULL DEFAULT '', time double precision NOT NULL DEFAULT 0,
        changed double precision NOT NULL DEFAULT 0) WITH (fillfactor = 70)""",
    # None of these has `head` or `time`, so most commits change no index of the runs.
    "indexes": """CREATE INDEX ON callboard_runs (number); CREATE INDEX ON callboard_runs (status, number);
        CREATE INDEX ON callboard_runs (team, number); CREATE INDEX ON callboard_runs (changed)""",
    "labels": """CREATE TABLE callboard_labels (label text COLLATE "C", number bigint, run_id text COLLATE "C" NOT NULL,
        PRIMARY KEY (label, number));
        CREATE INDEX ON callboard_labels (run_id)""",
    # A mark is the id of the transaction. A sequence would not do, since it can commit out of order.
    "wakings": """CREATE TABLE callboard_wakings (run_id text COLLATE "C", first bigint,
        mark bigint NOT NULL DEFAULT pg_current_xact_id()::text::bigint, PRIMARY KEY (run_id, first));
        CREATE INDEX ON callboard_wakings (mark)""",
    "events": """CREATE TABLE callboard_events (run_id text COLLATE "C", seq bigint, task_id text NOT NULL,
        format integer NOT NULL, type text NOT NULL, body text NOT NULL, PRIMARY KEY (run_id, seq))""",
    # Content is not compressed, so that a page of it is read without the rest.
    "contents": """CREATE TABLE callboard_contents (run_id text COLLATE "C", uri text, data bytea NOT NULL,
        PRIMARY KEY (run_id, uri));
        ALTER TABLE callboard_contents ALTER data SET STORAGE EXTERNAL""",
    "snapshots": 'CREATE TABLE callboard_snapshots (run_id text COLLATE "C" PRIMARY KEY, data bytea NOT NULL)',
    "unobserved": """CREATE TABLE callboard_unobserved (run_id text COLLATE "C", first bigint, last bigint NOT NULL,
        PRIMARY KEY (run_id, first))""",
    "queue": """CREATE TABLE callboard_queue (run_id text COLLATE "C", team text NOT NULL, kind text, name text,
        due double precision NOT NULL, priority integer NOT NULL, running integer NOT NULL, key text,
        made double precision NOT NULL, taken double precision NOT NULL, PRIMARY KEY (run_id, kind, name))
        WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
        CREATE INDEX ON callboard_queue (team, kind, priority DESC, running, due);
        CREATE INDEX ON callboard_queue (made)""",
    "keys": """CREATE TABLE callboard_keys (team text, key text, run_id text COLLATE "C" NOT NULL UNIQUE,
        PRIMARY KEY (team, key))""",
    "counters": 'CREATE TABLE callboard_counters (key text COLLATE "C" PRIMARY KEY, value text)',
    "leases": """CREATE TABLE callboard_leases (id text PRIMARY KEY, beat double precision NOT NULL,
        lease double precision NOT NULL, locks text NOT NULL, info text NOT NULL)""",
}
VERSION = "(SELECT coalesce(max(version), 0) FROM callboard_format)"
CURRENT = f"{VERSION} = {FORMAT}"
LOCK = int.from_bytes(b"CLBD")


def bring_up_to_date(db: Db) -> None:
    """Any number of processes may do this at once."""
    if (encoding := db.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
        raise JournalError(
            f"The journal's database is in {encoding}, which cannot hold all text. Create one with ENCODING 'UTF8'.",
            misuse=True,
        )
    [(exists,)] = db.execute("SELECT to_regclass('callboard_format')")
    if exists and _format(db) == FORMAT:
        return
    db.execute(f"BEGIN; SET LOCAL idle_in_transaction_session_timeout = '10min'; SELECT pg_advisory_xact_lock({LOCK})")
    db.execute("CREATE TABLE IF NOT EXISTS callboard_format (version integer PRIMARY KEY)")
    if not (version := _format(db)):
        db.execute(";".join(TABLES.values()))
    elif version < FORMAT:
        from callboard.adapters.journals.format_1.postgres import migrate

        migrate(db, TABLES)
    db.execute(f"INSERT INTO callboard_format VALUES ({FORMAT}) ON CONFLICT DO NOTHING; COMMIT")


def check_format(version: int) -> None:
    if version > FORMAT:
        raise too_new(f"it has format {version}")


def _format(db: Db) -> int:
    [(version,)] = db.execute(f"SELECT {VERSION}")
    check_format(version)
    return int(version)
