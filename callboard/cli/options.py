"""Arguments and options that several commands share."""

import os
from enum import StrEnum
from typing import Annotated

import typer

DEFAULT_JOURNAL = ".callboard/journal.db"


class Mode(StrEnum):
    ask = "ask"
    assisted = "assisted"
    full = "full"


class Network(StrEnum):
    ask = "ask"
    allow = "allow"
    deny = "deny"


class LogStyle(StrEnum):
    console = "console"
    json = "json"


def _export_log(style: LogStyle | None) -> LogStyle | None:
    """`logs.logged` reads it from the environment, which a pool's workers inherit."""
    if style:
        os.environ["CALLBOARD_LOG"] = style
    return style


RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, as `callboard runs` lists it.")]
Journal = Annotated[
    str | None,
    typer.Option(
        envvar="CALLBOARD_JOURNAL",
        help=f"A file or a postgresql:// URL. By default {DEFAULT_JOURNAL}.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")]
Log = Annotated[
    LogStyle | None,
    typer.Option(envvar="CALLBOARD_LOG", callback=_export_log, help="Log events to stderr in place of progress."),
]
Tui = Annotated[bool, typer.Option("--tui", help="Show the run full-screen, as `callboard watch` does.")]
Model = Annotated[
    str | None,
    typer.Option("--model", "-m", help="provider:name, for agents that name none. By default CALLBOARD_MODEL."),
]
Temperature = Annotated[float | None, typer.Option(min=0, help="For --model. Small models do best at 0.")]
BaseUrl = Annotated[str | None, typer.Option(help="The address of the model's server.")]
PolicyMode = Annotated[Mode | None, typer.Option("--mode", help="What may run without asking. By default assisted.")]
PolicyNetwork = Annotated[Network | None, typer.Option("--network", help="Whether tools may use the network.")]
Allow = Annotated[
    list[str] | None, typer.Option(metavar="COMMAND", help="A command that bash may run without asking. Repeatable.")
]
Mcp = Annotated[str | None, typer.Option(metavar="FILE", help="An mcpServers JSON file.")]
Scripts = Annotated[
    list[str] | None,
    typer.Option("--tools", metavar="PATH", help="A Python file or folder of tools, for the ready-made team."),
]
Solo = Annotated[bool, typer.Option("--solo", help="One agent in place of the ready-made team.")]
Limits = Annotated[
    list[str] | None,
    typer.Option(
        "--budget", metavar="NAME=N", help="usd, tokens, turns, tool_calls, tool_failures or seconds. Repeatable."
    ),
]
