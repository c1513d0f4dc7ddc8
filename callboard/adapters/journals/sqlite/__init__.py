"""The journal in one SQLite file, for any number of processes on one machine."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from callboard.core.ports.journal import AgentPoolStore, JournalConnection


class SqliteAgentPoolStore(AgentPoolStore):
    """The file and its folder are made on first use. It must be on a local disk."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        self.paths = [Path(f"{self.path}{suffix}") for suffix in ("", "-wal", "-shm", "-journal", "-workers")]

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[JournalConnection]:
        from callboard.adapters.journals.sqlite.connection import SqliteConnection

        connection = SqliteConnection(self.path)
        try:
            await connection.open()
            yield connection
        finally:
            await connection.close()
