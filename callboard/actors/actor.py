"""One `Actor`, one `Mailbox`, and the child tasks that do an actor's slow work.

An actor has no task of its own. Its handler cannot await, so it runs on the stack of whoever sends to an
idle mailbox, and what is sent meanwhile waits its turn. An actor therefore always hears a cancel, and a
message costs a function call rather than a trip through the event loop.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable
from contextvars import Context, copy_context
from typing import Any, Generic, TypeVar

import anyio
from anyio.abc import TaskGroup

from callboard.errors import Refusal

Message = TypeVar("Message")
Job = tuple["Actor[Any]", Callable[..., Awaitable[Any]], tuple[Any, ...]]


class Mailbox(Generic[Message]):
    """Hands messages to a handler one at a time, in order."""

    def __init__(self, handle: Callable[[Message], None], capacity: int = 1024) -> None:
        self._handle = handle
        self._capacity = capacity
        self._queue: deque[Message] = deque()
        self._busy = False
        self.closed = False

    def put(self, message: Message, reserved: bool = False) -> None:
        """Outcomes and cancels are `reserved`: there is always room for them. A closed mailbox drops all."""
        if not reserved and len(self._queue) >= self._capacity:
            raise Refusal(f"A mailbox is full ({self._capacity} messages).")
        self._queue.append(message)
        if self._busy:
            return
        self._busy = True
        try:
            while self._queue and not self.closed:
                self._handle(self._queue.popleft())
        finally:
            self._busy = False
            self._queue.clear()


class Crew:
    """The child tasks of actors that stop together."""

    def __init__(self, group: TaskGroup, context: Context | None = None) -> None:
        self._group = group
        self.context = context or copy_context()
        self._scopes: set[anyio.CancelScope] = set()
        self._vacancy: list[Job] | None = None
        self.stopped = False

    def spawn(self, job: Job) -> None:
        if self._vacancy is not None and not self._vacancy:
            self._vacancy.append(job)
        elif not self.stopped:
            self.context.copy().run(self._group.start_soon, self._work, job)

    def stop(self) -> None:
        self.stopped = True
        for scope in self._scopes:
            scope.cancel()

    async def _work(self, job: Job) -> None:
        """A task that has posted an outcome stays on for the first job that the outcome causes."""
        jobs = [job]
        with anyio.CancelScope() as scope:
            self._scopes.add(scope)
            try:
                while jobs and not self.stopped:
                    actor, work, arguments = jobs.pop()
                    try:
                        outcome = await work(*arguments)
                    except Exception as error:
                        return actor.crash(error)
                    if outcome is not None:
                        self._vacancy = jobs
                        actor.mailbox.put(outcome, reserved=True)
                        self._vacancy = None
            finally:
                self._scopes.discard(scope)
        return None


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

    def spawn(self, work: Callable[..., Awaitable[Message | None]], *arguments: Any) -> None:
        """Do slow work in a child task. What it returns comes back as a message."""
        self.crew.spawn((self, work, arguments))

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
