"""A team for tests that kill it. It works in the current folder, and FAULT says what goes wrong."""

import asyncio
import os
import resource
import signal
import threading
import time
from pathlib import Path

from callboard import Agent, AgentTeam, ToolContext, tool
from tests.scripts import FULL, call, echo_results, steps

FAULT, RECOVERY = os.environ.get("FAULT", ""), os.environ.get("RECOVERY", "")
LEDGER = Path("ledger")


def charged():
    return LEDGER.read_text().split() if LEDGER.exists() else []


def die():
    os.kill(os.getpid(), signal.SIGKILL)


@tool(
    effects="external",
    parallel=RECOVERY == "parallel",
    idempotent=RECOVERY == "idempotent",
    reconcile=(lambda item: f"charged {item}" if item in charged() else None) if RECOVERY == "reconcile" else None,
)
async def charge(item: str, context: ToolContext) -> str:
    if f"before {item}" == FAULT:
        die()
    with open("keys", "a") as keys:
        print(item, context.idempotency_key, file=keys)
    if RECOVERY != "idempotent" or item not in charged():
        with LEDGER.open("a") as ledger:
            print(item, file=ledger)
    if f"after {item}" == FAULT:
        while RECOVERY == "parallel" and (await finished(context.run_id)) < 2:
            await asyncio.sleep(0.01)
        die()
    if f"full after {item}" == FAULT:
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (Path("journal.db-wal").stat().st_size, resource.RLIM_INFINITY))
    if f"hold {item}" == FAULT:
        print("holding", flush=True)
        await asyncio.to_thread(os.read, 0, 1)
    return f"charged {item}"


async def finished(run_id):
    return sum([event.type == "tool_call_finished" async for event in team.events(run_id)])


@tool(effects="read", timeout=0.1)
def never_returns():
    threading.Event().wait()


@tool(effects="read")
def think():
    if FAULT == "poison":
        die()
    if FAULT == "slow":
        print("thinking", flush=True)
        time.sleep(600)
    return "thought"


CALLS = {"hang": [call("never_returns")], "think": [call("think")]}.get(
    RECOVERY, [call("charge", item=i) for i in "abc"]
)
clerk = Agent("clerk", steps(CALLS, echo_results), tools=[charge, never_returns, think])
team = AgentTeam([clerk], journal="journal.db", policy=FULL)
