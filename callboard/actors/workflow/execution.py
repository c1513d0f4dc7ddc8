"""One execution of a workflow's function. It can outlive the lease that began it, parked at its waits."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, Protocol, TypeVar

from callboard.actors.task.setup import TaskSetup
from callboard.core.ports.content import ContentStore
from callboard.core.tools.contract import Tool
from callboard.core.workflow.ledger import Branch, Ledger, Mismatch, Place, Step, name_of
from callboard.core.workflow.steps import Check
from callboard.core.workflow.values import ValueType
from callboard.errors import ConfigurationError
from callboard.messages.tasks import Wait

T = TypeVar("T")

MOST_STEPS = 100_000
REFUSALS = 1000
"""How often a function that swallows its abandonment is told again, before it is left waiting for ever."""


class Abandoned(BaseException):
    """This execution may make no more steps. The run goes on in another, which starts from the top."""


class Order(NamedTuple):
    """A step that the function wants."""

    place: Place
    arguments: dict[str, Any]
    digest: str
    changes_things: bool
    tool: Tool | None = None
    """None for one of the workflow's own steps."""
    returns: ValueType | None = None
    given: Any = None
    check: Check | None = None


class Host(Protocol):
    """Whoever has the execution now: a runner under its lease, or a replay."""

    setup: TaskSetup
    content: ContentStore

    def tool_named(self, name: str) -> Tool | None: ...

    def reached(self, step: Step, order: Order) -> None:
        """The function has come to a recorded step."""

    async def start(self, order: Order, failed_try: Step | None) -> Step: ...

    async def advance(self, step: Step, order: Order) -> Wait | None:
        """Take an open step as far as it goes. Returns what it has to wait for."""

    async def given_answer(self, task_id: str) -> Any: ...

    def look(self) -> None:
        """A branch has been parked, or the execution has an outcome."""


@dataclass(frozen=True)
class Returned:
    value: Any


class Execution:
    """The function's branches are tasks of their own. Each is busy, parked, or waiting for the branches below it."""

    host: Host

    def __init__(self) -> None:
        self.ledger = Ledger()
        self.outcome: Returned | BaseException | None = None
        self.host_failure: Exception | None = None
        self.busy = 1
        self.parked: dict[asyncio.Future[None], Wait | None] = {}
        """A branch without a wait has come to a new step, and is held until the others have replayed theirs."""
        self.is_replaying = True
        self._task: asyncio.Task[None] | None = None
        self._refusals = 0

    def begin(self, function: Callable[[], Coroutine[Any, Any, Any]]) -> None:
        async def contained() -> None:
            try:
                self.end(Returned(await function()))
            except BaseException as error:
                self.end(error)

        self._task = self._task or asyncio.create_task(contained())

    def end(self, outcome: Returned | BaseException) -> None:
        """The first outcome stands, and every step is refused from then on."""
        if self.outcome is None:
            self.outcome = outcome
            self.host.look()

    def abandon(self) -> asyncio.Task[None] | None:
        """Returns the function's task, which may take a moment to unwind."""
        self.outcome = self.outcome or Abandoned()
        for parked in list(self.parked):
            parked.cancel()
        if self._task:
            self._task.cancel()
        return self._task

    async def refuse(self, why: BaseException | None = None) -> NoReturn:
        if why:
            self.end(why)
        self._refusals += 1
        await (asyncio.sleep(0) if self._refusals < REFUSALS else asyncio.Future())
        raise Abandoned

    def wake(self, parked: asyncio.Future[None]) -> None:
        del self.parked[parked]
        self.busy += 1
        if not parked.done():
            parked.set_result(None)

    async def make(self, order: Order, hidden: Step | None) -> Step:
        """A step with its result: recorded, gone on with, or new. `hidden` is an unreached step of a branch above."""
        if self.outcome:
            await self.refuse()
        try:
            step = self.ledger.reach(order.place, order.digest, order.arguments)
            is_new = step is None or step.is_to_be_retried
            if is_new and order.changes_things and (left := self.unreached(order.place[0]) or hidden):
                raise Mismatch(f"it recorded {left}, but now comes to {name_of(order.place)} without it")
        except Mismatch as mismatch:
            await self.refuse(mismatch)
        if step:
            self.host.reached(step, order)
        if step and not is_new and step.started.call.id not in self.ledger.open:
            return step
        if is_new and self.ledger.steps_started >= MOST_STEPS and order.place[1] != "flow.continue_as_new":
            raise ConfigurationError(f"A workflow makes {MOST_STEPS:,} steps at most. Go on with flow.continue_as_new.")
        if self.is_replaying:
            await self._park(None)
        if is_new or step is None:
            step = await self.from_host(self.host.start(order, step))
        while step.started.call.id in self.ledger.open:
            if wait := await self.from_host(self.host.advance(step, order)):
                await self._park(wait)
        return step

    def unreached(self, branch: Branch, but: Branch | None = None) -> Step | None:
        return self.ledger.first_unreached(branch, but) if self.ledger.unreached(branch, but) else None

    async def from_host(self, work: Awaitable[T]) -> T:
        """The trouble of a lease or a journal is not the function's to catch."""
        try:
            value = await work
        except Exception as error:
            self.host_failure = self.host_failure or error
            await self.refuse(error)
        if self.outcome:
            await self.refuse()
        return value

    async def _park(self, wait: Wait | None) -> None:
        parked: asyncio.Future[None] = asyncio.Future()
        self.parked[parked] = wait
        self.busy -= 1
        self.host.look()
        await parked
        if self.outcome:
            await self.refuse()
