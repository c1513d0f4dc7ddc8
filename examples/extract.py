"""Typed extraction from a folder of documents. One that fails does not stop the rest.

python examples/extract.py FOLDER --model anthropic:NAME

Run it again after a crash and it goes on where it was; with --retry it tries the failures again.
"""

import argparse
import asyncio
import datetime
import sys
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel, Field

from callboard import Agent, AgentTeam, Budget, Task
from callboard.toolkit import build_tools


class Invoice(BaseModel):
    number: str
    issued: datetime.date
    total: Decimal = Field(gt=0)


async def extract(folder, model, retry):
    clerk = Agent(
        "clerk",
        model,
        instructions="Read the invoice that you are given. If it is not an invoice, say so; invent nothing.",
        tools=build_tools(folder, ["read"]),
        output=Invoice,
        budget=Budget(turns=8),
    )
    names = sorted(path.name for path in folder.iterdir() if path.is_file())
    plan = [Task(id=name, title=f"Extract the invoice in {name}") for name in names]
    team = AgentTeam([clerk], journal=folder / ".callboard" / "journal.db")
    # The id follows from the files, so the same folder is the same run and a changed one is a new run.
    stamp = max((folder / name).stat().st_mtime_ns for name in names) if names else 0
    result = await team.run(tasks=plan, id=f"extract-{len(names)}-{stamp}", retry_failed=retry)
    for name, task in result.tasks.items():
        if task.status == "completed":
            print(name, task.output.model_dump_json())
        else:
            print(name, task.status, task.error.message if task.error else "", file=sys.stderr)
    return result.status == "completed"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", help="by default CALLBOARD_MODEL")
    parser.add_argument("--retry", action="store_true")
    raise SystemExit(not asyncio.run(extract(**vars(parser.parse_args()))))
