"""Whole runs through the real SDKs."""

import json
import sys

import pytest
from pydantic import BaseModel

from callboard import Agent, AgentTeam, Budget, McpServer, Policy, Retry, ToolCall, tool
from tests.adapters.mcp import awkward_server
from tests.standin import PROVIDERS, Fail, Reply, StandIn

pytestmark = pytest.mark.parametrize("provider", PROVIDERS)
QUICK = Retry(first_wait=0.001, longest_wait=0.001)


@tool(effects="read")
async def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Rain in {city}"


def call(city, id="a"):
    return ToolCall(name="weather", arguments={"city": city}, id=id)


def team(model, tools=(weather,), **settings):
    return AgentTeam([Agent("guide", model=model, tools=list(tools))], retry=QUICK, **settings)


def results(server):
    return [message.text for message in server.requests[-1].messages if message.role == "tool"]


async def test_parallel_calls_with_bad_ids_each_get_their_own_result(provider):
    turns = [Reply(calls=[call("Oslo", id), call("Lima", id)]) for id in ("", "a.b")]
    with StandIn([*turns, "Wet."]) as server:
        result = await team(server.client(provider)).run("Weather?")
    assert (result.output, result.usage.input_tokens) == ("Wet.", 300)
    assert results(server) == ["Rain in Oslo", "Rain in Lima"] * 2


async def test_an_answer_of_the_wrong_type_stays_in_view_to_be_mended(provider):
    with StandIn(["mild", "warm", "17"]) as server:
        assert (await Agent("guide", model=server.client(provider), output=int).run("Weather?")).output == 17
    assert {"mild", "warm"} <= {message.text for message in server.requests[2].messages}


async def test_call_cut_by_the_output_limit_does_not_run(provider):
    cut = Reply(calls=[ToolCall(name="weather", id="a", malformed='{"city": "Os')], end="length")
    with StandIn([cut, "Sorry."]) as server:
        result = await team(server.client(provider)).run("Weather?")
    assert result.output == "Sorry."
    assert "limit" in results(server)[0]


@pytest.mark.parametrize("end", ["cut", "error"])
async def test_broken_stream_is_retried_and_its_text_declared_void(provider, end):
    with StandIn([Reply("Dry.", end=end), "Wet."]) as server:
        async with team(server.client(provider)).start("Weather?") as run:
            live = [event.type async for event in run.events() if "delta" in event.type]
            assert (await run.result()).output == "Wet."
    assert live == ["text_delta", "delta_reset", "text_delta"]


async def test_resume_keeps_thinking_for_its_origin_and_can_move_to_another_provider(provider, tmp_path):
    other = PROVIDERS[PROVIDERS.index(provider) - 1]
    journal = tmp_path / "runs.db"
    with StandIn([Reply("", [call("Oslo")], "A private thought."), "Wet.", "Yes.", "No."]) as server:
        await team(server.client(provider), journal=journal).run("Weather?", id="r")
        assert (await team(server.client(provider), journal=journal).resume("r", "A coat?")).output == "Yes."
        assert (await team(server.client(other), journal=journal).resume("r", "A hat?")).output == "No."
    assert ["private" in json.dumps(request.body) for request in server.requests] == [False, True, True, False]
    assert results(server) == ["Rain in Oslo"]


async def test_rate_limit_is_waited_out(provider):
    with StandIn([Fail(429, headers={"retry-after": "1"}), "Wet."]) as server:
        crew = team(server.client(provider))
        result = await crew.run("Weather?")
        waits = [event.retry_in async for event in crew.events(result.id) if event.type == "model_call_failed"]
    assert result.output == "Wet."
    assert len(waits) == 1
    assert waits[0] >= 1


async def test_empty_account_fails_at_once_unless_there_is_a_fallback(provider):
    with StandIn(lambda request: Fail(429, code="insufficient_quota")) as broke, StandIn(["Wet."]) as spare:
        result = await team(broke.client(provider)).run("Weather?")
        assert (result.status, len(broke.requests)) == ("failed", 1)
        assert "out of credit" in result.error.message
        assert (await team(broke.client(provider, fallback=spare.client("openai"))).run("Hm?")).output == "Wet."


async def test_endless_rate_limit_ends_the_run(provider):
    with StandIn(lambda request: Fail(429)) as server:
        result = await team(server.client(provider)).run("Weather?")
    assert result.status == "failed"
    assert "rate limit" in result.error.message


async def test_budget_bounds_the_output_on_the_wire(provider):
    with StandIn(["Wet."]) as server:
        await team(server.client(provider), budget=Budget(tokens=5000)).run("Weather?")
    assert server.requests[0].body["max_output_tokens" if provider == "openai" else "max_tokens"] < 5000


async def test_typed_output_is_corrected_and_returned(provider):
    class Forecast(BaseModel):
        degrees: int

    answers = [ToolCall(name="final_answer", arguments={"degrees": value}) for value in ("mild", 17)]
    with StandIn(answers) as server:
        result = await Agent("guide", model=server.client(provider), output=Forecast).run("Weather?")
    assert result.output == Forecast(degrees=17)


async def test_awkward_mcp_tools_are_called_and_a_dying_server_does_not_end_the_run(provider):
    command = [sys.executable, awkward_server.__file__]
    servers = [McpServer("a", command, include=awkward_server.SCHEMAS), McpServer("b", command, include="die")]

    def model(request):
        if request.messages[-1].role == "tool":
            return "Done."
        return [
            ToolCall(name=name, arguments={"x": 1} if name[0] == "a" else {}) for name in request.tools if "__" in name
        ]

    with StandIn(model) as server:
        result = await team(server.client(provider), servers, policy=Policy(mode="full")).run("Try all.")
    assert result.output == "Done."
    *worked, died = results(server)
    assert worked == ['{"x": 1}'] * len(awkward_server.SCHEMAS)
    assert "went away" in died
