"""Workloads of `compare.py` that have no rival: resuming a long run, and a turn through a provider's SDK."""

import gc
import statistics
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from callboard import Agent, AgentTeam, Budget, ToolCall, define_tool
from callboard.testing import FunctionClient
from tests.standin import StandIn

TIMED_TURNS = 15


def next_step(messages):
    return ToolCall(name="step", arguments={"n": len(messages)})


async def resume(events):
    """CPU seconds to take up a run of this many events from SQLite and give it one more turn."""

    async def step(n: int) -> int:
        return n

    agent, turns = Agent("a", FunctionClient(next_step), tools=[define_tool(step, effects="read")]), events // 4
    with tempfile.TemporaryDirectory() as folder:
        team = AgentTeam([agent], journal=Path(folder, "journal.db"))
        assert (await team.run("Count", id="r", budget=Budget(turns=turns))).seq >= events
        samples = []
        for more in (1, 2, 3):
            gc.collect()
            start = time.process_time()
            assert (await team.resume("r", budget=Budget(turns=turns + more))).usage.turns == turns + more
            samples.append(time.process_time() - start)
    return {"cpu": min(samples)}


async def through_sdk(provider, messages):
    """Median CPU seconds of a whole turn on a `short` and a `long` history, and of the SDK's `typed` call alone.

    The clock is this thread's, which leaves out the server's.
    """
    clock = []

    async def step(n: int) -> str:
        clock.append(time.thread_time())
        return f"{n:1000}"

    async def turn_after(earlier):
        team = AgentTeam([Agent("a", tools=[define_tool(step, effects="read")])], model=FunctionClient(next_step))
        await team.run("Count", id="r", budget=Budget(turns=earlier))
        clock.clear()
        await team.replace(model=server.client(provider)).resume("r", budget=Budget(turns=earlier + TIMED_TURNS))
        assert len(clock) == TIMED_TURNS and len(server.requests[-1].messages) > 2 * earlier
        return _median_gap(clock)

    with StandIn(lambda request: next_step(request.messages)) as server:
        sample = {"short": await turn_after(1), "long": await turn_after(messages // 2)}
        return sample | {"typed": await _typed_call(provider, server)}


async def _typed_call(provider, server):
    """The last request once more, through the method that the SDK documents."""
    if provider == "anthropic":
        from anthropic import AsyncAnthropic

        sdk = AsyncAnthropic(base_url=server.url, api_key=server.env["ANTHROPIC_API_KEY"])
        create = sdk.messages.create
    else:
        from openai import AsyncOpenAI

        sdk = AsyncOpenAI(base_url=f"{server.url}/v1", api_key=server.env["OPENAI_API_KEY"])
        create = sdk.responses.create if provider == "openai" else sdk.chat.completions.create
    body, clock = server.requests[-1].body, []
    async with sdk:
        for _ in range(TIMED_TURNS):
            async for _ in await create(**body):
                pass
            clock.append(time.thread_time())
    return _median_gap(clock)


def _median_gap(clock):
    return statistics.median(after - before for before, after in pairwise(clock))
