"""What a model's name says about the settings that it takes, whoever serves it."""

import re
from typing import Literal, NamedTuple

_CLAUDE = re.compile(r"claude-(?:([a-z]+)-)?(\d)(?:[-.](\d)(?!\d))?")
_REASONER = re.compile(r"(^|/)(gpt-[5-9](?!.*chat)|o\d|gemini-(2\.5|[3-9])|deepseek-(v[4-9]|flash|reasoner))")


class Traits(NamedTuple):
    max_tokens: int = 16_384
    """The default limit on output. A model that thinks needs room for that too."""
    context_window: int | None = None
    """The least that its family has, for a model that is newer than the price list."""
    takes_temperature: bool = True
    takes_effort: bool = True
    takes_thinking_budget: bool = True
    thinks_unasked: bool = False
    thinking_off: Literal["disabled", "between_tools"] | None = "disabled"
    """The type of `thinking` that turns it off, if any does."""
    binds_reasoning: bool = False
    """Its reasoning is valid only after the very prompt, tools and messages that it was made after."""


def traits_of(model: str) -> Traits:
    if not (claude := _CLAUDE.search(model.lower())):
        return Traits(max_tokens=32_768) if _REASONER.search(model.lower()) else Traits()
    family, version = claude[1], (int(claude[2]), int(claude[3] or 0))
    always_thinks = family in ("fable", "mythos") or (family == "opus" and version >= (5, 5))
    thinks_between_tools = family == "sonnet" and version >= (5, 5)
    return Traits(
        max_tokens=64_000 if version >= (4, 5) else 16_384,
        context_window=200_000,
        takes_temperature=version < (4, 7),
        takes_effort=version >= (4, 6),
        takes_thinking_budget=version < (4, 7),
        thinks_unasked=version >= (5, 0),
        thinking_off=None if always_thinks else "between_tools" if thinks_between_tools else "disabled",
        binds_reasoning=version >= (5, 1),
    )
