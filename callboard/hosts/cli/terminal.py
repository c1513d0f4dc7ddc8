"""Writing to a terminal. Text from users, models and tools is never taken for escape sequences or markup."""

import json
import os
import re
import sys
from typing import Any

import typer
from rich.console import Console
from rich.text import Text

from callboard.hosts.cli import logs

UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff\ud800-\udfff]"
)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


stdout = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
stderr = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def safe(text: str) -> str:
    """With control characters spelled out."""
    return UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, most: int = 100) -> str:
    line = safe(" ".join(text[: most * 4].split()))
    return line if len(line) <= most else line[: most - 1] + "…"


def diff_text(diff: str) -> Text:
    colours = {"+": "green", "-": "red", "@": "cyan"}
    lines = safe(diff).rstrip("\n").split("\n")
    return Text("\n").join(
        Text(line, "bold" if line[:3] in ("+++", "---") else colours.get(line[:1], "")) for line in lines
    )


def say(text: str | Text, style: str = "") -> None:
    """Progress and advice, on stderr. Red is for errors."""
    if logs.style == "json":
        logs.note(str(text), error=style == "red")
    else:
        stderr.print(text if isinstance(text, Text) else Text(safe(text), style))


def show(text: str) -> None:
    """A result, on stdout."""
    print(safe(text))


def show_json(value: Any) -> None:
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(value, bytes_mode="base64")))


def has_screen() -> bool:
    return is_interactive() and sys.stdout.isatty()


def is_interactive() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def take_typed_ahead() -> str:
    """Empty the terminal's input, so that nothing typed so far can answer a question. Returns its whole lines."""
    if sys.platform == "win32":
        import msvcrt

        return "".join(msvcrt.getwch() for _ in iter(msvcrt.kbhit, False))
    import select
    import termios

    typed = b""
    while select.select([0], [], [], 0)[0] and (more := os.read(0, 65536)):
        typed += more
    termios.tcflush(0, termios.TCIFLUSH)
    return typed.decode(errors="replace")


def confirm(question: str) -> None:
    """Ask the person at the terminal, and end the command unless they agree."""
    take_typed_ahead()
    typer.confirm(question, abort=True, err=True)
