"""One run's journal, as everyone but the writer uses it."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from callboard import threads
from callboard.actors.mailbox import Mailbox
from callboard.actors.process.feed import LivePosition, RunFeed
from callboard.actors.process.transaction import Change, Committed, fold_record
from callboard.actors.process.writer import PAGE, CatchUp, Commit, Read, WriterMessage
from callboard.core.board.state import Board, Decide
from callboard.core.conversation.replies import is_answer
from callboard.core.ports.content import content_uri
from callboard.core.ports.journal import JournalConnection, RunKey
from callboard.core.redaction import Redactor, find_secrets
from callboard.errors import Refusal, RunNotFound
from callboard.messages import events as ev
from callboard.messages.chat import ChatMessage
from callboard.messages.events import AgentEvent, StoredEvent
from callboard.messages.records import decode

T = TypeVar("T")


@dataclass(frozen=True, eq=False, repr=False)
class RunContent:
    """A run's part of the content store."""

    store: JournalConnection
    key: RunKey
    redactor: Redactor

    async def put(self, data: bytes) -> str:
        data = self.redactor.data(bytes(data))
        await self.store.put_content(self.key, uri := content_uri(data), data)
        return uri

    async def get(self, uri: str, start: int = 0, size: int | None = None) -> bytes:
        data = await self.store.get_content(self.key, uri, start, size)
        if data is None:
            raise Refusal(f"This run has stored nothing at {uri[:200]}. Copy the URI exactly as it was given.")
        return data


@dataclass(frozen=True, eq=False, repr=False)
class RunJournal:
    """The board is asked of the writer. Stored events and content are read straight from the store."""

    feed: RunFeed
    writer: Mailbox[WriterMessage]
    store: JournalConnection
    redactor: Redactor

    @property
    def id(self) -> str:
        return self.feed.key.id

    @property
    def content(self) -> RunContent:
        return RunContent(self.store, self.feed.key, self.redactor)

    async def catch_up(self) -> None:
        await self.writer.ask(CatchUp(self.feed))

    async def read(self, look: Callable[[Board], T]) -> T:
        return await self.writer.ask(Read(self.feed, look))

    async def commit(self, decide: Decide[T]) -> T:
        committed: Committed[T] = await self.writer.ask(Commit(self.feed, Change(decide)))
        return committed.value

    async def commit_from_outside(self, decide: Decide[T]) -> T:
        """For a caller who does not execute the run. The change is on disk before the caller hears of it."""
        committed: Committed[T] = await self.writer.ask(Commit(self.feed, Change(decide), durable=True, observed=False))
        return committed.value

    async def without_secrets(self, value: T) -> T:
        """Without this process's secrets, and without those that only the process which began the run was told."""
        redacted: T = self.redactor.value(value)
        if marks := await self.read(lambda board: board.start.secrets):
            found = await threads.call(lambda: [*find_secrets(redacted, marks, known=self.redactor.secrets)])
            redacted = Redactor(found).value(redacted)
        return redacted

    async def board_at(self, seq: int) -> Board:
        board = Board(self.id)
        while board.seq < seq:
            if not (page := await self.store.scan(self.feed.key, board.seq, min(PAGE, seq - board.seq))):
                raise RunNotFound(f"Run '{self.id}' has been deleted.")
            for record in page:
                fold_record(board, record)
        return board

    async def stored(self, after: int, last: int, task_id: str | None = None) -> AsyncIterator[StoredEvent]:
        """The events after one `seq` and up to another, of the run or of one task. A deleted run's end early."""
        while after < last and (page := await self.store.scan(self.feed.key, after, min(PAGE, last - after), task_id)):
            for record in page:
                if record.seq <= last:
                    yield decode(self.id, record)
            after = page[-1].seq
            await asyncio.sleep(0)

    async def stream(
        self,
        after: int,
        last: Callable[[], int | None],
        position: LivePosition | None = None,
        holds_answers: bool = False,
    ) -> AsyncIterator[AgentEvent]:
        """Stored events up to `last()`, which is None until the end is known, with live ones in their places.

        The consumer pulls by cursor, so a slow one holds nothing up.
        """
        feed, redact = self.feed, self.redactor.model
        live_from, so_far = (None, []) if position is None else position
        while True:
            end, count = last(), feed.live_count
            target = feed.seq if end is None else end
            live: deque[Any] = deque(() if live_from is None else [*so_far, *feed.live_since(live_from)])
            so_far = []
            async for event in self.stored(after, target):
                while live and live[0].seq < event.seq:
                    yield redact(live.popleft())
                yield redact(event if position is None else without_held_words(event, holds_answers))
            for delta in live:
                yield redact(delta)
            if end is not None:
                return
            after, live_from = max(after, target), None if live_from is None else count
            await feed.until(lambda: feed.seq > after or feed.live_count > count or last() is not None)  # noqa: B023


def without_held_words(event: StoredEvent, holds_answers: bool) -> StoredEvent:
    """Where a hook judges answers, a live stream shows one only once it has passed, in `task_completed`."""
    match event.type if holds_answers else None:
        case "model_replied" if isinstance(event, ev.ModelReplied) and is_answer(event.message):
            return event.model_copy(update={"message": ChatMessage.assistant()})
        case "tool_call_started" if isinstance(event, ev.ToolCallStarted) and event.tool == "final_answer":
            return event.model_copy(update={"arguments": {}})
        case "answer_given":
            return event.model_copy(update={"output": None, "given": None})
    return event
