import json
import os
import signal
from pathlib import Path

from tests.api.pools.app import task
from tests.api.pools.watching import APP, ledger, on_sqlite, until
from tests.commands import on_a_terminal


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


async def test_workers_shows_who_holds_what_and_sigterm_drains(team, journal, command):
    await team.submit(tasks=[task("a", ("charge", {"item": "a", "until": "go"})), task("b", depends_on=["a"])], id="r")
    pool = command("worker", APP, "--processes", "2")
    [holder] = await until(lambda: ledger("a"))
    listed = json.loads(command("workers", "--json", "--journal", journal).communicate()[0])
    assert sorted((each["pid"] == holder, [held["task_id"] for held in each["tasks"]]) for each in listed) == [
        (False, []),
        (True, ["a"]),
    ]
    assert "a (clerk) of run r, for " in command("workers", "--journal", journal).communicate()[0]
    pool.terminate()

    async def draining():
        return not any(worker.serving for worker in await team.workers())

    await until(draining)
    Path("go").touch()
    assert pool.wait() == 0
    assert [each.status for each in (await team.get("r")).tasks.values()] == ["completed", "pending"]
    assert await team.workers() == []


@on_sqlite
async def test_a_killed_pool_leaves_no_orphan_not_even_a_frozen_one(team, command):
    pool = command("worker", APP, "--processes", "2")
    assert "Serving" in pool.stderr.readline()
    pids = [worker.pid for worker in await team.workers()]
    assert len(pids) == 2
    os.kill(pids[0], signal.SIGSTOP)
    pool.kill()
    await until(lambda: not any(map(is_running, pids)))


@on_sqlite
async def test_run_with_workers_reports_as_run_does(team, command):
    for tool, status, code in (("charge", "completed", 0), ("refund", "waiting", 3)):
        run = command("run", APP, task("t", (tool, {"item": tool})).description, "--workers", "2", "--json")
        out, err = run.communicate()
        assert run.returncode == code, err
        assert json.loads(out)["status"] == status
    assert len(ledger("charge")) == 1
    assert await team.workers() == []


@on_sqlite
async def test_run_with_workers_asks_once_for_each_request_while_other_tasks_go_on(team):
    busy = task("busy", ("look", {"item": "busy", "until": "go"}))
    refunds = [task(name, ("refund", {"item": name})) for name in "ab"]
    await team.submit("Go", id="r")
    await team.add_tasks("r", [busy, *refunds])
    with on_a_terminal(".", "run", APP, "Go", "--id", "r", "--workers", "1") as terminal:
        terminal.answer("Allow?", "later\n")
        terminal.answer("Allow?", "y\n")
        Path("go").touch()
        assert terminal.finish() == 3
    assert terminal.screen.count("Allow?") == 2
    assert len(ledger("a") + ledger("b")) == 1


@on_sqlite
async def test_run_with_workers_logs_in_place_of_progress(team, command):
    _, err = command("run", APP, "Go", "--workers", "1", "--log", "json").communicate()
    *entries, summary = err.splitlines()
    assert {"run_started", "task_completed"} <= {json.loads(entry)["event"] for entry in entries}
    assert "completed" in summary


@on_sqlite
async def test_run_with_workers_leaves_other_runs_alone(team, command):
    await team.submit(tasks=[task("a", ("charge", {"item": "a"}))], id="other")
    run = command("run", APP, "Go", "--workers", "1")
    run.communicate()
    assert (run.returncode, (await team.get("other")).status, ledger("a")) == (0, "queued", [])


@on_sqlite
async def test_a_worker_for_an_unknown_team_is_misuse(command):
    pool = command("worker", "tests.api.pools.app:tema", "--processes", "2")
    _, err = pool.communicate()
    assert pool.returncode == 2
    assert err.count("is not a team") == 1
    assert "Traceback" not in err
