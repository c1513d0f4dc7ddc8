"""How a conversation is made to fit: drop old tool output first, then summarise."""

from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import NamedTuple

from callboard.core.board.state import Board, TaskState
from callboard.core.conversation import prompts
from callboard.core.conversation.state import DROPPED_SIZE, OPENING, Conversation, is_droppable, size_of
from callboard.messages.chat import ChatMessage
from callboard.text import as_text, clip

BYTES_A_TOKEN = 3
FOR_TRANSCRIPT = 0.7
"""The share of the context that a request for a summary may take."""
SHORTEST_LINE = 40
MOST_EFFECTS = 30
MOST_TASKS = 50
FULL = 0.8
"""The share of the context at which compaction comes due."""


class Compaction(NamedTuple):
    upto: int
    request: list[ChatMessage] | None
    """What to ask the model for a summary, or None if dropping output is enough."""


class PromptSize(NamedTuple):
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
            freed += sizes[index] - DROPPED_SIZE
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
    room = int(window * BYTES_A_TOKEN * FOR_TRANSCRIPT) if window else 200_000
    room = max(500, min(room, max(sum(sizes) // 2, 2000)) >> conversation.compactions if overflowed else room)
    # The summariser must see all that the user said, so what does not fit beside the rest waits for a later summary.
    said = accumulate(size * (message.role == "user") for size, message in zip(sizes, messages, strict=True))
    fitting = sum(total <= room for total in said)
    if fitting < upto and not overflowed:
        upto = max((cut for cut in cuts if cut <= fitting), default=upto)
    return Compaction(
        upto, [ChatMessage.system(prompts.SUMMARISE), ChatMessage.user(transcript(messages[1:upto], room))]
    )


def transcript(messages: Sequence[ChatMessage], room: int | None = None) -> str:
    """Messages as one text of about `room` characters. What people said is cut last, and the longest are cut first."""
    texts = [
        message.text + "".join(f"\ncalls {call.name} {as_text(call.arguments)}" for call in message.tool_calls)
        for message in messages
    ]
    if room is not None:
        lengths = [(len(text), message.role == "user") for text, message in zip(texts, messages, strict=True)]
        for_people = _fair_share([length for length, is_user in lengths if is_user], room)
        room -= sum(min(length, for_people) for length, is_user in lengths if is_user)
        for_others = max(SHORTEST_LINE, _fair_share([length for length, is_user in lengths if not is_user], room))
        texts = [
            clip(text, for_people if is_user else for_others) for text, (_, is_user) in zip(texts, lengths, strict=True)
        ]
    return "\n".join(f"[{message.role}] {text}" for message, text in zip(messages, texts, strict=True))


def summary_of(reply: ChatMessage, replaced: Sequence[ChatMessage]) -> str:
    """A summary that is empty or was cut off would cost the agent its memory, so a shortened transcript stands in."""
    if reply.text.strip() and not reply.truncated:
        return reply.text.strip()
    return transcript(replaced, max(500, sum(map(size_of, replaced)) // 4))


def effects_of(conversation: Conversation, upto: int, changing: Collection[str]) -> tuple[str, ...]:
    """A line for each of the latest calls of these tools, of all that summaries have replaced once this one is made."""
    replaced = conversation.messages[:upto]
    results = {message.call_id: message.text for message in replaced if message.role == "tool"}
    calls = (call for message in replaced for call in message.tool_calls if call.name in changing)
    lines = (f"{call.name} {as_text(call.arguments)[:120]} -> {results[call.id][:80]!r}" for call in calls)
    return (*conversation.effects, *lines)[-MOST_EFFECTS:]


def reminders(effects: Sequence[str], team: Sequence[str], uri: str | None) -> str:
    """The facts that go after a summary, since the agent must have them whatever the summariser left out."""
    parts = [
        effects and "\n".join([prompts.EFFECTS, *effects]),
        team and "\n".join([prompts.TEAM, *team]),
        uri and prompts.TRANSCRIPT.format(uri=uri),
    ]
    return "".join(f"\n\n{part}" for part in parts if part)


def team_in_view(board: Board, task: TaskState) -> list[str]:
    """The teammates that have joined, and the tasks that this agent started and has not heard the end of."""
    joined = [f"{name} has joined, as {spawned.role[:80]}" for name, spawned in board.teammates.items()]
    started = [board.tasks[name] for name in task.unreported]
    lines = [f"task {t.id} ({t.task.title[:80]}): {t.status}, {t.agent or 'unassigned'}" for t in started[:MOST_TASKS]]
    more = [f"and {len(started) - MOST_TASKS} more, which task_list shows"] * (len(started) > MOST_TASKS)
    return [*joined, *lines, *more]


def _fair_share(lengths: list[int], room: int) -> int:
    """The greatest length to which the longest can be cut so that all fit."""
    for place, length in enumerate(sorted(lengths)):
        if length > (share := room // (len(lengths) - place)):
            return max(share, 4)
        room -= length
    return max(lengths, default=0)
