"""One `Actor`, one `Mailbox`, and the child tasks that do an actor's slow work.

An actor has no task of its own. Its handler cannot await, so it runs on the stack of whoever sends to an
idle mailbox, and what is sent meanwhile waits its turn. An actor therefore always hears a cancel, and a
message costs a function call rather than a trip through the event loop.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextvars import Context, copy_context
from typing import Any, Generic, TypeVar

import anyio
from anyio.abc import TaskGroup

from callboard.errors import Refusal

Message = TypeVar("Message")
Job = tuple["Actor[Any]", Callable[..., Awaitable[Any]], tuple[Any, ...], tuple[float, Callable[[], Any]] | None]


class Mailbox(Generic[Message]):
    """Hands messages to a handler one at a time, in order."""

    def __init__(self, handle: Callable[[Message], None], capacity: int = 1024) -> None:
        self._handle = handle
        self._capacity = capacity
        self._queue: list[Message] = []
        self._busy = False
        self.closed = False

    def put(self, message: Message, reserved: bool = False) -> None:
        """Outcomes and cancels are `reserved`: there is always room for them. A closed mailbox drops all."""
        if self._busy:
            if not reserved and len(self._queue) >= self._capacity:
                raise Refusal(f"A mailbox is full ({self._capacity} messages).")
            self._queue.append(message)
        elif not self.closed:
            self._busy = True
            try:
                self._handle(message)
                while self._queue and not self.closed:
                    self._handle(self._queue.pop(0))
            finally:
                self._busy = False


class Crew:
    """The child tasks of actors that stop together."""

    def __init__(self, group: TaskGroup, context: Context | None = None) -> None:
        self._group = group
        self.context = context or copy_context()
        self._hands: list[_Hand] = []
        self._vacancy: _Hand | None = None
        self.stopped = False

    def spawn(self, job: Job) -> None:
        if hand := self._vacancy:
            hand.job, self._vacancy = job, None
        elif not self.stopped:
            self.context.copy().run(self._group.start_soon, self._work, _Hand(job))

    def stop(self) -> None:
        self.stopped = True
        for hand in self._hands:
            hand.scope.cancel()

    async def _work(self, hand: "_Hand") -> None:
        """A task that has posted an outcome stays on for the first job that the outcome causes."""
        self._hands.append(hand)
        try:
            while hand.job and not self.stopped:
                with anyio.CancelScope() as hand.scope:
                    while hand.job and not self.stopped and not hand.scope.cancel_called:
                        actor, work, arguments, limit = hand.job
                        hand.job = None
                        hand.watch(limit and limit[0])
                        self._post(hand, actor, await work(*arguments))
                if hand.scope.cancelled_caught and limit and not self.stopped:
                    self._post(hand, actor, limit[1]())
        except BaseException as error:
            if is_cancellation(error):
                raise
            actor.crash(error if isinstance(error, Exception) else RuntimeError(repr(error)))
        finally:
            self._hands.remove(hand)
            if hand.timer:
                hand.timer.cancel()

    def _post(self, hand: "_Hand", actor: "Actor[Any]", outcome: object) -> None:
        hand.due = None
        if outcome is not None:
            self._vacancy = hand
            actor.mailbox.put(outcome, True)
            self._vacancy = None


def is_cancellation(error: BaseException) -> bool:
    """Whether this task is being stopped. A `SystemExit` or a stray `CancelledError` from user code is not that."""
    if isinstance(error, asyncio.CancelledError):
        task = asyncio.current_task()
        return task is None or task.cancelling() > 0
    return isinstance(error, GeneratorExit)


class _Hand:
    """One child task. A timer for each job would be a tenth of a turn's cost, so its jobs share one."""

    __slots__ = ("due", "job", "loop", "scope", "timer")
    scope: anyio.CancelScope

    def __init__(self, job: Job) -> None:
        self.job: Job | None = job
        self.loop = asyncio.get_running_loop()
        self.due: float | None = None
        self.timer: asyncio.TimerHandle | None = None

    def watch(self, seconds: float | None) -> None:
        if seconds is not None:
            self.due = self.loop.time() + seconds
            if self.timer is None or self.due < self.timer.when():
                if self.timer:
                    self.timer.cancel()
                self.timer = self.loop.call_at(self.due, self._ring)

    def _ring(self) -> None:
        self.timer = None
        if self.due is not None and self.due > self.loop.time():
            self.timer = self.loop.call_at(self.due, self._ring)
        elif self.due is not None:
            self.scope.cancel()


class Actor(ABC, Generic[Message]):
    """It does not defend itself: an exception in a handler or a child task stops it, and `on_crash` decides."""

    def __init__(self, crew: Crew, on_crash: Callable[[Exception], None]) -> None:
        self.crew = crew
        self.mailbox: Mailbox[Message] = Mailbox(self._handle)
        self._on_crash = on_crash

    @abstractmethod
    def receive(self, message: Message) -> None: ...

    def tell(self, message: Message) -> None:
        self.mailbox.put(message)

    def spawn(
        self,
        work: Callable[..., Awaitable[Message | None]],
        *arguments: Any,
        limit: tuple[float, Callable[[], Message]] | None = None,
    ) -> None:
        """Do slow work in a child task. What it returns comes back as a message.

        `limit` is the seconds after which the work is cancelled, and what makes the message then.
        """
        self.crew.spawn((self, work, arguments, limit))

    def crash(self, error: Exception) -> None:
        if not self.mailbox.closed and not self.crew.stopped:
            self.mailbox.closed = True
            self._on_crash(error)

    def _handle(self, message: Message) -> None:
        if not self.crew.stopped:
            try:
                self.receive(message)
            except Exception as error:
                self.crash(error)
