"""Connections to PostgreSQL that mend themselves.

Each is synchronous and has a thread: a commit then ends, and frees its locks, even while a tool blocks the
event loop, and psycopg's async connections do not work on the event loop that Windows uses.
"""

import asyncio
import os
import queue
import random
import re
import selectors
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from callboard.adapters.credentials import hide
from callboard.errors import ConfigurationError, JournalError

T = TypeVar("T")
Db = psycopg.Connection[tuple[Any, ...]]
FIRST_WAIT = 5.0
LONGEST_WAIT = 600.0
"""Seconds for which a server may be away: before we have reached it, and after."""
STALL = 5
"""Seconds after which the server ends a transaction whose client has gone quiet."""
CHANNEL = "callboard"
DEFAULTS = {
    "application_name": "callboard",
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}
SESSION = f"""SET idle_in_transaction_session_timeout = '{STALL}s'; SET lock_timeout = 0; SET jit = off;
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"""
HOPELESS = re.compile(r"authentication failed|no password|does not exist|pg_hba|permission denied|invalid ")


class Address:
    """A server's URL, taken apart so that nothing shows its password."""

    def __init__(self, url: str) -> None:
        try:
            given = {name: str(value) for name, value in conninfo_to_dict(url).items()}
        except (psycopg.Error, ValueError):
            given = None
        # An unescaped @ or / moves a part of the password into fields that errors quote.
        if (
            given is None
            or "\0" in url
            or "@" in given.get("host", "") + given.get("dbname", "")
            or not re.fullmatch(r"[\d,]*", given.get("port", ""))
        ):
            raise ConfigurationError(
                "The journal's URL is not valid. Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
                "with any @, / or % in the password written as %40, %2F or %25."
            )
        self._settings: dict[str, Any] = DEFAULTS | given | {"client_encoding": "UTF8"}
        typed = re.findall(r"^[^/]*//[^:/@]*:([^@/]+)@", url) + re.findall(r"[?&](?:ssl)?password=([^&]+)", url)
        known = [given.get("password"), given.get("sslpassword"), os.environ.get("PGPASSWORD"), *typed]
        self.secrets = list(dict.fromkeys(filter(None, known)))
        place = ":".join(filter(None, (given.get("host"), given.get("port"))))
        self.name = f"postgresql://{place}/{given.get('dbname', '')}"

    def open(self) -> Db:
        # Binding on our side lets one round trip carry several statements.
        db = psycopg.connect(autocommit=True, cursor_factory=psycopg.ClientCursor, **self._settings)
        try:
            db.execute(SESSION)
        except BaseException:
            db.close()
            raise
        return db

    def refuse_shared_sessions(self, db: Db) -> None:
        """A pooler in transaction mode would drop the settings that make commits durable, and `LISTEN` too."""
        if (first := _backend(db)) == db.info.backend_pid:
            return  # A pooler makes up the process id that it tells its clients.
        second = _backend(db)
        with self.open() as other:
            is_ours = _backend(other) != first == second == _backend(db)
        if not is_ours:
            raise JournalError(
                f"The journal {self.name} is behind a pooler in transaction mode. "
                "Connect to the server itself, or put the pooler in session mode.",
                misuse=True,
            )

    def explain(self, error: Exception, advice: str, misuse: bool = False) -> JournalError:
        cause = hide(str(error), self.secrets).partition("\n")[0].rstrip(".")
        return JournalError(f"Cannot use the journal {self.name}: {' '.join(cause.split())}. {advice}", misuse=misuse)


def _backend(db: Db) -> int:
    [(pid,)] = db.execute("SELECT pg_backend_pid()")
    return int(pid)


class Dropped(Exception):
    """The connection went, and with it any transaction. Whether a commit under way took place is not known."""


