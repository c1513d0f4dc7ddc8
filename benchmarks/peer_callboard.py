"""Callboard's side of the framework comparison.

Agents run through the public API, with policy, budgets and journal on. Messages go to an internal actor, without those.
The harness supplies a script: `script.tool()` is the agent's tool, and `await script.model(newest_result)`
says which call to make next, or None to answer.
"""

import asyncio
from contextlib import asynccontextmanager
from functools import partial

from callboard import Agent, AgentTeam, Budget, ChatMessage, LlmClient, Policy, Price, ToolCall, Usage, define_tool
from callboard.actors.mailbox import Mailbox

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
async def agent(script, journal=":memory:", effects="read"):
    counter = Agent("counter", Fake(script), tools=[define_tool(script.tool(), effects=effects)])
    async with AgentTeam([counter], journal=journal, budget=ROOMY, policy=Policy(mode="full")) as team:

        async def run(run_id):
            return (await team.run("count", id=run_id)).output

        yield run


@asynccontextmanager
async def messages(counter, reply):
    """Two tasks, each with a mailbox of its own, as the runtime's actors have."""
    theirs, ours = Mailbox(64), Mailbox(1)

    async def count():
        for _ in range(counter.expected):
            number = await theirs.receive()
            counter.hit()
            if reply:
                await ours.send(number + 1)

    async def drive():
        counting = asyncio.create_task(count())
        for n in range(counter.expected):
            await theirs.send(n)
            assert not reply or await ours.receive() == n + 1
        await counting

    yield drive


IN_MEMORY = {"callboard": agent}
DURABLE = {"callboard": agent, "callboard external": partial(agent, effects="external")}
ONE_WAY = {"callboard": partial(messages, reply=False)}
ROUND_TRIP = {"callboard": partial(messages, reply=True)}
