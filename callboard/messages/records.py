"""Events as the rows that a journal stores: versioned JSON text with a checksum."""

import zlib
from typing import Any, NamedTuple, get_args

from pydantic import ValidationError
from pydantic_core import to_json

from callboard.errors import JournalError, UnreadableRun
from callboard.messages.events import StoredEvent

FORMAT = 2
"""Of the tables and of the events in them. Opening an older journal migrates it."""
TYPES: dict[str, type[StoredEvent]] = {
    name: kind for kind in get_args(StoredEvent) for name in get_args(kind.model_fields["type"].annotation)
}
_CHECKSUM_LENGTH = len('{"crc":"00000000",')


class Record(NamedTuple):
    """One event of a run. The first member of `body` is a CRC-32 of the other members and columns."""

    seq: int
    task_id: str
    format: int
    type: str
    body: str


def place(event: StoredEvent, where: dict[str, Any]) -> tuple[Record, StoredEvent]:
    """The record of an event with the fields that say where it stands, and the event as it will be read from that."""
    own = event.model_dump_json(exclude_defaults=True)
    json = to_json(where).decode()[:-1] + ("}" if own == "{}" else f",{own[1:]}")
    try:
        stored = TYPES[event.type].model_validate_json(json)
    except ValidationError:
        raise ValueError(f"A {event.type} event holds a value of the wrong type.") from None
    return seal(stored.seq, stored.task_id, stored.type, json), stored


def seal(seq: int, task_id: str, kind: str, json: str) -> Record:
    """The record of an event that is given as a JSON object."""
    return Record(seq, task_id, FORMAT, kind, _checksum(seq, task_id, kind, json[1:]) + json[1:])


def decode(run_id: str, record: Record) -> StoredEvent:
    """A new event, which shares nothing with any other. Raises `UnreadableRun`."""
    seq, task_id, version, kind, body = record
    if isinstance(version, int) and version > FORMAT:
        raise UnreadableRun(str(too_new(f"run '{run_id}' has an event in format {version}")), misuse=True)
    try:
        members = body[_CHECKSUM_LENGTH:]
        if version != FORMAT or not body.startswith(_checksum(seq, task_id, kind, members)):
            raise damaged(run_id, f"event {seq} does not match its checksum")
        event = TYPES[kind].model_validate_json("{" + members)
    except (TypeError, ValueError, KeyError):
        raise damaged(run_id, f"event {seq} is not valid") from None
    if event.run_id != run_id:
        raise damaged(run_id, f"event {seq} belongs to another run")
    return event


def damaged(run_id: str, how: str) -> UnreadableRun:
    return UnreadableRun(f"Run '{run_id}' is damaged: {how}. Restore a backup, or delete that run.")


def too_new(what: str) -> JournalError:
    return JournalError(
        f"The journal was written by a newer Callboard: {what}, and this version reads up to "
        f"format {FORMAT}. Upgrade Callboard. The journal was not changed.",
        misuse=True,
    )


def _checksum(seq: int, task_id: str, kind: str, members: str) -> str:
    crc = zlib.crc32(f"{seq} {task_id} {kind} {members}".encode())
    return f'{{"crc":"{crc:08x}",'
