"""A run's life: ids, streams, follow-ups, suspension, cancellation and servers."""

import asyncio
import contextvars
import threading

import anyio
import pytest

from callboard import (
    Agent,
    AgentPool,
    AgentTeam,
    BeforeToolCall,
    Budget,
    CallboardError,
    Hook,
    ModelError,
    Reject,
    RunBusy,
    RunConflict,
    RunNotFound,
    RunSuspended,
    Task,
    TaskCreated,
    define_tool,
    tool,
)
from callboard.actors.process import writer
from callboard.testing import FunctionClient, ScriptedClient
from tests.scripts import FULL, Gate, add, call, echo_results, results, steps, stored


async def test_an_id_that_has_ended_gives_its_result_again(journal):
    team = AgentTeam([Agent("a", ScriptedClient(["once"]))], journal=journal)
    first = await team.run("Go", id="r", metadata={"n": 1})
    assert await team.run("Go", id="r", metadata={"n": 1}) == first == await team.resume("r") == await team.get("r")


@pytest.mark.parametrize(
    ("name", "options", "why"),
    [
        ("other", {"goal": "Go"}, "team 'a'"),
        ("a", {"goal": "Stop"}, "another goal"),
        ("a", {"goal": "Go", "tasks": [Task(title="x")]}, "another plan"),
        ("a", {"goal": "Go", "metadata": {"n": 2}}, "other metadata"),
    ],
)
async def test_an_id_used_for_something_else_is_a_conflict(name, options, why):
    team = AgentTeam([Agent("a", steps("done"))])
    await team.run("Go", id="r", metadata={"n": 1})
    with pytest.raises(RunConflict, match=why):
        await team.replace(name=name).run(id="r", **options)


async def test_an_unknown_id_suggests_near_ones():
    team = AgentTeam([Agent("a", steps("done"))])
    await team.run("Go", id="report-q3")
    for attempt in (team.get, team.resume, team.cancel, team.wait):
        with pytest.raises(RunNotFound, match="report-q3"):
            await attempt("report-q4")


async def test_the_stream_has_every_stored_event_with_deltas_in_their_place(journal):
    team = AgentTeam([Agent("a", steps(call("add", a=1, b=2), "three"), tools=[add])], journal=journal)
    async with team.start("Go") as run:
        events = [event async for event in run.events()]
    kept = [event for event in events if event.type != "text_delta"]
    assert kept == await stored(team, run.id)
    assert [event.seq for event in kept] == list(range(1, len(kept) + 1))
    at = next(index for index, event in enumerate(events) if event.type == "text_delta")
    assert (events[at].text, events[at].seq, events[at + 1].type) == ("three", events[at - 1].seq, "model_replied")
    assert [event async for event in team.events(run.id, after=len(kept) - 1)] == kept[-1:]


async def test_a_slow_consumer_is_told_that_it_lagged_and_misses_nothing_stored():
    class Chatty(FunctionClient):
        async def stream(self, messages, tools, on_delta, max_tokens=None):
            for _ in range(5000):
                on_delta("text", "x")
            return await self.chat(messages, tools)

    async with AgentTeam([Agent("a", Chatty(lambda messages: "done"))]).start("Go") as run:
        result = await run.result()
        events = [event async for event in run.events()]
    [lagged] = [event for event in events if event.type == "lagged"]
    assert lagged.missed + sum(event.type == "text_delta" for event in events) == 5000
    assert len([event for event in events if event.type not in ("lagged", "text_delta")]) == result.seq


async def test_another_handle_follows_a_run_to_its_stop(journal):
    gate = Gate()
    team = AgentTeam([Agent("a", FunctionClient(gate))], journal=journal)
    async with team.start("Go") as run:
        await gate.reached.wait()
        other, seen = AgentPool(team.store), []
        assert (await other.get(run.id)).status == "running"
        async for event in other.events(run.id, follow=True):
            seen.append(event.type)
            gate.opened.set()
    assert seen[-1] == "run_stopped"


async def test_leaving_early_suspends_and_the_callers_exception_is_its_own(journal):
    gate = Gate()
    team = AgentTeam([Agent("a", steps(call("gate"), echo_results), tools=[gate.tool()])], journal=journal)
    with pytest.raises(KeyError):
        async with team.start("Go", id="r") as run:
            await gate.reached.wait()
            raise KeyError
    with pytest.raises(RunSuspended):
        await run.result()
    assert (await team.get("r")).status == "queued"
    assert not await stored(team, "r", "run_stopped")
    gate.opened.set()
    assert (await team.run("Go", id="r")).output == "through"


