"""`callboard chat`: one run, of which every turn after the first is a follow-up."""

import asyncio
import re
import secrets
from contextlib import suppress
from dataclasses import replace
from typing import Any

from callboard import AgentTeam, Budget, CallboardError, Run, RunConflict, RunNotFound, RunResult
from callboard.api.audit import FOR_PEOPLE, GOAL
from callboard.hosts.cli import driving, journals, listing, showing, signals, terminal
from callboard.hosts.cli.chat_view import ChatView
from callboard.hosts.cli.keyboard import Key
from callboard.hosts.cli.lines import request_text, usage_text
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
AFTER_THE_TURN = ("/undo", "/resume", "/exit", "/quit")
PROMPT = "> "


class Chat:
    def __init__(self, team: AgentTeam, run_id: str | None, budget: Budget | None) -> None:
        self._progress = ChatView(COMMANDS)
        self._team = team.replace(approver=team.options["approver"] or self._progress.ask)
        self._id, self._budget = run_id or f"chat-{secrets.token_hex(3)}", budget
        self._turns: list[int] = []
        """The `seq` before each turn."""
        self._undone = 0
        self._note = ""
        self._later: list[str] = []
        """What was typed during a turn, and is to be taken after it."""

    def converse(self) -> None:
        with asyncio.Runner() as runner:
            runner.run(self._team.__aenter__())
            try:
                runner.run(self._greet())
                while True:
                    try:
                        line = self._later.pop(0) if self._later else runner.run(self._read())
                        if line is None or line.lower() in ("/exit", "/quit"):
                            break
                        runner.run(self._take(line))
                    except CallboardError as error:
                        say(f"Error: {error}", "red")
                    except KeyboardInterrupt:
                        say("\n/exit or Ctrl-D leaves.", "dim")
            finally:
                runner.run(self._team.__aexit__())
        if self._turns:
            spec = filter(None, [self._team.launch.get("spec")])
            say(f"\nTo go on: {journals.command(self._team, 'chat', *spec, '--id', self._id)}", "dim")

    async def _read(self) -> str | None:
        """None at the end of input. On a pipe, a line that ends in a backslash goes on in the next."""
        if keyboard := self._progress.keyboard:
            typed = await keyboard.read(PROMPT)
            if typed is Key.INTERRUPT:
                say("/exit or Ctrl-D leaves.", "dim")
            return typed if isinstance(typed, str) else None if typed is Key.END else ""
        lines: list[str] = []
        while (line := await self._progress.read_line("  " if lines else PROMPT)) is not None and line.endswith("\\"):
            lines.append(line[:-1])
        return line if line is None else "\n".join([*lines, line]).strip()

    async def _greet(self) -> None:
        await self._team.connect()  # A missing key is reported before the person has typed anything.
        say(f"Chat {self._id} with {self._team.name}. /help lists the commands; Ctrl-C interrupts a turn.", "dim")
        with suppress(RunNotFound):
            async for event in self._team.events(self._id):
                if event.type == "run_started" or event.type == "run_continued":
                    said = (event.goal or "") if event.type == "run_started" else event.message
                    self._turns.append(event.seq - 1)
                    say(PROMPT + said, "bold")
                    if self._progress.keyboard:
                        self._progress.keyboard.remember(safe(said))
                elif event.type == "task_completed" and event.task_id == GOAL:
                    say(as_text(event.output))

    async def _take(self, line: str) -> None:
        if _is_command(line):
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
            with self._progress.during_turn():
                listening = asyncio.ensure_future(self._listen(run))
                try:
                    with signals.interruptible() as scope:
                        await asyncio.wait([following])
                    if scope.cancel_called:
                        await run.cancel()
                    await following
                    self._progress.stop_listening()
                    await listening
                finally:
                    self._progress.stop_listening()
                    listening.cancel()
            result = await run.result()
        self._report(result)

    async def _listen(self, run: Run) -> None:
        """What is typed during a turn steers it."""
        while (typed := await self._progress.read_aside(PROMPT)) is not None:
            if typed is Key.INTERRUPT:
                await run.cancel()
            elif not (isinstance(typed, str) and typed):
                continue
            elif _is_command(typed):
                if typed.lower() in AFTER_THE_TURN:
                    self._later.append(typed)
                    say(f"{typed} waits for the end of the turn. Ctrl-C ends that now.", "dim")
                else:
                    await self._command(typed.lower())
            else:
                try:
                    await run.send(typed)
                except RunConflict:  # The turn has just ended.
                    self._later.append(typed)
                except CallboardError as error:
                    say(f"Not sent: {error}", "red")

    def _report(self, result: RunResult) -> None:
        if result.status == "completed":
            output = driving.output_text(self._team, result)
            if output != self._progress.streamed:
                print(safe(output), flush=True)
        elif result.status == "cancelled":
            say("\nInterrupted.", "yellow")
        elif result.status == "waiting":
            for request in result.waiting:
                if request.kind not in FOR_PEOPLE:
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
        elif name.split()[0] in COMMANDS and name not in COMMANDS:
            say(f"{name.split()[0]} takes nothing after it.")
        elif name not in COMMANDS:
            say(f"There is no {one_line(name)}. The nearest: {nearest(name.split()[0], COMMANDS, 3)}.")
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


def _is_command(line: str) -> bool:
    """A message may start with a path, such as /etc/hosts, or with a comment in code."""
    return bool(re.match(r"/[\w?-]*(?:\s|$)", line))
