"""Handing committed events to a team's observers. Over all processes that have observers, each event is seen once."""

import asyncio
import inspect
from collections.abc import Awaitable, Collection, Sequence
from contextlib import suppress

import anyio

from callboard.actors.isolation import run_isolated
from callboard.actors.mailbox import Mailbox
from callboard.actors.team_spec import TeamSpec
from callboard.core.ports.journal import JournalConnection
from callboard.errors import RunSuspended, UnreadableRun
from callboard.log import warn_of
from callboard.messages.records import Record, decode

BACKLOG = 1024
"""Commits that async observers may be behind. Later events wait in the journal until they have caught up."""
FLUSH = 5.0
"""Seconds that async observers get to catch up when the team is closed."""


class Observers:
    """Calls each observer at once, with an event of its own. What an async one returns is awaited here, in order."""

    def __init__(self, team: TeamSpec, journal: JournalConnection) -> None:
        self.exist = bool(team.observers)
        self._team = team
        self._journal = journal
        self._mailbox: Mailbox[list[Awaitable[object]] | anyio.Event] = Mailbox(4 * BACKLOG)

        self._left_behind: set[str] = set()
        """Runs that have events waiting in the journal. Their later ones wait too, so that the order is kept."""
        self._fell_behind = asyncio.Event()

    def have_room_for(self, run_id: str) -> bool:
        return self._mailbox.unread < BACKLOG and run_id not in self._left_behind

    def leave_behind(self, run_id: str) -> None:
        self._left_behind.add(run_id)
        self._fell_behind.set()

    def tell(self, run_id: str, records: Sequence[Record]) -> None:
        returned = []
        for record in records if self.exist else ():
            for observer in self._team.observers:
                try:
                    returned.append(observer(decode(run_id, record)))
                except Exception as error:
                    warn_of("observer failed", error, self._team.redactor.text, run=run_id)
        if awaitables := [each for each in returned if inspect.isawaitable(each)]:
            self._mailbox.post(awaitables)

    async def collect(self, run_ids: Collection[str] | None) -> None:
        """Take over the events that were written without observers, such as a decision from the command line."""
        for run, first, last in await self._journal.take_unobserved(self._team.name, run_ids) if self.exist else ():
            if self._mailbox.unread >= BACKLOG:
                await self._caught_up()
            with suppress(UnreadableRun):
                self.tell(run.id, await self._journal.scan(run, first - 1, last - first + 1))

    async def catch_up(self) -> None:
        """For as long as the runtime lives, fetch the events that were left in the journal for want of room."""
        while await self._fell_behind.wait():
            self._fell_behind.clear()
            await self.collect(list(self._left_behind))
            if not self._fell_behind.is_set():
                self._left_behind.clear()

    async def run(self) -> None:
        try:
            while True:
                message = await self._mailbox.receive()
                if isinstance(message, anyio.Event):
                    message.set()
                    continue
                for awaitable in message:
                    try:
                        await run_isolated(lambda: awaitable, None)  # noqa: B023
                    except Exception as error:
                        warn_of("observer failed", error, self._team.redactor.text)
        finally:
            self._mailbox.close(RunSuspended())

    async def flush(self) -> None:
        if self.exist:
            with anyio.move_on_after(FLUSH):
                while self._left_behind:
                    await self._caught_up()
                await self._caught_up()

    async def _caught_up(self) -> None:
        await self._mailbox.send(reached := anyio.Event())
        await reached.wait()
