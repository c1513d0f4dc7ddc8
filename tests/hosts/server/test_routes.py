import asyncio
import base64
import json
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import pytest
from fastapi import FastAPI
from prometheus_client.parser import text_string_to_metric_families

from callboard import JournalError
from callboard.adapters.journals.sqlite.connection import SqliteConnection
from callboard.server import create_app
from tests.hosts.server import shop
from tests.hosts.server.servers import TOKEN, decide, events_of, run, serving, stopped, stream, until


async def test_an_edited_approval_runs_under_the_name_of_who_decided_first(store):
    async with serving(shop.team(journal=store)) as client:
        assert (await run(client, "refund", caller="north"))["waiting"][0]["arguments"] == {"amount": 40}
        assert (await decide(client, "approve", arguments={"amount": "lots"})).status_code == 422
        assert (await decide(client, "approve", caller="north", arguments={"amount": 25})).status_code == 200
        assert (await stopped(client, "t1"))["output"].endswith("refunded 25")
        late = await decide(client, "deny")
        assert late.status_code == 409 and "already decided by north" in late.text
        assert (await decide(client, "deny", request="r9")).status_code == 404
    assert shop.effects() == ["refund 25"]


async def test_a_denial_a_settlement_and_an_answer_reach_the_model():
    async with serving() as client:
        for goal, decision, body, told in [
            ("refund", "deny", {"reason": "too late"}, "Denied by operator: too late"),
            ("wire", "settle", {"value": "it arrived"}, "it arrived"),
            ("ask", "answer", {"value": "A-1"}, "A-1"),
        ]:
            await run(client, goal, id=goal)
            assert (await decide(client, decision, goal, **body)).status_code == 200
            assert told in (await stopped(client, goal))["output"]
    assert shop.effects() == ["wire"]


async def test_a_workflow_takes_an_answer_and_a_signal():
    async with serving() as client:
        assert (await run(client, None, workflow="payout", arguments={"amount": 7}))["waiting"][0]["reason"] == "Pay 7?"
        await decide(client, "answer", value=True)
        assert (await stopped(client, "t1"))["waiting"][0]["kind"] == "signal"
        for _ in range(2):
            assert (await client.post("/runs/t1/signals/bank", json={"value": "A-17", "key": "k"})).status_code == 200
        assert (await stopped(client, "t1"))["output"] == "paid, A-17"


async def test_repeated_requests_start_and_say_nothing_twice():
    async with serving() as client:
        assert (await run(client, "one"))["seq"] == (await run(client, "one"))["seq"]
        assert (await client.post("/runs", json={"goal": "other", "id": "t1"})).status_code == 409
        for _ in range(2):
            assert (await client.post("/runs/t1/messages", json={"text": "two", "key": "k"})).status_code == 202
            result = await stopped(client, "t1")
            assert (result["output"], result["usage"]["turns"]) == ("Heard: two", 2)


async def test_a_cancelled_run_says_who_cancelled_it():
    async with serving() as client:
        await run(client, "refund")
        assert (await client.post("/runs/t1/cancel")).status_code == 200
        assert (await stopped(client, "t1"))["error"]["message"] == "Cancelled by operator."
        assert (await client.get("/inbox")).json()["runs"] == []


async def test_a_run_that_a_program_left_waiting_goes_on_after_a_decision():
    assert (await shop.team().run("refund", id="t1")).status == "waiting"
    async with serving() as client:
        await decide(client, "approve")
        assert (await stopped(client, "t1"))["output"] == "Result: refunded 40"


async def test_the_server_outlives_a_journal_that_fails_for_a_while(monkeypatch):
    async def health_is(status):
        while (await client.get("/healthz")).status_code != status:
            await asyncio.sleep(0.01)

    async def broken(self):
        raise JournalError("The disk is gone.")

    monkeypatch.setattr("callboard.hosts.server.background.RETRY_AFTER", 0.2)
    async with serving() as client:
        await run(client, "refund")
        with monkeypatch.context() as disk:
            disk.setattr(SqliteConnection, "_data_version", broken)
            await health_is(503)
        await health_is(200)
        await decide(client, "approve")
        assert (await stopped(client, "t1"))["output"] == "Result: refunded 40"


