import re

import pytest

from callboard.core.tools.context import ToolContext
from callboard.errors import Refusal
from callboard.testing.stores import InMemoryJsonArgumentStore, InMemoryToolkitContentStore
from callboard.toolkit import (
    ResourceReaderExecutor,
    ToolDiscoveryExecutor,
    ToolkitPackBundle,
    build_tools,
    tool_snapshot,
)

SCRIPT = """
from callboard import tool
@tool(effects="read")
def double(n: int) -> int:
    return 2 * n
"""


def test_fingerprint_depends_on_the_definitions_alone(root):
    pack = ToolkitPackBundle("files", build_tools(root, ["read", "ls"]))
    assert pack.fingerprint == tool_snapshot(build_tools(root.parent, ["ls", "read"])).fingerprint
    read, ls = pack
    ls.definition = ls.definition.model_copy(update={"description": "Another"})
    assert pack.fingerprint != tool_snapshot([read, ls]).fingerprint


async def test_scripts_load_only_when_named_and_a_broken_one_is_skipped(root, put, monkeypatch):
    for name, text in {"a": "def (", "b": SCRIPT, "c": "raise SystemExit", "d": SCRIPT, "_e": "1/0"}.items():
        put(f"tools/{name}.py", text)
    assert build_tools(root, []) == []
    warned = []
    monkeypatch.setattr("callboard.log.warn", lambda event, **fields: warned.append(fields["path"]))
    (double,) = build_tools(root, [], scripts=[root / "tools", root / "gone.py"])
    assert len(warned) == 4
    assert await double.execute({"n": 4}, ToolContext()) == 8


async def test_stored_content_is_read_on_without_loss():
    text, context = "é€😀" * 20_000, ToolContext(content=InMemoryToolkitContentStore())
    arguments, parts = {"uri": await context.content.put(text.encode())}, []
    while True:
        page = await ResourceReaderExecutor().execute(arguments, context)
        assert len(page.encode()) <= 65536
        parts.append(page.partition("\n")[0])
        if not (more := re.search(r"offset=(\d+)", page)):
            break
        arguments["offset"] = int(more[1])
    assert "".join(parts) == text


async def test_unknown_schemes_fail_closed():
    reader = ResourceReaderExecutor({"memo": str.upper})
    assert await reader.execute({"uri": "memo://a"}, ToolContext()) == "MEMO://A"
    for uri in ("file:///a", "memo", "content://abc"):
        with pytest.raises(Refusal, match="known schemes: memo"):
            await reader.execute({"uri": uri}, ToolContext())


async def test_discovery_finds_and_enables_nothing(root):
    discovery = ToolDiscoveryExecutor([ToolkitPackBundle("all", build_tools(root))])
    assert discovery.search("list git commits")[0].name == "git_log"
    assert "does not enable" in await discovery.execute({"query": "shell"}, ToolContext())


async def test_argument_store_keeps_json_copies():
    store = InMemoryJsonArgumentStore()
    uri = await store.put({"a": (1,), "b": 2})
    assert (uri, await store.get(uri)) == (await store.put({"b": 2, "a": [1]}), {"a": [1], "b": 2})
    with pytest.raises(Refusal, match="JSON"):
        await store.put({"a": object()})
