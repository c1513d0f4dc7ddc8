"""The help that a client gets if its `small_model` is set. No other model meets any of this.

None of it tells a model to change anything, takes a call out of its history, or turns down an answer for good.
"""

import re
from collections.abc import Collection, Sequence

from callboard.core.values import json_objects
from callboard.messages.effects import ToolDefinition

NOTES = (
    "You act only through tool calls. Never make up a value that a tool could tell you, and wait for a call's result "
    "before you use it. When the work is done, answer, as briefly as the task allows.",
)
# Many open models call tools in these tags and forget them in mid-conversation.
CALL_AS_TEXT = (
    "That was only text, so nothing ran. If you meant it as a call, make it again, inside <tool_call></tool_call> tags "
    "if that is your format for calls. If it was your answer, give it again."
)
HIDDEN_ARGUMENTS = {"read": ("start", "limit", "member", "encoding"), "edit": ("anchor", "edits", "replace_all")}
"""Small models fill in every argument that they see. The tools still take these, and results name them when needed."""
_WRAPPING = re.compile(r"\A(?:\s|```\w*|</?tool_call>)*")


def simplify(tools: Sequence[ToolDefinition]) -> tuple[ToolDefinition, ...]:
    return tuple(_simplified(tool) if tool.name in HIDDEN_ARGUMENTS else tool for tool in tools)


def is_call_as_text(text: str, tools: Collection[str]) -> bool:
    """Whether a reply starts with the JSON of a call to one of the tools that it was offered."""
    text = _WRAPPING.sub("", text)
    for _, found in json_objects(text, most=1) if text.startswith("{") else ():
        arguments, name = found.get("arguments", found.get("parameters")), found.get("name")
        return isinstance(arguments, dict) and isinstance(name, str) and name in tools and "description" not in found
    return False


def _simplified(tool: ToolDefinition) -> ToolDefinition:
    listed = tool.parameters.get("properties", {})
    shown = {name: schema for name, schema in listed.items() if name not in HIDDEN_ARGUMENTS[tool.name]}
    return tool.model_copy(update={"parameters": tool.parameters | {"properties": shown, "additionalProperties": True}})
