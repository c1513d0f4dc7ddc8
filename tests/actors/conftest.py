import pytest


@pytest.fixture(params=["memory", "sqlite"])
def journal(request, tmp_path):
    return ":memory:" if request.param == "memory" else tmp_path / "journal.db"
