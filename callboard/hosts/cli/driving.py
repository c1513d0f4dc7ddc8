"""Driving a run from a command: its progress, its result and the exit status."""

import sys
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic_core import to_jsonable_python

from callboard import AgentPool, AgentTeam, JournalError, RunResult
from callboard.api.audit import UNDER_WAY
from callboard.hosts import tui
from callboard.hosts.cli import logs, terminal
from callboard.hosts.cli.journals import command
from callboard.hosts.cli.lines import count, request_text, usage_text
from callboard.hosts.cli.progress import Progress
from callboard.hosts.cli.signals import INTERRUPTED, interruptible
from callboard.hosts.cli.terminal import say
from callboard.text import as_text

DENY = ("deny", '"REASON"')
WAYS: dict[str, list[tuple[str, ...]]] = {
    "approval": [("approve",), DENY],
    "plan": [("approve",), DENY],
    "in_doubt": [("approve",), DENY, ("settle", '"RESULT"')],
    "question": [("answer", '"ANSWER"'), DENY],
    "deferred": [("answer", '"RESULT"'), DENY],
    "signal": [("signal", "VALUE")],
}
"""By the kind of a request, the commands that decide it."""


@dataclass(frozen=True)
class Driver:
    team: AgentTeam
    as_json: bool
    quiet: bool = False
    spec: str | None = None
    """The team's name, if the command that resumes the run must give it."""

    async def drive(self, goal: Any, on_screen: bool = False, **options: Any) -> int:
        if on_screen and terminal.has_screen():
            result = await tui.drive(self.team, goal, **options)
            return self.suspended(result.id) if result.status in UNDER_WAY else self.stopped(result)
        team, run_id, progress = logs.logged(self.team), options.get("id"), Progress(self.quiet)
        if self.asks:
            team = team.replace(approver=progress.ask)
        with interruptible():
            while True:
                try:
                    # What the team's code prints is not the command's result.
                    with redirect_stdout(sys.stderr):
                        async with team.start(goal, **options) as run:
                            progress.begin(run_id := run.id)
                            with suppress(BrokenPipeError):
                                await progress.follow(run.events(after=run.resumed_at))
                            result = await run.result()
                    if not result.continued_as:
                        return self.stopped(result)
                    goal, options = None, {"id": (await team.get(result.id)).continued_as}
                except JournalError as error:
                    if not error.misuse:
                        self.suspended(run_id)
                    raise
        return self.suspended(run_id)

    @property
    def asks(self) -> bool:
        """On a terminal, a team without an approver of its own asks the person there."""
        return terminal.is_interactive() and self.team.options["approver"] is None

    def suspended(self, run_id: str | None) -> int:
        if run_id:
            say(f"\nSuspended. To go on: {self._resume(run_id)}", "yellow")
        return INTERRUPTED

    def stopped(self, result: RunResult) -> int:
        """Print how a run stopped and what to do next."""
        if self.as_json:
            terminal.show_json(self.team.redact(to_jsonable_python(result)))
        elif result.status == "completed":
            terminal.show(output_text(self.team, result))
        style = {"completed": "green", "waiting": "magenta"}.get(result.status, "red")
        say(f"Run {result.id} {result.status}: {usage_text(result.usage)}", style)
        if unmet := [task.id for task in result.tasks.values() if task.status == "failed" and not result.error]:
            say(f"{count(len(unmet), 'task')} failed on the way: {', '.join(unmet[:10])}.", "yellow")
            say(f"To see why: {command(self.team, 'show', result.id)}")
        if result.error:
            say(f"{result.error.code}: {result.error.message}", style)
            advice = {"budget_exceeded": "--budget NAME=N", "cancelled": '"MESSAGE"', "stalled": '"MESSAGE"'}
            say(f"To go on: {self._resume(result.id)} {advice.get(result.error.code, '--retry-failed')}")
        for request in result.waiting:
            say(request_text(request))
            for verb, *more in WAYS[request.kind]:
                about = request.reason if verb == "signal" else request.id
                say(f"  {' '.join([command(self.team, verb, result.id, about), *more])}", "dim")
        if result.wake_at:
            say(f"A timer ends at {datetime.fromtimestamp(result.wake_at):%Y-%m-%d %H:%M:%S}.")
        if result.status == "waiting":
            say(f"Then: {self._resume(result.id)}")
        return {"completed": 0, "waiting": 3}.get(result.status, 1)

    def _resume(self, run_id: str) -> str:
        return command(self.team, "resume", *filter(None, [self.spec]), run_id)


def output_text(pool: AgentPool, result: RunResult) -> str:
    return pool.redact(as_text(to_jsonable_python(result.output)))
