"""The `read_resource` tool: URIs, read through resolvers that are registered by scheme."""

import codecs
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from pydantic import Field

from callboard import threads
from callboard.core.ports.content import PAGE_BYTES, SCHEME
from callboard.core.tools.context import ToolContext
from callboard.core.tools.pictures import take_picture
from callboard.errors import Refusal
from callboard.messages.chat import Image
from callboard.messages.effects import ToolDefinition
from callboard.toolkit.built_in import Arguments, BuiltInTool, Text

Resolver = Callable[[str], str | bytes | Awaitable[str | bytes]]
SIZE = PAGE_BYTES - 1024
PICTURE = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF.{4}WEBP", re.DOTALL)


class ResourceArguments(Arguments):
    uri: Text = Field(description="The URI, exactly as it was given.")
    offset: int = Field(0, description="Bytes to skip.")


class ResourceReaderExecutor(BuiltInTool):
    """`content://` is the run's content store. A resolver, sync or async, takes a URI and must only read."""

    _arguments = ResourceArguments
    definition = ToolDefinition(
        name="read_resource",
        description="Read on in a long result by its URI, from a byte offset.",
        parameters=ResourceArguments.parameters(),
        effects="read",
    )

    def __init__(self, resolvers: Mapping[str, Resolver] | None = None) -> None:
        self._resolvers = {scheme.lower(): resolver for scheme, resolver in (resolvers or {}).items()}

    def register(self, scheme: str, resolver: Resolver) -> None:
        """Have `resolver` fetch the resources whose URIs have this scheme."""
        self._resolvers[scheme.lower()] = resolver

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> str | Image:
        uri, offset = arguments["uri"].strip(), arguments.get("offset", 0)
        scheme = uri.partition(":")[0].lower() if ":" in uri else ""
        if offset < 0:
            raise Refusal("`offset` counts bytes from the start, so it is 0 or more.")
        if resolver := self._resolvers.get(scheme):
            whole = await threads.call(resolver, uri)
            data = (whole.encode(errors="replace") if isinstance(whole, str) else whole)[offset : offset + SIZE + 1]
        elif scheme == SCHEME and context.content is not None:
            data = await context.content.get(uri, offset, SIZE + 1)
            if not offset and PICTURE.match(data):
                image: Image = (await threads.call(take_picture, await context.content.get(uri)))[0]
                return image
        else:
            known = ", ".join(sorted({*self._resolvers, *[SCHEME] * (context.content is not None)})) or "none"
            raise Refusal(f"No resolver reads '{uri[:100]}'. The known schemes: {known}. For a file, use read.")
        if not data:
            return f"[There is nothing at offset {offset}.]"
        # An offset may fall inside a character, and so may the page's end.
        start = next((at for at, byte in enumerate(data[:4]) if byte & 0xC0 != 0x80), 0) if offset else 0
        size = SIZE if data.decode(errors="replace").count("\ufffd") < 100 else SIZE // 3
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        text = decoder.decode(data[start:size], len(data) <= size)
        if len(data) <= size:
            return text
        return f"{text}\n[There is more. Read on with offset={offset + size - len(decoder.getstate()[0])}.]"
