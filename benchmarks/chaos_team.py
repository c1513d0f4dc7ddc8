"""The team that the chaos script kills, and the ledger outside the journal that tells what it really did."""

import asyncio
import os
import random
from collections import Counter, defaultdict
from pathlib import Path

from callboard import Agent, AgentTeam, ToolContext, tool, workflow
from callboard.core.conversation.state import Conversation
from callboard.testing import FunctionClient
from tests.scripts import FULL, assert_valid, call

SIGNAL = "the books are closed"
EFFECTS = {
    "clerk": [("charge", "c1"), ("upsert", "u1"), ("post", "p1"), ("charge", "c2")],
    "courier": [("post", "p2"), ("charge", "c3")],
    "auditor": [("upsert", "u2"), ("charge", "c4"), ("post", "p3")],
}


def entries(run_id):
    path = Path(os.environ["CHAOS_LEDGER"], run_id)
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


def happened(run_id, item):
    return any(entry[0] == item for entry in entries(run_id))


async def dawdle():
    await asyncio.sleep(random.uniform(0, float(os.environ["CHAOS_PACE"])))


async def act(item, context):
    await dawdle()
    with Path(os.environ["CHAOS_LEDGER"], context.run_id).open("a") as ledger:
        ledger.write(f"{item} {context.idempotency_key}\n")
    await dawdle()
    return f"done {item}"


@tool(effects="external")
async def charge(item: str, context: ToolContext) -> str:
    """Unsafe to repeat."""
    return await act(item, context)


@tool(effects="external", idempotent=True)
async def upsert(item: str, context: ToolContext) -> str:
    """Safe to repeat under one key."""
    return await act(item, context)


async def find_post(item: str, context: ToolContext):
    return f"done {item}" if happened(context.run_id, item) else None


@tool(effects="external", reconcile=find_post)
async def post(item: str, context: ToolContext) -> str:
    """Unsafe to repeat, but it can be looked up."""
    return await act(item, context)


@tool(effects="read")
async def books(context: ToolContext) -> str:
    """What the ledger holds."""
    return " ".join(item for item, _ in entries(context.run_id))


def model(name, before=(), after=()):
    script = [*before, *(call(tool, item=item) for tool, item in EFFECTS.get(name, ())), *after]

    async def reply(messages):
        assert_valid(messages)
        await dawdle()
        if name == "auditor" and not any(SIGNAL in message.text for message in messages):
            return call("mail_wait")
        calls = {each.id: each for message in messages for each in message.tool_calls}
        results = [(calls[message.call_id], message) for message in messages if message.role == "tool"]
        # Only a task that failed with `worker_lost` leaves a call without its answer, or needs a second courier.
        unsure = "again" in messages[1].text
        done, listed = [], []
        for made, result in results:
            unsure = result.is_error or (unsure and made.name != "books")
            listed = result.text.split() if made.name == "books" else listed
            done += [] if result.is_error else [(made.name, made.arguments.get("item") or made.arguments.get("id"))]
        if unsure:
            return call("books")
        for step in script:
            item = step.arguments.get("item") or step.arguments.get("id")
            if (step.name, item) not in done and item not in listed:
                again = step.name == "courier" and any(made.name == "courier" for made, _ in results)
                return call("courier", task="Deliver again") if again else step
        return f"{name} is done"

    return FunctionClient(reply)


@workflow
async def closing(flow):
    """The same effects, but the auditor's are steps."""

    async def make(flow, effect):
        await flow.sleep(0.001)
        return await flow.call(effect[0], item=effect[1])

    await flow.gather(lambda flow: flow.ask("clerk", "clerk"), lambda flow: flow.map(make, EFFECTS["auditor"], key=str))


def goal_of(run_id):
    """Every other run is a workflow."""
    return closing() if run_id[-1] in "13579" else "Close the books"


