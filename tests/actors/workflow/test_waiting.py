import asyncio
import time
from contextlib import suppress
from datetime import timedelta

import anyio
import pytest
from pydantic import BaseModel, field_validator

from callboard import Agent, AgentPool, StepFailed, workflow
from callboard.errors import Refusal, RunConflict
from callboard.testing import FunctionClient
from tests.scripts import stored


async def test_an_answer_is_checked_when_it_is_given(shop):
    @workflow
    async def count(flow) -> int:
        return await flow.question("How many?", answer=int) + 1

    [request] = (await shop.team(count).run(count(), id="r", metadata={"customer": 7})).waiting
    assert (request.kind, request.reason, request.metadata) == ("question", "How many?", {"customer": 7})
    with pytest.raises(Refusal, match="does not fit"):
        await AgentPool(shop.journal).answer("r", request.id, "several")
    await AgentPool(shop.journal).answer("r", request.id, 2)
    assert (await shop.team(count).resume("r")).output == 3


async def test_an_answer_that_only_the_types_validators_refuse_is_asked_for_again(shop):
    class Even(BaseModel):
        n: int

        @field_validator("n")
        @classmethod
        def is_even(cls, n):
            assert n % 2 == 0, "it is odd"
            return n

    @workflow
    async def pick(flow) -> Even:
        return await flow.question("Which?", answer=Even)

    team = shop.team(pick)
    await team.answer("r", (await team.run(pick(), id="r")).waiting[0].id, {"n": 1})
    [again] = (await team.resume("r")).waiting
    assert "it is odd" in again.reason
    await team.answer("r", again.id, {"n": 2})
    assert (await team.resume("r")).output == Even(n=2)


async def test_a_question_can_time_out(shop):
    @workflow
    async def impatient(flow):
        try:
            await flow.question("Well?", timeout=0.05)
        except StepFailed as failure:
            return failure.status

    team = shop.team(impatient)
    await team.run(impatient(), id="r")
    await asyncio.sleep(0.06)
    with pytest.raises(RunConflict, match="expired"):
        await team.answer("r", "r1", "late")
    assert (await team.resume("r")).output == "timed_out"


async def test_a_signal_is_kept_if_it_comes_early_and_dropped_if_it_comes_twice(shop, store):
    @workflow
    async def collect(flow):
        await flow.receive("start")
        return [await flow.receive("bank") for _ in range(3)]

    team = shop.team(collect, journal=store)
    assert [(each.kind, each.reason) for each in (await team.run(collect(), id="r")).waiting] == [("signal", "start")]
    for value, key in [({"n": 1}, "a"), ({"n": 9}, "a"), ("2", "b")]:
        await team.signal("r", "bank", value, key=key)
    await team.signal("r", "start")
    assert (await team.resume("r")).status == "waiting"
    await team.signal("r", "bank", 3)
    result = await team.resume("r")
    assert (result.output, result.waiting) == ([{"n": 1}, "2", 3], [])
    with pytest.raises(RunConflict, match="has ended"):
        await team.signal("r", "bank", 4)


@pytest.mark.parametrize(("delays", "outcome"), [((0, 0.6), ["first", "second"]), ((0.6, 0), ["late", "first"])])
async def test_the_time_of_a_signal_decides_between_it_and_its_timeout(shop, delays, outcome):
    @workflow
    async def race(flow):
        try:
            first = await flow.receive("bank", timeout=0.5)
        except TimeoutError:
            first = "late"
        return [first, await flow.receive("bank")]

    async with shop.team(race) as team:
        await team.run(race(), id="r", patience=0)
        await asyncio.sleep(delays[0])
        await team.signal("r", "bank", "first")
        await asyncio.sleep(delays[1])
        await team.signal("r", "bank", "second")
        assert (await team.resume("r")).output == outcome


async def test_a_signal_past_its_limit_is_refused(shop):
    @workflow
    async def listen(flow):
        await flow.receive("bank")

    await shop.team(listen).run(listen(), id="r")
    with pytest.raises(Refusal, match="at most"):
        await AgentPool(shop.journal).signal("r", "bank", "x" * 70_000)


async def test_a_long_timer_stops_the_run_and_keeps_its_time(shop):
    @workflow
    async def later(flow):
        await flow.sleep(timedelta(hours=1))

    first = await shop.team(later).run(later(), id="r")
    assert (first.status, first.wake_at) == ("waiting", pytest.approx(time.time() + 3600, abs=60))
    assert (await shop.team(later).resume("r")).wake_at == first.wake_at


async def test_the_function_stays_alive_over_short_waits(shop):
    starts = []

    @workflow
    async def ticking(flow):
        starts.append(flow.run_id)
        for _ in range(5):
            await flow.sleep(0.02)
            await flow.ask("a", "Tick")

    result = await shop.team(ticking, agents=[Agent("a", FunctionClient(lambda _: "Tock"))]).run(ticking())
    assert (result.status, len(starts)) == ("completed", 1)


async def test_a_suspension_is_neither_swallowed_nor_sets_off_a_finally(shop):
    @workflow
    async def careful(flow):
        try:
            with suppress(BaseException):
                await flow.question("Go on?")
            await flow.call(shop.pay, item="a")
        finally:
            await flow.call(shop.ship, item="a")

    assert (await shop.team(careful).run(careful(), id="r")).status == "waiting"
    await asyncio.sleep(0.05)
    assert shop.effects == []
    await AgentPool(shop.journal).answer("r", "r1", "yes")
    assert (await shop.team(careful).resume("r")).status == "completed"
    assert shop.effects == ["a", "shipped a"]


async def test_one_branch_goes_on_while_another_waits(shop):
    @workflow
    async def both(flow):
        return await flow.gather(lambda flow: flow.question("Well?"), lambda flow: flow.call(shop.pay, item="a"))

    result = await shop.team(both).run(both(), id="r")
    assert (result.status, shop.effects) == ("waiting", ["a"])
    await AgentPool(shop.journal).answer("r", "r1", "yes")
    assert ((await shop.team(both).resume("r")).output, shop.effects) == (["yes", "paid a"], ["a"])


async def test_a_waiting_workflow_holds_no_slot_and_its_agents_spread_over_the_workers(shop, address):
    together = asyncio.Barrier(2)

    async def model(messages):
        await together.wait()
        return "done"

    @workflow
    async def spread(flow):
        answers = await flow.map(lambda flow, n: flow.ask("a", f"Part {n}"), range(2))
        await flow.sleep(0.1)
        return [*answers, await flow.receive("go")]

    teams = [shop.team(spread, agents=[Agent("a", FunctionClient(model))], journal=address) for _ in range(3)]
    async with teams[0] as client, anyio.create_task_group() as group:
        for worker in teams[1:]:
            group.start_soon(lambda worker=worker: worker.serve(slots=1))
        await client.submit(spread(), id="r")
        while not (await client.wait("r")).waiting:
            await asyncio.sleep(0.05)
        await client.signal("r", "go", 1)
        assert (await client.wait("r")).output == ["done", "done", 1]
        claims = await stored(client, "r", "task_started")
        assert len({claim.worker for claim in claims if claim.task_id != "goal"}) == 2
        group.cancel_scope.cancel()
