"""A fixture that gives a test each kind of journal in turn."""

import pytest

from callboard import PostgresAgentPoolStore, SqliteAgentPoolStore
from callboard.adapters.journals.memory import InMemoryAgentPoolStore


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store(request, tmp_path):
    if request.param == "postgres":
        return PostgresAgentPoolStore(request.getfixturevalue("shared_server").database())
    return InMemoryAgentPoolStore() if request.param == "memory" else SqliteAgentPoolStore(tmp_path / "a b?#" / "j.db")


@pytest.fixture(params=["sqlite", "postgres"])
def address(request, tmp_path):
    """Of a journal that other processes can open."""
    return (
        request.getfixturevalue("shared_server").database() if request.param == "postgres" else str(tmp_path / "j.db")
    )


@pytest.fixture(scope="session")
def shared_server():
    """No test may stop this one."""
    from tests.postgres import Server

    with Server() as running:
        yield running
