"""A program that both the first release and today's code can run. As a script, it leaves runs in every state."""

import asyncio
import os
import signal
import sys
from pathlib import Path

from pydantic import BaseModel

from callboard import Agent, AgentTeam, Policy, Rule, ToolCall, tool
from callboard.testing import FunctionClient


class Count(BaseModel):
    total: int
    unit: str = "boxes"


@tool(effects="external")
def pay(item: str) -> str:
    with open("ledger", "a") as ledger:
        print(item, file=ledger)
    if item == "die" and not Path("spared").exists():
        os.kill(os.getpid(), signal.SIGKILL)
    return f"paid {item} " + "." * 500


@tool(effects="external")
def refund(item: str) -> str:
    return f"refunded {item}"


def model(messages):
    """Each message from the user is the name of a tool and its item."""
    if not messages[0].text.startswith("Clerk"):
        return "A summary."
    if messages[-1].role == "tool":
        return " | ".join(message.text[:12].strip(". ") for message in messages if message.role == "tool")
    name, item = messages[-1].text.split()[:2]
    return ToolCall(name=name, arguments={"task" if name == "counter" else "item": item})


def team():
    counter = Agent(
        "counter", FunctionClient(lambda _: ToolCall(name="final_answer", arguments={"total": "3"})), output=Count
    )
    clerk = Agent("clerk", FunctionClient(model), instructions="Clerk", tools=[pay, refund, counter])
    return AgentTeam([clerk], journal=os.environ["JOURNAL"], policy=Policy(allow=[Rule(tool="pay")]))


async def leave_runs():
    async with team() as shop:
        await shop.run("pay a", id="chat", metadata={"tenant": "north"})
        await shop.resume("chat", "pay b", key="m2")
        await shop.compact("chat")
        await shop.resume("chat", "pay c")
        await shop.run("counter boxes", id="typed")
        await shop.run("refund x", id="waits")
        await shop.submit("pay q", id="queued")
        await shop.run("pay die", id="cut off")


async def serve():
    async with team() as shop:
        serving = asyncio.create_task(shop.serve())
        await shop.wait(await shop.submit("pay first"))
        print("serving", flush=True)
        await serving


if __name__ == "__main__":
    asyncio.run({"leave": leave_runs, "serve": serve}[sys.argv[1]]())
