import asyncio

import anyio
import pytest
from PIL import Image as Picture
from pydantic import BaseModel

from callboard import (
    Agent,
    AgentPool,
    AgentTeam,
    Budget,
    ChatMessage,
    Hook,
    LlmClient,
    MessageReceived,
    MessageRejected,
    ModelError,
    Reject,
    Replace,
    TaskCompleted,
    TaskCreated,
    ToolContext,
    Usage,
    tool,
)
from callboard.errors import CallboardError, ConfigurationError, Refusal
from callboard.hosts.cli.demo.files import write_pdf
from callboard.testing import FunctionClient, ScriptedClient, replay
from tests.scripts import Gate, add, call, echo_results, ledger_tool, steps, stored


def said(messages):
    return " / ".join(message.text for message in messages if message.role == "user")


def team_of(model, journal="journal.db", tools=(), **options):
    return AgentTeam([Agent("a", model, tools=tools)], journal=journal, **options)


async def test_chat_takes_the_first_and_every_later_message_once(store):
    team = team_of(steps(said), store)
    answers = [(await team.chat("c", text, key=text)).output for text in ("one", "two", "one", "two", "three")]
    assert answers == ["one", "one / two", "one", "one / two", "one / two / three"]


async def test_first_messages_that_race_each_get_an_answer():
    async with team_of(steps(lambda messages: messages[-1].text)) as team:
        assert [each.output for each in await asyncio.gather(team.chat("c", "1"), team.chat("c", "2"))] == ["1", "2"]


async def test_a_history_goes_out_and_in():
    team = team_of(steps(call("add", a=1, b=2), "3", said), tools=[add])
    await team.chat("c", "Add")
    history = await AgentPool("journal.db").messages("c")
    assert [message.role for message in history] == ["system", "user", "assistant", "tool", "assistant"]
    assert (await team.run("Again", history=history)).output == "Add / Again"
    with pytest.raises(CallboardError):
        await team.run("Again", history=history[:3])


async def test_attachments_are_kept_in_the_journal(tmp_path):
    Picture.new("RGB", (8, 8)).save(photo := tmp_path / "photo.png")
    write_pdf(letter := tmp_path / "letter.pdf", ["Dear desk"])
    await team_of(steps("Seen")).chat("c", "Look", attachments=[photo, letter])
    photo.unlink()
    await team_of(model := steps("Seen")).chat("c", "And now?")
    assert "Dear desk" in model.seen[0][1].text and model.seen[0][1].images[0].data.startswith(b"\x89PNG")
    with pytest.raises(Refusal, match=r"photo\.png"):
        await team_of(model).chat("c", "Look", attachments=[photo])
    with pytest.raises(ConfigurationError, match="Path"):
        await team_of(model).chat("c", "Look", attachments=[str(letter)])


class Outcome(BaseModel):
    total: int


async def test_a_specialist_takes_over_with_its_own_prompt_tools_and_output():
    def specialist(messages):
        assert "You bill" in messages[0].text and "You sort" not in messages[0].text
        assert "task_create" not in messages[0].text
        return call("final_answer", total=len(said(messages))) if messages[-1].text == "3" else call("add", a=1, b=2)

    def team():
        triage = Agent("triage", steps(call("handoff", to="billing")), instructions="You sort", handoffs=["billing"])
        billing = Agent("billing", steps(specialist), instructions="You bill", tools=[add], output=Outcome)
        return AgentTeam([triage, billing], journal="journal.db")

    assert (await team().chat("c", "Hi")).output == Outcome(total=2)
    assert (await team().chat("c", "More")).output == Outcome(total=9)
    assert len(await stored(team(), "c", "handed_over")) == 1
    assert (await replay(team(), "c")).ok


async def test_a_loop_of_handoffs_is_bounded_and_the_chat_goes_on():
    def bouncing(to):
        return steps(lambda messages: "Here" if messages[-1].text == "Stop" else call("handoff", to=to))

    team = AgentTeam([Agent("a", bouncing("b"), handoffs=["b"]), Agent("b", bouncing("a"), handoffs=["a"])])
    assert (await team.chat("c", "Hi")).error.code == "handoff_loop"
    assert (await team.chat("c", "Stop")).output == "Here"


class Screen(Hook):
    def on_event(self, event):
        if isinstance(event, MessageReceived):
            return Reject("Not allowed.") if "forbidden" in event.text else Replace(event.text.replace("4111", "****"))
        return None


async def test_a_hook_rejects_or_replaces_one_message_before_it_is_stored():
    team = team_of(steps(said), hooks=[Screen()])
    for text in ("card 4111", "again 4111"):
        with pytest.raises(MessageRejected, match="Not allowed"):
            await team.chat("c", "forbidden")
        result = await team.chat("c", text)
    assert result.output == "card **** / again ****"
    kept = repr(await stored(team, "c"))
    assert " 4111" not in kept and "forbidden" not in kept


async def test_a_handle_without_the_hooks_cannot_slip_a_message_past_them():
    gate, model = Gate(), steps(call("gate"), said)
    async with team_of(model, tools=[gate.tool()], hooks=[Screen()]).start("Hi", id="c") as run:
        await gate.reached.wait()
        await AgentPool("journal.db").send("c", "forbidden")
        await AgentPool("journal.db").send("c", "card 4111")
        gate.opened.set()
        output = (await run.result()).output
    assert "****" in output and "4111" not in output and "forbidden" not in output


async def test_a_goal_that_a_hook_turned_down_does_not_end_the_chat():
    class Guard(Hook):
        def on_event(self, event):
            return Reject("No") if isinstance(event, TaskCreated) and "forbidden" in event.task.description else None

    team = team_of(steps(said), hooks=[Guard()])
    assert (await team.chat("c", "forbidden")).error.code == "hook_rejected"
    assert (await team.chat("c", "Hello")).output == "Hello"


