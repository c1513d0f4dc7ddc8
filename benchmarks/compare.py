"""Callboard beside the quickest other framework on each workload, with a model that costs nothing. Linux.

uv run --isolated --no-dev --with-requirements benchmarks/rivals/requirements.txt benchmarks/compare.py
"""

import json
import os
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

SAMPLES = 5
OURS, AGNO, LANGGRAPH, AUTOGEN = "peer_callboard", "rivals.with_agno", "rivals.with_langgraph", "rivals.with_autogen"
QUIET = {"AGNO_TELEMETRY": "false", "LANGSMITH_TRACING": "false", "AUTOGEN_DISABLE_RUNTIME_TRACING": "true"}
QUIET["PYTHONDONTWRITEBYTECODE"] = ""  # Imports are timed with their bytecode cached.


def python(*words):
    return subprocess.run([sys.executable, *words], env=os.environ | QUIET, check=True, stdout=subprocess.PIPE).stdout


@cache
def best(module, workload="turns", samples=SAMPLES, **settings):
    words = (Path(__file__).with_name("sample.py"), module, workload, json.dumps(settings))
    taken = [json.loads(python(*words)) for _ in range(samples)]
    return {name: min(sample[name] for sample in taken) for name in taken[0]}


def import_ms(statement):
    code = f"import time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
    return min(float(python("-c", code)) for _ in range(SAMPLES + 1)) * 1e3


def help_ms():
    start = time.perf_counter()
    python("-m", "callboard", "--help")
    return (time.perf_counter() - start) * 1e3


def rows():
    """What is measured, our figure, the other framework and its figure."""

    def per_turn(module, turns, clock="cpu", **settings):
        return best(module, turns=turns, **settings)[clock] / turns * 1e6

    def crowd(module, agents, **settings):
        return best(module, turns=5, agents=agents, pause=0.05, **settings)

    for n in (50, 500):
        yield f"A turn in memory, of {n}: CPU µs", per_turn(OURS, n), "Agno", per_turn(AGNO, n)
    yield "A turn in memory, of 5,000: CPU µs", per_turn(OURS, 5000), "", None
    ours, theirs = ({"module": module, "turns": 500, "durable": True} for module in (OURS, LANGGRAPH))
    yield "A durable turn, `read` tool: CPU µs", per_turn(**ours), "LangGraph", per_turn(**theirs)
    synced = per_turn(**ours, clock="wall", effects="external")
    yield "A durable turn, `external` tool: wall µs", synced, "LangGraph", per_turn(**theirs, clock="wall")
    sizes = [best(module, turns=500, durable=True)["bytes"] / 500 for module in (OURS, LANGGRAPH)]
    yield "A durable turn: bytes stored", sizes[0], "LangGraph", sizes[1]
    yield "1,000 agents at once: ms", crowd(OURS, 1000)["wall"] * 1e3, "Agno", crowd(AGNO, 1000)["wall"] * 1e3
    yield "1,000 agents at once: peak MB", crowd(OURS, 1000)["mb"], "Agno", crowd(AGNO, 1000)["mb"]
    yield "10,000 agents at once: ms", crowd(OURS, 10_000, samples=1)["wall"] * 1e3, "", None
    yield "10,000 agents at once: peak MB", crowd(OURS, 10_000, samples=1)["mb"], "", None
    trips = [best(module, "round_trips", 2, trips=10_000)["cpu"] * 1e5 for module in (OURS, AUTOGEN)]
    yield "A mailbox round trip: CPU ns", trips[0], "autogen-core", trips[1]
    theirs = import_ms("from autogen_agentchat.agents import AssistantAgent")
    yield "Importing the agent class: ms", import_ms("from callboard import Agent"), "AutoGen", theirs
    yield "`callboard --help`: ms", min(help_ms() for _ in range(SAMPLES)), "", None


if __name__ == "__main__":
    print("| | Callboard | Quickest other | Ratio |\n|---|---|---|---|")
    for what, ours, rival, theirs in rows():
        beside = f"{theirs:,.0f} ({rival}) | {ours / theirs:.2g}" if theirs else "|"
        print(f"| {what} | {ours:,.0f} | {beside} |", flush=True)
    print(f"\nLoad average at the end: {os.getloadavg()[0]:.1f}")
