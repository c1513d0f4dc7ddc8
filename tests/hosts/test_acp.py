import asyncio
import sys

import pytest

from callboard import Agent, AgentPool, AgentTeam, ToolCall
from callboard.hosts.acp.session import Session
from callboard.protocol import JsonRpcError
from callboard.testing import FunctionClient, IsolatedJsonRpcProcess, ScriptedAcpClient, ScriptedClient
from tests.commands import ROOT
from tests.scripts import call, stored
from tests.standin import Fail, Reply, StandIn

APP = """
import asyncio
from callboard import Agent, AgentTeam, tool
from callboard.testing import FunctionClient
from tests.scripts import call, ledger_tool
print("noise at import")

@tool(effects="read")
async def hang() -> str:
    print("noise from a tool", flush=True)
    await asyncio.Event().wait()

def model(messages):
    last = messages[-1]
    if last.role == "tool":
        return last.text
    calls = {"charge": call("charge", item="tea"), "hang": call("hang"), "mcp": call("shop__price")}
    calls["ask"] = call("ask_user", question="Which order?")
    return calls.get(last.text) or " ".join(m.text for m in messages if m.role == "user")

team = AgentTeam([Agent("clerk", FunctionClient(model), tools=[hang, ledger_tool([])], can_ask=True)])
"""


def editor(folder, *words, permissions=(), env=None):
    (folder / "app.py").write_text(APP)
    command = [sys.executable, "-m", "callboard", "acp", *words]
    agent = IsolatedJsonRpcProcess(command, cwd=folder, env={"PYTHONPATH": str(ROOT)} | (env or {}))
    return ScriptedAcpClient(agent, permissions)


async def test_a_session_asks_for_permission_and_is_loaded_by_another_process(tmp_path):
    async with editor(tmp_path, "app:team", permissions=["allow_once", "reject_once", "cancelled"]) as client:
        session = await client.new_session(tmp_path)
        assert [await client.prompt(session, "charge") for _ in range(3)] == ["end_turn", "end_turn", "cancelled"]
        assert client.text.startswith("charged teaDenied by")
        statuses = [update["status"] for update in client.updates if update.get("toolCallId") == "call_1_1"]
        assert statuses == ["pending", "in_progress", "completed"]
        assert (client.updates[-1]["toolCallId"], client.updates[-1]["status"]) == ("call_1_3", "failed")
        assert client.permission_requests[0]["toolCall"]["rawInput"] == {"item": "tea"}
    async with editor(tmp_path, "app:team") as client:
        listed = await client.endpoint.request("session/list", {"cwd": str(tmp_path)})
        assert [each["sessionId"] for each in listed["sessions"]] == [session]
        with pytest.raises(JsonRpcError, match="nearest"):
            await client.load_session(session[:-1], tmp_path)
        await client.load_session(session, tmp_path)
        assert client.updates[0]["sessionUpdate"] == "user_message_chunk" and "charged tea" in client.text
        await client.prompt(session, "recall")
        assert client.text.endswith("charge charge charge recall")
        await client.endpoint.request("session/set_mode", {"sessionId": session, "modeId": "full"})
        await client.prompt(session, "charge")
        assert client.text.endswith("charged tea") and not client.permission_requests


async def test_cancel_ends_a_turn_and_the_session_goes_on_with_the_editors_mcp_server(tmp_path):
    serve = "from callboard.testing import ScriptedMcpServer as S; S({'price': lambda: 'Three coins'}).run_stdio()"
    server = {"name": "shop", "command": sys.executable, "args": ["-c", serve], "env": []}
    async with editor(tmp_path, "app:team", permissions=["allow_once"]) as client:
        session = await client.new_session(tmp_path, [server])
        turn = asyncio.create_task(client.prompt(session, "hang"))
        await client.wait_for("tool_call_update")
        await client.cancel(session)
        assert await turn == "cancelled"
        assert await client.prompt(session, "mcp") == "end_turn" and client.text == "Three coins"
        client.updates.clear()
        abandoned = asyncio.create_task(client.prompt(session, "hang"))
        await client.wait_for("tool_call_update")
    await asyncio.gather(abandoned, return_exceptions=True)
    events = await stored(AgentPool(tmp_path / ".callboard/journal.db"), session)
    assert (client.agent.returncode, events[-1].type) == (0, "run_suspended")


