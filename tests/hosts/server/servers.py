"""Real servers on loopback, in this process or as `callboard serve`, and a client's side of their streams."""

import asyncio
import json
import re
import socket
from contextlib import asynccontextmanager, contextmanager

import httpx2
import uvicorn

from callboard.server import create_app
from tests.commands import start
from tests.hosts.server import shop

TOKEN = "open-sesame"


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def client_for(url):
    """It speaks no TLS, so it need not load the certificates."""
    return httpx2.AsyncClient(base_url=url, headers=bearer(TOKEN), timeout=30, trust_env=False, verify=False)


@asynccontextmanager
async def serving(team=None, *, app=None, **settings):
    app = app or create_app(team or shop.team(), **{"token": TOKEN, "authorize": shop.authorize} | settings)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=2))
        task = asyncio.create_task(server.serve([listener]))
        try:
            async with client_for(f"http://127.0.0.1:{listener.getsockname()[1]}") as client:
                yield client
        finally:
            server.should_exit = True
            await task


@contextmanager
def served(*words, port=0, spec="tests.hosts.server.shop:team", env=None):
    """The child process, with the address that it printed as `url`."""
    words = ["serve", spec, "--port", port, *words] if spec else words
    with start(".", *words, env={"CALLBOARD_TOKEN": TOKEN} | (env or {})) as child:
        try:
            lines = []
            while not (found := re.search(r"http://127\.0\.0\.1:(\d+)\S*", "".join(lines))):
                lines.append(child.stderr.readline())
                assert lines[-1], "".join(lines)
            child.url, child.port = found[0], found[1]
            yield child
        finally:
            child.kill()


async def events_of(response):
    """Each `data:`, with its `id:` as `cursor`."""
    assert response.status_code == 200, await response.aread()
    cursor = {}
    async for line in response.aiter_lines():
        if line.startswith("id: "):
            cursor = {"cursor": int(line[4:])}
        elif line.startswith("data: "):
            yield json.loads(line[6:]) | cursor
            cursor = {}


async def stream(client, path, **options):
    async with client.stream("GET", path, **options) as response:
        return [event async for event in events_of(response)]


async def stopped(client, run_id):
    await stream(client, f"/runs/{run_id}/events")
    return (await client.get(f"/runs/{run_id}")).json()


async def run(client, goal, id="t1", caller=TOKEN, **body):
    response = await client.post("/runs", json={"goal": goal, "id": id, **body}, headers=bearer(caller))
    assert (response.status_code, response.json()) == (202, {"id": id})
    return await stopped(client, id)


async def decide(client, decision, run_id="t1", request="r1", caller=TOKEN, **body):
    path = f"/runs/{run_id}/requests/{request}"
    return await client.post(path, json={"decision": decision, **body}, headers=bearer(caller))


async def until(events, is_wanted):
    seen = []
    while not (seen and is_wanted(seen[-1])):
        seen.append(await anext(events))
    return seen
