import asyncio
import datetime
import io
import sys

import PIL.Image
import pytest
from pydantic import BaseModel

from callboard import (
    Agent,
    AgentTeam,
    Budget,
    CallboardError,
    ChatMessage,
    Image,
    LlmClient,
    ModelError,
    PromptBuilder,
    ToolCall,
    ToolContext,
    Usage,
    define_tool,
    tool,
)
from callboard.testing import ScriptedClient
from tests.scripts import AT_ONCE, FULL, add, call, echo_results, results, steps, stored


class Forecast(BaseModel):
    city: str
    day: datetime.date


async def test_a_tool_result_reaches_the_model_and_its_answer_the_caller():
    result = await Agent("a", steps(call("add", a=2, b=3), echo_results), tools=[add]).run("Add")
    assert (result.status, result.output) == ("completed", "5")
    assert (result.usage.turns, result.usage.tool_calls) == (2, 1)


def test_run_sync_works_twice_and_remembers_runs_by_id():
    agent = Agent("a", ScriptedClient(["one", "two"]))
    assert [agent.run_sync("Go", id=name).output for name in "xyx"] == ["one", "two", "one"]


async def test_a_lone_agent_is_offered_no_board_tools():
    model = steps("done")
    await Agent("a", model, tools=[add]).run("Go")
    assert [definition.name for definition in model.tools] == ["add", "read_resource"]


@pytest.mark.parametrize(
    "reply",
    [
        call("final_answer", city="Oslo", day="2026-01-02"),
        '{"city": "Oslo", "day": "2026-01-02"}',
        'Here:\n```json\n{"city": "Oslo", "day": "2026-01-02"}\n```',
    ],
)
async def test_typed_output_is_validated_after_a_correction(reply, tmp_path):
    agent = Agent("a", steps('{"city": "Oslo"}', reply), output=Forecast)
    result = await agent.run("Go", journal=tmp_path / "j.db")
    expected = Forecast(city="Oslo", day=datetime.date(2026, 1, 2))
    assert result.output == expected
    assert "day: Field required" in agent.model.seen[1][-1].text
    assert (await AgentTeam([agent], journal=tmp_path / "j.db").get(result.id)).output == expected


@pytest.mark.parametrize(
    ("kind", "reply", "expected"),
    [(list[int], call("final_answer", answer=[1, 2]), [1, 2]), (int, "42", 42), (dict[str, int], '{"a": 1}', {"a": 1})],
)
async def test_output_need_not_be_a_model(kind, reply, expected):
    assert (await Agent("a", steps(reply), output=kind).run("Go")).output == expected


async def test_an_answer_that_never_fits_fails_the_run():
    result = await Agent("a", steps("no idea"), output=Forecast).run("Go")
    assert (result.status, result.error.code, result.usage.turns) == ("failed", "invalid_output", 3)


@pytest.mark.parametrize(
    ("bad", "hint"),
    [
        (call("ad", a=1, b=2), "Call one of: add"),
        (ToolCall(name="add", malformed='{"a": 1,'), "valid JSON"),
        (call("add", a="one", b=2), "a: Input should be a valid integer"),
        (call("add", a=1, b=2, c=3), "It takes: a, b"),
        (call("add", a="\ud800", b=2), "not a JSON object"),
        (ChatMessage(role="assistant", tool_calls=[call("add", a=1, b=2)], truncated=True), "output limit"),
    ],
)
async def test_a_bad_call_is_explained_and_counts_as_a_failure(bad, hint, tmp_path):
    model = steps(bad)
    result = await Agent("a", model, tools=[add]).run("Go", journal=tmp_path / "j.db")
    assert hint in results(model.seen[1])[0]
    assert (result.error.code, result.usage.turns, result.usage.tool_calls) == ("budget_exceeded", 5, 0)
    assert "tool_failures" in result.error.message


async def test_a_success_resets_the_failure_count():
    bad, good = call("nope"), call("add", a=1, b=1)
    agent = Agent("a", steps(bad, good, bad, good, "done"), tools=[add])
    assert (await agent.run("Go", budget=Budget(tool_failures=2))).status == "completed"


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize("threaded", [False, True])
@pytest.mark.parametrize(
    "error", [ValueError("boom"), SystemExit(3), KeyboardInterrupt(), asyncio.CancelledError(), Unprintable()]
)
async def test_whatever_a_tool_raises_becomes_its_result(error, threaded):
    def blocking():
        raise error

    async def awaiting():
        raise error

    broken = define_tool(blocking if threaded else awaiting, name="broken", effects="read")
    result = await Agent("a", steps(call("broken"), echo_results), tools=[broken]).run("Go")
    assert result.output.startswith(type(error).__name__)


circular = []
circular.append(circular)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ('plain "text"\n', 'plain "text"\n'),
        (None, "null"),
        ({"é": [1, True]}, '{"é": [1, true]}'),
        (Forecast(city="Oslo", day=datetime.date(2026, 1, 2)), '{"city": "Oslo", "day": "2026-01-02"}'),
        ("nul\0 and \ud800", "nul\0 and ?"),
        (b"\xffbytes", "\\xffbytes"),
        (sys, '"<module'),
        (circular, '["<a list that holds itself>"]'),
        (iter([1, 2]), "[1, 2]"),
    ],
    ids=range(9),
)
async def test_whatever_a_tool_returns_becomes_text(value, text, tmp_path):
    give = define_tool(lambda: value, name="give", effects="read")
    team = AgentTeam([Agent("a", steps(call("give"), echo_results), tools=[give])], journal=tmp_path / "j.db")
    result = await team.run("Go")
    [finished] = await stored(team, result.id, "tool_call_finished")
    assert result.output.startswith(text)
    assert (finished.status, finished.text) == ("completed", result.output)


