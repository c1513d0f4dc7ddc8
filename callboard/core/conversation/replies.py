"""What a model returned: made fit for the journal, and judged as an answer."""

from collections.abc import Collection
from typing import Any, NamedTuple

from pydantic_core import to_json

from callboard.core.conversation import prompts, small_models
from callboard.core.conversation.state import Conversation
from callboard.core.redaction import Redactor
from callboard.core.tools.output import Output, OutputType
from callboard.core.values import clean_text, plain
from callboard.errors import ModelError, Refusal
from callboard.messages.chat import ChatMessage, NativeReply, ToolCall, Usage

MOST_CALLS = 1000
LARGEST_REPLY = 16 * 1024 * 1024
"""Bytes of one reply, with its calls and its reasoning."""
LARGEST_ARGUMENTS = 4 * 1024 * 1024
CORRECTIONS = 2
"""How often in a row a reply is sent back."""


class Correction(NamedTuple):
    text: str


class Unusable(NamedTuple):
    """The corrections are used up, and the task fails."""

    why: str


def take_reply(returned: Any, prefix: str, first: int, redactor: Redactor, salt: str) -> tuple[ChatMessage, Usage]:
    """A client's reply without secrets, and with its calls numbered by us: providers leave ids empty or repeat them."""
    reply, usage = returned if type(returned) is tuple and len(returned) == 2 else (None, None)
    if not (isinstance(reply, ChatMessage) and reply.role == "assistant" and isinstance(usage, Usage | None)):
        raise ModelError(f"A client must return (ChatMessage.assistant(...), Usage), not {returned!r:.200}.")
    if len(reply.tool_calls) > MOST_CALLS:
        raise ModelError(f"The model made more than {MOST_CALLS} calls in one reply.", billed=True)
    calls = [_take_call(call, f"{prefix}{number}") for number, call in enumerate(reply.tool_calls, first)]
    taken = ChatMessage(
        role="assistant",
        text=redactor.text(reply.text),
        thinking=redactor.text(reply.thinking),
        tool_calls=tuple(redactor.hide(call, salt) for call in calls),
        native=reply.native and _take_native(reply.native, redactor),
        truncated=reply.truncated,
    )
    if len(to_json(taken)) > LARGEST_REPLY:
        raise ModelError(
            f"The model's reply is larger than {LARGEST_REPLY >> 20} MiB, which is the limit.", billed=True
        )
    return taken, usage or Usage()


def is_answer(reply: ChatMessage) -> bool:
    return not reply.tool_calls or any(call.name == "final_answer" for call in reply.tool_calls)


def judge_answer(
    conversation: Conversation, kind: OutputType | None, tools: Collection[str], small_model: bool
) -> Output | Correction | Unusable:
    """What to make of a reply that calls no tool, or of one that has called `final_answer`."""
    if conversation.typed_answer:
        return conversation.typed_answer
    reply, may_correct = conversation.messages[-1], conversation.corrections < CORRECTIONS
    if reply.truncated:
        why = f"The answer hit the model's output limit {CORRECTIONS + 1} times in a row. Raise its max_tokens."
        return Correction(prompts.TRUNCATED) if may_correct else Unusable(why)
    if may_correct and not reply.text.strip():
        return Correction(prompts.EMPTY)
    others = [name for name in tools if name != "final_answer"]
    if small_model and not conversation.corrections and small_models.is_call_as_text(reply.text, others):
        return Correction(small_models.CALL_AS_TEXT)
    try:
        return kind.from_text(reply.text) if kind else Output(reply.text)
    except Refusal as problem:
        if kind and may_correct:
            return Correction(prompts.WRONG_TYPE.format(problem=problem, form=kind.form))
        return Unusable(f"The answer does not fit the agent's output type: {problem}")


def _take_call(call: ToolCall, call_id: str) -> ToolCall:
    name = clean_text(call.name[:200])
    try:
        if len(to_json(call.arguments)) > LARGEST_ARGUMENTS:
            raise ValueError(f"they are larger than {LARGEST_ARGUMENTS >> 20} MiB, which is the limit")
        malformed = call.malformed and clean_text(call.malformed)
        return ToolCall(id=call_id, name=name, arguments=plain(call.arguments), malformed=malformed)
    except ValueError as error:
        return ToolCall(id=call_id, name=name, malformed=f"(unusable: {clean_text(str(error))[:200]})")


def _take_native(native: NativeReply, redactor: Redactor) -> NativeReply | None:
    """Signed reasoning is worthless once it is changed, so what cannot be stored as it is gets left out."""
    try:
        data = plain(native.data)
    except ValueError:
        return None
    return NativeReply(origin=native.origin, data=data) if redactor.value(data) == data else None
