"""Floods meet backpressure, and a crashed actor is restarted while its neighbours go on."""

import asyncio

import pytest

from callboard import Agent, AgentTeam, Refusal, Task, ToolContext, tool
from callboard.actors.mailbox import Mailbox, Question
from callboard.actors.process import observers, writer
from callboard.actors.task import batch, executor
from callboard.actors.task.supervisor import Supervisor
from callboard.core.board import mail
from callboard.testing import FunctionClient
from tests.scripts import FULL, Gate, call, echo_results, ledger_tool, steps, stored


@pytest.fixture
def deepest(monkeypatch):
    """By the size of a mailbox, the most messages that one has held."""
    depths, post = {}, Mailbox.post

    def measured(self, message):
        post(self, message)
        size = self._sending.statistics().max_buffer_size
        depths[size] = max(depths.get(size, 0), self.unread)

    monkeypatch.setattr(Mailbox, "post", measured)
    return depths


async def test_a_sender_waits_for_room_and_messages_keep_their_order():
    mailbox = Mailbox(2)
    sending = asyncio.gather(*map(mailbox.send, range(5)))
    await asyncio.sleep(0)
    assert mailbox.unread == 2 and not sending.done()
    assert [await mailbox.receive() for _ in range(5)] == [0, 1, 2, 3, 4]
    await sending


async def test_no_one_is_left_waiting_for_an_actor_that_has_ended():
    mailbox = Mailbox(1)
    asking = asyncio.gather(*(mailbox.ask(Question()) for _ in range(3)), return_exceptions=True)
    await asyncio.sleep(0)
    mailbox.close(reason := Refusal("ended"))
    assert await asking == [reason] * 3


async def test_a_flood_of_commits_fills_the_writers_mailbox_and_none_is_lost(deepest, monkeypatch):
    monkeypatch.setattr(writer, "MAILBOX", 7)
    async with AgentTeam([Agent("a", steps("done"))], journal=":memory:") as team:
        results = await asyncio.gather(*(team.run("Go") for _ in range(100)))
    assert {result.output for result in results} == {"done"} and deepest[7] == 7


async def test_a_flood_of_calls_runs_a_bounded_number_at_once():
    running = most = 0

    @tool(effects="read")
    async def look(n: int):
        nonlocal running, most
        most = max(most, running := running + 1)
        if most == batch.MOST_AT_ONCE:
            full.set()
        await full.wait()
        running -= 1

    full = asyncio.Event()
    result = await Agent("a", steps([call("look", n=n) for n in range(300)], "done"), tools=[look]).run("Go")
    assert (result.usage.tool_calls, most) == (300, batch.MOST_AT_ONCE)


async def test_a_flood_of_mail_is_refused_until_it_has_been_read():
    async with AgentTeam([Agent("a", FunctionClient(gate := Gate()))]).start("Go") as run:
        await gate.reached.wait()
        sent = await asyncio.gather(*(run.send("hi") for _ in range(mail.MOST_UNREAD + 50)), return_exceptions=True)
    assert sum(isinstance(each, Refusal) for each in sent) == 50


@pytest.mark.parametrize("is_threaded", [True, False])
async def test_a_flood_of_custom_events_makes_a_thread_wait_and_is_refused_on_the_loop(is_threaded, monkeypatch):
    monkeypatch.setattr(executor, "MOST_UNSTORED", 11)

    def blocking(context: ToolContext):
        for number in range(300):
            context.emit("tick", number)

    async def awaiting(context: ToolContext):
        blocking(context)

    flood = tool(name="flood", effects="read")(blocking if is_threaded else awaiting)
    team = AgentTeam([Agent("a", steps(call("flood"), echo_results), tools=[flood])])
    result = await team.run("Go")
    ticks = [event.data for event in await stored(team, result.id, "custom")]
    assert ticks == list(range(len(ticks)))
    assert len(ticks) == 300 if is_threaded else len(ticks) <= 12 and "wait to be stored" in result.output


async def test_events_that_a_slow_observer_cannot_take_wait_in_the_journal(deepest, monkeypatch):
    monkeypatch.setattr(observers, "BACKLOG", 3)
    seen, go = [], asyncio.Event()

    async def slow(event):
        await go.wait()
        seen.append(event.seq)

    replies = [*(call("charge", item=str(n)) for n in range(30)), "done"]
    agent = Agent("a", steps(*replies), tools=[ledger_tool([])])
    async with AgentTeam([agent], observers=[slow], policy=FULL, journal=":memory:") as team:
        result = await team.run("Go")
        assert seen == [] and deepest[12] <= 4
        go.set()
    assert seen == list(range(1, result.seq + 1))


@pytest.mark.parametrize(("actor", "method"), [(Supervisor, "_judge_answer"), (executor.ToolExecutor, "_execute")])
async def test_a_crashed_actor_is_restarted_while_its_neighbour_goes_on(actor, method, monkeypatch, caplog):
    gate, sound, crashed = Gate(), getattr(actor, method), asyncio.Event()

    async def faulty(self, message):
        if self._journal.lease == ("t1", 1):
            await gate.reached.wait()
            crashed.set()
            raise RuntimeError("a bug")
        await sound(self, message)

    @tool(effects="read")
    async def look():
        return "seen"

    monkeypatch.setattr(actor, method, faulty)
    agents = [
        Agent("a", steps(call("look"), echo_results), tools=[look]),
        Agent("b", steps(call("gate"), echo_results), tools=[gate.tool()]),
    ]
    async with AgentTeam(agents).start(tasks=[Task(title="x", assignee=name) for name in "ab"]) as run:
        starts = []
        async for event in run.events():
            starts += [(event.task_id, event.epoch)] if event.type == "task_started" else []
            if event.type == "task_completed":
                gate.opened.set()
        result = await run.result()
    assert [task.output for task in result.tasks.values()] == ["seen", "through"]
    assert starts == [("t1", 1), ("t2", 1), ("t1", 2)] and not gate.cancelled.is_set()
    assert "Traceback" in caplog.text and "a bug" in caplog.text