@pytest.mark.parametrize(("judges", "streamed"), [(False, "rude"), (True, "polite")])
async def test_an_answer_is_held_back_only_for_a_hook_that_judges_answers(judges, streamed):
    class Manners(Hook):
        judges_answers = judges

        def on_event(self, event):
            return Replace("polite") if isinstance(event, TaskCompleted) else None

    team = team_of(steps("rude"), hooks=[Manners()])
    async with team.start_chat("c", "Hi") as run:
        assert "".join([event.text async for event in run.events() if event.type == "text_delta"]) == streamed
        assert (await run.result()).output == "polite"
    assert (await team.messages("c"))[-1].text == "polite"


async def test_instructions_are_worked_out_for_each_message():
    rules = {"limit": 500}
    team = AgentTeam([Agent("a", steps(lambda m: m[0].text), instructions=lambda task: f"Up to ${rules['limit']}.")])
    assert "Up to $500." in (await team.chat("c", "Hi")).output
    rules["limit"] = 50
    assert "Up to $50." in (await team.chat("c", "Again")).output


@tool(effects="read")
def whose(context: ToolContext) -> str:
    return context.deps


async def test_each_run_has_its_own_deps_and_a_worker_makes_them_from_the_metadata():
    async def connect(metadata):
        return f"connection of {metadata['tenant']}"

    async with team_of(steps(call("whose"), echo_results), tools=[whose], deps_for=connect) as team:
        results = await asyncio.gather(team.chat("x", "Hi", deps="X"), team.replace(deps="Y").chat("y", "Hi"))
        assert [result.output for result in results] == ["X", "Y"]
        async with anyio.create_task_group() as group:
            group.start_soon(team.serve)
            result = await team.wait(await team.submit("Hi", metadata={"tenant": "acme"}))
            group.cancel_scope.cancel()
        assert result.output == "connection of acme"


class Slow(LlmClient):
    def __init__(self):
        self.gate = Gate()

    async def chat(self, messages, tools):
        raise NotImplementedError

    async def stream(self, messages, tools, on_delta, max_tokens=None):
        on_delta("text", "You will NOT ")
        await self.gate()
        on_delta("text", "be charged")
        return ChatMessage.assistant("You will NOT be charged"), Usage()


@pytest.mark.parametrize("elsewhere", [False, True])
async def test_a_consumer_that_joins_in_mid_reply_gets_the_text_so_far(address, elsewhere):
    async with team_of(model := Slow(), address) as team:
        await team.start("Will I pay?", id="c")
        await model.gate.reached.wait()
        shown, seq = "stale", (await team.get("c")).seq
        events = (
            AgentPool(address).events("c", seq, follow=True) if elsewhere else (await team.start(id="c")).events(seq)
        )
        async for event in events:
            shown = "" if event.type == "delta_reset" else shown + (event.text if event.type == "text_delta" else "")
            if "NOT" in shown:
                model.gate.opened.set()
    assert shown == "You will NOT be charged"


async def test_a_message_sent_again_under_its_key_takes_a_new_budget_or_a_retry():
    team = team_of(ScriptedClient(["one", "two", ModelError("down"), "three"]))
    await team.chat("c", "1", budget=Budget(turns=1))
    assert (await team.chat("c", "2", key="k")).error.code == "budget_exceeded"
    assert (await team.chat("c", "2", key="k", budget=Budget(turns=99))).output == "two"
    assert (await team.chat("c", "3", key="l")).status == "failed"
    assert (await team.chat("c", "3", key="l", retry_failed=True)).output == "three"


async def test_messages_keep_their_order_across_a_cancel():
    team = team_of(steps(call("charge", item="a"), said), tools=[ledger_tool([])])
    await team.chat("c", "0")
    await team.chat("c", "1")
    await team.cancel("c")
    assert (await team.chat("c", "2")).output == "0 / 1 / 2"


async def test_a_message_wakes_a_run_that_sleeps():
    model = steps(call("mail_wait", seconds=3 * 86400), said)
    async with AgentTeam([Agent("a", model, teamwork=["mail"])], journal=":memory:") as team:
        await team.start("Wait", id="c")
        while not await stored(team, "c", "tool_call_waiting"):
            await asyncio.sleep(0.01)
        assert (await team.get("c")).status != "queued"
        assert (await team.chat("c", "Here")).output == "Wait / Here"


async def test_copies_of_a_team_with_other_deps_are_one_process():
    async def slow(messages):
        await asyncio.sleep(0.05)
        return messages[-1].text

    async with team_of(FunctionClient(slow)) as team:
        await team.chat("c", "Hi")
        results = await asyncio.gather(*(team.replace(deps=n).chat("c", n) for n in "12"))
    assert [result.output for result in results] == ["1", "2"]


class JudgesAnswers(Hook):
    judges_answers = True

    def on_event(self, event):
        return Replace("Judged") if isinstance(event, TaskCompleted) else None


@pytest.mark.parametrize(("hooks", "answer"), [([], "Hello"), ([JudgesAnswers()], "Judged")])
async def test_every_way_to_stream_gives_the_text_of_a_quick_reply_once(hooks, answer):
    async def text(events):
        return "".join([event.text async for event in events if event.type == "text_delta"])

    team = team_of(steps("Hello"), hooks=hooks)
    for _ in range(2):
        async with team.start_chat("c", "Hi", key="m1") as run:
            assert await text(run.events()) == answer
    assert await text(AgentPool("journal.db").events("c", follow=True)) == answer
