import signal
import subprocess
import sys
from pathlib import Path

from tests.commands import callboard
from tests.hosts.server import shop
from tests.hosts.server.servers import bearer, client_for, decide, events_of, run, served, stream, until


async def test_a_run_outlives_a_killed_server_and_its_stream_misses_and_repeats_nothing():
    with served() as first:
        async with client_for(first.url) as client:
            await run(client, "slow refund")
            await decide(client, "approve")
            async with client.stream("GET", "/runs/t1/events") as response:
                seen = await until(events_of(response), lambda event: event["type"] == "text_delta")
                first.kill()
    Path("go").touch()
    cursors = [event["cursor"] for event in seen if "cursor" in event]
    with served() as second:
        assert (await shop.team().wait("t1", timeout=30)).output == "Result: refunded 40"
        async with client_for(second.url) as client:
            rest = await stream(client, "/runs/t1/events", headers={"Last-Event-ID": str(cursors[-1])})
    cursors += [event["cursor"] for event in rest if "cursor" in event]
    assert cursors == list(range(1, rest[-1]["seq"] + 1))
    assert [event.get("text") for event in rest if "cursor" not in event] == [None, "Result: refunded 40"]
    assert rest[-1]["status"] == "completed" and shop.effects() == ["refund 40"]


async def test_without_work_runs_stay_queued_and_a_signal_ends_the_server_with_streams_open():
    with served("--no-work", "--authorize", "tests.hosts.server.shop:authorize") as server:
        async with client_for(server.url) as client:
            await client.post("/runs", json={"goal": "hi", "id": "t1"}, headers=bearer("north"))
            taken = callboard(".", "serve", "tests.hosts.server.shop:team", "--port", server.port)
            assert taken.returncode == 2 and "Cannot listen" in taken.stderr
            assert (await client.get("/runs/t1")).json()["status"] == "queued" and await shop.team().workers() == []
            async with client.stream("GET", "/changes"):
                server.send_signal(signal.SIGTERM)
                assert server.wait(20) == 0
        assert "Traceback" not in server.stderr.read()


def test_a_missing_extra_names_its_install_command():
    code = "import sys; sys.modules['fastapi'] = None; import callboard.server"
    assert "callboard[server]" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
