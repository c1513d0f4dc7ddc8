"""Whether a pool slows down as it ages and grows.

    python -m benchmarks.ageing [history] [chat] [sleepers] [fairness] [rate] [workers]

It uses SQLite, and `workers` PostgreSQL too. It reads the workers' processor time from /proc.
Each benchmark prints one line of JSON.
"""

import asyncio
import json
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import aclosing, suppress
from itertools import product
from pathlib import Path

import psutil
import psycopg

from benchmarks.scaling import processor_time, since, timed
from callboard import Agent, AgentPool, AgentTeam, Budget, RateLimit, RunNotFound, Task, WorkerPool, workflow
from callboard.core.board import rate as rate_limits
from callboard.testing import FunctionClient
from tests.postgres import Server

TEAM = "benchmarks.ageing:team"


@workflow
async def nap(flow, seconds: float) -> float:
    """How late it woke."""
    began = await flow.now()
    await flow.sleep(seconds)
    return ((await flow.now()) - began).total_seconds() - seconds


async def model(messages):
    await asyncio.sleep(0.2 if messages[-1].text == "slow" else 0)
    return "Done."


def team(journal=None, **options):
    return AgentTeam([Agent("a", FunctionClient(model))], workflows=[nap], journal=journal, **options)


async def milliseconds(work, times=15):
    """The median processor time."""
    samples = []
    for _ in range(times):
        began = time.process_time()
        await work()
        samples.append(time.process_time() - began)
    return round(statistics.median(samples) * 1000, 2)


async def in_batches(work, numbers):
    for first in numbers[::200]:
        await asyncio.gather(*map(work, range(first, min(first + 200, numbers.stop))))


async def history(journal):
    """Milliseconds for each query, with 5,000 and with 50,000 finished runs."""

    async def unknown():
        with suppress(RunNotFound):
            await pool.get("nothing")

    async def watch():
        cursor = (await pool.snapshot()).cursor
        run_id = await writer.submit("Go")
        async with aclosing(pool.watch(cursor)) as events:
            await anext(events)
        await writer.cancel(run_id)

    found = {}
    async with team(journal) as writer, AgentPool(journal) as pool:
        queries = {"page": lambda: pool.runs(limit=20), "unknown": unknown, "watch": watch, "snapshot": pool.snapshot}
        queries["metadata"] = lambda: pool.runs(metadata={"customer": 7})
        for numbers in (range(5000), range(5000, 50_000)):
            await in_batches(lambda n: writer.run("Go", id=f"run{n}", metadata={"customer": n}), numbers)
            for name, query in queries.items():
                found.setdefault(name, []).append(await milliseconds(query))
    return found


async def chat(journal):
    """Mean milliseconds for a follow-up in a chat of 100 messages and in one of 1,000, compacted at every 50th.

    A new team has nothing of the chat in memory, like a new process.
    """
    used = {"same team": Counter(), "new team": Counter()}
    async with team(journal, budget=Budget(turns=None)) as kept:
        for length in (100, 1000):
            for n in range(length):
                await kept.chat(f"of{length}", f"Message {n}")
                if n % 50 == 25:
                    await kept.compact(f"of{length}")
        for name, _, length in product(used, range(20), (100, 1000)):
            began = time.process_time()
            await (kept if name == "same team" else team(journal)).chat(f"of{length}", "More")
            used[name][length] += time.process_time() - began
    return {name: [round(seconds * 1000 / 20, 2) for seconds in each.values()] for name, each in used.items()}


async def sleepers(journal):
    """What 10,000 runs on timers cost an idle worker, and how late 100 more wake among them."""
    async with team(journal) as client, WorkerPool(TEAM, journal=journal) as pool:
        await client.wait(await client.submit(nap(0)))
        [worker] = map(psutil.Process, pool.pids)
        before = worker.memory_info().rss
        await in_batches(lambda n: client.submit(nap(86400), id=f"run{n}"), range(10_000))
        while any(summary.status != "waiting" for summary in await client.summaries(limit=10_000)):
            await asyncio.sleep(2)
        await asyncio.sleep(2)
        used = processor_time(pool)
        await asyncio.sleep(10)
        found = {"idle % of a core": since(used, pool)[0] * 10, "more MB": (worker.memory_info().rss - before) >> 20}
        ids = [await client.submit(nap(3 + n / 20)) for n in range(100)]
        await asyncio.sleep(8)
        return found | {"latest waking, s": max([(await client.wait(run_id)).output for run_id in ids])}


async def fairness(journal):
    """Seconds until a small run has ended behind eight of 100 tasks, on eight slots. Their tasks take 0.2 s each."""
    async with team(journal) as client, WorkerPool(TEAM, journal=journal, slots=8, grace=0):
        for _ in range(8):
            await client.submit(tasks=[Task(title="slow")] * 100)
        await asyncio.sleep(1)
        began = time.perf_counter()
        await client.wait(await client.submit("Go"))
        return {"seconds": time.perf_counter() - began}


async def rate(journal):
    """1,000 callers at a limit of 100 calls a window. The window is cut to two seconds."""
    rate_limits.WINDOW = 2.0
    async with team(journal, rate_limit=RateLimit(requests=100)) as client:
        await asyncio.gather(*(client.run("Go", id=f"run{n}") for n in range(1000)))
        waits, served = Counter(), []
        for n in range(1000):
            events = [event async for event in client.events(f"run{n}")]
            waits[sum(event.type == "rate_limited" for event in events)] += 1
            served.append(next(event.time for event in events if event.type == "model_call_started"))
    ranks = sorted(range(1000), key=served.__getitem__)
    return {"callers by their waits": waits, "most places out of order": max(abs(n - r) for r, n in enumerate(ranks))}


async def workers(journal):
    """What each task of 200 runs of ten costs 2 workers and 16: processor milliseconds, and events read.

    The events are counted by PostgreSQL itself, and include those that the one client reads.
    """
    plans = [[Task(title="clock")] * 10] * 200
    count = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'callboard_events'"
    found = {"SQLite": [], "PostgreSQL": [], "events read": []}
    with Server() as server:
        for n in (2, 16):
            for store, place in {"SQLite": f"{journal}{n}", "PostgreSQL": server.database()}.items():
                found[store].append(round(sum((await timed(place, n, plans))[1]) / 2, 2))
            await asyncio.sleep(1)  # A connection reports its counts when it has closed.
            with psycopg.connect(place) as db:
                found["events read"].append(db.execute(count).fetchone()[0] / 2000)
    return found


if __name__ == "__main__":
    known = {each.__name__: each for each in (history, chat, sleepers, fairness, rate, workers)}
    for name in sys.argv[1:] or known:
        with tempfile.TemporaryDirectory() as folder:
            print(name, json.dumps(asyncio.run(known[name](str(Path(folder, "journal.db"))))), flush=True)
