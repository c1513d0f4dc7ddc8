"""A run's events on stderr as they happen, and its questions asked in line."""

import asyncio
import getpass
import os
import re
import sys
from collections import defaultdict
from collections.abc import AsyncIterable
from contextlib import suppress

import anyio
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from callboard import threads
from callboard.hosts.cli import logs
from callboard.hosts.cli.lines import line_for, request_text, rules_text, typed_value
from callboard.hosts.cli.options import SETTLED
from callboard.hosts.cli.terminal import one_line, say, stderr, take_typed_ahead
from callboard.messages.events import AgentEvent
from callboard.messages.tasks import Decision, Request

CHOICES = {
    "approval": "Allow? [y]es, [n]o and a reason, [e]dit and JSON arguments, [l]ater: ",
    "question": "Your answer, or nothing for later: ",
    "plan": "Approve? [y]es, [n]o and feedback, [l]ater: ",
    "in_doubt": "[r]un it again, it is [d]one and its result, [n]o leave it, [l]ater: ",
}
AND_TEXT = r"(?:[\s,:]+(?P<text>.*))?"
ANSWERS = {
    "approval": {"approve": "y|yes", "deny": f"(?:n|no){AND_TEXT}"},
    "in_doubt": {"approve": "r|run", "settle": f"(?:d|done){AND_TEXT}", "deny": f"(?:n|no){AND_TEXT}"},
}
"""An answer that lets something run is one word alone: "yes, but keep the logo" is not a yes."""


