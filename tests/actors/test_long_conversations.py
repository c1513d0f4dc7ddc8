import re
import sqlite3

from callboard import Agent, AgentTeam, Budget, ChatMessage, ContextOverflow, ToolCall, Usage, define_tool, tool
from callboard.core.conversation import prompts
from callboard.messages.chat import NativeReply
from callboard.testing import FunctionClient
from tests.scripts import assert_valid, call, echo_results, ledger_tool, results, steps, stored


@tool(effects="read")
async def page(n: int, size: int = 1000) -> str:
    return f"page {n} ".ljust(size, "x")


def small_model(replies, limit, window=None):
    """Gives the replies in order, summarises when asked to, and refuses a prompt of over `limit` characters."""
    replies = iter(replies)

    def model(messages):
        assert_valid(messages)
        client.seen.append(list(messages))
        if sum(len(message.text) for message in messages) > limit:
            client.overflows += 1
            raise ContextOverflow("too long")
        return "THE SUMMARY" if messages[0].text == prompts.SUMMARISE else next(replies)

    client = FunctionClient(model, usage=Usage())
    client.context_window, client.seen, client.overflows = window, [], 0
    return client


def wordy(n, *calls):
    native = NativeReply(origin="x", data=n)
    return ChatMessage(
        role="assistant", text="thought " * 150, tool_calls=calls or [call("page", n=n, size=1)], native=native
    )


async def test_old_output_is_dropped_before_the_context_fills(journal):
    model = small_model([*(call("page", n=n) for n in range(20)), "done"], 12_000, window=4000)
    team = AgentTeam([Agent("a", model, tools=[page])], journal=journal)
    result = await team.run("The goal")
    assert (result.output, model.overflows) == ("done", 0)
    assert [event.summary for event in await stored(team, result.id, "compacted")][:1] == [None]
    assert any("dropped" in text for seen in model.seen for text in results(seen))
    assert results(model.seen[-1])[-1].startswith("page 19")
    assert all(len(event.text) == 1000 for event in await stored(team, result.id, "tool_call_finished"))


async def test_an_overflow_costs_one_compaction_and_a_retry():
    model = small_model([*map(wordy, range(6)), "done"], 7000)
    team = AgentTeam([Agent("a", model, tools=[page])])
    result = await team.run("The goal")
    assert (result.output, model.overflows, len(await stored(team, result.id, "compacted"))) == ("done", 1, 1)
    assert model.seen[-1][1].text == "The goal" and "THE SUMMARY" in model.seen[-1][2].text
    assert not any(message.native for message in model.seen[-1])


async def test_a_goal_that_can_never_fit_fails_with_the_cause():
    model = small_model([], 10)
    result = await Agent("a", model).run("The goal, at some length")
    assert (result.error.code, model.overflows) == ("context_overflow", 1)


async def test_compaction_while_a_call_awaits_approval_keeps_the_pair_and_the_goal(journal):
    model = small_model([*map(wordy, range(4)), wordy(4, call("charge", item="x")), "done"], 99_000)
    team = AgentTeam([Agent("a", model, tools=[page, ledger_tool([])])], journal=journal)
    [request] = (await team.run("The goal", id="r")).waiting
    await team.compact("r")
    assert (await team.resume("r")).status == "waiting"
    await team.approve("r", request.id)
    assert (await team.resume("r")).output == "done"
    last = model.seen[-1]
    assert (last[1].text, last[-1].text) == ("The goal", "charged x") and "THE SUMMARY" in last[2].text


async def test_a_huge_result_is_stored_and_can_be_read_on(journal):
    text = "".join(f"line é {n:07}\n" for n in range(1_300_000))

    def read_on(messages):
        uri, offset = re.search(r'uri="(.+?)", offset=(\d+)', messages[-1].text).groups()
        return call("read_resource", uri=uri, offset=int(offset))

    model = steps(call("dump"), read_on, "done")
    await Agent("a", model, tools=[define_tool(lambda: text, name="dump", effects="read")]).run("Go", journal=journal)
    first, second = results(model.seen[-1])
    assert all(len(part.encode()) <= 64 * 1024 for part in (first, second))
    assert first.endswith(text[-100:])
    assert text.startswith(first.partition("\n[...")[0] + second[:30_000])


async def test_the_journal_holds_each_result_once(tmp_path):
    model = FunctionClient(lambda m: ToolCall(name="page", arguments={"n": len(m)}) if len(m) < 1002 else "done")
    await Agent("a", model, tools=[page]).run("Go", journal=tmp_path / "j.db", budget=Budget(turns=None))
    query = "SELECT count(*) FROM events WHERE body LIKE '%xxxxxxxx%'"
    assert sqlite3.connect(tmp_path / "j.db").execute(query).fetchone() == (500,)
    assert (tmp_path / "j.db").stat().st_size < 500 * 3000


async def test_secrets_are_redacted_as_they_enter_from_users_tools_and_models(tmp_path, monkeypatch):
    key, named = "sk-0123456789abcdef", 'pass"word'
    monkeypatch.setenv("OPENAI_API_KEY", key)
    leak = define_tool(lambda: {"key": key, "other": named, "pad": "x" * 70_000}, name="leak", effects="read")
    model = steps(call("leak"), echo_results)
    team = AgentTeam([Agent("a", model, tools=[leak])], journal=tmp_path / "j.db", secrets=[named])
    result = await team.run(f"Use {key}", metadata={"key": key})
    assert result.output.startswith('{"key": "[REDACTED]", "other": "[REDACTED]"')
    assert model.seen[0][1].text == "Use [REDACTED]"
    assert key.encode() not in (tmp_path / "j.db").read_bytes()
    assert (tmp_path / "j.db").stat().st_mode & 0o777 == 0o600

    team = team.replace(agents=[Agent("a", steps(f"I guess {key}"))])
    result = await team.run("Go")
    assert key not in repr(await stored(team, result.id))
    assert key.encode() not in (tmp_path / "j.db").read_bytes()


async def test_a_summary_keeps_the_latest_follow_up_word_for_word():
    model = small_model(["first", *map(wordy, range(6)), "done"], 7000)
    team = AgentTeam([Agent("a", model, tools=[page])])
    await team.resume((await team.run("The goal")).id, "The new goal")
    assert [message.text[:12] for message in model.seen[-1][1:4]] == ["The goal", "The new goal", "[An automati"]
