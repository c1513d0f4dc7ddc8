"""An earlier conversation that a caller hands in, made fit to go on from."""

from collections.abc import Iterable

from callboard.core.conversation import prompts
from callboard.core.tools.results import take_result
from callboard.errors import ConfigurationError
from callboard.messages.chat import ChatMessage, ToolResult


def take_history(given: Iterable[ChatMessage]) -> list[ChatMessage]:
    """Without system prompts, since the agent has its own, and with call ids that no later call will have."""
    taken: list[ChatMessage] = []
    due: list[tuple[str, str]] = []
    for place, message in enumerate(given):
        if not isinstance(message, ChatMessage):
            raise ConfigurationError(f"A history is a list of ChatMessage; item {place} is a {type(message).__name__}.")
        if message.role == "system":
            continue
        shown = take_result(ToolResult(text=message.text, images=message.images))
        changes: dict[str, object] = {"text": shown.text, "images": shown.images, "native": None}
        if message.role == "tool":
            if (answered := next((pair for pair in due if pair[0] == message.call_id), None)) is None:
                raise ConfigurationError(f"Item {place} of the history is the result of no call before it.")
            due.remove(answered)
            changes["call_id"] = answered[1]
        elif due:
            break
        else:
            due = [(call.id, f"past_{place}_{number}") for number, call in enumerate(message.tool_calls)]
            renamed = zip(message.tool_calls, due, strict=True)
            changes["tool_calls"] = tuple(
                call.model_copy(update={"id": new, "redacted": ()}) for call, (_, new) in renamed
            )
        taken.append(message.model_copy(update=changes))
    if due:
        raise ConfigurationError(
            f"The history has no result for the call '{due[0][0]}'. Add one, or leave the call out."
        )
    starts_well = not taken or taken[0].role == "user"
    return taken if starts_well else [ChatMessage.user(prompts.NOTE.format(text=prompts.EARLIER)), *taken]
