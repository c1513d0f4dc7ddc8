"""Refusing a rule that none of a team's tools can match, such as one with a mistyped name."""

from collections.abc import Iterable

from callboard.core.tools.contract import BUILT_IN_NAMES
from callboard.core.tools.globs import name_matches
from callboard.errors import ConfigurationError
from callboard.messages.effects import ToolDefinition
from callboard.messages.policy import Policy, Rule
from callboard.text import nearest


def check_rules(policy: Policy, definitions: Iterable[ToolDefinition]) -> None:
    """`definitions` are those of all the team's tools, its servers' among them.

    A rule may name a built-in tool that the team lacks, so that one policy can serve several teams.
    """
    known = {definition.name: definition for definition in definitions}
    for denies, rules in ((False, policy.allow), (True, (*policy.deny, *policy.ask))):
        for rule in rules:
            if rule.tool is None:
                continue
            names = [name for name in {*known, *BUILT_IN_NAMES} if name_matches(rule.tool, name, ignore_case=denies)]
            if not names:
                close = nearest(rule.tool, sorted({*known, *BUILT_IN_NAMES}))
                raise ConfigurationError(f"The rule ({rule}) names no tool of this team. The nearest: {close}.")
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
