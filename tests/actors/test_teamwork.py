import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callboard import Agent, AgentPool, AgentTeam, Budget, CallboardError, ModelError, Refusal, RunConflict, Task
from callboard.testing import FunctionClient
from tests.scripts import FULL, Gate, add, call, echo_results, ledger_tool, results, steps, stored, turn


def echo_task(messages):
    return f"[{messages[1].text}]"


def last_text(messages):
    return messages[-1].text


def broken(messages):
    raise ModelError("down")


async def test_a_plan_hands_outputs_to_dependants(journal):
    team = AgentTeam([Agent("lead"), Agent("writer")], model=steps(echo_task), journal=journal)
    plan = [
        Task(id="b", title="Write", assignee="writer", depends_on=["a"]),
        Task(id="a", title="Get", description="all"),
    ]
    result = await team.run(tasks=plan)
    assert result.output == "[Write\n\nOutput of task 'a':\n[Get\n\nall]]"
    assert {task.id: task.agent for task in result.tasks.values()} == {"a": "lead", "b": "writer"}


async def test_priority_orders_ready_tasks_and_concurrency_bounds_them():
    team = AgentTeam([Agent("a", steps("done"))], concurrency=1)
    result = await team.run(tasks=[Task(id=f"p{n}", title="x", priority=n) for n in (1, 3, 2)])
    events = await stored(team, result.id, "task_started", "task_completed")
    assert [event.task_id for event in events] == ["p3", "p3", "p2", "p2", "p1", "p1"]


async def test_unassigned_tasks_go_to_the_freest_agent():
    team = AgentTeam([Agent("a"), Agent("b")], model=steps("done"))
    result = await team.run(tasks=[Task(title="x") for _ in range(4)])
    assert [task.agent for task in result.tasks.values()] == list("abab")


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        ([Task(id="x", title="x", depends_on=["y"]), Task(id="y", title="y", depends_on=["x"])], "cycle: . -> . -> ."),
        ([Task(id="x", title="x", depends_on=["x"])], "cycle"),
        ([Task(id="x", title="x", depends_on=["ghost"])], "'ghost'. There are none, so leave depends_on out"),
        ([Task(id="x", title="x", assignee="ghost")], "unknown assignee, 'ghost'"),
        ([Task(id="x", title="x"), Task(id="x", title="y")], "used twice"),
        ([], "at least one task"),
    ],
)
async def test_a_bad_plan_is_refused_before_anything_runs(plan, cause):
    team = AgentTeam([Agent("a", steps("done"))])
    with pytest.raises(CallboardError, match=cause):
        await team.run(tasks=plan)
    assert await team.runs() == []


async def test_a_failure_skips_its_dependants_and_a_retry_brings_them_back():
    healthy = False
    team = AgentTeam([Agent("good", steps("done")), Agent("bad", steps(lambda m: "done" if healthy else broken(m)))])
    chain = [Task(id=f"c{n}", title="x", assignee="good", depends_on=[f"c{n - 1}"]) for n in range(1, 1500)]
    plan = [Task(id="c0", title="x", assignee="bad"), *chain, Task(id="free", title="x", assignee="good")]
    result = await team.run(tasks=plan, id="r")
    assert result.error.code == "tasks_failed"
    assert [result.tasks[name].status for name in ("c0", "c1", "c1499", "free")] == [
        "failed",
        "skipped",
        "skipped",
        "completed",
    ]
    assert result.tasks["c1"].error.message == "It depends on 'c0', which failed: down"
    healthy = True
    assert (await team.resume("r")).status == "failed"
    again = await team.resume("r", retry_failed=True)
    assert (again.status, again.tasks["free"].usage.turns) == ("completed", 1)


