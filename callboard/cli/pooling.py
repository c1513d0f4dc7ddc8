"""Pools of workers from a command: serving, one run on a pool of its own, and the view of the workers."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any

from rich.text import Text

from callboard import AgentPool, AgentTeam, CallboardError, RunConflict, RunResult
from callboard.cli import driving, listing, terminal
from callboard.cli.lines import age, count
from callboard.cli.progress import Progress
from callboard.cli.terminal import say
from callboard.errors import ConfigurationError
from callboard.workers import WorkerPool


def launch_with(pool: WorkerPool, launch: dict[str, Any]) -> WorkerPool:
    """Have the workers make their team as the command line does."""
    pool._settings |= {"launch": launch, "default_journal": True}
    return pool


async def serve(pool: WorkerPool, name: str) -> int:
    try:
        with driving.interruptible():
            async with pool:
                say(f"Serving {name} with {count(len(pool.pids), 'worker')}. Ctrl-C or SIGTERM drains them.")
                try:
                    await pool.wait()
                except asyncio.CancelledError:
                    say("Draining: tasks in progress may finish. A second signal stops them at once.")
                    raise
    except CallboardError as error:
        if isinstance(error, ConfigurationError):
            raise
        say(f"Error: {error}")
        return 1
    return 0


async def drive(
    team: AgentTeam, journal: str | None, workers: int, goal: str, as_json: bool, quiet: bool, **options: Any
) -> int:
    """Submit a run and serve it until it stops."""
    pool, run_id = launch_with(WorkerPool("", workers, journal=journal, grace=0), team._launch), None
    with driving.interruptible():
        async with team, pool:
            run_id = await team.submit(goal, **options)
            if not quiet:
                say(f"Run {run_id}", "bold")
            following, serving = asyncio.create_task(_follow(team, run_id, quiet)), asyncio.create_task(pool.wait())
            try:
                done, _ = await asyncio.wait([following, serving], return_when=asyncio.FIRST_COMPLETED)
            finally:
                following.cancel()
                serving.cancel()
            if serving in done:
                serving.result()
            return driving.report(team, following.result(), as_json)
    driving.say_how_to_resume(team, run_id)
    return driving.INTERRUPTED


async def _follow(team: AgentTeam, run_id: str, quiet: bool) -> RunResult:
    """Workers have no terminal, so the person is asked here, once the run waits."""
    progress, after = Progress(quiet), 0
    while True:
        with suppress(BrokenPipeError):
            await progress.follow(team.events(run_id, after, follow=True))
        result = await team.wait(run_id)
        after, decided = result.seq, False
        for request in result.waiting if result.status == "waiting" and terminal.is_interactive() else ():
            if decision := await progress.ask(request):
                decided = True
                with suppress(RunConflict):  # Someone else was quicker.
                    await team._decide(run_id, request.id, team._cast.redactor.model(decision))
        if not decided:
            return result


async def show_workers(pool: AgentPool, as_json: bool) -> None:
    held: dict[str, list[dict[str, Any]]] = defaultdict(list)
    async with pool:
        workers = sorted(await pool.workers(), key=lambda worker: (worker.team, worker.started))
        active = await pool.summaries("queued")
        for summary in active:
            for task in (await pool.get(summary.id)).tasks.values() if summary.status == "running" else ():
                if task.worker:
                    holding = {"run_id": summary.id, "task_id": task.id, "agent": task.agent, "since": task.since}
                    held[task.worker].append(holding)
    if as_json:
        return terminal.show_json([worker.model_dump() | {"tasks": held[worker.id]} for worker in workers])
    now = time.time()
    rows = [
        [
            *(worker.id, worker.team, worker.host, str(worker.pid), worker.state, age(now - worker.started)),
            (", ".join(worker.roles) or "all") if worker.serving else "-",
            str(len(held[worker.id])),
        ]
        for worker in workers
    ]
    header, *lines = listing.table(["WORKER", "TEAM", "HOST", "PID", "STATE", "UP", "SERVES", "TASKS"], rows)
    if workers:
        terminal.stdout.print(header)
    for worker, line in zip(workers, lines, strict=True):
        terminal.stdout.print(line)
        for each in held[worker.id]:
            note = f"{each['task_id']} ({each['agent']}) of run {each['run_id']}, for {age(now - each['since'])}"
            terminal.stdout.print(Text(f"  {terminal.one_line(note, 200)}", "dim"))
    queued = sum(summary.status == "queued" and summary.pooled for summary in active)
    return say(f"{count(len(workers), 'worker')}; {count(queued, 'run')} queued.")
