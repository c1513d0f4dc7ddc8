"""Whether cost grows faster than the job: boards of 1,000 and 10,000 tasks, and resumes of long runs.

python benchmarks/growth.py
"""

import asyncio
import tempfile
import time
from pathlib import Path

from callboard import Agent, AgentTeam, Budget, Task, ToolCall, tool
from callboard.testing import FunctionClient

SHAPES = {
    "independent": lambda n, size: [],
    "one chain": lambda n, size: [n - 1] if n else [],
    "a tree": lambda n, size: [(n - 1) // 2] if n else [],
    "all into the last": lambda n, size: range(n) if n == size - 1 else [],
}


async def board(shape, size):
    """CPU seconds for each task."""
    plan = [
        Task(id=f"t{n}", title="Work", priority=n % 7, depends_on=[f"t{m}" for m in SHAPES[shape](n, size)])
        for n in range(size)
    ]
    team = AgentTeam([Agent("a"), Agent("b")], model=FunctionClient(lambda messages: "done"))
    start = time.process_time()
    assert (await team.run(tasks=plan)).status == "completed"
    return (time.process_time() - start) / size


@tool(effects="read")
async def step(n: int) -> int:
    return n


async def resume(events, folder):
    """CPU seconds to take up a run of this many events from SQLite and give it one more turn."""
    model = FunctionClient(lambda messages: ToolCall(name="step", arguments={"n": len(messages)}))
    team = AgentTeam([Agent("a", model, tools=[step])], journal=Path(folder, f"{events}.db"))
    turns = events // 4
    assert (await team.run("Count", id="r", budget=Budget(turns=turns))).seq >= events
    samples = []
    for more in (1, 2, 3):
        start = time.process_time()
        assert (await team.resume("r", budget=Budget(turns=turns + more))).usage.turns == turns + more
        samples.append(time.process_time() - start)
    return min(samples)


async def main():
    print("| Board | µs a task, 1,000 | 10,000 | Ratio |\n|---|---|---|---|")
    for shape in SHAPES:
        small, large = min([await board(shape, 1000) for _ in range(3)]), await board(shape, 10_000)
        print(f"| {shape} | {small * 1e6:.0f} | {large * 1e6:.0f} | {large / small:.2f} |", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        small, large = await resume(10_000, folder), await resume(100_000, folder)
    print(f"\nResume: {small:.2f} s for 10,000 events, {large:.2f} s for 100,000; ratio {large / small:.1f}")


if __name__ == "__main__":
    asyncio.run(main())
