"""The `mcpServers` JSON that desktop apps and editors keep."""

import json
import os
import re
from pathlib import Path
from typing import Any

from callboard.adapters.mcp.server import McpServer
from callboard.errors import ConfigurationError

_STRING = r'("(?:[^"\\\n]|\\.)*")'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(_STRING + r"|,(?=\s*[]}])")
_VARIABLE = re.compile(r"\$\{(?:env:)?([\w:-]+?)(?::-([^}]*))?\}")
_FIELDS: dict[str, tuple[tuple[type, ...], tuple[str, ...]]] = {
    "command": ((str, list), ("command",)),
    "args": ((list,), ("args",)),
    "url": ((str,), ("url", "serverUrl", "httpUrl")),
    "env": ((dict,), ("env",)),
    "headers": ((dict,), ("headers",)),
    "cwd": ((str,), ("cwd",)),
    "effects": ((str, list, dict), ("effects",)),
    "trusted": ((bool,), ("trusted",)),
    "include": ((list,), ("include", "includeTools")),
    "exclude": ((list,), ("exclude", "excludeTools", "disabledTools")),
    "timeout": ((int, float), ("timeout",)),
}
"""For each argument of `McpServer`: its JSON types, and what various apps call it."""


def load_mcp_servers(path: str | Path) -> list[McpServer]:
    """The servers in a file that are not disabled. Other apps' settings in it are ignored."""
    path = Path(path).expanduser()
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
        for pattern in (_COMMENT, _LAST_COMMA):
            text = pattern.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)
        document = json.loads(text)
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
    settings: dict[str, Any] = {}
    for field, (kinds, spellings) in _FIELDS.items():
        for key in spellings:
            if (value := entry.get(key)) is None:
                continue
            if not isinstance(value, kinds):
                raise ConfigurationError(f"'{key}' of MCP server '{name}' must be a {kinds[-1].__name__}.")
            settings[field] = _expand(value, name)
    if (
        "args" in settings
        and isinstance(command := settings.get("command"), str)
        and os.path.dirname(command.split(" ")[0])
    ):
        settings["command"] = [os.path.expanduser(command)]  # A path, which may hold spaces.
    if settings.get("timeout", 0) >= 5000:  # Some apps count milliseconds.
        settings["timeout"] /= 1000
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
