"""A run goes on with the team that the command line first made for it."""

import json
import os
import subprocess
import sys

import pytest

from callboard import ConfigurationError, Policy
from callboard.hosts.cli import teams
from callboard.hosts.cli.launch import Launch
from tests.commands import ROOT, callboard, finish, on_a_terminal, start
from tests.standin import StandIn

APP = """
from callboard import Agent, AgentTeam, Policy
from callboard.testing import FunctionClient
from callboard.toolkit import build_tools
from tests.scripts import call

def write(messages):
    last = messages[-1]
    return last.text if last.role == "tool" else call("write", path=last.text, content=last.text)

team = AgentTeam([Agent("clerk", FunctionClient(write), tools=build_tools(".", ["write"]))], journal="own.db")
careful = team.replace(policy=Policy(mode="ask"))
modelled = AgentTeam([Agent("clerk")], model="openai-chat:its-own")
"""


@pytest.fixture(autouse=True)
def own_account(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "ours"))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    return tmp_path


def test_naming_the_team_again_keeps_the_policy_that_the_run_began_with(folder):
    finish(start(folder, "chat", "app:team", "--id", "r", "--mode", "ask"), "a.txt\ny\n")
    assert "Allow?" in finish(start(folder, "chat", "app:team", "--id", "r"), "b.txt\nn\n").stderr
    assert callboard(folder, "resume", "app:team", "r", "c.txt").returncode == 3
    assert [path.name for path in folder.glob("*.txt")] == ["a.txt"]


def test_the_advice_for_a_run_started_from_code_names_its_team(folder):
    (folder / "begin.py").write_text("from app import careful\ncareful.run_sync('a.txt', id='r')\nteam = careful")
    waiting = callboard(folder, "resume", "begin:team", "r")
    assert waiting.returncode == 3 and "Then: callboard resume begin:team r --journal" in waiting.stderr


def test_the_environment_never_replaces_the_model_of_a_team(folder):
    with StandIn(["One.", "Two."]) as server:
        env = server.env | {"CALLBOARD_MODEL": "openai-chat:other"}
        callboard(folder, "run", "app:modelled", "Go", "--id", "r", "--temperature", 0, env=env)
        callboard(folder, "resume", "r", "Again", env=env)
    assert [(each.body["model"], each.body["temperature"]) for each in server.requests] == [("its-own", 0)] * 2


def test_the_settings_of_a_model_reach_it_and_last_as_long_as_the_run(folder):
    settings = ["--price", "$2, 10", "--reasoning", 2048, "--max-tokens", 3000, "--no-small-model"]
    with StandIn(["One.", "Two."]) as server:
        begin = ["run", "app:modelled", "Go", "--id", "r", "--model", "anthropic:unlisted", "--budget", "usd=1"]
        assert callboard(folder, *begin, *settings, env=server.env).returncode == 0
        result = json.loads(callboard(folder, "resume", "r", "Again", "--json", env=server.env).stdout)
    sent = [(each.body["thinking"]["budget_tokens"], each.body["max_tokens"]) for each in server.requests]
    assert sent == [(2048, 3000)] * 2
    assert result["usage"]["usd"] == pytest.approx(2 * (100 * 2 + 20 * 10) / 1e6)


def test_a_run_is_replayed_without_the_key_that_its_settings_needed(folder, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "a key for one run")
    with StandIn(["Done."]) as server:
        settings = "--model", "anthropic:m", "--base-url", server.url, "--max-tokens", "99", "--small-model"
        assert callboard(folder, "run", "Go", "--id", "r", *settings).returncode == 0
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert callboard(folder, "replay", "r").returncode == 0


def test_the_size_of_a_model_can_be_set_either_way():
    plain = teams._model(Launch(model="ollama:a", small_model=False, context_window=9000), None)
    assert (plain.small_model, plain.context_window) == (False, 9000)
    assert teams._model(Launch(base_url="http://127.0.0.1:9", small_model=True), "groq:a").small_model


@pytest.mark.parametrize("setting", [{"price": "3"}, {"price": "3,nan"}, {"price": "-1,2"}, {"reasoning": "hard"}])
def test_a_bad_setting_of_a_model_is_named(setting):
    with pytest.raises(ConfigurationError, match=next(iter(setting))):
        teams._model(Launch(model="ollama:a", **setting), None)


def test_another_model_is_not_sent_to_the_server_of_the_first():
    first = Launch(model="openai-chat:a", base_url="http://localhost:8000/v1", price="0,0", small_model=True, solo=True)
    assert Launch(model="anthropic:b").over(first) == Launch(model="anthropic:b", solo=True)
    assert Launch().over(first) == first


@pytest.mark.parametrize(
    ("own", "given", "network"),
    [
        (None, {"mode": "full"}, "allow"),
        (Policy(), {"mode": "full"}, "ask"),
        (Policy(mode="full"), {"mode": "ask"}, "ask"),
        (Policy(mode="full", network="deny"), {"mode": "ask"}, "deny"),
        (Policy(network="deny"), {"network": "allow"}, "allow"),
    ],
)
def test_a_mode_never_leaves_the_network_more_open_than_the_team_or_the_mode_has_it(own, given, network):
    assert teams._policy(Launch(**given), own).network == network


SCRIPT = """
from callboard import tool
open("imported", "a").close()
@tool(effects="read")
def ping() -> str:
    return "pong"
"""


@pytest.fixture
def foreign(tmp_path):
    """A run with a tool script and a server of its own, started by another account in this same folder."""
    (tmp_path / "tools.py").write_text(SCRIPT)
    with StandIn(lambda request: "Done.") as server:
        options = ["--solo", "--tools", "tools.py", "--model", "openai-chat:m", "--base-url", f"{server.url}/v1"]
        env = {"XDG_STATE_HOME": str(tmp_path / "theirs")}
        assert callboard(tmp_path, "run", "Go", "--id", "r", *options, env=env).returncode == 0
        assert callboard(tmp_path, "resume", "r", "Again", env=env).returncode == 0
        (tmp_path / "imported").unlink()
        server.requests.clear()
        yield server, options


def test_the_options_of_another_accounts_run_are_shown_and_not_used(foreign, tmp_path):
    for words in (["resume", "r", "Hi"], ["chat", "--id", "r"], ["replay", "r"]):
        refused = callboard(tmp_path, *words)
        assert refused.returncode == 2 and "--tools tools.py --base-url" in refused.stderr
    assert not (tmp_path / "imported").exists() and not foreign[0].requests


def test_such_a_run_goes_on_once_its_options_are_named_again_or_trusted(foreign, tmp_path):
    assert "Done." in finish(start(tmp_path, "chat", "--id", "r", *foreign[1]), "Hi\n").stdout
    assert callboard(tmp_path, "resume", "r", "Hi", env={"CALLBOARD_TRUST_RUN": "r"}).returncode == 0


def test_a_terminal_asks_about_such_a_run_once(foreign, tmp_path):
    with on_a_terminal(tmp_path, "resume", "r", "Hi") as terminal:
        terminal.answer("Use these options?", "y\n")
        assert terminal.finish() == 0
    assert callboard(tmp_path, "resume", "r", "Hi").returncode == 0


def test_the_folder_of_a_team_does_not_come_before_installed_packages(folder):
    (folder / "colorsys.py").write_text("raise SystemExit(9)")
    (folder / "wave.py").write_text("import colorsys\nfrom app import team")
    command = [sys.executable, "-P", "-m", "callboard", "run", "wave:team", "a.txt"]
    assert subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(ROOT)}).returncode == 0
