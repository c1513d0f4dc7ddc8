"""How actors talk.

An actor is one asyncio task that reads frozen messages from its mailbox, and alone owns its state. A mailbox is a
bounded anyio stream, so a sender that is too quick has to wait.

One rule prevents deadlock: an actor waits only for its own mailbox, for its own children, and for the journal's
writer, which waits for no one. So a child may `send` to its parent, since the parent is not waiting for that child to
read something. A message that goes the other way is `post`ed into room that was set aside for it.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import anyio

M = TypeVar("M")
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Question(Generic[T]):
    """A message whose sender waits for an answer."""

    reply: asyncio.Future[T] = field(default_factory=asyncio.Future, kw_only=True, repr=False)

    def answer(self, value: T) -> None:
        if not self.reply.done():  # The sender may have been cancelled.
            self.reply.set_result(value)

    def fail(self, error: BaseException) -> None:
        if not self.reply.done():
            self.reply.set_exception(error)


class Mailbox(Generic[M]):
    """Once it is closed, messages are dropped and questions fail, so no one waits for an actor that has ended."""

    def __init__(self, size: int) -> None:
        self._sending, self._receiving = anyio.create_memory_object_stream[M](size)
        self._arrival: asyncio.Future[None] | None = None
        self._nudges: list[M] = []
        self._closed: BaseException | None = None

    @property
    def unread(self) -> int:
        return self._sending.statistics().current_buffer_used

    def post(self, message: M) -> None:
        """Send into room that was set aside. A full mailbox raises `anyio.WouldBlock`."""
        if self._closed:
            self._drop(message)
        else:
            self._sending.send_nowait(message)
            self._announce()

    def nudge(self, message: M) -> None:
        """Post a message that says "look again", unless the same one is still unread."""
        if message not in self._nudges:
            self._nudges.append(message)
            with suppress(anyio.WouldBlock):
                return self.post(message)
            self._nudges.remove(message)
        return None

    async def send(self, message: M) -> None:
        """Wait for room if there is none."""
        try:
            self.post(message)
        except anyio.WouldBlock:
            try:
                await self._sending.send(message)
                self._announce()
            except (anyio.BrokenResourceError, anyio.ClosedResourceError):
                self._drop(message)

    async def ask(self: "Mailbox[Any]", question: Question[T]) -> T:
        await self.send(question)
        return await question.reply

    async def receive(self) -> M:
        """The stream's own `receive` would go round the event loop even for a message that is there."""
        while True:
            try:
                message = self._receiving.receive_nowait()
                break
            except anyio.WouldBlock:
                self._arrival = asyncio.get_running_loop().create_future()
            await self._arrival
        if self._nudges and message in self._nudges:
            self._nudges.remove(message)
        return message

    def receive_waiting(self) -> list[M]:
        """The messages that are there, without waiting."""
        self._nudges.clear()
        return [self._receiving.receive_nowait() for _ in range(self.unread)]

    def close(self, reason: BaseException) -> None:
        if not self._closed:
            self._closed = reason
            with suppress(anyio.WouldBlock):
                while True:
                    self._drop(self._receiving.receive_nowait())
            self._receiving.close()
            self._sending.close()

    def _announce(self) -> None:
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)

    def _drop(self, message: M) -> None:
        if isinstance(message, Question) and self._closed:
            message.fail(self._closed)
