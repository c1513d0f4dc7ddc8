"""No framework: a bare loop that commits each reply, each call's start and each result to SQLite."""

import json
import sqlite3
from contextlib import asynccontextmanager, closing


@asynccontextmanager
async def agent(script, journal):
    add = script.tool()
    with closing(sqlite3.connect(journal, isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; CREATE TABLE log (run, entry)")

        async def run(name):
            def record(**entry):
                db.execute("INSERT INTO log VALUES (?, ?)", (name, json.dumps(entry)))

            newest = None
            while step := await script.model(newest):
                record(call=step.id, arguments=step.args)
                record(started=step.id)
                record(finished=step.id, result=(newest := await add(**step.args)))
            record(answer="done")
            return "done"

        yield run
