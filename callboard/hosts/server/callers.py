"""Who is calling, and which runs they may see."""

import inspect
import json
import secrets
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request

from callboard.errors import ConfigurationError
from callboard.messages.tasks import RequestKind


@dataclass(frozen=True)
class Caller:
    """What an `authorize` function returns for someone who may come in."""

    name: str
    """Recorded with their decisions."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """They see only the runs that have these items, and the runs that they start get them."""
    approves: bool = True
    """If false, they may answer questions, but decide no other request and send no signal."""

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name and isinstance(self.metadata, Mapping)):
            raise ConfigurationError('A Caller has a name and a dict of metadata, as in Caller("ana", {"shop": 7}).')


Authorize = Callable[[Request], Caller | Awaitable[Caller | None] | None]
OPERATOR = Caller("operator")
"""Whoever has the token."""
SCOPE_KEY = "callboard.caller"


async def identify(request: Request, token: str | None, authorize: Authorize | None) -> Caller | None:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if token and scheme.lower() == "bearer" and secrets.compare_digest(given.strip().encode(), token.encode()):
        return OPERATOR
    found = authorize(request) if authorize else None
    caller = await found if inspect.isawaitable(found) else found
    if not (caller is None or isinstance(caller, Caller)):
        raise ConfigurationError(f"authorize returns a Caller or None; got {type(caller).__name__}.")
    return caller


def may_see(caller: Caller, metadata: Mapping[str, Any]) -> bool:
    """Values are compared as the journal's index compares them: true is not 1, but 1.0 is."""
    return all(name in metadata and _json(metadata[name]) == _json(value) for name, value in caller.metadata.items())


def may_decide(caller: Caller, kind: RequestKind) -> bool:
    return caller.approves or kind == "question"


def metadata_for(caller: Caller, given: Mapping[str, Any]) -> dict[str, Any]:
    """The metadata that a caller asks for, with the items that confine them."""
    if not may_see(caller, merged := {**caller.metadata, **given}):
        raise HTTPException(403, f"You cannot choose these items of the metadata: {', '.join(caller.metadata)}.")
    return merged


def _json(value: Any) -> str:
    return json.dumps(json.loads(json.dumps(value, default=str), parse_float=_number), sort_keys=True)


def _number(text: str) -> float:
    return int(value) if (value := float(text)).is_integer() else value


async def _caller_of(request: Request) -> Any:
    return request.scope[SCOPE_KEY]


Calling = Annotated[Caller, Depends(_caller_of)]
