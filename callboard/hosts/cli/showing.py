"""A run as text: its summary and its events."""

import json
import time
from collections.abc import Mapping, Sequence
from typing import cast

from pydantic_core import to_jsonable_python
from rich.text import Text

from callboard import AgentEvent, AgentPool, RunNotFound, RunResult, Usage
from callboard.api.audit import UNENDED, Audit
from callboard.hosts.cli import signals, terminal
from callboard.hosts.cli.journals import closing, start_of
from callboard.hosts.cli.lines import budget_text, call_text, line_for, request_text, usage_text
from callboard.hosts.cli.listing import COLOURS, Row, show_table
from callboard.hosts.cli.terminal import one_line, safe, stdout
from callboard.messages.events import Event, StoredEvent
from callboard.text import as_text

SHOWN_STEPS = 50


async def choose_run(pool: AgentPool, run_id: str | None) -> str:
    """The run named, if it exists. By default the newest that is under way, or else the newest."""
    if run_id is not None:
        return (await start_of(pool, run_id)).run_id
    if not (runs := await pool.summaries()):
        raise RunNotFound("The journal has no runs yet. Start one with `callboard run` or `callboard demo`.")
    return next((run for run in runs if run.status in UNENDED), runs[0]).id


async def audit_of(pool: AgentPool, run_id: str) -> Audit:
    audit = Audit(run_id)
    async for event in pool.events(run_id):
        audit.fold(cast(StoredEvent, event))
    return audit


async def show_run(pool: AgentPool, run_id: str, as_json: bool) -> None:
    async with pool:
        result, audit = await pool.get(run_id), await audit_of(pool, run_id)
    if as_json:
        more = {"agents": audit.usage_by_agent(), "audit": list(audit.effects.values())}
        more["steps"] = list(audit.steps.values())
        return terminal.show_json(to_jsonable_python(result) | more)
    show_status(result, audit)
    if result.status == "completed":
        _heading("Output")
        terminal.show(as_text(result.output))
    _heading("Tasks")
    show_tasks(result)
    if audit.steps:
        _heading("Steps")
        steps = [
            (["/".join(step.branch) or "-", step.status, call_text(step.name, step.arguments)], ())
            for step in audit.steps.values()
        ]
        show_table(["BRANCH", "STATUS", "STEP"], steps[-SHOWN_STEPS:])
        if len(steps) > SHOWN_STEPS:
            terminal.show(f"These are the last of {len(steps):,}. --json has them all.")
    _heading("Cost by agent")
    show_costs(audit.usage_by_agent())
    _heading("Audit trail")
    rows: list[Row] = []
    for each in audit.effects.values():
        earlier = [f"earlier: {d['verdict']} by {d['by'] or 'a person'}" for d in each.decisions[:-1]]
        asked = each.asked is not None and f"edited from: {call_text(each.tool, each.asked, 300)}"
        notes = filter(None, [call_text(each.tool, each.arguments, 300), asked or "", *earlier, each.reason])
        rows.append(([_clock(each.time), each.agent, each.verdict, each.by or "-", each.status], notes))
    if not rows:
        return terminal.show("Nothing was changed, asked about or refused.")
    return show_table(["TIME", "AGENT", "VERDICT", "BY", "OUTCOME"], rows)


def show_status(result: RunResult, audit: Audit) -> None:
    head = Text(safe(f"Run {result.id} of team {result.team}: "), "bold")
    stdout.print(head.append(result.status, COLOURS.get(result.status, "")))
    start = audit.board.start
    if goal := call_text(start.workflow, start.arguments, 300) if start.workflow else start.goal:
        terminal.show(f"Goal: {one_line(goal, 300)}")
    terminal.show(f"Used: {usage_text(result.usage)}")
    if budget := budget_text(audit.board.meter):
        terminal.show(f"Budget: {budget}")
    if result.error:
        stdout.print(Text(safe(f"{result.error.code}: {result.error.message}"), "red"))
    for request in result.waiting:
        stdout.print(request_text(request))


def show_tasks(result: RunResult) -> None:
    rows: list[Row] = []
    for task in result.tasks.values():
        cells = [task.id, task.agent or "-", task.status, *_spent(task.usage), one_line(task.title, 60)]
        rows.append((cells, [task.error.message] if task.error else []))
    show_table(["TASK", "AGENT", "STATUS", "TOKENS", "COST", "TITLE"], rows)


def show_costs(agents: Mapping[str, Usage]) -> None:
    rows = [([name, str(usage.turns), str(usage.tool_calls), *_spent(usage)], ()) for name, usage in agents.items()]
    show_table(["AGENT", "TURNS", "CALLS", "TOKENS", "COST"], rows)


async def show_events(
    pool: AgentPool, run_id: str | None, after: int, follow: bool, as_json: bool, brief: bool = False
) -> int:
    with signals.interruptible():
        async with pool, closing(pool.events(await choose_run(pool, run_id), after, follow, live=False)) as events:
            async for event in events:
                if as_json:
                    print(json.dumps(event.model_dump(mode="json")), flush=follow)
                elif not brief:
                    print(_event_line(event), flush=follow)
                elif line := line_for(event):
                    stdout.print(line)
        return 0
    return signals.INTERRUPTED


def _event_line(event: AgentEvent) -> str:
    hidden = {*Event.model_fields, "type", "images", "nonce", "tools", "prepared"}
    fields = event.model_dump(mode="json", exclude=hidden, exclude_defaults=True)
    details = " ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in fields.items())
    who = one_line("/".join(filter(None, [event.agent, event.task_id])), 60)
    return f"{event.seq:>5} {_clock(event.time)} {event.type:<19} {who:<18} {one_line(details, 200)}".rstrip()


def _spent(usage: Usage) -> Sequence[str]:
    tokens = "-" if usage.input_tokens is None else f"{usage.total_tokens:,}"
    return tokens, "-" if usage.usd is None else f"${usage.usd:.4f}"


def _heading(text: str) -> None:
    stdout.print(Text(f"\n{text}", "bold underline"))


def _clock(when: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(when))
