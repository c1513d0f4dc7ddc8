"""SIGKILL examples/close_books.py at random moments, and check that every invoice is posted exactly once.

    python -m benchmarks.kill_workflow [KILLS]

Each process is forked, so the time goes to the workflow and not to imports. A posting in doubt is decided as an
operator would, by looking at the ledger.
"""

import asyncio
import json
import multiprocessing
import os
import random
import runpy
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir
from pathlib import Path

from benchmarks import books_team

EXAMPLE = Path(__file__).parent.parent / "examples" / "close_books.py"


def posted():
    return Path("postings.txt").read_text().splitlines() if Path("postings.txt").exists() else []


async def drive(example):
    async with books_team.scripted(example["team"]) as team:
        result = await team.run(example["close_books"]("2026-11"), id="nov")
        while result.status != "completed":
            for request in result.waiting:
                if request.kind == "question":
                    await team.answer("nov", request.id, True)
                elif "{month} {number} {total}".format(**request.arguments) in posted():
                    await team.settle("nov", request.id)
                else:
                    await team.approve("nov", request.id)
            # A task that is killed three times in a row fails, since it may be what kills its process.
            assert result.error is None or "died" in result.error.message, result.error
            result = await team.resume("nov", retry_failed=result.error is not None)
        kinds = Counter([event.request.kind async for event in team.events("nov") if event.type == "request_opened"])
        Path("doubts").write_text(str(kinds["in_doubt"]))


def progress():
    return len(posted()), Path("report.md").exists()


def one_run(example, dice):
    """Returns how often it was killed."""
    for life in range(10_000):
        process = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(drive(example)))
        process.start()
        before = progress()
        # Some kills come at any moment, and the rest just after a posting, which is when one is in doubt.
        while life % 2 and progress() == before and process.is_alive():
            time.sleep(0.0002)
        process.join(dice.uniform(0, 0.002) if life % 2 else dice.uniform(0.02, 0.3))
        process.kill()
        process.join()
        if process.exitcode == 0:
            return life
        assert process.exitcode == -9, "the run failed"
    raise AssertionError("the run never ended")


def main(wanted=300, invoices=20):
    totals, dice = Counter(), random.Random(0)
    with tempfile.TemporaryDirectory() as top:
        expected = books_team.write_invoices(folder := Path(top, "invoices"), invoices)
        os.environ.update(INVOICES=str(folder), THINKING="0.01")
        while totals["kills"] < wanted:
            with chdir(tempfile.mkdtemp(dir=top)):
                kills = one_run(runpy.run_path(str(EXAMPLE)), dice)
                assert sorted(posted()) == expected, f"posted {posted()}"
                assert Path("report.md").read_text() == "Mended report."
                totals.update(runs=1, kills=kills, postings=invoices, in_doubt=int(Path("doubts").read_text()))
    return totals


if __name__ == "__main__":
    print(json.dumps(main(*map(int, sys.argv[1:]))))
