"""The demo itself: start the team in another process, kill that, and resume here."""

import asyncio
import os
import shlex
import sys
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from callboard import AgentEvent, AgentTeam, ConfigurationError, Policy
from callboard.hosts.cli import serving, signals, teams
from callboard.hosts.cli.demo import files
from callboard.hosts.cli.demo.team import GOAL
from callboard.hosts.cli.driving import Driver
from callboard.hosts.cli.launch import Launch
from callboard.hosts.cli.options import DEFAULT_JOURNAL
from callboard.hosts.cli.progress import Progress
from callboard.hosts.cli.terminal import say

READS_BEFORE_THE_KILL = 3


async def show(folder: str | None, model: str | None, base_url: str | None, kill: bool, as_json: bool) -> int:
    place = _set_up(folder)
    spec = f"callboard.hosts.cli.demo.team:{'with_model' if model else 'with_rules'}"
    driver = Driver(teams.make(Launch(spec, model=model, base_url=base_url), None), as_json)
    say(f"A team checks the invoices in {place} against its ledger.", "bold")
    say(f"Model: {model or 'a few fixed rules, not an LLM. They decide from the tool results alone.'}\n")
    run_id = f"demo-{os.urandom(3).hex()}"
    if kill:
        flags = [*(["--model", model] if model else []), *(["--base-url", base_url] if base_url else [])]
        with signals.interruptible() as scope:
            await _start_and_kill(driver.team, run_id, [spec, GOAL, "--id", run_id, *flags])
        if scope.cancel_called:
            return driver.suspended(run_id)
    status = await driver.drive(GOAL, id=run_id)
    files.remember_report(place)
    if status == 0:
        report = place / "report.md"
        say(f"\nThe report: {report}" if report.exists() else "\nThe team wrote no report.md.")
        say(f"Change an invoice or the ledger, then: callboard demo --dir {shlex.quote(str(place))}")
    return status


async def show_on_the_web(folder: str | None, model: str | None, base_url: str | None) -> int:
    place = _set_up(folder)
    spec = f"callboard.hosts.cli.demo.team:{'with_model' if model else 'with_rules'}"
    team = teams.make(Launch(spec, model=model, base_url=base_url), None).replace(policy=Policy(mode="ask"))
    say(f"A team checks the invoices in {place} against its ledger. Open the page, and approve its report.")
    say(f"Model: {model or 'a few fixed rules, not an LLM. They decide from the tool results alone.'}")
    await team.submit(GOAL, id=f"demo-{os.urandom(3).hex()}")
    await serving.listen(team, "127.0.0.1", 0)
    files.remember_report(place)
    return 0


def _set_up(folder: str | None) -> Path:
    try:
        place = Path(folder or tempfile.mkdtemp(prefix="callboard-demo-")).resolve()
        place.mkdir(parents=True, exist_ok=True)
        files.make(place)
    except OSError as error:
        raise ConfigurationError(f"Cannot set the demo up in {folder}: {error.strerror}.") from None
    os.chdir(place)
    return place


async def _start_and_kill(team: AgentTeam, run_id: str, arguments: list[str]) -> None:
    quiet = asyncio.subprocess.DEVNULL
    command = [sys.executable, "-P", "-m", "callboard", "run", *arguments, "--journal", DEFAULT_JOURNAL]
    child = await asyncio.create_subprocess_exec(*command, stdin=quiet, stdout=quiet, stderr=quiet)

    async def until_midway() -> AsyncIterator[AgentEvent]:
        reads = 0
        async for event in team.watch(only=[run_id]):
            yield event
            reads += event.type == "tool_call_finished" and event.tool == "read"
            if reads == READS_BEFORE_THE_KILL:
                return

    waits = [asyncio.ensure_future(Progress().follow(until_midway())), asyncio.ensure_future(child.wait())]
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    finally:
        waits[0].cancel()
        if alive := child.returncode is None:
            child.kill()
    await asyncio.wait(waits)
    if alive:
        say(f"\nKilled the team's process ({child.pid}) in mid-run. Resuming from the journal:\n", "bold red")
