"""Replies that end a turn but are not meant as answers. They are sent back: text is never run as a call."""

import contextlib
import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from callboard.core import prompts
from callboard.core.canonical import plain
from callboard.core.conversation import Answer
from callboard.messages.chat import ChatMessage

CALL_OPENING = re.compile(
    r"""(?:\s|`{1,3}\w*|<[\w|/]{1,20}>|\[)*+
        (?: \{ .{0,80}? "(?:name|tool|function)" \s*:\s* "(?P<named>[\w-]+)" | (?P<called>[\w-]+) \s? [({] )""",
    re.VERBOSE | re.DOTALL,
)
INTENT = re.compile(r"\b(?:(?:I|we)(?:'ll| will| (?:now )?need to)|let(?:'s| me)|will be (?:used|called))\b", re.I)
CONDITION = re.compile(r"\b(?:if|once|when|unless|until|after|you|your|not|never)\b|\?", re.I)
MENTION = re.compile(r"\bcall \W?(?!the\b)([\w-]{1,64})|\b([\w-]{1,64})\W{1,2}(?:tool|function)\b", re.I)
MOST_OBJECTS = 20
LOOKED_AT = 4000
"""How much of a reply's end is searched for a call that it announces."""

Call = tuple[str, Any]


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
    opening = CALL_OPENING.match(text) if text[-1] in "})]>`" else None
    made = _calls_that_worked(history)
    if opening:
        name, calls = opening["named"] or opening["called"], [_as_call(found) for _, found in json_objects(text)]
        if calls and all(_repeats(call, made) for call in calls):
            return prompts.CALLED_ALREADY
        if name in tools:
            return prompts.CALL_AS_TEXT.format(tool=name)
        if any(call[0] == name and isinstance(call[1], dict) for call in calls):
            return f"{prompts.NO_TOOL.format(tool=name)} {prompts.TOOLS.format(tools=', '.join(tools))}"
    meant = _written(text, tools, made) or _announced(text, tools, made)
    return meant and prompts.CALL_AS_TEXT.format(tool=meant)


def json_objects(text: str, nested: bool = False) -> Iterator[tuple[slice, dict[str, Any]]]:
    """The first few JSON objects in a text, and where each is."""
    at = 0
    for _ in range(MOST_OBJECTS):
        if (start := text.find("{", at)) < 0:
            return
        at = start + 1
        with contextlib.suppress(ValueError, RecursionError):
            value, end = json.JSONDecoder().raw_decode(text, start)
            at = at if nested else end
            yield slice(start, end), plain(value)


def _as_call(found: dict[str, Any]) -> Call:
    return str(found.get("name")).rpartition(".")[2][:64], found.get("arguments", found.get("parameters"))


def _calls_that_worked(history: Sequence[ChatMessage]) -> list[Call]:
    worked = {message.call_id for message in history if message.role == "tool" and not message.is_error}
    return [(call.name, call.arguments) for message in history for call in message.tool_calls if call.id in worked]


def _repeats(call: Call, made: list[Call]) -> bool:
    """Whether it is one of those calls again, at most with more arguments."""
    name, arguments = call
    earlier = (given for tool, given in made if tool == name and isinstance(arguments, dict))
    return any(given == arguments or (given and given.items() <= arguments.items()) for given in earlier)


def _written(text: str, tools: Collection[str], made: list[Call]) -> str | None:
    """The tool in a call that stands apart in prose. One in a sentence, or that was really made, is only quoted."""
    for place, found in json_objects(text):
        name, arguments = call = _as_call(found)
        apart = text[: place.start].rstrip(" ").endswith("\n") or not text[place.stop :].strip("`]\n")
        if apart and name in tools and isinstance(arguments, dict) and call not in made:
            return name
    return None


def _announced(text: str, tools: Collection[str], made: list[Call]) -> str | None:
    """A tool that the model says it will now use, and has not used. An offer that waits for the user is an answer."""
    sentences = re.split(r"[.!]\s|\n", text[-LOOKED_AT:])
    promises = (sentence for sentence in sentences if INTENT.search(sentence) and not CONDITION.search(sentence))
    named = [name for promise in promises for found in MENTION.findall(promise) for name in found if name in tools]
    return next((name for name in reversed(named) if name not in dict(made)), None)
