import asyncio
import json
from contextlib import asynccontextmanager

import anyio
import pytest

from callboard.protocol import JsonRpcError, JsonRpcLineEndpoint, PeerClosed, PeerTimeout


@asynccontextmanager
async def wired(handler=None):
    """An endpoint, the stream to write to it, and a function that reads its next frame."""
    to_endpoint, inbound = anyio.create_memory_object_stream(1000)
    outbound, from_endpoint = anyio.create_memory_object_stream(1000)

    async def heard():
        return json.loads(await from_endpoint.receive())

    with to_endpoint, inbound, outbound, from_endpoint:
        async with JsonRpcLineEndpoint(inbound, outbound, handler) as endpoint:
            yield endpoint, to_endpoint, heard


def frame(**fields):
    return json.dumps({"jsonrpc": "2.0", **fields}).encode() + b"\n"


async def test_response_must_match_its_id_exactly():
    async with wired() as (endpoint, peer, heard):
        first, second = (asyncio.create_task(endpoint.request(name)) for name in "ab")
        assert [(await heard())["id"] for _ in "ab"] == [1, 2]
        await peer.send(b"".join(frame(id=id, result="wrong") for id in ("1", 1.0, True, 3)))
        await peer.send(frame(id=2, error={"code": 7, "message": "No.", "data": [1]}))
        await peer.send(frame(id=1, result=None) + frame(id=1, result="again"))
        assert await first is None
        with pytest.raises(JsonRpcError, match="No") as caught:
            await second
    assert (caught.value.code, caught.value.data, len(endpoint.refused)) == (7, [1], 5)


async def test_closed_peer_fails_all_that_is_pending_and_all_that_follows():
    async with wired() as (endpoint, peer, heard):
        pending = [asyncio.create_task(endpoint.request(name)) for name in "ab"]
        await heard()
        peer.close()
        for request in (*pending, endpoint.request("c")):
            with pytest.raises(PeerClosed):
                await request


async def test_silent_peer_times_out_and_its_junk_is_named():
    async with wired() as (endpoint, peer, heard):
        await peer.send(b"Starting up...\n")
        assert (await heard())["error"]["code"] == -32700
        with pytest.raises(PeerTimeout, match="Starting up"):
            await endpoint.request("a", timeout=0.05)


async def test_every_request_gets_an_answer_and_a_slow_one_holds_up_no_other():
    release = asyncio.Event()

    def handler(method, params):
        return release.wait() if method == "slow" else {1} if method == "set" else 1 / 0

    async with wired(handler) as (endpoint, peer, heard):
        await peer.send(frame(id="s", method="slow") + frame(method="note") + frame(id=0, method="set"))
        await peer.send(frame(id=1, method="crash"))
        answers = [await heard(), await heard()]
        assert [(a["id"], a["error"]["code"]) for a in answers] == [(0, -32603), (1, -32603)]
        peer.close()
        release.set()
        await endpoint.wait_closed()
        assert await heard() == {"jsonrpc": "2.0", "id": "s", "result": True}


async def test_flood_of_notifications_is_handled_whole_and_in_order():
    seen = []
    async with wired(lambda method, params: seen.append(params[0])) as (endpoint, peer, _):
        await peer.send(b"".join(frame(method="n", params=[n]) for n in range(1000)))
        peer.close()
        await endpoint.wait_closed()
    assert seen == list(range(1000))
