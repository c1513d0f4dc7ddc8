"""Runs, workers and undo reports as text."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from rich.cells import cell_len
from rich.text import Text

from callboard import AgentPool, RunResult
from callboard.api.undo import UndoReport
from callboard.hosts.cli.lines import age, call_text, count
from callboard.hosts.cli.terminal import diff_text, one_line, safe, say, show, show_json, stdout

Row = tuple[Sequence[str], Iterable[str]]
"""Its cells, and the notes that go under it."""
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


def show_table(header: Sequence[str], rows: Sequence[Row]) -> None:
    lines = table(header, [cells for cells, _ in rows])
    for line, (_, notes) in zip(lines, [(header, ()), *rows], strict=True):
        stdout.print(line)
        for note in notes:
            stdout.print(Text(f"  {one_line(note, 300)}", "dim"))


def show_runs(runs: Sequence[RunResult]) -> None:
    now, rows = time.time(), list[Row]()
    for run in runs:
        if not (tasks := list(run.tasks.values())):
            rows.append(([run.id, run.team, "damaged", "-", "-", "-", ""], [run.error.message] if run.error else []))
            continue
        counts = Counter(task.status for task in tasks)
        progress = f"{counts['completed']}/{len(tasks)}" + f", {counts['pending']} queued" * bool(counts["pending"])
        cost = f"${run.usage.usd:.2f}" if run.usage.usd else "-"
        changed = age(now - max(task.since for task in tasks))
        held = [task for task in tasks if task.worker and run.status == "running"]
        notes = [f"{task.id} ({task.agent}) held by {task.worker} for {age(now - task.since)}" for task in held]
        notes += [run.obstacle] if run.obstacle else []
        notes += [f"{r.id} ({r.kind}) {r.agent}: {call_text(r.tool, r.arguments)}" for r in run.waiting]
        notes += [f"{task.id} failed: {task.error.message}" for task in tasks if task.status == "failed" and task.error]
        if len(notes) > 20:
            notes[20:] = [f"and {len(notes) - 20} more"]
        rows.append(([run.id, run.team, run.status, changed, progress, cost, one_line(tasks[0].title, 50)], notes))
    show_table(["RUN", "TEAM", "STATUS", "SINCE", "TASKS", "COST", "GOAL"], rows)


async def show_workers(pool: AgentPool, as_json: bool) -> None:
    held: dict[str, list[dict[str, Any]]] = defaultdict(list)
    async with pool:
        workers = sorted(await pool.workers(), key=lambda worker: (worker.team, worker.started))
        active = await pool.summaries("queued")
        for summary in active:
            for task in (await pool.get(summary.id)).tasks.values() if summary.status == "running" else ():
                if task.worker:
                    holding = {"run_id": summary.id, "task_id": task.id, "agent": task.agent, "since": task.since}
                    held[task.worker].append(holding)
    if as_json:
        return show_json([worker.model_dump() | {"tasks": held[worker.id]} for worker in workers])
    now, rows = time.time(), list[Row]()
    for worker in workers:
        tasks, serves = held[worker.id], (", ".join(worker.roles) or "all") if worker.serving else "-"
        cells = [worker.id, worker.team, worker.host, str(worker.pid), worker.state, age(now - worker.started)]
        notes = [f"{t['task_id']} ({t['agent']}) of run {t['run_id']}, for {age(now - t['since'])}" for t in tasks]
        rows.append(([*cells, serves, str(len(tasks))], notes))
    if rows:
        show_table(["WORKER", "TEAM", "HOST", "PID", "STATE", "UP", "SERVES", "TASKS"], rows)
    queued = sum(summary.status == "queued" and summary.pooled for summary in active)
    return say(f"{count(len(workers), 'worker')}; {count(queued, 'run')} queued.")


def show_undo(report: UndoReport, preview: bool, diffs: bool) -> None:
    for file in report.files:
        verb = f"would be {file.outcome}" if preview and file.outcome != "unchanged" else file.outcome
        stdout.print(Text(safe(f"{verb}: {file.path}{'. ' + file.reason if file.reason else ''}"), "bold"))
        if diffs and file.diff:
            stdout.print(diff_text(file.diff))
    for call in report.irreversible:
        verb = "may have done more" if call.tool == "bash" and report.files else "cannot undo"
        show(f"{verb}: {call_text(call.tool, call.arguments, 200)} by {call.agent}")
    if not report.files:
        show("The run changed no files.")
