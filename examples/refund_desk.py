"""A refund desk that streams to many customers at once. Each refund waits for a manager.

    CALLBOARD_MODEL=anthropic:NAME uvicorn examples.refund_desk:app
    curl -N localhost:8000/tickets/t1 --json '{"order": "A-1", "text": "It arrived broken"}'

The manager works from another process, and the customer's stream goes on when they decide:

    callboard runs --status waiting
    callboard approve t1 r1

Put your own authentication in front of this: it trusts the ticket and the order that it is sent.
"""

import asyncio
import sqlite3
from contextlib import asynccontextmanager, closing

from fastapi import FastAPI, HTTPException
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from callboard import Agent, AgentTeam, Budget, CallboardError, RunBusy, ToolContext, tool

PRICES = {"A-1": 40.0, "A-2": 15.5}


@tool(effects="read")
def order_total(context: ToolContext) -> float:
    """What the customer paid."""
    return PRICES[context.metadata["order"]]


@tool(effects="external", idempotent=True)
def refund(amount: float, context: ToolContext) -> str:
    """Refund the customer."""
    order = context.metadata["order"]  # From the server, so no customer can talk the model into another's.
    if not 0 < amount <= PRICES[order]:
        raise ValueError(f"A refund is above 0 and at most {PRICES[order]}.")
    with closing(sqlite3.connect("refunds.db")) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, order_id TEXT, amount REAL)")
        db.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", (context.idempotency_key, order, amount))
    return f"Refunded {amount:.2f}."


clerk = Agent("clerk", instructions="Help with the order. Refund it if it is faulty.", tools=[order_total, refund])
team = AgentTeam([clerk], name="refunds", journal=".callboard/journal.db", budget=Budget(turns=20))


async def carry_on():
    """Take up the tickets that a manager has decided, or that a crash or a restart left unfinished."""
    while True:
        for ticket in await team.runs(status="queued"):
            try:
                await team.start(id=ticket.id)
            except RunBusy:
                continue  # Another server has just taken it.
        await asyncio.sleep(0.5)


@asynccontextmanager
async def lifespan(app):
    async with team:
        sweeper = asyncio.create_task(carry_on())
        yield
        sweeper.cancel()


app = FastAPI(lifespan=lifespan)


class Ticket(BaseModel):
    order: str
    text: str = Field(max_length=4000)


@app.post("/tickets/{ticket_id}")
async def open_ticket(ticket_id: str, ticket: Ticket):
    """Sending the same ticket again reattaches to it; hanging up cancels nothing."""
    if ticket.order not in PRICES:
        raise HTTPException(404, "There is no such order.")
    try:
        run = await team.start(ticket.text, id=ticket_id, metadata={"order": ticket.order})
    except CallboardError as error:
        raise HTTPException(409, str(error)) from None
    return StreamingResponse(stream(run), media_type="text/plain")


async def stream(run):
    after, streamed = 0, False
    while True:
        async for event in run.events(after):
            after = event.seq
            if event.type == "text_delta":
                streamed = True
                yield event.text
            elif event.type == "model_replied":
                yield "\n" if streamed else event.message.text and f"{event.message.text}\n"
                streamed = False
        if (result := await run.result()).status != "waiting":
            yield f"[{result.status}]\n"
            return
        yield "[waiting for a manager]\n"
        async for event in team.watch({result.id: after}, only=[result.id]):
            if event.type in ("request_decided", "run_stopped"):
                break
        run = await team.start(id=result.id)
