"""Driving a run from a command: signals, progress, the result and the exit status."""

import asyncio
import os
import shlex
import signal
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import anyio
from pydantic_core import to_jsonable_python

from callboard import AgentPool, AgentTeam, JournalError, RunResult
from callboard.cli import terminal
from callboard.cli.lines import request_text, usage_text
from callboard.cli.logs import logged
from callboard.cli.progress import Progress
from callboard.cli.teams import journal_flag
from callboard.cli.terminal import say
from callboard.cli.tui import drive as tui_drive
from callboard.core.canonical import as_text

INTERRUPTED = 130


@contextmanager
def interruptible() -> Iterator[anyio.CancelScope]:
    """A scope that Ctrl-C and SIGTERM cancel. A second signal has its usual effect."""
    loop, signals = asyncio.get_running_loop(), (signal.SIGINT, signal.SIGTERM)

    def interrupt(*_: object) -> None:
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(scope.cancel)

    with anyio.CancelScope() as scope:
        before = [signal.signal(number, interrupt) for number in signals]
        try:
            yield scope
        finally:
            for number, handler in zip(signals, before, strict=True):
                signal.signal(number, handler)


async def until_interrupted(work: Awaitable[object]) -> bool:
    """Whether a signal ended it. It is cancelled only once, so a full-screen view can put the terminal back."""
    task = asyncio.ensure_future(work)
    with interruptible():
        await asyncio.wait([task])
    interrupted = task.cancel()
    with suppress(asyncio.CancelledError):
        await task
    return interrupted


def attended(team: AgentTeam, progress: Progress) -> AgentTeam:
    """On a terminal, a team without an approver of its own asks the person there."""
    asks = terminal.is_interactive() and team.options["approver"] is None
    return team.replace(approver=progress.ask) if asks else team


async def drive(
    team: AgentTeam, goal: str | None, as_json: bool, quiet: bool, tui: bool = False, **options: Any
) -> int:
    if tui and terminal.has_screen():
        return await _drive_on_screen(team, goal, as_json, options)
    team, quiet = logged(team), quiet or bool(os.environ.get("CALLBOARD_LOG"))
    progress, run_id = Progress(quiet), options.get("id")
    team = attended(team, progress)
    with interruptible():
        try:
            async with team.start(goal, **options) as run:
                run_id = run.id
                if not quiet:
                    say(f"Run {run.id}", "bold")
                with suppress(BrokenPipeError):
                    await progress.follow(run.events(after=run.resumed_at))
                return report(team, await run.result(), as_json)
        except JournalError as error:
            if not error.misuse:
                say_how_to_resume(team, run_id)
            raise
    say_how_to_resume(team, run_id)
    return INTERRUPTED


async def _drive_on_screen(team: AgentTeam, goal: str | None, as_json: bool, options: dict[str, Any]) -> int:
    result = await tui_drive(team, goal, **options)
    if result.status in ("queued", "running"):
        say_how_to_resume(team, result.id)
        return INTERRUPTED
    return report(team, result, as_json)


def say_how_to_resume(team: AgentTeam, run_id: str | None) -> None:
    if run_id:
        say(f"\nSuspended. To go on: {command(team, 'resume', run_id)}", "yellow")


def command(pool: AgentPool, verb: str, *words: str) -> str:
    return f"callboard {verb} {shlex.join(words)}{journal_flag(pool)}"


def report(pool: AgentPool, result: RunResult, as_json: bool) -> int:
    """Print how a run stopped and what to do next. Returns the exit status."""
    redactor = pool._cast.redactor
    if as_json:
        terminal.show_json(redactor.value(to_jsonable_python(result)))
    elif result.status == "completed":
        terminal.show(redactor.text(as_text(to_jsonable_python(result.output))))
    style = {"completed": "green", "waiting": "magenta"}.get(result.status, "red")
    say(f"Run {result.id} {result.status}: {usage_text(result.usage)}", style)
    if result.error:
        say(f"{result.error.code}: {result.error.message}", style)
        advice = {"budget_exceeded": " --budget NAME=N", "cancelled": ' "MESSAGE"', "stalled": ' "MESSAGE"'}
        say(f"To go on: {command(pool, 'resume', result.id)}{advice.get(result.error.code, ' --retry-failed')}")
    for request in result.waiting:
        terminal.stderr.print(request_text(request))
        for verb, more in (("approve", ""), ("deny", ' "REASON"'), ("settle", ' "RESULT"')):
            if verb != "settle" or request.kind == "in_doubt":
                say(f"  {command(pool, verb, result.id, request.id)}{more}", "dim")
    if result.status == "waiting":
        say(f"Then: {command(pool, 'resume', result.id)}")
    return {"completed": 0, "waiting": 3}.get(result.status, 1)
