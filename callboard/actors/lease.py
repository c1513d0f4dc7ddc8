"""A claimed task: its conversation, and the only way that its actors write to the journal."""

import asyncio
import threading
import time
from collections import ChainMap
from collections.abc import Sequence
from typing import Any, NamedTuple

from callboard.actors.cast import Cast, Part, Toolset
from callboard.actors.open_run import OpenRun
from callboard.actors.writer import PAGE, Commit, JournalWriter
from callboard.core.board import tasks
from callboard.core.board.state import Board, Decide, TaskState, no_events
from callboard.core.conversation.state import Conversation
from callboard.core.ports.content import PAGE_BYTES, content_uri
from callboard.core.ports.journal import JournalConnection
from callboard.core.tools.context import ToolContext
from callboard.core.tools.contract import Tool
from callboard.core.values import plain
from callboard.errors import Refusal
from callboard.messages import events as ev
from callboard.messages.base import slim

LONGEST_HOLD = 0.005
"""Seconds for which a task may keep the event loop before its next commit gives it up."""


class RunContent(NamedTuple):
    """A run's own corner of the content store."""

    journal: JournalConnection
    run_id: str

    async def put(self, data: bytes) -> str:
        uri = content_uri(data)
        await self.journal.put_content(self.run_id, uri, data)
        return uri

    async def get(self, uri: str, start: int = 0, size: int | None = None) -> bytes:
        data = await self.journal.get_content(self.run_id, uri, start, size)
        if data is None:
            raise Refusal(f"This run has stored nothing at {uri[:200]}. Copy the URI exactly as it was given.")
        return data


class Lease:
    part: Part
    toolset: Toolset

    def __init__(
        self,
        cast: Cast,
        writer: JournalWriter,
        journal: JournalConnection,
        run: OpenRun,
        start: ev.TaskStarted,
    ) -> None:
        self.cast = cast
        self.journal = journal
        self.run = run
        self.task_id = start.task_id
        self.agent = start.agent
        self.worker = start.worker
        self.epoch = start.epoch
        self.conversation = Conversation()
        self.content = RunContent(journal, run.id)
        self.tool_notes = dict(run.board.tasks[start.task_id].notes) if start.task_id in run.board.tasks else {}
        self.call_notes: dict[str, dict[str, Any]] = {}
        self._writer = writer
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._fence = start.task_id, start.epoch
        self._notes: list[ev.StoredEvent] = []
        self._flush_due = False
        self._yield_by = 0.0

    @property
    def board(self) -> Board:
        return self.run.board

    @property
    def task(self) -> TaskState:
        return self.run.board.tasks[self.task_id]

    @property
    def attendant(self) -> str | None:
        """This worker, if the task's requests get an answer here."""
        return self.worker if self.cast.attends else None

    async def recall(self, after: int) -> None:
        """Fold what the journal holds of the conversation."""
        while True:
            count = 0
            for event in await self.journal.scan(self.run.id, after, PAGE, self.task_id):
                if event.type == "model_replied":
                    slim(event.message, *event.message.tool_calls)
                self.conversation.fold(event)
                after, count = event.seq, count + 1
            if count < PAGE:
                return
            await asyncio.sleep(0)

    def note(self, *events: ev.StoredEvent) -> None:
        """Record without waiting. It shares a commit with all that follows before the task next waits."""
        for event in events:
            self.conversation.fold(event)
        self._notes += events
        if not self._flush_due:
            self._flush_due, self._yield_by = True, time.monotonic() + LONGEST_HOLD
            self._loop.call_soon(self._flush)

    def tell(self, decide: Decide) -> None:
        """The same for a decision that does not change the conversation."""
        notes, self._notes = self._notes, []
        self._writer.tell(Commit(self.run, decide, self._fence, notes))

    async def commit(self, decide: Decide, durable: bool = False) -> Sequence[ev.StoredEvent]:
        """Decide on the newest board and wait for the commit. Raises `Fenced` if the lease is lost."""
        notes, self._notes = self._notes, []
        # A cancel is heard only when the event loop turns, which it has not done while a flush is due.
        hurry = not durable and not (self._flush_due and time.monotonic() > self._yield_by)
        events = await self._writer.ask(Commit(self.run, decide, self._fence, notes, durable), hurry)
        for event in events:
            if event.task_id == self.task_id:
                self.conversation.fold(event)
        return events

    async def fail(self, code: str, message: str) -> None:
        await self.commit(lambda board: tasks.fail(board, self.task, code, message))

    def say(self, source: ev.MessageSource, text: str, briefing: str = "", *, afresh: bool = False) -> None:
        text, briefing = map(self.cast.redactor.text, (text, briefing))
        self.note(ev.MessageAdded(task_id=self.task_id, source=source, text=text, briefing=briefing, afresh=afresh))

    def context(self, tool: Tool, call_id: str = "") -> ToolContext[Any]:
        return ToolContext(
            deps=self.cast.deps,
            metadata=self.part.assignment.metadata,
            run_id=self.run.id,
            task_id=self.task_id,
            agent=self.agent,
            call_id=call_id,
            idempotency_key=self.run.board.idempotency_key(call_id),
            content=self.content,
            access=self.cast.access(tool),
            emit=self._emit,
            notes=ChainMap(self.call_notes.setdefault(call_id, {}), self.tool_notes),
            redactor=self.cast.redactor,
        )

    def _flush(self) -> None:
        self._flush_due = False
        if self._notes:
            self.tell(no_events)

    def _emit(self, name: str, data: Any = None) -> None:
        redactor = self.cast.redactor
        event = ev.CustomEvent(task_id=self.task_id, name=redactor.text(name), data=redactor.value(plain(data)))
        if len(event.model_dump_json()) > PAGE_BYTES:
            raise Refusal(f"A custom event holds {PAGE_BYTES // 1024} KiB at most.")
        if threading.get_ident() == self._thread:
            self.note(event)
        else:
            self._loop.call_soon_threadsafe(self.note, event)
