"""Kills a team at random moments, then checks its journal against a ledger that its tools wrote.

    python -m benchmarks.chaos driver [--kills 1000]     one process drives the runs, and is killed again and again
    python -m benchmarks.chaos pool [--seconds 60]       four workers are killed and frozen, on each store, while runs
                                                         are cancelled and deleted and the disk fills

The seed fixes the choices and the delays; what they interrupt is up to the machine. It prints JSON, and exits with 1
if an effect was repeated or lost, a history is invalid, a run's events have a gap or a run did not complete; or if a
cancelled run began another call, a deleted one came back or the journal does not verify.
A task that fails with `worker_lost` is counted, and resumed with `retry_failed`. Needs Linux.
"""

import argparse
import asyncio
import gc
import json
import logging
import mmap
import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

from benchmarks import chaos_team
from callboard import CallboardError, JournalError, RunNotFound, WorkerPool
from tests.disks import execute
from tests.postgres import Server

LEASE = 1.0
QUIET = 2.0
"""Seconds after its thaw by which a worker has done, or dropped, what it had in flight."""
FULL_DISK = """CREATE TABLE full_disk (); CREATE FUNCTION need_space() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF EXISTS (SELECT FROM full_disk) THEN RAISE disk_full USING MESSAGE = 'No space left on device'; END IF;
    RETURN NEW; END $$;""" + "".join(
    f"CREATE TRIGGER space BEFORE INSERT ON callboard_{table} FOR EACH ROW EXECUTE FUNCTION need_space();"
    for table in ("runs", "events", "contents", "queue", "leases")
)
"""While `full_disk` has a row, PostgreSQL refuses each new row with the error that a full disk gives."""


def kill_a_driver(folder, kills, chance):
    """Each driver is a fork of this process, so it is at work within milliseconds."""
    os.environ["CHAOS_PACE"] = "0.003"
    progress = memoryview(mmap.mmap(-1, 16)).cast("q")  # The run in hand, and whether the driver has taken it up.

    async def drive(journal, run_id):
        async with chaos_team.team(journal) as team:
            options = {"goal": chaos_team.goal_of(run_id)}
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
    gc.freeze()  # The collector would otherwise copy all of this process's memory into each fork.
    journal, reached, stalled = folder / "journal.db", None, 0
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
            # On a busy machine a run could be killed for ever before its next effect, so its lives then grow longer.
            before, reached = reached, (progress[0], len(chaos_team.entries(f"run{progress[0]}")))
            stalled = stalled + 1 if reached == before else 0
            time.sleep(chance.uniform(0, 0.015 if early else 0.04 * (1 + stalled / 4)))
            os.kill(pid, signal.SIGKILL)
        if (status := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])) != (-signal.SIGKILL if left else 0):
            sys.exit(f"A driver ended by itself, with status {status}.")

    async def audit():
        async with chaos_team.team(journal) as team:
            return await chaos_team.audit(team, [f"run{n}" for n in range(progress[0] + 1)])

    seen, wrong = asyncio.run(audit())
    return {"kills": kills, **seen, "wrong": wrong}


def set_disk(journal, pids, is_full):
    """On SQLite the kernel refuses every write past a file's first page, which leaves room for a run's ledger."""
    if "://" in journal:
        execute(journal, "INSERT INTO full_disk DEFAULT VALUES" if is_full else "DELETE FROM full_disk")
        return
    for pid in (os.getpid(), *pids):
        with suppress(ProcessLookupError):
            most = resource.prlimit(pid, resource.RLIMIT_FSIZE)[1]
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (4096 if is_full else most, most))


async def patiently(action, *arguments, **options):
    """As a caller would who is told that the disk is full."""
    for _ in range(300):
        with suppress(JournalError):
            return await action(*arguments, **options)
        await asyncio.sleep(0.1)
    return await action(*arguments, **options)


