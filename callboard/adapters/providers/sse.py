"""Server-sent events, read straight from a response's bytes. The SDKs' own readers cost several times as much."""

import json
from typing import Any

from pydantic_core import from_json

LARGEST_EVENT = 64 * 1024 * 1024


class EventParser:
    """Gives the JSON in each event's `data`. The three wire formats all name an event's type inside it."""

    def __init__(self) -> None:
        self.done = False
        """Whether the server has sent `[DONE]`."""
        self._line = bytearray()
        self._data: list[bytes] = []
        self._size = 0
        self._after_return = False

    def feed(self, chunk: bytes) -> list[Any]:
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        self._size += len(chunk)
        if self._size > LARGEST_EVENT:
            raise ValueError(f"an event is larger than {LARGEST_EVENT >> 20} MiB")
        lines = chunk.splitlines()
        rest = lines.pop() if lines and not chunk.endswith((b"\n", b"\r")) else b""
        if lines and self._line:
            lines[0], self._line = bytes(self._line) + lines[0], bytearray()
        self._line += rest
        events = []
        for line in lines:
            if line.startswith((b"data:", b"\xef\xbb\xbfdata:")):
                self._data.append(line.partition(b":")[2])
            elif not line:
                data, self._data, self._size = b"\n".join(self._data).strip(), [], 0
                if data == b"[DONE]":
                    self.done = True
                elif data and not self.done:
                    events.append(_parsed(data))
        return events


def _parsed(data: bytes) -> Any:
    try:
        return from_json(data)
    except ValueError:  # Half a surrogate pair, which the slower parser keeps for the next event to complete.
        return json.loads(data)
