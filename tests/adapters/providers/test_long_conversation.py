"""One conversation through all that changes its history. The stand-in fails the test if it refuses any request."""

import pytest

from callboard import Agent, AgentTeam, ToolCall, define_tool
from tests.standin import EVERY_PROVIDER, Fail, Reply, StandIn


def reader(description):
    return define_tool(
        lambda page: f"Page {page}: " + "words " * 60, name="look", description=description, effects="read"
    )


@pytest.mark.parametrize("first", EVERY_PROVIDER)
async def test_a_change_of_tools_two_compactions_and_a_fallback_leave_every_request_valid(first, tmp_path):
    second, broke, summaries = EVERY_PROVIDER[EVERY_PROVIDER.index(first) - 1], [], []

    def model(request):
        if not request.tools:
            summaries.append(request)
            return "Pages were read."
        if request.messages[-1].role == "user" or len(server.requests) % 3:
            call = ToolCall(name="look", id="a", arguments={"page": len(server.requests)})
            return Reply("", [call], "One more page.")
        return Reply("Read.", thinking="That is enough.")

    def until_broke(request):
        """The account runs dry in the middle of a turn, between a call and the reply to its result."""
        return Fail(402) if broke and request.messages[-1].role == "tool" else model(request)

    def client(on, provider, **settings):
        name = "claude-sonnet-5-5" if provider in ("anthropic", "bedrock", "vertex") else "stand-in"
        return on.client(provider, name, **settings)

    def team(description):
        main = client(server, first, fallback=client(spare, second))
        return AgentTeam([Agent("clerk", main, tools=[reader(description)])], journal=tmp_path / "runs.db")

    with StandIn(until_broke) as server, StandIn(lambda request: Reply("Read.", thinking="Done.")) as spare:
        results = [await team("Look.").run("Read on.", id="r")]
        async with team("Look at a page.") as changed:
            for step in range(8):
                if step in (2, 5):
                    await changed.compact("r")
                broke[:] = [True] * (step in (3, 6))
                results.append(await changed.resume("r", "Read on.", accept_changes=True))
    assert [(result.status, result.output) for result in results] == [("completed", "Read.")] * 9
    assert (len(summaries), len(spare.requests)) == (2, 2)
