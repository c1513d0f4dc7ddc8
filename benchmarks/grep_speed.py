"""Time `search` and `find` against bare ripgrep on a generated tree.

python benchmarks/grep_speed.py [FILES]
"""

import asyncio
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from callboard.toolkit import BoundedWorkspace

ROUNDS = 9


def grow(root, files):
    pick = random.Random(0)
    lines = [f"value_{pick.getrandbits(32):x} = compute({n}, limit={n * 7})\n" for n in range(2000)]
    for n in range(files):
        path = root / f"package{n % 20}" / f"module{n % 1000}" / f"{'rare' if n % 500 == 0 else 'file'}{n}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(pick.choices(lines, k=40)) + "needle = 1\n" * (n % 500 == 0))


async def main(root):
    workspace = BoundedWorkspace(root)
    cases = {
        "grep, no match": (["haystack"], lambda: workspace.search("haystack")),
        "grep, 1 file in 500": (["needle"], lambda: workspace.search("needle")),
        "grep for an accented word": (["größe"], lambda: workspace.search("größe")),
        "grep with a glob": (["-g", "*.py", r"need\w+"], lambda: workspace.search(r"need\w+", glob="*.py")),
        "find": (["--files", "-g", "rare*.py"], lambda: workspace.find("rare*.py")),
        "find by folder": (["--files", "-g", "**/module7/*"], lambda: workspace.find("**/module7/*")),
    }
    for name, (arguments, ours) in cases.items():
        bare, tool = [], []
        for _ in range(ROUNDS):
            start = time.perf_counter()
            output = subprocess.run(["rg", *arguments, "."], cwd=root, capture_output=True).stdout
            middle = time.perf_counter()
            found = await ours()
            tool.append(time.perf_counter() - middle)
            bare.append(middle - start)
        assert len(found.paths if "find" in name else found.matches) == len(output.splitlines())
        bare, tool = statistics.median(bare), statistics.median(tool)
        print(f"{name}: rg {bare * 1000:.0f} ms, Callboard {tool * 1000:.0f} ms, {tool / bare:.2f} times")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        grow(Path(folder), int(sys.argv[1]) if len(sys.argv) > 1 else 50_000)
        asyncio.run(main(folder))