class Link:
    def __init__(self, address: Address, patience: float) -> None:
        self.address = address
        self.patience = patience
        self.mended = float("-inf")
        """When the connection was last made anew, on the monotonic clock."""
        self._db: Db | None = None
        self._closing = threading.Event()
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="callboard postgres", daemon=True).start()

    async def do(self, work: Callable[[Db], T], again: bool = True, hurry: bool = False) -> T:
        """Work that may be done `again` outlasts a restart of the server. Any other raises `Dropped`.

        In a `hurry`, a prompt answer is taken without giving the loop to tools, which might keep it.
        """
        outcome = self._submit(lambda: self._attempt(work, again))
        if hurry and wait([outcome], 0.01).done:
            return outcome.result()
        return await asyncio.wrap_future(outcome)

    def soon(self, statement: str, *values: object) -> None:
        """Send a statement whose loss does no harm."""

        def send() -> None:
            if self._db and not self._db.closed:
                self._db.execute(statement, values or None)

        self._submit(send)

    def roll_back(self) -> None:
        self._submit(self._roll_back)

    async def close(self) -> None:
        self._closing.set()
        closed = self._submit(lambda: self._db.close() if self._db else None)
        self._jobs.put(None)
        await asyncio.wait([asyncio.wrap_future(closed)], timeout=2)

    def _submit(self, job: Callable[[], T]) -> Future[T]:
        outcome: Future[T] = Future()
        self._jobs.put((job, outcome))
        return outcome

    def _serve(self) -> None:
        while item := self._jobs.get():
            job, outcome = item
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(job())
                except BaseException as error:
                    outcome.set_exception(error)

    def _roll_back(self) -> None:
        if self._db and not self._db.closed and self._db.info.transaction_status != TransactionStatus.IDLE:
            with suppress(psycopg.Error):
                self._db.execute("ROLLBACK")

    def _attempt(self, work: Callable[[Db], T], again: bool) -> T:
        began = time.monotonic()
        while True:
            try:
                if self._db is None or (again and self._db.closed):
                    self._db, lost = self.address.open(), self._db
                    if lost:
                        self.mended = time.monotonic()
                return work(self._db)
            except psycopg.Error as error:
                if self._db and not self._db.closed:
                    self._roll_back()
                    raise self.address.explain(error, "What it holds is safe; fix the cause and resume.") from None
                if not again:
                    raise Dropped from None
                if self._db is None and HOPELESS.search(str(error)):
                    raise self.address.explain(error, "Check the URL.", misuse=True) from None
                waited = time.monotonic() - began
                if waited > self.patience or self._closing.wait(random.uniform(0.5, 1) * min(1, 0.02 + waited / 4)):
                    raise self.address.explain(error, "Check the URL, and that the server is running.") from None
            except BaseException:
                self._roll_back()
                raise


class Listener:
    """Calls `wake`, on its own thread, when it starts to listen and for each notice but those that say `own`."""

    def __init__(self, address: Address, own: str, wake: Callable[[], object]) -> None:
        self._closing = threading.Event()
        self._bell, self._clapper = socket.socketpair()
        threading.Thread(target=self._serve, args=(address, own, wake), name="callboard listen", daemon=True).start()

    def close(self) -> None:
        self._closing.set()
        self._clapper.close()

    def _serve(self, address: Address, own: str, wake: Callable[[], object]) -> None:
        with self._bell, suppress(RuntimeError):  # The loop that `wake` calls into may close first.
            while not self._closing.is_set():
                with suppress(psycopg.Error, OSError), address.open() as db, selectors.DefaultSelector() as selector:
                    db.execute(f"LISTEN {CHANNEL}")
                    wake()
                    for source in (db.fileno(), self._bell):
                        selector.register(source, selectors.EVENT_READ)
                    while selector.select() and not self._closing.is_set():
                        db.pgconn.consume_input()
                        if {notice.extra for notice in iter(db.pgconn.notifies, None)} - {own.encode()}:
                            wake()
                self._closing.wait(0.25)
