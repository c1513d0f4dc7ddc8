"""A team for the server's tests. Its model acts on the words of the latest message, so it works in any process."""

import asyncio
from pathlib import Path

from callboard import Agent, AgentTeam, Flow, OutcomeUnknown, Policy, Price, Rule, Usage, tool, workflow
from callboard.server import Caller
from callboard.testing import FunctionClient
from tests.scripts import call


def note(name):
    with open("effects.txt", "a") as file:
        print(name, file=file)


def effects():
    return Path("effects.txt").read_text().splitlines() if Path("effects.txt").exists() else []


@tool(effects="external")
def refund(amount: int) -> str:
    """Refund an amount."""
    note(f"refund {amount}")
    return f"refunded {amount}"


@tool(effects="external")
def wire() -> str:
    """Send money over a line that breaks."""
    note("wire")
    raise OutcomeUnknown("the line broke")


class Model(FunctionClient):
    """Told to be slow, it writes half of its answer, and the rest once there is a file named `go`."""

    async def stream(self, messages, tools, on_delta, max_tokens=None):
        reply, usage = await self.chat(messages, tools)
        if reply.text and "slow" in said(messages):
            on_delta("text", reply.text[:5])
            while not Path("go").exists():
                await asyncio.sleep(0.02)
            on_delta("text", reply.text[5:])
        return reply, usage


def said(messages):
    return next(each.text for each in reversed(messages) if each.role == "user")


def reply(messages):
    if "the line broke" in messages[-1].text:
        return call("wire")
    if messages[-1].role == "tool":
        return f"Result: {messages[-1].text}"
    calls = {
        "refund": call("refund", amount=40),
        "ask": call("ask_user", question="Which order?"),
        "wire": call("wire"),
    }
    return [each for word, each in calls.items() if word in said(messages).split()] or f"Heard: {said(messages)}"


@workflow
async def payout(flow: Flow, amount: int) -> str:
    if not await flow.question(f"Pay {amount}?", answer=bool):
        return "not paid"
    return f"paid, {await flow.receive('bank')}"


def team(**options):
    model = Model(reply, usage=Usage(input_tokens=1000, output_tokens=100), price=Price(input=3, output=15))
    clerk = Agent("clerk", model, tools=[refund, wire], can_ask=True)
    policy = Policy(mode="full", ask=[Rule(tool="refund")])
    return AgentTeam([clerk], **{"workflows": [payout], "policy": policy, "journal": "runs.db"} | options)


def authorize(request):
    callers = {
        "north": Caller("north", {"shop": 1}),
        "south": Caller("south", {"shop": 2}),
        "customer": Caller("customer", {"shop": 1}, approves=False),
    }
    return callers.get(request.headers.get("authorization", "").removeprefix("Bearer "))
