"""Events as rows of versioned JSON text."""

from typing import get_args

from pydantic import ValidationError

from callboard.errors import JournalError
from callboard.messages.events import StoredEvent

FORMAT = 1
"""Of the tables and of the events in them. A later format upcasts older events in `decode`."""
TYPES: dict[str, type[StoredEvent]] = {
    name: kind for kind in get_args(StoredEvent) for name in get_args(kind.model_fields["type"].annotation)
}


def encode(event: StoredEvent) -> tuple[str, int, str, int, str, str]:
    """run_id, seq, task_id, format, type, body."""
    body = event.__pydantic_serializer__.to_json(event, exclude_defaults=True).decode()
    return event.run_id, event.seq, event.task_id, FORMAT, event.type, body


def decode(version: int, kind: str, body: str) -> StoredEvent:
    if version > FORMAT or kind not in TYPES:
        raise too_new(f"a '{kind}' event in format {version}")
    try:
        event: StoredEvent = TYPES[kind].__pydantic_validator__.validate_json(body)
    except ValidationError as error:
        problem = error.errors()[0]["msg"]
        raise JournalError(f"The journal holds a damaged '{kind}' event: {problem}. Restore a backup.") from None
    return event


def too_new(what: str) -> JournalError:
    return JournalError(
        f"The journal was written by a newer Callboard: it has {what}, and this version reads up to "
        f"format {FORMAT}. Upgrade Callboard. The journal was not changed.",
        misuse=True,
    )
