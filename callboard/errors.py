"""Every exception that Callboard raises on purpose. Any layer may import this module."""

import sys
from typing import Literal


class CallboardError(Exception):
    """The base of Callboard's exceptions. The message names the thing, the cause and the way out."""


class ConfigurationError(CallboardError, ValueError):
    """A tool, agent, team, plan or setting cannot work as it was given."""


class MissingExtra(ConfigurationError, ImportError):
    """A feature needs packages that are not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        from importlib.util import find_spec

        # For this Python, where Callboard is installed already, so that only the extra's own packages are fetched.
        python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
        install = f"{python} -m pip install" if find_spec("pip") else f"uv pip install --python {python}"
        super().__init__(f"{feature} needs the '{extra}' extra. Install it with: {install} \"callboard[{extra}]\"")
        self.feature = feature


class Refusal(CallboardError):
    """A request was understood and turned down. Nothing changed."""


class MessageRejected(Refusal):
    """A hook turned an incoming message down, with this feedback. Nothing was stored, and the run can go on."""


class RunNotFound(CallboardError, LookupError):
    """The journal holds no run with this id."""


class RunConflict(CallboardError):
    """The request contradicts what the journal holds for this run."""


class CodeChanged(RunConflict):
    """A workflow no longer makes the steps that its run recorded."""


class RunBusy(CallboardError):
    """Another live process is driving this run."""


class RunSuspended(CallboardError):
    """This process let go of the run before it stopped. It can be resumed."""


class WaitTimeout(CallboardError, TimeoutError):
    """The run did not stop in the time given. It goes on."""


class JournalError(CallboardError):
    """The journal cannot be opened, read or written. `misuse`: what was named cannot serve as a journal."""

    def __init__(self, message: str, *, misuse: bool = False) -> None:
        super().__init__(message)
        self.misuse = misuse


class UnreadableRun(JournalError):
    """One run's records are damaged, lost or too new. The journal's other runs are not affected."""


class FailedAssertion(AssertionError):
    """An assertion failed inside a scripted model. It is raised to the test, not recorded as the model's failure."""


class OutcomeUnknown(CallboardError):
    """Raised by a tool that cannot tell whether its effect happened."""


class Deferred(CallboardError):
    """Raised by a tool whose result will come from outside. The call waits, as a request, for `team.answer`.

    `note` is shown with the request. After `timeout` seconds the call ends with an unknown outcome.
    """

    def __init__(self, note: str = "", *, timeout: float | None = None) -> None:
        super().__init__(note)
        self.timeout = None if timeout is None else float(timeout)


class StepFailed(CallboardError):
    """Raised in a workflow by a step that did not complete.

    `status` is "failed", "denied", "timed_out", "cancelled", or "unknown" if its effect may have happened.
    """

    def __init__(self, message: str, status: str = "failed", step: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.step = step


class StalePreparation(CallboardError):
    """Raised by a tool, before any effect, when the world no longer matches what `prepare` saw."""


class ModelError(CallboardError):
    """A model call failed.

    `retryable`: the same request may pass later, after `retry_after` seconds if the provider said so.
    `billed`: the provider may have charged for it, so its reservation stays spent.
    `reason`: the provider is busy ("overload", "rate_limit"), or it refuses a part of the history, without which the
    request may pass ("reasoning", "picture").
    """

    def __init__(
        self,
        message: str,
        *,
        retryable: bool = False,
        retry_after: float | None = None,
        billed: bool = False,
        reason: Literal["overload", "rate_limit", "reasoning", "picture"] | None = None,
    ) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after = retry_after
        self.billed = billed
        self.reason = reason


class ContextOverflow(ModelError):
    """The prompt does not fit in the model's context."""


def first_error(error: BaseException) -> BaseException:
    """What a task group's failure began with."""
    return first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def describe(error: BaseException) -> str:
    """An exception as text for a person or a model."""
    error = first_error(error)
    try:
        text = str(error)
    except Exception:
        text = ""
    if isinstance(error, CallboardError):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
