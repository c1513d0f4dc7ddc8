"""One `Actor` with its mailbox, and the crew of child tasks that does actors' slow work.

An actor has no task of its own. Its handler cannot await, so it runs on the stack of whoever sends to an
idle mailbox, and what is sent meanwhile waits its turn. An actor therefore always hears a cancel, and a
message costs a function call rather than a trip through the event loop.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextvars import Context
from math import inf
from typing import Any, Generic, TypeVar

from callboard.errors import Refusal

Message = TypeVar("Message")
Work = Callable[..., Awaitable[Any]]
Limit = tuple[float, Callable[[], Message]]
"""The seconds after which work is cancelled, and what makes its outcome then."""
Leaving = dict[asyncio.Task[Any], float]
"""Tasks that were cancelled and have not ended, with the time until which each is waited for."""

CLEAN_UP = 0.5
"""Seconds that cancelled work is waited for. After that it is left to itself."""
STRETCH = 32
"""Jobs that one task does in a row. If none of them waits, this is what gives the event loop its turn."""


class Actor(ABC, Generic[Message]):
    """It does not defend itself: an exception in a handler or a child task stops its crew, whose owner decides."""

    capacity = 1024

    def __init__(self, crew: "Crew") -> None:
        self.crew = crew
        self._mailbox: list[Message] | None = None
        """None while the actor is idle."""

    @abstractmethod
    def receive(self, message: Message) -> None: ...

    def tell(self, message: Message, reserved: bool = False) -> None:
        """Outcomes and cancels are `reserved`: there is always room for them. A stopped actor drops all."""
        if self._mailbox is not None:
            if not reserved and len(self._mailbox) >= self.capacity:
                raise Refusal(f"A mailbox is full ({self.capacity} messages).")
            self._mailbox.append(message)
            return
        mailbox: list[Message] = []
        self._mailbox = mailbox
        try:
            while not self.crew.stopped:
                self.receive(message)
                if not mailbox:
                    break
                message = mailbox.pop(0)
        except Exception as error:
            self.crew.crash(error)
        finally:
            self._mailbox = None


class Crew:
    """The child tasks of actors that stop together.

    They are native tasks: each is cancelled once, so its clean-up can await, and none can hold its actor up.
    """

    def __init__(self, on_crash: Callable[[Exception], None], context: Context, leaving: Leaving) -> None:
        self.context = context
        self.stopped = False
        self._on_crash: Callable[[Exception], None] | None = on_crash
        self._leaving = leaving
        self.loop = asyncio.get_running_loop()
        self._hands: dict[_Hand, asyncio.Task[None]] = {}
        self._vacant: _Hand | None = None
        # A timer for each job would be a tenth of a turn's cost, so all share one, set for the earliest.
        self._timer: asyncio.TimerHandle | None = None
        self._rings_at = inf

    def spawn(
        self,
        to: Actor[Message],
        work: Callable[..., Awaitable[Message | None]],
        *arguments: Any,
        limit: Limit[Message] | None = None,
    ) -> None:
        """Do slow work in a child task, and tell `to` what it returns.

        A task that has just posted an outcome stays on for the first job that follows from it. If it may not,
        that job still gets its context variables.
        """
        hand, self._vacant = self._vacant, None
        if hand and hand.left > 0:
            hand.job = to, work, arguments, limit
        elif not self.stopped:
            hand = _Hand((to, work, arguments, limit), hand.context if hand else self.context.copy())
            self._hands[hand] = self.loop.create_task(self._work(hand), context=hand.context)

    def retire(self, task: asyncio.Task[Any] | None) -> None:
        """This task ends with its present job."""
        for hand, its_task in self._hands.items():
            if its_task is task:
                hand.left = 0

    def stop(self) -> None:
        self.stopped, self._on_crash = True, None
        while self._hands:
            self._dismiss(next(iter(self._hands)))
        if self._timer:
            self._timer.cancel()

    def crash(self, error: BaseException) -> None:
        if on_crash := self._on_crash:
            self.stop()
            on_crash(error if isinstance(error, Exception) else RuntimeError(repr(error)))

    async def _work(self, hand: "_Hand") -> None:
        hands = self._hands
        if (task := hands.get(hand)) is None:
            return
        hand.started, job = True, None
        try:
            while job is not hand.job and hand in hands:
                to, work, arguments, limit = job = hand.job
                if limit:
                    hand.due = self.loop.time() + limit[0]
                    if hand.due < self._rings_at:
                        self._set_timer(hand.due)
                outcome = await work(*arguments)
                if outcome is not None and hand in hands:
                    hand.due, hand.left = inf, 0 if task.cancelling() else hand.left - 1
                    self._vacant = hand
                    to.tell(outcome, True)
                    self._vacant = None
        except GeneratorExit:
            raise
        except BaseException as error:
            if hands.pop(hand, None):
                self.crash(error)
        finally:
            if not hands.pop(hand, None):
                self._leaving.pop(task, None)

    def _dismiss(self, hand: "_Hand") -> asyncio.Task[None]:
        task = self._hands.pop(hand)
        if hand.started:
            task.cancel()
            self._leaving[task] = self.loop.time() + CLEAN_UP
        return task

    def _set_timer(self, when: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._rings_at = when
        self._timer = self.loop.call_at(when, self._ring, context=self.context) if when < inf else None

    def _ring(self) -> None:
        now = max(self._rings_at, self.loop.time())
        for hand in [hand for hand in self._hands if hand.due <= now]:
            to, _, _, limit = hand.job
            self.spawn(to, _overdue, self._dismiss(hand), limit)
        self._set_timer(min((hand.due for hand in self._hands), default=inf))


class _Hand:
    __slots__ = ("context", "due", "job", "left", "started")

    def __init__(self, job: tuple[Actor[Any], Work, tuple[Any, ...], Limit[Any] | None], context: Context) -> None:
        self.job = job
        self.context = context
        self.left = STRETCH
        self.started = False
        self.due = inf


async def _overdue(task: asyncio.Task[None], limit: Limit[Message]) -> Message:
    await asyncio.wait([task], timeout=CLEAN_UP)
    return limit[1]()


async def see_off(leaving: Leaving) -> None:
    """Give cancelled work what is left of its time to clean up."""
    if leaving:
        await asyncio.wait(list(leaving), timeout=max(leaving.values()) - asyncio.get_running_loop().time())


def is_cancellation(error: BaseException) -> bool:
    """Whether this task is being stopped. A `SystemExit` or a stray `CancelledError` from user code is not that."""
    if isinstance(error, asyncio.CancelledError):
        task = asyncio.current_task()
        return task is None or task.cancelling() > 0
    return isinstance(error, GeneratorExit)
