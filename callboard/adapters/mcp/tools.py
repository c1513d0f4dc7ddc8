"""A server's tools and resources as Callboard tools."""

import base64
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, validators
from mcp import Client, types
from mcp.shared.exceptions import MCPError

from callboard.adapters.mcp.connection import Connection
from callboard.adapters.mcp.server import McpServer
from callboard.core.tools.context import ToolContext
from callboard.core.tools.contract import Tool
from callboard.core.tools.globs import name_matches
from callboard.core.values import digest
from callboard.errors import CallboardError, ConfigurationError, OutcomeUnknown, Refusal
from callboard.messages.chat import Image, ToolResult
from callboard.messages.effects import ToolDefinition, ToolEffectDeclaration
from callboard.text import clip

MAX_PAGES = 1000
LONGEST_INSTRUCTIONS = 16_000
Action = Callable[[Client, dict[str, Any]], Awaitable[ToolResult]]


class McpTool(Tool):
    def __init__(self, connection: Connection, name: str, listed: types.Tool, action: Action, briefing: str) -> None:
        server = connection.server
        hints = (server.trusted and listed.annotations) or types.ToolAnnotations()
        # The specification takes a tool to reach the outside world unless it says otherwise.
        reading = "read" if hints.open_world_hint is False else ["read", "network"]
        hinted = reading if hints.read_only_hint else "external"
        # What the user gave for this name, or else for the first glob that matches it.
        matching = (effects for glob, effects in server.effects.items() if name_matches(glob, listed.name))
        declared = server.effects.get(listed.name) or next(matching, None)
        self.definition = ToolDefinition(
            name=name,
            description=listed.description or listed.title or listed.name,
            parameters=_usable(listed.input_schema),
            effects=declared or ToolEffectDeclaration(hinted),
            idempotent=bool(hints.idempotent_hint or hints.read_only_hint) and not declared,
            timeout=server.timeout,
            untrusted=server.untrusted,
        )
        self._connection, self._action, self._briefing = connection, action, briefing

    async def briefing(self, context: ToolContext[Any]) -> str:
        return self._briefing

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            return super().validate(arguments)
        except Refusal:
            raise
        except Exception:  # A `$ref` to nowhere, or a pattern in another dialect: the server will check.
            return dict(arguments)

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> ToolResult:
        try:
            # The extra second lets the runtime's own timeout, which it records as one, come first.
            result = await self._connection.ask(
                lambda client: self._action(client, arguments), self.definition.timeout + 1
            )
        except CallboardError as error:
            await self._connection.log_failure(self.definition.name, context.redactor.text)
            if isinstance(error, OutcomeUnknown) and not self.definition.effects.read_only:
                raise
            return ToolResult(text=str(error), status="failed")
        if result.status == "failed":
            await self._connection.log_failure(self.definition.name, context.redactor.text)
        return result


@asynccontextmanager
async def connected(server: McpServer) -> AsyncIterator[list[Tool]]:
    connection = Connection(server)
    try:
        try:
            instructions, found = await connection.ask(_catalogue, server.connect_timeout)
        except CallboardError as error:
            raise ConfigurationError(str(error)) from None
        tools: dict[str, Tool] = {}
        briefing = instructions and f"The MCP server '{server.name}' says of its tools:\n{instructions}"
        for listed, action in found:
            name = tool_name(server.name, listed.name)
            name = tool_name(server.name, f"{listed.name} ") if name in tools else name
            if _matches(listed.name, server.include) and not _matches(listed.name, server.exclude):
                tools[name] = McpTool(connection, name, listed, action, briefing)
        yield list(tools.values())
    finally:
        await connection.close()


def _matches(name: str, globs: Iterable[str]) -> bool:
    return any(name_matches(glob, name) for glob in globs)


def tool_name(server: str, tool: str) -> str:
    """`SERVER__TOOL`. A name that is illegal, too long or ambiguous is mended and gets a hash."""
    name = f"{server}__{tool}"
    if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) and name.index("__") == len(server):
        return name
    return re.sub(r"[^A-Za-z0-9_-]", "_", f"{server[:20]}__{tool}")[:55] + f"_{digest([server, tool])[:8]}"


