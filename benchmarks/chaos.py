"""Kills a team at random moments, then checks its journal against a ledger that its tools wrote.

    python -m benchmarks.chaos driver [--kills 1000]     one process drives the runs, and is killed again and again
    python -m benchmarks.chaos pool [--seconds 60]       four workers are killed and frozen, on each store

The seed fixes the choices and the delays; what they interrupt is up to the machine. It prints JSON, and exits with 1
if an effect was repeated or lost, a history is invalid, a run's events have a gap or a run did not complete.
A task that fails with `worker_lost` is counted, and resumed with `retry_failed`. Needs a POSIX system.
"""

import argparse
import asyncio
import json
import logging
import mmap
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

from benchmarks import chaos_team
from callboard import WorkerPool
from tests.postgres import Server

LEASE = 1.0
QUIET = 2.0
"""Seconds after its thaw by which a worker has done, or dropped, what it had in flight."""


def kill_a_driver(folder, kills, chance):
    """Each driver is a fork of this process, so it is at work within milliseconds."""
    os.environ["CHAOS_PACE"] = "0.003"
    progress = memoryview(mmap.mmap(-1, 16)).cast("q")  # The run in hand, and whether the driver has taken it up.

    async def drive(journal, run_id):
        async with chaos_team.team(journal) as team:
            options = {"goal": "Close the books"}
            while True:
                async with team.start(id=run_id, **options) as run:
                    progress[1] = 1
                    result = await run.result()
                for request in result.waiting:
                    await chaos_team.decide(team, request)
                options = {"retry_failed": chaos_team.lost_its_workers(result)}
                if not result.waiting and not options["retry_failed"]:
                    return

    asyncio.run(drive(folder / "warm-up.db", "warm-up"))
    journal = folder / "journal.db"
    for left in reversed(range(kills + 1)):
        progress[1] = 0
        if not (pid := os.fork()):
            try:
                asyncio.run(drive(journal, f"run{progress[0]}"))
                while left:
                    progress[0] += 1
                    asyncio.run(drive(journal, f"run{progress[0]}"))
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        if left:
            # One kill in ten comes while the driver opens the journal and takes the run up.
            early, deadline = chance.random() < 0.1, time.monotonic() + 10
            while not early and not progress[1] and time.monotonic() < deadline:
                time.sleep(0.001)
            time.sleep(chance.uniform(0, 0.015 if early else 0.06))
            os.kill(pid, signal.SIGKILL)
        if (status := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])) != (-signal.SIGKILL if left else 0):
            sys.exit(f"A driver ended by itself, with status {status}.")

    async def audit():
        async with chaos_team.team(journal) as team:
            return await chaos_team.audit(team, [f"run{n}" for n in range(progress[0] + 1)])

    seen, wrong = asyncio.run(audit())
    return {"kills": kills, **seen, "wrong": wrong}


async def shake_a_pool(journal, server, seconds, chance):
    os.environ["CHAOS_PACE"] = "0.05"
    done, run_ids, thaws = Counter(), [], {}

    async def customer(team):
        while not troubling.done():
            run_ids.append(run_id := f"run{len(run_ids)}")
            await team.submit("Close the books", id=run_id)
            while (result := await team.wait(run_id, timeout=90)).waiting or chaos_team.lost_its_workers(result):
                if not result.waiting:
                    await team.submit(id=run_id, retry_failed=True)
                elif not all(chaos_team.happened(run_id, each.arguments["item"]) for each in result.waiting):
                    # An empty ledger proves nothing while a frozen worker may yet act.
                    await asyncio.sleep(max([time.monotonic(), *thaws.values()]) + QUIET - time.monotonic())
                for request in result.waiting:
                    await chaos_team.decide(team, request)

    async def freeze(pid, pause):
        thaws[pid] = time.monotonic() + pause
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGSTOP)
            await asyncio.sleep(pause)
            os.kill(pid, signal.SIGCONT)
            thaws[pid] = time.monotonic()

    async def trouble(team, pool, group):
        kinds, end = [], time.monotonic() + seconds
        while kinds or time.monotonic() < end:
            await asyncio.sleep(chance.uniform(0.2, 1.2))
            if not kinds:
                kinds = ["kills"] * 3 + ["freezes"] * 2 + ["server restarts"] * bool(server)
                chance.shuffle(kinds)
            serving = {worker.pid for worker in await team.workers()}
            awake = [pid for pid in pool.pids if pid in serving and thaws.get(pid, 0) + QUIET < time.monotonic()]
            if kinds[-1] == "server restarts":
                await asyncio.to_thread(server.stop, chance.choice(["immediate", "fast"]))
                await asyncio.to_thread(server.start)
            elif not awake:
                continue
            elif kinds[-1] == "kills":
                os.kill(chance.choice(awake), signal.SIGKILL)
            else:
                group.create_task(freeze(chance.choice(awake), chance.uniform(0.5, 3.5) * LEASE))
            done[kinds.pop()] += 1

    pool = WorkerPool("benchmarks.chaos_team:team", 4, journal=journal, lease=LEASE)
    async with chaos_team.team(journal) as team:
        async with pool, asyncio.TaskGroup() as group:
            troubling = group.create_task(trouble(team, pool, group))
            for _ in range(12):
                group.create_task(customer(team))
        seen, wrong = await chaos_team.audit(team, run_ids)
    return {**done, **seen, "wrong": wrong}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=["driver", "pool"])
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--store", choices=["sqlite", "postgres"], action="append")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    logging.getLogger("callboard").setLevel(logging.ERROR)
    failed = False
    for store in ["sqlite"] if options.mode == "driver" else options.store or ["sqlite", "postgres"]:
        with ExitStack() as stack:
            folder, chance = Path(stack.enter_context(tempfile.TemporaryDirectory())), random.Random(options.seed)
            os.environ["CHAOS_LEDGER"] = str(folder)
            if options.mode == "driver":
                report = kill_a_driver(folder, options.kills, chance)
            else:
                server = stack.enter_context(Server()) if store == "postgres" else None
                journal = server.database() if server else str(folder / "journal.db")
                report = asyncio.run(shake_a_pool(journal, server, options.seconds, chance))
        print(json.dumps({"store": store, "seed": options.seed, **report}), flush=True)
        failed |= any(report["wrong"].values())
    sys.exit(failed)


if __name__ == "__main__":
    main()
