"""Arguments and options that several commands share."""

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


RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, as `callboard runs` lists it.")]
Journal = Annotated[
    str | None,
    typer.Option(envvar="CALLBOARD_JOURNAL", help=f"A file or a postgresql:// URL. By default {DEFAULT_JOURNAL}."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")]
Model = Annotated[
    str | None,
    typer.Option("--model", "-m", help="provider:name, for agents that name none. By default CALLBOARD_MODEL."),
]
BaseUrl = Annotated[str | None, typer.Option(help="The address of the model's server.")]
PolicyMode = Annotated[Mode | None, typer.Option("--mode", help="What may run without asking. By default assisted.")]
PolicyNetwork = Annotated[Network | None, typer.Option("--network", help="Whether tools may use the network.")]
Allow = Annotated[
    list[str] | None, typer.Option(metavar="COMMAND", help="A command that bash may run without asking. Repeatable.")
]
Mcp = Annotated[str | None, typer.Option(metavar="FILE", help="An mcpServers JSON file, for the ready-made team.")]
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
