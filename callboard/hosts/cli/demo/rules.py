"""The demo's stand-in for a model: a few rules that decide from the conversation alone. It is not an LLM."""

import json
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal

from callboard import ChatMessage, ToolCall

Messages = Sequence[ChatMessage]
Reply = str | ToolCall | list[ToolCall]
AMOUNT = r"-?\d(?:[\d.,' \u00a0\u202f]*\d)?"


def lead(messages: Messages) -> Reply:
    if done := _results(messages, "task_wait"):
        return done[-1].rpartition("completed:\n")[2]
    return [
        _call("task_create", id="invoices", assignee="reader", title="List the totals of the PDFs in invoices/"),
        _call("task_create", id="ledger", assignee="bookkeeper", title="List the amounts in ledger.xlsx"),
        _call(
            "task_create",
            id="report",
            assignee="auditor",
            title="Write the mismatches to report.md",
            depends_on=["invoices", "ledger"],
        ),
        _call("task_wait", ids=["invoices", "ledger", "report"]),
    ]


def reader(messages: Messages) -> Reply:
    if not (listing := _results(messages, "ls")):
        return _call("ls", path="invoices")
    names = [name for name in listing[0].splitlines() if name.lower().endswith(".pdf")]
    pages = _results(messages, "read")
    if len(pages) < len(names):
        return _call("read", path=f"invoices/{names[len(pages)].removeprefix('invoices/')}")
    rows = []
    for name, page in zip(names, pages, strict=True):
        number = re.search(r"invoice\W+(?:(?:no|number)\W+)?([\w-]*\d[\w-]*)", page, re.IGNORECASE)
        totals = re.findall(rf"\btotal\D{{0,20}}?({AMOUNT})", page, re.IGNORECASE)
        rows.append([number[1], totals[-1]] if number and totals else [name, "no invoice number and total"])
    return json.dumps(rows)


def bookkeeper(messages: Messages) -> Reply:
    pages = _results(messages, "read")
    if not pages or (more := re.search(r"start=\"?([\w:]+)", pages[-1][-300:])):
        return _call("read", path="ledger.xlsx", **({"start": more[1]} if pages and more else {}))
    rows, columns = [], None
    for line in "\n".join(pages).splitlines():
        cells = [cell.strip() for cell in line.split("|")]
        heads = [cell.lower() for cell in cells]
        if "invoice" in heads and "amount" in heads:
            columns = heads.index("invoice"), heads.index("amount")
        elif columns and len(cells) > columns[0] and cells[columns[0]]:
            rows.append([cells[columns[0]], "".join(cells[columns[1] : columns[1] + 1])])
    return json.dumps(rows if columns else [["ledger.xlsx", "no Invoice and Amount columns"]])


def auditor(messages: Messages) -> Reply:
    invoices, ledger = (json.loads(rows) for rows in re.findall(r"^\[.*\]$", messages[1].text, re.MULTILINE))
    findings = list(_compare(invoices, ledger))
    report = (
        f"# Invoice check\n\nInvoices: {len(invoices)}. Ledger entries: {len(ledger)}. Mismatches: {len(findings)}.\n\n"
    )
    report += "".join(f"- {finding}\n" for finding in findings)
    if not _results(messages, "write"):
        return _call("write", path="report.md", content=report)
    return f"report.md could not be written: {messages[-1].text}" if messages[-1].is_error else report.strip()


def _compare(invoices: list[list[str]], ledger: list[list[str]]) -> Iterator[str]:
    sides: dict[str, tuple[list[Decimal], list[Decimal]]] = {}
    unclear = set()
    for side, rows in enumerate((invoices, ledger)):
        for number, text in rows:
            if (amount := _amount(text)) is None:
                unclear.add(number.upper())
                yield f"{number}: cannot be checked ({text or 'no amount'})"
            else:
                sides.setdefault(number.upper(), ([], []))[side].append(amount)
    for number, (billed, booked) in sorted(sides.items()):
        on_invoice, in_ledger = (" and ".join(f"{amount:,.2f}" for amount in side) for side in (billed, booked))
        if number in unclear or billed == booked:
            continue
        if not booked:
            yield f"{number}: {on_invoice} is missing from the ledger"
        elif not billed:
            yield f"{number}: the ledger has {in_ledger}, but there is no invoice"
        else:
            yield f"{number}: the invoice says {on_invoice}, the ledger {in_ledger}"


def _amount(text: str) -> Decimal | None:
    """With a decimal point or comma. None if there is no number, or one like 1.234 that reads two ways."""
    found = re.fullmatch(rf"[^\d-]{{0,4}}({AMOUNT})\D{{0,4}}", text)
    if not found or re.fullmatch(r"-?\d{1,3}[.,]\d{3}", found[1]):
        return None
    whole, cents = (re.split(r"[.,](?=\d{1,2}$|\d{4,}$)", found[1]) + ["0"])[:2]  # noqa: RUF005
    return round(Decimal(re.sub(r"[^\d-]", "", whole) + "." + cents), 2)


def _call(name: str, **arguments: object) -> ToolCall:
    return ToolCall(name=name, arguments=arguments)


def _results(messages: Messages, tool: str) -> list[str]:
    ids = {call.id for message in messages for call in message.tool_calls if call.name == tool}
    return [message.text for message in messages if message.call_id in ids]
