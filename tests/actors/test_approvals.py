import asyncio
import threading

import pytest

from callboard import (
    Agent,
    AgentPool,
    AgentTeam,
    Decision,
    OutcomeUnknown,
    Policy,
    Refusal,
    Rule,
    RunConflict,
    Task,
    ToolEffectDeclaration,
    tool,
)
from callboard.actors.process import transaction
from tests.scripts import FULL, Gate, call, echo_results, ledger_tool, steps, stored

THREE = [call("charge", item=item) for item in "abc"]


def shop(ledger, replies=(THREE, echo_results), **options):
    return AgentTeam([Agent("clerk", steps(*replies), tools=[ledger_tool(ledger)])], **options)


async def test_a_turns_requests_open_together_and_outlive_the_process(tmp_path):
    ledger, journal = [], tmp_path / "j.db"
    first = await shop(ledger, journal=journal).run("Go", id="r")
    a, b, c = first.waiting
    assert first.status == "waiting" and ledger == []
    assert (a.kind, a.agent, a.tool, a.arguments) == ("approval", "clerk", "charge", {"item": "a"})
    await AgentPool(journal).approve("r", a.id, by="ops")
    await AgentPool(journal).deny("r", b.id, "too dear", by="ops")
    assert ledger == []
    assert (await shop(ledger, journal=journal).resume("r")).waiting == [c]
    team = shop(ledger, journal=journal)
    await team.approve("r", c.id)
    assert (await team.resume("r")).output == "charged a | Denied by ops: too dear | charged c"
    assert ledger == ["a", "c"]
    assert len(await stored(team, "r", "request_opened")) == 3
    assert (await stored(team, "r", "tool_call_started"))[0].allowed_by == "approved by ops"


async def test_a_later_approval_does_not_jump_the_queue():
    team = shop(ledger := [])
    a, b, c = (await team.run("Go", id="r")).waiting
    await team.approve("r", c.id)
    assert ((await team.resume("r")).waiting, ledger) == ([a, b], [])


async def test_repeating_a_decision_does_nothing_and_contradicting_it_is_an_error():
    team = shop([])
    a, b, _ = (await team.run("Go", id="r")).waiting
    await team.approve("r", a.id)
    await team.approve("r", a.id)
    assert len(await stored(team, "r", "request_decided")) == 1
    with pytest.raises(RunConflict, match="already decided"):
        await team.deny("r", a.id, "no")
    with pytest.raises(Refusal, match="not in doubt"):
        await team.settle("r", b.id, "done")
    with pytest.raises(Refusal, match="r2, r3"):
        await team.approve("r", "nope")
    await team.cancel("r")
    with pytest.raises(RunConflict, match="no longer waits"):
        await team.approve("r", b.id)


@pytest.mark.parametrize("sync", [True, False])
async def test_an_approver_answers_in_line_or_parks(sync):
    answers = {"a": True, "b": "not today", "c": None}

    async def approver(request):
        return answers[request.arguments["item"]]

    team = shop(ledger := [], approver=(lambda request: answers[request.arguments["item"]]) if sync else approver)
    result = await team.run("Go", id="r")
    assert ([request.arguments for request in result.waiting], ledger) == ([{"item": "c"}], ["a"])
    answers["c"] = Decision(verdict="approve", by="night shift")
    assert (await team.resume("r")).output == "charged a | Denied by the approver: not today | charged c"


@pytest.mark.parametrize("approver", [lambda request: 1 / 0, lambda request: 1])
async def test_a_broken_approver_parks_the_run(approver):
    assert (await shop(ledger := [], approver=approver).run("Go")).status == "waiting"
    assert ledger == []


async def test_a_decision_from_elsewhere_overtakes_a_silent_approver(journal):
    gate = Gate()
    team = shop([], (THREE[0], echo_results), approver=gate, journal=journal)
    async with team.start("Go", id="r") as run:
        await gate.reached.wait()
        await AgentPool(team.store).approve("r", "r1")
        assert (await run.result()).output == "charged a"


async def test_unattended_deny_never_waits():
    result = await shop(ledger := [], policy=Policy(unattended="deny")).run("Go")
    assert (result.status, ledger, result.output.count("no one is there")) == ("completed", [], 3)


async def test_others_go_on_while_one_waits():
    clerk = Agent("clerk", steps(THREE[0], "done"), tools=[ledger_tool([])])
    team = AgentTeam([clerk, Agent("other", steps("done"))], concurrency=1)
    result = await team.run(tasks=[Task(title="x", assignee="clerk"), Task(title="y", assignee="other")])
    assert [task.status for task in result.tasks.values()] == ["waiting", "completed"]


