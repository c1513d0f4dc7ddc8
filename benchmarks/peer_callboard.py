"""Callboard's side of the framework comparison.

Agents run through the public API, with policy, budgets and journal on. Messages go to an internal actor, without those.
The harness supplies a script: `script.tool()` is the agent's tool, and `await script.model(newest_result)`
says which call to make next, or None to answer.
"""

import asyncio
from contextlib import asynccontextmanager
from contextvars import Context
from functools import partial

from callboard.actors.actor import Actor, Crew

from callboard import Agent, AgentTeam, Budget, ChatMessage, LlmClient, Policy, Price, ToolCall, Usage, define_tool

ROOMY = Budget(turns=10**6, tool_calls=10**6, tokens=10**12, usd=10**9, seconds=3600)


class Fake(LlmClient):
    name, max_tokens, price = "fake", 1000, Price(input=1, output=1)

    def __init__(self, script):
        self.script = script

    async def chat(self, messages, tools):
        last = messages[-1]
        call = await self.script.model(last.text if last.role == "tool" else None)
        if call is None:
            reply = ChatMessage.assistant("done")
        else:
            reply = ChatMessage.assistant("", [ToolCall(id=call.id, name="add", arguments=call.args)])
        return reply, Usage(input_tokens=100, output_tokens=10)


@asynccontextmanager
async def agent(script, journal=None, effects="read"):
    counter = Agent("counter", Fake(script), tools=[define_tool(script.tool(), effects=effects)])
    async with AgentTeam([counter], journal=journal, budget=ROOMY, policy=Policy(mode="full")) as team:

        async def run(run_id):
            return (await team.run("count", id=run_id)).output

        yield run


@asynccontextmanager
async def messages(counter, reply):
    """Actors are internal. This one answers on the sender's stack, so a round trip never enters the event loop."""

    class Counting(Actor):
        def receive(self, message):
            counter.hit()
            if reply:
                message[1].set_result(message[0] + 1)

    async def drive():
        loop = asyncio.get_running_loop()
        for n in range(counter.expected):
            if reply:
                actor.tell((n, answer := loop.create_future()))
                assert await answer == n + 1
            else:
                actor.tell(n)

    actor = Counting(Crew(print, Context(), {}))
    yield drive


IN_MEMORY = {"callboard": agent}
DURABLE = {"callboard": agent, "callboard external": partial(agent, effects="external")}
ONE_WAY = {"callboard": partial(messages, reply=False)}
ROUND_TRIP = {"callboard": partial(messages, reply=True)}
