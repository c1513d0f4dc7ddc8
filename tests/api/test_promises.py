"""Seeded random walks through the public API, over two handles, which check the promises after each step."""

import asyncio
import random
from collections import Counter
from contextlib import suppress

import pytest

from callboard import Agent, AgentPool, AgentTeam, CallboardError, Policy, Rule, RunNotFound, ToolContext, tool
from callboard.testing import FunctionClient
from tests.disks import Failing
from tests.scripts import assert_valid, call, stored

IDS = ("a", "b", "c")


class World:
    def __init__(self, store, seed):
        self.random, self.store = random.Random(seed), store
        self.executions = Counter()
        """By idempotency key."""
        self.allowed = Counter()
        """By key, the executions that the journal has allowed, remembered past a deletion."""
        self.closed = {}
        """By id, the nonce and last event of a run that was cancelled."""
        self.histories = {}
        self.handles = [self.new_handle() for _ in range(2)]
        self.background = [set(), set()]

    def new_handle(self):
        async def effect(context: ToolContext) -> str:
            self.executions[context.idempotency_key] += 1
            for _ in range(self.random.choice([0, 3, 100])):
                await asyncio.sleep(0)
            return "done"

        def model(messages):
            assert_valid(messages)
            calls = [call("pay"), call("refund")] if "refund" in messages[-1].text else [call("pay")]
            return "Answered." if messages[-1].role == "tool" else calls

        tools = [tool(name=name, effects="external")(effect) for name in ("pay", "refund")]
        agent = Agent("clerk", FunctionClient(model), tools=tools)
        return AgentTeam([agent], journal=Failing(self.store), policy=Policy(allow=[Rule(tool="pay")]))

    def begin(self, side, work):
        async def quietly():
            with suppress(CallboardError):
                await work

        self.background[side].add(asyncio.create_task(quietly()))

    async def stop(self, side):
        tasks, self.background[side] = self.background[side], set()
        for task in tasks:
            task.cancel()
        for outcome in await asyncio.gather(*tasks, return_exceptions=True):
            assert not isinstance(outcome, Exception), outcome

    async def step(self):
        side, run_id = self.random.randrange(2), self.random.choice(IDS)
        team, text = self.handles[side], self.random.choice(["pay", "refund"])
        actions = [
            "submit",
            "run",
            "serve",
            "follow up",
            "resume",
            "decide",
            "cancel",
            "delete",
            "prune",
            "crash",
            "fill",
        ]
        match self.random.choices(actions, [3, 3, 1, 3, 3, 5, 2, 2, 1, 1, 1])[0]:
            case "submit":
                await team.submit(text, id=run_id)
            case "run":
                self.begin(side, team.run(text, id=run_id))
            case "serve":
                self.begin(side, team.serve())
            case "follow up":
                self.closed.pop(run_id, None)
                await team.submit(id=run_id, message=text)
            case "resume":
                self.begin(side, team.resume(run_id))
            case "decide":
                for request in (await team.get(run_id)).waiting:
                    await self.random.choice([team.approve, team.deny, team.settle])(run_id, request.id)
            case "cancel":
                await team.cancel(run_id)
                events = await stored(team, run_id)
                stops = [event.seq for event in events if event.type == "run_stopped"]
                self.closed[run_id] = events[0].nonce, stops[-1]
            case "delete":
                await team.delete(run_id)
            case "prune":
                await team.prune(0)
            case "crash":
                team.store.commits_left = 0  # Nothing more is written, as after a kill.
                await self.stop(side)
                self.handles[side] = self.new_handle()
            case "fill":
                team.store.commits_left = self.random.randrange(4) if team.store.commits_left is None else None

    async def check(self, pool):
        assert await pool.verify() == []
        for run_id in IDS:
            with suppress(RunNotFound):
                if events := await stored(pool, run_id):
                    self.check_run(run_id, events)

    def check_run(self, run_id, events):
        nonce = events[0].nonce
        assert [event.seq for event in events] == list(range(1, len(events) + 1))
        earlier = self.histories.get(nonce, [])
        assert events[: len(earlier)] == earlier, "what was stored has changed"
        self.histories[nonce] = events
        requests = {event.request.id: event.request for event in events if event.type == "request_opened"}
        approved, started, finished = Counter(), Counter(), set()
        for event in events:
            if event.type == "request_decided" and event.decision.verdict == "approve":
                request = requests[event.request_id]
                approved[request.call_id, request.kind] += 1
            elif event.type == "tool_call_finished":
                assert event.call_id not in finished, "a second result"
                finished.add(event.call_id)
            elif event.type == "tool_call_started":
                started[event.call_id] += 1
                self.allowed[f"{nonce}-{event.call_id}"] = started[event.call_id]
                assert event.call_id not in finished, "a recorded effect ran again"
                assert started[event.call_id] <= 1 + approved[event.call_id, "in_doubt"], "repeated without a decision"
                is_approved = approved[event.call_id, "approval"] or approved[event.call_id, "in_doubt"]
                assert event.tool == "pay" or is_approved, "ran without approval"
                closed, last = self.closed.get(run_id, ("", 0))
                assert closed != nonce or event.seq < last, "an intent after the cancel"


@pytest.mark.parametrize("seed", range(5))
async def test_the_promises_hold_whatever_two_handles_do(store, seed, monkeypatch):
    monkeypatch.setattr("callboard.actors.run.coordinator.SUSPENSION_GRACE", 0)
    world = World(store, seed)
    async with AgentPool(store) as pool:
        for _ in range(60):
            with suppress(CallboardError):
                await world.step()
            for _ in range(world.random.choice([0, 5, 50])):
                await asyncio.sleep(0)
            await world.check(pool)
        for side in (0, 1):
            await world.stop(side)

        team = world.new_handle()
        for run in await pool.runs():
            while run.status in ("queued", "running", "waiting"):  # Every run can be brought to an end.
                for request in run.waiting:
                    await team.deny(run.id, request.id)
                run = await team.resume(run.id)
        await world.check(pool)
    assert world.executions
    # A run may have been deleted before it was last checked. Its calls could then have run once.
    assert all(count <= world.allowed.get(key, 1) for key, count in world.executions.items())
