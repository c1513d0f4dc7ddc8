"""The team that the scaling benchmarks run. A task's title says what its one tool call does."""

import time

from callboard import Agent, AgentTeam, ToolCall, tool
from callboard.testing import FunctionClient

ROUNDS = 1_000_000


def spin():
    return sum(n * n for n in range(ROUNDS))


@tool(effects="read", timeout=600)
def burn() -> int:
    """Compute on a thread, holding the GIL."""
    return spin()


@tool(effects="read", timeout=600)
async def block() -> int:
    """Compute on the event loop."""
    return spin()


@tool(effects="read")
async def clock() -> float:
    """The time."""
    return time.time()


def model(messages):
    return messages[-1].text if messages[-1].role == "tool" else ToolCall(name=messages[1].text.strip(), arguments={})


def team(journal=None):
    return AgentTeam([Agent("worker", FunctionClient(model), tools=[burn, block, clock])], journal=journal)


def wide(journal=None):
    return team(journal).replace(concurrency=64)
