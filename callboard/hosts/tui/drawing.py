"""A scene as lines of text. Nothing here is parsed as markup."""

import time
import zlib
from bisect import bisect_right
from itertools import groupby

from rich.text import Text

from callboard.api.audit import ENDED, TaskState
from callboard.hosts.cli.lines import VERBS, call_text, count, spending, words_for
from callboard.hosts.cli.terminal import one_line, safe
from callboard.hosts.tui.scene import Node, Scene
from callboard.messages import events as ev
from callboard.messages.chat import Usage
from callboard.messages.tasks import Request
from callboard.text import as_text, clip

GREEN, RED, AMBER, BLUE, PINK, GREY, FAINT = "#9ece6a", "#f7768e", "#e0af68", "#7dcfff", "#ff9ed8", "#8b93b8", "#3b4261"
AGENT_COLOURS = ("#7aa2f7", "#bb9af7", "#73daca", "#ff9e64", "#2ac3de", "#d7c787", "#c0a0c8")
LOOKS = {
    "running": ("●", BLUE),
    "asking": ("◆", PINK),
    "waiting": ("◌", AMBER),
    "completed": ("✓", GREEN),
    "failed": ("✗", RED),
    "cancelled": ("⊘", AMBER),
    "suspended": ("◌", AMBER),
}
DIFF = {"+": f"{GREEN} on #20303b", "-": f"{RED} on #37222c", "@": BLUE}
TONES = {"green": GREEN, "red": RED, "yellow": AMBER, "magenta": PINK}
SHORT = 6
"""The lines of a prompt or a result that are shown until the person asks for all."""


def mark(state: str) -> Text:
    glyph, colour = LOOKS.get(state, ("○", GREY))
    return Text(("◐◓◑◒"[int(time.time() * 5) % 4] if state == "running" else glyph) + " ", colour)


def colour_of(scene: Scene, agent: str) -> str:
    agents = scene.board.start.agents
    return AGENT_COLOURS[(agents.index(agent) if agent in agents else zlib.crc32(agent.encode())) % len(AGENT_COLOURS)]


def header(scene: Scene, width: int, workers: int) -> list[Text]:
    board, status = scene.board, scene.status
    colour = PINK if status == "waiting" else LOOKS.get(status, ("", GREY))[1]
    minutes, seconds = divmod(int(scene.now - board.start.time) if board.seq else 0, 60)
    state = Text.assemble(mark("asking" if status == "waiting" else status), (status, f"bold {colour}"))
    state.append(f"  {minutes // 60}:{minutes % 60:02}:{seconds:02} ", GREY)
    title = Text.assemble((" callboard ", "bold #1a1b26 on #7aa2f7"), (f" {one_line(board.run_id, 24)}  ", GREY))
    title.append(one_line(board.start.goal or board.start.workflow or board.start.team, 300), "bold")

    usage, done = board.meter.usage(), scene.counts["completed"]
    limited = {name: (spent, limit) for name, spent, limit in spending(board.meter)}
    if "seconds" in limited and board.meter.running:
        limited["seconds"] = board.meter.seconds + scene.now - board.meter.since, limited["seconds"][1]
    size = 14 if width >= 110 else 6 if len(limited) < 2 else 2
    parts = [_gauge(done, len(scene.tasks), size, GREEN).append(f" {done}/{len(scene.tasks)} tasks")]
    for name, spent in {"usd": usage.usd, "tokens": usage.total_tokens, **dict.fromkeys(limited)}.items():
        spell, unit = (_dollars, "") if name == "usd" else (_short, f" {name.replace('_', ' ')}")
        if name in limited:
            spent, limit = limited[name]
            gauge = _gauge(spent, limit, size, RED if spent > 0.8 * limit else AMBER)
            parts.append(gauge.append(f" {spell(spent)} of {spell(limit)}{unit}"))
        elif spent is not None:
            parts.append(Text(spell(spent) + unit))
    parts += [Text(count(workers, "worker"))] if board.pooled else []
    parts += [Text(f"{count(usage.turns, 'turn')}, {count(usage.tool_calls, 'call')}", GREY)] if width >= 110 else []
    return [_spread(title, state, width), _cell(Text(" ") + Text("   ").join(parts), width)]


