import json
import os
import subprocess
import sys

import pytest

from callboard.core.tools.context import ToolContext
from callboard.core.tools.contract import BUILT_IN_NAMES
from callboard.errors import ConfigurationError, Refusal
from callboard.guards.access import Access
from callboard.messages.policy import Policy, Rule
from callboard.toolkit import build_tools, system
from tests.parts import need


@pytest.fixture
def outside(root):
    (folder := root.parent / "outside").mkdir()
    (folder / "a.txt").write_text("private")
    return folder


@pytest.mark.parametrize("way", ["../outside/a.txt", "{outside}/a.txt", "link/a.txt", "file-link"])
async def test_no_path_leads_out(workspace, root, outside, way):
    (root / "link").symlink_to(outside)
    (root / "file-link").symlink_to(outside / "a.txt")
    path = way.format(outside=outside)
    for attempt in (
        lambda: workspace.read(path),
        lambda: workspace.ls(path),
        lambda: workspace.write(path, "x", overwrite=True),
        lambda: workspace.edit(path, old="private", new="x"),
    ):
        with pytest.raises(Refusal, match="outside the workspace"):
            await attempt()
    assert (outside / "a.txt").read_text() == "private"


async def test_link_swapped_in_after_the_check_is_not_followed(workspace, root, put, outside):
    put("sub/a.txt", "mine")
    place = workspace.bounds.resolve("sub/a.txt")

    def swap(data):
        (root / "sub").rename(root / "moved")
        (root / "sub").symlink_to(outside)
        return b"changed"

    with pytest.raises(Refusal):
        await workspace.change("sub/a.txt", swap)
    with pytest.raises(NotADirectoryError):
        system.open_file(root, place)
    assert (outside / "a.txt").read_text() == "private"


@pytest.mark.parametrize("name", [".env", "app/.ENV.local", "tls/site.pem", ".ssh/config", ".callboard/j.db"])
async def test_secrets_are_out_of_reach_of_every_file_tool(call, put, root, tools, name):
    need("rg", "apt-get install ripgrep")
    (root / "alias").symlink_to(put(name, "TOKEN=hunter2"))
    put(".env.example", "TOKEN=")
    for path in (name, "alias"):
        with pytest.raises(Refusal, match=r"secret|journal"):
            await call("read", path=path)
    with pytest.raises(Refusal):
        await call("write", path=name, content="", overwrite=True)
    assert "hunter2" not in await call("grep", pattern="TOKEN", glob="*")
    assert await call("find", pattern="*") == ".env.example"
    assert name not in await tools["read"].briefing(ToolContext())


async def test_git_folder_can_be_read_but_not_written(workspace, put):
    put(".git/HEAD", "ref")
    assert (await workspace.read(".git/HEAD")).text == "ref"
    for path in (".git/hooks/pre-commit", "sub/.GIT/info/attributes"):
        with pytest.raises(Refusal, match="belongs to git"):
            await workspace.write(path, "x")


@pytest.mark.parametrize("glob", ["hr", "HR/**", "./h?/", "**/h[r]"])
async def test_journal_and_denied_paths_are_left_out(call, put, root, tools, glob):
    need("rg", "apt-get install ripgrep")
    for name in ("runs.db", "hr/pay.txt", "open.txt"):
        put(name, "word")
    policy = Policy(deny=[Rule(path=glob)])
    context = ToolContext(access=Access((policy,), base=root, protected=(root / "runs.db",)))
    assert await call("ls", context) == await call("find", context, pattern="*") == "open.txt"
    assert (await call("grep", context, pattern="word")).splitlines()[::2] == ["open.txt"]
    assert (await tools["read"].briefing(context)).splitlines()[1:] == ["open.txt"]


async def test_missing_path_names_the_nearest(call, put):
    put("docs/report.pdf")
    put("zebra.txt")
    with pytest.raises(Refusal, match=r"nearest paths: docs/report\.pdf"):
        await call("read", path="report.txt")


async def test_outline_is_bounded_and_shallow_first(workspace, put):
    for number in range(200):
        put(f"data/{number}.csv")
    put("zz.md")
    put("node_modules/x/index.js")
    lines = (await workspace.outline()).splitlines()
    assert len(lines) <= 61
    assert "zz.md" in lines
    assert "more" in lines[-1]
    assert not any("node_modules" in line for line in lines)


@pytest.mark.skipif(system.WINDOWS, reason="Windows has no FIFOs")
async def test_fifo_is_refused_without_blocking(workspace, root):
    os.mkfifo(root / "pipe")
    for attempt in (lambda: workspace.read("pipe"), lambda: workspace.write("pipe", "", overwrite=True)):
        with pytest.raises(Refusal, match="not a regular file"):
            await attempt()


async def test_arguments_are_taken_as_small_models_write_them(call, put):
    put("a.txt", "one\ntwo\nthree\n")
    assert "|two\n[There is more" in await call("read", path="a.txt", start="2", limit="1", member=None)
    with pytest.raises(Refusal, match="It takes: path"):
        await call("read", file="a.txt")


def test_tools_are_built_in_and_terse(workspace):
    tools = build_tools(workspace)
    assert all(tool.built_in and tool.definition.name in BUILT_IN_NAMES for tool in tools)
    shown = [tool.definition.model_dump(include={"name", "description", "parameters"}) for tool in tools]
    assert len(json.dumps(shown, separators=(",", ":"))) < 6500
    assert [tool.definition.name for tool in build_tools(workspace, ["ls", "read"])] == ["ls", "read"]
    with pytest.raises(ConfigurationError, match="Choose from: grep"):
        build_tools(workspace, ["grepp"])


def test_building_tools_loads_no_parser():
    code = "import sys, callboard.toolkit as t; t.build_tools('.'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"pypdf", "PIL", "openpyxl", "httpx2", "chardet"} & set(loaded.split())


async def test_path_that_only_looks_the_same_is_read_and_named_for_a_change(workspace, put):
    put("Mai\u202f1/9\u202fAM.txt", "kept")
    assert (await workspace.read("Mai 1/9 AM.txt")).text == "kept"
    assert [entry.size for entry in await workspace.ls("Mai 1")] == [4]
    with pytest.raises(Refusal, match=r"differs invisibly from 'Mai\\u202f1/9\\u202fAM.txt'"):
        await workspace.write("Mai 1/9 AM.txt", "twin")
    put("Mai\u202f1/9\u00a0AM.txt")
    with pytest.raises(Refusal, match=r"differs invisibly from .* and "):
        await workspace.read("Mai 1/9 AM.txt")


async def test_lookalike_path_opens_no_secret(workspace, put):
    put(".env", "KEY=1")
    with pytest.raises(Refusal, match="secret"):
        await workspace.read(".e\u200bnv")


async def test_nearest_path_is_found_among_thousands(workspace, put):
    for n in range(2500):
        put(f"part{n // 50:02}/file{n}.py")
    with pytest.raises(Refusal, match=r"nearest paths: part49/file2499\.py"):
        await workspace.read("part49/file2499.pyy")
