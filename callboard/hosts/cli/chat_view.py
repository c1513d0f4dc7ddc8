"""What a chat shows of a turn: the lead's words as they come, each edit as a diff, and each command's output."""

import asyncio
import os
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext

from rich.text import Text

from callboard import AgentEvent, Decision, Request
from callboard.api.audit import GOAL
from callboard.hosts.cli import terminal
from callboard.hosts.cli.keyboard import Key, Keyboard
from callboard.hosts.cli.progress import Progress
from callboard.hosts.cli.terminal import diff_text, one_line, safe

MOST_LINES = 40
"""Of one diff. Of a command's output, half as many are shown."""


class ChatView(Progress):
    """On a terminal the prompt stays below the output during a turn, so that the person can steer it."""

    def __init__(self, commands: Iterable[str]) -> None:
        super().__init__()
        self.keyboard = Keyboard(commands, self._status_line) if terminal.has_screen() else None
        self.streamed = ""
        """The lead's latest reply, as far as it was shown."""
        self._unfinished = ""
        self._previews: dict[str, str] = {}
        self._animate = self._animate and self.keyboard is None
        self._aside: asyncio.Future[str | Key] | None = None
        self._is_listening = False
        self._is_free = asyncio.Event()
        self._is_free.set()

    def show(self, event: AgentEvent) -> None:
        if event.task_id == GOAL and event.type == "text_delta" and sys.stdout.isatty() and not self.asking:
            self.streamed += event.text
            # A line is printed once it is whole. Until then it stands above the prompt.
            *lines, self._unfinished = (self._unfinished + event.text).split("\n")
            for line in lines:
                print(safe(line), flush=True)
        elif event.task_id == GOAL and event.type != "thinking_delta":
            self._end_line()
            if event.type in ("model_call_started", "delta_reset"):
                self.streamed = ""
            if event.type in ("task_started", "task_completed", "task_cancelled", "task_failed"):
                return  # The end of the turn says as much.
        if event.type != "mail_sent":
            super().show(event)
        if event.type == "tool_call_started" and event.tool in ("edit", "write") and event.prepared:
            # A person who approved it has seen the diff.
            self._previews[event.call_id] = "" if event.allowed_by.startswith("approved") else event.prepared.preview
        elif event.type == "tool_call_finished":
            diff = self._previews.pop(event.call_id, "")
            if event.status == "completed" and diff:
                self.write(diff_text(_shortened(diff, MOST_LINES, 0)))
            elif event.status == "completed" and event.tool in ("bash", "git_commit"):
                self.write(Text(safe(_shortened(event.text, MOST_LINES // 8, MOST_LINES * 3 // 8)), "dim"))

    @contextmanager
    def during_turn(self) -> Iterator[None]:
        self._is_listening = self.keyboard is not None
        with self.keyboard.output_above() if self.keyboard else nullcontext():
            try:
                yield
            finally:
                self._end_line()

    async def read_aside(self, prompt: str) -> str | Key | None:
        """What is typed while no question is on the screen. None once the turn is over."""
        while self.keyboard and await self._is_free.wait() and self._is_listening:
            if not self._is_free.is_set():
                continue  # The next question has come already.
            self._aside = aside = asyncio.ensure_future(self.keyboard.read(prompt))
            await asyncio.wait([aside])
            if not aside.cancelled():
                return aside.result()
        return None

    def stop_listening(self) -> None:
        self._is_listening = False
        if self._aside:
            self._aside.cancel()

    async def _ask(self, request: Request) -> Decision | None:
        self._is_free.clear()
        try:
            if self._aside and self._aside.cancel():
                await asyncio.wait([self._aside])
            self._end_line()
            return await super()._ask(request)
        finally:
            self._is_free.set()

    async def read_line(self, prompt: str) -> str | None:
        if self.keyboard is None:
            return await super().read_line(prompt)
        self.keyboard.drop_typed_ahead()
        if (typed := await self.keyboard.answer(prompt)) is Key.INTERRUPT:
            signal.raise_signal(signal.SIGINT)
            await asyncio.Future()  # The turn is being cancelled, and this question with it.
        return typed if isinstance(typed, str) else None

    def _end_line(self) -> None:
        if self._unfinished:
            print(safe(self._unfinished), flush=True)
            self._unfinished = ""

    def _status_line(self) -> str:
        if self._unfinished or not self._doing:
            return safe(self._unfinished)
        doing = (f"{agent} {what if what.isidentifier() else ''}".strip() for agent, what in self._doing.values())
        return one_line(
            f"[{', '.join(doing)}] Type to steer, Ctrl-C to interrupt", os.get_terminal_size().columns or 80
        )


def _shortened(text: str, first: int, last: int) -> str:
    lines = [line if len(line) <= 300 else f"{line[:300]}…" for line in text.rstrip("\n").split("\n")]
    if (left_out := len(lines) - first - last) > 1:
        lines[first : len(lines) - last] = [f"[{left_out:,} more lines]"]
    return "\n".join(lines)
