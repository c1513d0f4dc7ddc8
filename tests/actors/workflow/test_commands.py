import json
import subprocess
import sys

from tests.commands import callboard, on_a_terminal

TEAM = "tests.actors.workflow.app:team"


def test_a_workflow_is_started_answered_and_signalled(tmp_path):
    wrong = callboard(tmp_path, "run", TEAM, "--workflow", "total", "--input", '{"start": "x"}')
    assert wrong.returncode == 2 and "start" in wrong.stderr
    waiting = callboard(tmp_path, "run", TEAM, "--workflow", "total", "--input", '{"start": 1}', "--id", "r")
    assert waiting.returncode == 3 and "callboard answer r r1" in waiting.stderr
    assert callboard(tmp_path, "replay", TEAM, "--unfinished").returncode == 0
    assert "does not fit" in callboard(tmp_path, "answer", "r", "r1", "many").stderr
    assert callboard(tmp_path, "answer", "r", "r1", "20").returncode == 0
    assert callboard(tmp_path, "signal", "r", "bank", '{"fee": 300}').returncode == 0
    assert json.loads(callboard(tmp_path, "resume", TEAM, "r", "--json").stdout)["output"] == 321
    shown = callboard(tmp_path, "show", "r").stdout
    assert all(word in shown for word in ("How many more?", "bank", "add", "321"))
    assert callboard(tmp_path, "replay", TEAM, "r").returncode == 0


def test_a_schedule_is_made_listed_and_ended(tmp_path):
    given = ("--workflow", "total", "--input", '{"start": 1}', "--timezone", "Europe/Oslo")
    assert callboard(tmp_path, "schedule", TEAM, "daily", "0 7 * * *", *given).returncode == 0
    assert "07:00" in callboard(tmp_path, "schedules").stdout
    assert callboard(tmp_path, "unschedule", "daily").returncode == 0
    assert json.loads(callboard(tmp_path, "schedules", "--json").stdout) == []


TYPED = """
from typing import assert_type
from callboard import Agent, AgentTeam, Flow, workflow

counter, talker = Agent("counter", output=int), Agent("talker")

@workflow
async def count(flow: Flow, text: str) -> int:
    assert_type(await flow.ask(talker, text), str)
    assert_type(await flow.question("Go on?", answer=bool), bool)
    return assert_type(await flow.ask(counter, text), int)

async def main(team: AgentTeam, flow: Flow) -> None:
    assert_type((await team.run(count("a"))).output, int)
    assert_type(await flow.call(count("a")), int)
    count(1)  # type: ignore[arg-type]
"""


def test_a_type_checker_sees_arguments_results_and_answers(pytestconfig, tmp_path):
    (program := tmp_path / "typed.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", program]
    checked = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


def test_on_a_terminal_a_question_is_asked_again_until_its_answer_fits(tmp_path):
    with on_a_terminal(tmp_path, "run", TEAM, "--workflow", "total", "--input", '{"start": 1}') as terminal:
        terminal.answer("Your answer", "many\n")
        terminal.answer("Your answer", "20\n")
        assert terminal.finish() == 3 and "does not fit" in terminal.screen and "callboard signal" in terminal.screen
