"""The options that say how a command makes its team."""

import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Annotated, Any, Literal

from typer import Option

Command = Callable[..., None]
Mode = Literal["ask", "assisted", "auto", "full"]
OF_ONE_MODEL = ("base_url", "price", "reasoning", "max_tokens", "context_window", "small_model")
MODEL = ("model", "temperature", *OF_ONE_MODEL)
POLICY = ("mode", "network", "allow")
TOOLS = ("mcp", "scripts", "solo", "skills", "worktrees")


@dataclass(frozen=True)
class Launch:
    """It is journaled, so that `callboard resume RUN` can make the same team again: its fields are a stored format."""

    spec: str | None = None
    """`app:team`, or None for the ready-made team."""
    model: Annotated[
        str | None,
        Option("--model", "-m", help="provider:name, for agents that name none. By default CALLBOARD_MODEL."),
    ] = None
    base_url: Annotated[str | None, Option(help="The address of the model's server.")] = None
    temperature: Annotated[float | None, Option(min=0, help="For the model. Lower is less random.")] = None
    price: Annotated[
        str | None,
        Option(metavar="IN,OUT", help="Dollars for a million tokens. Cache reads and writes may follow."),
    ] = None
    reasoning: Annotated[
        str | None, Option(metavar="EFFORT", help="none, minimal, low, medium, high, xhigh, max or a number of tokens.")
    ] = None
    max_tokens: Annotated[int | None, Option(min=1, help="The most output for one call, reasoning included.")] = None
    context_window: Annotated[int | None, Option(min=1, help="The size of the model's context, in tokens.")] = None
    small_model: Annotated[
        bool | None,
        Option("--small-model/--no-small-model", help="The help that small models need. By default on for ollama."),
    ] = None
    mode: Annotated[Mode | None, Option(help="What may run without asking. By default assisted.")] = None
    network: Annotated[Literal["ask", "allow", "deny"] | None, Option(help="Whether tools may use the network.")] = None
    allow: Annotated[
        list[str] | None, Option(metavar="COMMAND", help="A command that bash may run without asking. Repeatable.")
    ] = None
    mcp: Annotated[str | None, Option(metavar="FILE", help="An mcpServers JSON file.")] = None
    scripts: Annotated[
        list[str] | None,
        Option("--tools", metavar="PATH", help="A Python file or folder of tools, for the ready-made team."),
    ] = None
    solo: Annotated[bool, Option("--solo", help="One agent in place of the ready-made team.")] = False
    skills: Annotated[
        list[str] | None, Option(metavar="FOLDER", help="A folder of skills, for the ready-made team. Repeatable.")
    ] = None
    worktrees: Annotated[
        bool, Option("--worktrees", help="Each task of the builder, or of a --solo lead, gets a git worktree.")
    ] = False
    folder: str = field(default_factory=os.getcwd)
    proof: str | None = None
    """A signature of the other fields, which shows that this account chose them."""

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not getattr(Launch, name, None)}

    def without_model_settings(self) -> "Launch":
        """For a replay: a setting would make the model's client, which needs a key."""
        unset: dict[str, Any] = dict.fromkeys(("temperature", *OF_ONE_MODEL))
        return replace(self, **unset)

    def over(self, earlier: "Launch") -> "Launch":
        """The earlier choices, but for those made now. Another model gets none of the earlier one's own settings."""
        if self.model not in (None, earlier.model):
            unset: dict[str, Any] = dict.fromkeys(OF_ONE_MODEL)
            earlier = replace(earlier, **unset)
        return replace(earlier, **self.given())


def takes(*names: str) -> Callable[[Command], Command]:
    """Give a command these fields as options. It gets them together, in its parameter `launch`."""
    fields = inspect.signature(Launch).parameters

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gather(**given: Any) -> None:
            command(launch=Launch(**{name: given.pop(name) for name in names}), **given)

        parameters = [
            each.replace(kind=each.KEYWORD_ONLY)
            for own in inspect.signature(command).parameters.values()
            for each in ([fields[name] for name in names] if own.name == "launch" else [own])
        ]
        vars(gather)["__signature__"] = inspect.Signature(parameters)
        return gather

    return decorate
