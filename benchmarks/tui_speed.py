"""How quickly the full-screen view answers keys, on a real run of 200 agents and over 100,000 events in SQLite.

python benchmarks/tui_speed.py
"""

import asyncio
import statistics
import tempfile
import time
from itertools import cycle
from pathlib import Path

from textual.events import Key

from callboard import Agent, AgentPool, AgentTeam, Task, ToolCall, tool
from callboard.hosts.tui.app import WatchApp
from callboard.testing import FunctionClient

AGENTS, TURNS = 200, 125


@tool(effects="read")
async def look(page: int) -> str:
    return f"Page {page}\n" * 8


def model(messages):
    return ToolCall(name="look", arguments={"page": len(messages)}) if len(messages) < 2 * TURNS else "Done."


class Timed(WatchApp):
    """Notes the first frame that is drawn after a list's cursor has moved."""

    moved = False
    drawn = asyncio.Event()

    def on_rows_moved(self):
        self.moved = True

    def post_display_hook(self):
        if self.moved:
            self.moved = False
            self.drawn.set()


async def press(app, key):
    """Milliseconds by the clock and of the processor, from a key to its frame. Each brings up another transcript."""
    await asyncio.sleep(0.02)
    app.drawn.clear()
    clock, processor = time.perf_counter(), time.process_time()
    app.post_message(Key(key, None))
    await app.drawn.wait()
    return 1000 * (time.perf_counter() - clock), 1000 * (time.process_time() - processor)


def report(what, samples):
    for name, times in zip(("clock", "processor"), zip(*samples, strict=True), strict=True):
        print(f"{what}, {name}: median {statistics.median(times):.0f} ms, worst {max(times):.0f} ms of {len(times)}")


async def main(journal):
    agents = [Agent(f"agent{n}", FunctionClient(model), tools=[look], teamwork=[]) for n in range(AGENTS)]
    team = AgentTeam(agents, journal=journal, concurrency=AGENTS)
    result = await team.run(tasks=[Task(title=f"Read book {n}") for n in range(AGENTS)], id="big")
    print(f"{AGENTS} agents, {result.seq:,} events")
    keys = cycle(["down"] * 40 + ["pagedown", "end", "up", "home"])
    clock, processor = time.perf_counter(), time.process_time()
    async with AgentPool(journal) as pool, (app := Timed(pool, "big")).run_test(size=(160, 50)):
        loading = []
        while app.scene.board.seq < result.seq:
            loading.append(await press(app, next(keys)))
        print(f"loaded in {time.perf_counter() - clock:.1f} s ({time.process_time() - processor:.1f} s of processor)")
        report("a key while loading", loading)
        report("a key after", [await press(app, next(keys)) for _ in range(60)])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder, "runs.db")))
