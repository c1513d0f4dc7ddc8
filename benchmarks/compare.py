"""Callboard beside the quickest other framework on each workload, with a model that costs nothing. Linux.

uv run --isolated --no-dev --with-requirements benchmarks/rivals/requirements.txt benchmarks/compare.py

It prints tables like that of docs/performance.md.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
OURS, AGNO, LANGGRAPH, AUTOGEN = "peer_callboard", "rivals.with_agno", "rivals.with_langgraph", "rivals.with_autogen"
ENV = {"AGNO_TELEMETRY": "false", "LANGSMITH_TRACING": "false", "AUTOGEN_DISABLE_RUNTIME_TRACING": "true"}
ENV |= {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": ""}  # Imports are timed with their bytecode cached.


class Row(NamedTuple):
    what: str
    unit: str
    ours: float
    other: str
    theirs: float

    @property
    def ratio(self):
        return self.ours / self.theirs

    def __str__(self):
        ours, theirs = (f"{n:,.{0 if n >= 10 else 1}f} {self.unit}" for n in (self.ours, self.theirs))
        return f"| {self.what} | {ours} | {theirs}, {self.other} | {self.ratio:.2g} |"


def python(*words):
    return subprocess.run([sys.executable, *words], env=os.environ | ENV, check=True, stdout=subprocess.PIPE).stdout


def sample(module, workload="turns", **settings):
    return lambda: json.loads(python(ROOT / "benchmarks/sample.py", module, workload, json.dumps(settings)))


def importing(statement):
    code = f"import time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
    return lambda: {"wall": float(python("-c", code))}


def asking_for_help():
    start = time.perf_counter()
    python("-m", "callboard", "--help")
    return {"wall": time.perf_counter() - start}


def best(rounds, *cases):
    """The least of each figure of each case. The cases take turns, so that a slow minute is slow for all."""
    taken = [[case() for case in cases] for _ in range(rounds)]
    return [{name: min(each[name] for each in own) for name in own[0]} for own in zip(*taken, strict=True)]


def turns(rounds):
    sizes = (OURS, 50), (AGNO, 50), (OURS, 500), (AGNO, 500), (OURS, 5000)
    found = best(rounds, *(sample(module, turns=n) for module, n in sizes))
    each = {size: figures["cpu"] / size[1] * 1e6 for size, figures in zip(sizes, found, strict=True)}
    for n in (50, 500):
        yield Row(f"A turn in memory, in a run of {n}: CPU", "µs", each[OURS, n], "Agno", each[AGNO, n])
    yield Row("The same in a run of 5,000", "µs", each[OURS, 5000], "in a run of 500", each[OURS, 500])


def durable_turns(rounds):
    durable = partial(sample, turns=500, durable=True)
    found = best(rounds, durable(OURS), durable(OURS, effects="external"), durable(LANGGRAPH), durable("rivals.floor"))
    read, synced, theirs, floor = ({name: total / 500 for name, total in each.items()} for each in found)
    yield Row("A turn on SQLite, `read` tool: CPU", "µs", read["cpu"] * 1e6, "LangGraph", theirs["cpu"] * 1e6)
    yield Row("With an `external` tool, synced: wall", "µs", synced["wall"] * 1e6, "LangGraph", theirs["wall"] * 1e6)
    yield Row("Stored for a turn with a 1 KB result", "B", read["bytes"], "a bare log", floor["bytes"])


def crowds(rounds):
    crowd = partial(sample, turns=5, pause=0.05)
    ours, theirs = best(rounds, crowd(OURS, agents=1000), crowd(AGNO, agents=1000))
    yield Row("1,000 agents at once: wall", "ms", ours["wall"] * 1e3, "Agno", theirs["wall"] * 1e3)
    yield Row("1,000 agents at once: peak memory", "MB", ours["mb"], "Agno", theirs["mb"])
    [many] = best(min(rounds, 2), crowd(OURS, agents=10_000))
    yield Row("10,000 agents at once: wall", "ms", many["wall"] * 1e3, "for 1,000", ours["wall"] * 1e3)
    yield Row("10,000 agents at once: peak memory", "MB", many["mb"], "for 1,000", ours["mb"])


def messages(rounds):
    found = best(min(rounds, 2), *(sample(module, "round_trips", trips=10_000) for module in (OURS, AUTOGEN)))
    ours, theirs = (each["cpu"] / 10_000 * 1e6 for each in found)
    yield Row("A round trip through two mailboxes: CPU", "µs", ours, "autogen-core", theirs)


def starting(rounds):
    statements = "from callboard import Agent", "from autogen_agentchat.agents import AssistantAgent"
    found = best(2 * rounds + 1, *map(importing, statements), asking_for_help)
    ours, theirs, helped = (each["wall"] * 1e3 for each in found)
    yield Row("Importing the agent class", "ms", ours, "AutoGen", theirs)
    yield Row("`callboard --help`", "ms", helped, "that import", ours)


def resumes(rounds):
    short, long = best(1, *(sample("long_runs", "resume", events=n) for n in (10_000, 100_000)))
    yield Row("Resuming a run of 100,000 events: CPU", "ms", long["cpu"] * 1e3, "for 10,000", short["cpu"] * 1e3)


def print_sdk_table():
    print(
        "\n| Provider | A turn, short history | A turn, 500 messages | The SDK's typed call alone |\n|---|---|---|---|"
    )
    for provider in ("anthropic", "openai", "openai-chat"):
        found = sample("long_runs", "through_sdk", provider=provider, messages=500)()
        print(f"| `{provider}:` |", *(f"{found[name] * 1e3:.1f} ms |" for name in ("short", "long", "typed")))


def main():
    groups = {group.__name__: group for group in (turns, durable_turns, crowds, messages, starting, resumes)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=[*groups, "sdk"], help="these workloads")
    parser.add_argument("--rounds", type=int, default=5, help="samples of each case (default: 5)")
    given = parser.parse_args()
    chosen = given.only or [*groups, "sdk"]
    print("| | Callboard | Beside | Ratio |\n|---|---|---|---|")
    for row in (row for name in chosen if name in groups for row in groups[name](given.rounds)):
        print(row, flush=True)
    if "sdk" in chosen:
        print_sdk_table()
    print(f"\nLoad average at the end: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
