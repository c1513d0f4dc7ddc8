"""The command line. A command's module holds its options alone and imports the rest when it runs."""

import os
import sys


def main() -> None:
    from callboard.errors import CallboardError, JournalError
    from callboard.hosts.cli.app import app

    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        try:
            app(prog_name="callboard")
        finally:
            sys.stdout.flush()
    except CallboardError as error:
        from callboard.hosts.cli.terminal import say

        say(f"Error: {error}", "red")
        sys.exit(1 if isinstance(error, JournalError) and not error.misuse else 2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
