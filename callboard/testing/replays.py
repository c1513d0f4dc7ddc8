"""`replay`: today's team code against a recorded run."""

import difflib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from callboard.adapters.journals.format_1.events import upcast_recording
from callboard.api import wiring
from callboard.api.pool import AgentPool
from callboard.api.team import AgentTeam
from callboard.core.ports.content import ContentStore
from callboard.errors import ConfigurationError, describe
from callboard.messages.events import StoredEvent
from callboard.testing.replay_walk import Point, Walk
from callboard.testing.stores import InMemoryToolkitContentStore


@dataclass(frozen=True)
class Difference:
    seq: int
    """The recorded event at which today's code goes another way."""
    task_id: str
    agent: str
    what: str
    recorded: str
    today: str

    @property
    def diff(self) -> str:
        """A unified diff from what was recorded to what today's code gives."""
        sides = self.recorded.split("\n"), self.today.split("\n")
        return "\n".join(difflib.unified_diff(*sides, "recorded", "today", lineterm=""))

    def __str__(self) -> str:
        place = f", in task '{self.task_id}' of {self.agent}" if self.task_id else ""
        return f"First difference at event {self.seq}{place}: {self.what}.\n{self.diff}"


@dataclass(frozen=True, repr=False)
class ReplayReport:
    run_id: str
    events: int
    decisions: int
    """How many came out as recorded."""
    difference: Difference | None

    @property
    def ok(self) -> bool:
        """Whether the replay found no difference."""
        return self.difference is None

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        same = f"No difference in run {self.run_id}: {self.decisions:,} decisions over {self.events:,} events."
        return str(self.difference or same)


async def replay(team: AgentTeam, run: str | os.PathLike[str], *, journal: wiring.Journal = None) -> ReplayReport:
    """Run a team's prompt builders, validation, policy, hooks and output types against a recorded run.

    `run` is an id in `journal`, by default the team's, or a .jsonl file from `callboard events RUN --json`.
    No model, tool, approver or MCP server is called, and nothing is written.
    """
    if isinstance(run, os.PathLike) or run.endswith(".jsonl"):
        return await _walk(team, _load(Path(run)), InMemoryToolkitContentStore())
    async with (AgentPool(journal) if journal else team)._open(run) as (_, opened):
        return await _walk(team, [event async for event in opened.stored(0, opened.feed.seq)], opened.content)


async def replay_unfinished(team: AgentTeam) -> list[ReplayReport]:
    """Replay each of the team's runs that has not ended, as before a deployment."""
    async with team:
        unfinished = [run.id for status in ("queued", "waiting") for run in await team.summaries(status)]
        return [await replay(team, run_id) for run_id in unfinished]


async def _walk(team: AgentTeam, events: Sequence[StoredEvent], content: ContentStore) -> ReplayReport:
    walk, decisions = Walk(team._spec, events, content), 0
    for event in events:
        try:
            points = await walk.step(event)
        except Exception as error:
            points = [Point("today's code raises", event.type, describe(error))]
        for point in points:
            if point.recorded != point.today:
                difference = Difference(event.seq, event.task_id, event.agent, *map(team.redact, point))
                return ReplayReport(event.run_id, len(events), decisions, difference)
            decisions += 1
    return ReplayReport(events[0].run_id, len(events), decisions, None)


def _load(path: Path) -> Sequence[StoredEvent]:
    way_out = "Make it with: callboard events RUN --json > FILE.jsonl"
    parse = TypeAdapter[Any](StoredEvent).validate_json
    try:
        data = path.read_bytes()
        lines = data.decode(json.detect_encoding(data)).split("\n")
        recorded = upcast_recording(json.loads(line) for line in lines if line.strip())
        events = [parse(json.dumps(event)) for event in recorded]
    except (OSError, ValueError, LookupError, AttributeError) as error:
        cause = describe(error) if isinstance(error, OSError | UnicodeError) else "a line is not an event"
        raise ConfigurationError(f"Cannot read the recording {path}: {cause}. {way_out}") from None
    if not events or any(event.seq != number for number, event in enumerate(events, 1)):
        raise ConfigurationError(f"The recording {path} does not hold one run's events from the first on. {way_out}")
    return events
