import json

import pytest
from pydantic import BaseModel

from callboard import Agent, AgentTeam, ChatMessage, Policy, Rule, Tool, ToolDefinition, tool
from callboard.toolkit import build_tools
from tests.scripts import call, steps


@tool(effects="read")
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


class Sum(BaseModel):
    total: int


@pytest.mark.parametrize(
    "answer",
    [
        'A call looks like {"name": "add", "arguments": {"a": 1, "b": 1}} on the wire.',
        '{"name": "Rowan", "age": 3}',
        "Let me know if you want me to call add.",
        "I will use the add tool once you confirm.",
        "I will add a note on that.",
        "The add tool sums two numbers.",
        'This is what I would send:\n{"name": "add", "arguments": {"a": 1}}\nTell me if you want it.',
        "Plan:\n1. I will call add.\nShall I go ahead?",
        "We need to fix the add function.",
        "add (version 5.2)",
        "add(2) is a system call (see the manual)",
        "add(2) is the call that you want; see also fsync(2)",
        '{"name": "add", "description": "Adds.", "parameters": {}}',
    ],
)
async def test_an_answer_may_speak_of_a_tool(answer):
    assert (await Agent("a", steps(answer), tools=[add]).run("Go")).usage.turns == 1


@pytest.mark.parametrize("answer", ['I sent:\n{"name": "add", "arguments": {"a": 1}}', "I will call add: 2."])
async def test_an_answer_may_retell_a_call_that_was_made(answer):
    assert (await Agent("a", steps(call("add", a=1, b=1), answer), tools=[add]).run("Go")).usage.turns == 2


@pytest.mark.parametrize("replies", [[call("add", a=1, b=1)] * 3, [[call("add", a=1, b=1)] * 4]])
async def test_the_third_identical_call_gets_a_note_beside_its_result(replies):
    model = steps(*replies, "done")
    await Agent("a", model, tools=[add]).run("Go")
    assert not any("same call" in message.text for message in model.seen[-2])
    result, note = model.seen[-1][-2:]
    assert result.text == "2" and note.text.startswith("[An automatic note, not from the user] You have made the same")


async def test_a_typed_answer_is_the_last_object_that_stands_apart_in_prose():
    result = await Agent("a", steps('Not {"total": 1} but:\n{"total": 2}\n{"note": 3}'), output=Sum).run("Go")
    assert (result.output, result.usage.turns) == (Sum(total=2), 1)


async def test_the_outline_is_in_the_system_prompt_and_leaves_the_task_as_it_was_given(tmp_path):
    for name in ("one.txt", "two.txt", ".env"):
        (tmp_path / name).write_text("x")
    model = steps(call("write", path="three.txt", content="x"), "done")
    await Agent("a", model, tools=build_tools(tmp_path, ["read", "write"])).run("Go")
    system, task = model.seen[-1][:2]
    assert "Files in the workspace:\none.txt\ntwo.txt" in system.text and ".env" not in system.text
    assert (system.text, task.text) == (model.seen[0][0].text, "Go")


async def test_the_default_prompt_and_tools_are_short(tmp_path):
    model = steps("done")
    await AgentTeam([Agent("a", tools=build_tools(tmp_path))], model=model).run("Go")
    tools = [each.model_dump(include={"name", "description", "parameters"}) for each in model.tools]
    assert len(tools) > 10 and len(model.seen[0][0].text + json.dumps(tools)) < 2500 * 3


@pytest.mark.parametrize("names", [["write"], ["ls", "write", "read"]])
async def test_any_workspace_tool_brings_the_outline_once(tmp_path, names):
    (tmp_path / "one.txt").write_text("x")
    model = steps("done")
    await Agent("a", model, tools=build_tools(tmp_path, names)).run("Go")
    system = model.seen[0][0].text
    assert system.count("one.txt") == 1


async def test_a_tool_that_the_policy_always_denies_is_not_offered_and_says_why_if_called(tmp_path):
    model = steps(call("ls"), "done")
    policy = Policy(network="deny", deny=[Rule(tool="ls"), Rule(tool="read", path="*.sql")])
    await AgentTeam([Agent("a", model, tools=build_tools(tmp_path, ["ls", "read", "web_fetch"]))], policy=policy).run(
        "Go"
    )
    assert {each.name for each in model.tools} - {"read_resource"} == {"read"}
    assert model.seen[1][-1].text.startswith("Denied by the policy")


@pytest.mark.parametrize(
    "reply",
    [
        'An answer would look like {"total": 0}, but I found none.',
        'Last year: {"total": 7}. Now:\n```json\n{"total": "unknown"}\n```',
        '[{"total": 1}, {"total": 2}]',
        '{"parts": [\n{"total": 1}\n],}',
    ],
)
async def test_a_value_is_not_picked_out_of_an_answer_that_does_not_fit(reply):
    assert (await Agent("a", steps(reply), output=Sum).run("Go")).error.code == "invalid_output"


async def test_a_file_that_read_is_denied_is_not_named_by_other_tools(tmp_path):
    for name in ("pay.txt", "play.txt"):
        (tmp_path / name).write_text("x")
    model = steps(call("edit", path="pai.txt", old="x", new="y"), "done")
    policy = Policy(deny=[Rule(tool="read", path="pay.txt")])
    await AgentTeam([Agent("a", model, tools=build_tools(tmp_path, ["edit"]))], policy=policy).run("Go")
    for message in (model.seen[1][0], model.seen[1][-1]):
        assert "play.txt" in message.text and "pay.txt" not in message.text


