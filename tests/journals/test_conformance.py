import pytest

from callboard import SqliteAgentPoolStore
from callboard.adapters.journals.memory import InMemoryAgentPoolStore
from callboard.testing.conformance import StoreConformance


class TestMemory(StoreConformance):
    @pytest.fixture
    def store(self):
        return InMemoryAgentPoolStore()


class TestSqlite(StoreConformance):
    @pytest.fixture
    def store(self, tmp_path):
        return SqliteAgentPoolStore(tmp_path / "new folder?#" / "journal.db")
