"""Calls that a model made before it could know their arguments, since the same reply looks them up."""

import posixpath
import re
from collections.abc import Mapping
from itertools import dropwhile

from callboard.core.conversation import prompts
from callboard.core.conversation.state import CHANGES, Conversation
from callboard.core.tools.board_tools import BoardTool
from callboard.core.tools.contract import Tool
from callboard.messages.chat import ToolCall
from callboard.messages.tasks import Task

LOOKS = ("read", "ls")


def is_guess(call: ToolCall, conversation: Conversation, tools: Mapping[str, Tool], task: Task) -> bool:
    """Only one reply's guesses are held back, so a model that insists gets its way."""
    if conversation.guessed:
        return False
    if call.name == "final_answer":
        return _answers_blind(conversation, tools)
    return call.name in CHANGES and _changes_blind(conversation, task)


def reminder(owed: list[ToolCall]) -> str:
    """What a model hears if it answers without having made a change that was held back."""
    calls = (f"{call.name}({str(call.arguments.get('path'))[:200]})" for call in owed)
    return prompts.NOT_MADE.format(calls=", ".join(dict.fromkeys(calls)))


def _answers_blind(conversation: Conversation, tools: Mapping[str, Tool]) -> bool:
    """The reply also looks something up, or has a call that went wrong or may yet."""
    for state in conversation.calls.values():
        tool = tools.get(state.call.name)
        own = isinstance(tool, BoardTool)
        looks = tool and tool.definition.effects.read_only and not own
        unsure = state.result.status != "completed" if state.result else not own
        if looks or (unsure and state.call.name != "final_answer"):
            return True
    return False


def _changes_blind(conversation: Conversation, task: Task) -> bool:
    """A first reply reads a file that the task names and then only changes files.

    Any other mix of reads and writes may well be meant, and a later call of another kind may need the change.
    """
    calls = [state.call for state in conversation.calls.values()]
    rest = dropwhile(lambda call: call.name in LOOKS, calls)
    if conversation.calls_made > len(calls) or any(call.name not in (*CHANGES, "final_answer") for call in rest):
        return False
    paths = (call.arguments.get("path") for call in calls if call.name == "read")
    return any(isinstance(path, str) and _names(f"{task.title}\n{task.description}", path) for path in paths)


def _names(text: str, path: str) -> bool:
    path = posixpath.normpath(path)
    return path != "." and path in text and bool(re.search(rf"(?<![\w-]){re.escape(path)}(?!\.?[\w-])", text))