@pytest.mark.parametrize("waits", [True, False])
async def test_the_lead_delegates_and_answers_from_the_outputs(waits, journal):
    create = [call("task_create", title="One", id="x"), call("task_create", title="Two", depends_on=["x"])]
    lead = Agent("lead", steps(create, call("task_wait") if waits else "too early", last_text))
    team = AgentTeam(
        [lead, Agent("hand", steps(echo_task), description="Does things.")], journal=journal, concurrency=1
    )
    result = await team.run("Go")
    assert "Task 'x' (One) completed:\n[One]" in result.output and "[Two" in result.output
    assert [task.agent for task in result.tasks.values()] == ["lead", "hand", "hand"]
    assert "- hand: Does things." in lead.model.seen[0][0].text
    assert "task_create" not in [definition.name for definition in team.agents[1].model.tools]


async def test_a_leads_bad_task_is_a_tool_result():
    bad = [call("task_create", title="x", assignee="ghost"), call("task_create", title="x", depends_on=["goal"])]
    result = await AgentTeam([Agent("lead", steps(bad, echo_results)), Agent("hand", steps("done"))]).run("Go")
    assert "Choose from: lead, hand" in result.output and "unknown task, 'goal'" in result.output
    assert list(result.tasks) == ["goal"]


async def test_the_lead_spawns_a_teammate_and_lists_and_cancels_tasks():
    gate = Gate()
    work = [
        call("teammate_spawn", name="critic", role="hand", instructions="Find fault."),
        call("task_create", title="Judge", assignee="critic", id="judge"),
        call("task_create", title="Stuck", assignee="hand", id="stuck"),
        call("task_wait", ids=["judge"]),
    ]
    lead = Agent("lead", steps(work, [call("task_cancel", id="stuck"), call("task_list")], last_text))
    hand = Agent("hand", steps(lambda messages: gate() if messages[1].text == "Stuck" else messages[0].text))
    result = await AgentTeam([lead, hand]).run("Go")
    assert result.output == "judge: completed, critic, Judge\nstuck: cancelled, hand, Stuck"
    assert "Find fault." in result.tasks["judge"].output


async def test_tasks_can_be_added_while_the_run_goes_on(journal):
    gate = Gate()
    team = AgentTeam([Agent("a", FunctionClient(gate))], journal=journal)
    async with team.start(tasks=[Task(id="x", title="x")]) as run:
        assert await run.add([Task(title="later", depends_on=["x"])]) == ["t2"]
        gate.opened.set()
        assert (await run.result()).tasks["t2"].status == "completed"
    with pytest.raises(RunConflict, match="has ended"):
        await run.add([Task(title="too late")])


def pair(a, b, **options):
    team = AgentTeam([Agent("a", a), Agent("b", b)], **options)
    return team, [Task(id=f"of-{name}", title=name, assignee=name) for name in "ab"]


async def test_mail_wakes_a_sleeper_at_no_cost_in_turns(journal):
    send = call("mail_send", to="a", text="ping", key="k")
    team, plan = pair(steps(call("mail_wait"), last_text), steps([send, send], "sent"), journal=journal, concurrency=1)
    result = await team.run(tasks=plan)
    assert (result.tasks["of-a"].output, result.tasks["of-a"].usage.turns) == ("Mail from b:\nping", 2)
    assert (await team.receipt(result.id, "m1")).delivered
    assert len(await stored(team, result.id, "mail_sent")) == 1


async def test_agents_that_thank_each_other_for_ever_are_stopped_by_a_budget():
    def thanks(other):
        return steps([call("mail_send", to=other, text="Thanks!"), call("mail_wait")])

    team, plan = pair(thanks("b"), thanks("a"))
    assert "The turns budget of the run (30)" in (await team.run(tasks=plan, budget=Budget(turns=30))).error.message
    assert "budget" in (await team.run(tasks=plan)).error.message


async def test_waiting_for_each_other_is_a_stall_that_mail_can_end():
    team, plan = pair(*[steps(call("mail_wait"), last_text)] * 2)
    result = await team.run(tasks=plan, id="r")
    assert result.error.code == "stalled"
    assert "a (of-a) waits for mail; b (of-b) waits for mail" in result.error.message
    await team.send("r", "Carry on")
    assert (await team.resume("r")).output == "Carry on"


