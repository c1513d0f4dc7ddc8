"""Input that is piped to a command."""

import os
import select
import stat
import sys

from callboard.errors import ConfigurationError
from callboard.hosts.cli.terminal import say
from callboard.toolkit.encoding import encoding_of, text_of

LARGEST = 4 * 1024 * 1024
PATIENCE = 3
"""Seconds for which a command that has a goal waits for a silent pipe. Many programs leave one open for no purpose."""


def with_piped_input(goal: str | None) -> str | None:
    """The goal and then the input, or the input alone. With the goal "-", or none, it waits for as long as it takes."""
    waits, goal = goal in (None, "-"), None if goal == "-" else goal
    if sys.stdin is None or not (stat.S_ISFIFO(mode := os.fstat(0).st_mode) or stat.S_ISREG(mode)):
        return goal
    if not waits and sys.platform != "win32" and not select.select([0], [], [], PATIENCE)[0]:
        say(f"Nothing was piped in within {PATIENCE} s, so the goal goes alone. To wait, pipe the goal in too.", "dim")
        return goal
    data = sys.stdin.buffer.read(LARGEST + 1)
    if len(data) > LARGEST or encoding_of(data) is None:
        raise ConfigurationError(
            f"Piped input is text of up to {LARGEST >> 20} MiB. Save it, and name the file instead."
        )
    text = text_of(data).removeprefix("\ufeff").replace("\r\n", "\n").rstrip()
    return "\n\n".join(filter(None, [goal, text])) or goal
