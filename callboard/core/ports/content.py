"""The content store's port: bytes that are too large for an event, kept by their SHA-256."""

import hashlib
from typing import Protocol

SCHEME = "content"
PAGE_BYTES = 64 * 1024
"""The most text that a model gets from one call. Anything longer goes to the content store."""


class ContentStore(Protocol):
    async def put(self, data: bytes) -> str:
        """Keep the bytes and return their URI."""

    async def get(self, uri: str, start: int = 0, size: int | None = None) -> bytes:
        """The bytes, or a range of them. An unknown URI raises `Refusal`."""


def content_uri(data: bytes) -> str:
    return f"{SCHEME}://{hashlib.sha256(data).hexdigest()}"
