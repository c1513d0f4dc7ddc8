"""The libraries that only some formats need."""

import importlib
from types import ModuleType

from callboard.errors import MissingExtra
from callboard.toolkit.reading.source import Unreadable


def optional(module: str, feature: str) -> ModuleType:
    """Without it the read ends in a warning that has the install command, and the run goes on."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise Unreadable("missing_extra", str(MissingExtra(feature, "files"))) from None
