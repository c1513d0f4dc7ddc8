"""What every store must do."""

import asyncio
import time

import pytest

from callboard import Agent, AgentPool, AgentTeam, RunNotFound, Task
from callboard.core.ports.journal import Append, Head, Listing, QueueEntry, RunKey, Wanted, labels_of
from callboard.errors import UnreadableRun
from callboard.messages import events as ev
from callboard.messages.records import decode, place
from callboard.messages.results import RunSummary, WorkerInfo
from callboard.testing import FunctionClient
from tests.scripts import FULL, Gate, call, ledger_tool, steps, stored

AWKWARD = "nul \0, quote ', percent %s, é and 🎭"


async def add(journal, run_id, *texts, task_id="", status="queued", nonce="n", metadata=None, known=None, **more):
    """A run's team is the first letter of its id."""

    def decide(name, head, missed, now):
        events = [
            place(ev.MessageAdded(task_id=task_id, source="note", text=text), {"run_id": name, "seq": seq})[0]
            for seq, text in enumerate(texts, head.seq + 1)
        ]
        about = {"title": AWKWARD, "pooled": True, "metadata": metadata or {}, "created": now, "changed": now}
        summary = RunSummary(id=name, team=name[0], status=status, **about)
        return Append(name[0], nonce, events, summary, **more)

    return await journal.append({run_id: known or Head()}, decide, durable=len(texts) > 1)


async def texts(journal, run_id, after=0, limit=1000, task_id=None, nonce="n"):
    return [decode(run_id, record).text for record in await journal.scan(RunKey(run_id, nonce), after, limit, task_id)]


async def ids(journal, *choice, **more):
    return [run.id for run in await journal.runs(Listing(*choice, **more))]


async def test_events_come_back_whole_by_cursor_and_by_task(store):
    async with store.connect() as journal:
        await add(journal, "a1", AWKWARD, "two", task_id="x")
        await add(journal, "a1", "three", task_id="y")
    async with store.connect() as journal:
        assert await texts(journal, "a1") == [AWKWARD, "two", "three"]
        assert await texts(journal, "a1", after=1, limit=1) == ["two"]
        assert await texts(journal, "a1", after=1, task_id="x") == ["two"]
        assert await texts(journal, "other") == []
        assert {name: head.seq for name, head in (await journal.heads(["a1", "other"])).items()} == {"a1": 3}


async def test_a_decision_sees_just_what_its_writer_has_missed(store):
    seen = {}

    def look(run_id, head, missed, now):
        seen[run_id] = [decode(run_id, record).text for record in missed]

    async with store.connect() as one, store.connect() as two:
        await add(one, "a1", "old", "new")
        await add(one, "a2", "old")
        await two.append({"a1": Head("n", 1), "a2": Head("n", 1), "a3": Head()}, look, durable=False)
        assert seen == {"a1": ["new"], "a2": [], "a3": []}
        assert await ids(one) == ["a2", "a1"]


