import pytest

from callboard import Agent, Policy
from callboard.hosts.cli.lines import request_text
from callboard.toolkit import build_tools
from tests.scripts import call, steps


@pytest.mark.parametrize("start", ["", "line\n" * 10_000, "\0\1\2" * 10], ids=["short", "long", "binary"])
async def test_an_approval_shows_all_that_would_be_written_and_shows_it_once(start, tmp_path):
    model = steps(call("write", path="a.txt", content=f"{start}the very end\n"))
    result = await Agent("a", model, tools=build_tools(tmp_path, ["write"])).run("Go", policy=Policy(mode="ask"))
    assert request_text(result.waiting[0]).plain.count("the very end") == 1
