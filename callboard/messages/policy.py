"""What a team may do without asking."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from callboard.errors import ConfigurationError

SHELL_SYNTAX = re.compile(r"[;&|<>()`$\n\r]")
MATCHES_NOTHING = (
    ("tool", r"[^\w*?!\[\]{}-]", 'A tool is given by its name or a glob, as in Rule(tool="bash", command="pytest").'),
    (
        "path",
        r"^!|^\s|\s$|\0|\*.*[|,]\s*\*",
        "A path is one glob, like *.{sql,csv}, with no ! and no spaces around it.",
    ),
    ("path", r"\*.*[{}]", "A brace in it is not closed."),
    ("host", r"[/@\s,|]|^[^:]*:[^:]*$", "A host has no scheme, port or path: write example.com or *.example.com."),
    ("command", SHELL_SYNTAX.pattern, "A command is the first words of one program. Write a rule for each program."),
)
"""A field, what it must not hold outside of braces and quotes, and what to write instead."""


class _Implied(str):
    """A setting that follows from the mode, and so changes when a copy of the policy gets another mode."""


@dataclass(frozen=True)
class Rule:
    """Matches a call when every field that is set matches.

    `tool`, `path` and `host` are globs. `command` is an argv prefix, such as "git status".
    An allow rule holds after a run has taken in untrusted content only if it has `when_untrusted`.
    """

    tool: str | None = None
    path: str | None = None
    command: str | None = None
    host: str | None = None
    when_untrusted: bool = False

    def __post_init__(self) -> None:
        given = [value for value in (self.tool, self.path, self.command, self.host) if value is not None]
        if not given or not all(isinstance(value, str) and value.strip() for value in given):
            raise ConfigurationError("A Rule needs a tool, path, command or host, each as text.")
        if not isinstance(self.when_untrusted, int):
            raise ConfigurationError(f"A Rule's when_untrusted is True or False; got {self.when_untrusted!r}.")
        for name, mistake, advice in MATCHES_NOTHING:
            enclosed = r"'[^']*'|\"[^\"]*\"" if name == "command" else r"\{(?:[^{}]|\{[^{}]*\})*\}"
            if re.search(mistake, re.sub(enclosed, "x", getattr(self, name) or "")):
                raise ConfigurationError(f"The rule ({self}) can match nothing. {advice}")

    def __str__(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in vars(self).items() if value)


@dataclass(frozen=True)
class Policy:
    """Decides from a tool's declared effects whether a call runs, waits for approval or is denied."""

    mode: Literal["ask", "assisted", "auto", "full"] = "assisted"
    network: Literal["ask", "allow", "deny"] | None = None
    """By default `ask`, or `allow` in `full` mode."""
    workspace_only: bool = True
    allow: Sequence[Rule] = ()
    deny: Sequence[Rule] = ()
    unattended: Literal["wait", "deny"] = "wait"
    ask: Sequence[Rule] = ()
    """Calls that need approval in every mode, whatever the allow rules say."""
    expire_after: float | None = None
    """Seconds after which an approval, a plan or an agent's question that no one has answered is denied."""
    untrusted: Literal["ask", "allow", "deny"] | None = None
    """For a call that sends, acts outside or cannot be undone, once the run has taken in untrusted content.

    By default `ask`, or `allow` in `full` mode.
    """
    untrusted_paths: Sequence[str] = ()
    """Globs for the files whose content is untrusted, such as a folder of mail. They match as in a deny rule."""

    def __post_init__(self) -> None:
        if self.network is None:
            object.__setattr__(self, "network", "allow" if self.mode == "full" else "ask")
        if self.untrusted is None or isinstance(self.untrusted, _Implied):
            object.__setattr__(self, "untrusted", _Implied("allow" if self.mode == "full" else "ask"))
        if not isinstance(self.workspace_only, int):
            raise ConfigurationError(f"Policy workspace_only is True or False; got {self.workspace_only!r}.")
        if isinstance(self.untrusted_paths, str) or not isinstance(self.untrusted_paths, Iterable):
            raise ConfigurationError('Policy untrusted_paths is a list of globs, like ["inbox"].')
        object.__setattr__(self, "untrusted_paths", tuple(Rule(path=path).path for path in self.untrusted_paths))
        choices = {
            "mode": ("ask", "assisted", "auto", "full"),
            "untrusted": ("ask", "allow", "deny"),
            "network": ("ask", "allow", "deny"),
            "unattended": ("wait", "deny"),
        }
        for name, allowed in choices.items():
            if (value := getattr(self, name)) not in allowed:
                raise ConfigurationError(f"Policy {name} is one of {', '.join(allowed)}; got {value!r}.")
        if not (self.expire_after is None or (isinstance(self.expire_after, int | float) and self.expire_after > 0)):
            raise ConfigurationError(
                f"Policy expire_after is a number of seconds above zero; got {self.expire_after!r}."
            )
        for name in ("allow", "deny", "ask"):
            rules = getattr(self, name)
            if not isinstance(rules, Sequence) or not all(isinstance(rule, Rule) for rule in rules):
                raise ConfigurationError('Policy allow, deny and ask are lists of rules, like [Rule(tool="bash")].')
            object.__setattr__(self, name, tuple(rules))
        if any(rule.when_untrusted for rule in (*self.deny, *self.ask)):
            raise ConfigurationError("when_untrusted is for allow rules. Deny and ask rules always hold.")
        for rule in self.allow:
            if re.search(r"^\S*\*|[ :]\*$", rule.command or ""):
                raise ConfigurationError(
                    f"The allow rule ({rule}) needs no star: it allows every command that starts with its words."
                )