async def test_an_attachment_reaches_the_model_and_its_name_is_no_path(tmp_path):
    upload = {"name": f"{tmp_path}/note.txt", "data": base64.b64encode(b"order A-7").decode()}
    async with serving() as client:
        output = (await run(client, "see", attachments=[upload]))["output"]
    assert "order A-7" in output and "file note.txt" in output and not (tmp_path / "note.txt").exists()


async def test_any_id_can_be_named_in_a_path():
    async with serving() as client:
        for name in ("acme/7", "a/events", "50%2F é?#"):
            await client.post("/runs", json={"goal": "hi", "id": name})
            result = await stopped(client, quote(name, safe=""))
            assert (result["id"], result["status"]) == (name, "completed")


async def test_lists_come_in_pages():
    async def pages(path, **query):
        found = [(await client.get(path, params=query | {"limit": 2})).json()]
        while found[-1]["next"]:
            found.append((await client.get(path, params=query | {"limit": 2, "after": found[-1]["next"]})).json())
        return ["".join(row["id"] for row in page["runs"]) for page in found]

    async with serving() as client:
        for name in "abcde":
            await run(client, "refund" if name in "ace" else "hi", id=name, metadata={"late": name > "a"})
        assert await pages("/runs") == ["ed", "cb", "a"]
        assert await pages("/runs", status="completed") == ["db"]
        assert await pages("/runs", status="waiting", metadata='{"late": true}') == ["ec"]
        assert await pages("/inbox") == ["ac", "e"]
        assert (await client.get("/runs")).json()["runs"][0]["usage"]["usd"] == pytest.approx(0.0045)


async def test_a_damaged_run_spoils_no_list():
    team = shop.team()
    await team.run("refund", id="bad")
    await team.run("refund", id="good")
    with closing(sqlite3.connect("runs.db")) as db, db:
        db.execute("UPDATE events SET body = 'x' WHERE run_id = 'bad' AND seq = 3")
    async with serving() as client:
        assert [row["status"] for row in (await client.get("/runs")).json()["runs"]] == ["waiting", "failed"]
        assert [row["id"] for row in (await client.get("/inbox")).json()["runs"]] == ["good"]
        assert "damaged" in (await client.get("/runs/bad")).text


async def test_a_stream_goes_on_from_any_cursor_on_another_replica(store):
    async with serving(shop.team(journal=store)) as one, serving(shop.team(journal=store), work=False) as other:
        await run(other, "refund")
        whole = await stream(one, "/runs/t1/events")
        assert [event["cursor"] for event in whole] == list(range(1, len(whole) + 1))
        for seen in (1, 5, len(whole)):
            assert await stream(other, "/runs/t1/events", headers={"Last-Event-ID": str(seen)}) == whole[seen:]
        assert (await other.get("/runs/t1/events", headers={"Last-Event-ID": "999"})).status_code == 409


async def test_a_follower_gets_live_text_and_hears_of_a_decision_without_asking():
    async with serving() as client:
        await run(client, "slow refund")
        async with client.stream("GET", "/runs/t1/events?follow=true") as response:
            events = events_of(response)
            await until(events, lambda event: event["type"] == "run_stopped")
            await decide(client, "approve")
            delta = (await until(events, lambda event: event["type"] == "text_delta"))[-1]
            assert delta["text"] == "Resul" and "cursor" not in delta
            Path("go").touch()
            assert (await until(events, lambda event: event["type"] == "run_stopped"))[-1]["status"] == "completed"


async def test_a_stream_leaves_out_what_a_run_keeps_about_its_host():
    team = shop.team(secrets=["a-very-secret-key"])
    team.launch = {"folder": "/srv/desk"}
    async with serving(team) as client:
        await run(client, "hi")
        start = (await stream(client, "/runs/t1/events"))[0]
    assert (start["goal"], start["launch"], start["secrets"]) == ("hi", {}, [])


