"""The events of many runs as one stream."""

from collections.abc import AsyncIterator, Collection, Mapping

from callboard.actors.process.writer import PAGE
from callboard.core.ports.journal import UNDER_WAY, UNENDED, JournalConnection, Listing, RunKey
from callboard.errors import UnreadableRun
from callboard.log import warn
from callboard.messages.events import StoredEvent
from callboard.messages.records import decode
from callboard.messages.results import WatchCursor

MARK = ""
"""No run has this id. Under it, a cursor keeps the journal's mark, which stands for all the runs that had ended."""


async def cursor_now(journal: JournalConnection, team: str | None) -> tuple[WatchCursor, list[str]]:
    """Where the journal ends, and the runs that have not ended."""
    mark = (await journal.wakings(team, None)).mark
    unended = [run.id for run in await journal.runs(Listing(team, UNENDED))]
    heads = await journal.heads([*unended, *(await journal.wakings(team, mark)).runs])
    cursor = WatchCursor({MARK: mark} | {name: head.seq for name, head in heads.items()})
    cursor.nonces = {name: head.nonce for name, head in heads.items()}
    return cursor, [
        name for name in dict.fromkeys([*unended, *heads]) if name in heads and heads[name].status in UNENDED
    ]


async def watch(
    journal: JournalConnection, team: str | None, cursor: Mapping[str, int], only: Collection[str] | None
) -> AsyncIterator[StoredEvent]:
    """A run that has taken the id of a deleted one is given from its start. A damaged one is passed over."""
    seen, nonces = dict(cursor), dict(getattr(cursor, "nonces", {}))
    followed = list(seen)
    if (mark := seen.get(MARK)) is None:
        mark = (await journal.wakings(team, None)).mark
        followed = [run.id for run in reversed(await journal.runs(Listing(team)))] if only is None else list(only)
        seen = dict.fromkeys(followed, 0) | seen
    while True:
        mark, woken = await journal.wakings(team if only is None else None, mark)
        names = [name for name in dict.fromkeys([*followed, *woken]) if only is None or name in only]
        heads = await journal.heads(names)
        for run_id, head in [(name, heads[name]) for name in names if name in heads]:
            after = seen.get(run_id, woken.get(run_id, 1) - 1)
            after = 0 if nonces.get(run_id, head.nonce) != head.nonce or after > head.seq else after
            seen[run_id], nonces[run_id] = head.seq, head.nonce
            try:
                key = RunKey(run_id, head.nonce)
                while after < head.seq and (page := await journal.scan(key, after, min(PAGE, head.seq - after))):
                    after = page[-1].seq
                    for record in page:
                        yield decode(run_id, record)
            except UnreadableRun as error:
                warn("run skipped", error=str(error), run=run_id)
        followed = [name for name, head in heads.items() if head.status in UNDER_WAY]
        await journal.changed()
