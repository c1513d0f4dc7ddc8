"""The CPU that a streamed piece of text costs, beside Agno, in each wire format.

uv run --isolated --no-dev --with-requirements benchmarks/rivals/requirements.txt benchmarks/streams.py

It prints the table of docs/performance.md. A server in another process sends each reply at 50 chunks a second. Every
agent calls a tool twice and then answers, and a consumer reads all its text.
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from callboard import Agent, AgentTeam, ChatMessage, ToolCall, create_client, define_tool
from tests.standin import Reply, Request, streams

PIECE, CHUNKS, TURNS, PAUSE = "sample ", 150, 3, 0.02
RESULT = "a page of facts " * 64
WIRES = {"openai-chat": "chat", "openai": "responses", "anthropic": "messages"}


def frames(wire, turn):
    """One reply as HTTP chunks, each with whether it carries a piece of text."""
    calls = [ToolCall(id=f"c{turn}", name="look", arguments={"page": turn})] * (turn < TURNS - 1)
    request = Request(wire, {"stream_options": {"include_usage": True}}, {})
    for event in getattr(streams, wire)(Reply(PIECE * CHUNKS, calls), request):
        data = event if isinstance(event, str) else json.dumps(event)
        name = "" if wire == "chat" else f"event: {event['type']}\n"
        frame = f"{name}data: {data}\n\n".encode()
        yield b"%x\r\n%s\r\n" % (len(frame), frame), f'"{PIECE}"' in data


async def serve(wire):
    replies = [list(frames(wire, turn)) for turn in range(TURNS)]

    async def talk(reader, writer):
        while await reader.readline():
            headers = dict(
                line.lower().split(b":", 1) for line in (await reader.readuntil(b"\r\n\r\n")).split(b"\r\n")[:-2]
            )
            body = await reader.readexactly(int(headers[b"content-length"]))
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
            due = time.monotonic()
            for frame, has_text in replies[body.count(RESULT.encode())]:
                if has_text:
                    await asyncio.sleep((due := due + PAUSE) - time.monotonic())
                writer.write(frame)
            writer.write(b"0\r\n\r\n")

    server = await asyncio.start_server(talk, "127.0.0.1", 0, backlog=2048)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


async def look(page: int) -> str:
    """Read a page."""
    return RESULT


@asynccontextmanager
async def whole_team(provider, url):
    clerk = Agent(
        "clerk", create_client(f"{provider}:m", base_url=url, api_key="none"), tools=[define_tool(look, effects="read")]
    )

    async def run(hear):
        async with team.start("Read") as started:
            async for event in started.events():
                if event.type == "text_delta":
                    hear(event.text)

    with tempfile.TemporaryDirectory() as folder:
        async with AgentTeam([clerk], journal=Path(folder, "runs.db")) as team:
            yield run


@asynccontextmanager
async def client_alone(provider, url):
    async def run(hear):
        history = [ChatMessage.user("Read")]
        for _ in range(TURNS):
            reply, _ = await client.stream(history, (), lambda kind, text: hear(text))
            history += [reply, *(ChatMessage.tool(call.id, RESULT) for call in reply.tool_calls)]

    async with create_client(f"{provider}:m", base_url=url, api_key="none") as client:
        yield run


@asynccontextmanager
async def agno(provider, url):
    from agno.agent import Agent
    from agno.models.openai import OpenAIChat

    clerk = Agent(model=OpenAIChat(id="m", base_url=url, api_key="none"), tools=[look], telemetry=False)

    async def run(hear):
        async for event in clerk.arun("Read", stream=True):
            if event.event == "RunContent":
                hear(event.content or "")

    yield run


async def measure(subject, provider, url, agents):
    """Microseconds of CPU for a chunk, and the slowest agent's time as a multiple of what the server needs."""

    async def one(delay):
        await asyncio.sleep(delay)
        heard, began = [], time.perf_counter()
        await run(heard.append)
        assert "".join(heard) == PIECE * CHUNKS * TURNS
        return time.perf_counter() - began

    async with subject(provider, url) as run:
        await one(0)
        cpu = time.process_time()
        # The agents start over the length of one reply, since real ones do not take their turns in step.
        times = await asyncio.gather(*(one(CHUNKS * PAUSE * number / agents) for number in range(agents)))
        cpu = time.process_time() - cpu
    return cpu * 1e6 / (agents * CHUNKS * TURNS), max(times) / (CHUNKS * TURNS * PAUSE)


def sample(subject, provider, agents):
    command, env = [sys.executable, __file__], os.environ | {"AGNO_TELEMETRY": "false"}
    with subprocess.Popen([*command, "--serve", WIRES[provider]], stdout=subprocess.PIPE) as server:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
            return json.loads(
                subprocess.check_output([*command, "--measure", subject, provider, url, str(agents)], env=env)
            )
        finally:
            server.terminate()


def table(rounds):
    cases = [("agno", "openai-chat", 40)]
    cases += [
        (subject, name, n)
        for name in WIRES
        for subject, n in (("client_alone", 40), ("whole_team", 40), ("whole_team", 200))
    ]
    taken = [{case: sample(*case) for case in cases} for _ in range(rounds)]
    figures = {case: [*map(statistics.median, zip(*(each[case] for each in taken), strict=True))] for case in cases}
    theirs = figures[cases[0]][0]
    print("| | A chunk, 40 agents | Of Agno's | The client alone | A chunk, 200 agents | Their pace |")
    print("|---|---|---|---|---|---|")
    print(f"| Agno, Chat Completions | {theirs:.0f} µs | | | | |")
    for name in WIRES:
        ours, alone = figures["whole_team", name, 40][0], figures["client_alone", name, 40][0]
        many, pace = figures["whole_team", name, 200]
        print(f"| `{name}:` | {ours:.0f} µs | {ours / theirs:.2f} | {alone:.0f} µs | {many:.0f} µs | {pace:.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--serve", choices=WIRES.values(), help=argparse.SUPPRESS)
    parser.add_argument("--measure", nargs=4, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.serve:
        asyncio.run(serve(given.serve))
    elif given.measure:
        subject, provider, url, agents = given.measure
        print(json.dumps(asyncio.run(measure(globals()[subject], provider, url, int(agents)))))
    else:
        table(given.rounds)
