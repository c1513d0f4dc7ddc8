"""Which of a connection's headers and variables are secret."""

import re
from collections.abc import Iterable, Mapping

from callboard.core.redaction import Redactor

_SECRET_NAME = re.compile(r"key|token|secret|passw|auth|cookie|credential|_pat$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")


def secret_values(named: Mapping[str, str]) -> list[str]:
    """The values with a secret's name, without a scheme such as "Bearer", and the passwords in URLs."""
    found = [re.sub(r"^\w+ ", "", value) for name, value in named.items() if _SECRET_NAME.search(name)]
    found += [password for value in named.values() for password in _URL_PASSWORD.findall(value)]
    return [value for value in found if len(value) >= 8]


def hide(text: str, secrets: Iterable[str]) -> str:
    return Redactor(secrets).text(text)
