"""Typing in a chat on a terminal: line editing, history, and a paste as one message."""

import asyncio
import io
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from enum import Enum
from typing import Any


class Key(Enum):
    INTERRUPT = "Ctrl-C"
    END = "Ctrl-D"


class _Interrupt(Exception):
    """A `KeyboardInterrupt` inside a task would stop the whole event loop."""


class _WholeLines(io.TextIOBase):
    """A stream that any thread may write, and that passes its lines on in the event loop."""

    encoding = "utf-8"

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show, self._rest = show, ""
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()

    def isatty(self) -> bool:
        return True

    def write(self, text: str) -> int:
        if threading.get_ident() != self._thread:
            self._loop.call_soon_threadsafe(self.write, text)
            return len(text)
        lines, end, self._rest = (self._rest + text).rpartition("\n")
        if end:
            self._show(lines + end)
        return len(text)


class Keyboard:
    def __init__(self, commands: Iterable[str], status: Callable[[], str]) -> None:
        from prompt_toolkit import PromptSession
        from prompt_toolkit.completion import WordCompleter
        from prompt_toolkit.key_binding import KeyBindings
        from prompt_toolkit.renderer import CPR_Support

        keys = KeyBindings()
        keys.add("enter")(self._on_enter)
        keys.add("c-j")(self._on_enter)
        keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
        self._session: PromptSession[str] = PromptSession(
            multiline=True,
            key_bindings=keys,
            completer=WordCompleter(list(commands), sentence=True),
            complete_while_typing=False,
            reserve_space_for_menu=0,
            prompt_continuation="  ",
            interrupt_exception=_Interrupt,
            refresh_interval=0.25,
        )
        # Nothing here needs the cursor's position, and a terminal's late reply would land in the next prompt.
        self._session.app.renderer.cpr_support = CPR_Support.NOT_SUPPORTED
        self._status = status
        self._draft = ""
        self._entered: str | None = None
        """A line whose read was cancelled just after its Enter."""
        self._in_use = asyncio.Lock()

    @contextmanager
    def output_above(self) -> Iterator[None]:
        """Whatever is printed appears above the prompt. The library's own way would delay it, and reorder it."""
        app, screen = self._session.app, sys.stdout

        def show(text: str) -> None:
            if app.is_running:
                app.renderer.erase()
                app.invalidate()
            screen.write(text)
            screen.flush()

        lines: Any = _WholeLines(show)
        with redirect_stdout(lines), redirect_stderr(lines):
            yield

    def remember(self, text: str) -> None:
        self._session.history.append_string(text)

    async def read(self, prompt: str) -> str | Key:
        """A read that is cancelled leaves no trace on the screen, and what was typed so far waits for the next."""

        def message() -> str:
            status = "" if self._session.app.is_done else self._status()
            return f"{status}\n{prompt}" if status else prompt

        return await self._prompt(message, keeps_draft=True)

    async def answer(self, prompt: str) -> str | Key:
        """It starts empty, whatever was being typed when the question came."""
        return await self._prompt(lambda: prompt, keeps_draft=False)

    def drop_typed_ahead(self) -> None:
        from prompt_toolkit.input.typeahead import clear_typeahead

        clear_typeahead(self._session.app.input)

    async def _prompt(self, message: Callable[[], str], keeps_draft: bool) -> str | Key:
        async with self._in_use:
            if keeps_draft and (entered := self._entered) is not None:
                self._entered = None
                return entered
            session, draft = self._session, self._draft if keeps_draft else ""
            session.app.erase_when_done = True
            try:
                typed: str | Key = (await session.prompt_async(message, default=draft, handle_sigint=False)).strip()
            except _Interrupt:
                typed = Key.INTERRUPT
            except EOFError:
                typed = Key.END
            except asyncio.CancelledError:
                if keeps_draft and session.app.erase_when_done:
                    self._draft = session.default_buffer.text
                elif keeps_draft:
                    self._draft, self._entered = "", session.default_buffer.text.strip()
                raise
            self._draft = "" if keeps_draft else self._draft
            return typed

    def _on_enter(self, event: Any) -> None:
        buffer = event.current_buffer
        if buffer.document.text_before_cursor.endswith("\\"):
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        elif any(press.key != "<cursor-position-response>" for press in event.key_processor.input_queue):
            buffer.insert_text("\n")  # More came with it, so it is a paste on a terminal that does not mark one.
        else:
            event.app.erase_when_done = False
            buffer.validate_and_handle()
