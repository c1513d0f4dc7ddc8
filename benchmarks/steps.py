"""Durable steps a second, beside DBOS.

    python benchmarks/steps.py [--dbos PYTHON] [--postgres]

PYTHON is an interpreter that has DBOS. Each figure is from a new process and an empty journal. A step adds one to a
number and may safely run again; "unsafe" declares the same step an effect, whose intent is synced before it starts.
"""

import argparse
import asyncio
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from pathlib import Path


async def increment(n: int) -> int:
    return n + 1


@asynccontextmanager
async def with_callboard(journal, effects):
    from callboard import AgentTeam, Policy, define_tool, workflow

    step = define_tool(increment, effects=effects)

    @workflow
    async def chain(flow, length: int, n: int = 0) -> int:
        while n < length:
            n = await flow.call(step, n=n)
        return n

    async def run(length):
        return (await team.run(chain(length))).output

    async with AgentTeam(name="steps", workflows=[chain], journal=journal, policy=Policy(mode="full")) as team:
        yield run


@asynccontextmanager
async def with_dbos(journal):
    from dbos import DBOS

    address = journal if "://" in journal else f"sqlite:///{journal}"
    DBOS(config={"name": "steps", "system_database_url": address, "log_level": "ERROR", "run_admin_server": False})
    step = DBOS.step()(increment)

    @DBOS.workflow()
    async def chain(length, n=0):
        while n < length:
            n = await step(n)
        return n

    DBOS.launch()
    yield chain
    DBOS.destroy()


ENGINES = {
    "callboard": partial(with_callboard, effects="read"),
    "unsafe": partial(with_callboard, effects="external"),
    "dbos": with_dbos,
}


async def measure(engine, journal, width, length):
    async with ENGINES[engine](journal) as run:
        await run(3)
        began = time.perf_counter()
        assert set(await asyncio.gather(*(run(int(length)) for _ in range(int(width))))) == {int(length)}
        print(round(int(width) * int(length) / (time.perf_counter() - began)))


def compare(dbos, postgres):
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        cases = [("SQLite", 1, 2000), ("SQLite", 1, 20_000)]
        journals = {"SQLite": lambda: f"{tempfile.mkdtemp(dir=folder)}/journal.db"}
        if postgres:
            sys.path.insert(0, str(Path(__file__).parent.parent))
            from tests.postgres import Server

            journals["PostgreSQL"] = stack.enter_context(Server()).database
            cases += [("PostgreSQL", 1, 2000), ("PostgreSQL", 100, 20)]
        for store, width, length in cases:
            engines = {"callboard": sys.executable}
            if length <= 2000:
                engines |= {"unsafe": sys.executable} | ({"dbos": dbos} if dbos else {})
            rates = {}
            for engine, python in engines.items():
                command = [python, __file__, "--measure", engine, journals[store](), str(width), str(length)]
                rates[engine] = int(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
            print(f"{store}, {width} x {length:,} steps: {rates}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dbos")
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--measure", nargs=4, help=argparse.SUPPRESS)
    given = parser.parse_args()
    asyncio.run(measure(*given.measure)) if given.measure else compare(given.dbos, given.postgres)
