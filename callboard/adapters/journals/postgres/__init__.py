"""The journal in PostgreSQL, for workers on any number of machines."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from callboard.core.ports.journal import AgentPoolStore, JournalConnection
from callboard.errors import MissingExtra


class PostgresAgentPoolStore(AgentPoolStore):
    """Its tables are made on first use. The URL takes all of libpq's parameters, such as `sslmode`."""

    def __init__(self, url: str) -> None:
        try:
            from callboard.adapters.journals.postgres.link import Address
        except ImportError:
            raise MissingExtra("A PostgreSQL journal", "postgres") from None
        self._address = Address(url)
        self.secrets = self._address.secrets

    def __repr__(self) -> str:
        return f"PostgresAgentPoolStore({self._address.name!r})"

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[JournalConnection]:
        from callboard.adapters.journals.postgres.connection import PostgresConnection

        connection = PostgresConnection(self._address)
        try:
            await connection.set_up()
            yield connection
        finally:
            with anyio.CancelScope(shield=True):
                await connection.close()
