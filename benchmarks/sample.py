"""One measurement in a new process, printed as JSON. `compare.py` runs it.

python sample.py MODULE WORKLOAD SETTINGS, where the workload is the module's own or else one of this file's.
"""

import asyncio
import gc
import json
import random
import resource
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace


class Counting:
    """A model that counts to `goal` with an `add` tool, at the same cost on every turn."""

    def __init__(self, padding):
        self.goal, self.pause, self.additions, self.padding = 0, 0, 0, padding
        self.together = None

    async def model(self, newest):
        if self.together:
            await self.together()
        if self.pause:
            await asyncio.sleep(self.pause)
        reached = int(str(newest or 0).split(" ", 1)[0])
        return SimpleNamespace(id=f"c{reached}", args={"a": reached, "b": 1}) if reached < self.goal else None

    def tool(self):
        async def add(a: int, b: int) -> str:
            """Add two integers."""
            self.additions += 1
            return f"{a + b} {random.randbytes(self.padding // 2).hex()}"

        return add


def barrier(parties):
    """Unlike asyncio's, it takes the same time for each party however many there are."""
    waiting = []

    async def wait():
        waiting.append(mine := asyncio.get_running_loop().create_future())
        if len(waiting) == parties:
            while waiting:
                waiting.pop().set_result(None)
        await mine

    return wait


async def measured(work):
    gc.collect()
    wall, cpu = time.perf_counter(), time.process_time()
    await work
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu, "mb": peak}


def stored(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("PRAGMA page_count").fetchone()[0] * db.execute("PRAGMA page_size").fetchone()[0]


async def turns(framework, turns, agents=1, pause=0, lockstep=False, durable=False, **options):
    async def count(label, goal, runs):
        script.goal, script.additions = goal, 0
        answers = await asyncio.gather(*(run(f"{label}{n}") for n in range(runs)))
        assert set(answers) == {"done"} and script.additions == goal * runs

    script = Counting(1020 if durable else 0)
    with tempfile.TemporaryDirectory() as folder:
        if durable:
            options["journal"] = Path(folder, "journal.db")
        async with framework.agent(script, **options) as run:
            await count("warm", 3, 1)
            script.pause, before = pause, durable and stored(options["journal"])
            script.together = lockstep and barrier(agents)
            sample = await measured(count("timed", turns, agents))
            return sample | {"bytes": durable and stored(options["journal"]) - before}


async def round_trips(framework, trips):
    for expected in (100, trips):
        hits = []
        counter = SimpleNamespace(expected=expected, hit=lambda hits=hits: hits.append(None))
        async with framework.messages(counter, reply=True) as drive:
            sample = await measured(drive())
        assert len(hits) == expected
    return sample


if __name__ == "__main__":
    module, workload, settings = sys.argv[1:]
    subject = import_module(module)
    work = getattr(subject, workload, None) or partial(globals()[workload], subject)
    print(json.dumps(asyncio.run(work(**json.loads(settings)))))