async def test_escaped_paths_and_deny_rules_block_a_custom_tool(tmp_path):
    touched, work = [], tmp_path / "work"
    work.mkdir()
    (work / "link").symlink_to(tmp_path)

    @tool(effects=ToolEffectDeclaration("write", paths="path", urls="url"))
    def save(path: str, url: str = "https://ok.example/"):
        touched.append(path)

    bad = ["../x", str(tmp_path / "x"), "link/x", "deep/KEYS/x", "j.db", "j.db-wal"]
    calls = [*(call("save", path=path) for path in bad), call("save", path="x", url="https://a.bad.example")]
    policy = Policy(mode="full", deny=[Rule(path="keys"), Rule(host="*.bad.example")])
    agent = Agent("a", steps([*calls, call("save", path="fine")], echo_results), tools=[save])
    result = await agent.run("Go", policy=policy, work_dir=work, journal=work / "j.db")
    assert (touched, result.output.count("Denied by the policy")) == ([str(work / "fine")], 7)


async def test_an_external_tool_asks_although_its_host_is_allowed():
    @tool(effects=ToolEffectDeclaration("external", urls="url"))
    def post(url: str):
        raise AssertionError

    agent = Agent("a", steps(call("post", url="https://ok.example/")), tools=[post])
    for policy in (Policy(allow=[Rule(host="ok.example")]), Policy(network="allow")):
        assert (await agent.run("Go", policy=policy)).status == "waiting"


@pytest.mark.parametrize(("effects", "status"), [("read", "timed_out"), ("external", "unknown")])
async def test_a_timeout_reruns_nothing(effects, status):
    agent = Agent("a", steps(call("gate"), "done"), tools=[Gate().tool(effects=effects, timeout=0.01)])
    team = AgentTeam([agent], policy=FULL)
    await team.run("Go", id="r")
    events = await stored(team, "r", "tool_call_started", "tool_call_finished")
    assert (len(events), events[1].status) == (2, status)


async def test_repeating_an_unknown_call_needs_a_decision_even_in_full_mode():
    ran = []

    @tool(effects="external")
    def send(to: str):
        ran.append(to)
        raise OutcomeUnknown("The line dropped.")

    replies = [call("send", to="x"), call("send", to="y"), call("send", to="x"), echo_results]
    team = AgentTeam([Agent("a", steps(*replies), tools=[send])], policy=FULL)
    [request] = (await team.run("Go", id="r")).waiting
    assert (request.kind, ran) == ("in_doubt", ["x", "y"])
    await team.settle("r", request.id, {"sent": True})
    assert (await team.resume("r")).output.endswith('| {"sent": true}')
    assert ran == ["x", "y"]


async def test_a_blocked_sync_tool_holds_up_no_one():
    release = threading.Event()

    @tool(effects="read")
    def block():
        release.wait()

    team = AgentTeam([Agent("slow", steps(call("block"), "done"), tools=[block]), Agent("quick", steps("done"))])
    async with team.start(tasks=[Task(title="x", assignee="slow"), Task(title="y", assignee="quick")]) as run:
        async for event in run.events():
            if event.type == "task_completed" and event.agent == "quick":
                release.set()
    assert (await asyncio.wait_for(run.result(), 1)).status == "completed"


@pytest.mark.parametrize("again", [{"amount": 5}, {"amount": "5.0", "currency": "EUR"}])
async def test_an_unknown_call_is_not_repeated_in_the_same_turn_or_in_another_spelling(again):
    paid = []

    @tool(effects="external")
    async def pay(amount: float, currency: str = "EUR"):
        paid.append(amount)
        raise OutcomeUnknown("The line dropped.")

    agent = Agent("a", steps([call("pay", amount=5), call("pay", **again)], "done"), tools=[pay])
    assert [request.kind for request in (await agent.run("Go", policy=FULL)).waiting] == ["in_doubt"]
    assert paid == [5]


async def test_a_long_runs_board_is_not_folded_anew_for_each_decision(monkeypatch):
    async with shop([], (THREE[0], "done")) as team:
        result = await team.run(tasks=[Task(title="x") for _ in range(300)], id="r")
        folded, fold = [], transaction.fold
        monkeypatch.setattr(transaction, "fold", lambda board, event: folded.append(event) or fold(board, event))
        for request in result.waiting[:3]:
            await team.approve("r", request.id)
    assert [event.type for event in folded] == ["request_decided"] * 3