async def test_a_timed_sleep_is_no_stall_and_a_task_ending_wakes_too():
    team, plan = pair(
        steps(call("mail_wait", seconds=0.05), last_text), steps(call("mail_wait", task="of-a"), last_text)
    )
    assert (await team.run(tasks=plan)).output == "Task 'of-a' (a) completed:\nThe time is up and no mail came."


async def test_steering_reaches_an_agent_before_its_next_model_call(journal):
    gate = Gate()
    team = AgentTeam([Agent("a", steps(call("gate"), last_text), tools=[gate.tool()])], journal=journal)
    async with team.start("Go") as run:
        await gate.reached.wait()
        receipt = await run.send("Skip Q1", key="k")
        assert (receipt.recipients, receipt.delivered) == (["a"], False)
        assert await run.send("Skip Q1", key="k") == receipt
        with pytest.raises(Refusal, match="No one is called"):
            await run.send("x", to="ghost")
        gate.opened.set()
        assert (await run.result()).output == "Skip Q1"
    assert (await team.receipt(run.id, receipt.id)).delivered


async def test_mail_that_comes_during_the_last_call_is_still_read():
    gate = Gate()
    async with AgentTeam([Agent("a", steps(gate, last_text))]).start("Go") as run:
        await gate.reached.wait()
        await run.send("One more thing")
        gate.opened.set()
        assert (await run.result()).output == "One more thing"


async def test_the_257th_unread_message_is_refused():
    team = AgentTeam([Agent("a", steps("done"))])
    async with team:
        run_id = await team.submit("Go")
        for n in range(256):
            await team.send(run_id, f"note {n}", "a")
        with pytest.raises(Refusal, match="256 unread"):
            await team.send(run_id, "one too many", "a")
        await team.resume(run_id)
    assert len(team.agents[0].model.seen[0]) == 2 + 256


async def test_topics_reach_their_members_only():
    team, plan = pair(*[steps(last_text)] * 2)
    run_id = await team.submit(tasks=plan)
    for agent in "ab":
        await team.join(run_id, agent, "#news")
    await team.leave(run_id, "a", "news")
    await team.send(run_id, "Extra", "#news")
    result = await team.resume(run_id)
    assert [task.output for task in result.tasks.values()] == ["a", "Extra"]


@pytest.mark.parametrize("allowed", [True, False])
async def test_an_agent_reaches_other_runs_only_if_the_team_allows_it(allowed, journal):
    def model(messages):
        if messages[1].text == "Shout" and not turn(messages):
            return call("mail_send", to="pool", text="Fire")
        return messages[-1].text

    team = AgentTeam([Agent("a", FunctionClient(model), teamwork=["mail"])], journal=journal, pool_mail=allowed)
    await team.submit("Listen", id="listener")
    await team.run("Shout", id="shouter")
    expected = "Mail from a of run shouter to pool:\nFire" if allowed else "Listen"
    assert (await team.resume("listener")).output == expected


async def test_a_snapshot_and_a_watch_from_its_cursor_miss_nothing(journal):
    team = AgentTeam([Agent("a", steps(last_text))], journal=journal)
    await team.run("Go", id="old")
    await team.submit("Go", id="queued")
    other = AgentPool(team.store)
    snapshot = await other.snapshot()
    assert [run.id for run in snapshot.runs] == ["queued"]
    assert await other.broadcast("All hands") == ["queued"]
    watch = other.watch(snapshot.cursor)
    assert (await anext(watch)).text == "All hands"
    pending = asyncio.ensure_future(anext(watch))
    await team.submit("Go", id="new")
    assert ((event := await pending).run_id, event.seq) == ("new", 1)
    await watch.aclose()


async def test_shared_memory():
    team, plan = pair(
        steps(call("team_memory", key="k", value="v"), "stored"),
        steps([call("team_memory", key="k"), call("team_memory", key="host")], echo_results),
        concurrency=1,
    )
    await team.remember(run_id := await team.submit(tasks=plan), "host", {"n": 1})
    result = await team.resume(run_id)
    assert (result.output, result.memory) == ('v | {"n": 1}', {"k": "v", "host": {"n": 1}})


