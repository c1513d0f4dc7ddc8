"""Real processes, really killed."""

import json
import signal
import sys

import pytest

from callboard import AgentPool
from tests.commands import callboard, finish, start
from tests.scripts import stored

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals and limits")
RUN = ("run", "tests.actors.shop:team", "Go", "--id", "r", "--json")
ALL = "charged a | charged b | charged c"


@pytest.fixture
def shop(tmp_path):
    def run(fault="", recovery=""):
        done = callboard(tmp_path, *RUN, env={"FAULT": fault, "RECOVERY": recovery})
        done.result = json.loads(done.stdout or "null")
        done.ledger = (tmp_path / "ledger").read_text().split() if (tmp_path / "ledger").exists() else []
        return done

    run.pool = AgentPool(tmp_path / "journal.db")
    return run


@pytest.mark.parametrize(
    ("fault", "verb", "extra", "ledger", "second"),
    [
        ("after b", "settle", ["charged b"], "abc", "charged b"),
        ("before b", "approve", [], "abc", "charged b"),
        ("before b", "deny", ["skip it"], "ac", "may or may not"),
    ],
)
async def test_an_interrupted_effect_waits_for_a_decision(shop, fault, verb, extra, ledger, second):
    killed = shop(fault)
    assert killed.returncode == -signal.SIGKILL
    assert (await shop.pool.get("r")).status == "queued"
    resumed = shop()
    [request] = resumed.result["waiting"]
    assert (resumed.returncode, resumed.ledger) == (3, killed.ledger)
    assert (request["kind"], request["arguments"]) == ("in_doubt", {"item": "b"})
    await getattr(shop.pool, verb)("r", request["id"], *extra)
    done = shop()
    assert (done.returncode, done.ledger) == (0, list(ledger))
    assert second in done.result["output"].split(" | ")[1]


def test_parallel_results_that_arrived_are_kept(shop):
    shop("after c", "parallel")
    resumed = shop("", "parallel")
    assert [request["arguments"] for request in resumed.result["waiting"]] == [{"item": "c"}]
    assert resumed.ledger == list("abc")


@pytest.mark.parametrize(
    ("fault", "recovery"), [("after b", "idempotent"), ("after b", "reconcile"), ("before b", "reconcile")]
)
def test_a_declared_recovery_needs_no_one(shop, tmp_path, fault, recovery):
    shop(fault, recovery)
    done = shop("", recovery)
    assert (done.result["output"], done.ledger) == (ALL, list("abc"))
    keys = (tmp_path / "keys").read_text().splitlines()
    assert (len(keys), len(set(keys))) == (4 if recovery == "idempotent" else 3, 3)


def test_claiming_idempotence_after_the_crash_does_not_rerun_the_call(shop, tmp_path):
    shop("after b")
    changed = shop("", "idempotent")
    assert changed.returncode == 2 and "from [external] to [external, idempotent]" in changed.stderr
    resume = ("resume", "tests.actors.shop:team", "r", "--accept-changes")
    assert callboard(tmp_path, *resume, env={"RECOVERY": "idempotent"}).returncode == 3


def test_a_second_process_gets_run_busy(shop, tmp_path):
    first = start(tmp_path, *RUN, env={"FAULT": "hold b"})
    assert "holding\n" in iter(first.stderr.readline, "")
    second = shop()
    assert second.returncode == 2 and "another live process" in second.stderr
    assert finish(first, "\n").returncode == 0
    assert shop().ledger == list("abc")


def test_a_task_that_kills_its_process_fails_after_three_attempts(shop):
    assert [shop("poison", "think").returncode for _ in range(3)] == [-signal.SIGKILL] * 3
    assert shop("poison", "think").result["error"]["code"] == "worker_lost"


def test_a_sync_tool_that_never_returns_does_not_keep_the_process_alive(shop):
    done = shop("", "hang")
    assert done.returncode == 0 and done.result["output"].startswith("Timed out after 0.1 s.")


async def test_a_full_disk_starts_no_effect_without_its_intent(shop):
    full = shop("full after a")
    assert (full.returncode, full.ledger) == (1, ["a"])
    assert "the disk may be full" in full.stderr and "callboard resume r" in full.stderr
    assert len(await stored(shop.pool, "r", "tool_call_started")) == 1
    await shop.pool.settle("r", shop().result["waiting"][0]["id"], "charged a")
    done = shop()
    assert (done.result["output"], done.ledger) == (ALL, list("abc"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_suspends_the_run_and_says_how_to_resume(tmp_path, number):
    child = start(tmp_path, *RUN, env={"FAULT": "slow", "RECOVERY": "think"})
    assert "thinking\n" in iter(child.stderr.readline, "")
    child.send_signal(number)
    done = finish(child)
    assert done.returncode == 130
    advice = done.stderr.rpartition("To go on: callboard ")[2].split()
    assert callboard(tmp_path, *advice, env={"RECOVERY": "think"}).stdout == "thought\n"


def test_a_run_is_cancelled_from_another_process(tmp_path):
    child = start(tmp_path, *RUN, env={"FAULT": "slow", "RECOVERY": "think"})
    assert "thinking\n" in iter(child.stderr.readline, "")
    assert callboard(tmp_path, "cancel", "r", "--journal", "journal.db").returncode == 0
    assert json.loads(finish(child).stdout)["status"] == "cancelled"
