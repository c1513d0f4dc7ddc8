"""Warnings about a program's own callbacks, for which the journal has no place."""

import logging


def warn(event: str, **fields: object) -> None:
    """Through structlog if the program has set it up, and otherwise through `logging`, to stderr."""
    import structlog

    if structlog.is_configured():
        structlog.get_logger("callboard").warning(event, **fields)
    else:
        logging.getLogger("callboard").warning("%s %r", event, fields)
