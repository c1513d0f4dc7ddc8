"""Frames to messages and back. No I/O."""

import json
from typing import Any

from pydantic_core import from_json

from callboard.errors import CallboardError

Message = dict[str, Any]

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
NOT_FOUND = -32002
"""In MCP and ACP, for a resource or a session."""


class JsonRpcError(CallboardError):
    """An error response. A handler raises one to send it."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.data = data


class FrameError(JsonRpcError, ValueError):
    """A frame is not one valid JSON-RPC message."""


def not_served(method: str) -> JsonRpcError:
    return JsonRpcError(METHOD_NOT_FOUND, f"Method '{method}' is not served here.")


class JsonRpcLineCodec:
    """UTF-8 JSON, one message a line. `max_frame_bytes` does not count the line's end."""

    def __init__(self, max_frame_bytes: int = 16 * 2**20) -> None:
        self.max_frame_bytes = max_frame_bytes
        self._partial = bytearray()
        self._skipping = False

    def encode(self, message: Message) -> bytes:
        """One message as a line of bytes."""
        _check(message)
        try:
            frame = json.dumps(message, ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode()
        except (TypeError, ValueError, RecursionError) as error:
            raise FrameError(INVALID_REQUEST, f"The message cannot be written as JSON: {error}.") from None
        if len(frame) > self.max_frame_bytes:
            raise self._too_large()
        return frame + b"\n"

    def decode(self, frame: bytes) -> Message:
        """One frame, with or without its line end."""
        frame = frame.removesuffix(b"\n").removesuffix(b"\r")
        if len(frame) > self.max_frame_bytes:
            raise self._too_large()
        if b"\n" in frame or b"\r" in frame:
            raise FrameError(PARSE_ERROR, "The frame holds a line break. Send each message on one line.")
        try:
            message: Message = from_json(frame, allow_inf_nan=False)
        except ValueError as error:
            raise FrameError(PARSE_ERROR, f"The frame {frame[:80]!r} is not UTF-8 JSON: {error}.") from None
        _check(message)
        return message

    def feed(self, chunk: bytes) -> list[Message | FrameError]:
        """What the chunk completes, in order. A bad frame is returned, not raised, to spare the next."""
        found: list[Message | FrameError] = []
        *ended, rest = chunk.split(b"\n")
        for piece in ended:
            found += self._take(piece)
            if self._partial.strip():
                try:
                    found.append(self.decode(bytes(self._partial)))
                except FrameError as error:
                    found.append(error)
            self._partial.clear()
            self._skipping = False
        return found + self._take(rest)

    def finish(self) -> None:
        """Call at the end of the stream. Raises if it ended inside a frame."""
        cut, self._partial, self._skipping = self._partial.strip(), bytearray(), False
        if cut:
            raise FrameError(PARSE_ERROR, f"The stream ended inside the frame {bytes(cut[:80])!r}.")

    def _take(self, piece: bytes) -> list[Message | FrameError]:
        if self._skipping:
            return []
        if len(self._partial) + len(piece) > self.max_frame_bytes + len(b"\r"):
            self._partial.clear()
            self._skipping = True
            return [self._too_large()]
        self._partial += piece
        return []

    def _too_large(self) -> FrameError:
        return FrameError(INVALID_REQUEST, f"The frame is over the limit of {self.max_frame_bytes} bytes.")


def _check(message: Any) -> None:
    if problem := _problem(message):
        raise FrameError(INVALID_REQUEST, f"Not a JSON-RPC message: {problem}.")


def _problem(message: Any) -> str | None:
    if isinstance(message, list):
        return "batches are not supported"
    if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
        return 'it must be an object with "jsonrpc": "2.0"'
    if sum(key in message for key in ("method", "result", "error")) != 1:
        return "it must have exactly one of method, result and error"
    has_id = type(message.get("id")) in (int, str)
    if "method" in message:
        if not isinstance(message["method"], str) or not isinstance(message.get("params", {}), dict | list):
            return "method must be a string, and params an object or an array"
        return None if has_id or "id" not in message else "a request's id must be a string or an integer"
    if "error" in message:
        error = message["error"]
        if not (isinstance(error, dict) and type(error.get("code")) is int and isinstance(error.get("message"), str)):
            return "an error needs an integer code and a message"
        has_id = has_id or message.get("id") is None  # The peer could not read the request's id.
    return None if has_id else "a response's id must be a string or an integer"
