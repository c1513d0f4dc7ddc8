"""What every journal must do. Subclass it in a pytest-asyncio module with a `store` fixture that is empty."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress

from callboard.api.agent import Agent
from callboard.api.team import AgentTeam
from callboard.core.ports.journal import AgentPoolStore, Append, JournalConnection
from callboard.messages import events as ev
from callboard.messages.chat import ChatMessage
from callboard.messages.results import RunSummary, WorkerInfo
from callboard.messages.tasks import RunStatus, Task
from callboard.testing.models import FunctionClient

AWKWARD = "nul \0, quote ', percent %s, é and 🎭"


async def _add(
    journal: JournalConnection, run_id: str, *texts: str, task_id: str = "", status: RunStatus | None = None
) -> None:
    def decide(missed: Mapping[str, Sequence[ev.StoredEvent]], now: float) -> list[Append]:
        first = len(missed.get(run_id, ())) + 1
        events = [
            ev.MessageAdded(run_id=run_id, seq=seq, time=now, task_id=task_id, source="note", text=text)
            for seq, text in enumerate(texts, first)
        ]
        summary = RunSummary(
            id=run_id,
            team=run_id[0],
            title=AWKWARD,
            status=status or "queued",
            pooled=status is None,
            metadata={"n": AWKWARD},
            created=now,
            changed=now,
        )
        return [Append(run_id, events, summary if first == 1 or status else None)]

    await journal.append({run_id: 0}, decide, durable=len(texts) > 1)


def _texts(events: Sequence[ev.StoredEvent]) -> list[str]:
    return [event.text for event in events if event.type == "message_added"]


class StoreConformance:
    async def test_events_come_back_whole_by_cursor_and_by_task(self, store: AgentPoolStore) -> None:
        async with store.connect() as journal:
            await _add(journal, "a1", AWKWARD, "two", task_id="x")
            await _add(journal, "a1", "three", task_id="y")
        async with store.connect() as journal:
            assert _texts(await journal.read("a1")) == [AWKWARD, "two", "three"]
            assert _texts(await journal.read("a1", after=1, limit=1)) == ["two"]
            assert _texts(await journal.read("a1", after=1, task_id="x")) == ["two"]
            assert await journal.read("other") == []
            assert await journal.heads(["a1", "other"]) == {"a1": 3}

    async def test_a_decision_sees_just_what_its_writer_has_missed(self, store: AgentPoolStore) -> None:
        seen = {}

        def look(missed: Mapping[str, Sequence[ev.StoredEvent]], now: float) -> list[Append]:
            seen.update({run_id: _texts(events) for run_id, events in missed.items() if events})
            return []

        async with store.connect() as one, store.connect() as two:
            await _add(one, "a1", "old", "new")
            await _add(one, "a2", "old")
            await two.append({"a1": 1, "a2": 1, "a3": 0}, look, durable=False)
            assert seen == {"a1": ["new"]}
            assert len(await one.runs()) == 2

    async def test_a_decision_that_raises_stores_nothing(self, store: AgentPoolStore) -> None:
        async with store.connect() as journal:
            with suppress(ZeroDivisionError):
                await journal.append({"a1": 0}, lambda missed, now: [Append("a1", [], None)] * (1 // 0), False)
            assert await journal.runs() == []
            await _add(journal, "a1", "works afterwards")
            assert await journal.heads(["a1"]) == {"a1": 1}

    async def test_racing_writers_leave_no_gap(self, store: AgentPoolStore) -> None:
        async def write(name: str) -> None:
            async with store.connect() as journal:
                for n in range(10):
                    await _add(journal, "a1", f"{name}{n}", f"{name}{n}")

        await asyncio.gather(*map(write, "wxyz"))
        async with store.connect() as journal:
            events = await journal.read("a1")
        assert [event.seq for event in events] == list(range(1, 81))
        assert _texts(events)[::2] == _texts(events)[1::2]

    async def test_the_index_filters_and_lists_newest_first(self, store: AgentPoolStore) -> None:
        async with store.connect() as journal:
            for run_id in ("a1", "b1", "a2"):
                await _add(journal, run_id, "x")
            await _add(journal, "a1", "x", status="completed")
            assert [run.id for run in await journal.runs()] == ["a2", "b1", "a1"]
            assert [run.id for run in await journal.runs("a", ["completed", "failed"])] == ["a1"]
            assert [(run.id, run.metadata) for run in await journal.runs("a", pooled=True)] == [("a2", {"n": AWKWARD})]

    async def test_content_belongs_to_its_run_and_goes_with_it(self, store: AgentPoolStore) -> None:
        data = bytes(range(256)) * 1000
        async with store.connect() as journal:
            await _add(journal, "a1", "x", "y")
            for uri, stored in (("u", data), ("u", data), ("empty", b"")):
                await journal.put_content("a1", uri, stored)
            assert await journal.get_content("a1", "u", 0, None) == data
            assert await journal.get_content("a1", "u", 255, 2) == b"\xff\0"
            assert await journal.get_content("a1", "u", 10**12, 10**12) == b""
            assert await journal.get_content("a1", "empty", 0, None) == b""
            assert await journal.get_content("a2", "u", 0, None) is None
            assert not await journal.delete("a1", head=1)
            assert await journal.delete("a1", head=2)
            assert await journal.get_content("a1", "u", 0, None) is None
            assert (await journal.read("a1"), await journal.runs()) == ([], [])

    async def test_a_shared_value_changes_atomically(self, store: AgentPoolStore) -> None:
        seen = []

        def increment(value: str | None, now: float) -> str:
            seen.append(int(value or 0))
            return str(seen[-1] + 1)

        async with store.connect() as one, store.connect() as two:
            await asyncio.gather(*(journal.update_shared("k", increment) for journal in (one, two) * 10))
        assert seen == list(range(20))

    async def test_a_worker_is_alive_then_silent_then_dead(self, store: AgentPoolStore) -> None:
        worker = WorkerInfo(id="w1", team="a", host="here", pid=1)
        async with store.connect() as watcher:
            async with store.connect() as journal:
                await journal.heartbeat(worker, 60)
                assert await watcher.workers() == [worker]
                await journal.heartbeat(worker, -1)
                assert [other.state for other in await watcher.workers()] == ["silent"]
            assert await watcher.workers() == []

    async def test_a_connection_hears_of_a_write_made_before_it_listens(self, store: AgentPoolStore) -> None:
        async with store.connect() as one, store.connect() as two:
            for head in (1, 2):
                await _add(one, "a1", "x")
                await two.changed()
                assert await two.heads(["a1"]) == {"a1": head}

    async def test_two_handles_racing_for_tasks_run_each_once(self, store: AgentPoolStore) -> None:
        asked = []

        def model(messages: Sequence[ChatMessage]) -> str:
            asked.append(messages[1].text)
            return "done"

        teams = [AgentTeam([Agent("a", FunctionClient(model))], journal=store) for _ in range(2)]
        for size in (1, 20):
            asked.clear()
            run_id = await teams[0].submit(tasks=[Task(title=str(n)) for n in range(size)])
            results = await asyncio.gather(*(team.resume(run_id) for team in teams))
            assert [result.status for result in results] == ["completed"] * 2
            assert sorted(map(int, asked)) == list(range(size))

    async def test_a_stale_lease_commits_nothing(self, store: AgentPoolStore) -> None:
        reached, thaw = asyncio.Event(), asyncio.Event()

        async def frozen(messages: Sequence[ChatMessage]) -> str:
            reached.set()
            await thaw.wait()
            return "stale"

        old = AgentTeam([Agent("a", FunctionClient(frozen))], journal=store)
        new = AgentTeam([Agent("a", FunctionClient(lambda messages: "fresh"))], journal=store)
        async with old.start("Go", id="r"), store.connect() as journal:
            await reached.wait()
            # It hears of no change, as if it were frozen, and its lease runs out.
            async with old._session() as runtime:
                runtime.runs, followed = {}, runtime.runs
                [worker] = await journal.workers()
                await runtime.journal.heartbeat(worker, -1)
                result = await new.resume("r")
                thaw.set()
                await runtime.coordinators["r"].done.wait()
                runtime.runs = followed
            assert result.output == "fresh"
            assert await journal.heads(["r"]) == {"r": result.seq}
