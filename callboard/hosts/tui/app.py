"""The view's layout, its feeds and its keys."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.widgets import Footer, Static

from callboard import AgentEvent, AgentPool, AgentTeam, CallboardError, Request, Run
from callboard.api.audit import ENDED, TaskState
from callboard.hosts.cli import journals
from callboard.hosts.cli.journals import closing
from callboard.hosts.cli.lines import json_object, request_text, typed_value
from callboard.hosts.cli.options import SETTLED
from callboard.hosts.cli.progress import user_name
from callboard.hosts.cli.terminal import one_line, safe
from callboard.hosts.tui import drawing
from callboard.hosts.tui.dialogs import Dialog, RunPicker
from callboard.hosts.tui.panes import Lines, Rows, Transcript
from callboard.hosts.tui.scene import Scene

FRAME = 0.1
SLICE = 0.01
"""Seconds for which a feed may fold events before keys and drawing get their turn."""


class WatchApp(App[None]):
    """With `drives`, `pool` is an entered team, and the view resumes the run after a decision or a follow-up."""

    TITLE = "callboard"
    CSS_PATH = Path(__file__).with_suffix(".tcss")
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "#agents"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("a", "approve", "approve"),
        Binding("a", "answer", "answer"),
        Binding("i", "edit", "edit"),
        Binding("d", "deny", "deny"),
        Binding("s", "settle", "settle"),
        Binding("m", "message", "message"),
        Binding("x", "cancel_task", "cancel task", show=False),
        Binding("c", "cancel", "cancel"),
        Binding("e", "expand", "expand"),
        Binding("r", "runs", "runs"),
        Binding("question_mark", "help", "help"),
        Binding("q,ctrl+c", "quit", "quit"),
    ]

    def __init__(self, pool: AgentPool, run: str | Run, *, drives: bool = False) -> None:
        super().__init__()
        self.scene = Scene(run if isinstance(run, str) else run.id)
        self._pool, self._handle = pool, None if isinstance(run, str) else run
        self._team = pool if drives and isinstance(pool, AgentTeam) else None
        self._driving = self._handle is not None
        self._live_workers = 0
        self._keys: object = None
        self._sizes: object = None
        self._header = Lines("header", lambda width, _: drawing.header(self.scene, width, self._live_workers))
        self._activity = Lines("activity", lambda *size: drawing.activity(self.scene, *size))
        self._agents = Rows("agents", lambda: self.scene.tree(), lambda *row: drawing.agent_row(self.scene, *row))
        self._tasks = Rows("tasks", lambda: self.scene.tasks, lambda *row: drawing.task_row(self.scene, *row))
        self._requests = Rows("requests", self._waiting, drawing.request_row)
        self._transcript, self._notice = Transcript(), Static(id="notice")
        self._activity.border_title = "Activity"
        self._leading = self._agents
        """The list whose cursor chooses the transcript."""

    def compose(self) -> ComposeResult:
        yield self._header
        yield Horizontal(Vertical(self._agents, self._activity, id="side"), self._transcript, id="middle")
        yield from (self._tasks, self._requests, self._notice, Footer())

    def on_mount(self) -> None:
        self.theme = "tokyo-night"
        self._open(self.scene.board.run_id)
        if self._handle:
            self._attempt(self._follow(self._handle))
        self.set_interval(FRAME, self._tick)
        self.set_interval(1, lambda: self._attempt(self._roll_call(), "roll call"))

    # Feeds

    def _open(self, run_id: str | None) -> None:
        if run_id:
            self.scene = Scene(run_id)
            self._attempt(self._feed(self._pool.watch(only=[run_id])), "journal")
            self._draw()

    async def _feed(self, events: AsyncIterator[AgentEvent]) -> None:
        scene, rested = self.scene, time.monotonic()
        async with closing(events):
            async for event in events:
                scene.take(event)
                if time.monotonic() > rested + SLICE:
                    await asyncio.sleep(SLICE / 4)
                    rested = time.monotonic()

    async def _follow(self, run: Run) -> None:
        await self._feed(run.events(after=self.scene.board.seq))
        self._driving = False

    async def _resume(self, team: AgentTeam, message: str | None = None) -> None:
        """If this fails the view stops trying, and only watches."""
        await self._follow(await team.start(id=self.scene.board.run_id, message=message))

    async def _roll_call(self) -> None:
        scene = self.scene
        holders = scene.audit.holders
        alive = [worker for worker in await self._pool.workers() if worker.state == "alive"]
        self._live_workers = sum(worker.serving and worker.team == scene.board.start.team for worker in alive)
        scene.abandoned = bool(holders) and holders.isdisjoint(worker.id for worker in alive)
        scene.changed = True

    def _attempt(self, work: Awaitable[object], only: str = "") -> None:
        async def attempt() -> None:
            try:
                await work
            except CallboardError as error:
                self.notify(safe(str(error)), severity="error", markup=False, timeout=10)

        self.run_worker(attempt(), group=only or "actions", exclusive=bool(only))

    # Drawing

    def _tick(self) -> None:
        if self._team and not self._driving and not self.scene.board.stop:
            self._driving = True
            self._attempt(self._resume(self._team))
        sizes = [pane.size for pane in (self._agents, self._activity, self._transcript, self._tasks, self._requests)]
        if self.scene.changed or self.scene.status == "running" or sizes != self._sizes:
            self._sizes = sizes
            self._draw()

    def on_rows_moved(self, moved: Rows.Moved) -> None:
        self._leading = moved.rows
        self._draw()

    def _draw(self) -> None:
        scene, task, waiting = self.scene, self._chosen(), len(self.scene.board.open_requests)
        scene.changed = False
        self._header.update()
        self._agents.border_title = f"Agents {len(scene.tree())}"
        self._activity.display = roomy = self._transcript.outer_size.height >= len(scene.tree()) + 8
        self._agents.styles.height = len(scene.tree()) + 2 if roomy else "100%"
        self._activity.update()
        self._tasks.border_title = f"Tasks {len(scene.tasks)}"
        self._tasks.border_subtitle = f"{len(scene.board.running)} running" if scene.status == "running" else ""
        self._tasks.styles.height = max(1, len(scene.tasks)) + 2
        if self._leading is not self._tasks and scene.board.running:
            # Left alone, the board keeps the work in progress in sight.
            self._tasks.reveal(min(task.number for task in scene.board.running.values()) - 1)
        self._requests.border_title = f"Waiting for you {waiting}"
        self._requests.display, self._requests.styles.height = bool(waiting), min(waiting, self.size.height // 10) + 2
        for rows in (self._agents, self._tasks, self._requests):
            rows.leads = rows is self._leading or rows is self._requests
            rows.update()
        title = f"{task.agent or 'unassigned'} · {task.task.title}" if task else "Transcript"
        self._transcript.border_title = Text(one_line(title, 200))
        self._transcript.show(scene.transcripts[task.id if task else ""], scene.streams.get(task.id if task else ""))
        request, advice = self._requests.chosen, self._advice()
        if self._keys != (keys := (request and request.kind, scene.board.ended, advice)):
            self._keys, self._notice.display = keys, bool(advice)
            self._notice.update(Text(safe(advice)))
            self.refresh_bindings()

    def _advice(self) -> str:
        board = self.scene.board
        if board.stop and board.stop.error:
            return board.stop.error.message
        if board.seq and self.scene.status == "suspended" and not self._team:
            words = [board.run_id] if board.start.launch else ["MODULE:TEAM", board.run_id]
            return f"No process is driving this run. To go on: {journals.command(self._pool, 'resume', *words)}"
        return ""

    def _waiting(self) -> list[Request]:
        return [state.request for state in self.scene.board.open_requests.values()]

    def _chosen(self) -> TaskState | None:
        if self._leading is self._tasks:
            return self._tasks.chosen  # type: ignore[no-any-return]
        if self._leading is self._requests and (request := self._requests.chosen):
            return self.scene.board.tasks[request.task_id]
        return self.scene.task_of(node) if (node := self._agents.chosen) else None

    # Keys

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        request, ended = self._requests.chosen, self.scene.board.ended
        offered = {
            "approve": request and request.kind in ("approval", "plan", "in_doubt"),
            "answer": request and request.kind in ("question", "deferred", "signal"),
            "edit": request and request.kind == "approval",
            "deny": request,
            "settle": request and request.kind == "in_doubt",
            "message": not ended or self._team,
            "cancel": not ended,
            "cancel_task": not ended,
            "runs": not self._handle,
        }
        return bool(offered.get(action, True))

    def _ask(self, dialog: Dialog, then: Callable[[str], Awaitable[object]]) -> None:
        self.push_screen(dialog, lambda answer: None if answer is None else self._attempt(then(answer)))

    def action_approve(self) -> None:
        request = self._requests.chosen
        verb = "run it again" if request.kind == "in_doubt" else "approve"
        dialog = Dialog(f"{verb.capitalize()}?", request_text(request), verb)
        self._ask(dialog, lambda _: self._pool.approve(request.run_id, request.id, by=user_name()))

    def action_answer(self) -> None:
        request, answer = self._requests.chosen, self._pool.answer
        dialog = Dialog("Answer", request_text(request), "answer", "Text, yes or no, or JSON")
        self._ask(dialog, lambda text: answer(request.run_id, request.id, typed_value(text, request), by=user_name()))

    def action_edit(self) -> None:
        request = self._requests.chosen

        async def approve(text: str) -> None:
            edited = request.arguments | json_object(text, "The arguments")
            await self._pool.approve(request.run_id, request.id, by=user_name(), arguments=edited)

        self._ask(
            Dialog("Edit and approve", request_text(request), "approve", "The arguments to change, as JSON"), approve
        )

    def action_deny(self) -> None:
        request = self._requests.chosen
        dialog = Dialog("Deny?", request_text(request), "deny", "A reason for the model, if you like")
        self._ask(dialog, lambda reason: self._pool.deny(request.run_id, request.id, reason, by=user_name()))

    def action_settle(self) -> None:
        request, settle = self._requests.chosen, self._pool.settle
        dialog = Dialog("Did it happen?", request_text(request), "it did", "What it came to")
        self._ask(dialog, lambda result: settle(request.run_id, request.id, result or SETTLED, by=user_name()))

    def action_message(self) -> None:
        board, task, node = self.scene.board, self._chosen(), self._agents.chosen
        if board.ended and (team := self._team):

            async def follow_up(text: str) -> None:
                if text.strip():
                    self._driving = True
                    await self._resume(team, text)

            return self._ask(Dialog("Follow up", Text("The lead goes on from here."), "send", "Message"), follow_up)
        live = task and task.status not in ENDED
        to = task.id if task and live else task.lineage[0].agent if task else node and node.name
        name = task.label if task and live else to
        dialog = Dialog(f"Message to {name}", Text("It is read before the next model call."), "send", "Message")

        async def send(text: str) -> None:
            receipt = await self._pool.send(board.run_id, text, to)
            self.notify(safe(f"Sent to {', '.join(receipt.recipients)}."), markup=False)

        return self._ask(dialog, send)

    def action_cancel(self) -> None:
        run_id = self.scene.board.run_id
        dialog = Dialog(
            "Cancel the run?", Text("Every task stops. To cancel only the chosen one, press x."), "cancel it"
        )
        self._ask(dialog, lambda _: self._pool.cancel(run_id, by=user_name()))

    def action_cancel_task(self) -> None:
        if (task := self._chosen()) is None or task.kind == "goal":
            return self.action_cancel()
        run_id = self.scene.board.run_id
        dialog = Dialog(f"Cancel {task.label}?", Text(one_line(task.task.title, 300)), "cancel it")
        return self._ask(dialog, lambda _: self._pool.cancel(run_id, task.id, by=user_name()))

    def action_expand(self) -> None:
        self._transcript.whole = not self._transcript.whole
        self._draw()

    async def action_runs(self) -> None:
        self.push_screen(RunPicker((await self._pool.summaries())[:200]), self._open)

    def action_help(self) -> None:
        self.push_screen(Dialog("Keys", Text(HELP), "close"))


HELP = """\
Tab      the next pane; the arrows, PgUp, PgDn, Home and End move in it
a d s    approve or answer, deny or settle the chosen request
i        edit the chosen call's arguments, and approve it
m        send a message to the chosen agent or task
c x      cancel the run, or only the chosen task
e        expand system prompts, long results and diffs
r        watch another run
q        quit: a watched run goes on, and `run --tui` suspends its own"""
