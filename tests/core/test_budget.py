"""The arithmetic of budgets."""

import pytest

from callboard import Usage
from callboard.core.board import budget
from callboard.core.board.budget import Exceeded, Grant, Meter, Quote, charge, grant_turn, reserve

FREE, PRICED = Quote(1000, 2000), Quote(1000, 2000, input_usd=1, output_usd=4)


def meters(task=None, spent=None, **run):
    return [Meter("the task", task or {}), Meter("the run", run, **spent or {})]


def test_the_clock_runs_once_however_many_tasks_do():
    meter = Meter("the run", {"seconds": 100})
    assert meter.deadline(7) == 107 and Meter("another").deadline(7) is None
    meter.start_clock(10)
    meter.start_clock(12)
    meter.stop_clock(15, lost=False)
    assert (meter.seconds, meter.deadline(16)) == (0, 110)
    meter.stop_clock(20, lost=False)
    assert (meter.seconds, meter.deadline(50)) == (10, 140)

    meter.start_clock(50)
    reserve([meter], 0, 0, 53)
    meter.shift_clock(1000)
    meter.stop_clock(2000, lost=True)
    meter.start_clock(3000)
    meter.stop_clock(4000, lost=True)
    assert meter.seconds == 13


def test_a_reservation_gives_way_to_the_real_usage():
    both = meters()
    for _ in range(3):
        reserve(both, 100, 2, 0)
    used = Usage(input_tokens=10, output_tokens=5, cache_read_tokens=3, cache_write_tokens=2, usd=0.5)
    for _ in range(2):
        charge(both, 100, 2, used, billed=True)
    for meter in both:
        assert (meter.tokens, meter.usd, meter.held_tokens, meter.held_usd, meter.holders) == (30, 1, 100, 2, 1)
        assert meter.usage() == Usage(
            input_tokens=20, output_tokens=10, cache_read_tokens=6, cache_write_tokens=4, usd=1, turns=3, tool_calls=0
        )
    charge(both, 100, 2, None, billed=False)
    for meter in both:
        assert (meter.turns, meter.tokens, meter.usd, meter.held_tokens, meter.holders) == (2, 30, 1, 0, 0)


def test_no_rounding_error_stays_reserved():
    both = meters()
    for usd in (0.1, 0.2):
        reserve(both, 0, usd, 0)
    for usd in (0.1, 0.2):
        charge(both, 0, usd, None, billed=False)
    assert both[0].held_usd == 0


def test_the_default_limit_on_money_is_the_runs_however_deep_the_subagent():
    deep = [Meter("the subagent"), *meters(spent={"usd": 25})]
    assert grant_turn(deep, 0, PRICED) == Exceeded("the run", "usd", 25)


@pytest.mark.parametrize("usage", [None, Usage(input_tokens=1), Usage(output_tokens=1)])
@pytest.mark.parametrize(("held", "total"), [(2, 4), (0, None)])
def test_what_is_not_reported_stays_spent_as_it_was_reserved(usage, held, total):
    meter = Meter("the run")
    for _ in range(2):
        reserve([meter], 100, held, 0)
        charge([meter], 100, held, usage, billed=True)
    assert (meter.tokens, meter.usage().usd, meter.usage().input_tokens) == (200, total, None)


def test_a_task_that_is_reopened_starts_afresh_and_still_reports_all():
    meter = Meter("the task", turns=2, tool_calls=3, tokens=9, usd=1, seconds=4, earlier_turns=1, earlier_tool_calls=1)
    meter.restart()
    assert (meter.turns, meter.tool_calls, meter.tokens, meter.usd, meter.seconds) == (0, 0, 0, 0, 0)
    meter.tool_calls = 1
    assert (meter.usage().turns, meter.usage().tool_calls) == (3, 5)


def test_turns_are_limited_by_the_run_first_and_by_default():
    assert grant_turn(meters({"turns": 0}, turns=0), 0, FREE) == Exceeded("the run", "turns", 0)
    assert grant_turn(meters(), 200, FREE) == Exceeded("the task", "turns", 200)
    assert grant_turn(meters(), 199, FREE) == grant_turn(meters(turns=None), 200, FREE) == Grant(3000)
    assert budget.conversation_limit("tool_failures", meters()) == 5
    assert budget.conversation_limit("tool_failures", meters({"tool_failures": 1}, tool_failures=2)) == 1


@pytest.mark.parametrize(
    ("limits", "spent", "quote", "verdict"),
    [
        ({"tokens": 3000}, {}, FREE, Grant(3000)),
        ({"tokens": 3000}, {"tokens": 500}, FREE, Grant(2500, 0, 1500)),
        ({"tokens": 1256}, {}, FREE, Grant(1256, 0, 256)),
        ({"tokens": 1255}, {}, FREE, Exceeded("the run", "tokens", 1255)),
        ({"tokens": 1010}, {}, Quote(1000, 10), Grant(1010)),
        ({"tokens": 1000}, {}, FREE._replace(least_output=0), Grant(1001, 0, 1)),
        ({"tokens": 4000}, {"held_tokens": 1000}, FREE, Grant(3000)),
        ({"tokens": 4000}, {"held_tokens": 1001}, FREE, None),
        ({"usd": 5}, {}, PRICED, Grant(3000, 5)),
        ({"usd": 5}, {"usd": 2}, PRICED, Grant(2000, 3, 1000)),
        ({"usd": 5}, {"usd": 4}, PRICED, Exceeded("the run", "usd", 5)),
        ({"usd": 6}, {"held_usd": 1}, PRICED, Grant(3000, 5)),
        ({"usd": 6}, {"held_usd": 1.5}, PRICED, None),
        ({}, {"usd": 25}, PRICED, Exceeded("the run", "usd", 25)),
        ({}, {"usd": 25}, Quote(1, 1, output_usd=1), Exceeded("the run", "usd", 25)),
        ({}, {"tokens": 20_000_000}, FREE, Exceeded("the run", "tokens", 20_000_000)),
        ({}, {"tokens": 20_000_000}, PRICED, Grant(3000, 5)),
        ({"usd": None}, {"usd": 25}, PRICED, Grant(3000, 5)),
        ({"tokens": 9000}, {"usd": 25}, PRICED, Grant(3000, 5)),
        ({"usd": 1}, {"tokens": 20_000_000}, FREE, Grant(3000)),
        ({"tokens": 9000}, {}, FREE._replace(guess=True), Grant(3000)),
        ({"tokens": 399_999}, {"holders": 1}, FREE._replace(guess=True), None),
        ({"tokens": 400_000}, {"holders": 1}, FREE._replace(guess=True), Grant(3000)),
        ({"usd": 801}, {"holders": 1}, PRICED._replace(guess=True), Grant(3000, 5)),
    ],
)
def test_a_model_call_gets_what_the_budget_has_room_for(limits, spent, quote, verdict):
    assert grant_turn(meters(spent=spent, **limits), 0, quote) == verdict


@pytest.mark.parametrize(
    ("limit", "value", "said", "larger"),
    [
        ("usd", 0.25, "($0.25) ran out: what is left does not cover the next call.", "usd=1"),
        ("tokens", 20_000_000, "(20000000) ran out: what is left does not cover the next call.", "tokens=40000000"),
        ("turns", 3, "(3) ran out.", "turns=6"),
    ],
)
def test_a_spent_budget_says_how_to_go_on(limit, value, said, larger):
    exceeded = Exceeded("the run", limit, value)
    assert str(exceeded) == f"The {limit} budget of the run {said}"
    assert f"Budget({larger})" in exceeded.way_on
