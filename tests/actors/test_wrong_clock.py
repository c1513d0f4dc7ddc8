"""A clock that was wrong is forgotten once it is corrected."""

import asyncio
import time

import pytest

from callboard import Agent, AgentTeam, Budget, RateLimit, tool
from callboard.core.board import rate
from tests.scripts import Gate, call, steps

DAY = 86_400


@pytest.fixture
def clock(monkeypatch):
    """Its `error` is added to the time of day."""
    real = time.time

    def wrong():
        return real() + wrong.error

    wrong.error = 0
    monkeypatch.setattr(time, "time", wrong)
    return wrong


def setter(clock):
    @tool(effects="read")
    async def set_clock(error: int) -> str:
        clock.error = error
        return "Set."

    return set_clock


def test_a_rate_limit_holds_no_call_for_longer_than_its_window():
    traffic, limit = rate.Traffic(), RateLimit(requests=1)
    assert [traffic.admit(now, limit, 0) for now in (1000 + DAY, 1000, 1060)] == [0, 60, 0]


async def test_a_short_sleep_ends_in_a_run_that_saw_tomorrow(clock, journal):
    clock.error = DAY
    model = steps(call("set_clock", error=0), call("mail_wait", seconds=0.05), "Awake.")
    team = AgentTeam([Agent("a", model, tools=[setter(clock)], teamwork=["mail"])], journal=journal)
    assert (await asyncio.wait_for(team.run("Go"), 60)).output == "Awake."


async def test_a_time_budget_runs_out_in_a_run_that_saw_tomorrow(clock, journal):
    clock.error = DAY
    agent = Agent("a", steps(call("set_clock", error=0), call("gate")), tools=[setter(clock), Gate().tool()])
    result = await asyncio.wait_for(AgentTeam([agent], journal=journal).run("Go", budget=Budget(seconds=0.5)), 60)
    assert result.error.code == "budget_exceeded"


async def test_a_step_forward_is_not_charged_as_time_spent(clock, journal):
    agent = Agent("a", steps(call("set_clock", error=DAY), call("set_clock", error=0), "Done."), tools=[setter(clock)])
    assert (await AgentTeam([agent], journal=journal).run("Go", budget=Budget(seconds=600))).output == "Done."
