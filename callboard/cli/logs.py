"""`--log`: the one place where logging is configured."""

import logging
import os
import sys
from typing import Any

from callboard import AgentTeam, EventLogger


def logged(team: AgentTeam) -> AgentTeam:
    """The team with its events logged to stderr, if CALLBOARD_LOG says so. Workers inherit that."""
    return team.replace(observers=[*team.options["observers"], EventLogger()]) if configure() else team


def configure() -> bool:
    """Whether CALLBOARD_LOG asks for logs."""
    if not (style := os.environ.get("CALLBOARD_LOG")):
        return False
    import structlog

    renderer: Any = structlog.processors.JSONRenderer()
    if style != "json":
        # With `repr`, an escape sequence in a value stays text.
        renderer = structlog.dev.ConsoleRenderer(pad_event_to=19, colors=sys.stderr.isatty(), repr_native_str=True)
    structlog.configure(
        processors=[structlog.processors.add_log_level, _drop_time, structlog.processors.TimeStamper("iso"), renderer],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    return True


def _drop_time(logger: object, method: str, entry: Any) -> Any:
    """A live entry's timestamp says the same as its event's time."""
    entry.pop("time", None)
    return entry
