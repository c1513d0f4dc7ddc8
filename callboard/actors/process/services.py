"""What a process offers to the actors of its runs and tasks."""

import asyncio
from dataclasses import dataclass, field

from callboard.actors.process.kept import Kept
from callboard.actors.process.open_runs import OpenRuns
from callboard.actors.team_spec import Sourced, TeamSpec
from callboard.actors.workflow.parking import Parking


@dataclass(frozen=True, eq=False, repr=False)
class Services:
    team: TeamSpec
    worker: str
    """The id under which this process holds tasks."""
    runs: OpenRuns
    sourced: Sourced
    parking: Parking = field(default_factory=Parking)
    kept: Kept = field(default_factory=Kept)
    draft_begun: asyncio.Event = field(default_factory=asyncio.Event)
    unfinished_effects: set[str] = field(default_factory=set)
    """The keys of effects that this process started and has not seen end. A thread of theirs may yet act."""
