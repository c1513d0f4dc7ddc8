"""Pools of workers from a command: serving, one run on a pool of its own, and the view of the workers."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from rich.text import Text

from callboard import AgentEvent, AgentPool, AgentTeam, CallboardError, Request, RunConflict, RunNotFound, RunResult
from callboard.cli import driving, listing, logs, terminal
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
    logs.configure()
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
    # Other queued runs of the team may have been given another model or policy.
    options["id"] = pool._settings["service"]["run"] = options.get("id") or secrets.token_hex(6)
    quiet, after = logs.configure() or quiet, 0
    with driving.interruptible():
        async with team, pool:
            with suppress(RunNotFound):
                after = (await team.get(options["id"])).seq
            run_id = await logs.logged(team).submit(goal, **options)
            if not quiet:
                say(f"Run {run_id}", "bold")
            following = asyncio.create_task(_Follower(team, run_id, after, quiet).result())
            serving = asyncio.create_task(pool.wait())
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


class _Follower:
    """Shows a submitted run. Workers have no terminal, so the person is asked here."""

    def __init__(self, team: AgentTeam, run_id: str, after: int, quiet: bool) -> None:
        self._team, self._id, self._after, self._progress = team, run_id, after, Progress(quiet)
        self._asks = terminal.is_interactive() and team.options["approver"] is None
        self._questions: dict[str, asyncio.Task[None]] = {}
        self._turn = asyncio.Lock()

    async def result(self) -> RunResult:
        try:
            while True:
                unanswered = [question for question in self._questions.values() if not question.done()]
                result = await self._team.get(self._id)
                unanswered += filter(None, map(self._open, result.waiting))
                if result.seq > self._after or result.status in ("queued", "running"):
                    with suppress(BrokenPipeError):
                        await self._progress.follow(self._events())
                elif result.status == "waiting" and unanswered:
                    await asyncio.wait(unanswered, return_when=asyncio.FIRST_COMPLETED)
                else:
                    return result
        finally:
            for question in self._questions.values():
                question.cancel()

    async def _events(self) -> AsyncIterator[AgentEvent]:
        async for event in self._team.events(self._id, self._after, follow=True):
            self._after = event.seq
            yield event
            if event.type == "request_opened":
                self._open(event.request)
            elif event.type == "request_decided" and event.request_id in self._questions:
                self._questions[event.request_id].cancel()

    def _open(self, request: Request) -> asyncio.Task[None] | None:
        """Each is asked once, so that "later" holds."""
        if not self._asks or request.id in self._questions:
            return None
        return self._questions.setdefault(request.id, asyncio.create_task(self._ask(request)))

    async def _ask(self, request: Request) -> None:
        async with self._turn:
            decision = await self._progress.ask(request)
        if decision:
            with suppress(RunConflict):  # Someone else was quicker.
                await self._team._decide(self._id, request.id, self._team._cast.redactor.model(decision))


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
