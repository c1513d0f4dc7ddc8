"""Whatever a tool returns, made fit for the journal and the next prompt."""

import json
import sys
from contextlib import suppress
from typing import Any

from callboard.core.ports.content import PAGE_BYTES, ContentStore
from callboard.core.tools.json_values import to_json_value
from callboard.core.tools.pictures import take_picture
from callboard.core.values import clean_text
from callboard.core.workflow.values import ValueType
from callboard.errors import Refusal, describe
from callboard.messages.chat import Image, ToolResult

LARGEST_RESULT = 256 * 1024 * 1024
LARGEST_IMAGES = 15 * 1024 * 1024
SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8")


def take_result(value: Any, kind: ValueType | None = None) -> ToolResult:
    """A tool's return value. Its effect has happened, so no value turns it into a failure."""
    try:
        if isinstance(value, ToolResult):
            return _with_pictures(value.text, list(value.images)).model_copy(update={"status": value.status})
        parts = list(value) if type(value) in (list, tuple) else [value]
        if not (pictures := [part for part in parts if _is_picture(part)]):
            with suppress(ValueError):  # What the type cannot write is written as for a model.
                value = kind.dump(value) if kind and kind.kind is not Any else value
            return ToolResult(text=_as_text(value), is_json=not isinstance(value, str | bytes | bytearray))
        return _with_pictures(
            "\n".join(_as_text(part) for part in parts if not _is_picture(part)) or "(image)", pictures
        )
    except Exception as error:
        return ToolResult(text=f"The call ran, but its {type(value).__name__} cannot be shown: {describe(error)}")


def is_slight(value: Any) -> bool:
    """Whether `take_result` is certain to be quick, so that it needs no thread."""
    if type(value) in (dict, list, tuple) and len(value) <= 50:
        items = value.values() if isinstance(value, dict) else value
        return all(isinstance(item, str | int | float | None) for item in items)
    return isinstance(value, str | int | float | None) or (isinstance(value, ToolResult) and not value.images)


async def fit(text: str, content: ContentStore) -> tuple[str, str | None]:
    """The text, or else its head and tail, and the URI under which all of it was stored."""
    if len(text) <= PAGE_BYTES // 4 or len(data := text.encode()) <= PAGE_BYTES:
        return text, None
    uri = await content.put(data[:LARGEST_RESULT])
    head = data[: PAGE_BYTES // 4].decode(errors="ignore")
    tail = data[-PAGE_BYTES // 16 :].decode(errors="ignore")
    kept = f" (the first {LARGEST_RESULT >> 20} MiB are kept)" if len(data) > LARGEST_RESULT else ""
    way_on = f'read_resource(uri="{uri}", offset={len(head.encode())})'
    return f"{head}\n[... {len(data):,} bytes in all{kept}. To read on, call {way_on} ...]\n{tail}", uri


def _as_text(value: Any) -> str:
    if isinstance(value, bytes | bytearray):
        return bytes(value).decode(errors="backslashreplace")
    return clean_text(value if isinstance(value, str) else json.dumps(to_json_value(value), ensure_ascii=False))


def _is_picture(value: Any) -> bool:
    if isinstance(value, bytes):
        return value.startswith(SIGNATURES) or (value[:4], value[8:12]) == (b"RIFF", b"WEBP")
    pillow = sys.modules.get("PIL.Image")
    return isinstance(value, Image) or (pillow is not None and isinstance(value, pillow.Image))


def _with_pictures(text: str, pictures: list[Any]) -> ToolResult:
    images, notes, room = [], [], LARGEST_IMAGES
    for number, given in enumerate(pictures, 1):
        try:
            image, note = take_picture(given.data if isinstance(given, Image) else given)
            if (room := room - len(image.data)) < 0:
                raise Refusal(f"one result holds {LARGEST_IMAGES >> 20} MiB of pictures at most")
            images.append(image)
        except Refusal as why:
            note = f"(Picture {number} is left out: {why}.)"
        notes.append(note)
    return ToolResult(text="\n".join(filter(None, [text, *notes])), images=tuple(images))
