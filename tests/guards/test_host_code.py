import json
import subprocess
import sys

import pytest

from callboard import Agent, McpServer, Policy, Rule, load_mcp_servers
from callboard.guards.access import Access
from callboard.guards.imports import installation
from callboard.toolkit import build_tools
from tests.scripts import call, steps

APP = """
import json, sys
import settings
from callboard import Agent, ToolCall
from callboard.testing import ScriptedClient
from callboard.toolkit import build_tools

def later():
    from shop import prices

def asks(path):
    write = ToolCall(name="write", arguments={"path": path, "content": "", "overwrite": True})
    model = ScriptedClient([write, "Done."])
    return bool(Agent("a", model, tools=build_tools(".", ["write"])).run_sync("Go", journal=":memory:").waiting)

print(json.dumps([path for path in sys.argv[1:] if asks(path)]))
"""


async def asks(folder, path, **options):
    model = steps(call("write", path=path, content="", overwrite=True), "Done.")
    result = await Agent("a", model, tools=build_tools(folder, ["write"])).run("Go", journal=":memory:", **options)
    return bool(result.waiting)


def test_a_program_asks_before_a_write_to_what_it_would_import_and_before_no_other(tmp_path):
    (tmp_path / "shop").mkdir()
    for name, text in {"app.py": APP, "settings.py": "", "shop/prices.py": "from . import taxes"}.items():
        (tmp_path / name).write_text(text)
    imported = [
        *("app.py", "settings.py", "settings/__init__.py", "shop/prices.py", "shop/taxes.py", "shop/__init__.py"),
        *("chardet.py", "chardet/__init__.py", "chardet.pyc", "chardet.abi3.so", "colorsys.py", "brotlicffi.py"),
        *("sitecustomize.py", "__pycache__/settings.cpython-311.pyc", "x-1.dist-info/entry_points.txt"),
        *("backports/zstd.py", "backports/zstd/__init__.py"),
    ]
    ordinary = [
        *("utils.py", "main.py", "test_shop.py", "tests/__init__.py", "tests/test_json.py", "shop/json.py"),
        *("shop/cart.py", "docs/conf.py", "email/welcome.py", "chardet.md", "src/new/__init__.py"),
    ]
    # With -B there is no bytecode yet. A write over a binary file is refused before anyone is asked.
    done = subprocess.run(
        [sys.executable, "-B", "app.py", *imported, *ordinary], cwd=tmp_path, capture_output=True, text=True
    )
    assert json.loads(done.stdout or "null") == imported, done.stderr


def test_the_environment_that_runs_the_team_is_not_written_unasked():
    write = build_tools(".", ["write"])[0].definition
    access = Access((Policy("full", workspace_only=False),), "write")
    assert {access.judge(write, {"path": str(folder / "a.pth")}).answer for folder in installation()} == {"ask"}


async def test_the_files_that_a_run_was_made_from_are_not_written_unasked(tmp_path):
    (tmp_path / "tools").mkdir()
    (tmp_path / "server.py").write_text("import helper")
    (tmp_path / "data.csv").write_text("")
    (tmp_path / "servers.json").write_text("{}")
    build_tools(tmp_path, [], scripts=[tmp_path / "tools"])
    load_mcp_servers(tmp_path / "servers.json")
    McpServer("s", [sys.executable, "server.py", "data.csv"], cwd=tmp_path)
    guarded = ["tools/new.py", "servers.json", "server.py", "helper.py", "mcp.py"]
    assert [path for path in [*guarded, "tools/notes.md", "data.csv"] if await asks(tmp_path, path)] == guarded


async def test_what_git_would_run_is_not_written_unasked(tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / ".git/config").write_text('[core]\n\thooksPath = ci/hooks\n[include]\n\tpath = "../shared.cfg"\n')
    guarded = ["ci/hooks/pre-commit", "shared.cfg", ".husky/pre-push", ".pre-commit-config.yaml"]
    assert [path for path in [*guarded, "ci/build.sh"] if await asks(tmp_path, path)] == guarded


@pytest.mark.parametrize(
    ("policy", "asked"),
    [
        (Policy("full"), True),
        (Policy(allow=[Rule(tool="write")]), True),
        (Policy(allow=[Rule(path=".husky")]), False),
    ],
)
async def test_only_a_rule_for_the_path_lifts_the_question(policy, asked, tmp_path):
    assert await asks(tmp_path, ".husky/pre-push", policy=policy) == asked
