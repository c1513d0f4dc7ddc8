import asyncio
import re
import socket

import pytest
from fastapi import HTTPException

from callboard import ConfigurationError
from callboard.server import Caller, Limits, create_app
from tests.hosts.server import shop
from tests.hosts.server.servers import TOKEN, bearer, decide, events_of, run, serving, stopped, stream, until


async def routes_of(client):
    paths = (await client.get("/openapi.json")).json()["paths"]
    return [(method.upper(), path) for path, methods in paths.items() for method in methods if path != "/healthz"]


async def test_every_route_but_the_page_and_the_health_check_needs_the_token():
    async with serving() as client:
        routes = [*await routes_of(client), ("GET", "/openapi.json")]
        del client.headers["Authorization"]
        for headers in ({}, bearer("wrong"), {"Authorization": TOKEN}, {"Authorization": b"Bearer \xe9"}):
            assert {(await client.request(*route, headers=headers)).status_code for route in routes} == {401}
        assert (await client.get(f"/runs?token={TOKEN}")).status_code == 401
        assert [(await client.get(path)).status_code for path in ("/", "/healthz", "/page/app.py")] == [200, 200, 404]


async def test_without_a_token_one_is_made_and_printed(capsys):
    async with serving(app=create_app(shop.team())) as client:
        made = capsys.readouterr().err.split()[-1]
        assert (await client.get("/runs")).status_code == 401
        assert len(made) >= 32 and (await client.get("/runs", headers=bearer(made))).status_code == 200


@pytest.mark.parametrize(
    "settings", [{"token": ""}, {"hosts": ["*"]}, {"hosts": ["a.test:80"]}, {"origins": ["*"]}, {"origins": ["a.test"]}]
)
def test_a_setting_that_would_open_the_server_or_match_nothing_is_refused(settings):
    with pytest.raises(ConfigurationError):
        create_app(shop.team(), **{"token": TOKEN} | settings)


async def test_only_known_hosts_and_origins_are_answered():
    async with serving(hosts=["desk.test"], origins=["https://app.test"]) as client:
        own = str(client.base_url).rstrip("/")
        for headers, status in [
            ({"Host": "localhost:1"}, 200),
            ({"Host": "[::1]:1"}, 200),
            ({"Host": "desk.test", "Origin": "https://desk.test"}, 200),
            ({"Origin": own}, 200),
            ({"Host": "other.test"}, 400),
            ({"Host": "["}, 400),
            ({"Origin": "https://other.test"}, 403),
            ({"Origin": "http://127.0.0.1:1"}, 403),
            ({"Origin": "null"}, 403),
        ]:
            assert (await client.get("/runs", headers=headers)).status_code == status, headers
        asking = {"Origin": "https://app.test", "Access-Control-Request-Method": "POST", "Authorization": ""}
        assert (await client.options("/runs", headers=asking)).status_code == 200
        allowed = await client.get("/runs", headers={"Origin": "https://app.test"})
        assert allowed.headers["Access-Control-Allow-Origin"] == "https://app.test"


async def test_a_confined_caller_finds_no_trace_of_other_runs():
    async with serving() as client:
        before = await run(client, "refund", id="north-1", caller="north")
        assert before["metadata"] == {"shop": 1}
        await run(client, "hi", id="almost", metadata={"shop": "2"})
        routes, south = [route for route in await routes_of(client) if "{id}" in route[1]], bearer("south")
        assert len(routes) == 6
        for method, path in routes:
            for name in ("north-1", "north-2", "almost"):
                filled = path.format(id=name, request="r1", name="bank")
                response = await client.request(method, filled, headers=south, json={})
                assert (response.status_code, response.json()) == (404, {"detail": f"There is no run '{name}'."})
        for path in ("/runs", "/inbox"):
            assert (await client.get(path, headers=south)).json() == {"runs": [], "next": None}
        resume = [{"interruptId": "r1", "status": "resolved", "payload": True}]
        for status, method, path, body in [
            (403, "GET", '/runs?metadata={"shop":1}', None),
            (404, "GET", "/runs?after=north-1", None),
            (403, "GET", "/metrics", None),
            (403, "POST", "/runs", {"goal": "hi", "metadata": {"shop": 1}}),
            (409, "POST", "/runs", {"goal": "refund", "id": "north-1"}),
            (409, "POST", "/ag-ui", {"threadId": "north-1", "runId": "x", "messages": [], "resume": resume}),
        ]:
            assert (await client.request(method, path, headers=south, json=body)).status_code == status, path
        assert await stopped(client, "north-1") == before

        async with client.stream("GET", "/changes", headers=south) as response:
            await decide(client, "approve", "north-1")
            await stopped(client, "north-1")
            await run(client, "hi", id="south-1", caller="south")
            changes = await until(events_of(response), lambda change: change["run"]["status"] == "completed")
        assert {change["run"]["id"] for change in changes} == {"south-1"}


