"""Replies that a model is still writing, for consumers in this process and in others.

A draft is never an event in the journal. A consumer in another process says in the journal's shared values that it
follows a run. For as long as it does, the process that has a draft of that run keeps a copy there.
"""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable, Collection
from typing import Any

import anyio

from callboard.actors.process.feed import RunFeed, joined
from callboard.actors.process.run_journal import RunJournal, without_held_words
from callboard.core.board.state import Board
from callboard.core.board.views import TaskView
from callboard.core.conversation.replies import is_answer
from callboard.core.ports.journal import JournalConnection
from callboard.core.values import clean_text
from callboard.messages import events as ev

FOLLOWED, DRAFT = "followed:", "draft:"
PACE = 0.1
"""Seconds between two copies of a draft."""
FOLLOWS_FOR = 10.0
"""Seconds for which a consumer counts as following, unless it says so again."""


class Draft:
    """One task's reply in progress."""

    def __init__(self, feed: RunFeed, view: TaskView, on_begin: Callable[[], None] | None = None) -> None:
        self._feed = feed
        self._place: dict[str, Any] = {
            "run_id": view.run_id,
            "task_id": view.id,
            "agent": view.agent,
            "parent": view.parent,
        }
        self._on_begin = on_begin

    def add(self, kind: str, text: str) -> None:
        pieces = self._feed.drafts.setdefault(self._place["task_id"], [])
        if self._on_begin and not pieces:
            self._on_begin()
        pieces.append(self.publish(kind, text))

    def publish(self, kind: str, text: str) -> ev.Delta:
        fields: dict[str, Any] = self._place | {"type": f"{kind}_delta", "text": clean_text(text)}
        delta = ev.Delta(seq=self._feed.seq, time=time.time(), **fields)
        if self._feed.is_streamed:
            self._feed.publish_live(delta)
        return delta

    def end(self, is_void: bool = False) -> None:
        self._feed.drafts.pop(self._place["task_id"], None)
        if is_void and self._feed.is_streamed:
            self._feed.publish_live(ev.DeltaReset(seq=self._feed.seq, time=time.time(), **self._place))


async def share(
    journal: JournalConnection, runs: Callable[[], Collection[RunJournal]], begun: asyncio.Event, worker: str
) -> None:
    """For as long as the runtime lives, keep a copy of each draft that someone elsewhere follows."""
    shared: dict[str, str] = {}
    while shared or await begun.wait():
        await asyncio.sleep(PACE)
        drafting, wanted = [run for run in runs() if run.feed.drafts], {}
        if not drafting:
            begun.clear()
        followed, now = await journal.read_shared(FOLLOWED) if drafting else ({}, 0)
        for run in [run for run in drafting if float(followed.get(FOLLOWED + run.feed.key.nonce, 0)) > now]:
            wanted[f"{DRAFT}{run.feed.key.nonce}:{worker}"] = json.dumps([delta.model_dump() for delta in _so_far(run)])
        lapsed = [key for key, until in followed.items() if abs(float(until) - now) > 2 * FOLLOWS_FOR]
        for key in [*lapsed, *(key for key in shared | wanted if shared.get(key) != wanted.get(key))]:
            await journal.update_shared(key, _set(wanted.get(key)))
        shared = wanted


async def follow(run: RunJournal, after: int, holds_answers: bool) -> AsyncIterator[ev.AgentEvent]:
    """The stored events until the run stops. The text of each reply comes before it, in pieces if it takes a while."""
    feed, said_at, sampled_at = run.feed, 0.0, time.monotonic()
    shown: dict[str, ev.Delta] = {}
    while True:
        head, has_stopped = feed.seq, feed.has_stopped
        async for event in run.stored(after, head):
            if event.type in ("model_replied", "model_call_failed", "model_call_started") and event.task_id in shown:
                yield _rest(shown.pop(event.task_id), event.message.text if event.type == "model_replied" else "")
            elif whole := whole_text(event, holds_answers):
                yield ev.DeltaReset(**whole.model_dump(exclude={"type", "text"}))  # It may have had a part before.
                yield run.redactor.model(whole)
            yield run.redactor.model(without_held_words(event, holds_answers))
        if has_stopped:
            return
        after, (seq, turns) = max(after, head), await run.read(_turns)
        if turns and seq == head and time.monotonic() > sampled_at + PACE:
            sampled_at = time.monotonic()
            if turns.keys() - feed.drafts.keys() and sampled_at > said_at + FOLLOWS_FOR / 2:
                said_at = sampled_at
                await run.store.update_shared(FOLLOWED + feed.key.nonce, lambda _, now: str(now + FOLLOWS_FOR))
            copies = (await run.store.read_shared(f"{DRAFT}{feed.key.nonce}:"))[0].values()
            drafts = [*(ev.Delta(**each) for copy in copies for each in json.loads(copy)), *_so_far(run)]
            for draft in [each for each in drafts if each.seq >= turns.get(each.task_id, float("inf"))]:
                before = shown.get(draft.task_id)
                if before is None:
                    yield ev.DeltaReset(seq=head, **draft.model_dump(exclude={"type", "text", "seq"}))
                if len(draft.text) > (known := len(before.text) if before else 0):
                    shown[draft.task_id] = draft.model_copy(update={"seq": head})
                    yield draft.model_copy(update={"seq": head, "text": draft.text[known:]})
        with anyio.move_on_after(PACE if turns else None):
            await feed.beyond(head)


def whole_text(event: ev.StoredEvent, holds_answers: bool) -> ev.Delta | None:
    """The text of a stored reply as one delta."""
    text = None
    if event.type == "model_replied" and not (holds_answers and is_answer(event.message)):
        text = event.message.text
    elif event.type == "task_completed" and holds_answers:
        text = event.output
    if not (text and isinstance(text, str)):
        return None
    place: dict[str, Any] = event.model_dump(include=set(ev.Event.model_fields)) | {"seq": event.seq - 1}
    return ev.Delta(type="text_delta", text=text, **place)


def _turns(board: Board) -> tuple[int, dict[str, int]]:
    """By task, the event at which the model call in progress began."""
    return board.seq, {task.id: task.reservation.seq for task in board.running.values() if task.reservation}


def _so_far(run: RunJournal) -> list[ev.Delta]:
    texts = (delta for pieces in run.feed.drafts.values() for delta in joined(pieces) if delta.type == "text_delta")
    return [delta.model_copy(update={"text": text}) for delta in texts if (text := run.redactor.unfinished(delta.text))]


def _rest(shown: ev.Delta, whole: str) -> ev.Delta | ev.DeltaReset:
    if whole.startswith(shown.text):
        return shown.model_copy(update={"text": whole[len(shown.text) :]})
    return ev.DeltaReset(**shown.model_dump(exclude={"type", "text"}))


def _set(value: str | None) -> Callable[[str | None, float], str | None]:
    return lambda stored, now: value
