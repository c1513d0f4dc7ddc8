"""Transactions and checkpoints on the journal's file, without blocking the event loop.

Statements run on the event loop, where they take microseconds. Whatever waits for the disk runs on a thread.

SQLite before 3.51.3 can lose commits if one connection checkpoints the write-ahead log at the instant when another
commits (https://sqlite.org/wal.html#walresetbug). So automatic checkpoints are off, and we checkpoint only while we
hold the write lock. A newer SQLite from a package would not do: two copies of the library in one process, such as
that one and a program's own `sqlite3`, undo each other's file locks.
"""

import asyncio
import random
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from callboard.adapters.journals.sqlite import schema
from callboard.errors import JournalError
from callboard.log import warn
from callboard.messages.records import FORMAT, too_new

T = TypeVar("T")
LONGEST_WAIT = 600
"""Seconds for which another process may keep the write lock."""
LARGEST_LOG = 4 * 1024 * 1024
"""Bytes of write-ahead log that call for a checkpoint."""
SETTINGS = f"""PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA fullfsync=ON; PRAGMA secure_delete=ON;
    PRAGMA wal_autocheckpoint=0; PRAGMA journal_size_limit={LARGEST_LOG}"""


class Database:
    db: sqlite3.Connection

    def __init__(self, path: Path) -> None:
        self._path = path
        self._log = Path(f"{path}-wal")
        self._turn = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, "callboard sqlite")
        self._synchronous = "NORMAL"

    async def open(self) -> None:
        try:
            await self._on_thread(self._connect)
        except (OSError, sqlite3.Error) as error:
            cause = "it is a folder" if self._path.is_dir() else error
            message = f"Cannot open the journal {self._path}: {cause}. Choose another path."
            raise JournalError(message, misuse=True) from None
        version = await self.read(lambda: schema.format_of(self.db, self._path))
        await self.read(lambda: self.db.executescript(SETTINGS), slow=True)
        if version != FORMAT:
            await self.write(lambda: schema.bring_up_to_date(self.db, self._path), durable=True, slow=True)

    async def close(self) -> None:
        try:
            if hasattr(self, "db"):
                await self._on_thread(self.db.close)  # The last connection checkpoints, alone on the file.
        finally:
            self._thread.shutdown(wait=False)

    async def read(self, work: Callable[[], T], slow: bool = False) -> T:
        """Do `work`, on the thread if it is `slow`, once no other process is in its way."""
        waited = 0.0
        while True:
            async with self._turn:
                try:
                    return await self._on_thread(work) if slow else work()
                except (sqlite3.Error, OSError) as error:
                    self._raise_unless_busy(error, waited)
            waited += await _pause(waited)

    async def write(self, work: Callable[[], T], durable: bool = False, slow: bool = False) -> T:
        """The same in a transaction, which holds the write lock before `work` starts."""
        waited = 0.0
        while True:
            async with self._turn:
                try:
                    return await self._transaction(work, durable, slow)
                except (sqlite3.Error, OSError) as error:
                    self._raise_unless_busy(error, waited)
            waited += await _pause(waited)

    async def clear_log(self) -> None:
        """Empty the write-ahead log, which would otherwise keep deleted text for as long as the journal is open."""
        for _ in range(100):
            with suppress(JournalError):
                if await self.read(self._truncate_log, slow=True):
                    return
            await asyncio.sleep(0.02)
        warn("deleted text stays in the write-ahead log while another program reads it", file=str(self._log))

    async def _transaction(self, work: Callable[[], T], durable: bool, slow: bool) -> T:
        db = self.db
        if (wanted := "FULL" if durable else "NORMAL") != self._synchronous:
            db.execute(f"PRAGMA synchronous={wanted}")
            self._synchronous = wanted
        db.execute("BEGIN IMMEDIATE")
        try:
            if (version := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                raise too_new(f"it has format {version}")
            done = await self._on_thread(work) if slow else work()
            if durable or slow:
                await self._on_thread(db.commit)
            else:
                db.commit()
        finally:
            db.rollback()
        with suppress(sqlite3.Error, OSError):  # The commit stands, and the next one will try again.
            if self._log.stat().st_size > LARGEST_LOG:
                await self._on_thread(self._checkpoint)
        return done

    def _connect(self) -> None:
        schema.make_file(self._path)
        self.db = sqlite3.connect(self._path, timeout=0, isolation_level=None, check_same_thread=False)
        self.db.text_factory = lambda data: data.decode(errors="replace")  # Damaged text is the checksum's to find.

    def _checkpoint(self) -> None:
        """A connection cannot checkpoint inside its own transaction, so a second one holds the write lock."""
        with closing(sqlite3.connect(self._path, timeout=0.1, isolation_level=None)) as guard:
            guard.execute("BEGIN IMMEDIATE")
            self.db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def _truncate_log(self) -> bool:
        """The first commit after a complete checkpoint starts the log anew, and cuts it to the size limit."""
        self._checkpoint()
        self.db.execute("PRAGMA journal_size_limit=0")
        try:
            self.db.execute(f"PRAGMA application_id = {schema.APPLICATION_ID}")  # This writes one page.
        finally:
            self.db.execute(f"PRAGMA journal_size_limit={LARGEST_LOG}")
        page_size: int = self.db.execute("PRAGMA page_size").fetchone()[0]
        return self._log.stat().st_size < 2 * page_size

    async def _on_thread(self, work: Callable[[], T]) -> T:
        job = self._thread.submit(work)
        try:
            return await asyncio.wrap_future(job)
        except asyncio.CancelledError:
            if not job.cancelled():
                wait([job])  # The connection is not free until the thread is done with it.
            raise

    def _raise_unless_busy(self, error: Exception, waited: float) -> None:
        name, cause = getattr(error, "sqlite_errorname", ""), str(error)
        if name.startswith(("SQLITE_BUSY", "SQLITE_PROTOCOL")):
            if waited < LONGEST_WAIT:
                return
            cause = f"another process has held it for {LONGEST_WAIT} s, and may be frozen"
        elif name == "SQLITE_NOTADB":
            raise schema.foreign(self._path, "it is not a SQLite database") from None
        elif name.startswith("SQLITE_CORRUPT"):
            raise JournalError(f"The journal {self._path} is damaged ({error}). Restore a backup.") from None
        elif name.startswith("SQLITE_IOERR"):
            cause += "; the disk may be full, or the file at its size limit"
        raise JournalError(
            f"Cannot use the journal {self._path}: {cause}. What it holds is safe; fix the cause and resume."
        ) from None


async def _pause(waited: float) -> float:
    await asyncio.sleep(seconds := random.uniform(0.0005, min(0.02, 0.002 + waited)))
    return seconds
