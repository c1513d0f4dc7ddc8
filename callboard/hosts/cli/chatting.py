"""`callboard chat`: one run, of which every turn after the first is a follow-up."""

import asyncio
import secrets
import sys
from contextlib import suppress
from dataclasses import replace
from typing import Any

from callboard import AgentEvent, AgentTeam, Budget, CallboardError, RunNotFound, RunResult
from callboard.api.audit import GOAL
from callboard.hosts.cli import driving, journals, listing, showing, signals, terminal
from callboard.hosts.cli.lines import request_text, usage_text
from callboard.hosts.cli.progress import Progress
from callboard.hosts.cli.terminal import one_line, safe, say, stderr
from callboard.text import as_text, nearest

COMMANDS = {
    "/tasks": "the task board",
    "/status": "the run's state, budget and waiting requests",
    "/cost": "tokens and money by agent",
    "/compact": "summarise the conversation before the next turn",
    "/undo": "revert the files of the last turn that changed any",
    "/resume": "go on with a turn that waits or failed",
    "/help": "this list",
    "/exit": "leave, as Ctrl-D does",
}
PROMPT = "> "


class Streaming(Progress):
    """On a terminal, the lead's words appear as they come, and progress waits for the end of the paragraph."""

    streamed = ""
    """The lead's latest reply, as far as it was shown."""
    _writing = False

    def show(self, event: AgentEvent) -> None:
        if event.task_id == GOAL and event.type == "text_delta" and sys.stdout.isatty() and not self.asking:
            if not self._writing:
                self._writing = True
                self.hold()
            self.streamed += event.text
            print(safe(event.text), end="", flush=True)
        elif event.task_id == GOAL and event.type != "thinking_delta":
            self.end_paragraph()
            if event.type in ("model_call_started", "delta_reset"):
                self.streamed = ""
            if event.type in ("task_started", "task_completed", "task_cancelled", "task_failed"):
                return  # The end of the turn says as much.
        if event.type != "mail_sent":
            super().show(event)

    def end_paragraph(self) -> None:
        if self._writing:
            self._writing = False
            print(flush=True)
            self.release()


class Chat:
    def __init__(self, team: AgentTeam, run_id: str | None, budget: Budget | None) -> None:
        self._progress = Streaming()
        self._team = team.replace(approver=team.options["approver"] or self._progress.ask)
        self._id, self._budget = run_id or f"chat-{secrets.token_hex(3)}", budget
        self._turns: list[int] = []
        """The `seq` before each turn."""
        self._undone = 0
        self._note = ""
        self._readline: Any = None
        if terminal.has_screen():
            with suppress(ImportError):
                import readline

                self._readline = readline

    def converse(self) -> None:
        """The loop rests between turns, because line editing needs the main thread."""
        with asyncio.Runner() as runner:
            runner.run(self._team.__aenter__())
            try:
                runner.run(self._greet())
                while (line := self._read(runner)) is not None and line.lower() not in ("/exit", "/quit"):
                    try:
                        runner.run(self._take(line))
                    except CallboardError as error:
                        say(f"Error: {error}", "red")
                    except KeyboardInterrupt:
                        say("")
            finally:
                runner.run(self._team.__aexit__())
        if self._turns:
            spec = filter(None, [self._team.launch.get("spec")])
            say(f"\nTo go on: {journals.command(self._team, 'chat', *spec, '--id', self._id)}", "dim")

    def _read(self, runner: asyncio.Runner) -> str | None:
        """A line that ends in a backslash goes on in the next."""
        lines: list[str] = []
        while True:
            prompt = "  " if lines else PROMPT
            try:
                line = input(prompt) if self._readline else runner.run(self._progress.read_line(prompt))
            except EOFError:
                return None
            except KeyboardInterrupt:
                say("\n/exit or Ctrl-D leaves.", "dim")
                return ""
            if line is None or not line.endswith("\\"):
                return line if line is None else "\n".join([*lines, line]).strip()
            lines.append(line[:-1])

    async def _greet(self) -> None:
        await self._team.connect()  # A missing key is reported before the person has typed anything.
        say(f"Chat {self._id} with {self._team.name}. /help lists the commands; Ctrl-C interrupts a turn.", "dim")
        with suppress(RunNotFound):
            async for event in self._team.events(self._id):
                if event.type == "run_started" or event.type == "run_continued":
                    said = (event.goal or "") if event.type == "run_started" else event.message
                    self._turns.append(event.seq - 1)
                    say(PROMPT + said, "bold")
                    if self._readline:
                        self._readline.add_history(safe(said))
                elif event.type == "task_completed" and event.task_id == GOAL:
                    say(as_text(event.output))

    async def _take(self, line: str) -> None:
        if line.startswith("/") and line[1:].isalpha():
            await self._command(line.lower())
        elif line:
            await self._turn(self._note + line)

    async def _turn(self, text: str | None) -> None:
        order: dict[str, Any] = {"message": text, "retry_failed": text is None} if self._turns else {"goal": text}
        async with self._team.start(id=self._id, budget=self._budget, **order) as run:
            if text is not None:
                self._turns.append(run.resumed_at)
                self._undone, self._note = 0, ""
            following = asyncio.ensure_future(self._progress.follow(run.events(after=run.resumed_at)))
            with signals.interruptible() as scope:
                await asyncio.wait([following])
            if scope.cancel_called:
                await run.cancel()
            await following
            result = await run.result()
        self._report(result)

    def _report(self, result: RunResult) -> None:
        if result.status == "completed":
            output = driving.output_text(self._team, result)
            if output != self._progress.streamed:
                print(safe(output), flush=True)
        elif result.status == "cancelled":
            say("\nInterrupted.", "yellow")
        elif result.status == "waiting":
            for request in [each for each in result.waiting if each.kind in ("deferred", "signal")]:
                say(request_text(request))
            waiting = ", ".join(request.id for request in result.waiting) or "a timer"
            say(f"Waiting on {waiting}. /resume asks again.", "magenta")
        elif result.error:
            say(f"{result.error.code}: {result.error.message}", "red")
        stderr.print()

    async def _command(self, name: str) -> None:
        if name == "/help":
            for command, meaning in COMMANDS.items():
                terminal.show(f"{command:10}{meaning}")
        elif name not in COMMANDS:
            say(f"There is no {one_line(name)}. The nearest: {nearest(name, COMMANDS, 3)}.")
        elif not self._turns:
            say("Nothing has been said yet.")
        elif name == "/resume":
            await self._turn(None)
        elif name == "/undo":
            await self._undo()
        elif name == "/compact":
            await self._team.compact(self._id)
            say("The conversation will be summarised before the next turn.")
        else:
            result, audit = await self._team.get(self._id), await showing.audit_of(self._team, self._id)
            if name == "/tasks":
                showing.show_tasks(result)
            elif name == "/status":
                showing.show_status(result, audit)
            else:
                showing.show_costs(audit.usage_by_agent())
                terminal.show(f"In all: {usage_text(result.usage)}")

    async def _undo(self) -> None:
        while self._undone < len(self._turns):
            self._undone += 1
            report = await self._team.undo(self._id, after=self._turns[-self._undone])
            if files := [file for file in report.files if file.outcome != "unchanged"]:
                listing.show_undo(replace(report, files=files), preview=False, diffs=True)
                if undone := ", ".join(str(file.path) for file in files if file.outcome != "kept"):
                    self._note += f"(I have undone your changes to {undone}.)\n"
                return
        say("There is no change to a file left to undo.")
