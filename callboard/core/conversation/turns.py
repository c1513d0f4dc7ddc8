"""Whether a model may be called: the reservation before a call, and the wait after one that failed."""

from typing import Literal, NamedTuple

from callboard.core.board import budget, mail, tasks
from callboard.core.board.budget import Exceeded, Grant, Quote
from callboard.core.board.state import Board, Deciding, Events, TaskState
from callboard.core.conversation.compaction import PromptSize
from callboard.core.conversation.state import size_of_attachment
from callboard.errors import ModelError
from callboard.messages import events as ev
from callboard.messages.tasks import Retry, Wait

LONGEST_PAUSE = 60.0
ASSUMED_OUTPUT = 4096
"""Reserved for a client that states no limit, until one of its calls shows what it takes."""


class Turn(NamedTuple):
    """A model call that an agent wants to make."""

    model: str
    max_tokens: int | None
    prompt: PromptSize
    usd_for_input_token: float
    usd_for_output_token: float
    summarises: bool


class NotYet(NamedTuple):
    """The turn must wait until the run has events after `seq`, or until something else has been done first."""

    seq: int
    first: Literal["summarise", "screen mail"] | None = None


def reserve(
    board: Board, task: TaskState, turn: Turn, may_compact: bool, hooks: tuple[str, ...]
) -> Deciding[Grant | NotYet]:
    """Hold the most that the call can cost, so that calls side by side cannot overspend together."""
    if task.compaction_due and may_compact:
        return NotYet(board.seq, "summarise")
    if task.inbox and mail.unscreened(task, hooks):
        return NotYet(board.seq, "screen mail")
    grant = budget.grant_turn(task.meters, task.turns, _quote(board, task, turn))
    if isinstance(grant, Exceeded):
        yield from tasks.run_out(board, task, grant)
    if not isinstance(grant, Grant):
        return NotYet(board.seq)
    if task.inbox and not turn.summarises:  # Mail is taken here, between turns, and nowhere else.
        yield from mail.deliver(task)
    yield ev.ModelCallStarted(task_id=task.id, model=turn.model, tokens=grant.tokens, usd=grant.usd)
    return grant


def is_held_up(board: Board, task: TaskState, turn: Turn) -> bool:
    """Whether other calls' reservations still leave no room for this one."""
    return budget.grant_turn(task.meters, task.turns, _quote(board, task, turn)) is None


def retry_wait(error: ModelError, failures: int, retry: Retry, jitter: float) -> float | None:
    """Seconds until the next try after `failures` in a row, or None if there is no point. Jitter is 0 to 1."""
    if not error.retryable or (error.retry_after or 0) > retry.longest_retry_after:
        return None
    backoff = min(retry.longest_wait, retry.first_wait * 2.0 ** min(failures - 1, 30))
    return max(error.retry_after or 0, backoff * (1 + jitter) / 2)


def ride_out(
    board: Board, task: TaskState, failed: ev.ModelCallFailed, retry: Retry, asked: float, jitter: float
) -> Events:
    """Put the task to sleep while its provider is busy, for longer each time, or fail it once its patience is gone."""
    waited = board.now - (task.busy_since or board.now)
    if waited + asked >= retry.patience:
        yield failed
        yield from tasks.fail(board, task, "model_error", f"{failed.error} (after waiting for {waited:.0f} s)")
        return
    wait = max(asked, min(LONGEST_PAUSE, max(retry.first_wait, waited)) * (1 + jitter) / 2)
    yield failed.model_copy(update={"retry_in": wait})
    yield from tasks.wait(board, task, (Wait(until=board.now + wait, seconds=wait),))


def _quote(board: Board, task: TaskState, turn: Turn) -> Quote:
    size = turn.prompt
    if task.inbox and not turn.summarises:
        mailed = sum(
            len(item.text.encode()) + 100 + sum(map(size_of_attachment, item.attachments)) for item in task.inbox
        )
        size = PromptSize(size.counted, size.added + mailed)
    return quote(turn._replace(prompt=size), board.largest_call.get(turn.model))


def quote(turn: Turn, largest: int | None) -> Quote:
    """`largest` is the size of this model's largest call so far."""
    size = turn.prompt
    if turn.max_tokens:
        # A byte is never more than a token, so the prompt cannot cost more than is reserved for it.
        tokens, output, least, guess = size.counted + size.added, turn.max_tokens, budget.SMALLEST_REPLY, False
    else:
        # This client cannot be told to be brief, so a call has to fit at the size of its largest.
        tokens = size.likely if largest is None else min(size.likely, max(largest, size.likely - size.counted))
        output = ASSUMED_OUTPUT if largest is None else max(1, largest - tokens)
        least, guess = 1 if largest is None else output, largest is None
    return Quote(tokens, output, tokens * turn.usd_for_input_token, output * turn.usd_for_output_token, least, guess)
