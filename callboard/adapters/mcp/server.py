"""An MCP server as the user describes it."""

import importlib
import importlib.util
import os
import shlex
import shutil
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from callboard import threads
from callboard.adapters.credentials import secret_values
from callboard.core.tools.contract import Tool, ToolSource
from callboard.errors import ConfigurationError, MissingExtra
from callboard.guards import host_code
from callboard.kinds import check_kinds
from callboard.messages.effects import DEFAULT_TIMEOUT, Effects, ToolEffectDeclaration


class McpServer(ToolSource):
    """Put one in an agent's `tools=`. Its tools are named `NAME__TOOL`, and count as `external` by default.

    Args:
        command: a program that serves on stdio, as an argv list or a command line. No shell runs it.
        url: the address of a server on streamable HTTP.
        env: variables for the program, which otherwise gets only the basics, such as PATH and HOME.
        effects: what all its tools do, or a dict of that by the server's own tool names, which may be globs.
        trusted: believe the server's annotations where `effects` is silent.
        untrusted: its results count as untrusted content. Clear this if no stranger can write what it returns.
        include, exclude: globs for the tools to offer and to hide.
        timeout: seconds for one call.
        connect_timeout: seconds to start the server and list its tools.
        sse: `url` speaks the older HTTP+SSE transport.
    """

    def __init__(
        self,
        name: str,
        command: str | Path | Sequence[str | Path] | None = None,
        *,
        args: Sequence[str | Path] = (),
        url: str | None = None,
        env: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        cwd: str | Path | None = None,
        effects: Effects | Mapping[str, Effects] | None = None,
        trusted: bool = False,
        untrusted: bool = True,
        include: Iterable[str] = ("*",),
        exclude: Iterable[str] = (),
        timeout: float = DEFAULT_TIMEOUT,
        connect_timeout: float = 30,
        sse: bool = False,
    ) -> None:
        if importlib.util.find_spec("mcp") is None:
            raise MissingExtra("An MCP server", "mcp")
        if not isinstance(name, str) or not name.strip():
            raise ConfigurationError('An MCP server needs a name first, as in McpServer("files", command=...).')
        check_kinds("An MCP server", locals())
        if bool(command) == bool(url):
            raise ConfigurationError(f"MCP server '{name}' needs either command= or url=, and not both.")
        if not all(isinstance(s, int | float) and 0 < s < float("inf") for s in (timeout, connect_timeout)):
            raise ConfigurationError(f"MCP server '{name}' needs finite timeouts above zero.")
        try:
            self.command = [*_argv(command), *map(str, args)] if command else []
            parts = urlsplit(url or "")
        except ValueError as error:
            raise ConfigurationError(f"MCP server '{name}' has a command or url that is wrong: {error}.") from None
        if url and (parts.scheme not in ("http", "https") or not parts.hostname):
            raise ConfigurationError(f"MCP server '{name}' needs a url that starts with http:// or https://.")
        self.name, self.url, self.cwd, self.sse, self.trusted = name, url, cwd, sse, trusted
        self.untrusted = untrusted
        host_code.starts(self.command, cwd)
        self.timeout, self.connect_timeout = timeout, connect_timeout
        self.env = {key: str(value) for key, value in (env or {}).items()}
        self.headers = {key: str(value).strip() for key, value in (headers or {}).items()}
        self.address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}" if url else self.command[0]
        named = (self.env, self.headers, dict(parse_qsl(parts.query)), {"": " ".join([url or "", *self.command])})
        self.secrets = [secret for values in named for secret in secret_values(values)]
        self.include, self.exclude = ([g] if isinstance(g, str) else list(g) for g in (include, exclude))
        by_name = effects if isinstance(effects, Mapping) else {} if effects is None else {"*": effects}
        self.effects = {
            glob: given if isinstance(given, ToolEffectDeclaration) else ToolEffectDeclaration(given)
            for glob, given in by_name.items()
        }

    def __repr__(self) -> str:
        return f"<McpServer {self.name!r} at {self.address}>"

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Sequence[Tool]]:
        tools = await threads.call(importlib.import_module, "callboard.adapters.mcp.tools")
        async with tools.connected(self) as offered:
            yield offered


def _argv(command: str | Path | Sequence[str | Path]) -> list[str]:
    if not isinstance(command, str | Path):
        return [str(part) for part in command]
    if isinstance(command, Path) or shutil.which(command) or not command.strip():
        return [str(command)]
    # A backslash is part of a path on Windows, not an escape.
    return shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
