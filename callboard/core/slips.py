"""Replies that end a turn but are not meant as answers. They are sent back: text is never run as a call."""

import re
from collections.abc import Collection, Sequence

from callboard.core import prompts
from callboard.core.conversation import Answer
from callboard.messages.chat import ChatMessage

CALL_OPENING = re.compile(
    r"""(?:\s|`{1,3}\w*|<[\w|/]{1,20}>|\[)*+
        (?: \{ .{0,80}? "(?:name|tool|function)" \s*:\s* "(?P<named>[\w-]+)" | (?P<called>[\w-]+) \s? [({] )""",
    re.VERBOSE | re.DOTALL,
)
CALL_INSIDE = re.compile(
    r"""name["']?\s*:\s*["'](?:[\w-]+\.)?([\w-]+)["'][\s,-]*["']?(?:arguments|parameters)["']?\s*:"""
)
INTENT = re.compile(
    r"""\b(?:(?:I|we)(?:'ll|\ will|\ (?:now\ )?need\ to)|let(?:'s|\ me))\ (?P<deed>[^.\n]{1,120})
        | (?P<used>[\w-]{1,64})\W{1,2}(?:tool|function)\ (?:will|should)\ be\ (?:used|called)""",
    re.VERBOSE | re.IGNORECASE,
)
LOOKED_AT = 4000
"""How much of a reply's end is searched for a call that it announces."""


def correction(answer: Answer, tools: Collection[str], history: Sequence[ChatMessage] = ()) -> str | None:
    """What to say to a slip, or None for an answer."""
    text = answer.value.strip()
    if answer.cut_off:
        return prompts.CUT_OFF
    if not tools:
        return None if text else prompts.EMPTY
    # Some servers drop a call to a tool that does not exist, and pass on only the words before it.
    if not text:
        return f"{prompts.EMPTY} {prompts.TOOLS.format(tools=', '.join(tools))}"
    name = _written(text, tools, history) or _announced(text, tools, history)
    if name is None:
        return None
    if name not in tools:
        return f"{prompts.NO_TOOL.format(tool=name)} {prompts.TOOLS.format(tools=', '.join(tools))}"
    return prompts.CALL_AS_TEXT.format(tool=name)


def _written(text: str, tools: Collection[str], history: Sequence[ChatMessage]) -> str | None:
    """The tool in a call that is written out."""
    opening, inside = CALL_OPENING.match(text), CALL_INSIDE.findall(text)
    if opening and text[-1] in "})]>`":
        name: str = opening["named"] or opening["called"]
        if name in tools or (opening["named"] and inside):
            return name
    # Prose may quote a call. It is no answer if the model has done nothing else, or stops to wait for the result.
    if inside and (text.rstrip("`]\n").endswith("}") or not any(message.tool_calls for message in history)):
        return next((name for name in reversed(inside) if name in tools), None)
    return None


def _announced(text: str, tools: Collection[str], history: Sequence[ChatMessage]) -> str | None:
    """A tool that the model says it will use, and has not used."""
    said = (found["deed"] or found["used"] for found in INTENT.finditer(text[-LOOKED_AT:]))
    named = [word for deed in said for word in re.findall(r"[\w-]+", deed) if word in tools]
    if not named:
        return None
    worked = {message.call_id for message in history if message.role == "tool" and not message.is_error}
    used = {call.name for message in history for call in message.tool_calls if call.id in worked}
    return next((name for name in reversed(named) if name not in used), None)