async def test_metrics_count_the_queue_the_requests_and_the_cost():
    async def scrape(client):
        families = text_string_to_metric_families((await client.get("/metrics")).text)
        return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}

    async with serving(work=False) as idle:
        for goal in ("refund", "hi"):
            await idle.post("/runs", json={"goal": goal, "id": goal})
        before = await scrape(idle)
        assert before["callboard_queue_depth",] == 2 and before["callboard_queue_age_seconds",] > 0
        async with idle.stream("GET", "/changes") as response, serving():
            changes, statuses = events_of(response), {}
            while statuses != {"refund": "waiting", "hi": "completed"}:
                row = (await anext(changes))["run"]
                statuses[row["id"]] = row["status"]
            while (after := await scrape(idle))["callboard_tokens_total", "input"] < 2000:
                await asyncio.sleep(0.01)
    assert after["callboard_queue_depth",] == 0 and after["callboard_open_streams",] == 1
    assert after["callboard_runs", "waiting"] == after["callboard_open_requests", "approval"] == 1
    assert after["callboard_cost_usd_total",] == pytest.approx(0.009)


@pytest.mark.parametrize("with_lifespan", [True, False])
async def test_the_app_works_when_mounted(with_lifespan):
    desk = create_app(shop.team(journal=":memory:"), token=TOKEN)
    site = FastAPI(lifespan=desk.router.lifespan_context if with_lifespan else None)
    site.mount("/desk", desk)
    async with serving(app=site) as client:
        client.base_url = client.base_url.join("/desk")
        assert (await run(client, "hi"))["output"] == "Heard: hi"
        del client.headers["Authorization"]
        assert [(await client.get(path)).status_code for path in ("/", "/healthz", "/runs")] == [200, 200, 401]
        async with desk.router.lifespan_context(desk):
            pass  # This stops the worker that a request started.


async def test_a_bad_request_names_its_cause_and_harms_no_run():
    deep = "[" * 150 + "]" * 150
    async with serving() as client:
        before = await run(client, "ask")
        for path, body, cause in [
            ("/runs", "{", "JSON"),
            ("/runs", "{}", "either a goal"),
            ("/runs", '{"goal": " "}', "1 to"),
            ("/runs", '{"gaol": "x"}', "gaol"),
            ("/runs", '{"goal": "\\ud800"}', "surrogate"),
            ("/runs", '{"goal": "x", "id": "a\\u0000"}', "printable"),
            ("/runs", '{"goal": "x", "id": ".."}', "URL"),
            ("/runs", '{"goal": "x", "metadata": {"a": NaN}}', "NaN"),
            ("/runs", f'{{"goal": "x", "metadata": {{"a": {deep}}}}}', "nest"),
            ("/runs", "[" * 100_000, "pars"),
            ("/runs", json.dumps({"goal": "x", "metadata": {"a": "x" * 20_000}}), "16,384"),
            ("/runs", '{"workflow": "pay"}', "It has: payout"),
            ("/runs", '{"workflow": "payout", "arguments": {"amount": "x"}}', "amount"),
            ("/runs", '{"workflow": "payout", "arguments": {"self": 1}}', "cannot take"),
            ("/runs", '{"goal": "x", "attachments": [{"name": "a", "data": "!"}]}', "base64"),
            ("/runs", '{"goal": "x", "attachments": [{"name": "..", "data": ""}]}', "that name"),
            ("/runs/t1/requests/r1", '{"decision": "approve"}', "takes answer or deny"),
            ("/runs/t1/requests/r1", '{"decision": "answer"}', "needs a value"),
            ("/runs/t1/requests/r1", '{"decision": "deny", "arguments": {}}', "only with approve"),
            ("/runs/t1/requests/r1", f'{{"decision": "answer", "value": {deep}}}', "nest"),
            ("/runs/t2/messages", '{"text": "x"}', "no run 't2'"),
        ]:
            response = await client.post(path, content=body, headers={"Content-Type": "application/json"})
            assert response.is_client_error and cause in response.json()["detail"], (body[:80], response.text)
        assert "Content-Type" in (await client.post("/runs", data={"goal": "x"})).text
        assert await stopped(client, "t1") == before
        assert len((await client.get("/runs")).json()["runs"]) == 1
