"""The journal that a command works on."""

import os
import shlex
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AbstractAsyncContextManager, aclosing
from pathlib import Path
from typing import cast

from callboard import AgentEvent, AgentPool, AgentPoolStore, Policy, RunNotFound
from callboard.hosts.cli.options import DEFAULT_JOURNAL
from callboard.messages.events import RunStarted


def existing_pool(journal: str | AgentPoolStore | None) -> AgentPool:
    """For commands that only read or decide, which must not leave an empty journal behind a typing error."""
    pool = AgentPool(journal or DEFAULT_JOURNAL)
    if pool.store.paths and not pool.store.paths[0].exists():
        raise RunNotFound(f"There is no journal at {pool.store.paths[0]}. Start a run here, or give --journal.")
    return pool


async def newest(pool: AgentPool) -> str:
    if not (found := await pool.runs(limit=1)):
        raise RunNotFound("There are no runs. Start one with `callboard run`.")
    return found[0].id


async def start_of(pool: AgentPool, run_id: str) -> RunStarted:
    async with closing(pool.events(run_id)) as events:
        start = await anext(events)
    assert isinstance(start, RunStarted)
    return start


async def policies_of(pool: AgentPool, run_id: str) -> tuple[Policy, ...]:
    policies: tuple[Policy, ...] = ()
    async for event in pool.events(run_id):
        if event.type == "run_started" or event.type == "restrictions_changed":
            policies = event.restrictions.policies
    return policies


def closing(events: AsyncIterator[AgentEvent]) -> AbstractAsyncContextManager[AsyncIterator[AgentEvent]]:
    """A stream that is left early has to let go of its journal before the loop ends."""
    return aclosing(cast(AsyncGenerator[AgentEvent, None], events))


def command(pool: AgentPool, *words: str) -> str:
    """A command to print for the user, which finds this journal."""
    named = os.environ.get("CALLBOARD_JOURNAL")
    if not pool.store.paths:
        flag = [] if named else ["--journal", "URL"]
    else:
        path = pool.store.paths[0]
        flag = [] if path == Path(named or DEFAULT_JOURNAL).resolve() else ["--journal", str(path)]
    return shlex.join(["callboard", *words, *flag])
