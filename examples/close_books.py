"""A workflow over a folder of invoices: extract each, post it, write a report, and wait for a person.

    export CALLBOARD_MODEL=anthropic:NAME INVOICES=path/to/folder
    callboard run examples.close_books:team --workflow close_books --input '{"month": "2026-11"}' --id nov
    callboard answer nov r1 yes
    callboard resume examples.close_books:team nov

Kill it at any moment and resume it. No invoice is posted twice: a posting that was cut off waits for your decision.
If an invoice fails, the others are still posted, and `callboard resume ... --retry-failed` tries that one again.
"""

import os
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel, Field

from callboard import Agent, AgentTeam, Budget, Flow, Policy, Rule, tool, workflow
from callboard.toolkit import build_tools

FOLDER = Path(os.environ.get("INVOICES", "."))


class Invoice(BaseModel):
    number: str
    total: Decimal = Field(gt=0)


class Review(BaseModel):
    approved: bool
    advice: str = ""


@tool(effects="read")
def list_invoices() -> list[str]:
    return sorted(path.name for path in FOLDER.iterdir() if path.suffix.lower() in (".pdf", ".xlsx", ".ods"))


@tool(effects="external")
def post(month: str, number: str, total: Decimal) -> None:
    """The file stands for an accounting system that would take the same invoice twice."""
    with open("postings.txt", "a") as ledger:
        print(month, number, total, file=ledger)


@tool(effects="external", idempotent=True)
def publish(report: str) -> None:
    Path("report.md").write_text(report)


extractor = Agent(
    "extractor",
    instructions="Read the invoice that you are given. Invent nothing.",
    tools=build_tools(FOLDER, ["read"]),
    output=Invoice,
    budget=Budget(turns=8),
)
writer = Agent("writer", instructions="Write a short report for the owner of the firm.")
critic = Agent("critic", instructions="Check a report against its facts.", output=Review)


@workflow
async def close_books(flow: Flow, month: str) -> Decimal:
    async def book(flow: Flow, name: str) -> Invoice:
        invoice = await flow.ask(extractor, f"Extract the invoice in {name}")
        await flow.call(post, month=month, number=invoice.number, total=invoice.total)
        return invoice

    names = await flow.call(list_invoices)
    invoices = await flow.map(book, names, key=str, concurrency=4)
    total = sum((invoice.total for invoice in invoices), Decimal())
    lines = [f"{invoice.number}: {invoice.total}" for invoice in invoices]
    facts = "\n".join([f"The invoices of {month}:", *lines, f"Posted in all: {total}"])

    report = await flow.ask(writer, facts)
    for _ in range(2):
        review = await flow.ask(critic, f"{facts}\n\nThe report:\n{report}")
        if review.approved:
            break
        report = await flow.ask(writer, f"{facts}\n\nYour draft:\n{report}\n\nMend it: {review.advice}")

    if await flow.question(f"Publish this report?\n\n{report}", answer=bool):
        await flow.call(publish, report=report)
    return total


team = AgentTeam(
    [extractor, writer, critic],
    name="books",
    workflows=[close_books],
    policy=Policy(allow=[Rule(tool="post"), Rule(tool="publish")]),
)
