import json
import os
import re
import socket
import subprocess
import sys
from importlib.metadata import version

import openpyxl
import pytest
from typer.testing import CliRunner

from callboard.hosts.cli.app import app
from callboard.hosts.cli.demo.files import write_pdf
from tests.commands import callboard, finish, on_a_terminal, start
from tests.scripts import call
from tests.standin import Fail, Reply, StandIn

NASTY = "\x1b]0;owned\x07[bold red]x[/] \u202e"
APP = f"""
from callboard import Agent, AgentTeam
from tests.scripts import call, echo_results, ledger_tool, steps
calls = [call("charge", item={NASTY!r}), call("charge", item="b")]
team = AgentTeam([Agent("clerk", steps(calls, echo_results), tools=[ledger_tool([])])])
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "app.py").write_text(APP, encoding="utf-8")
    return tmp_path


def test_the_demo_is_killed_resumes_and_decides_from_the_files(tmp_path):
    first = callboard(tmp_path, "demo", "--dir", "books", env={"CALLBOARD_JOURNAL": str(tmp_path / "mine.db")})
    assert not (tmp_path / "mine.db").exists()
    assert first.returncode == 0 and "not an LLM" in first.stderr
    assert re.search(r"Killed the team's process.*goes on from the journal", first.stderr, re.DOTALL)
    assert "INV-1002: the invoice says 489.90, the ledger 498.90" in first.stdout and "INV-1001" not in first.stdout

    write_pdf(tmp_path / "books/invoices/INV-1001.pdf", ["INVOICE No. inv-1001", "Subtotal 1", "TOTAL EUR 1.205,00"])
    book = openpyxl.load_workbook(tmp_path / "books/ledger.xlsx")
    book.active["C3"], book.active["C4"] = "489,90", "3.120"
    book.active.insert_rows(1, 2)
    book.active["A1"] = "Ledger for March"
    book.save(tmp_path / "books/ledger.xlsx")
    assert callboard(tmp_path, "demo", "--dir", "books", "--no-kill").returncode == 0
    report = (tmp_path / "books/report.md").read_text()
    assert "INV-1001: the invoice says 1,205.00, the ledger 1,250.00" in report and "INV-1002" not in report
    assert "INV-1003: cannot be checked (3.120)" in report


@pytest.mark.parametrize("provider", ["openai-chat", "anthropic"])
def test_the_ready_made_team_reads_a_file_through_a_real_sdk(provider, tmp_path):
    (tmp_path / "notes.txt").write_text("The code is 4711.")
    with StandIn([Reply(calls=[call("read", path="notes.txt")]), "It is 4711.", "4711"]) as server:
        done = callboard(
            tmp_path,
            "run",
            "The code?",
            "--id",
            "r",
            "--temperature",
            0,
            env=server.env | {"CALLBOARD_MODEL": f"{provider}:m"},
        )
        assert (done.returncode, done.stdout) == (0, "It is 4711.\n")
        assert 'read(path="notes.txt")' in done.stderr
        assert callboard(tmp_path, "resume", "r", "Shorter", env=server.env).stdout == "4711\n"
    assert "The code is 4711." in str(server.requests[1])
    assert server.requests[2].body["temperature"] == 0
    assert callboard(tmp_path, "replay", "r").returncode == 0  # With no key.
    assert (tmp_path / ".callboard/.gitignore").read_text() == "*\n"


def test_a_waiting_run_is_listed_decided_and_resumed_and_its_text_stays_text(folder):
    waiting = callboard(folder, "run", "app:team", "Go", "--id", "r")
    assert waiting.returncode == 3 and "callboard approve r r1" in waiting.stderr
    listed = callboard(folder, "runs", "--status", "waiting")
    assert "r2 (approval) clerk: charge" in listed.stdout
    assert callboard(folder, "approve", "r", "r1").returncode == 0
    assert callboard(folder, "deny", "r", "r1").returncode == 2
    assert "callboard resume r" in callboard(folder, "deny", "r", "r2", "Not b", "--by", "ops").stderr
    done = callboard(folder, "resume", "r")
    assert done.stdout == "charged \\x1b]0;owned\\x07[bold red]x[/] \\u202e | Denied by ops: Not b\n"
    assert not re.search("[\x1b\x07\u202e]", waiting.stderr + listed.stdout + done.stderr)
    assert json.loads(callboard(folder, "runs", "--json").stdout)[0]["output"].startswith(f"charged {NASTY}")
    assert callboard(folder, "delete", "r").returncode == 0
    assert json.loads(callboard(folder, "runs", "--json").stdout) == []


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_on_a_terminal_it_asks_in_line_and_shows_the_diff(tmp_path):
    (tmp_path / "a.txt").write_text("old\n")
    edits = [call("edit", path="a.txt", old="old", new="new"), call("write", path="b.txt", content="b")]
    ours, theirs = os.openpty()
    with StandIn([Reply(calls=edits), "Finished."]) as server:
        words = ("run", "Edit", "--model", "anthropic:m", "--mode", "ask")
        child = start(tmp_path, *words, env=server.env, stdin=theirs, stderr=theirs)
        os.close(theirs)
        screen = b""
        for questions, answer in enumerate([b"what\n", b"y\n", b"no not that one\n"], 1):
            while screen.count(b"Allow?") < questions:
                screen += os.read(ours, 4096)
            os.write(ours, answer)
        assert finish(child, None).stdout == "Finished.\n"
    os.close(ours)
    assert b"-old" in screen and b"+new" in screen and "not that one" in str(server.requests[1])
    assert ((tmp_path / "a.txt").read_text(), (tmp_path / "b.txt").exists()) == ("new\n", False)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run", "Go"], "CALLBOARD_MODEL"),
        (["run", "Go", "--model", "antropic:x"], "anthropic"),
        (["run", "Go", "--model", "anthropic:x"], "ANTHROPIC_API_KEY"),
        (["run", "app:team", "Go", "--journal", "app.py"], "not a Callboard journal"),
        (["run", "nope:team", "Go"], "no module 'nope'"),
        (["run", "app:teem", "Go"], "In that module: team"),
        (["run", "app:team"], "one goal"),
        (["run", "app:team", "Go", "--budget", "dollars=1"], "dollars"),
        (["run", "app:team", "Go", "--temperature", "0"], "--model"),
        (["approve", "r", "r1"], "no journal"),
    ],
)
def test_misuse_names_its_cause(folder, words, cause):
    done = callboard(folder, *words)
    assert done.returncode == 2 and cause in done.stderr
    assert (folder / "app.py").read_text(encoding="utf-8") == APP


def test_a_run_that_the_server_failed_is_not_lost(tmp_path):
    with StandIn([Fail(404, "model 'typo' not found"), "Here."]) as server:
        failed = callboard(tmp_path, "run", "Go", "--id", "r", "--model", "openai-chat:typo", env=server.env)
        assert failed.returncode == 1 and "typo" in failed.stderr and "--retry-failed" in failed.stderr
        again = callboard(tmp_path, "resume", "r", "--retry-failed", "--model", "anthropic:m", env=server.env)
    assert again.stdout == "Here.\n"


def test_an_unreachable_server_is_named(tmp_path):
    (tmp_path / "app.py").write_text(
        "from callboard import *\nteam = AgentTeam([Agent('a')], retry=Retry(first_wait=0))"
    )
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{bound.getsockname()[1]}"
        done = callboard(tmp_path, "run", "app:team", "Go", "-m", "openai-chat:m", "--base-url", f"http://{address}/v1")
    assert done.returncode == 1 and address in done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="Windows reads stdin on a thread")
def test_acp_refuses_to_talk_to_a_file(folder):
    done = finish(start(folder, "acp", stdin=subprocess.DEVNULL), None)
    assert done.returncode == 2 and "pipes" in done.stderr


def test_every_command_has_help_with_an_example():
    assert CliRunner().invoke(app, ["--version"]).output == f"callboard {version('callboard')}\n"
    for command in app.registered_commands:
        name = command.name or command.callback.__name__
        assert f"Example: callboard {name}" in CliRunner().invoke(app, [name, "--help"]).output


def test_importing_loads_no_heavy_library():
    code = "from callboard import Agent, AgentTeam; import sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    heavy = {
        "openai",
        "anthropic",
        "pypdf",
        "PIL",
        "openpyxl",
        "rich",
        "typer",
        "textual",
        "mcp",
        "psycopg",
        "structlog",
    }
    assert "callboard.api.team" in loaded and not heavy & set(loaded)


def test_only_an_exact_answer_typed_after_the_question_approves(tmp_path):
    (tmp_path / "app.py").write_text("""
import time
from pathlib import Path
from callboard import Agent, define_tool
from tests.scripts import call, steps

def slowly(messages):
    print("thinking", flush=True)
    while not Path("typed").exists():
        time.sleep(0.01)
    return call("remove")

team = Agent("a", steps(slowly, "done"), tools=[define_tool(Path("removed").touch, name="remove", effects="external")])
""")
    with on_a_terminal(tmp_path, "run", "app:team", "Tidy") as terminal:
        terminal.answer("thinking", "yes\ny")
        terminal.answer("yes")
        (tmp_path / "typed").touch()
        terminal.answer("Allow?", "\n")
        terminal.answer("Allow?", "yes but keep the logo\n")
        terminal.answer("Allow?", "no\n")
        assert terminal.finish() == 0
    assert not (tmp_path / "removed").exists() and "not taken as an answer: yes" in terminal.screen