class Progress:
    def __init__(self, quiet: bool = False) -> None:
        self._quiet = quiet or bool(logs.style)
        self._doing: dict[str, tuple[str, str]] = {}
        self._spinner = Spinner("dots")
        self._live = Live(console=stderr, transient=True, refresh_per_second=8, get_renderable=self._status)
        self._held: list[Text] | None = None
        self._typed: asyncio.Future[bytes] | None = None
        self._unread = b""
        self._following = self.asking = False
        self._tasks_of: dict[str, set[str]] = defaultdict(set)
        """By agent, its tasks that are under way."""
        self._busy: set[str] = set()
        """The agents that have had several at once."""
        self._closed: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        """By request, whether it needs no answer any more."""
        self._animate = stderr.is_terminal and not self._quiet

    def begin(self, run_id: str) -> None:
        if not self._quiet:
            say(f"Run {run_id}", "bold")

    async def follow(self, events: AsyncIterable[AgentEvent]) -> None:
        try:
            self._following = True
            self._resume_status()
            async for event in events:
                self.show(event)
        finally:
            self._following = False
            self._doing.clear()
            self._live.stop()

    def show(self, event: AgentEvent) -> None:
        match event.type:
            case "model_call_started" | "delta_reset":
                self._doing[event.task_id] = event.agent, ""
            case "text_delta" | "thinking_delta":
                self._doing[event.task_id] = (
                    event.agent,
                    (self._doing.get(event.task_id, ("", ""))[1] + event.text)[-200:],
                )
            case "tool_call_started":
                self._doing[event.task_id] = event.agent, event.tool
            case "task_waiting" | "task_released" | "task_completed" | "task_failed" | "task_cancelled":
                self._doing.pop(event.task_id, None)
            case "request_decided":
                self._closed[f"{event.run_id} {event.request_id}"].set()
        if event.type == "task_started":
            self._tasks_of[event.agent].add(event.task_id)
            self._busy |= {event.agent} if len(self._tasks_of[event.agent]) > 1 else set()
        elif event.type in ("task_completed", "task_failed", "task_cancelled"):
            self._tasks_of[event.agent].discard(event.task_id)
        line = None if self._quiet else line_for(event, names_task=event.agent in self._busy)
        if line and (self._held is None or event.type != "request_opened"):
            self.write(line)

    def write(self, text: Text) -> None:
        if self._held is None:
            stderr.print(text)
        else:
            self._held.append(text)

    async def ask(self, request: Request) -> Decision | None:
        """An approver. Its question goes away if someone decides the request elsewhere."""
        asking = asyncio.ensure_future(self._ask(request))
        closed = asyncio.ensure_future(self._closed[f"{request.run_id} {request.id}"].wait())
        try:
            await asyncio.wait([asking, closed], return_when=asyncio.FIRST_COMPLETED)
        finally:
            closed.cancel()
            if was_open := asking.cancel():
                await asyncio.wait([asking])
        return None if was_open else asking.result()

    async def _ask(self, request: Request) -> Decision | None:
        """Progress is held back while it asks, so that nothing scrolls the question away."""
        await asyncio.sleep(0.05)  # The lines that lead up to the question come first.
        self._live.stop()
        self._held, self.asking = self._held or [], True
        try:
            stderr.print(Text("\n") + request_text(request))
            if early := self._drop_typed_ahead():
                say(f"Typed before the question, so not taken as an answer: {one_line(early, 500)}", "yellow")
            if request.rules:
                say(f"  [a]lways allows for this run: {rules_text(request)}", "dim")
            while (typed := await self.read_line(CHOICES[request.kind])) is not None:
                if request.rules and re.fullmatch(r"a|always", typed, re.IGNORECASE):
                    return decision("approve", always=True)
                if request.kind == "question":
                    return decision("answer", value=typed_value(typed, request)) if typed else None
                edit = re.fullmatch(r"(?i:e|edit)\s+(\{.*)", typed) if request.kind == "approval" else None
                if edit and isinstance(edited := typed_value(edit[1]), dict):
                    return decision("approve", arguments=request.arguments | edited)
                if re.fullmatch(r"l|later", typed, re.IGNORECASE):
                    return None
                for verdict, answer in ANSWERS["in_doubt" if request.kind == "in_doubt" else "approval"].items():
                    if found := re.fullmatch(answer, typed, re.IGNORECASE):
                        return decision(verdict, found.groupdict().get("text") or "")
            return None
        finally:
            held, self._held, self.asking = self._held, None, False
            for line in held or ():
                stderr.print(line)
            self._resume_status()

    async def read_line(self, prompt: str) -> str | None:
        """None at the end of input."""
        stderr.print(Text(prompt, "bold magenta"), end="")
        try:
            while b"\n" not in self._unread and (typed := await self._read()):
                self._unread += typed
        except asyncio.CancelledError:
            stderr.print()
            raise
        line, end, self._unread = self._unread.partition(b"\n")
        if not os.isatty(0):
            stderr.print()
        return line.decode(errors="replace").strip() if line or end else None

    def _drop_typed_ahead(self) -> str:
        """A person cannot have answered a question that was not on the screen. A script on a pipe can."""
        if not os.isatty(0):
            return ""
        early, self._unread = self._unread.decode(errors="replace"), b""
        return (early + take_typed_ahead()).strip()

    async def _read(self) -> bytes:
        if sys.platform != "win32" and os.isatty(0):
            await anyio.wait_readable(0)
            return os.read(0, 65536)
        # Not `input`: a thread that holds the lock of sys.stdin would abort the interpreter's exit.
        # A read that a cancel left behind serves the next question.
        self._typed = self._typed or asyncio.ensure_future(threads.call(os.read, 0, 65536))
        typed = await asyncio.shield(self._typed)
        self._typed = None
        return typed

    def _resume_status(self) -> None:
        if self._animate and self._following and self._held is None:
            self._live.start()

    def _status(self) -> Spinner:
        doing = list(self._doing.values())
        agents = ", ".join(dict.fromkeys(agent for agent, _ in doing))
        said = " ".join(doing[-1][1].split())[-max(10, stderr.width - len(agents) - 8) :] if doing else ""
        self._spinner.update(text=Text(one_line(f"{agents}  {said}", max(10, stderr.width - 4)), "dim"))
        return self._spinner


def decision(verdict: str, text: str = "", **more: object) -> Decision:
    """One that the person at this machine made."""
    text = text or SETTLED * (verdict == "settle")
    return Decision.model_validate({"verdict": verdict, "text": text, "by": user_name(), **more})


def user_name() -> str | None:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return None
