"""The journal's writer alone: what it stores, and whom a fault reaches."""

import asyncio
import time
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest

from callboard import Refusal, RunNotFound, Task
from callboard.actors.mailbox import Mailbox
from callboard.actors.process import writer
from callboard.actors.process.feed import Memo, RunFeed
from callboard.actors.process.observers import Observers
from callboard.actors.process.run_journal import RunJournal
from callboard.actors.process.transaction import Change, Lease, LeaseEnded
from callboard.actors.process.writer import CatchUp, Commit, CommitSoon, JournalWriter
from callboard.adapters.journals.memory import InMemoryAgentPoolStore
from callboard.core.ports.content import content_uri
from callboard.core.ports.journal import CommitLost
from callboard.core.redaction import Redactor
from callboard.errors import UnreadableRun
from callboard.messages import events as ev
from callboard.messages.records import place

LEASE = Lease("t", 1)
HARMS = {
    "deleted": "has been deleted",
    "gap": "event 4 is missing",
    "cut short": "events after number 4 are missing",
    "nonsense": "event 4 does not follow",
}
OPENING = [
    ev.RunStarted(team="team", agents=("a",), nonce="n"),
    ev.TaskCreated(task_id="t", task=Task(id="t", title="x", assignee="a")),
    ev.TaskStarted(task_id="t", agent="a", worker="w", epoch=1),
]


def saying(*events, then=None):
    """A decision that yields these events, or custom ones with these names, and then raises or returns."""

    def decide(board):
        for event in events:
            yield ev.CustomEvent(name=event, task_id="t") if isinstance(event, str) else event
        if isinstance(then, Exception):
            raise then
        return then

    return decide


class Process:
    """A writer and its connection. `commits` says of each transaction whether it was to be durable."""

    def __init__(self, journal, *observers):
        self.mailbox, self.journal, self.commits, self.to_lose = Mailbox(64), journal, [], 0
        self.observers = Observers(SimpleNamespace(observers=observers), journal)
        self.writer = JournalWriter(self.mailbox, self, self.observers)
        self.task = asyncio.create_task(self.writer.run())

    def __getattr__(self, name):
        return getattr(self.journal, name)

    async def append(self, known, decide, durable):
        self.commits.append(durable)
        if not self.to_lose:
            return await self.journal.append(known, decide, durable)
        self.to_lose -= 1
        await self.journal.append(known, lambda *given: decide(*given) and None, durable)
        raise CommitLost("The link dropped.")

    async def open(self, run_id="run"):
        run = RunJournal(RunFeed(run_id), self.mailbox, self.journal, Redactor())
        await run.catch_up()
        if not run.feed.seq:
            await run.commit(saying(*OPENING))
        return run


@pytest.fixture
def memory():
    return InMemoryAgentPoolStore()


@pytest.fixture
async def start(memory):
    async with AsyncExitStack() as stack:

        async def start(*observers):
            process = Process(await stack.enter_async_context(memory.connect()), *observers)
            stack.callback(process.task.cancel)
            return process

        yield start


async def later(run):
    """What the store holds after the opening."""
    return [getattr(event, "name", event.type) async for event in run.stored(len(OPENING), 1000)]


def together(*questions):
    return asyncio.wait_for(asyncio.gather(*questions, return_exceptions=True), 10)


async def test_what_is_waiting_shares_a_commit_which_is_durable_if_anyone_asks(start):
    process = await start()
    one, two = await process.open("one"), await process.open("two")
    assert process.commits == [False, False]
    process.mailbox.post(CommitSoon(one.feed, Change(saying("a"), LEASE)))
    await asyncio.sleep(0)
    answers = await together(
        one.read(lambda board: board.seq), one.commit(saying("b", then=1)), two.commit_from_outside(saying("c", then=2))
    )
    assert answers == [5, 1, 2] and process.commits == [False, False, True]
    assert (await later(one), await later(two), one.feed.seq) == (["a", "b"], ["c"], 5)


async def test_an_event_is_stored_with_its_place(start):
    run = await (await start()).open()
    helper = ev.TaskCreated(task_id="s", task=Task(id="s", title="y", assignee="b"), kind="subagent", creator="t")
    other = ev.TaskCreated(task_id="u", task=Task(id="u", title="z"), creator="t")
    before = time.time()
    await run.commit(saying(helper, other, ev.CustomEvent(task_id="s", name="x"), ev.CustomEvent(name="y"), "z"))
    events = [event async for event in run.stored(3, 8)]
    assert [(each.agent, each.parent) for each in events] == [("b", "t"), ("", ""), ("b", "t"), ("", ""), ("a", "")]
    assert [(each.run_id, each.seq) for each in events] == [("run", seq) for seq in range(4, 9)]
    assert before <= events[0].time <= await run.read(lambda board: board.now) <= time.time()


