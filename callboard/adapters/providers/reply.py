"""Putting a streamed reply together."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Any, Literal

from pydantic_core import from_json

from callboard.adapters.providers.history import Json, free_id, to_json
from callboard.core.ports.model import OnDelta
from callboard.messages.chat import ChatMessage, NativeReply, ToolCall, Usage

Ending = Literal["complete", "truncated", "refused"]


class ServerError(Exception):
    """The server reported a failure: by its status, or inside a stream that began with 200."""

    def __init__(self, body: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> None:
        self.body, self.status, self.headers = body, status, headers or {}


class BrokenStream(Exception):
    """The reply stopped, or turned to junk, without a word from the server. Nobody knows what it cost."""


@dataclass
class Draft:
    """A tool call whose arguments are still arriving."""

    id: str = ""
    name: str = ""
    fragments: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)

    def add(self, fragment: Any) -> None:
        if fragment is not None:
            self.fragments.append(fragment if isinstance(fragment, str) else to_json(fragment))

    def arguments(self) -> Json | None:
        try:
            value = from_json(joined(self.fragments))
            to_json(value)  # NaN and 1e999 parse, but could never be sent back.
        except ValueError:
            return None
        return value if isinstance(value, dict) else None


class Reader(ABC):
    """Takes one wire format's events. A reply counts only once an event has set `ending`."""

    def __init__(self, on_delta: OnDelta, limit: int) -> None:
        self._on_delta = on_delta
        self._unreported: list[tuple[Literal["text", "thinking"], str]] = []
        self.limit = limit
        self.said: dict[str, list[str]] = {"text": [], "thinking": []}
        self.drafts: list[Draft] = []
        self.ending: Ending | None = None
        self.usage = Usage()
        self.reported_cost: float | None = None
        self.refusal = ""
        """Why the provider's filter stopped the reply, if it said."""

    @property
    def has_output(self) -> bool:
        """Whether the model has begun to write, if only reasoning that is not shown."""
        return any(self.said.values()) or bool(self.drafts or self.usage.output_tokens)

    @abstractmethod
    def feed(self, event: Json) -> None: ...

    @abstractmethod
    def feed_whole(self, body: Json) -> None:
        """Take the reply of a server that does not stream."""

    @abstractmethod
    def finish(self) -> Any:
        """Complete `said` and `drafts`. Return what must go back to this provider, if anything."""

    def say(self, kind: Literal["text", "thinking"], piece: str | None) -> None:
        if piece:
            self.said[kind].append(piece)
            self._unreported.append((kind, piece))

    def report(self) -> None:
        """Hand on what has been said since the last time. Pieces that came together go as one."""
        said, self._unreported = self._unreported, []
        for kind, pieces in groupby(said, itemgetter(0)):
            self._on_delta(kind, joined(map(itemgetter(1), pieces)))

    def message(self, origin: str) -> ChatMessage:
        if self.ending is None:
            raise BrokenStream("the stream ended before the reply did")
        native = self.finish()
        self.report()
        used: set[str] = set()
        calls = []
        for draft in self.drafts:
            arguments, text = draft.arguments(), joined(draft.fragments)
            cut = self.ending == "truncated" and draft is self.drafts[-1]
            broken = arguments is None and (cut or text.strip() not in ("", "null"))
            calls.append(
                ToolCall(
                    id=free_id(draft.id, used),
                    name=draft.name,
                    arguments=arguments or {},
                    malformed=text if broken else None,
                )
            )
        return ChatMessage(
            role="assistant",
            text=joined(self.said["text"]),
            thinking=joined(self.said["thinking"]),
            tool_calls=tuple(calls),
            native=NativeReply(origin=origin, data=native) if native else None,
            truncated=self.ending == "truncated",
        )


def joined(pieces: Iterable[str]) -> str:
    """A stream may split a surrogate pair, and half of one can be neither stored nor sent."""
    text = "".join(pieces)
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def openai_usage(prompt: int | None, output: int | None, details: Json | None) -> Usage:
    """OpenAI's count of the prompt already includes the cached tokens."""
    if not prompt:  # No prompt is empty: a server that says zero did not count.
        return Usage(output_tokens=output or None)
    return Usage(
        input_tokens=prompt,
        output_tokens=output,
        cache_read_tokens=(details or {}).get("cached_tokens") or 0,
        cache_write_tokens=(details or {}).get("cache_write_tokens") or 0,
    )
