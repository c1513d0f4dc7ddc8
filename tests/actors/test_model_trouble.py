"""No history leaves a conversation dead, and a pool rides out a busy provider."""

import asyncio

import pytest
from PIL import Image as pillow

from callboard import Agent, AgentTeam, ChatMessage, ModelError, Retry, Usage, define_tool
from callboard.core.ports.model import DeclinedReply
from callboard.messages.chat import NativeReply
from callboard.testing import FunctionClient, ScriptedClient
from tests.scripts import AT_ONCE, call, stored

SHOT = define_tool(lambda: pillow.new("L", (2, 2)), name="shot", effects="read")


@pytest.mark.parametrize(("reason", "field"), [("picture", "images"), ("reasoning", "native")])
async def test_what_the_provider_refuses_is_removed_for_good_and_the_call_made_again(reason, field, journal):
    refusals = []

    def model(messages):
        if any(getattr(message, field) for message in messages):
            refusals.append(reason)
            raise ModelError("refused", reason=reason)
        thought = NativeReply(origin="x", data=["signed"])
        return ChatMessage(role="assistant", tool_calls=[call("shot")], native=thought) if len(messages) < 3 else "done"

    team = AgentTeam([Agent("a", FunctionClient(model), tools=[SHOT])], journal=journal)
    assert (await team.run("Go", id="r")).output == (await team.replace().resume("r", "More")).output == "done"
    assert [event.removes for event in await stored(team, "r", "model_call_failed")] == refusals == [reason]


async def test_a_refusal_that_nothing_can_mend_fails_at_once():
    result = await Agent("a", ScriptedClient([ModelError("refused", reason="picture")])).run("Go")
    assert result.error.message == "refused"


async def test_a_declined_reply_is_charged_what_it_used():
    declined = DeclinedReply("filtered", usage=Usage(input_tokens=7, output_tokens=1, usd=0.5))
    usage = (await Agent("a", ScriptedClient([declined])).run("Go")).usage
    assert (usage.total_tokens, usage.usd) == (8, 0.5)


async def served(team, *goals):
    names = [await team.submit(goal) for goal in goals]
    serving = asyncio.create_task(team.serve(slots=1))
    try:
        return [await team.wait(name) for name in names]
    finally:
        serving.cancel()
        await asyncio.wait([serving])


async def test_on_a_worker_a_run_rides_out_an_overload_and_leaves_its_slot_to_others(journal):
    asked = []

    def model(messages):
        asked.append(goal := messages[1].text)
        if goal == "Busy" and (len(asked) < 12 or "Other" not in asked):
            raise ModelError("overloaded", retryable=True, reason="overload")
        return "done"

    team = AgentTeam([Agent("a", FunctionClient(model))], journal=journal, retry=AT_ONCE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("callboard.core.conversation.turns.LONGEST_PAUSE", 0.01)
        assert [(run.output, run.usage.turns) for run in await served(team, "Busy", "Other")] == [("done", 1)] * 2


@pytest.mark.parametrize(
    ("error", "retry"),
    [
        (ModelError("slow down", retryable=True, reason="rate_limit"), Retry(first_wait=0.01, patience=0.05)),
        (ModelError("slow down", retryable=True, reason="rate_limit", retry_after=7200), Retry()),
        (ModelError("no such host", retryable=True), AT_ONCE),
    ],
)
async def test_a_worker_gives_up_when_its_patience_is_gone_or_waiting_cannot_help(error, retry):
    [result] = await served(
        AgentTeam([Agent("a", ScriptedClient([error] * 99))], journal=":memory:", retry=retry), "Go"
    )
    assert result.error.code == "model_error" and result.error.message.startswith(str(error))
