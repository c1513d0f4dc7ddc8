import pytest

from callboard import Agent, AgentTeam, Hook, Reject, TaskCompleted, ToolContext, tool
from callboard.testing import ScriptedClient, crash_test
from callboard.toolkit import build_tools
from tests.scripts import FULL, call, echo_results, ledger_tool, steps


def shop(**options):
    def scenario():
        ledger = []
        model = ScriptedClient([[call("charge", item="a"), call("charge", item="b")], call("charge", item="c"), "done"])
        return AgentTeam([Agent("clerk", model, tools=[ledger_tool(ledger, **options)])]), ledger

    return scenario


@pytest.mark.parametrize("parallel", [False, True])
async def test_an_honest_team_passes(parallel):
    report = await crash_test(shop(parallel=parallel), "Go")
    assert report.problems == [] and report.commits > 10


async def test_a_tool_that_falsely_claims_to_be_idempotent_is_caught():
    report = await crash_test(shop(idempotent=True), "Go")
    assert not report.ok
    assert len(report.problems) == 3
    assert "before commit" in report.problems[0] and "'a' happened 1 more time" in report.problems[0]


async def test_a_reconcile_that_lies_is_caught_either_way():
    assert "ran twice" in str((await crash_test(shop(reconcile=lambda: None), "Go")).problems)
    assert "fewer" in str((await crash_test(shop(reconcile=lambda: "done"), "Go")).problems)


async def test_a_different_ending_is_caught():
    def scenario():
        counter = iter(range(100))
        ticket = tool(effects="read", name="ticket")(lambda: next(counter))
        return AgentTeam([Agent("a", steps(call("ticket"), echo_results), tools=[ticket])])

    [problem] = (await crash_test(scenario, "Go")).problems
    assert "the run ended as" in problem


async def test_a_whole_team_with_mail_plans_subagents_hooks_and_files_survives_every_commit(tmp_path_factory):
    class Once(Hook):
        async def on_event(self, event):
            return Reject("Again") if isinstance(event, TaskCompleted) and event.output == "draft" else None

    def scenario():
        ledger, keys, folder = [], {}, tmp_path_factory.mktemp("world")

        @tool(effects="external", idempotent=True)
        def reserve(context: ToolContext):
            keys[context.idempotency_key] = "reserved"

        helper = Agent("helper", steps(call("reserve"), "helped"), tools=[reserve])
        files = [call("write", path="f", content="1"), call("edit", path="f", old="1", new="11")]
        maker = Agent(
            "maker",
            steps(
                call("plan_submit", plan="A"),
                files,
                call("helper", task="x"),
                call("mail_send", to="payer", text="pay"),
                "draft",
                "made",
            ),
            tools=[*build_tools(folder, ["write", "edit"]), helper],
            plan_approval="person",
        )
        payer = Agent("payer", steps(call("mail_wait"), call("charge", item="x"), "paid"), tools=[ledger_tool(ledger)])
        delegate = [call("task_create", title="x", assignee=name, id=f"{name}-1") for name in ("payer", "maker")]
        lead = Agent("lead", steps([*delegate, call("task_wait")], lambda messages: messages[-1].text))
        team = AgentTeam([lead, maker, payer], policy=FULL, hooks=[Once()], concurrency=1)
        return team, lambda: [*ledger, *keys.values(), (folder / "f").read_text()]

    report = await crash_test(scenario, "Go")
    assert report.problems == [] and report.commits > 25
