"""A team that workers import. Each task's description is the JSON list of the calls that its model makes."""

import asyncio
import json
import os
import signal
import time
from pathlib import Path

from callboard import Agent, AgentTeam, Policy, RateLimit, Rule, Task, ToolCall, tool
from callboard.testing import FunctionClient
from callboard.toolkit import BoundedWorkspace, build_tools
from tests.scripts import assert_valid, results, turn


def task(name, *calls, assignee="clerk", **fields):
    return Task(id=name, title=name, description=f"<<{json.dumps(calls)}>>", assignee=assignee, **fields)


def model(messages):
    assert_valid(messages)
    calls = json.loads(messages[1].text.partition("<<")[2].partition(">>")[0] or "[]")
    if turn(messages) < len(calls):
        name, arguments = calls[turn(messages)]
        return ToolCall(name=name, arguments=arguments)
    return json.dumps({"pid": os.getpid(), "results": results(messages), "last": messages[-1].text})


def note(item):
    with open("ledger", "a") as ledger:
        ledger.write(f"{item} {os.getpid()}\n")


@tool(effects="external")
def charge(item: str, until: str = "", seconds: float = 0) -> str:
    """Charge, then stay for some seconds or until a file exists."""
    note(item)
    time.sleep(seconds)
    while until and not Path(until).exists():
        time.sleep(0.01)
    return f"charged {item}"


@tool(effects="external")
def refund(item: str) -> str:
    """Needs approval."""
    note(item)
    return f"refunded {item}"


@tool(effects="read")
async def look(item: str, until: str = "", seconds: float = 0) -> str:
    """Like `charge`, but safe to repeat."""
    note(item)
    try:
        await asyncio.sleep(seconds)
        while until and not Path(until).exists():
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        note(f"{item}-cancelled")
        raise
    return f"saw {item}"


@tool(effects="read")
async def poison() -> str:
    """Kill this process."""
    note("poison")
    await asyncio.sleep(0.05)
    os.kill(os.getpid(), signal.SIGKILL)


def team(name="shop", **options):
    tools = [charge, refund, look, poison, *build_tools(BoundedWorkspace("."))]
    return AgentTeam(
        [Agent(role, tools=tools) for role in ("clerk", "auditor")],
        name=name,
        model=FunctionClient(model),
        journal=os.environ["SHOP_JOURNAL"],
        policy=Policy(allow=[Rule(tool="charge"), Rule(tool="bash")]),
        **options,
    )


def limited():
    return team(rate_limit=RateLimit(requests=5))


in_memory = AgentTeam([Agent("clerk", FunctionClient(model))], journal=":memory:")
