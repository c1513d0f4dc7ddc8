"""Faults of the place where a journal is kept."""

import sqlite3
from contextlib import asynccontextmanager, closing

import psycopg

from callboard import AgentPoolStore, JournalError


class Failing(AgentPoolStore):
    """A real store whose commits fail, as on a full disk, once `commits_left` is down to zero."""

    def __init__(self, store):
        self._store, self.paths = store, store.paths
        self.commits_left = None

    @asynccontextmanager
    async def connect(self):
        async with self._store.connect() as journal:
            append = journal.append

            async def failing(*arguments):
                if self.commits_left == 0:
                    raise JournalError("The disk is full.")
                self.commits_left = self.commits_left and self.commits_left - 1
                return await append(*arguments)

            journal.append = failing
            yield journal


def execute(address, statement):
    """In `statement`, {} stands before the name of a table."""
    if "://" in address:
        with psycopg.connect(address) as db:
            db.execute(statement.format("callboard_"))
    else:
        with closing(sqlite3.connect(address)) as db, db:
            db.execute(statement.format(""))