async def test_a_fault_fails_only_its_own_message_and_leaves_nothing_behind(start):
    def keeping(data, decide):
        return lambda board: board.contents.append(data) or decide(board)

    run, refusal, bug = await (await start()).open(), Refusal("no"), RuntimeError("a bug")
    answers = await together(
        run.commit(keeping(b"kept", saying("a", then=1))),
        run.commit(saying("half", then=bug)),
        run.commit(keeping(b"refused", saying(then=refusal))),
        run.read(lambda board: saying(then=bug)(board).send(None)),
        run.commit(saying("b", then=2)),
    )
    assert answers == [1, bug, refusal, bug, 2] and await later(run) == ["a", "b"]
    assert await run.store.list_content(run.feed.key) == [content_uri(b"kept")]


@pytest.mark.parametrize("written", [(), ("half",)])
async def test_a_fault_that_no_one_waits_for_restarts_the_task(start, written, caplog):
    run = await (await start()).open()
    run.writer.post(CommitSoon(run.feed, Change(saying(*written, then=RuntimeError("a bug")), LEASE)))
    run.writer.post(CommitSoon(run.feed, Change(saying("too late"), LEASE)))
    await run.commit(saying("next"))
    assert await later(run) == ["task_released", "next"]
    [released] = [event async for event in run.stored(3, 4)]
    assert (released.reason, released.detail) == ("crashed", "An event could not be stored: RuntimeError")
    assert all(part in caplog.text for part in ("event not stored", "a bug", "run=run", "task=t"))


async def test_only_the_present_lease_can_write_and_its_memo_is_kept_when_it_ends(start):
    run = await (await start()).open()
    release = ev.TaskReleased(task_id="t", reason="crashed")
    changes = [
        Change(saying("stale"), Lease("t", 0)),
        Change(saying("a"), LEASE),
        Change(saying(release), LEASE, memo="kept"),
        Change(saying("late"), LEASE),
    ]
    await run.writer.ask(Commit(run.feed, Change(saying(), LEASE, memo="too early")))
    assert not run.feed.memos
    stale, first, last, late = await together(*(run.writer.ask(Commit(run.feed, change)) for change in changes))
    assert isinstance(stale, LeaseEnded) and isinstance(late, LeaseEnded)
    assert (first.ends_lease, last.ends_lease, [event.seq for event in last.events]) == (False, True, [5])
    assert run.feed.memos == {"t": Memo(5, "kept")}


async def test_a_decision_is_made_on_what_other_processes_have_written(start, monkeypatch):
    monkeypatch.setattr(writer, "PAGE", 2)
    ours = await (await start()).open()
    theirs = await (await start()).open()
    assert theirs.feed.seq == 3
    await theirs.commit(saying(*"abcde"))
    assert await ours.commit(lambda board: saying("f", then=board.seq)(board)) == 8
    await theirs.catch_up()
    assert theirs.feed.seq == 9


async def test_a_lost_commit_is_decided_again_but_not_for_ever(start):
    process = await start()
    run = await process.open()
    for name in "ab":
        process.to_lose = writer.LOST_COMMITS - 1
        await run.commit(saying(name))
    assert await later(run) == ["a", "b"]
    process.to_lose, waiting = writer.LOST_COMMITS, together(run.commit(saying("c")))
    [lost] = await together(process.task)
    process.writer.fail_pending(lost)
    assert isinstance(lost, CommitLost) and await waiting == [lost]


@pytest.mark.parametrize("act", [lambda run: run.catch_up(), lambda run: run.commit(saying("a"))])
@pytest.mark.parametrize("harm", HARMS)
async def test_a_harmed_run_fails_alone(start, memory, harm, act):
    process = await start()
    run, sound = await process.open(), await process.open("sound")
    await (await (await start()).open()).commit(saying("a", "b"))
    records = memory.runs["run"].records
    if harm == "deleted":
        del memory.runs["run"]
    elif harm == "nonsense":
        records[3] = place(ev.TaskCreated(task=Task(id="u", title="x"), creator="no one"), {"run_id": "run", "seq": 4})[
            0
        ]
    else:
        del records[3 if harm == "gap" else 4]
    error, _ = await together(act(run), act(sound))
    assert isinstance(error, RunNotFound if harm == "deleted" else UnreadableRun) and "'run'" in str(error)
    assert HARMS[harm] in str(error)
    assert await together(run.read(repr), sound.commit(saying("c", then=1))) == [error, 1]


async def test_each_event_is_left_for_observers_unless_one_has_seen_it(start):
    seen = []
    watching, blind = await start(lambda event: seen.append(event.seq)), await start()
    run, outside = await watching.open(), await blind.open()
    await run.commit_from_outside(saying("a"))
    await outside.commit(saying("b"))
    await outside.commit_from_outside(saying("c"))
    watching.observers.leave_behind("run")
    await run.commit(saying("d"))
    assert seen == [1, 2, 3, 4]
    assert [left.first for left in await blind.take_unobserved("team", ["run"])] == [6, 7]


@pytest.mark.parametrize(("step", "is_recorded"), [(20, False), (-20, True), (40, True), (-40, True)])
async def test_a_clock_that_was_set_is_recorded(start, monkeypatch, step, is_recorded):
    run, clock = await (await start()).open(), time.time
    monkeypatch.setattr(time, "time", lambda: clock() + step)
    await run.commit(saying("a"))
    [first] = [event async for event in run.stored(3, 4)]
    assert await later(run) == ["clock_stepped"] * is_recorded + ["a"]
    assert not is_recorded or first.seconds == pytest.approx(step, abs=10)


