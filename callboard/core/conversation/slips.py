"""Replies that end a turn but are not meant as answers. They are sent back: text is never run as a call."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from callboard.core.conversation import prompts
from callboard.core.conversation.state import Answer
from callboard.core.values import plain
from callboard.messages.chat import ChatMessage

CALL_OPENING = re.compile(
    r"""(?:\s|`{1,3}\w*|<[\w|/]{1,20}>|\[)*+
        (?: \{ .{0,80}? "(?:name|tool|function)" \s*:\s* "(?P<named>[\w-]+)"
          | (?P<called>[\w-]+) (?: \s? \{ | \( (?:
                (?= [^()]*+ \) (?: (?:\ and|\ then)++ \ [\w-]++ \( [^()]*+ \) )++ \Z )  # A chain of calls.
              | (?! [^()"'\n]*+ \) \ \w+\ ) ) ) )  # Not the subject of a sentence.""",
    re.VERBOSE | re.DOTALL,
)
PROMISE = re.compile(
    r"""\b(?:(?:I|we)(?:'ll|\ will|\ need\ to)|let(?:'s|\ me))\ (?:now\ )?(?:call|use)\ (?:the\ )?\W?([\w-]{1,64})
        | \b([\w-]{1,64})\W{1,2}(?:tool|function)\ will\ be\ (?:used|called)""",
    re.VERBOSE | re.IGNORECASE,
)
TO_THE_USER = re.compile(r"\b(?:if|once|unless|until|you|your|would|never)\b|\?", re.I)
OBJECT = re.compile(r'\{\s*"')
MOST_OBJECTS = 20
SHORT_TASK = 500
LOOKED_AT = 4000
"""How much of a reply's end is searched for a call in its prose."""

Call = tuple[str, Any]


def correction(
    answer: Answer, tools: Collection[str], history: Sequence[ChatMessage] = (), task: str = "", typed: bool = False
) -> str | None:
    """What to say to a slip, or None for an answer. A model that has lost the thread hears a short `task` again."""
    text = answer.value.strip()

    def lost(what: str, *, name_tools: bool) -> str:
        names = ", ".join([*tools, "final_answer"] if typed else tools)
        listed = f" {prompts.TOOLS.format(tools=names)}" if tools and name_tools else ""
        again = f": {task}" if 0 < len(task) <= SHORT_TASK else "."
        go_on = prompts.GO_ON.format(answer=prompts.AS_TYPED if typed else prompts.IN_WORDS, task=again)
        return f"{what}{listed}\n{go_on}"

    if answer.cut_off:  # A model that retypes its calls goes on to the limit, and asking for less does not stop it.
        first = next(json_objects(text), None) if CALL_OPENING.match(text) else None
        looping = first and _repeats(as_call(first[1]), _calls(history, worked=True))
        return lost(prompts.CALLED_ALREADY, name_tools=False) if looping else prompts.CUT_OFF
    # Some servers drop a call to a tool that does not exist, and pass on only the words before it.
    if not text:
        return lost(prompts.EMPTY, name_tools=True)
    if not tools:
        return None
    opening = CALL_OPENING.match(text) if text[-1] in "})]>`" else None
    if opening is None:
        meant = _in_prose(text[-LOOKED_AT:], tools, history)
        return meant and prompts.CALL_AS_TEXT.format(tool=meant)
    name, objects = opening["named"] or opening["called"], [found for _, found in json_objects(text)]
    if any("description" in found and "parameters" in found for found in objects):
        return None  # A tool's definition.
    calls, made = list(map(as_call, objects)), _calls(history, worked=True)
    if calls and _repeats(calls[0], made):
        return lost(prompts.CALLED_ALREADY, name_tools=False)
    if name in tools:
        return prompts.CALL_AS_TEXT.format(tool=name)
    if any(call[0] == name and isinstance(call[1], dict) for call in calls):
        return lost(prompts.NO_TOOL.format(tool=name), name_tools=True)
    return None


def json_objects(text: str) -> Iterator[tuple[bool, dict[str, Any]]]:
    """The outermost JSON objects up to the first broken one, and whether each ends the text or starts a line."""
    at = 0
    for _ in range(MOST_OBJECTS):
        if not (opened := OBJECT.search(text, at)):
            return
        try:
            value, at = json.JSONDecoder().raw_decode(text, opened.start())
            found = plain(value)
        except (ValueError, RecursionError):
            return
        yield text[: opened.start()].rstrip(" ").endswith("\n") or not text[at:].strip("`.\n "), found


def as_call(found: dict[str, Any]) -> Call:
    return str(found.get("name")).rpartition(".")[2][:64], found.get("arguments", found.get("parameters"))


def _calls(history: Sequence[ChatMessage], *, worked: bool) -> list[Call]:
    chosen = {message.call_id for message in history if message.role == "tool" and message.is_error != worked}
    return [(call.name, call.arguments) for message in history for call in message.tool_calls if call.id in chosen]


def _repeats(call: Call, made: list[Call]) -> bool:
    """Whether it is one of those calls again, at most with more arguments."""
    name, arguments = call
    earlier = (given for tool, given in made if tool == name and isinstance(arguments, dict))
    return any(given == arguments or (given and given.items() <= arguments.items()) for given in earlier)


def _in_prose(text: str, tools: Collection[str], history: Sequence[ChatMessage]) -> str | None:
    """A tool whose call is spelt out or promised.

    A correction must not bring on an effect that was only offered, or repeat one. So a reply that speaks to the user
    is an answer, and so is one about a tool that was called before, unless it mends a call that failed.
    """
    if TO_THE_USER.search(text):
        return None
    written = [as_call(found) for apart, found in json_objects(text) if apart]
    failed, used = _calls(history, worked=False), {name for name, _ in _calls(history, worked=True)}
    named = [call[0] for call in written if isinstance(call[1], dict) and call not in failed]
    promised = (first or second for first, second in PROMISE.findall(text))
    named += [name for name in promised if all(name != tried for tried, _ in failed)]
    return next((name for name in named if name in tools and name not in used), None)
