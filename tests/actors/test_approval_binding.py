"""An approval holds for the call that was shown, and for no other."""

import pytest

from callboard import Agent, AgentTeam
from callboard.core.board import requests
from callboard.core.values import call_digest
from tests.scripts import call, echo_results, ledger_tool, steps


@pytest.mark.parametrize(
    ("asked_about", "charged"),
    [(call("charge", item="hat"), ["hat"]), (call("charge", item="pin"), []), (call("refund", item="hat"), [])],
)
async def test_a_decision_about_another_call_runs_nothing(asked_about, charged, journal, monkeypatch):
    ledger = []
    agent = Agent("a", steps(call("charge", item="hat"), echo_results), tools=[ledger_tool(ledger)])
    team = AgentTeam([agent], journal=journal)
    with monkeypatch.context() as fault:
        # No public call can record a request for another call than the one that waits.
        fault.setattr(requests, "call_digest", lambda _: call_digest(asked_about))
        [request] = (await team.run("Go", id="r")).waiting
    await team.approve("r", request.id)
    result = await team.resume("r")
    assert (ledger, "about another call" in result.output) == (charged, not charged)
