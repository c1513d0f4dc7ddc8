"""The one logger, for what the journal has no place for: tracebacks, and trouble with a program's own callbacks.

Entries pass through structlog, as the program has configured it, to the standard logger named "callboard".
"""

import logging
import re
import traceback
from collections.abc import Callable


def warn(event: str, **fields: object) -> None:
    import structlog

    structlog.wrap_logger(logging.getLogger("callboard")).warning(event, **fields)


def warn_of(event: str, error: BaseException, redact: Callable[[str], str], **fields: object) -> None:
    """Log an exception with its traceback. That goes as text, since a renderer would show secrets among the locals."""
    text = redact("".join(traceback.format_exception(error)))[-20_000:]
    printable = re.sub(r"[^\n\x20-\x7e]", lambda found: found[0] if found[0].isprintable() else repr(found[0]), text)
    warn(event, exception=printable, **fields)
