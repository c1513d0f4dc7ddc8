"""The journal's file and its tables."""

import os
import re
import sqlite3
from contextlib import suppress
from pathlib import Path

from callboard.errors import JournalError
from callboard.messages.records import FORMAT, too_new

APPLICATION_ID = int.from_bytes(b"CLBD")
TABLES = {
    "events": """CREATE TABLE events (run_id TEXT NOT NULL, seq INTEGER NOT NULL, task_id TEXT NOT NULL,
        format INTEGER NOT NULL, type TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (run_id, seq))""",
    "runs": """CREATE TABLE runs (id TEXT NOT NULL UNIQUE, team TEXT NOT NULL, status TEXT NOT NULL,
        pooled INTEGER NOT NULL, nonce TEXT NOT NULL, head INTEGER NOT NULL, time REAL NOT NULL, summary TEXT NOT NULL,
        changed REAL NOT NULL, number INTEGER PRIMARY KEY);
        CREATE INDEX runs_by_status ON runs (status);
        CREATE INDEX runs_by_team ON runs (team);
        CREATE INDEX runs_by_change ON runs (changed)""",
    "labels": """CREATE TABLE labels (label TEXT NOT NULL, number INTEGER NOT NULL, run_id TEXT NOT NULL,
        PRIMARY KEY (label, number)) WITHOUT ROWID;
        CREATE INDEX labels_by_run ON labels (run_id)""",
    "wakings": """CREATE TABLE wakings (mark INTEGER PRIMARY KEY AUTOINCREMENT, run_id TEXT NOT NULL,
        first INTEGER NOT NULL);
        CREATE INDEX wakings_by_run ON wakings (run_id)""",
    "contents": """CREATE TABLE contents (run_id TEXT NOT NULL, uri TEXT NOT NULL, data BLOB NOT NULL,
        PRIMARY KEY (run_id, uri))""",
    "snapshots": "CREATE TABLE snapshots (run_id TEXT PRIMARY KEY, data BLOB NOT NULL)",
    "unobserved": """CREATE TABLE unobserved (run_id TEXT NOT NULL, first INTEGER NOT NULL, last INTEGER NOT NULL,
        PRIMARY KEY (run_id, first)) WITHOUT ROWID""",
    "queue": """CREATE TABLE queue (run_id TEXT NOT NULL, team TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL,
        due REAL NOT NULL, priority INTEGER NOT NULL, running INTEGER NOT NULL, key TEXT, made REAL NOT NULL,
        taken REAL NOT NULL, PRIMARY KEY (run_id, kind, name)) WITHOUT ROWID;
        CREATE INDEX queue_in_order ON queue (team, kind, priority DESC, running, due);
        CREATE INDEX queue_by_age ON queue (made)""",
    "keys": """CREATE TABLE keys (team TEXT NOT NULL, key TEXT NOT NULL, run_id TEXT NOT NULL UNIQUE,
        PRIMARY KEY (team, key))""",
    "counters": "CREATE TABLE counters (key TEXT PRIMARY KEY, value TEXT NOT NULL)",
    "leases": """CREATE TABLE leases (id TEXT PRIMARY KEY, beat REAL NOT NULL, lease REAL NOT NULL,
        locks TEXT NOT NULL, info TEXT NOT NULL)""",
}


def make_file(path: Path) -> None:
    """In a folder that we make, and in any `.callboard`, the journal is kept out of git: it holds every prompt."""
    is_ours = path.parent.name == ".callboard"
    if is_ours or not path.parent.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        name = re.sub(r"([*?[\\])", r"\\\1", path.name)
        with suppress(FileExistsError), (path.parent / ".gitignore").open("x", encoding="utf-8") as ignore:
            ignore.write("*\n" if is_ours else f"/.gitignore\n/{name}*\n")
    # Only a file that we make is opened outside SQLite: closing any other would drop its locks.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))


def format_of(db: sqlite3.Connection, path: Path) -> int:
    """0 for an empty file. Raises for a file that this version must leave alone."""
    query = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    owner, version, tables = db.execute(query).fetchone()
    if path.stat().st_size == 1:  # SQLite takes a file of one byte for an empty database.
        raise foreign(path, "it is not a SQLite database")
    if owner != APPLICATION_ID and (owner or tables):
        raise foreign(path, "it is another program's SQLite database")
    if version > FORMAT:
        raise too_new(f"it has format {version}")
    if not tables:
        os.chmod(path, 0o600)
    return int(version) if tables else 0


def bring_up_to_date(db: sqlite3.Connection, path: Path) -> None:
    """Inside a transaction, so any number of processes may do this at once."""
    if not (version := format_of(db, path)):
        for statement in ";".join(TABLES.values()).split(";"):
            db.execute(statement)
    elif version < FORMAT:
        from callboard.adapters.journals.format_1.sqlite import migrate

        migrate(db, path, TABLES)
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {FORMAT}")


def foreign(path: Path, why: str) -> JournalError:
    return JournalError(
        f"{path} is not a Callboard journal: {why}. It was not changed; choose another path.", misuse=True
    )