async def test_an_agent_as_a_tool_has_a_fresh_context_and_its_events_name_its_parent(journal):
    helper = Agent("helper", steps(echo_task), description="Helps.")
    asks = [call("helper", task="One"), call("helper", task="Two")]
    team = AgentTeam([Agent("a", steps(asks, echo_results), tools=[helper])], journal=journal, concurrency=1)
    async with team.start("A secret goal") as run:
        events = [event async for event in run.events() if event.agent == "helper"]
    result = await run.result()
    assert (result.output, result.usage.turns, result.tasks["goal"].usage.turns) == ("[One] | [Two]", 4, 4)
    assert {event.parent for event in events} == {"goal"}
    assert {"subagent_spawned", "text_delta", "subagent_completed"} <= {event.type for event in events}
    assert "secret" not in repr(helper.model.seen)


async def test_a_background_subagent_works_while_its_parent_does():
    gate = Gate()
    helper = Agent("helper", FunctionClient(gate))

    async def meanwhile(messages):
        await gate.reached.wait()
        gate.opened.set()
        return "done, I think"

    model = steps(call("helper", task="x", background=True), meanwhile, last_text)
    assert (await Agent("a", model, tools=[helper]).run("Go")).output.endswith("completed:\nthrough")


@pytest.mark.parametrize(("kind", "charged"), [("explore", []), ("plan", []), ("general", ["x"])])
async def test_read_only_presets_cannot_act_even_through_their_own_subagents(kind, charged):
    def model(messages):
        script = {"Go": call("subagent_run", kind=kind, task="Nest"), "Nest": call("subagent_run", task="Charge")}
        return "done" if turn(messages) else script.get(messages[1].text, call("charge", item="x"))

    ledger = []
    await Agent("a", FunctionClient(model), tools=[ledger_tool(ledger)], subagents=True).run("Go", policy=FULL)
    assert ledger == charged


async def test_subagents_stop_at_depth_three_and_at_a_hundred():
    deep = await Agent("a", steps(call("subagent_run", task="Go"), echo_results), subagents=True).run("Go")
    assert (len(deep.tasks), deep.usage.turns) == (4, 8) and "3 deep" in deep.output
    many = steps([call("helper", task="x")] * 101, lambda messages: results(messages)[-1])
    wide = await Agent("a", many, tools=[Agent("helper", steps("done"))]).run("Go")
    assert len(wide.tasks) == 101 and "100 subagents" in wide.output


async def test_a_subagent_spends_its_parents_budget():
    helper = Agent("helper", steps(lambda messages: call("add", a=turn(messages), b=1)), tools=[add])
    result = await Agent("a", steps(call("helper", task="x")), tools=[helper], budget=Budget(turns=5)).run("Go")
    assert (result.error.code, result.usage.turns) == ("budget_exceeded", 5)


async def test_a_plan_gates_until_a_person_approves_and_a_rejection_gives_feedback(journal):
    ledger, charge = [], call("charge", item="x")
    early = [charge, call("add", a=1, b=1), call("helper", task="Charge")]
    helper = Agent("helper", steps(charge, echo_results), tools=[ledger_tool(ledger)])
    model = steps(early, call("plan_submit", plan="A"), call("plan_submit", plan="B"), charge, echo_results)
    agent = Agent("a", model, tools=[ledger_tool(ledger), add, helper], plan_approval="person")
    team = AgentTeam([agent], journal=journal, policy=FULL)
    [request] = (await team.run("Go", id="r")).waiting
    assert (request.kind, request.arguments) == ("plan", {"plan": "A"})
    await team.deny("r", request.id, "Too vague")
    [request] = (await team.resume("r")).waiting
    assert ledger == []
    await team.approve("r", request.id)
    output = (await team.resume("r")).output
    assert ledger == ["x"] and output.count("You can only read") == 2 and "rejected: Too vague" in output
    types = ("plan_submitted", "plan_approved", "plan_rejected")
    assert [event.type[5:] for event in await stored(team, "r", *types)] == [
        "submitted",
        "rejected",
        "submitted",
        "approved",
    ]