@pytest.mark.parametrize(("shop_id", "is_seen"), [(1, True), (1.0, True), (True, False), ("1", False)])
async def test_the_lists_and_a_runs_own_routes_agree_on_whose_it_is(shop_id, is_seen):
    async with serving() as client:
        await run(client, "refund", metadata={"shop": shop_id})
        client.headers.update(bearer("north"))
        assert (await client.get("/runs/t1")).status_code == (200 if is_seen else 404)
        assert [bool((await client.get(path)).json()["runs"]) for path in ("/runs", "/inbox")] == [is_seen] * 2


async def test_callers_who_are_told_apart_by_secrets_do_not_share_their_lists():
    keys = {"north": "north-key-0123456789", "south": "south-key-0123456789"}

    def authorize(request):
        name = request.headers["authorization"].removeprefix("Bearer ")
        return Caller(name, {"key": keys[name]})

    async with serving(shop.team(secrets=list(keys.values())), authorize=authorize) as client:
        await run(client, "refund", metadata={"key": keys["north"]})
        for path in ("/runs", "/inbox"):
            assert (await client.get(path, headers=bearer("south"))).json() == {"runs": [], "next": None}


async def test_a_follower_does_not_get_the_run_that_takes_a_deleted_ones_id():
    team = shop.team()
    async with serving(team) as client:
        seq = (await run(client, "hi", caller="north"))["seq"]
        async with client.stream(
            "GET", f"/runs/t1/events?follow=true&after={seq}", headers=bearer("north")
        ) as response:
            await team.delete("t1")
            await run(client, "refund ask", caller="south")
            assert [event async for event in events_of(response)] == []


async def test_the_runs_of_another_team_in_the_journal_are_not_served():
    await shop.team(name="other").run("refund", id="t1")
    async with serving() as client:
        assert (await decide(client, "approve")).status_code == 404
        assert (await client.get("/inbox")).json()["runs"] == []


async def test_a_caller_who_does_not_approve_can_only_answer():
    async with serving() as client:
        await run(client, "refund", caller="customer")
        await run(client, "ask", id="t2", caller="customer")
        assert (await decide(client, "approve", caller="customer")).status_code == 403
        assert (await client.post("/runs/t1/signals/bank", json={}, headers=bearer("customer"))).status_code == 403
        assert (await decide(client, "answer", "t2", caller="customer", value="A-1")).status_code == 200
    assert shop.effects() == []


async def test_authorize_may_be_async_and_a_wrong_result_lets_no_one_in():
    async def authorize(request):
        if (name := request.cookies.get("name")) == "banned":
            raise HTTPException(403, "Not you.")
        return True if name == "true" else Caller(name)

    async with serving(token=None, authorize=authorize) as client:
        answers = [
            await client.get("/team", headers={"Cookie": f"name={name}"}) for name in ("north", "banned", "true")
        ]
    assert [each.status_code for each in answers] == [200, 403, 500] and answers[0].json()["caller"] == "north"


async def test_a_body_past_the_limit_is_refused_before_it_is_sent():
    async def chunks():
        for _ in range(3):
            yield b" " * 600

    async with serving(limits=Limits(body_bytes=1000)) as client:
        reader, writer = await asyncio.open_connection("127.0.0.1", client.base_url.port)
        head = (
            f"POST /runs HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: 1001\r\n\r\n"
        )
        writer.write(head.encode())
        assert re.search(rb"413.*1,000 bytes", await reader.readuntil(b"}"), re.DOTALL)
        writer.close()
        response = await client.post("/runs", content=chunks(), headers={"Content-Type": "application/json"})
        assert response.status_code == 413 and "1,000 bytes" in response.text


async def open_streams(client, count):
    while f"callboard_open_streams {count}.0" not in (await client.get("/metrics")).text:
        await asyncio.sleep(0.02)


async def test_streams_past_a_limit_are_refused_until_one_closes():
    async with serving(limits=Limits(streams=2, streams_per_caller=1)) as client:
        await run(client, "hi", caller="north")
        async with client.stream("GET", "/changes", headers=bearer("north")):
            assert "You have 1" in (await client.get("/runs/t1/events", headers=bearer("north"))).text
            async with client.stream("GET", "/changes"):
                refused = await client.get("/runs/t1/events")
                assert (refused.status_code, refused.headers["Retry-After"]) == (429, "5")
        await open_streams(client, 0)
        assert await stream(client, "/runs/t1/events", headers=bearer("north"))


async def test_a_client_that_stops_reading_holds_up_no_one_and_is_dropped():
    async with serving(shop.team(), limits=Limits(stalled_seconds=1)) as client:
        await run(client, "x" * 900_000)
        await client.post("/runs/t1/messages", json={"text": "y" * 900_000})
        await stopped(client, "t1")
        with socket.socket() as stalled:
            stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            stalled.connect(("127.0.0.1", client.base_url.port))
            head = f"GET /runs/t1/events?follow=true HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
            stalled.sendall(f"{head}\r\n".encode())
            await open_streams(client, 1)
            assert (await run(client, "hi", id="t2"))["output"] == "Heard: hi"
            await open_streams(client, 0)
