"""What recording a command for undo adds to it, in a repository of many files.

python benchmarks/undo_cost.py [FILES]
"""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from callboard import Policy, ToolContext
from callboard.guards.access import Access
from callboard.toolkit import build_tools

ROUNDS = 9
GOAL = 0.3


async def main(top, files):
    os.environ["XDG_STATE_HOME"] = str(top / "state")
    root = top / "project"
    for n in range(files):
        path = root / f"package{n // 1000}" / f"module{n // 20}" / f"file{n}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"value = {n}\n" * 40)
    subprocess.run(["git", "init", "-q"], cwd=root, check=True)
    time.sleep(1.1)  # Git reads a file again if it is no older than the index.
    [bash] = build_tools(root, ["bash"])

    async def timed(command, key, mode="assisted"):
        began, used = time.perf_counter(), sum(os.times()[:4])
        await bash.execute(
            {"command": command}, ToolContext(idempotency_key=key, access=Access((Policy(mode),), "bash"))
        )
        return time.perf_counter() - began, sum(os.times()[:4]) - used

    await timed("true", "")
    print(f"{files:,} files. The first command in the workspace: {(await timed('true', 'first'))[0]:.2f} s")
    worst = 0
    change = "echo x >> package0/module0/file0.py"
    for label, command, mode in (
        ("changes nothing", "true", "assisted"),
        ("changes a file", change, "assisted"),
        ("changes a file in auto mode", change, "auto"),
    ):
        rounds = [(*await timed(command, f"{label}{n}", mode), *await timed("true", "")) for n in range(ROUNDS)]
        recorded, cpu, bare, bare_cpu = map(statistics.median, zip(*rounds, strict=True))
        print(f"One that {label}: {recorded:.2f} s. Undo adds {recorded - bare:.2f} s, {cpu - bare_cpu:.2f} s of CPU")
        worst = max(worst, recorded - bare)
    return worst < GOAL


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(not asyncio.run(main(Path(name).resolve(), int(sys.argv[1]) if sys.argv[1:] else 50_000)))
