"""A refund desk. A front desk hands over to billing, which may ask the customer. A manager decides each refund.

    export CALLBOARD_MODEL=anthropic:NAME
    python examples/refund_desk.py t1 "My lamp arrived broken" --photo lamp.png
    callboard answer t1 r1 A-1                               # the customer says which order
    python examples/refund_desk.py t1
    callboard approve t1 r2 --arguments '{"amount": 25}'     # the manager edits the refund
    python examples/refund_desk.py t1

Each command may run in another process, days apart. All that the desk knows of a ticket is in the journal.
"""

import argparse
import asyncio
import re
import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path

from callboard import Agent, AgentTeam, Budget, Hook, MessageReceived, Policy, Replace, Rule, ToolContext, tool

ORDERS = {"A-1": 40.0, "A-2": 15.5}


@tool(effects="read")
def order_total(order: str) -> float:
    """What the customer paid for an order."""
    if order not in ORDERS:
        raise ValueError(f"There is no order {order}. Ask the customer.")
    return ORDERS[order]


@tool(effects="external", idempotent=True)
def refund(order: str, amount: float, context: ToolContext) -> str:
    """Refund an order, in full or in part."""
    if not 0 < amount <= ORDERS.get(order, 0):
        raise ValueError("A refund is above 0 and at most the order's total.")
    # This file stands for a payment provider, which drops a request whose key it has seen.
    with closing(sqlite3.connect("payments.db")) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, order_id TEXT, amount REAL)")
        db.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", (context.idempotency_key, order, amount))
    return f"Refunded {amount:.2f}."


class MaskCards(Hook):
    """A card number reaches neither the journal nor the model."""

    def on_event(self, event):
        if isinstance(event, MessageReceived):
            return Replace(re.sub(r"\b\d(?:[ -]?\d){12,18}\b", "[card number]", event.text))
        return None


front = Agent("front", instructions="Answer questions about the shop. Hand refunds to billing.", handoffs=["billing"])
billing = Agent(
    "billing",
    instructions=lambda task: f"Today is {date.today()}. Find out the order, and refund it if it is faulty.",
    tools=[order_total, refund],
    can_ask=True,
)
team = AgentTeam(
    [front, billing],
    name="refunds",
    policy=Policy(ask=[Rule(tool="refund")]),
    hooks=[MaskCards()],
    budget=Budget(turns=20),
)


async def main(ticket, text, photo):
    """Say something on a ticket, or just go on with it, and print the replies as they come."""
    async with team.start_chat(ticket, text, attachments=photo) if text else team.start(id=ticket) as run:
        async for event in run.events(after=run.resumed_at):
            if event.type == "text_delta":
                print(event.text, end="", flush=True)
        result = await run.result()
    for request in result.waiting:
        print(f"\n[{request.id} waits: {request.tool} {request.arguments}]", end="")
    print(f"\n[{result.status}]", result.error.message if result.error else "")
    return result.status in ("completed", "waiting")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("ticket")
    parser.add_argument("text", nargs="?")
    parser.add_argument("--photo", type=Path, action="append", default=[])
    raise SystemExit(not asyncio.run(main(**vars(parser.parse_args()))))