async def shake_a_pool(journal, server, seconds, chance):
    os.environ["CHAOS_PACE"] = "0.05"
    done, run_ids, thaws, cancelled, deleted = Counter(), [], {}, {}, set()

    async def see_through(team, run_id):
        while (result := await team.wait(run_id, timeout=90)).waiting or chaos_team.lost_its_workers(result):
            if not result.waiting:
                await team.submit(id=run_id, retry_failed=True)
            elif not all(chaos_team.happened(run_id, each.arguments["item"]) for each in result.waiting):
                # An empty ledger proves nothing while a frozen worker may yet act.
                await asyncio.sleep(max([time.monotonic(), *thaws.values()]) + QUIET - time.monotonic())
            for request in result.waiting:
                await chaos_team.decide(team, request)

    async def customer(team):
        while not troubling.done():
            run_ids.append(run_id := f"run{len(run_ids)}")
            await patiently(team.submit, chaos_team.goal_of(run_id), id=run_id)
            await patiently(see_through, team, run_id)

    async def fickle_customer(team):
        """Cancels each run at some point of its work, and deletes every other one at once."""
        while not troubling.done():
            run_id = f"fickle{len(cancelled)}"
            await patiently(team.submit, chaos_team.goal_of(run_id), id=run_id)
            effects, deadline = chance.randrange(6), time.monotonic() + 2
            while len(chaos_team.entries(run_id)) < effects and time.monotonic() < deadline:
                await asyncio.sleep(0.01)
            await patiently(team.cancel, run_id)
            cancelled[run_id] = await patiently(chaos_team.intents, team, run_id)
            if len(cancelled) % 2:
                with suppress(RunNotFound):  # The disk filled after the first try had committed.
                    await patiently(team.delete, run_id)
                deleted.add(run_id)

    async def keep(pool):
        """As a service manager would: a pool gives up once its workers have failed too often in a row."""
        while not finished.is_set():
            try:
                async with pool:
                    await pool.wait()
            except CallboardError:
                done["pools started again"] += 1
                await asyncio.sleep(0.5)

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
                kinds = ["kills"] * 3 + ["freezes"] * 2 + ["full disks"] + ["server restarts"] * bool(server)
                chance.shuffle(kinds)
            serving = {worker.pid for worker in await patiently(team.workers)}
            awake = [pid for pid in pool.pids if pid in serving and thaws.get(pid, 0) + QUIET < time.monotonic()]
            if kinds[-1] == "server restarts":
                await asyncio.to_thread(server.stop, chance.choice(["immediate", "fast"]))
                await asyncio.to_thread(server.start)
            elif kinds[-1] == "full disks":
                set_disk(journal, pool.pids, True)
                await asyncio.sleep(chance.uniform(0.2, 1.5))
                set_disk(journal, pool.pids, False)
            elif not awake:
                continue
            elif kinds[-1] == "kills":
                os.kill(chance.choice(awake), signal.SIGKILL)
            else:
                group.create_task(freeze(chance.choice(awake), chance.uniform(0.5, 3.5) * LEASE))
            done[kinds.pop()] += 1

    pool, finished = WorkerPool("benchmarks.chaos_team:team", 4, journal=journal, lease=LEASE), asyncio.Event()
    async with chaos_team.team(journal) as team:
        await team.workers()  # This makes the tables.
        if server:
            execute(journal, FULL_DISK)
        async with asyncio.TaskGroup() as service:
            service.create_task(keep(pool))
            async with asyncio.timeout(60):
                while len(await team.workers()) < 4:
                    await asyncio.sleep(0.1)
            async with asyncio.TaskGroup() as group:
                troubling = group.create_task(trouble(team, pool, group))
                for visit in [*[customer] * 12, fickle_customer]:
                    group.create_task(visit(team))
            finished.set()
            pool.stop()
        seen, wrong = await chaos_team.audit(team, run_ids)
        wrong.update(await chaos_team.audit_cancelled(team, cancelled, deleted))
        wrong["damage"] = len(await team.verify())
    return {**done, "cancels": len(cancelled), "deletes": len(deleted), **seen, "wrong": wrong}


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