async def test_the_lead_reviews_a_plan():
    ledger = []
    hand = Agent(
        "hand",
        steps(call("plan_submit", plan="A"), call("charge", item="x"), "done"),
        tools=[ledger_tool(ledger)],
        plan_approval=True,
    )
    review = call("plan_review", request_id="r1", approve=True)
    lead = Agent(
        "lead", steps([call("task_create", title="x"), call("task_wait")], review, call("task_wait"), "all done")
    )
    result = await AgentTeam([lead, hand], policy=FULL).run("Go")
    assert (result.output, ledger) == ("all done", ["x"])
    assert "request_id r1" in lead.model.seen[1][-1].text


NAMES = st.sampled_from(["a", "b", "c", "t2", "t3", "s2", "goal", "#x", "run"])
MOVES = st.one_of(
    st.just("done"),
    st.just(broken),
    st.builds(call, st.just("task_create"), title=st.just("x"), assignee=NAMES, depends_on=st.lists(NAMES, max_size=1)),
    st.builds(call, st.just("task_create"), title=st.just("x")),
    st.builds(call, st.just("task_wait"), ids=st.lists(NAMES, max_size=2)),
    st.builds(call, st.just("task_cancel"), id=NAMES),
    st.builds(call, st.just("mail_send"), to=NAMES, text=st.just("x")),
    st.builds(call, st.just("mail_wait"), task=NAMES | st.just("")),
    st.builds(call, st.just("mail_topic"), topic=st.just("x")),
    st.builds(call, st.just("subagent_run"), task=st.just("x"), background=st.booleans()),
    st.builds(call, st.just("plan_submit"), plan=st.just("x")),
    st.builds(call, st.just("charge"), item=st.just("x")),
)


@given(
    scripts=st.lists(st.lists(MOVES, min_size=1, max_size=5), min_size=3, max_size=3),
    edges=st.none() | st.lists(st.sets(st.integers(0, 5), max_size=2), min_size=1, max_size=6),
    concurrency=st.integers(1, 4),
    gated=st.booleans(),
    approver=st.sampled_from([None, lambda request: True, lambda request: False]),
)
def test_random_teams_and_plans_always_stop(scripts, edges, concurrency, gated, approver):
    agents = [
        Agent(name, steps(*script), tools=[ledger_tool([])], subagents=True, plan_approval=gated and name == "b")
        for name, script in zip("abc", scripts, strict=True)
    ]
    plan = edges and [
        Task(id=f"t{n}", title="x", depends_on=[f"t{m}" for m in before if m < n]) for n, before in enumerate(edges)
    ]
    seen = []
    team = AgentTeam(agents, concurrency=concurrency, approver=approver, observers=[seen.append])
    result = team.run_sync(None if plan else "Go", tasks=plan, budget=Budget(turns=60))
    assert result.status in ("completed", "failed", "waiting")
    assert (result.status == "waiting") <= bool(result.waiting) and (result.status == "failed") == bool(result.error)
    assert not [event for event in seen if event.type == "task_released" and event.reason != "budget"]
    assert all(task.status != "running" for task in result.tasks.values())
    assert asyncio.run(team.get(result.id)) == result


async def test_a_follow_up_ends_a_plans_stall():
    def model(messages):
        return call("mail_wait") if messages[-1].text in ("a", "b") else "done"

    team, plan = pair(*[FunctionClient(model)] * 2)
    assert (await team.run(tasks=plan, id="r")).error.code == "stalled"
    assert (await team.resume("r", "Carry on")).status == "completed"


async def test_a_follow_up_needs_a_plan_of_its_own():
    model = steps(call("plan_submit", plan="A"), "done", call("charge", item="x"), last_text)
    agent = Agent("a", model, tools=[ledger_tool([])], plan_approval="person")
    team = AgentTeam([agent], policy=FULL, approver=lambda request: True)
    await team.run("Go", id="r")
    assert (await team.resume("r", "Now charge")).output.startswith("Denied. You can only read")
