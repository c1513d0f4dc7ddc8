"""How pools scale, on each store: python -m benchmarks.scaling [speedup] [tasks] [runs] [idle]

Workers are real processes, started before the clock is. PostgreSQL is a throw-away server on this machine with its
default settings. Processor time is read from /proc, so this needs Linux. Each line of JSON carries the load average:
times by the wall clock mean little unless the machine is otherwise idle.
"""

import argparse
import asyncio
import json
import os
import random
import statistics
import tempfile
import time
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from benchmarks import scaling_team
from callboard import Task, WorkerPool
from tests.postgres import Server

TEAM = "benchmarks.scaling_team:team"


def processor_time(pool):
    stats = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pool.pids]
    return [(int(stat[11]) + int(stat[12])) / os.sysconf("SC_CLK_TCK") for stat in stats]


def since(used, pool):
    return [now - before for before, now in zip(used, processor_time(pool), strict=True)]


async def timed(journal, processes, plans, name=TEAM):
    """Seconds from the submission to the last ending, and each worker's processor time."""
    async with scaling_team.team(journal) as team, WorkerPool(name, processes, journal=journal) as pool:
        used, began = processor_time(pool), time.perf_counter()
        ids = await asyncio.gather(*(team.submit(tasks=plan) for plan in plans))
        for run_id in ids:
            assert (await team.wait(run_id)).status == "completed"
        return time.perf_counter() - began, since(used, pool)


async def speedup(fresh):
    """One run of 64 tasks that each compute for about a tenth of a second: two workers against one, median of five.

    `cpu_ratio` sets one worker's processor time against the busier of two. It leaves out waiting, so it is a ceiling.
    """
    for tool in ("burn", "block"):
        pairs = [[await timed(fresh(), n, [[Task(title=tool)] * 64]) for n in (1, 2)] for _ in range(5)]
        ratios = sorted(one / two for (one, _), (two, _) in pairs)
        ceiling = statistics.median(alone / max(used) for (_, [alone]), (_, used) in pairs)
        yield {"tool": tool, "ratio": statistics.median(ratios), "ratios": ratios, "cpu_ratio": ceiling}


async def growth(fresh, plans):
    small, large = [await timed(fresh(), 2, plans(n), "benchmarks.scaling_team:wide") for n in (1000, 10_000)]
    return {
        "wall_ms_each": [small[0], large[0] / 10],
        "cpu_ms_each": [sum(small[1]), sum(large[1]) / 10],
        "wall_ratio": large[0] / small[0] / 10,
        "cpu_ratio": sum(large[1]) / sum(small[1]) / 10,
    }


async def tasks(fresh):
    """One run of 1,000 tasks and one of 10,000, each task two turns and a call, on two workers. Goal: 1.3."""
    yield await growth(fresh, lambda n: [[Task(title="clock")] * n])


async def runs(fresh):
    """The same tasks, each as a run of its own."""
    yield await growth(fresh, lambda n: [[Task(title="clock")]] * n)


async def idle(fresh):
    """An idle worker's part of a core over 10 s (goal: 1%), and the time from `submit` to a tool (goal: 100 ms)."""
    async with scaling_team.team(journal := fresh()) as team, WorkerPool(TEAM, journal=journal) as pool:
        delays = []
        for _ in range(40):
            await asyncio.sleep(random.uniform(0.05, 0.15))
            began = time.time()
            result = await team.wait(await team.submit(tasks=[Task(title="clock")]))
            delays.append((float(result.output) - began) * 1000)
        used = processor_time(pool)
        await asyncio.sleep(10)
        percent = since(used, pool)[0] * 10
    yield {"idle_percent": percent, "median_ms": statistics.median(delays), "worst_ms": max(delays)}


def rounded(value):
    return list(map(rounded, value)) if isinstance(value, list) else round(value, 2) if type(value) is float else value


async def main():
    known = {each.__name__: each for each in (speedup, tasks, runs, idle)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(known))
    parser.add_argument("--store", choices=["sqlite", "postgres"], action="append")
    options = parser.parse_args()
    for store in options.store or ["sqlite", "postgres"]:
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            files = map(f"{folder}/{{}}.db".format, count())
            fresh = stack.enter_context(Server(fsync=True)).database if store == "postgres" else files.__next__
            for name in options.names:
                async for figures in known[name](fresh):
                    figures = {"store": store, "benchmark": name, **figures, "load": os.getloadavg()[0]}
                    print(json.dumps({key: rounded(value) for key, value in figures.items()}), flush=True)


if __name__ == "__main__":
    asyncio.run(main())
