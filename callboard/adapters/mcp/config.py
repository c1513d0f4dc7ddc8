"""The `mcpServers` JSON that desktop apps and editors keep."""

import json
import os
import re
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, StrictBool, ValidationError

from callboard.adapters.mcp.server import McpServer
from callboard.errors import ConfigurationError
from callboard.guards import host_code

_VARIABLE = re.compile(r"\$\{(?:env:)?([\w:-]+?)(?::-([^}]*))?\}")


class _Entry(BaseModel):
    """The arguments of `McpServer`, under the names that various apps give them."""

    command: str | list[Any] | None = None
    args: list[Any] | None = None
    url: str | None = Field(None, validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    env: dict[str, Any] | None = None
    headers: dict[str, Any] | None = None
    cwd: str | None = None
    effects: str | list[str] | dict[str, Any] | None = None
    trusted: StrictBool | None = None
    untrusted: StrictBool | None = None
    include: list[str] | None = Field(None, validation_alias=AliasChoices("include", "includeTools"))
    exclude: list[str] | None = Field(None, validation_alias=AliasChoices("exclude", "excludeTools", "disabledTools"))
    timeout: float | None = None
    """Seconds."""


def load_mcp_servers(path: str | Path) -> list[McpServer]:
    """The servers in a file that are not disabled. Other apps' settings in it are ignored."""
    import json5

    path = Path(path).expanduser()
    host_code.made_from(path)
    try:
        data = path.read_bytes()
        document = json5.loads(data.decode(json.detect_encoding(data)))
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigurationError(f"Cannot read the MCP file {path}: {error}.") from None
    entries = _entries(document)
    if entries is None:
        raise ConfigurationError(
            f'{path} lists no MCP servers. It should look like {{"mcpServers": {{"NAME": {{"command": ...}}}}}}.'
        )
    try:
        return [
            _server(name, entry)
            for name, entry in entries.items()
            if not entry.get("disabled") and entry.get("enabled", True)
        ]
    except ConfigurationError as error:
        raise ConfigurationError(f"In {path}: {error}") from None


def _entries(document: Any) -> dict[str, dict[str, Any]] | None:
    if not isinstance(document, dict):
        return None
    for key in ("mcpServers", "servers", "context_servers", "mcp"):
        if isinstance(inner := document.get(key), dict) and not {"command", "url"} & set(inner):
            return _entries(inner)
    return document if all(isinstance(entry, dict) for entry in document.values()) else None


def _server(name: str, entry: dict[str, Any]) -> McpServer:
    try:
        settings = _expand(_Entry.model_validate(entry).model_dump(exclude_none=True), name)
    except ValidationError as error:
        problem = error.errors()[0]
        raise ConfigurationError(f"'{problem['loc'][0]}' of MCP server '{name}': {problem['msg']}.") from None
    if (
        "args" in settings
        and isinstance(command := settings.get("command"), str)
        and os.path.dirname(command.split(" ")[0])
    ):
        settings["command"] = [os.path.expanduser(command)]  # A path, which may hold spaces.
    kind = entry.get("type") or entry.get("transport")
    sse = kind == "sse" or (not kind and settings.get("url", "").rstrip("/").endswith("/sse"))
    return McpServer(name, sse=sse, **settings)


def _expand(value: Any, server: str) -> Any:
    def replace(found: re.Match[str]) -> str:
        known = {"workspaceFolder": os.getcwd(), "userHome": os.path.expanduser("~"), **os.environ}
        if found[2] is not None:
            return known.get(found[1]) or found[2]
        if found[1] not in known:
            raise ConfigurationError(
                f"MCP server '{server}' uses {found[0]}, which is not set. "
                "Set it in the environment, or write the value."
            )
        return known[found[1]]

    if isinstance(value, dict):
        return {key: _expand(item, server) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, server) for item in value]
    if isinstance(value, str):
        return _VARIABLE.sub(replace, value)
    return value
