"""Deleting, pruning, and watching runs whose ids are used again."""

import json

from callboard import Agent, AgentPool, AgentTeam, workflow
from callboard.actors.process import upkeep
from callboard.hosts.cli.journals import closing
from tests.scripts import steps


async def until_stop(events):
    seen = [await anext(events)]
    while seen[-1].type != "run_stopped":
        seen.append(await anext(events))
    return seen


async def test_prune_spares_a_chat_that_is_used_while_it_works(store, monkeypatch):
    team, remove = AgentTeam([Agent("a", steps("done"))], journal=store), upkeep._remove
    for name in ("chat", "old"):
        await team.run("Go", id=name)

    async def after_a_follow_up(runtime, heads):
        await team.replace().resume("chat", "Again")
        return await remove(runtime, heads)

    monkeypatch.setattr(upkeep, "_remove", after_a_follow_up)
    assert await team.prune(0) == ["old"]
    assert (await team.get("chat")).usage.turns == 2


async def test_prune_goes_by_the_last_use_and_spares_runs_that_have_not_ended(store, monkeypatch):
    team = AgentTeam([Agent("a", steps("done"))], journal=store)
    await team.submit("Go", id="queued")
    for name in ("noted", "old"):
        await team.run("Go", id=name)
    await team.remember("noted", "k", "v")
    used = [(await team.summary(name)).changed for name in ("old", "noted")]

    async def read_shared(journal, prefix):
        return {}, sum(used) / 2 + 86400

    async with store.connect() as journal:
        monkeypatch.setattr(type(journal), "read_shared", read_shared)
    assert await team.prune(1) == ["old"]


async def test_a_loop_is_reached_by_its_first_id_when_the_runs_between_have_been_pruned(store):
    @workflow
    async def loop(flow, n: int) -> str:
        word = await flow.receive("word") if n >= 10 else ""
        return word if word == "stop" else await flow.continue_as_new(n + 1)

    async with AgentTeam(name="loops", workflows=[loop], journal=store) as team:
        for name in "ab":
            assert (await team.run(loop(1), id=name)).id == f"{name}~10"
        assert len(await team.prune(0)) == 16
        assert (await team.get("a")).continued_as == "a~10"
        await team.signal("a", "word", "more")
        assert (await team.run(loop(1), id="a")).id == "a~11"
        await team.signal("a", "word", "stop")
        assert (await team.resume("a")).output == "stop"
        await team.cancel("b")
        assert (await team.get("b~10")).status == "cancelled"
        assert sorted(await team.prune(0)) == ["a", "a~10", "a~11", "b", "b~10"]


async def test_watch_gives_a_run_that_took_a_deleted_ones_id_from_its_start(store):
    team = AgentTeam([Agent("a", steps("done"))], journal=store)
    await team.run("First", id="r")
    async with closing(AgentPool(store).watch()) as events:
        assert (await until_stop(events))[0].goal == "First"
        await team.delete("r")
        await team.run("Second", id="r")
        assert (await until_stop(events))[0].goal == "Second"


async def test_a_snapshots_cursor_gives_just_what_came_later_even_after_a_trip_through_json(store):
    team = AgentTeam([Agent("a", steps("done"))], journal=store)
    before = await team.run("Go", id="chat")
    await team.run("Go", id="quiet")
    await team.submit("Go", id="queued")
    snapshot = await team.snapshot()
    assert [run.id for run in snapshot.runs] == ["queued"]
    async with closing(team.watch(json.loads(snapshot.model_dump_json())["cursor"])) as events:
        for name, message, first in (("chat", "Again", before.seq + 1), ("queued", None, 3)):
            after = await team.resume(name, message)
            assert [(e.run_id, e.seq) for e in await until_stop(events)] == [
                (name, seq) for seq in range(first, after.seq + 1)
            ]


async def test_a_listing_goes_on_after_the_last_run_of_a_page(store):
    team = AgentTeam([Agent("a", steps("done"))], journal=store)
    for number in range(5):
        await team.run("Go", id=str(number), metadata={"odd": number % 2})
    assert [run.id for run in await team.runs(limit=2, after="3")] == ["2", "1"]
    assert [run.id for run in await team.runs(metadata={"odd": 0}, after="4")] == ["2", "0"]
