"""A long chat goes on from its snapshot, which is only a cache."""

import os
import pickle
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from PIL import Image as Picture

from callboard import Agent, AgentTeam, Budget, ToolCall, tool
from callboard.actors.process import snapshots
from callboard.core.board.state import Board
from callboard.core.ports.journal import RunKey
from callboard.messages import records
from callboard.testing import FunctionClient
from tests.scripts import add


@tool(effects="external")
def refund(item: str) -> str:
    return f"refunded {item}"


def desk(journal, seen):
    def model(messages):
        seen[:] = messages
        if messages[-1].role == "tool":
            return messages[-1].text
        calls = {"add": {"a": 1, "b": 2}, "refund": {"item": "x"}, "helper": {"task": "Help"}}
        name = messages[-1].text.split()[0]
        return ToolCall(name=name, arguments=calls[name]) if name in calls else f"{len(messages)} messages"

    helper = Agent("helper", FunctionClient(lambda _: "helped"))
    agent = Agent("a", FunctionClient(model), tools=[add, refund, helper])
    return AgentTeam([agent], journal=journal, budget=Budget(turns=None))


async def long_chat(journal, rounds=24):
    Picture.new("RGB", (8, 8)).save("photo.png")
    async with desk(journal, []) as team:
        for n in range(rounds):
            text = ("hello", "add", "helper", "refund")[n % 4]
            result = await team.chat("c", text, key=f"m{n}", attachments=[Path("photo.png")] * (n == 16))
            for request in result.waiting:
                await team.approve("c", request.id)
                await team.resume("c")
            if n == 9:
                await team.compact("c")


def change(statement, *values, journal="j.db"):
    with closing(sqlite3.connect(journal)) as db, db:
        return db.execute(statement, values).fetchall()


async def test_a_follow_up_in_a_new_process_reads_only_the_latest_events(store, monkeypatch):
    await long_chat(store)
    read, validate = [], records.TYPES["run_continued"].model_validate_json
    monkeypatch.setattr(
        records.TYPES["run_continued"], "model_validate_json", lambda json: read.append(json) or validate(json)
    )
    assert (await desk(store, []).chat("c", "add")).output == "3"
    assert 1 <= len(read) < 10


@pytest.mark.parametrize("loss", ["DELETE FROM snapshots", "UPDATE snapshots SET data = substr(data, 1, 500)"])
async def test_a_chat_goes_on_in_the_same_way_without_its_snapshot(loss):
    await long_chat("j.db")
    change("VACUUM INTO 'without.db'")
    assert change("SELECT count(*) FROM snapshots") == [(1,)]
    change(loss, journal="without.db")
    outcomes = []
    for journal in ("j.db", "without.db"):
        team = desk(journal, seen := [])
        before = await team.get("c")
        repeated, result = await team.chat("c", "add", key="m5"), await team.chat("c", "hello")
        outcomes.append((before, repeated, result.output, result.usage, seen))
        assert any(message.images for message in seen)
    assert outcomes[0] == outcomes[1]


async def test_a_snapshot_by_other_code_is_passed_over(monkeypatch):
    stored = snapshots.pack(snapshots.Snapshot(Board("c"), {}))
    assert snapshots.unpack(stored).board.run_id == "c"
    monkeypatch.setattr(snapshots, "_CODE", b"another version")
    assert snapshots.unpack(stored) is None


async def test_a_snapshot_is_deleted_with_its_run(store):
    await long_chat(store)
    async with desk(store, []) as team, store.connect() as journal:
        await team.delete("c")
        await team.chat("c", "hello")
        [head] = (await journal.heads(["c"])).values()
        assert await journal.snapshot(RunKey("c", head.nonce)) is None


async def test_verify_finds_damage_behind_a_snapshot():
    await long_chat("j.db")
    change("UPDATE events SET body = '{' WHERE seq = 3")
    [problem] = await desk("j.db", []).verify()
    assert "event 3" in problem


class Forged:
    def __init__(self, *recipe):
        self.recipe = recipe

    def __reduce__(self):
        return self.recipe


@pytest.mark.parametrize(
    "forged",
    [Forged(os.mkdir, ("made",)), Forged(snapshots._blank, ("subprocess", "Popen")), Board],
    ids=["a function", "another library's type", "a class of ours"],
)
def test_a_forged_snapshot_gets_nothing_but_empty_objects(forged):
    data = pickle.dumps((forged, {}))
    assert snapshots.unpack(snapshots._checksum(data) + data) is None
    assert not os.path.exists("made")
