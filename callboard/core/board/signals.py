"""Signals: named values that a program sends to a run, and that its workflows take in the order of their coming."""

from typing import Any

from callboard.core.board.state import Board, Deciding
from callboard.errors import Refusal, RunConflict
from callboard.messages import events as ev
from callboard.text import as_text

LARGEST = 64 * 1024
MOST_WAITING = 1000


def send(board: Board, name: str, value: Any, key: str | None) -> Deciding[str | None]:
    """Returns the id of the run to send it to instead, if the workflow has gone on there."""
    if not 0 < len(name) <= 200 or len(as_text(value)) > LARGEST:
        raise Refusal(f"A signal's name has 1 to 200 characters, and its value {LARGEST:,} at most.")
    if key in board.signal_keys:
        return None
    if board.successor:
        return board.successor.next_id
    if board.ended and board.status != "failed":  # A failed run may be retried.
        raise RunConflict(f"Run '{board.run_id}' has ended, so nothing would receive the signal.")
    if sum(map(len, board.signals.values())) >= MOST_WAITING:
        raise Refusal(f"Run '{board.run_id}' has {MOST_WAITING:,} signals that it has not taken, which is the limit.")
    yield ev.SignalSent(name=name, value=value, key=key)
    return None
