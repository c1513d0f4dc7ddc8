"""Whatever a model or a tool hands over, made fit for the journal and the next prompt."""

import json
import sys
from collections.abc import Iterator
from io import BytesIO
from typing import Any

from pydantic_core import to_jsonable_python

from callboard.core.ports.content import PAGE_BYTES, ContentStore
from callboard.core.values import clean_text, plain
from callboard.errors import ModelError, describe
from callboard.messages.base import unchecked
from callboard.messages.chat import ChatMessage, Image, ToolCall, ToolResult, Usage

MOST_CALLS = 1000
"""In one reply."""
LARGEST_RESULT = 256 * 1024 * 1024
LARGEST_IMAGES = 5 * 1024 * 1024
SIGNATURES = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}


_message, _call, _result = unchecked(ChatMessage), unchecked(ToolCall), unchecked(ToolResult)


def take_reply(returned: Any, prefix: str, first: int) -> tuple[ChatMessage, Usage]:
    """A client's reply, with its calls numbered by us: providers leave ids empty or repeat them."""
    reply, usage = returned if type(returned) is tuple and len(returned) == 2 else (None, None)
    if not (
        isinstance(reply, ChatMessage) and reply.role == "assistant" and (usage is None or isinstance(usage, Usage))
    ):
        raise ModelError(f"A client must return (ChatMessage.assistant(...), Usage), not {returned!r:.200}.")
    if len(reply.tool_calls) > MOST_CALLS:
        raise ModelError(f"The model made more than {MOST_CALLS} calls in one reply.", billed=True)
    try:
        native = reply.native and reply.native.model_copy(update={"data": plain(reply.native.data)})
    except ValueError:
        native = None
    taken = _message(
        role="assistant",
        text=clean_text(reply.text),
        thinking=clean_text(reply.thinking),
        tool_calls=tuple([_take_call(call, f"{prefix}{n}") for n, call in enumerate(reply.tool_calls, first)]),
        native=native,
        truncated=reply.truncated,
    )
    return taken, usage or Usage()


def _take_call(call: ToolCall, call_id: str) -> ToolCall:
    name = clean_text(call.name[:200])
    try:
        malformed = call.malformed and clean_text(call.malformed)
        return _call(id=call_id, name=name, arguments=plain(call.arguments), malformed=malformed)
    except ValueError as error:
        return ToolCall(id=call_id, name=name, malformed=f"(unusable: {clean_text(str(error))[:200]})")


def take_result(value: Any) -> ToolResult:
    """A tool's return value. Its effect has happened, so no value turns it into a failure."""
    try:
        if type(value) in (str, int, dict):
            return _result(text=_as_text(value))
        if not isinstance(value, ToolResult):
            parts = list(value) if isinstance(value, list | tuple) else [value]
            images = [image for part in parts if (image := _as_image(part))]
            if not images:
                return ToolResult(text=_as_text(value))
            words = [_as_text(part) for part in parts if not _is_image(part)]
            value = ToolResult(text="\n".join(words) or "(image)", images=tuple(images))
        if sum(len(image.data) for image in value.images) > LARGEST_IMAGES:
            note = f"\n(Images left out: they take more than {LARGEST_IMAGES >> 20} MiB.)"
            return ToolResult(text=value.text + note, status=value.status)
        result: ToolResult = value
        return result
    except Exception as error:
        return ToolResult(text=f"The call ran, but its {type(value).__name__} cannot be shown: {describe(error)}")


async def fit(text: str, content: ContentStore) -> str:
    """The text, or its head and tail and where to read on."""
    if len(text) <= PAGE_BYTES // 4 or len(data := text.encode()) <= PAGE_BYTES:
        return text
    uri = await content.put(data[:LARGEST_RESULT])
    head = data[: PAGE_BYTES // 4].decode(errors="ignore")
    tail = data[-PAGE_BYTES // 16 :].decode(errors="ignore")
    kept = f" (the first {LARGEST_RESULT >> 20} MiB are kept)" if len(data) > LARGEST_RESULT else ""
    way_on = f'read_resource(uri="{uri}", offset={len(head.encode())})'
    return f"{head}\n[... {len(data):,} bytes in all{kept}. To read on, call {way_on} ...]\n{tail}"


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return clean_text(value)
    if type(value) is int:
        return str(value)
    if isinstance(value, bytes | bytearray):
        return bytes(value).decode(errors="backslashreplace")
    if isinstance(value, Iterator):
        return f"The tool returned a {type(value).__name__}, which was not read. It should return a list."
    data = to_jsonable_python(value, fallback=str, inf_nan_mode="strings", bytes_mode="base64")
    return clean_text(json.dumps(data, ensure_ascii=False))


def _is_image(value: Any) -> bool:
    if isinstance(value, bytes):
        return value.startswith(tuple(SIGNATURES))
    pillow = sys.modules.get("PIL.Image")
    return isinstance(value, Image) or (pillow is not None and isinstance(value, pillow.Image))


def _as_image(value: Any) -> Image | None:
    if not _is_image(value):
        return None
    if isinstance(value, Image):
        return value
    if isinstance(value, bytes):
        return Image(data=value, media_type=next(kind for mark, kind in SIGNATURES.items() if value.startswith(mark)))
    picture, saved = value.convert("RGBA" if value.has_transparency_data else "RGB"), BytesIO()
    picture.thumbnail((1568, 1568))
    picture.save(saved, "PNG")
    return Image(data=saved.getvalue())