async def test_time_does_not_run_back_by_a_little_and_does_when_the_clock_was_set(start, monkeypatch):
    run, now = await (await start()).open(), time.time()
    for step in (0.5, 0, -20):
        monkeypatch.setattr(time, "time", lambda step=step: now + step)
        await run.commit(saying("a"))
    assert [event.time async for event in run.stored(3, 9)] == [now + 0.5] * 2 + [now - 20] * 2


async def test_a_submitted_run_is_queued_and_its_coordinator_told_only_when_its_work_changes(start, memory):
    run, told = await (await start()).open(), []
    run.feed.on_change = lambda: told.append(run.feed.seq)
    queued = memory.queue["run"]
    await run.commit(saying("a"))
    assert memory.queue["run"] is queued and [entry.kind for entry in queued.entries] == ["held"] and not told
    await run.commit(saying(ev.TaskReleased(task_id="t", reason="crashed")))
    assert (memory.queue["run"].team, [entry.kind for entry in memory.queue["run"].entries]) == ("team", ["ready"])
    assert told == [5] and memory.runs["run"].summary.status == "queued" and not run.feed.has_stopped
    await run.commit(saying(ev.RunStopped(status="cancelled")))
    assert "run" not in memory.queue and run.feed.has_stopped


async def test_a_restart_after_a_fault_does_not_touch_a_later_lease(start):
    ours, theirs = await (process := await start()).open(), await (await start()).open()
    handed_on = saying(ev.TaskReleased(task_id="t", reason="crashed"), OPENING[2].model_copy(update={"epoch": 2}))

    async def heads(run_ids):
        await theirs.commit(handed_on)
        return await process.journal.heads(run_ids)

    process.heads = heads
    ours.writer.post(CommitSoon(ours.feed, Change(saying(then=RuntimeError("a bug")), LEASE)))
    assert await ours.read(lambda board: board.running["t"].epoch) == 2


async def test_a_long_run_is_read_a_page_at_a_time_while_the_others_go_on(start, monkeypatch):
    monkeypatch.setattr(writer, "PAGE", 2)
    await (await (await start()).open("long")).commit(saying(*"abcdefghijklmnopqrstuvwxyz"))
    process, long = await start(), RunFeed("long")
    short = await process.open()
    process.mailbox.post(reading := CatchUp(long))
    assert await short.read(lambda board: long.seq) == 0
    await reading.reply
    assert long.seq == 29


async def test_a_read_goes_by_the_journals_clock(start):
    process = await start()

    def an_hour_ahead(known, decide, durable):
        return process.journal.append(known, lambda *given: decide(*given[:3], given[3] + 3600), durable)

    process.append = an_hour_ahead
    run = await process.open()
    assert await run.read(lambda board: board.now) == pytest.approx(time.time() + 3600, abs=600)


async def test_a_quiet_minute_is_not_taken_for_a_clock_that_was_set(start, monkeypatch):
    run = await (await start()).open()
    for clock in (time.time, time.monotonic):
        monkeypatch.setattr(time, clock.__name__, lambda clock=clock: clock() + 60)
    await run.commit(saying("a"))
    assert await later(run) == ["a"]


@pytest.mark.parametrize("is_followed", [True, False])
async def test_a_run_with_nothing_left_to_do_is_offered_to_others_after_its_coordinator(start, memory, is_followed):
    run = await (await start()).open()
    run.feed.on_change = (lambda: None) if is_followed else None
    await run.commit(saying(ev.TaskCompleted(task_id="t")))
    [alarm] = memory.queue["run"].entries
    assert (alarm.due > memory.runs["run"].head.time) == is_followed


async def test_an_event_that_names_its_agent_keeps_it(start):
    run = await (await start()).open()
    unassigned = ev.TaskCreated(task_id="u", task=Task(id="u", title="z"))
    await run.commit(
        saying(ev.CustomEvent(task_id="t", agent="b", name="x"), unassigned, ev.CustomEvent(task_id="u", name="y"))
    )
    assert [event.agent async for event in run.stored(3, 6)] == ["b", "", ""]


async def test_a_run_can_be_queued_anew_without_an_event(start, memory):
    run = await (await start()).open()
    del memory.queue["run"]
    await run.commit(lambda board: setattr(board, "needs_scheduling", True) or saying()(board))
    assert [entry.kind for entry in memory.queue["run"].entries] == ["held"] and run.feed.seq == 3


async def test_a_run_that_has_failed_is_not_read_again(start, memory):
    process, asked = await start(), []
    run, sound = await process.open(), await process.open("sound")
    del memory.runs["run"]
    await together(run.catch_up())
    process.heads = lambda run_ids: asked.extend(run_ids) or process.journal.heads(run_ids)
    await sound.catch_up()
    assert asked == ["sound"]
