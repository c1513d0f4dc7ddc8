"""The team that wrote `format_1.sql.gz`. A released format's file is never written again; a new format gets its own.

python -m tests.adapters.journals.golden | gzip -n > tests/adapters/journals/format_N.sql.gz
"""

import asyncio
import re
import sqlite3
import tempfile
from pathlib import Path

from callboard import Agent, AgentTeam, Budget, Hook, Image, Policy, Rule, define_tool
from tests.scripts import call, ledger_tool, results, steps


def team(journal, ledger):
    def read_back(messages):
        return call("read_resource", uri=re.search(r'uri="(.+?)"', results(messages)[0])[1])

    big = define_tool(lambda: "line 0\n" + "." * 66_000, name="big", effects="read")
    picture = define_tool(lambda: Image(data=b"\x89PNG"), name="picture", effects="read")
    first = [call("big"), call("picture"), call("missing"), call("helper", task="Help")]
    second = [call("mail_topic", topic="news"), call("team_memory", key="colour", value="blue")]
    replies = [first, second, call("plan_submit", plan="Charge"), call("charge", item="late"), read_back]
    hand = Agent(
        "hand",
        steps(*replies, lambda messages: messages[-1].text[:6]),
        tools=[big, picture, ledger_tool(ledger), Agent("helper", steps(call("final_answer", answer=7)), output=int)],
        plan_approval="person",
        teamwork=["mail", "memory"],
    )
    delegate = [call("task_create", title="Work"), call("mail_send", to="hand", text="Hello"), call("task_wait")]
    lead = Agent("lead", steps(delegate, lambda messages: messages[-1].text))
    policy = Policy(allow=[Rule(tool="big")])
    return AgentTeam([lead, hand], journal=journal, hooks=[Hook()], policy=policy, work_dir=Path(journal).parent)


async def main(path):
    made = team(path, [])
    result = await made.run("Go", id="golden", metadata={"tenant": "north"}, budget=Budget(tokens=10**6, turns=None))
    await made.approve("golden", result.waiting[0].id, by="ops")
    await made.resume("golden")
    db = sqlite3.connect(path)
    db.execute("DELETE FROM workers")
    for name in ("application_id", "user_version"):
        print(f"PRAGMA {name} = {db.execute(f'PRAGMA {name}').fetchone()[0]};")
    print("\n".join(db.iterdump()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder, "journal.db")))
