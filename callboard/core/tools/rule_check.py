"""Refusing a rule that none of a team's tools can match, such as one with a mistyped name."""

from collections.abc import Iterable

from callboard.core.tools.contract import BUILT_IN_NAMES
from callboard.core.tools.globs import name_matches
from callboard.errors import ConfigurationError
from callboard.messages.effects import ToolDefinition
from callboard.messages.policy import Policy, Rule
from callboard.text import nearest


def check_rules(policy: Policy, definitions: Iterable[ToolDefinition], late: Iterable[str] | None = None) -> None:
    """`definitions` are those of all the team's tools, its servers' among them.

    A rule may name a built-in tool that the team lacks, so that one policy can serve several teams.
    `late` is for a team that can come by more tools as it runs, and holds the names that it gave for those.
    """
    known = {definition.name: definition for definition in definitions}
    every = {*known, *BUILT_IN_NAMES, *(late or ())}
    for denies, rules in ((False, policy.allow), (True, (*policy.deny, *policy.ask))):
        for rule in rules:
            if rule.tool is None:
                continue
            names = [name for name in every if name_matches(rule.tool, name, ignore_case=denies)]
            if not names:
                close = nearest(rule.tool, sorted(every))
                hint = "" if late is None else " If the tool is made during a run, name it in late_tools=."
                raise ConfigurationError(f"The rule ({rule}) names no tool of this team. The nearest: {close}.{hint}")
            if all(name in known and not _can_match(rule, known[name], denies) for name in names):
                raise ConfigurationError(
                    f"The rule ({rule}) can match nothing, because '{min(names)}' declares no such argument. "
                    "Declare it with ToolEffectDeclaration(paths=, urls=, command=), or change the rule."
                )


def _can_match(rule: Rule, definition: ToolDefinition, denies: bool) -> bool:
    if denies and definition.name == "bash" and sum(map(bool, (rule.path, rule.host, rule.command))) == 1:
        return True  # The sandbox enforces a denied path or host.
    effects = definition.effects
    pairs = ((rule.path, effects.paths), (rule.host, effects.urls), (rule.command, effects.command))
    return all(declared for wanted, declared in pairs if wanted)
