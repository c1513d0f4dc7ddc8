import asyncio
import json
import os
import sys
from contextlib import asynccontextmanager

import pytest

from callboard import Agent, Policy, Rule
from callboard.adapters.mcp import McpServer
from callboard.adapters.mcp.tools import tool_name
from callboard.core.tools.context import ToolContext
from callboard.errors import ConfigurationError, OutcomeUnknown, Refusal
from callboard.messages.chat import ChatMessage, Image
from callboard.testing import ScriptedClient
from tests.adapters.mcp import awkward_server
from tests.standin import PROVIDERS, StandIn

COMMAND = [sys.executable, awkward_server.__file__]


class Tools(dict):
    async def call(self, tool, /, **arguments):
        return await self[tool].execute(self[tool].validate(arguments), ToolContext())


@asynccontextmanager
async def awkward(**settings):
    names = {tool_name("a", name): name for name in (*awkward_server.tools, "list_resources", "read_resource")}
    async with McpServer("a", command=COMMAND, **settings).connect() as tools:
        yield Tools({names[tool.definition.name]: tool for tool in tools})


async def test_awkward_names_and_schemas_are_callable_and_every_provider_takes_them():
    async with awkward() as tools:
        assert len(tools) == len(awkward_server.tools) + 2
        for name in awkward_server.SCHEMAS:
            assert json.loads((await tools.call(name, x=1)).text) == {"x": 1}
        with pytest.raises(Refusal, match=r"at\.x"):
            await tools.call("geo.ref", at={"x": "one"})
        assert json.loads((await tools.call("drag", to='[1, "2"]')).text) == {"to": [1, 2]}
    with StandIn(lambda request: str(len(request.tools))) as server:
        for provider in PROVIDERS:
            offered = [tool.definition for tool in tools.values()]
            assert (await server.client(provider).chat([ChatMessage.user("Hi")], offered))[0].text == str(len(tools))


def test_names_of_different_servers_never_meet():
    pairs = [
        ("a", "b__c"),
        ("a__b", "c"),
        ("a_", "b"),
        ("a", "_b"),
        ("a.b", "c"),
        ("a_b", "c"),
        ("é", "c"),
        ("è", "c"),
    ]
    assert len({tool_name(*pair) for pair in pairs}) == len(pairs)
    assert tool_name("git", "status") == "git__status"


@pytest.mark.parametrize(
    ("settings", "read", "pid", "idempotent"),
    [
        ({}, "external", "external", False),
        ({"trusted": True}, "read", "external", True),
        ({"effects": {"*": "write", "read": "network"}, "trusted": True}, "network", "write", False),
    ],
)
async def test_annotations_count_only_once_the_server_is_trusted(settings, read, pid, idempotent):
    async with awkward(include=["read", "p*", "die"], exclude="d*", **settings) as tools:
        assert {name: tool.definition.effects.operations for name, tool in tools.items()} == {
            "read": (read,),
            "pid": (pid,),
        }
        assert tools["pid"].definition.idempotent == idempotent


async def test_a_read_only_tool_counts_as_using_the_network_unless_it_says_otherwise():
    async with awkward(trusted=True) as tools:
        online = {name for name, tool in tools.items() if "network" in tool.definition.effects.operations}
    assert online == {"both", "read_resource"}


async def test_structured_content_is_shown_unless_the_text_holds_it_already():
    async with awkward() as tools:
        for texts, data, added in (
            (["Found 1 order."], {"orders": ["A-17"]}, ['{"orders": ["A-17"]}']),
            ([], {"result": []}, ['{"result": []}']),
            (["Found:", '{"n":1}'], {"n": 1}, []),
            (["Rain"], {"result": "Rain"}, []),
            (["1", "2"], {"result": [1, 2]}, []),
        ):
            assert (await tools.call("both", texts=texts, data=data)).text.splitlines() == texts + added


