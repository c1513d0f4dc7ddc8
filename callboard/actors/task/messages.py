"""What the actors of one task say to each other.

A task is driven by a *runner*, such as a model's conversation or a workflow's function. A runner has no effect on the
world by itself: it asks its supervisor, and then waits for the reply in its own mailbox.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from callboard.core.board.state import CallState
from callboard.core.tools.contract import Tool
from callboard.core.tools.output import Output
from callboard.core.workflow.values import ValueType
from callboard.messages.events import StoredEvent
from callboard.messages.tasks import Wait


@dataclass(frozen=True)
class CallTools:
    """From the runner: carry out these calls, which the journal has. The reply is `CallsEnded`."""

    calls: Sequence[CallState]
    batch_id: str
    """The same for all calls that were asked for together."""
    tools: Mapping[str, Tool]
    returns: ValueType | None = None
    """For a workflow's step: the type by which its value is stored."""


@dataclass(frozen=True)
class CallsEnded:
    """To the runner: what became of the calls. Those that have no result yet wait for one of `waits`."""

    batch_id: str
    events: Sequence[StoredEvent]
    waits: tuple[Wait, ...] = ()


@dataclass(frozen=True)
class WaitFor:
    """From the runner: give the task up until one of these is met. `memo` is handed to the next runner."""

    waits: tuple[Wait, ...]
    memo: object


@dataclass(frozen=True)
class ProposeAnswer:
    """From the runner: complete the task. There is a reply, `SentBack`, only if it was not completed."""

    output: Output
    memo: object


@dataclass(frozen=True)
class SentBack:
    """To the runner: a hook rejected the answer with this feedback, or else mail came that it has yet to read."""

    feedback: str | None


@dataclass(frozen=True)
class Fail:
    """From the runner: fail the task, once its effects in flight have their results."""

    code: str
    message: str


@dataclass(frozen=True)
class Look:
    """To a workflow's runner: one of its branches has been parked or can go on, or its function has ended."""


@dataclass(frozen=True)
class Drain:
    """From the coordinator: start no new effect, and end once those in flight have."""


SupervisorMessage = CallTools | WaitFor | ProposeAnswer | Fail | Drain
RunnerMessage = CallsEnded | SentBack | Look
