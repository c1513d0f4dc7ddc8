import pytest

from callboard import PostgresAgentPoolStore, SqliteAgentPoolStore
from callboard.adapters.journals.memory import InMemoryAgentPoolStore
from callboard.testing.conformance import StoreConformance
from tests.postgres import server  # noqa: F401


class TestMemory(StoreConformance):
    @pytest.fixture
    def store(self):
        return InMemoryAgentPoolStore()


class TestSqlite(StoreConformance):
    @pytest.fixture
    def store(self, tmp_path):
        return SqliteAgentPoolStore(tmp_path / "new folder?#" / "journal.db")


class TestPostgres(StoreConformance):
    @pytest.fixture
    def store(self, server):  # noqa: F811
        return PostgresAgentPoolStore(server.database())
