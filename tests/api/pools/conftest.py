import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.api.pools import app
from tests.postgres import Server


@pytest.fixture(scope="package")
def server():
    with Server() as running:
        yield running


@pytest.fixture(params=["sqlite", "postgres"])
def journal(request, tmp_path):
    return str(tmp_path / "j.db") if request.param == "sqlite" else request.getfixturevalue("server").database()


@pytest.fixture
async def team(journal, tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("SHOP_JOURNAL", journal)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]))
    async with app.team() as entered:
        yield entered


@pytest.fixture
def command(team):
    """Starts `callboard` in a process group of its own, which ends with the test."""
    started = []

    def start(*words):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        argv = [sys.executable, "-m", "callboard", *words]
        started.append(subprocess.Popen(argv, text=True, start_new_session=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
