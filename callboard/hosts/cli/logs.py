"""`--log`: the one place where logging is configured."""

import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from callboard import AgentTeam

style: str | None = None
"""`console` or `json`, once this process logs."""


def configure(chosen: str | None) -> str | None:
    global style
    if not chosen:
        return None
    import logging

    import structlog

    style = os.environ["CALLBOARD_LOG"] = chosen  # A pool's workers inherit it.
    renderer: Any = structlog.processors.JSONRenderer()
    if style != "json":
        # With `repr`, an escape sequence in a value stays text.
        renderer = structlog.dev.ConsoleRenderer(pad_event_to=19, colors=sys.stderr.isatty(), repr_native_str=True)
    steps: list[Any] = [structlog.processors.add_log_level, _drop_time, structlog.processors.TimeStamper("iso")]
    structlog.configure(
        processors=[*steps, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    if style == "json":  # Warnings, ours and other libraries', must not break up the lines.
        handler = logging.StreamHandler()
        handler.setFormatter(structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=steps))
        logging.basicConfig(handlers=[handler])
        logging.captureWarnings(True)
    return style


def logged(team: "AgentTeam") -> "AgentTeam":
    """The team with its events logged to stderr, if this process logs."""
    from callboard import EventLogger

    observers = team.options["observers"]
    is_logged = any(isinstance(observer, EventLogger) and observer.is_default for observer in observers)
    return team.replace(observers=[*observers, EventLogger()]) if style and not is_logged else team


def note(text: str, error: bool) -> None:
    """What a command would have said to a person, as an entry."""
    import structlog

    logger = structlog.get_logger("callboard")
    (logger.error if error else logger.info)("note", text=text.strip())


def _drop_time(logger: object, method: str, entry: Any) -> Any:
    """A live entry's timestamp says the same as its event's time."""
    entry.pop("time", None)
    return entry
