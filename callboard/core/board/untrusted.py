"""The mark of a run that has taken in untrusted content.

The mark belongs to the run and not to a conversation, since its agents share mail, memory, outputs and files. Only
events add to it, and nothing takes it away. Whatever carries words to another run carries the mark along.
"""

from collections.abc import Iterable
from dataclasses import dataclass

NOTE = "callboard.untrusted"
"""The note in which a tool names the sources of a result, if only its execution can know them."""
MOST_NAMED = 5


@dataclass(slots=True)
class Mark:
    sources: tuple[str, ...] = ()
    """The first few, in words."""
    since: int = 0
    """The event that set it."""

    def add(self, sources: Iterable[str], seq: int) -> None:
        self.sources = tuple(dict.fromkeys([*self.sources, *filter(None, sources)]))[:MOST_NAMED]
        self.since = self.since or (seq if self.sources else 0)