def agent_row(scene: Scene, node: Node, width: int) -> Text:
    state, words = scene.doing(scene.task_of(node))
    name = Text.assemble((node.branch, GREY), mark(state), (one_line(node.name), colour_of(scene, node.name)))
    if not node.task and (load := scene.board.load[node.name]) > 1:
        name.append(f" ×{load}", GREY)
    right = Text(one_line(words, 11), LOOKS.get(state, ("", GREY))[1])
    if width >= 30:
        usage = node.task.meters[0].usage() if node.task else scene.audit.usage_of(node.name)
        right.append(f"{_spent(usage):>8}", GREY)
    return _spread(name, right, width)


def task_row(scene: Scene, task: TaskState, width: int) -> Text:
    state, words = scene.doing(task)
    wide, agent = width >= 110, task.agent or ""
    title = Text.assemble(
        mark(state), (f"{one_line(task.id, 12):{min(12, scene.longest_id)}} ", GREY), one_line(task.task.title, 200)
    )
    cells = [
        _cell(Text(one_line(agent), colour_of(scene, agent)), 12 if wide else 10),
        _cell(Text(one_line(words), LOOKS.get(state, ("", GREY))[1]), 10 if wide else 9),
        *([_cell(Text(one_line(task.worker or ""), GREY), 16)] if wide and scene.board.pooled else []),
        _timeline(scene, task, width * 3 // 10 if wide else width // 6),
        Text(f"{_spent(task.meters[0].usage()):>7}", GREY),
    ]
    return _spread(title, Text(" ").join(cells), width)


def request_row(request: Request, width: int) -> Text:
    kind = {"in_doubt": "may have called", "plan": "submits"}.get(request.kind) or VERBS[request.kind]
    about = one_line(request.reason, 300) if request.kind in ("question", "signal") else None
    who = (f"{request.id} {one_line(request.agent)} {kind} ", PINK)
    return _cell(Text.assemble(mark("asking"), who, about or call_text(request.tool, request.arguments, 300)), width)


def activity(scene: Scene, width: int, height: int) -> list[Text]:
    """The latest that anyone has done, newest last."""
    lines: list[Text] = []
    for event in reversed(scene.recent):
        if len(lines) < height and (found := words_for(event)):
            who = (one_line(event.agent or "team", 12), colour_of(scene, event.agent))
            lines.append(_cell(Text.assemble(who, " ", (found[0], TONES.get(found[1], GREY))), width))
    return lines[::-1]


def entry(event: ev.AgentEvent, whole: bool) -> list[tuple[Text, Text]]:
    """An event in a transcript, as paragraphs, each with its margin."""
    match event.type:
        case "message_added" if event.source == "system" and not whole:
            return []
        case "message_added":
            label = Text("" if event.source in ("task", "mail") else f"{event.source}: ", GREY)
            return [(Text("▌ ", "#7aa2f7"), label + _body(event.text, whole, "bold"))]
        case "model_replied":
            thinking, text = event.message.thinking, event.message.text
            thought = [(Text("  "), _body(thinking, whole, f"italic {GREY}"))] if thinking else []
            return thought + ([(Text("  "), Text(safe(clip(text.strip(), 50_000))))] if text.strip() else [])
        case "text_delta" | "thinking_delta":
            style = f"italic {GREY}" if event.type == "thinking_delta" else ""
            return [(Text("  "), Text.assemble((safe(event.text), style), ("▍", BLUE)))]
        case "tool_call_started":
            diff = event.prepared.preview if event.prepared and event.tool in ("edit", "write") else ""
            shown = {"path": event.arguments.get("path")} if diff else event.arguments
            call = Text(call_text(event.tool, shown, 20_000 if whole else 160), GREY)
            call.stylize(f"bold {BLUE}", 0, len(event.tool))
            return [(Text("▸ ", BLUE), call), *([(Text("  "), _diff(diff, whole))] if diff else [])]
        case "tool_call_finished" if event.status == "completed":
            text = event.text.partition("\n")[0] if event.tool == "edit" else event.text
            return [(Text("  │ ", FAINT), _body(text or "(no output)", whole, GREY))]
        case "tool_call_finished":
            return [(Text("  │ ", RED), _body(f"{event.tool} {event.status}: {event.text}", whole, RED))]
        case "request_opened":
            request = event.request
            diff = request.preview if request.tool in ("edit", "write") else ""
            asked = call_text(request.tool, {"path": request.arguments.get("path")} if diff else request.arguments, 300)
            asks = Text(f"{request.id} asks: {asked}", PINK)
            return [(mark("asking"), asks), *([(Text("  "), _diff(diff, whole))] if diff else [])]
        case "task_completed":
            typed = "" if isinstance(event.output, str) else f": {as_text(event.output)}"
            return [(mark("completed"), _body(f"completed{typed}", whole, GREEN))]
        case "task_failed" | "task_cancelled" | "task_skipped":
            return [(mark("failed"), _body(f"{event.type[5:]}: {event.error.message}", True, RED))]
    found = words_for(event)
    return [(Text("· ", GREY), Text(found[0], TONES.get(found[1], GREY)))] if found else []


def _body(text: str, whole: bool, style: str) -> Text:
    text = text.strip("\n")
    if whole:
        return Text(safe(clip(text, 100_000)), style)
    shown = "\n".join(text[: SHORT * 80].split("\n")[:SHORT])
    left = text.count("\n", len(shown))
    more = "" if shown == text else f" … {count(left, 'more line')}" if left else " …"
    return Text.assemble((safe(shown), style), (more, f"italic {GREY}"))


def _diff(diff: str, whole: bool) -> Text:
    lines = safe(diff).rstrip("\n").split("\n")
    lines = lines[2:] if lines[0].startswith("--- ") else lines
    if not whole and len(lines) > 4 * SHORT:
        lines[4 * SHORT :] = [f"… {count(len(lines) - 4 * SHORT, 'more line')}"]
    return Text("\n").join(Text.assemble((line, DIFF.get(line[:1], GREY))) for line in lines)


def _timeline(scene: Scene, task: TaskState, width: int) -> Text:
    """When the task ran and when it waited, over the length of the run."""
    start, spans = scene.board.start.time, scene.spans[task.id]
    step, cells = max(scene.now - start, 1e-3) / width, []
    colour = RED if task.status == "failed" else colour_of(scene, task.agent or "")
    edges = [bisect_right(spans, start + step * column, key=lambda span: span[0]) for column in range(width)]
    for first, last in zip(edges, [*edges[1:], len(spans)], strict=True):
        states = {state for _, state in spans[max(0, first - 1) : last]}
        if "running" in states:
            cells.append(("━", colour))
        else:
            cells.append(("┄", GREY) if "waiting" in states else ("·", FAINT) if states - ENDED else (" ", ""))
    return Text.assemble(*((glyph * len(list(same)), style) for (glyph, style), same in groupby(cells)))


def _gauge(spent: float, limit: float, size: int, colour: str) -> Text:
    full = min(size, round(size * spent / limit)) if limit else 0
    return Text.assemble(("━" * full, colour), ("━" * (size - full), FAINT))


def _spent(usage: Usage) -> str:
    return _dollars(usage.usd) if usage.usd else _short(usage.total_tokens) if usage.total_tokens else ""


def _dollars(usd: float) -> str:
    return f"${usd:.3f}" if 0 < usd < 0.1 else f"${usd:,.2f}"


def _short(number: float) -> str:
    return f"{number / 1e6:.1f}M" if number >= 1e6 else f"{number / 1e3:.1f}k" if number >= 1e3 else f"{number:.0f}"


def _cell(text: Text, width: int) -> Text:
    cell = Text.assemble(text)
    cell.truncate(max(1, width), overflow="ellipsis", pad=True)
    return cell


def _spread(left: Text, right: Text, width: int) -> Text:
    return Text.assemble(_cell(left, width - right.cell_len - 1), " ", right)
