"""With no `journal=`, whatever could be repeated or asked for again is on disk."""

import subprocess
from pathlib import Path

import pytest

from callboard import Agent, AgentPool, AgentTeam
from tests.scripts import FULL, add, call, ledger_tool, steps

DEFAULT = Path(".callboard/journal.db")


def shop(ledger, **options):
    clerk = Agent("clerk", steps(call("charge", item="hat"), "Sold."), tools=[ledger_tool(ledger)])
    return AgentTeam([clerk], policy=FULL, **options)


@pytest.mark.parametrize(("options", "charges"), [({}, 1), ({"journal": ":memory:"}, 2)])
async def test_a_second_start_with_the_same_id_pays_again_only_if_memory_was_asked_for(options, charges):
    ledger = []
    for _ in range(2):
        assert (await shop(ledger, **options).run("Sell a hat", id="sale")).output == "Sold."
    assert (len(ledger), DEFAULT.exists()) == (charges, charges == 1)


async def test_a_run_without_an_id_whose_tools_only_read_leaves_no_file():
    team = AgentTeam([Agent("a", steps(call("add", a=1, b=2), "3"), tools=[add])])
    result = await team.run("Add")
    assert ((await team.get(result.id)).output, list(Path().iterdir())) == ("3", [])


async def test_a_subagents_tool_that_acts_puts_the_run_on_disk():
    lead = Agent("lead", steps(call("clerk", task="Sell"), "Done."), tools=shop([]).agents)
    result = await AgentTeam([lead], policy=FULL).run("Go")
    assert (await AgentPool(DEFAULT).get(result.id)).output == "Done."


async def test_a_submitted_run_is_where_another_process_can_find_it():
    run_id = await AgentTeam([Agent("a", steps("Hi"))]).submit("Go")
    assert (await AgentPool(DEFAULT).get(run_id)).status == "queued"


async def test_the_variable_names_the_default_journal(monkeypatch, tmp_path):
    monkeypatch.setenv("CALLBOARD_JOURNAL", str(tmp_path / "elsewhere.db"))
    result = await shop([]).run("Sell a hat")
    assert ((await AgentPool(tmp_path / "elsewhere.db").get(result.id)).output, DEFAULT.exists()) == ("Sold.", False)


@pytest.mark.parametrize("journal", [None, "state/runs/journal.db"])
async def test_the_stores_folder_stays_out_of_git(journal):
    subprocess.run(["git", "init", "-q"], check=True)
    Path(".callboard").mkdir()
    await shop([], journal=journal).run("Sell a hat")
    assert Path(journal or DEFAULT).exists()
    assert subprocess.check_output(["git", "status", "--porcelain", "-uall"]) == b""