@pytest.mark.parametrize(
    ("made", "told"),
    [
        (call("read", path=2024), "|figures"),
        (call("read", path="~/2024"), "The nearest paths: 2024"),
        (call("write", path="/2024", content="x"), "Do not retry"),
    ],
)
async def test_a_path_that_is_amiss_gets_advice_that_can_work(made, told, tmp_path):
    (tmp_path / "2024").write_text("figures")
    agent = Agent("a", model := steps(made, "done"), tools=build_tools(tmp_path, ["read", "write"]))
    await AgentTeam([agent], policy=Policy(deny=[Rule(tool="write")])).run("Go")
    assert told in model.seen[1][-1].text


async def test_a_tool_of_ones_own_gives_its_advice_though_it_is_denied_outright():
    class Pay(Tool):
        definition = ToolDefinition(name="pay", description="Pay.", effects="external")

        async def execute(self, arguments, context):
            raise AssertionError

        async def advice(self, arguments, context):
            return "Ask finance instead."

    agent = Agent("a", model := steps(call("pay"), "done"), tools=[Pay()])
    await AgentTeam([agent], policy=Policy(deny=[Rule(tool="pay")])).run("Go")
    assert model.seen[1][-1].text.endswith("Ask finance instead.")


async def test_calls_whose_paths_are_numbers_are_asked_about_together(tmp_path):
    model = steps([call("write", path=n, content="x") for n in (1, 2)], "done")
    agent = Agent("a", model, tools=build_tools(tmp_path, ["write"]))
    assert len((await AgentTeam([agent], policy=Policy(mode="ask")).run("Go")).waiting) == 2


def small(model):
    model.small_model = True
    return model


AS_TEXT = '<tool_call>{"name": "add", "arguments": {"a": 1, "b": 1}}</tool_call>'


@pytest.mark.parametrize("answer", [AS_TEXT, "add(a=1, b=2)", "My plan: I will use add, and then report."])
async def test_no_reply_of_a_capable_model_is_second_guessed_by_its_wording(answer):
    result = await Agent("a", steps(answer), tools=[add]).run("Only make a plan")
    assert (result.output, result.usage.turns) == (answer, 1)


async def test_a_small_model_is_asked_once_whether_it_meant_its_text_as_a_call():
    mended = await Agent("a", small(steps(AS_TEXT, call("add", a=1, b=1), "2")), tools=[add]).run("Go")
    assert (mended.output, mended.usage.tool_calls) == ("2", 1)
    meant = await Agent("a", small(steps(AS_TEXT)), tools=[add]).run("Show me a call")
    assert (meant.output, meant.usage.turns, meant.usage.tool_calls) == (AS_TEXT, 2, 0)


async def test_a_small_model_is_never_told_to_do_what_it_only_spoke_of():
    result = await Agent("a", small(steps("I will use add.")), tools=[add]).run("Only make a plan")
    assert result.usage.turns == 1


async def test_only_a_small_model_is_shown_fewer_arguments(tmp_path):
    listed = []
    for model in (steps("done"), small(steps("done"))):
        await Agent("a", model, tools=build_tools(tmp_path, ["read"])).run("Go")
        listed.append(set(model.tools[0].parameters["properties"]))
    assert {"start", "member", "encoding"} <= listed[0] - listed[1]


async def test_an_empty_reply_is_sent_back():
    model = steps("", "done")
    assert (await Agent("a", model).run("Go")).output == "done"
    assert "was empty" in model.seen[1][-1].text


async def test_a_run_never_completes_with_an_answer_that_was_cut_off():
    result = await Agent("a", steps(ChatMessage(role="assistant", text="It is", truncated=True))).run("Go")
    assert (result.status, result.error.code, result.usage.turns) == ("failed", "invalid_output", 3)


async def test_a_typed_answer_written_as_a_call_is_taken():
    result = await Agent("a", steps('{"name": "final_answer", "arguments": {"total": 2}}'), output=Sum).run("Go")
    assert (result.output, result.usage.turns) == (Sum(total=2), 1)


class Findings(BaseModel):
    problems: list[str] = []
    checked: int = 0


@pytest.mark.parametrize(
    "given", [{"output": {"problems": ["leak"]}}, {"problems": '["leak"]'}, {"problems": ["leak"], "checked": None}]
)
async def test_a_typed_answer_whose_meaning_is_clear_is_taken(given):
    result = await Agent("a", steps(call("final_answer", **given)), output=Findings).run("Go")
    assert (result.output, result.usage.turns) == (Findings(problems=["leak"]), 1)


@pytest.mark.parametrize(
    "first",
    [
        call("final_answer"),
        call("final_answer", result="a leak"),
        call("final_answer", problem=["leak"], checked=1),
        'A draft:\n```json\n{"problems": []}\n```\nBut wait.\n{"problems": ["rust"]}',
    ],
)
async def test_a_typed_answer_is_neither_made_up_of_defaults_nor_taken_from_a_draft(first):
    result = await Agent("a", steps(first, call("final_answer", problems=["leak"])), output=Findings).run("Go")
    assert (result.output, result.usage.turns) == (Findings(problems=["leak"]), 2)


@pytest.mark.parametrize("name", ["लेखक", "ผู้เขียน", "எழுத்தாளர்"])
async def test_an_agents_name_may_be_in_any_script(name):
    assert (await Agent(name, steps(lambda messages: messages[0].text)).run("Go")).output == f"You are {name}."
