"""Keeping known secrets out of the journal, out of prompts and off the screen."""

import hashlib
import json
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property, lru_cache
from secrets import token_hex
from typing import Any, TypeVar

from pydantic import BaseModel

from callboard.core.values import clean_text
from callboard.errors import Refusal
from callboard.messages.chat import ToolCall
from callboard.messages.tasks import SecretFingerprint

MARK = "[REDACTED]"
SHORTEST_FINGERPRINTED = 8
"""A shorter secret could be guessed from its fingerprint."""
_SALT = token_hex(8)
"""One for the process, so that each secret is hashed once however many runs it starts."""
Model = TypeVar("Model", bound=BaseModel)


class Redactor:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self.secrets = tuple(dict.fromkeys(filter(None, secrets)))
        spellings = {
            form
            for secret in self.secrets
            for form in (secret, json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1])
        }
        self._spellings = sorted(spellings, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, self._spellings))) if spellings else None

    @cached_property
    def fingerprints(self) -> tuple[SecretFingerprint, ...]:
        """Salted marks by which a process that lacks the secrets can still find them. Short secrets have none."""
        return tuple(fingerprint(secret, _SALT) for secret in self.secrets if len(secret) >= SHORTEST_FINGERPRINTED)

    def text(self, text: str) -> str:
        """The text with `[REDACTED]` in the place of each secret."""
        text = clean_text(text)
        return self._pattern.sub(MARK, text) if self._pattern else text

    def unfinished(self, text: str) -> str:
        """For a text that is still growing: also without an ending that may be the start of a secret."""
        text = self.text(text)
        starts = (size for form in self._spellings for size in range(4, len(form)) if text.endswith(form[:size]))
        return text[: len(text) - max(starts, default=0)]

    def data(self, data: bytes) -> bytes:
        """As `text`, for bytes."""
        for spelling in self._spellings:
            data = data.replace(spelling.encode(errors="replace"), MARK.encode())
        return data

    def value(self, value: Any) -> Any:
        """The same for every string inside JSON or a message."""
        return _map_text(self.text, value) if self._pattern else value

    def model(self, model: Model) -> Model:
        """As `text`, for every field of a pydantic model."""
        redacted: Model = self.value(model)
        return redacted

    def schema(self, schema: Any) -> Any:
        """A JSON Schema without secrets. A default that holds one is left out, or a model would pass the mark."""
        if isinstance(schema, dict) and self._pattern:
            kept = (item for item in schema.items() if item[0] != "default" or self.value(item[1]) == item[1])
            return {key: self.schema(value) for key, value in kept}
        return list(map(self.schema, schema)) if isinstance(schema, list) else self.value(schema)

    def hide(self, call: ToolCall, salt: str) -> ToolCall:
        """The call with its secrets redacted in such a way that `reveal` can put them back for the tool."""
        if not self._pattern or (redacted := self.model(call)) is call:
            return call
        marks: list[str] = []
        pattern = re.compile(f"{self._pattern.pattern}|{re.escape(MARK)}")

        def mark(found: re.Match[str]) -> str:
            marks.append("" if found[0] == MARK else _slow_hash(found[0], salt))
            return MARK

        arguments = _map_text(lambda text: pattern.sub(mark, text), call.arguments)
        return redacted.model_copy(update={"arguments": arguments, "redacted": tuple(marks)})

    def reveal(self, call: ToolCall, salt: str) -> dict[str, Any]:
        """The arguments as the model gave them."""
        if not call.redacted:
            return call.arguments
        known = {"": MARK} | {_slow_hash(spelling, salt): spelling for spelling in self._spellings}
        if not known.keys() >= set(call.redacted):
            raise Refusal("The arguments held a secret that this team no longer has, so the call was not run.")
        marks = iter(call.redacted)
        arguments: dict[str, Any] = _map_text(
            lambda text: re.sub(re.escape(MARK), lambda _: known[next(marks)], text), call.arguments
        )
        return arguments


def fingerprint(secret: str, salt: str) -> SecretFingerprint:
    return SecretFingerprint(length=len(secret), salt=salt, hint=_hint(secret, salt), digest=_slow_hash(secret, salt))


def find_secrets(value: Any, fingerprints: Iterable[SecretFingerprint], known: Collection[str] = ()) -> Iterator[str]:
    """The secrets with these fingerprints that occur in a JSON value. Those that are `known` are not looked for."""
    texts: list[str] = []
    _map_text(lambda text: texts.append(text) or text, value)  # type: ignore[func-returns-value]
    for mark in fingerprints:
        if any(len(secret) == mark.length and fingerprint(secret, mark.salt) == mark for secret in known):
            continue
        windows = (text[at : at + mark.length] for text in texts for at in range(len(text) - mark.length + 1))
        likely = {window for window in windows if _hint(window, mark.salt) == mark.hint}
        yield from (window for window in likely if _slow_hash(window, mark.salt) == mark.digest)


def _hint(text: str, salt: str) -> int:
    return zlib.crc32((salt + text).encode(errors="replace")) & 0xFFF


@lru_cache(maxsize=256)
def _slow_hash(text: str, salt: str) -> str:
    return hashlib.pbkdf2_hmac("sha256", text.encode(errors="replace"), salt.encode(), 10_000, 8).hex()


def _map_text(change: Callable[[str], Any], value: Any) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {_map_text(change, key): _map_text(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_map_text(change, item) for item in value)
    if not isinstance(value, BaseModel):
        return value
    # A field that takes one of a few fixed words, such as `type` or `status`, holds no secret.
    fields = {name: old for name, old in value if name not in ("type", "status", "role", "kind", "source", "verdict")}
    changed = {name: new for name, old in fields.items() if (new := _map_text(change, old)) != old}
    return value.model_copy(update=changed) if changed else value
