"""The chat on a real terminal, and the commands' conveniences."""

import json
import subprocess
import sys

import pytest

from callboard.hosts.cli import ready_made
from callboard.hosts.cli.launch import Launch
from callboard.toolkit import build_tools, system
from tests.commands import callboard, finish, on_a_terminal, start
from tests.parts import need
from tests.scripts import call
from tests.standin import Reply, StandIn

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
APP = """
import asyncio, os
from callboard import Agent, AgentTeam, ToolCall
from callboard.testing import FunctionClient
from callboard.toolkit import build_tools

async def model(messages):
    last = messages[-1]
    if last.role != "user":
        return "Finished."
    if last.text.startswith("think"):
        print("thinking", flush=True)
        while not os.path.exists("go"):
            await asyncio.sleep(0.02)
    if "run " in last.text:
        return ToolCall(name="bash", arguments={"command": last.text.partition("run ")[2]})
    if last.text == "edit":
        return ToolCall(name="write", arguments={"path": "new.txt", "content": "a fresh line\\n"})
    if last.text == "both":
        return [ToolCall(name="task_create", arguments={"title": name, "assignee": "mate"}) for name in "ab"]
    return f"Heard {last.text!r}."

lead = Agent("lead", FunctionClient(model), tools=build_tools(".", ["bash", "write"]))
team = AgentTeam([lead])
pair = AgentTeam([lead, Agent("mate", FunctionClient(lambda messages: asyncio.sleep(0.2, "Done.")))])
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    return tmp_path


@pytest.fixture
def chat(folder):
    with on_a_terminal(folder, "chat", "app:team", "--id", "talk") as terminal:
        terminal.answer("\x1b[?2004h")
        yield terminal


def said(folder):
    events = map(json.loads, callboard(folder, "events", "talk", "--json").stdout.splitlines())
    return [each["text"] for each in events if each["type"] == "message_added" and each["source"] != "system"]


def test_a_paste_is_one_message_and_an_unknown_command_goes_nowhere(chat, folder):
    chat.answer("", "\x1b[200~Fix this:\nValueError\n\x1b[201~\r")
    chat.answer("Heard 'Fix this:\\nValueError'.")
    chat.answer("\x1b[?2004h", "one\ntwo\n")
    chat.answer("Heard 'one\\ntwo'.")
    chat.answer("\x1b[?2004h", "/model gpt-6\r")
    chat.answer("There is no /model")
    chat.answer("\x1b[?2004h", "\x04")
    assert chat.finish() == 0 and len(said(folder)) == 2


def test_typing_in_a_turn_steers_it_and_answers_no_question(chat, folder):
    chat.answer("", "think and run touch made\r")
    chat.answer("thinking", "yes\r")
    chat.answer("yes\x1b")
    chat.answer("\x1b[?2004h", "y")
    (folder / "go").touch()
    chat.answer("Allow?", "no\r")
    chat.answer("Heard 'yes'.")
    assert not (folder / "made").exists()


def test_edits_show_as_diffs_and_commands_show_their_output_and_always_holds(chat):
    need("bwrap", "apt-get install bubblewrap")
    chat.answer("", "edit\r")
    chat.answer("+a fresh line")
    chat.answer("Finished.")
    chat.answer("\x1b[?2004h", "run seq 4000 4100\r")
    chat.answer("for this run: seq")
    chat.answer("Allow?", "a\r")
    chat.answer("more lines]")
    chat.answer("4099")
    chat.answer("Finished.")
    chat.answer("\x1b[?2004h", "run seq 7 9 | seq 771 773\r")
    chat.answer("772")


def test_a_question_that_was_decided_elsewhere_goes_away_and_ctrl_c_ends_only_a_turn(chat, folder):
    chat.answer("", "run true\r")
    chat.answer("Allow?")
    assert callboard(folder, "deny", "talk", "r1", "No.").returncode == 0
    chat.answer("Finished.")
    chat.answer("\x1b[?2004h", "run false\r")
    chat.answer("Allow?", "\x03")
    chat.answer("Interrupted.")
    chat.answer("\x1b[?2004h", "think\r")
    chat.answer("thinking", "\x03")
    chat.answer("Interrupted.")
    chat.answer("\x1b[?2004h", "/exit\r")
    assert chat.finish() == 0 and "Traceback" not in chat.screen


def test_run_takes_piped_input_and_show_and_resume_take_the_newest_run(folder):
    assert finish(start(folder, "run", "app:team", "Explain"), "a log\r\n").stdout == "Heard 'Explain\\n\\na log'.\n"
    assert finish(start(folder, "run", "app:team", "--id", "last"), "run true\n").returncode == 3
    assert json.loads(callboard(folder, "show", "--json").stdout)["id"] == "last"
    callboard(folder, "deny", "last", "r1", "No.")
    assert callboard(folder, "resume").stdout == "Finished.\n"
    assert callboard(folder, "run", "app:team").returncode == 2


def test_approve_always_lets_the_next_such_command_run(folder):
    need("bwrap", "apt-get install bubblewrap")
    assert callboard(folder, "run", "app:team", "run touch a", "--id", "r").returncode == 3
    assert callboard(folder, "approve", "r", "r1", "--always").returncode == 0
    assert [callboard(folder, "resume", *words).returncode for words in (["app:team"], ["r", "run touch a b"])] == [
        0,
        0,
    ]
    assert (folder / "b").exists()


def test_tasks_that_one_agent_has_at_once_are_told_apart(folder):
    shown = callboard(folder, "run", "app:pair", "both").stderr
    assert "mate t2  completed" in shown and "mate t3  completed" in shown


@pytest.mark.parametrize("solo", [False, True])
def test_the_ready_made_team_takes_skills_and_worktrees(tmp_path, solo):
    need("git", "apt-get install git")
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "skills/greet").mkdir(parents=True)
    (tmp_path / "skills/greet/SKILL.md").write_text("---\ndescription: How to greet\n---\nSay ahoy.\n")
    script = [Reply(calls=[call("skill", name="greet"), call("write", path="a.txt", content="Ahoy")]), "Written."]
    if not solo:
        script = [Reply(calls=[call("task_create", title="Go", assignee="builder"), call("task_wait")]), *script, "Ok."]
    with StandIn(script) as server:
        words = ["--model", "anthropic:m", "--skills", "skills", "--worktrees", "--id", "r", *["--solo"] * solo]
        done = callboard(tmp_path, "run", "Greet", *words, env=server.env)
    assert done.returncode == 0, done.stderr
    assert "How to greet" in str(server.requests[0]) and "Say ahoy." in str(server.requests)
    assert (tmp_path / "a.txt").read_text() == "Ahoy"
    assert "worktree_merged" in callboard(tmp_path, "events", "r", "--json").stdout


def test_the_ready_made_lead_can_mail_and_no_tool_is_offered_that_cannot_work(folder, monkeypatch):
    def names():
        return {tool.definition.name for tool in ready_made.team(Launch(folder=str(folder))).agents[0].tools}

    assert "mail" in ready_made.team(Launch(folder=str(folder))).agents[0].teamwork
    assert "bash" in names() and "git_commit" not in names()
    monkeypatch.setattr(system, "HAS_SANDBOX", False)
    assert "bash" not in names() | {tool.definition.name for tool in build_tools(folder)}