def team(journal=None):
    tools = [charge, upsert, post, books]
    courier = Agent("courier", model("courier"), tools=tools)
    plan = [call("task_create", id=name, title=name, assignee=name) for name in ("auditor", "clerk")]
    errands = [call("courier", task="Deliver")], [call("mail_send", to="auditor", text=SIGNAL)]
    agents = [
        Agent("lead", model("lead", plan, [call("task_wait")]), tools=[books]),
        Agent("clerk", model("clerk", *errands), tools=[*tools, courier], teamwork=["mail"]),
        Agent("auditor", model("auditor"), tools=tools),
    ]
    return AgentTeam(agents, name="chaos", journal=journal, policy=FULL, workflows=[closing])


async def decide(team, request):
    """As a person would who looks at the ledger."""
    item = request.arguments["item"]
    if happened(request.run_id, item):
        await team.settle(request.run_id, request.id, f"done {item}")
    else:
        await team.approve(request.run_id, request.id)


def assigned(result):
    """A subagent's failure is a result for its parent, which sends another."""
    return [task for task in result.tasks.values() if task.kind != "subagent"]


def lost_its_workers(result):
    return any(task.error and task.error.code == "worker_lost" for task in assigned(result))


async def intents(team, run_id):
    """The item of each call that the run has begun. A call without one has None."""
    return [event.arguments.get("item") async for event in team.events(run_id) if event.type == "tool_call_started"]


async def audit_cancelled(team, cancelled, deleted):
    """`cancelled` has each run's intents as they were when `cancel` returned. Only those may have taken effect."""
    wrong = Counter(dict.fromkeys(["begun after a cancel", "back after a delete"], 0))
    listed = {summary.id for summary in await team.summaries()}
    for run_id, begun in cancelled.items():
        effects = Counter(item for item, _ in entries(run_id))
        wrong["begun after a cancel"] += (effects - Counter(begun)).total()
        wrong["repeated"] += sum(times > 1 for item, times in effects.items() if not item.startswith("u"))
        if run_id in deleted:
            wrong["back after a delete"] += run_id in listed
        else:
            wrong["begun after a cancel"] += await intents(team, run_id) != begun
    return wrong


async def audit(team, run_ids):
    """What happened, and what went wrong."""
    seen = Counter(runs=len(run_ids))
    wrong = Counter(dict.fromkeys(["repeated", "lost", "invalid histories", "gaps", "unfinished runs"], 0))
    for run_id in run_ids:
        result, events = await team.get(run_id), [event async for event in team.events(run_id)]
        wrong["unfinished runs"] += {result.status, *(task.status for task in assigned(result))} != {"completed"}
        wrong["gaps"] += [event.seq for event in events] != list(range(1, result.seq + 1))
        for name, item in (effect for effects in EFFECTS.values() for effect in effects):
            keys = [key for made, key in entries(run_id) if made == item]
            times = len(set(keys) if name == "upsert" else keys)
            wrong.update({"repeated": times > 1, "lost": times < 1})
            seen.update({"effects": times, "idempotent reruns": len(keys) - times})
        seen["workflows"] += (is_workflow := events[0].workflow is not None)
        mails = sum(event.type == "mail_sent" for event in events)
        wrong.update({"repeated": mails > 1, "lost": mails < 1 or len(assigned(result)) < 3 - is_workflow})
        conversations = defaultdict(Conversation)
        for event in events:
            seen["events"] += 1
            if event.task_id and event.type != "task_created" and event.agent != "closing":
                conversations[event.task_id].fold(event)
            if event.type == "task_released" and event.reason == "lost":
                seen[f"tasks taken from the {'silent' if event.maybe_running else 'dead'}"] += 1
            elif event.type == "request_decided":
                seen[f"in doubt, {'settled' if event.decision.verdict == 'settle' else 'run again'}"] += 1
            elif event.type == "task_failed":
                seen[f"tasks failed with {event.error.code}"] += 1
                wrong["unfinished runs"] += event.error.code not in ("worker_lost", "step_failed")
        for conversation in conversations.values():
            try:
                assert_valid(conversation.messages)
            except AssertionError:
                wrong["invalid histories"] += 1
    return seen, wrong
