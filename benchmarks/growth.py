"""Whether cost grows faster than the job: boards of 1,000 and 10,000 tasks.

python benchmarks/growth.py
"""

import asyncio
import time

from callboard import Agent, AgentTeam, Task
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


async def main():
    print("| Board | µs a task, 1,000 | 10,000 | Ratio |\n|---|---|---|---|")
    for shape in SHAPES:
        small, large = min([await board(shape, 1000) for _ in range(3)]), await board(shape, 10_000)
        print(f"| {shape} | {small * 1e6:.0f} | {large * 1e6:.0f} | {large / small:.2f} |", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
