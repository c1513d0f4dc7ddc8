"""Where a model's calls would go, found out without making one."""

import os

from callboard.adapters.dialects import DIALECTS
from callboard.adapters.providers import LlmConfig
from callboard.adapters.providers.config import locate


def keys_that_are_set() -> list[str]:
    """The names of the providers' variables that hold a key."""
    return sorted({key for row in DIALECTS.values() for key in row.key_variables if os.environ.get(key)})


def destination(model: str, base_url: str | None) -> str:
    """Raises `ConfigurationError` if the settings cannot work."""
    server = locate(LlmConfig(model, base_url=base_url))
    return f"{server.address}, with {f'the key from {server.key_variable}' if server.key else 'no key'}"