@pytest.mark.parametrize("form", ["pillow", "bytes", "image"])
async def test_an_image_survives_the_journal(form, tmp_path):
    picture, saved = PIL.Image.new("RGB", (3, 2)), io.BytesIO()
    picture.save(saved, "PNG")
    value = {"pillow": picture, "bytes": saved.getvalue(), "image": ["a chart", Image(data=saved.getvalue())]}[form]
    model = steps(call("draw"), "seen")
    team = AgentTeam(
        [Agent("a", model, tools=[define_tool(lambda: value, name="draw", effects="read")])], journal=tmp_path / "j.db"
    )
    await team.resume((await team.run("Go")).id, "Again")
    [image] = model.seen[-1][3].images
    assert PIL.Image.open(io.BytesIO(image.data)).size == (3, 2)


async def test_a_tool_gets_its_context_and_the_model_does_not():
    contexts = []

    @tool(effects="read")
    def look(context: ToolContext[str]) -> str:
        contexts.append(context)
        context.emit("progress", {"done": 1})
        return "ok"

    model = steps(call("look"), call("look"), "done")
    team = AgentTeam([Agent("a", model, tools=[look])], deps="database")
    await team.run("Go", id="r", metadata={"tenant": "north"})
    await team.run("Go", id="s")
    first = contexts[0]
    assert (first.deps, first.metadata, first.run_id, first.task_id) == ("database", {"tenant": "north"}, "r", "goal")
    assert len({context.idempotency_key for context in contexts}) == 4
    assert model.tools[0].parameters["properties"] == {}
    assert "north" not in repr(model.seen)
    assert [event.data for event in await stored(team, "r", "custom")] == [{"done": 1}] * 2


async def test_reads_overlap_and_writes_keep_their_order():
    log, both = [], asyncio.Barrier(2)

    @tool(effects="read")
    async def look(n: int) -> int:
        await both.wait()
        log.append("look")
        return n

    @tool(effects="write")
    async def change(n: int) -> int:
        log.append(f"start {n}")
        await asyncio.sleep(0)
        log.append(f"end {n}")
        return n

    calls = [call("change", n=1), call("change", n=2), call("look", n=3), call("look", n=4), call("change", n=5)]
    result = await Agent("a", steps(calls, echo_results), tools=[look, change]).run("Go", policy=FULL)
    assert result.output == "1 | 2 | 3 | 4 | 5"
    assert log == ["start 1", "end 1", "start 2", "end 2", "look", "look", "start 5", "end 5"]


async def test_repeated_and_empty_call_ids_are_replaced():
    twins = [ToolCall(id="x", name="add", arguments={"a": n, "b": 0}) for n in (1, 2)]
    assert (await Agent("a", steps(twins, twins, echo_results), tools=[add]).run("Go")).output == "1 | 2 | 1 | 2"


async def test_a_client_needs_only_chat():
    class Mine(LlmClient):
        async def chat(self, messages, tools):
            return ChatMessage.assistant(messages[-1].text.upper()), Usage(input_tokens=3, output_tokens=4)

    result = await Agent("a", Mine()).run("hello")
    assert (result.output, result.usage.total_tokens, result.usage.usd) == ("HELLO", 7, None)
    assert await Mine().ask("system", "hi") == "HI"


@pytest.mark.parametrize(
    ("error", "calls"), [(RuntimeError("down"), 3), (ModelError("down", retryable=True), 9), (ModelError("down"), 1)]
)
async def test_a_model_that_keeps_failing_fails_the_run_in_bounded_tries(error, calls):
    model = ScriptedClient([error] * 20)
    result = await Agent("a", model).run("Go", retry=AT_ONCE)
    assert (result.error.code, len(model.requests)) == ("model_error", calls)
    assert "down" in result.error.message


async def test_the_fallback_takes_over():
    model = ScriptedClient([ModelError("no credit")])
    model.fallback = ScriptedClient(["from the spare"])
    assert (await Agent("a", model).run("Go")).output == "from the spare"


async def test_a_missing_model_says_what_to_set():
    with pytest.raises(CallboardError, match="CALLBOARD_MODEL"):
        await Agent("a").run("Go")


async def test_the_default_prompt_has_the_instructions_and_the_workspace_guide(tmp_path):
    (tmp_path / "AGENTS.md").write_text("Use tabs.")
    model = steps("done")
    await Agent("a", model, instructions="Be brief.").run("Go", work_dir=tmp_path)
    system, user = model.seen[0]
    assert system.text.startswith("Be brief.") and system.text.endswith("Use tabs.")
    assert user.text == "Go"


async def test_a_prompt_builder_decides_prompts_and_tools(tmp_path):
    class Mine(PromptBuilder):
        def build_system_prompt(self, task, source_root, work_dir):
            return f"{task.metadata['tenant']} in {work_dir.name}"

        async def build_user_message(self, task):
            return task.title.upper()

        def customize_tools(self, task, registry):
            registry.remove("add")

    model = steps("done")
    options = {"prompt_builder": Mine(), "work_dir": tmp_path, "metadata": {"tenant": "north"}}
    await Agent("a", model, tools=[add]).run("Go", **options)
    assert [message.text for message in model.seen[0]] == [f"north in {tmp_path.name}", "GO"]
    assert model.tools == ()
