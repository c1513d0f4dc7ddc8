"""A known secret reaches neither the journal, nor the model, nor the screen."""

import json
import logging

import pytest

from callboard import Agent, AgentPool, AgentTeam, ToolContext, tool
from callboard.adapters.dialects import DIALECTS
from callboard.core.ports.journal import RunKey
from tests.commands import callboard
from tests.scripts import FULL, call, echo_results, ledger_tool, steps, stored

SECRET = "sk-7f3a/quiet+9921"


async def journaled(store, run_id="r"):
    """As a handle that knows no secret reads it."""
    return "".join(event.model_dump_json() for event in await stored(AgentPool(store), run_id))


async def test_a_default_and_a_description_are_hidden_but_the_tool_still_gets_the_value(store):
    @tool(effects="read", description=f"Signs in with {SECRET}.")
    def sign_in(token: str = SECRET) -> bool:
        return token == SECRET

    model = steps(call("sign_in"), echo_results)
    team = AgentTeam([Agent("a", model, tools=[sign_in])], journal=store, secrets=[SECRET])
    assert (await team.run("Go", id="r")).output == "true"
    assert SECRET not in await journaled(store) + repr(model.tools)


async def test_mail_and_reasons_from_a_handle_that_was_not_told_the_secret(store):
    model = steps(call("charge", item="hat"), echo_results)
    team = AgentTeam([Agent("a", model, tools=[ledger_tool([])])], journal=store, secrets=[SECRET])
    [request] = (await team.run("Go", id="r")).waiting
    stranger = AgentPool(store)
    await stranger.send("r", f"Use {SECRET}")
    await stranger.remember("r", "login", {"token": SECRET})
    await stranger.deny("r", request.id, f"{SECRET} has expired")
    assert "[REDACTED] has expired" in (await team.resume("r")).output
    await team.submit("Go", id="queued")
    await stranger.cancel("queued", by=SECRET)
    assert SECRET not in await journaled(store) + await journaled(store, "queued") + repr(model.seen)


async def test_what_a_tool_stores_is_redacted(store):
    @tool(effects="read")
    async def keep(context: ToolContext) -> str:
        return await context.content.put(f"token={SECRET}".encode())

    model = steps(call("keep"), echo_results)
    team = AgentTeam([Agent("a", model, tools=[keep])], journal=store, secrets=[SECRET])
    uri = (await team.run("Go", id="r")).output
    async with store.connect() as journal:
        [head] = (await journal.heads(["r"])).values()
        assert await journal.get_content(RunKey("r", head.nonce), uri, 0, None) == b"token=[REDACTED]"


@pytest.mark.parametrize("words", [["runs", "--json"], ["show", "r"], ["events", "r", "--json"]], ids=" ".join)
async def test_a_command_that_does_not_know_the_team_shows_no_secret_of_a_reply(words, tmp_path):
    ledger = []
    model = steps(call("charge", item=SECRET), f"Charged {SECRET}.")
    team = AgentTeam([Agent("a", model, tools=[ledger_tool(ledger)])], journal=tmp_path / "j.db", policy=FULL)
    await team.replace(secrets=[SECRET]).run("Go", id="r")
    shown = callboard(tmp_path, *words, "--journal", "j.db").stdout
    assert (ledger, "Charged [REDACTED]." in shown, SECRET in shown) == ([SECRET], True, False)


async def test_a_logged_traceback_names_the_line_and_not_the_secret(caplog):
    @tool(effects="read")
    def sign_in() -> str:
        raise PermissionError(json.dumps({"refused": SECRET}))

    with caplog.at_level(logging.WARNING, "callboard"):
        await AgentTeam([Agent("a", steps(call("sign_in"), "No."), tools=[sign_in])], secrets=[SECRET]).run("Go")
    assert "in sign_in" in caplog.text and SECRET not in caplog.text


async def test_no_providers_secret_in_the_environment_is_stored(monkeypatch):
    names = {name for row in DIALECTS.values() for name in (*row.key_variables, *row.sign_in_secrets)}
    assert {"GEMINI_API_KEY", "AZURE_OPENAI_AD_TOKEN", "AWS_SECRET_ACCESS_KEY", "AZURE_CLIENT_SECRET"} <= names
    forms = dict.fromkeys(names, "{}\n") | {
        "GROQ_BASE_URL": "http://user:{}@localhost/v1",
        "AZURE_OPENAI_ENDPOINT": "http://localhost/?api-version=2026-01-01&api-key={}",
        "OPENAI_CUSTOM_HEADERS": "X-Team: books\nX-Gateway-Auth: Bearer {}",
    }
    values = {name: f"quiet-{number:04}" for number, name in enumerate(forms)}
    for name, form in forms.items():
        monkeypatch.setenv(name, form.format(values[name]))
    team = AgentTeam([Agent("a", "gemini:any")], journal=":memory:")
    await team.submit(f"On 2026-01-01: {' '.join(values.values())}", id="r")
    text = await journaled(team.store)
    assert [name for name, value in values.items() if value in text] == []
    assert f"On 2026-01-01: {' '.join(['[REDACTED]'] * len(values))}" in text
