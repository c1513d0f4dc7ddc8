"""Arguments and options that several commands share."""

import re
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from callboard.errors import ConfigurationError
from callboard.hosts.cli import logs

if TYPE_CHECKING:
    from callboard import Budget

DEFAULT_JOURNAL = ".callboard/journal.db"
SETTLED = "It was done."
"""The result of a call in doubt, if the person who settles it gives none."""

RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, as `callboard runs` lists it.")]
Journal = Annotated[
    str | None,
    typer.Option(envvar="CALLBOARD_JOURNAL", help=f"A file or a postgresql:// URL. By default {DEFAULT_JOURNAL}."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")]
Log = Annotated[
    Literal["console", "json"] | None,
    typer.Option(envvar="CALLBOARD_LOG", callback=logs.configure, help="Log events to stderr in place of progress."),
]
WorkflowName = Annotated[
    str | None, typer.Option("--workflow", help="One of the team's workflows, in place of a goal.")
]
WorkflowInput = Annotated[
    str | None, typer.Option("--input", metavar="JSON", help="The workflow's arguments, by name.")
]
Tui = Annotated[bool, typer.Option("--tui", help="Show the run full-screen, as `callboard watch` does.")]
Limits = Annotated[
    list[str] | None,
    typer.Option(
        "--budget",
        metavar="NAME=N",
        help="usd, tokens, turns, tool_calls, tool_failures, seconds or account. Repeatable.",
    ),
]


def budget_of(items: list[str] | None) -> "Budget | None":
    from callboard import Budget

    limits = {}
    for item in (part for given in items or () for part in re.split(r",\s*(?=[A-Za-z])", given)):
        name, found, value = (part.strip().lower() for part in item.partition("="))
        if not found:
            raise ConfigurationError(f"--budget takes NAME=N, as in usd=2 or turns=50; got '{item}'.")
        number = None if value == "none" else value.removeprefix("$")
        limits[name.replace("-", "_")] = item.partition("=")[2].strip() if name == "account" else number
    return Budget(**limits) if limits else None  # type: ignore[arg-type]


def price_of(text: str) -> dict[str, float]:
    numbers = [part.strip().removeprefix("$") for part in text.split(",")]
    if not 2 <= len(numbers) <= 4 or not all(re.fullmatch(r"\d*\.?\d+", number) for number in numbers):
        raise ConfigurationError(f"--price takes IN,OUT[,CACHE_READ[,CACHE_WRITE]], as in 3,15; got '{text}'.")
    return dict(zip(("input", "output", "cache_read", "cache_write"), map(float, numbers), strict=False))
