"""Runs and undo reports as text."""

import time
from collections import Counter
from collections.abc import Sequence

from rich.cells import cell_len
from rich.text import Text

from callboard.cli.lines import age, call_text
from callboard.cli.terminal import diff_text, one_line, safe, show, stdout
from callboard.messages.results import RunResult
from callboard.undo import UndoReport

COLOURS = {"completed": "green", "failed": "red", "waiting": "magenta", "running": "cyan", "cancelled": "yellow"}


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[Text]:
    """Columns that line up and are never cut, so that ids can be copied. A status gets its colour."""
    cells = [[one_line(cell, 200) for cell in row] for row in (header, *rows)]
    widths = [max(cell_len(row[column]) for row in cells) for column in range(len(header))]
    lines = []
    for number, row in enumerate(cells):
        line = Text(style="" if number else "bold")
        for cell, width in zip(row, widths, strict=True):
            line.append(cell + " " * (width - cell_len(cell) + 2), COLOURS.get(cell, ""))
        line.rstrip()
        lines.append(line)
    return lines


def show_runs(runs: Sequence[RunResult]) -> None:
    now, rows = time.time(), []
    for run in runs:
        tasks = list(run.tasks.values())
        counts = Counter(task.status for task in tasks)
        progress = f"{counts['completed']}/{len(tasks)}" + (
            f", {counts['pending']} queued" if counts["pending"] else ""
        )
        cost = f"${run.usage.usd:.2f}" if run.usage.usd else "-"
        changed = age(now - max(task.since for task in tasks))
        rows.append([run.id, run.team, run.status, changed, progress, cost, one_line(tasks[0].title, 50)])
    header, *lines = table(["RUN", "TEAM", "STATUS", "SINCE", "TASKS", "COST", "GOAL"], rows)
    stdout.print(header)
    for run, line in zip(runs, lines, strict=True):
        stdout.print(line)
        held = [task for task in run.tasks.values() if task.worker and run.status == "running"]
        notes = [f"{task.id} ({task.agent}) held by {task.worker} for {age(now - task.since)}" for task in held]
        notes += [f"{r.id} ({r.kind}) {r.agent}: {call_text(r.tool, r.arguments)}" for r in run.waiting]
        for note in [*notes[:20], *([f"and {len(notes) - 20} more"] if len(notes) > 20 else [])]:
            stdout.print(Text(f"  {one_line(note, 200)}", "dim"))


def show_undo(report: UndoReport, preview: bool, diffs: bool) -> None:
    for file in report.files:
        verb = f"would be {file.outcome}" if preview and file.outcome != "unchanged" else file.outcome
        stdout.print(Text(safe(f"{verb}: {file.path}{'. ' + file.reason if file.reason else ''}"), "bold"))
        if diffs and file.diff:
            stdout.print(diff_text(file.diff))
    for call in report.irreversible:
        show(f"cannot undo: {call_text(call.tool, call.arguments, 200)} by {call.agent}")
    if not report.files:
        show("The run edited and wrote no files.")