@pytest.mark.parametrize("how", ["asyncio", "anyio"])
async def test_cancelling_the_caller_suspends_and_leaves_no_task_behind(how, journal):
    gate, before = Gate(), asyncio.all_tasks()
    team = AgentTeam([Agent("a", FunctionClient(gate))], journal=journal)
    scope = anyio.CancelScope()

    async def drive():
        with scope:
            await team.run("Go", id="r")

    task = asyncio.create_task(drive())
    await gate.reached.wait()
    (task if how == "asyncio" else scope).cancel()
    await asyncio.wait([task])
    assert asyncio.all_tasks() == before
    assert [event.reason for event in await stored(team, "r", "task_released")] == ["suspended"]


async def test_a_suspension_lets_an_effect_in_flight_finish(journal):
    gate = Gate()
    agent = Agent("a", steps([call("gate"), call("gate")], echo_results), tools=[gate.tool(effects="external")])
    team = AgentTeam([agent], journal=journal, policy=FULL)
    async with team.start("Go", id="r"):
        await gate.reached.wait()
        asyncio.get_running_loop().call_soon(gate.opened.set)
    assert len(await stored(team, "r", "tool_call_started")) == len(await stored(team, "r", "tool_call_finished")) == 1
    assert (await team.resume("r")).output == "through | through"


async def test_did_not_happen_is_not_trusted_while_the_thread_may_still_act(monkeypatch):
    monkeypatch.setattr("callboard.actors.run.coordinator.SUSPENSION_GRACE", 0)
    started, go = threading.Event(), threading.Event()

    @tool(effects="external", reconcile=lambda: False)
    async def slow():
        started.set()
        await asyncio.to_thread(go.wait)

    team = AgentTeam([Agent("a", steps(call("slow"), "done"), tools=[slow])], policy=FULL)
    async with team.start("Go", id="r"):
        await asyncio.to_thread(started.wait)
    [request] = (await team.resume("r")).waiting
    go.set()
    assert request.kind == "in_doubt" and "may still be running" in request.reason


async def test_a_second_driver_is_refused_but_the_same_team_joins(journal):
    gate = Gate()
    team = AgentTeam([Agent("a", FunctionClient(gate))], journal=journal)
    async with team.start("Go", id="r") as run:
        await gate.reached.wait()
        with pytest.raises(RunBusy):
            await team.replace().resume("r")
        async with team.start("Go", id="r") as again:
            gate.opened.set()
            assert await again.result() == await run.result()
    assert (await run.result()).usage.turns == 1


async def test_a_follow_up_continues_the_conversation_and_a_key_makes_it_safe_to_repeat(journal):
    model = steps(lambda messages: f"{len(messages)}: {messages[-1].text}")
    team = AgentTeam([Agent("a", model)], journal=journal)
    await team.run("Go", id="r")
    first = await team.resume("r", "Shorter", key="k1")
    async with team.start(id="r", message="Longer", key="k2") as run:
        assert (await anext(run.events())).type == "run_continued"
        assert (await run.result()).output == "6: Longer"
    assert first.output == "4: Shorter"
    assert await team.resume("r", "Shorter", key="k1") == first
    assert len(model.seen) == 3
    with pytest.raises(RunConflict, match="another message"):
        await team.resume("r", "Other", key="k1")


async def test_a_follow_up_to_a_plan_gives_the_lead_its_outputs():
    team = AgentTeam([Agent("a", steps(lambda messages: f"[{messages[1].text}]"))])
    await team.run(tasks=[Task(id="x", title="First")], id="r")
    assert (await team.resume("r", "Sum up")).output == "[Sum up\n\nOutput of task 'x':\n[First]]"


@pytest.mark.parametrize(("effects", "status"), [("read", "cancelled"), ("external", "unknown")])
async def test_cancel_in_a_tool_closes_every_call_so_a_follow_up_is_valid(effects, status, journal):
    gate = Gate()
    model = steps([call("gate"), call("note")], echo_results)
    tools = [gate.tool(effects=effects), define_tool(lambda: "ran", name="note", effects="write")]
    team = AgentTeam([Agent("a", model, tools=tools)], journal=journal, policy=FULL)
    async with team.start("Go", id="r") as run:
        await gate.reached.wait()
        await AgentPool(team.store).cancel("r")
        assert [event async for event in run.events()][-1].status == "cancelled"
        await gate.cancelled.wait()
    assert [event.status for event in await stored(team, "r", "tool_call_finished")] == [status, "cancelled"]
    assert (await team.resume("r")).status == "cancelled"
    assert (await team.resume("r", "What happened?")).status == "completed"
    assert len(results(model.seen[-1])) == 2


