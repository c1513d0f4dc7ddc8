"""What an agent still knows after its conversation was made to fit."""

import re
from io import BytesIO

import pytest
from PIL import Image as Picture

from callboard import Agent, AgentTeam, ChatMessage, Usage, tool
from callboard.testing import FunctionClient
from tests.scripts import FULL, Gate, call, results


@tool(effects="external")
def pay(invoice: str) -> str:
    return "Terms apply. " * 200 + "Receipt R-7391."


@tool(effects="read")
def page(number: int) -> str:
    return f"{number} " + "entry " * 500


class Model(FunctionClient):
    """It counts no tokens, so the size of the text decides when to compact."""

    def __init__(self, reply, window=None, summary="Nothing of note."):
        super().__init__(self._answer, usage=Usage())
        self.context_window, self._reply, self._summary, self.transcripts = window, reply, summary, []

    def _answer(self, messages):
        if not messages[0].text.startswith("Summarise"):
            return self._reply(messages)
        self.transcripts.append(messages[1].text)
        return self._summary


def whole(messages):
    return "\n".join(message.text for message in messages)


async def test_dropped_output_can_be_read_and_is_not_to_be_fetched_by_a_second_call():
    script = iter([call("pay", invoice="A-17"), *(call("page", number=n) for n in range(9))])

    def reply(messages):
        if "R-7391" in messages[-1].text and len(messages) > 4:
            return results(messages)[0]
        uri = re.search(r'uri="(.+?)"', results(messages)[0]) if len(messages) > 2 else None
        return call("read_resource", uri=uri[1]) if uri else next(script)

    result = await Agent("a", Model(reply, 6000), tools=[pay, page]).run("Pay", policy=FULL)
    assert "The call itself is done" in result.output and "again" not in result.output


async def test_effects_and_the_way_to_their_results_outlast_two_summaries_that_mention_neither():
    def reply(messages):
        if messages[-1].text.startswith(("[user]", "[assistant]")):
            return messages[-1].text
        if messages[-1].text == "Read":
            return call("read_resource", uri=re.search(r'uri="(.+?)"', whole(messages))[1])
        return call("pay", invoice="A-17") if messages[-1].text == "Pay" else whole(messages[2:])[:3000]

    team = AgentTeam([Agent("a", Model(reply), tools=[pay])], policy=FULL)
    await team.run("Pay", id="r")
    for _ in range(2):
        await team.resume("r", "More")
        await team.compact("r")
        after = (await team.resume("r", "Go on")).output
        assert 'do not make them again:\npay {"invoice": "A-17"}' in after
    assert "not from the user" in after and "[assistant]" in (await team.resume("r", "Read")).output


async def test_the_lead_keeps_its_teammates_and_open_tasks_in_view():
    def reply(messages):
        if "A summary" in whole(messages):
            seen.append(whole(messages))
            gate.opened.set()
            return "Done."
        if len(messages) == 2:
            spawn = call("teammate_spawn", name="auditor", role="counter", instructions="Check.")
            return [spawn, call("task_create", title="Count chairs", assignee="auditor")]
        return ChatMessage.assistant("Thinking. " * 200, [call("team_memory", key=str(len(messages)))])

    seen, gate = [], Gate()
    await AgentTeam([Agent("lead", Model(reply, 6000)), Agent("counter", FunctionClient(gate))]).run("Take stock")
    assert "auditor has joined" in seen[0] and "(Count chairs): running, auditor" in seen[0]


@pytest.mark.parametrize("summary", ["", ChatMessage(role="assistant", text="The user said that", truncated=True)])
async def test_the_summariser_sees_all_that_the_user_said_and_a_cut_off_summary_is_not_used(summary):
    model = Model(lambda messages: whole(messages) if messages[-1].text == "Go on" else "Noted. " * 300, None, summary)
    rules = [f"Rule {number}: " + "word " * 40 for number in range(20)]
    async with AgentTeam([Agent("a", model)]) as team:
        await team.run("Help", id="r")
        for rule in rules:
            await team.resume("r", rule)
        await team.compact("r")
        after = (await team.resume("r", "Go on")).output
    assert all(rule in model.transcripts[0] for rule in rules[:14])
    assert all(rule in after for rule in rules) and "The user said that" not in after


async def test_a_picture_that_left_the_history_can_be_seen_again():
    @tool(effects="read")
    def photo():
        return Picture.new("RGB", (8, 8), "red")

    def reply(messages):
        if not any(message.text == "Look again" for message in messages):
            return "Seen." if messages[-1].role == "tool" else call("photo")
        if messages[-1].images:
            return f"{Picture.open(BytesIO(messages[-1].images[0].data)).getpixel((0, 0))}"
        assert not any(message.images for message in messages)
        return call("read_resource", uri=re.findall(r"content://[\w/:-]+", "".join(m.text for m in messages))[-1])

    team = AgentTeam([Agent("a", Model(reply), tools=[photo])])
    await team.chat("c", "Look")
    await team.compact("c")
    assert (await team.chat("c", "Look again")).output == "(255, 0, 0)"
