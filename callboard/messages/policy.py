"""What a team may do without asking."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from callboard.errors import ConfigurationError


@dataclass(frozen=True)
class Rule:
    """Matches a call when every field that is set matches.

    `tool`, `path` and `host` are globs. `command` is an argv prefix, such as "git status".
    """

    tool: str | None = None
    path: str | None = None
    command: str | None = None
    host: str | None = None

    def __post_init__(self) -> None:
        given = [value for value in vars(self).values() if value is not None]
        if not given or not all(isinstance(value, str) and value.strip() for value in given):
            raise ConfigurationError("A Rule needs a tool, path, command or host, each as text.")

    def __str__(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in vars(self).items() if value)


@dataclass(frozen=True)
class Policy:
    mode: Literal["ask", "assisted", "full"] = "assisted"
    network: Literal["ask", "allow", "deny"] | None = None
    """By default `ask`, or `allow` in `full` mode."""
    workspace_only: bool = True
    allow: Sequence[Rule] = ()
    deny: Sequence[Rule] = ()
    unattended: Literal["wait", "deny"] = "wait"

    def __post_init__(self) -> None:
        if self.network is None:
            object.__setattr__(self, "network", "allow" if self.mode == "full" else "ask")
        choices = {
            "mode": ("ask", "assisted", "full"),
            "network": ("ask", "allow", "deny"),
            "unattended": ("wait", "deny"),
        }
        for name, allowed in choices.items():
            if (value := getattr(self, name)) not in allowed:
                raise ConfigurationError(f"Policy {name} is one of {', '.join(allowed)}; got {value!r}.")
        for rules in (self.allow, self.deny):
            if not isinstance(rules, Sequence) or not all(isinstance(rule, Rule) for rule in rules):
                raise ConfigurationError('Policy allow and deny are lists of rules, like [Rule(tool="bash")].')
