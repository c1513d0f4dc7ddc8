"""How a conversation is made to fit: drop old tool output first, then summarise."""

from dataclasses import dataclass
from typing import NamedTuple

from callboard.core.conversation import prompts
from callboard.core.conversation.state import DROPPED, OPENING, Conversation, is_droppable, size_of
from callboard.core.values import as_text, clip
from callboard.messages.chat import ChatMessage

BYTES_A_TOKEN = 3
FULL = 0.8
"""The share of the context at which compaction comes due."""


class Compaction(NamedTuple):
    upto: int
    request: list[ChatMessage] | None
    """What to ask the model for a summary, or None if dropping output is enough."""


@dataclass(slots=True, eq=False, repr=False)
class PromptSize:
    counted: int
    """Tokens, as the provider counted them at its last reply."""
    added: int
    """Bytes since then."""

    @property
    def likely(self) -> int:
        return self.counted + self.added // BYTES_A_TOKEN


def prompt_size(conversation: Conversation, tools_size: int) -> PromptSize:
    counted = conversation.counted_tokens
    return PromptSize(counted, conversation.uncounted_size() + (0 if counted else tools_size))


def is_due(conversation: Conversation, tools_size: int, window: int | None) -> bool:
    if conversation.overflowed:
        return True
    if window is None or conversation.compactions:
        return False
    return prompt_size(conversation, tools_size).likely > FULL * window


def plan(
    conversation: Conversation, window: int | None, overflowed: bool, summarise: bool = False
) -> Compaction | None:
    """The mildest compaction that halves the history after its opening, or None if nothing can."""
    messages = conversation.messages
    sizes = [size_of(message) for message in messages]
    body = sum(sizes[OPENING:])
    # A cut never falls between a call and its result.
    cuts = [i for i in range(OPENING + 1, len(messages)) if messages[i].role != "tool"]
    last_reply = max((i for i, message in enumerate(messages) if message.role == "assistant"), default=0)

    freed = 0
    for index in range(OPENING, 0 if summarise or conversation.compactions else last_reply):
        if is_droppable(messages[index]):
            freed += sizes[index] - len(DROPPED)
        if freed >= body / 2:
            return Compaction(index + 1, None)

    upto, tail, start = len(messages), 0, len(messages)
    for cut in reversed(cuts):
        tail, start = tail + sum(sizes[cut:start]), cut
        if tail > body / 4:
            break
        upto = cut
    if upto == len(messages) and not overflowed:
        # The model has yet to read the newest results or mail. Only a real overflow may cost it those.
        upto = max(cuts, default=OPENING)
    if upto <= OPENING:
        return None
    if not (overflowed or summarise) and sum(sizes[OPENING:upto]) < body / 3:
        return None
    room = min(max(sum(sizes) // 2, 2000), window * BYTES_A_TOKEN // 2 if window else 200_000)
    room >>= conversation.compactions
    return Compaction(upto, _summary_request(messages[1:upto], max(room, 500)))


def _summary_request(messages: list[ChatMessage], room: int) -> list[ChatMessage]:
    each = max(200, room // len(messages))
    lines = []
    for message in messages:
        calls = "".join(f"\ncalls {call.name} {as_text(call.arguments)}" for call in message.tool_calls)
        # What people said, and any earlier summary, matters more than what tools returned.
        share = max(each, room // 4) if message.role == "user" else each
        lines.append(f"[{message.role}] {clip(message.text + calls, share)}")
    return [ChatMessage.system(prompts.SUMMARISE), ChatMessage.user(clip("\n".join(lines), room))]