async def test_one_stuck_teammate_is_cancelled_alone():
    gate = Gate()
    team = AgentTeam([Agent("quick", steps("done")), Agent("stuck", FunctionClient(gate))])
    plan = [Task(id=name, title=name, assignee=name) for name in ("quick", "stuck")]
    async with team.start(tasks=[*plan, Task(id="after", title="x", assignee="quick", depends_on=["stuck"])]) as run:
        await gate.reached.wait()
        await run.cancel("stuck")
        result = await run.result()
    assert gate.cancelled.is_set()
    assert [task.status for task in result.tasks.values()] == ["completed", "cancelled", "skipped"]


async def test_a_servers_runs_outlive_their_callers_and_are_suspended_when_it_exits(journal):
    entered = []

    class Counting(FunctionClient):
        async def __aenter__(self):
            entered.append("open")
            return self

        async def __aexit__(self, *error):
            entered.append("close")

    gate = Gate()
    model = Counting(lambda messages: gate() if messages[1].text == "Slow" else "quick")
    team = AgentTeam([Agent("a", model)], journal=journal)
    with pytest.raises(CallboardError, match="async with team"):
        await team.start("Go")
    async with team:
        quick = await asyncio.create_task(asyncio.wait_for(team.start("Quick", metadata={"user": 1}), None))
        slow = await team.start("Slow", metadata={"user": 2})
        await gate.reached.wait()
        assert (await quick.result()).output == "quick"
        assert [run.id for run in await team.runs(status="running")] == [slow.id]
        assert [run.id for run in await team.runs(metadata={"user": 1})] == [quick.id]
    assert entered == ["open", "close"]
    assert [run.id for run in await team.runs(status="queued")] == [slow.id]


async def test_each_run_sees_its_own_callers_context():
    user = contextvars.ContextVar("user")
    who = define_tool(lambda: user.get(), name="who", effects="read")
    team = AgentTeam([Agent("a", steps(call("who"), echo_results), tools=[who])])

    async def as_user(name):
        user.set(name)
        return (await team.run("Go")).output

    async with team:
        assert await asyncio.gather(*map(as_user, "abc")) == list("abc")


async def test_a_context_variable_that_a_tool_sets_stays_with_that_call():
    user = contextvars.ContextVar("user", default="no one")

    @tool(effects="read")
    async def become(name: str) -> str:
        before = user.get()
        user.set(name)
        await asyncio.sleep(0)
        return f"{before} became {user.get()}"

    model = steps(
        call("become", name="x"), call("become", name="y"), lambda seen: f"{echo_results(seen)}, {user.get()}"
    )
    result = await Agent("a", model, tools=[become]).run("Go")
    assert result.output == "no one became x | no one became y, no one"


async def test_a_run_that_never_waits_still_hears_a_cancel():
    turning = asyncio.Event()
    model = FunctionClient(lambda messages: turning.set() or call("add", a=len(messages), b=1))
    async with AgentTeam([Agent("a", model, tools=[add])], budget=Budget(turns=5000)) as team:
        running = asyncio.create_task(team.run("Go", id="r"))
        await turning.wait()
        await team.cancel("r")
        assert (await running).status == "cancelled"


async def test_a_hooks_context_variable_reaches_every_call():
    expected, seen = contextvars.ContextVar("expected", default=None), []

    class Mark(Hook):
        async def on_event(self, event):
            if isinstance(event, BeforeToolCall):
                expected.set(event.call.arguments["n"])

    async def look(n: int):
        seen.append(expected.get())

    model = steps(*(call("look", n=n) for n in range(40)), "done")
    await Agent("a", model, tools=[define_tool(look, effects="read")]).run("Go", hooks=[Mark()])
    assert seen == list(range(40))


