"""Many open event streams on one `callboard serve` process, which also does the work: its memory and their delay.

usage: python benchmarks/server_streams.py [--streams 500] [--journal URL]

A workflow waits for signals, and each signal makes a few events. "Event delay" is from an event's commit to its arrival
at a client. "Signal to stop" is from sending a signal until a client has seen the run take it and wait again.
"""

import argparse
import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median, quantiles

import httpx2
import psutil

from callboard import AgentTeam, Flow, workflow

TOKEN = "benchmark"
STALLED = 50


@workflow
async def listen(flow: Flow) -> None:
    while True:
        await flow.receive("tick")


def team():
    return AgentTeam(name="streams", workflows=[listen])


def request_for(run_id):
    head = f"GET /runs/{run_id}/events?follow=true HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n\r\n"
    return head.encode()


class Reader:
    """A bare socket, so that the client's own work stays out of the figures."""

    def __init__(self, port, run_id):
        self.run_id, self.delays, self.stops = run_id, [], asyncio.Queue()
        self.task = asyncio.create_task(self._read(port))

    async def _read(self, port):
        reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=2**20)
        writer.write(request_for(self.run_id))
        seq = 0
        try:
            async for line in reader:
                if line.startswith(b"data: "):
                    event = json.loads(line[6:])
                    assert event["seq"] == (seq := seq + 1), "an event was missed or repeated"
                    self.delays.append(time.time() - event["time"])
                    if event["type"] == "run_stopped":
                        self.stops.put_nowait(time.time())
        finally:
            writer.close()


async def start(client, run_ids):
    async def one(run_id):
        (await client.post("/runs", json={"workflow": "listen", "id": run_id})).raise_for_status()
        await client.get(f"/runs/{run_id}/events")

    for first in range(0, len(run_ids), 20):
        await asyncio.gather(*map(one, run_ids[first : first + 20]))


async def connect(port, run_ids):
    readers = [Reader(port, run_id) for run_id in run_ids]
    for reader in readers:
        await reader.stops.get()
    return readers


async def measure(name, client, server, readers, run_ids, pace):
    async def signal(run_id, at):
        await asyncio.sleep(at)
        sent = time.time()
        (await client.post(f"/runs/{run_id}/signals/tick", json={})).raise_for_status()
        return [await reader.stops.get() - sent for reader in readers if reader.run_id == run_id]

    for reader in readers:
        reader.delays.clear()
    if pace:
        waits = await asyncio.gather(*(signal(run_id, place * pace) for place, run_id in enumerate(run_ids)))
    else:
        waits = [await signal(run_id, 0.2) for run_id in run_ids]
    figures = [[each for reader in readers for each in reader.delays], [each for some in waits for each in some]]
    spread = [f"{median(each) * 1000:.0f} / {quantiles(each, n=100)[98] * 1000:.0f} ms" for each in figures]
    print(f"| {name} | {server.memory_info().rss / 2**20:.0f} MB | {' | '.join(spread)} |", flush=True)


async def main(port, server, count):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    async with httpx2.AsyncClient(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=120) as client:
        prefix = os.urandom(3).hex()
        run_ids, shared, large = [f"{prefix}-{n}" for n in range(count)], f"{prefix}-shared", f"{prefix}-large"
        await start(client, [*run_ids, shared, large])
        # 12 MB of events, which is more than the buffers of a socket take.
        for _ in range(10):
            tick = partial(client.post, f"/runs/{large}/signals/tick", json={"value": "x" * 60_000})
            await asyncio.gather(*(tick() for _ in range(10)))
        await client.get(f"/runs/{large}/events")
        print("| Streams | Memory | Event delay, median / 99% | Signal to stop, median / 99% |\n|---|---|---|---|")

        [one] = await connect(port, run_ids[:1])
        await measure("1", client, server, [one], run_ids[:1] * 20, 0)
        readers = [one, *await connect(port, run_ids[1:])]
        await asyncio.sleep(5)
        before = sum(server.cpu_times()[:2])
        await asyncio.sleep(5)
        idle = (sum(server.cpu_times()[:2]) - before) / 5
        await measure(
            f"{count}, each on its own run; 20 signals a second", client, server, readers, run_ids[:200], 0.05
        )

        stalled = [socket.create_connection(("127.0.0.1", port)) for _ in range(STALLED)]
        for each in stalled:
            each.sendall(request_for(large))
        await asyncio.sleep(5)
        name = f"The same, and {STALLED} more that read nothing of a 12 MB run"
        await measure(name, client, server, readers, run_ids[-200:], 0.05)
        assert f"callboard_open_streams {count + STALLED}.0" in (await client.get("/metrics")).text
        for each in stalled:
            each.close()
        for reader in readers:
            reader.task.cancel()
        await asyncio.sleep(1)

        readers = await connect(port, [shared] * count)
        await measure(f"{count}, all on one run", client, server, readers, [shared] * 10, 0)
        print(f"\nWith {count} streams open and nothing happening, the server used {idle:.1%} of a core.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--streams", type=int, default=500)
    parser.add_argument("--journal", default="streams.db")
    given = parser.parse_args()
    command = [sys.executable, "-m", "callboard", "serve", "server_streams:team", "--port", "0"]
    env = os.environ | {"CALLBOARD_TOKEN": TOKEN, "PYTHONPATH": str(Path(__file__).resolve().parent)}
    with tempfile.TemporaryDirectory() as folder, open(Path(folder, "log"), "w+") as log:
        child = subprocess.Popen([*command, "--journal", given.journal], cwd=folder, env=env, stderr=log)
        try:
            while not (found := re.search(r"127\.0\.0\.1:(\d+)/", text := Path(log.name).read_text())):
                if child.poll() is not None:
                    sys.exit(text)
                time.sleep(0.1)
            asyncio.run(main(int(found[1]), psutil.Process(child.pid), given.streams))
        finally:
            child.kill()
            child.wait()
