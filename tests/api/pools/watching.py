"""Seeing what other processes have done."""

import asyncio
import inspect
import json
from pathlib import Path

import pytest

APP = "tests.api.pools.app:team"
on_sqlite = pytest.mark.parametrize("journal", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("journal", ["postgres"], indirect=True)


async def until(look):
    async with asyncio.timeout(60):
        while not (found := await seen if inspect.isawaitable(seen := look()) else seen):
            await asyncio.sleep(0.02)
    return found


def ledger(item):
    """The process of each execution for this item."""
    lines = Path("ledger").read_text().splitlines() if Path("ledger").exists() else []
    return [int(line.split()[1]) for line in lines if line.split()[0] == item]


def answer(result, task_id):
    return json.loads(result.tasks[task_id].output)
