import json
import os
import signal
import sys

import pytest

from tests.commands import callboard, finish, on_a_terminal, start

APP = """
import asyncio
from callboard import *
from callboard.testing import FunctionClient
from callboard.toolkit import BoundedWorkspace, build_tools
from tests.scripts import call, ledger_tool

async def model(messages):
    last = messages[-1]
    word = last.text.split()[-1]
    if "Summarise" in messages[0].text or last.role == "tool":
        return "Summary." if last.role == "user" else last.text
    if word == "hang":
        print("hanging", flush=True)
        await asyncio.Event().wait()
    if word == "charge":
        return [call("charge", item="\\x1b[31m[bold]tea"), call("charge", item="gin"), call("ls")]
    if word == "price":
        return call("shop__price")
    if word.endswith(".txt"):
        return call("write", path=word, content="x")
    return "Heard: " + " / ".join(m.text for m in messages if m.role == "user")

client = FunctionClient(model, usage=Usage(input_tokens=100, output_tokens=10, usd=0.5))
tools = [ledger_tool([]), build_tools(BoundedWorkspace("."), ["ls", "read", "write"])]
clerk = Agent("clerk", client, instructions="Serve.", tools=tools)
team = AgentTeam([clerk], policy=Policy(deny=[Rule(tool="ls")]))
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    return tmp_path


def test_a_chat_is_shown_audited_listed_as_events_and_replayed(folder):
    typed = "/cost\nhello\ncharge\ny\nno Too strong\n/cost\n/tasks\n/status\n/cots\n"
    chat = finish(start(folder, "chat", "app:team", "--id", "talk"), typed)
    assert chat.returncode == 0 and chat.stdout.startswith("Heard: hello\n") and "$1.5000" in chat.stdout
    assert "Nothing has been said" in chat.stderr and "nearest: /cost" in chat.stderr

    shown = json.loads(callboard(folder, "show", "talk", "--json").stdout)
    trail = [(each["tool"], each["verdict"], each["status"]) for each in shown["audit"]]
    assert trail == [("charge", "approved", "completed"), ("charge", "denied", "not run"), ("ls", "denied", "not run")]
    assert (shown["audit"][1]["reason"], shown["audit"][2]["by"]) == ("Too strong", "the policy")
    assert shown["agents"]["clerk"] == shown["usage"]
    for command in ("show", "events", "watch"):
        text = callboard(folder, command, "talk").stdout
        assert "[bold]tea" in text and "\x1b" not in text
        missed = callboard(folder, command, "tlak")
        assert missed.returncode == 2 and "nearest: talk" in missed.stderr

    (folder / "talk.jsonl").write_text(callboard(folder, "events", "talk", "--follow", "--json").stdout)
    assert callboard(folder, "replay", "talk").returncode == 0
    (folder / "app.py").write_text(APP.replace("Serve.", "Serve with a smile."))
    changed = callboard(folder, "replay", "app:team", "talk.jsonl")
    assert changed.returncode == 1 and "-Serve.\n+Serve with a smile." in changed.stdout


def test_a_chat_undoes_turn_by_turn_compacts_and_goes_on_later(folder):
    finish(start(folder, "chat", "app:team", "--id", "talk"), "a.txt\nb.txt\nhello\n/undo\n")
    assert [path.name for path in folder.glob("*.txt")] == ["a.txt"]
    later = finish(start(folder, "chat", "--id", "talk"), "/undo\n/compact\nbye\n/EXIT\nunheard\n")
    assert not list(folder.glob("*.txt")) and "> b.txt" in later.stderr
    assert "Summary." in later.stdout and "I have undone your changes" in later.stdout and "unheard" not in later.stdout


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_interrupts_a_turn_and_not_the_chat(folder):
    child = start(folder, "chat", "app:team")
    os.write(child.stdin.fileno(), b"hang\n")
    assert child.stdout.readline() == "hanging\n"
    child.send_signal(signal.SIGINT)
    done = finish(child, "hello\n")
    assert (done.returncode, done.stdout) == (0, "Heard: hang / hello\n") and "Interrupted" in done.stderr


def test_logs_go_to_stderr_and_a_closed_pipe_is_quiet(folder):
    done = callboard(folder, "run", "app:team", "a.txt", "--id", "r", "--log", "json")
    entries = [json.loads(line) for line in done.stderr.splitlines()]
    assert entries[-1]["text"].startswith("Run r completed")
    assert {"run": "r", "task": "goal", "agent": "clerk", "call": "call_1_1"}.items() <= entries[4].items()
    assert "task_completed" in callboard(folder, "resume", "r", "hello", "--log", "console").stderr
    for command in ("events", "show"):
        reading, writing = os.pipe()
        os.close(reading)
        assert finish(start(folder, command, "r", stdout=writing)).stderr == ""
        os.close(writing)


def test_a_json_log_has_requests_warnings_and_errors_as_entries(folder):
    (folder / "app.py").write_text(f"{APP}\nimport warnings\nwarnings.warn('Mind the gap')")
    waiting = callboard(folder, "run", "app:team", "charge", "--log", "json")
    entries = [json.loads(line) for line in waiting.stderr.splitlines()]
    assert "Mind the gap" in entries[0]["event"] and "callboard resume" in entries[-1]["text"]
    error = json.loads(callboard(folder, "run", "nope:team", "Go", "--log", "json").stderr)
    assert error["level"] == "error" and "no module 'nope'" in error["text"]


def test_workers_log_what_they_commit(folder):
    assert "--log" in callboard(folder, "worker", "--help").stdout
    done = callboard(folder, "run", "app:team", "hello", "--workers", "1", "--log", "json")
    assert '"event": "task_completed"' in done.stderr


def test_doctor_names_what_is_broken_and_never_shows_a_key(folder):
    sick = callboard(folder, "doctor", "--model", "openai:m", "--journal", "app.py", "--json")
    broken = {check["name"]: check["detail"] for check in json.loads(sick.stdout) if check["status"] == "broken"}
    assert sick.returncode == 1 and broken.keys() == {"model", "journal"} and "OPENAI_API_KEY" in broken["model"]
    well = callboard(folder, "doctor", "--model", "openai:m", env={"OPENAI_API_KEY": "sk-very-secret"})
    assert well.returncode == 0 and "sk-very" not in well.stdout and not (folder / ".callboard").exists()


@pytest.mark.parametrize("words", [("run", "app:team", "charge", "--id", "r", "--tui"), ("watch", "r")])
def test_sigterm_closes_the_view_and_puts_the_terminal_back(folder, words):
    assert callboard(folder, "run", "app:team", "charge", "--id", "r").returncode == 3
    with on_a_terminal(folder, *words) as terminal:
        terminal.answer("Waiting for you")
        terminal.child.terminate()
        assert terminal.finish() in (3, 130)
    assert "\x1b[?1049l" in terminal.screen and "Traceback" not in terminal.screen


def test_the_lead_of_a_named_team_gets_the_servers_of_an_mcp_file(folder):
    serve = "from callboard.testing import ScriptedMcpServer as S; S({'price': 'Three coins'}).run_stdio()"
    shop = {"command": sys.executable, "args": ["-c", serve], "effects": "read"}
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": {"shop": shop}}))
    assert callboard(folder, "run", "app:team", "price", "--mcp", "mcp.json").stdout == "Three coins\n"
    assert json.loads(callboard(folder, "watch", "--json").stdout.splitlines()[-1])["type"] == "run_stopped"


@pytest.mark.parametrize("journal", ["host=127.0.0.1 password=hush-hush", "postgresql:/me:hush-hush@127.0.0.1/db"])
def test_a_mistyped_server_address_is_refused_without_its_password(folder, journal):
    done = callboard(folder, "runs", env={"CALLBOARD_JOURNAL": journal})
    assert done.returncode == 2 and "postgresql://USER" in done.stderr and "hush" not in done.stderr
    doctor = callboard(folder, "doctor", env={"CALLBOARD_JOURNAL": journal})
    assert doctor.returncode == 1 and "postgresql://USER" in doctor.stdout and "hush" not in doctor.stdout
