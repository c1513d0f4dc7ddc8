"""The team of examples/close_books.py with a scripted model, and a folder of invoices for it."""

import asyncio
import os
import re
from pathlib import Path

from openpyxl import Workbook

from callboard import ToolCall
from callboard.hosts.cli.demo.files import write_pdf
from callboard.testing import FunctionClient


def write_invoices(folder, count):
    """Returns the lines that posting them must give."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for n in range(1, count + 1):
        lines = [f"Invoice INV-{n}", f"Total due: {n}0.50 EUR"]
        if n % 2:
            write_pdf(Path(folder, f"{n}.pdf"), lines)
        else:
            book = Workbook()
            for line in lines:
                book.active.append([line])
            book.save(Path(folder, f"{n}.xlsx"))
    return sorted(f"2026-11 INV-{n} {n}0.50" for n in range(1, count + 1))


async def reply(messages):
    await asyncio.sleep(float(os.environ.get("THINKING", 0)))
    system, last = messages[0].text, messages[-1]
    if "Check a report" in system:
        return ToolCall(name="final_answer", arguments={"approved": "Mended" in last.text, "advice": "Be brief."})
    if "Write a short report" in system:
        return "Mended report." if "Be brief." in last.text else "First draft."
    if last.role != "tool" or last.is_error:
        return ToolCall(name="read", arguments={"path": re.search(r"\d+\.(pdf|xlsx)", messages[1].text)[0]})
    number, total = re.search(r"(INV-\d+).*?due: ([\d.]+)", last.text, re.DOTALL).groups()
    return ToolCall(name="final_answer", arguments={"number": number, "total": total})


def scripted(team):
    return team.replace(model=FunctionClient(reply))
