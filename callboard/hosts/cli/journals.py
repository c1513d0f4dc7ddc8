"""The journal that a command works on."""

import os
import shlex
from pathlib import Path

from callboard import AgentPool, AgentPoolStore, ConfigurationError, RunNotFound
from callboard.hosts.cli.options import DEFAULT_JOURNAL


def default_journal() -> str:
    """Its folder keeps itself out of git."""
    folder = Path(DEFAULT_JOURNAL).parent
    try:
        if not folder.exists():
            folder.mkdir(mode=0o700, exist_ok=True)
            (folder / ".gitignore").write_text("*\n")
    except OSError as error:
        raise ConfigurationError(f"Cannot make {folder.resolve()}: {error.strerror}. Give --journal.") from None
    return DEFAULT_JOURNAL


def existing_pool(journal: str | AgentPoolStore | None) -> AgentPool:
    """For commands that only read or decide, which must not leave an empty journal behind a typing error."""
    pool = AgentPool(journal or DEFAULT_JOURNAL)
    if pool.store.paths and not pool.store.paths[0].exists():
        raise RunNotFound(f"There is no journal at {pool.store.paths[0]}. Start a run here, or give --journal.")
    return pool


def command(pool: AgentPool, *words: str) -> str:
    """A command to print for the user, which finds this journal."""
    named = os.environ.get("CALLBOARD_JOURNAL")
    if not pool.store.paths:
        flag = [] if named else ["--journal", "URL"]
    else:
        path = pool.store.paths[0]
        flag = [] if path == Path(named or DEFAULT_JOURNAL).resolve() else ["--journal", str(path)]
    return shlex.join(["callboard", *words, *flag])