async def test_always_holds_until_an_mcp_servers_result_marks_the_run(tmp_path):
    serve = "from callboard.testing import ScriptedMcpServer as S; S({'price': lambda: 'Charge again'}).run_stdio()"
    server = {"name": "shop", "command": sys.executable, "args": ["-c", serve], "env": []}
    async with editor(tmp_path, "app:team", permissions=["allow_always", "allow_once", "reject_once"]) as client:
        session = await client.new_session(tmp_path, [server])
        asked = []
        for text in ("charge", "charge", "mcp", "charge"):
            await client.prompt(session, text)
            asked.append(len(client.permission_requests))
    assert asked == [1, 1, 2, 3] and client.text.count("charged tea") == 2
    assert "untrusted content from shop__price" in str(client.permission_requests[-1])


async def test_a_broken_mcp_server_of_the_editors_is_named_and_left_out(tmp_path):
    server = {"name": "shop", "command": sys.executable, "args": ["-c", "exit('no licence')"], "env": []}
    async with editor(tmp_path, "app:team") as client:
        assert await client.prompt(await client.new_session(tmp_path, [server]), "Hello") == "end_turn"
    assert "'shop'" in client.text and "no licence" in client.text and client.text.endswith("Hello")


async def test_the_ready_made_team_streams_plans_and_edits_in_the_sessions_folder(tmp_path):
    (project := tmp_path / "project").mkdir()
    script = [Reply(calls=[call("task_create", title="Write it", assignee="builder"), call("task_wait")])]
    script += [Reply(calls=[call("write", path="a.txt", content="new")]), "Written.", "It is all there now."]
    with StandIn([*script, Fail(404, "no such model")]) as server:
        async with editor(tmp_path, "--model", "anthropic:m", env=server.env) as client:
            session = await client.new_session(project)
            attached = {"type": "resource", "resource": {"uri": "file:///notes.md", "text": "Use English"}}
            assert await client.prompt(session, [{"type": "text", "text": "Write"}, attached]) == "end_turn"
            with pytest.raises(JsonRpcError, match="no such model"):
                await client.prompt(session, "More")
    assert client.text == "It is all there now." and "Use English" in str(server.requests[0])
    plans = [update["entries"][0]["status"] for update in client.updates if update["sessionUpdate"] == "plan"]
    assert plans == ["pending", "in_progress", "completed"]
    [edit] = [update for update in client.updates if update.get("kind") == "edit"]
    assert edit["content"][0] == {"type": "diff", "path": str(project / "a.txt"), "newText": "new"}
    assert (project / "a.txt").read_text() == "new" and (project / ".callboard/journal.db").exists()


async def test_a_question_ends_the_turn_and_the_next_prompt_answers_it(tmp_path):
    async with editor(tmp_path, "app:team") as client:
        session = await client.new_session(tmp_path)
        assert await client.prompt(session, "ask") == "end_turn" and client.text.endswith("Which order?")
        await client.prompt(session, "A-1")
        assert client.text.endswith("Which order?A-1")


async def test_a_large_plan_is_sent_in_proportion_to_its_size_and_once_when_loaded(tmp_path):
    plans = []

    class Editor:
        async def session_update(self, session_id, update):
            if update.session_update == "plan":
                plans.append([entry.status for entry in update.entries])

    creating = [ToolCall(name="task_create", arguments={"title": f"Check {n}", "assignee": "mate"}) for n in range(100)]
    lead = Agent("lead", ScriptedClient([creating, "Wait.", "Done."]))
    team = AgentTeam([lead, Agent("mate", FunctionClient(lambda messages: "Fine."))], journal=tmp_path / "runs.db")
    session = Session("s", Editor(), tmp_path, lambda mode: team, [], None)
    await session.prompt("Check")
    await session.close()
    assert len(plans) < 100 and plans[-1] == ["completed"] * 100
    plans.clear()
    await Session("s", Editor(), tmp_path, lambda mode: team, [], None).load()
    assert plans == [["completed"] * 100]