async def _catalogue(client: Client) -> tuple[str, list[tuple[types.Tool, Action]]]:
    """The server's instructions and its tools."""
    has = client.server_capabilities
    # Some servers have tools and forget to say so.
    listed = await _pages(client.list_tools, "tools", optional=has.tools is None)
    # Sorted, because a server's order may vary, and a prompt cache needs the same list each time.
    by_name = sorted({tool.name: tool for tool in listed}.items())
    found: list[tuple[types.Tool, Action]] = [(tool, partial(_call, name)) for name, tool in by_name]
    if has.resources is not None:
        uri = {"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]}
        for name, description, schema, action in (
            ("list_resources", "List this server's resources and URI templates.", {"type": "object"}, _list),
            ("read_resource", "Read one of this server's resources by its URI.", uri, _read),
        ):
            # A URI of the model's choosing may lead anywhere.
            hints = types.ToolAnnotations(read_only_hint=True, open_world_hint=action is _read)
            tool = types.Tool(name=name, description=description, input_schema=schema, annotations=hints)
            found.append((tool, action))
    return clip((client.instructions or "").strip(), LONGEST_INSTRUCTIONS), found


async def _pages(fetch: Callable[..., Awaitable[Any]], field: str, optional: bool = False) -> list[Any]:
    items: list[Any] = []
    cursors: list[str | None] = [None]
    while len(cursors) <= MAX_PAGES:
        try:
            page = await fetch(cursor=cursors[-1])
        except MCPError as error:
            if optional and error.code == types.METHOD_NOT_FOUND:
                return items
            raise
        items += getattr(page, field)
        if page.next_cursor in cursors or not (page.next_cursor or getattr(page, field)):
            return items
        cursors.append(page.next_cursor)
    raise ValueError(f"its list of {field} goes on for over {MAX_PAGES} pages")


async def _call(name: str, client: Client, arguments: dict[str, Any]) -> ToolResult:
    result = await client.call_tool(name, arguments)
    parts = [_part(block) for block in result.content]
    if result.structured_content is not None and not _is_repeated(result.structured_content, parts):
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return _result(parts, result.is_error)


def _is_repeated(structured: Any, parts: list[str | Image]) -> bool:
    """Whether the text already holds it, as the specification advises. Python's SDK wraps it in `result`."""
    texts = [part for part in parts if isinstance(part, str)]
    values = []
    for text in texts:
        with suppress(ValueError, RecursionError):
            values.append(json.loads(text))
    wholes = [*texts, *values, *filter(None, [texts, values])]
    return any(structured in (whole, {"result": whole}) for whole in wholes)


async def _list(client: Client, arguments: dict[str, Any]) -> ToolResult:
    resources = await _pages(client.list_resources, "resources")
    templates = await _pages(client.list_resource_templates, "resource_templates", optional=True)
    entries = [(item.uri, item) for item in resources] + [(item.uri_template, item) for item in templates]
    return _result([f"{uri}  {item.description or item.name}" for uri, item in entries] or ["No resources."])


async def _read(client: Client, arguments: dict[str, Any]) -> ToolResult:
    return _result(map(_part, (await client.read_resource(arguments["uri"])).contents))


def _part(block: Any) -> str | Image:
    match block:
        case types.TextContent() | types.TextResourceContents():
            return block.text
        case types.EmbeddedResource():
            return _part(block.resource)
        case types.ResourceLink():
            return f"[resource {block.uri}: {block.description or block.name}]"
    data = base64.b64decode(block.blob if isinstance(block, types.BlobResourceContents) else block.data)
    kind = block.mime_type or "binary data"
    if kind.startswith("image/"):
        return Image(data=data, media_type=kind)
    return data.decode(errors="replace") if kind.startswith("text/") else f"[{len(data)} bytes of {kind}, not shown]"


def _result(parts: Iterable[str | Image], failed: bool = False) -> ToolResult:
    parts = list(parts)
    return ToolResult(
        text="\n".join(part for part in parts if isinstance(part, str)),
        images=tuple(part for part in parts if isinstance(part, Image)),
        status="failed" if failed else "completed",
    )


def _usable(schema: dict[str, Any]) -> dict[str, Any]:
    """An invalid schema would make a provider refuse every request, so it becomes descriptions."""
    try:
        dialect: Any = validators.validator_for(schema, Draft202012Validator)
        dialect.check_schema(schema, format_checker=None)
    except SchemaError:
        named = schema.get("properties")
        described = named.items() if isinstance(named, dict) else ()
        return {"type": "object", "properties": {name: {"description": json.dumps(was)} for name, was in described}}
    return schema
