"""The chaos script in short."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import chaos_team
from tests.parts import missing
from tests.postgres import programs


def chaos(*words):
    argv = [sys.executable, "-m", "benchmarks.chaos", *words]
    done = subprocess.run(argv, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def test_a_driver_that_is_killed_again_and_again_repeats_and_loses_nothing():
    assert chaos("driver", "--kills", "60")["tasks taken from the dead"] > 0


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_a_pool_that_is_killed_frozen_and_out_of_space_repeats_and_loses_nothing(store):
    if store == "postgres" and not programs():
        missing("PostgreSQL", "apt-get install postgresql")
    report = chaos("pool", "--seconds", "6", "--store", store)
    assert all(report[trouble] for trouble in ("kills", "freezes", "full disks", "cancels", "deletes"))
    assert store == "sqlite" or report["server restarts"]


async def test_the_audit_sees_an_effect_that_was_repeated_and_one_that_was_lost(tmp_path, monkeypatch):
    monkeypatch.setenv("CHAOS_LEDGER", str(tmp_path))
    monkeypatch.setenv("CHAOS_PACE", "0")
    team = chaos_team.team()
    await team.run("Close the books", id="r")
    assert not +(await chaos_team.audit(team, ["r"]))[1]
    (tmp_path / "r").write_text((tmp_path / "r").read_text().replace("c1 ", "c2 "))
    assert +(await chaos_team.audit(team, ["r"]))[1] == {"repeated": 1, "lost": 1}
    begun = await chaos_team.intents(team, "r")
    begun.remove("p1")
    assert +await chaos_team.audit_cancelled(team, {"r": begun}, {"r"}) == {
        "begun after a cancel": 2,
        "repeated": 1,
        "back after a delete": 1,
    }
