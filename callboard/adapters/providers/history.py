"""A conversation, put in the order and the alphabet that every provider accepts."""

import base64
import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import pydantic_core

from callboard.messages.chat import ChatMessage, Image, ToolCall

Json = dict[str, Any]
to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode

BOUND_TO = " after "
"""In the origin of a reply, this comes before the digest of the request that its reasoning is bound to."""
_LEGAL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}").fullmatch
_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]")
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Content(NamedTuple):
    """What a user or a tool said. `text` is blank only beside pictures."""

    text: str
    images: Sequence[Image] = ()
    is_error: bool = False


class Call(NamedTuple):
    id: str
    name: str
    arguments: Json
    result: Content


class Said(NamedTuple):
    """An assistant message with text or calls, and the result of each call."""

    text: str
    calls: list[Call]
    native: Any
    bound_to: str = ""


class History(NamedTuple):
    system: str
    turns: list[Content | Said]


def arrange(messages: Sequence[ChatMessage], origin: str, vision: bool) -> History:
    """Each call gets a legal, unique id and one result. `native` stays only if it came from `origin`.

    A message's form depends on those before it alone, so one request is a prefix of the next.
    """
    system: list[str] = []
    turns: list[Content | Said] = []
    used: set[str] = set()
    calls: list[Call] = []
    unanswered: dict[str | None, list[int]] = {}
    for message in messages:
        if message.role == "assistant":
            calls, unanswered = [], {}
            for place, call in enumerate(message.tool_calls):
                calls.append(_call(call, used))
                unanswered.setdefault(call.id, []).append(place)
            text = message.text if message.text.strip() else "" if calls else "(no reply)"
            if turns and isinstance(turns[-1], Said) and not turns[-1].calls:
                turns.append(Content("Continue."))  # The request that this reply answered ended so.
            native = message.native
            made_by, _, bound_to = native.origin.partition(BOUND_TO) if native else ("", "", "")
            turns.append(Said(text, calls, native.data if native and made_by == origin else None, bound_to))
        elif message.role == "tool" and (places := unanswered.get(message.call_id)):
            place = places.pop(0)
            calls[place] = Call(*calls[place][:3], _content(message, vision))
        elif message.role == "system" and not turns:
            system.append(message.text)
        else:
            turns.append(_content(message, vision))
    if not turns or isinstance(turns[0], Said):
        turns.insert(0, Content("Begin."))
    if isinstance(turns[-1], Said) and not turns[-1].calls:
        turns.append(Content("Continue."))
    return History("\n\n".join(text for text in system if text.strip()), turns)


def free_id(wanted: str, used: set[str]) -> str:
    """`wanted` if it is legal and new, or else an id that is. It is added to `used`."""
    number = len(used)
    while wanted in used or not _LEGAL_ID(wanted):
        wanted, number = f"call_{number}", number + 1
    used.add(wanted)
    return wanted


def to_bytes(value: Any) -> bytes:
    try:
        return pydantic_core.to_json(value, inf_nan_mode="null")
    except ValueError:  # Half a surrogate pair, which the slower encoder can replace.
        return to_json(value).encode(errors="replace")


def encoded(image: Image) -> str:
    return base64.b64encode(image.data).decode()


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{encoded(image)}"


_NO_RESULT = Content("This call has no result.", is_error=True)


def _call(call: ToolCall, used: set[str]) -> Call:
    # A model can invent a name that its own provider refuses to read back.
    name = _ILLEGAL.sub("_", call.name)[:64] or "unnamed"
    return Call(free_id(call.id, used), name, call.arguments if call.malformed is None else {}, _NO_RESULT)


def _content(message: ChatMessage, vision: bool) -> Content:
    text, shown = message.text, []
    for image in message.images:
        if vision and image.media_type in _PICTURES:
            shown.append(image)
        else:
            text += f"\n[A picture ({image.media_type}) is left out: this model cannot see it.]"
    return Content(text if text.strip() else "" if shown else "(empty)", shown, message.is_error)
