"""The journal's tables in PostgreSQL. They go in the first schema of the connection's search path."""

from callboard.adapters.journals import codec
from callboard.adapters.journals.postgres_link import Db
from callboard.errors import JournalError

MIGRATIONS = [
    """CREATE TABLE callboard_runs (id text COLLATE "C" PRIMARY KEY, number bigint GENERATED ALWAYS AS IDENTITY,
        head bigint NOT NULL DEFAULT 0, team text, status text, pooled boolean, summary text) WITH (fillfactor = 70);
    CREATE INDEX ON callboard_runs (status);
    CREATE TABLE callboard_events (run_id text COLLATE "C", seq bigint, task_id text NOT NULL, format integer NOT NULL,
        type text NOT NULL, body text NOT NULL, PRIMARY KEY (run_id, seq));
    CREATE TABLE callboard_content (run_id text COLLATE "C", uri text, data bytea NOT NULL, PRIMARY KEY (run_id, uri));
    ALTER TABLE callboard_content ALTER data SET STORAGE EXTERNAL;
    CREATE TABLE callboard_shared (key text PRIMARY KEY, value text);
    CREATE TABLE callboard_workers (id text PRIMARY KEY, beat double precision NOT NULL,
        lease double precision NOT NULL, info text NOT NULL)""",
]
"""Number n takes format n to n + 1. Content is not compressed, so a page of it is read without the rest."""
LOCK = int.from_bytes(b"CLBD")


def migrate(db: Db) -> None:
    """Any number of processes may do this at once."""
    if (encoding := db.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
        raise JournalError(
            f"The journal's database is in {encoding}, which cannot hold all text. Create one with ENCODING 'UTF8'.",
            misuse=True,
        )
    [(exists,)] = db.execute("SELECT to_regclass('callboard_format')")
    if exists and _format(db) == len(MIGRATIONS):
        return
    db.execute(f"BEGIN; SELECT pg_advisory_xact_lock({LOCK})")
    db.execute("CREATE TABLE IF NOT EXISTS callboard_format (version integer PRIMARY KEY)")
    for version in range(_format(db), len(MIGRATIONS)):
        db.execute(f"{MIGRATIONS[version]}; INSERT INTO callboard_format VALUES ({version + 1})")
    db.execute("COMMIT")


def _format(db: Db) -> int:
    [(version,)] = db.execute("SELECT coalesce(max(version), 0) FROM callboard_format")
    if version > len(MIGRATIONS):
        raise codec.too_new(f"format {version}")
    return int(version)
