"""Finding the run in which a workflow goes on, when retention has deleted some of those between.

The journal notes the newest run of each such loop, under the first run's id. The first run is kept for as long as
that note is, so its id goes on reaching the loop, and cannot start a second one.
"""

from collections.abc import Collection

from callboard.core.ports.journal import JournalConnection

NEWEST = "newest:"


async def note(journal: JournalConnection, next_id: str) -> None:
    await journal.update_shared(_key(next_id), lambda stored, now: _later(stored, next_id))


async def find(journal: JournalConnection, next_id: str) -> str:
    """This successor or, if it has been deleted, the newest."""
    if await journal.heads([next_id]):
        return next_id
    noted, _ = await journal.read_shared(_key(next_id))
    return _later(noted.get(_key(next_id)), next_id)


async def first_runs(journal: JournalConnection) -> set[str]:
    return {key.removeprefix(NEWEST) for key in (await journal.read_shared(NEWEST))[0]}


async def forget(journal: JournalConnection, deleted: Collection[str]) -> None:
    """A loop is over when its newest run has been deleted."""
    for key in {_key(run_id) for run_id in deleted if "~" in run_id}:
        await journal.update_shared(key, lambda stored, now: None if stored in deleted else stored)


def _key(next_id: str) -> str:
    return NEWEST + next_id.rpartition("~")[0]


def _later(noted: str | None, next_id: str) -> str:
    """The two differ only in the number at their ends."""
    return max(noted or "", next_id, key=lambda name: (len(name), name))
