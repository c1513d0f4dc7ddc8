"""Snapshots of long chats, so that a follow-up in a new process does not fold all that came before it.

A snapshot is only a cache. One that is damaged, or that other code has made, is passed over, and the events are read.

A board is a graph, which pickle can store and JSON cannot. But a journal may come from anyone, so the pickle is given
no class or function of ours. It can only ask `_blank` for an empty object of one of the fold's own types.
"""

import hashlib
import io
import pickle
import sys
from collections import defaultdict, deque
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pydantic

from callboard.actors.process.feed import Memo
from callboard.core.board.state import Board

EVERY = 100
"""New events that call for a new snapshot. A board with many tasks waits for one more for each."""
OWN_TYPES = ("callboard.core.", "callboard.messages.", "callboard.actors.process.feed", __name__)
CONTAINERS = {kind.__name__: kind for kind in (defaultdict, deque, dict, int, list)}


class Snapshot(NamedTuple):
    board: Board
    memos: dict[str, Memo]


def is_due(board: Board, last: int) -> bool:
    """Only a run that has had a follow-up is likely to be opened again and again."""
    return board.stop is not None and board.round.first > 1 and board.seq - last >= EVERY + len(board.tasks)


def pack(snapshot: Snapshot) -> bytes | None:
    """None if the board's tasks depend on each other in too long a chain."""
    try:
        _Packer(file := io.BytesIO(), protocol=5).dump(snapshot)
    except RecursionError:
        return None
    return _checksum(data := file.getvalue()) + data


def unpack(stored: bytes) -> Snapshot | None:
    checksum, data = stored[:32], stored[32:]
    if checksum != _checksum(data):
        return None
    try:
        return Snapshot(*_Unpacker(io.BytesIO(data)).load())
    except Exception:
        return None


class _Packer(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if not kind.__module__.startswith(OWN_TYPES):
            return NotImplemented
        name = kind.__module__, kind.__name__
        return (_blank, (*name, *value)) if isinstance(value, tuple) else (_blank, name, value.__getstate__())


class _Unpacker(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # A pickle can set attributes on whatever it is given, so it gets a wrapper that is thrown away.
        return partial(_blank) if name == _blank.__name__ else CONTAINERS[name]


def _blank(module: str, name: str, *items: object) -> object:
    kind = vars(sys.modules[module])[name]
    if not kind.__module__.startswith(OWN_TYPES):
        raise pickle.UnpicklingError(name)
    return tuple.__new__(kind, items) if issubclass(kind, tuple) else object.__new__(kind)


def _digest_of_code() -> bytes:
    """Of all that decides what a fold gives, so that no snapshot outlives a change to it."""
    package = Path(__file__).parents[2]
    files = sorted(file for folder in ("core", "messages") for file in (package / folder).rglob("*.py"))
    return hashlib.sha256(b"".join([pydantic.VERSION.encode(), *map(Path.read_bytes, files)])).digest()


_CODE = _digest_of_code()


def _checksum(data: bytes) -> bytes:
    return hashlib.sha256(_CODE + data).digest()