async def test_a_decision_that_raises_stores_nothing(store):
    async with store.connect() as journal:
        with pytest.raises(ZeroDivisionError):
            await journal.append({"a1": Head()}, lambda *_: 1 // 0, False)
        assert await ids(journal) == []
        await add(journal, "a1", "works afterwards")
        assert await texts(journal, "a1") == ["works afterwards"]


async def test_racing_writers_leave_no_gap(store):
    async def write(name):
        async with store.connect() as journal:
            for n in range(10):
                await add(journal, "a1", f"{name}{n}", f"{name}{n}")

    await asyncio.gather(*map(write, "wxyz"))
    async with store.connect() as journal:
        assert [record.seq for record in await journal.scan(RunKey("a1", "n"), 0, 100)] == list(range(1, 81))
        said = await texts(journal, "a1")
    assert said[::2] == said[1::2]


@pytest.mark.parametrize("is_used_again", [False, True])
async def test_whoever_knew_a_deleted_run_can_neither_write_nor_read_under_its_id(store, is_used_again):
    async with store.connect() as holder, store.connect() as other:
        await add(holder, "a1", "old")
        assert await other.delete({"a1": Head("n", 2)}) == []
        assert await other.delete(await other.heads(["a1"])) == ["a1"]
        if is_used_again:
            await add(other, "a1", "new", "newer", nonce="m")
        assert isinstance((await add(holder, "a1", "late", known=Head("n", 1)))["a1"], RunNotFound)
        await holder.put_content(RunKey("a1", "n"), "u", b"late")
        assert await texts(holder, "a1") == [] == await other.list_content(RunKey("a1", "m"))
        assert await texts(other, "a1", nonce="m") == (["new", "newer"] if is_used_again else [])


async def test_a_writer_that_is_ahead_of_a_restored_journal_is_stopped(store):
    async with store.connect() as journal:
        await add(journal, "a1", "x")
        assert isinstance((await add(journal, "a1", "y", known=Head("n", 7)))["a1"], UnreadableRun)
        assert await texts(journal, "a1") == ["x"]


async def test_a_listing_is_filtered_paged_and_newest_first(store):
    async with store.connect() as journal:
        for run_id, metadata in {"a1": {"n": 1, "t": AWKWARD}, "b1": {"n": 1}, "a2": {"n": 2, "t": AWKWARD}}.items():
            await add(journal, run_id, "x", metadata=metadata)
        before = time.time()
        await add(journal, "a1", "x", status="completed", metadata={"n": 1, "t": AWKWARD})
        assert await ids(journal) == ["a2", "b1", "a1"]
        assert await ids(journal, "a") == ["a2", "a1"]
        assert await ids(journal, "a", ["completed", "failed"]) == ["a1"]
        assert await ids(journal, after="a2", limit=1) == ["b1"]
        assert await ids(journal, labels=labels_of({"n": 1.0})) == ["b1", "a1"]
        assert await ids(journal, labels=labels_of({"n": 1}), after="b1") == ["a1"]
        assert await ids(journal, labels=labels_of({"t": AWKWARD, "n": 2})) == ["a2"]
        assert set(await ids(journal, changed_before=before)) == {"a2", "b1"}


async def test_wakings_name_the_runs_that_were_new_or_had_stopped(store):
    async with store.connect() as journal:
        await add(journal, "a1", "x", "y", status="completed")
        await add(journal, "a2", "x")
        mark, none = await journal.wakings(None, None)
        for run_id in ("a1", "a1", "a2", "a3", "b1"):
            await add(journal, run_id, "z")
        again = (await journal.wakings("a", mark)).runs
        assert (none, again["a1"] <= 3, again["a3"], "b1" in again) == ({}, True, 1, False)


async def test_content_belongs_to_its_run_and_goes_with_it(store):
    data, run = bytes(range(256)) * 1000, RunKey("a1", "n")
    async with store.connect() as journal:
        await add(journal, "a1", "x")
        for uri, content in (("u", data), ("u", data), ("empty", b"")):
            await journal.put_content(run, uri, content)
        assert await journal.get_content(run, "u", 0, None) == data
        assert await journal.get_content(run, "u", 255, 2) == b"\xff\0"
        assert await journal.get_content(run, "u", 10**12, 10**12) == b""
        assert await journal.get_content(run, "empty", 0, None) == b""
        assert await journal.get_content(RunKey("a2", "n"), "u", 0, None) is None
        await journal.delete(await journal.heads(["a1"]))
        await add(journal, "a1", "x")
        assert await journal.get_content(run, "u", 0, None) is None


async def test_the_queue_gives_each_run_to_one_claimant_by_priority_then_load_then_age(store):
    places = {"a1": (0, 3, 1), "a2": (0, 0, 3), "a3": (0, 0, 2), "a4": (5, 9, 9)}
    async with store.connect() as one, store.connect() as two:
        for run_id, (priority, running, due) in places.items():
            await add(one, run_id, "x", queue=[QueueEntry("ready", "clerk", due, priority, running)])
        assert (await one.claim(Wanted("a", ["other"], 9, 9))).ready == []
        assert (await one.claim(Wanted("a", ["clerk"], 3, 9))).ready == ["a4", "a3", "a2"]
        assert (await two.claim(Wanted("a", ["clerk"], 3, 9))).ready == ["a1"]


async def test_runs_with_one_key_are_claimed_one_at_a_time(store):
    async with store.connect() as journal:
        for due, run_id in enumerate(("a1", "a2")):
            await add(journal, run_id, "x", queue=[QueueEntry("ready", "clerk", due, key="k")])
        wanted = Wanted("a", ["clerk"], 9, 9)
        assert (await journal.claim(wanted)).ready == ["a1"]
        await add(journal, "a1", "x", status="waiting", queue=[])
        assert (await journal.claim(wanted)).ready == []
        await add(journal, "a1", "x", status="completed", queue=[])
        assert (await journal.claim(wanted)).ready == ["a2"]


async def test_an_alarm_is_claimed_when_it_is_due_and_a_holder_is_found_when_it_is_gone(store):
    async with store.connect() as journal:
        await add(journal, "a1", "x", queue=[QueueEntry("alarm", "", time.time() - 1), QueueEntry("held", "w1", 0)])
        await add(journal, "a2", "x", queue=[QueueEntry("alarm", "", time.time() + 500), QueueEntry("held", "w2", 0)])
        claimed = await journal.claim(Wanted("a", [], 9, 9))
        assert claimed.alarms == ["a1"] and 400 < claimed.next_alarm <= 500
        assert await journal.abandoned("a", ["w2"]) == {"a1": ["w1"]}


async def test_what_no_observer_saw_is_given_once(store):
    async with store.connect() as journal:
        await add(journal, "a1", "seen")
        await add(journal, "a1", "x", "y", observed=False)
        assert await journal.take_unobserved("a", None) == [(RunKey("a1", "n"), 2, 3)]
        assert await journal.take_unobserved("a", ["a1"]) == []


async def test_a_shared_value_changes_atomically(store):
    seen = []

    def increment(value, now):
        seen.append(int(value or 0))
        return str(seen[-1] + 1)

    async with store.connect() as one, store.connect() as two:
        await asyncio.gather(*(journal.update_shared("k", increment) for journal in (one, two) * 10))
    assert seen == list(range(20))


@pytest.mark.parametrize(("lingers", "afterwards"), [(False, []), (True, ["silent"])])
async def test_a_worker_is_alive_then_silent_then_dead_unless_it_lingers(store, lingers, afterwards):
    worker = WorkerInfo(id=f"w-{time.time_ns()}", team="a", host="here", pid=1)
    async with store.connect() as watcher:
        async with store.connect() as journal:
            await journal.heartbeat(worker, 60)
            assert await watcher.workers() == [worker]
            await journal.heartbeat(worker, -1)
            assert [other.state for other in await watcher.workers()] == ["silent"]
            await journal.heartbeat(worker, 60)
            if lingers:
                journal.linger()
        assert [other.state for other in await watcher.workers()] == afterwards


async def test_a_connection_hears_of_a_write_made_before_it_listens(store):
    async with store.connect() as one, store.connect() as two:
        for head in (1, 2):
            await add(one, "a1", "x")
            await two.changed()
            assert (await two.heads(["a1"]))["a1"].seq == head


async def test_two_handles_racing_for_tasks_run_each_once(store):
    asked = []
    model = FunctionClient(lambda messages: asked.append(messages[1].text) or "done")
    teams = [AgentTeam([Agent("a", model)], journal=store) for _ in range(2)]
    for size in (1, 20):
        asked.clear()
        run_id = await teams[0].submit(tasks=[Task(title=str(n)) for n in range(size)])
        results = await asyncio.gather(*(team.resume(run_id) for team in teams))
        assert [result.status for result in results] == ["completed"] * 2
        assert sorted(map(int, asked)) == list(range(size))


@pytest.fixture
def deaf(monkeypatch):
    """Handles hear of no other's writes until they write themselves, as if they were frozen."""
    monkeypatch.setattr("callboard.actors.process.runtime.Runtime._follow_journal", lambda _: asyncio.Event().wait())


async def test_a_stale_lease_commits_nothing(store, deaf):
    old = AgentTeam([Agent("a", FunctionClient(gate := Gate()))], journal=store)
    new = AgentTeam([Agent("a", steps("fresh"))], journal=store)
    async with old.start("Go", id="r") as run, old._sessions.session() as runtime:
        await gate.reached.wait()
        [worker] = await old.workers()
        await runtime.journal.heartbeat(worker, -1)
        result = await new.resume("r")
        gate.opened.set()
        assert (await run.result()).output == result.output == "fresh"
    assert (await new.get("r")).seq == result.seq


@pytest.mark.parametrize("then", ["nothing", "delete", "delete and use the id again"])
async def test_once_cancel_has_returned_no_new_intent_commits(store, deaf, then):
    gate, ledger = Gate(), []

    async def model(messages):
        await gate()
        return call("charge", item="late")

    team = AgentTeam([Agent("a", FunctionClient(model), tools=[ledger_tool(ledger)])], journal=store, policy=FULL)
    other = team.replace(model=steps("new"))
    async with team.start("Go", id="r") as run:
        await gate.reached.wait()
        await other.cancel("r")
        if then != "nothing":
            await other.delete("r")
        if "again" in then:
            await other.run("Anew", id="r")
        gate.opened.set()
        [outcome] = await asyncio.gather(run.result(), return_exceptions=True)
    assert ledger == [] and await AgentPool(store).verify() == []
    assert outcome.status == "cancelled" if then == "nothing" else isinstance(outcome, RunNotFound)
    if "again" in then:
        assert (await team.get("r")).output == "new" and not await stored(team, "r", "tool_call_started")