@pytest.mark.parametrize("effects", ["external", "read"])
async def test_an_interrupt_soon_stops_calls_that_never_wait(effects):
    done = []

    async def send(n: int):
        done.append(n)
        if n == 0:
            running.cancel()

    model = steps(*(call("send", n=n) for n in range(40)), "done")
    agent = Agent("a", model, tools=[define_tool(send, effects=effects)])
    running = asyncio.create_task(agent.run("Go", policy=FULL))
    await asyncio.wait([running])
    assert running.cancelled() and done in ([0], [0, 1])


async def test_a_burst_of_runs_larger_than_the_writers_mailbox_is_in_flight_together():
    count = writer.MAILBOX + 100
    together = asyncio.Barrier(count)

    async def model(messages):
        await together.wait()
        return "done"

    async with AgentTeam([Agent("a", FunctionClient(model))]) as team:
        done = await asyncio.gather(*(team.run("Go") for _ in range(count)))
    assert [result.output for result in done] == ["done"] * count


async def test_hooks_and_secrets_given_as_iterators_hold_in_a_copy_of_the_team():
    class Veto(Hook):
        def on_event(self, event):
            return Reject(f"not {event.task.description}") if isinstance(event, TaskCreated) else None

    team = AgentTeam([Agent("a", steps("done"))], hooks=iter([Veto()]), secrets=iter(["hunter2"]))
    assert (await team.replace().run("hunter2")).error.message == "not [REDACTED]"


async def test_a_follow_ups_key_must_be_text():
    with pytest.raises(CallboardError, match="key is text"):
        await AgentTeam([Agent("a", steps("done"))]).resume("r", "Again", key=7)


async def test_old_runs_can_be_deleted_but_not_live_ones(journal):
    gate = Gate()
    team = AgentTeam([Agent("a", FunctionClient(gate))], journal=journal)
    async with team.start("Go", id="r") as run:
        with pytest.raises(RunConflict, match="not ended"):
            await team.delete("r")
        assert await team.prune(0) == []
        gate.opened.set()
        await run.result()
    assert await team.prune(1) == []
    assert await team.prune(0) == ["r"]
    assert await team.runs() == []
    assert (await team.run("Another goal", id="r")).status == "completed"


async def test_a_follow_up_after_a_cancel_is_not_held_up_by_the_cancelled_subagent():
    gate = Gate()
    model = ScriptedClient([call("helper", task="x"), "The answer"])
    team = AgentTeam([Agent("a", model, tools=[Agent("helper", FunctionClient(gate))])])
    async with team.start("Go", id="r") as run:
        await gate.reached.wait()
        await run.cancel()
    assert (await team.resume("r", "Never mind")).output == "The answer"


async def test_overlapping_follow_ups_each_get_their_own_answer(journal):
    team = AgentTeam([Agent("a", steps(lambda messages: messages[-1].text))], journal=journal)
    await team.run("Go", id="r")
    answers = await asyncio.gather(*(team.resume("r", text, key=text) for text in ("one", "two", "one")))
    assert [result.output for result in answers] == ["one", "two", "one"]


@pytest.mark.parametrize(("others", "status"), [([Agent("quick", steps("done"))], "completed"), ([], "cancelled")])
async def test_a_cancelled_agent_takes_no_more_unassigned_tasks(others, status):
    gate = Gate()
    team = AgentTeam([Agent("stuck", FunctionClient(gate)), *others], concurrency=1)
    async with team.start(tasks=[Task(title="x"), Task(title="y")]) as run:
        await gate.reached.wait()
        await run.cancel("stuck")
        assert [task.status for task in (await run.result()).tasks.values()] == ["cancelled", status]


async def test_a_lone_agent_takes_every_keyword_of_a_run_and_names_a_wrong_one():
    agent = Agent("a", ScriptedClient([ModelError("down"), "done"]))
    await agent.run("Go", id="r")
    assert (await agent.run("Go", id="r", retry_failed=True)).output == "done"
    with pytest.raises(CallboardError, match="jornal"):
        await agent.run("Go", jornal="x")


async def test_changing_what_a_run_reports_leaves_its_journal_alone():
    team = AgentTeam([Agent("a", steps(call("final_answer", answer=[1])), output=list[int])])
    await team.run("Go", id="r", metadata={"user": "ann"})
    pool = AgentPool(team.store)
    (await pool.summaries())[0].metadata.clear()
    (await pool.get("r")).output.append(2)
    again = await pool.get("r")
    assert (again.output, again.metadata) == ([1], {"user": "ann"})