async def test_the_servers_instructions_reach_the_model_once_whichever_of_its_tools_are_offered():
    model = ScriptedClient(["Done."])
    await Agent("clerk", model, tools=[McpServer("a", command=COMMAND)]).run(
        "Go", policy=Policy(deny=[Rule(tool="a__both")])
    )
    assert "".join(message.text for message in model.requests[0]).count("Amounts are in cents.") == 1


async def test_every_kind_of_result_and_resource_reaches_the_model(monkeypatch, capfd):
    monkeypatch.setenv("OUTER_KEY", "secret")
    async with awkward(env={"INNER": "1"}) as tools:
        mixed = await tools.call("mixed")
        assert mixed.text == "A chart\n[3 bytes of audio/wav, not shown]\nInside\n[resource note://b: B]"
        assert mixed.images == (Image(data=b"png"),)
        assert (await tools.call("structured")).text == '{"n": 1}'
        assert (await tools.call("junk")).text == "Still here"
        assert [(await tools.call(name)).status for name in ("fail", "sample")] == ["failed", "failed"]
        assert [(await tools.call("read", name=name)).text for name in ("INNER", "OUTER_KEY")] == [
            "1",
            "unset",
        ]
        assert len((await tools.call("list_resources")).text.splitlines()) == 5
        assert (await tools.call("read_resource", uri="note://4")).text == "Note 4"
        assert "Unknown resource" in (await tools.call("read_resource", uri="note://9")).text
        with pytest.raises(OutcomeUnknown, match="not valid"):
            await tools.call("garbled")
    assert capfd.readouterr().err == ""


async def test_server_that_dies_in_a_call_leaves_it_in_doubt_and_is_started_again():
    async with awkward(env={"DB_TOKEN": "hunter2hunter2"}, effects={"hang": "read"}) as tools:
        before = (await tools.call("pid")).text
        reading = asyncio.create_task(tools.call("hang"))
        with pytest.raises(OutcomeUnknown, match=r"'a' went away.*Lost the database with \[REDACTED\]"):
            await tools.call("die")
        assert (await reading).status == "failed"
        after = await tools.call("pid")
    assert (after.status, after.text != before) == ("completed", True)


async def test_call_that_hangs_times_out_and_the_session_goes_on():
    async with awkward(timeout=0.1) as tools:
        with pytest.raises(OutcomeUnknown, match="did not answer"):
            await tools.call("hang")
        assert (await tools.call("junk")).status == "completed"


@pytest.mark.skipif(os.name == "nt", reason="looks for the processes with a signal")
async def test_servers_close_in_the_order_they_opened_and_from_another_task():
    first, second = awkward(), awkward()
    opened = await asyncio.gather(first.__aenter__(), second.__aenter__())
    for connection, tools in zip((first, second), opened, strict=True):
        pid = int((await tools.call("pid")).text)
        await connection.__aexit__(None, None, None)
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)
        assert "is closed" in (await tools.call("pid")).text


@pytest.mark.parametrize(
    ("command", "patience", "says"),
    [
        ("no-such-program --flag", 30, "no-such-program"),
        ([sys.executable, "-c", "raise SystemExit('No licence')"], 30, "No licence"),
        (
            [sys.executable, "-c", "import sys; print('junk', flush=True); sys.stdin.read()"],
            0.3,
            "no answer in 0.3 s",
        ),
    ],
)
async def test_server_that_cannot_start_is_named_with_the_cause(command, patience, says):
    with pytest.raises(ConfigurationError, match=f"'bad'.*did not start.*{says}"):
        async with McpServer("bad", command=command, connect_timeout=patience).connect():
            pass


async def test_what_a_server_writes_about_a_failure_is_logged_once_without_its_secrets(monkeypatch):
    logged = []
    monkeypatch.setattr("callboard.log.warn", lambda event, **fields: logged.append(fields["stderr"]))
    async with awkward(env={"DB_TOKEN": "open-sesame"}) as tools:
        assert [(await tools.call(name)).status for name in ("complain", "fail")] == ["failed", "failed"]
    assert sum("The disk is full" in text for text in logged) == 1 and "open-sesame" not in str(logged)
