"""SQLite: the schema, row counts and sample rows. Nothing is written, not even a lock or a side file."""

import contextlib
import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from callboard.errors import Refusal
from callboard.text import nearest
from callboard.toolkit import system
from callboard.toolkit.reading.notation import table_row
from callboard.toolkit.reading.page import WorkspaceDocumentMetadata
from callboard.toolkit.reading.source import MIB, ReadSource

SAMPLE_ROWS = 5
COPIED_BYTES = 256 * MIB


def read(source: ReadSource) -> Iterator[str]:
    with contextlib.closing(_connect(source)) as database:
        database.text_factory = lambda data: data.decode(errors="replace")
        database.execute("PRAGMA trusted_schema = OFF")
        database.execute("PRAGMA query_only = ON")
        schema = database.execute(
            "SELECT type, name, sql FROM sqlite_master WHERE sql NOT NULL AND name NOT LIKE 'sqlite!_%' ESCAPE '!'"
        ).fetchall()
        tables = {name: sql for kind, name, sql in schema if kind == "table"}
        source.document = WorkspaceDocumentMetadata(tables=tuple(tables))
        if wanted := source.member:
            name = next((name for name in tables if name.casefold() == wanted.casefold()), None)
            if name is None:
                raise Refusal(f"There is no table '{wanted}'. The nearest: {nearest(wanted, tables)}.")
            yield from _table(source, database, name, tables[name], -1)
            return
        yield f"SQLite database, {len(tables)} tables (`member` reads one in full): {', '.join(tables)}"
        for name, sql in tables.items():
            yield from _table(source, database, name, sql, SAMPLE_ROWS)
        if others := [" ".join(sql.split()) for kind, _, sql in schema if kind != "table"]:
            yield from ["## Views, indexes and triggers", *others]


def _connect(source: ReadSource) -> sqlite3.Connection:
    request, small = source.request, (source.size or 0) <= COPIED_BYTES
    log = request.sidecars.get("wal")
    if log and os.path.getsize(log):
        if small and os.path.getsize(log) <= COPIED_BYTES:
            return _with_log(source, Path(log))
        source.warn("partial", "The database is in use, and the changes in its -wal file are not shown.")
    if small:
        data = bytearray(source.head(-1))
        data[18:20] = b"\1\1"  # Out of WAL mode, which a database in memory cannot be in.
        database = sqlite3.connect(":memory:")
        database.deserialize(data)
        return database
    database = sqlite3.connect(f"{Path(request.path).as_uri()}?mode=ro&immutable=1", uri=True)
    if Path(database.execute("PRAGMA database_list").fetchone()[2]) != Path(request.path):
        raise Refusal(f"'{source.name}' was replaced while it was being opened. Try again.")
    return database


def _with_log(source: ReadSource, log: Path) -> sqlite3.Connection:
    """The newest rows are in the log, and SQLite cannot read a log without writing beside it."""
    database = sqlite3.connect(":memory:")
    with tempfile.TemporaryDirectory() as folder:
        (copy := Path(folder, "copy.db")).write_bytes(source.head(-1))
        with system.open_file(Path(source.request.root), log) as old, open(f"{copy}-wal", "wb") as new:
            shutil.copyfileobj(old, new)
        # The read may stay open until its process is killed, and no copy must be left on disk then.
        with contextlib.closing(sqlite3.connect(copy)) as on_disk:
            on_disk.backup(database)
    return database


def _table(source: ReadSource, database: sqlite3.Connection, name: str, sql: str, most: int) -> Iterator[str]:
    quoted = '"' + name.replace('"', '""') + '"'
    deadline = time.monotonic() + (0.05 if source.out_of_time() else 3)
    database.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
    try:
        count = f"{database.execute(f'SELECT count(*) FROM {quoted}').fetchone()[0]:,} rows"
    except sqlite3.Error:
        count = "rows not counted"
    database.set_progress_handler(None, 0)
    yield f"## Table: {name} ({count})"
    yield " ".join(sql.split())
    try:
        rows = database.execute(f"SELECT * FROM {quoted} LIMIT {most}")
        yield table_row(column[0] for column in rows.description)
        yield from (table_row(_shown(value, 200 if most > 0 else MIB) for value in row) for row in rows)
    except sqlite3.OperationalError as error:
        yield f"(Its rows cannot be read here: {error}.)"
    except sqlite3.DatabaseError as error:
        source.warn("corrupt", f"The table {name} is damaged ({error}).")


def _shown(value: object, most: int) -> str:
    if isinstance(value, bytes):
        return f"({len(value):,} bytes)"
    text = "NULL" if value is None else str(value)
    return text if len(text) <= most else f"{text[:most]}... ({len(text):,} characters)"
