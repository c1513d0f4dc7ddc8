"""The routes for runs, lists and streams."""

import json
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST

from callboard import AgentTeam, RunResult
from callboard.hosts.server import callers
from callboard.hosts.server.bodies import (
    About,
    Accepted,
    Change,
    NewDecision,
    NewMessage,
    NewRun,
    NewSignal,
    Rows,
    Segment,
)
from callboard.hosts.server.callers import Calling
from callboard.hosts.server.desk import Desk, as_files
from callboard.hosts.server.metrics import Metrics
from callboard.hosts.server.overview import Overview
from callboard.hosts.server.streams import Frames, Streams, following, frame
from callboard.messages.results import RunSummary
from callboard.messages.tasks import RunStatus

CHANGES_PACE = 0.1
"""Seconds over which a run's changes are gathered into one."""


@dataclass(frozen=True)
class Parts:
    """What the routes of one app share."""

    team: AgentTeam
    overview: Overview
    streams: Streams
    metrics: Metrics


async def _parts(request: Request) -> Any:
    return request.app.state.parts


Shared = Annotated[Parts, Depends(_parts)]


async def _desk(parts: Shared, caller: Calling) -> Desk:
    return Desk(parts.team, caller)


AtDesk = Annotated[Desk, Depends(_desk)]


async def _run(desk: AtDesk, id: Segment) -> RunSummary:
    return await desk.find(id)


async def _stream_place(parts: Shared, caller: Calling) -> AsyncIterator[None]:
    with parts.streams.place_for(caller):
        yield


Found = Annotated[RunSummary, Depends(_run)]
PageSize = Annotated[int, Query(ge=1, le=200)]
STREAM: dict[str, Any] = {
    "dependencies": [Depends(_stream_place)],
    "response_class": Response,
    "responses": {200: {"description": "Server-sent events.", "content": {"text/event-stream": {}}}},
}
router = APIRouter()


@router.get("/team")
async def describe_team(desk: AtDesk) -> About:
    """The team's agents and workflows, and who the server takes the caller for."""
    return About(
        name=desk.team.name,
        agents=[agent.name for agent in desk.team.agents],
        workflows=[each.name for each in desk.team.options["workflows"]],
        caller=desk.caller.name,
        approves=desk.caller.approves,
    )


@router.post("/runs", status_code=202)
async def start_run(desk: AtDesk, new: NewRun) -> Accepted:
    """Queue a run. It is in the journal when this answers."""
    return Accepted(id=await desk.start(new))


@router.get("/runs")
async def list_runs(
    parts: Shared,
    desk: AtDesk,
    status: RunStatus | None = None,
    metadata: Annotated[str, Query(description="A JSON object of items that the runs must have.")] = "{}",
    limit: PageSize = 50,
    after: str | None = None,
) -> Rows:
    """Newest first."""
    wanted = callers.metadata_for(desk.caller, _json_object(metadata))
    if after is not None:
        await desk.find(after)
    # The index lists queued and running runs together, so a page of either may take several of its pages.
    chosen: list[RunSummary] = []
    while len(chosen) <= limit and (page := await desk.team.summaries(status, wanted, limit + 1, after=after)):
        chosen += [each for each in page if status in (None, each.status) and desk.may_see(each)]
        after = page[-1].id
    rows = [await parts.overview.row(each.id, each) for each in chosen[:limit]]
    return Rows(runs=[row for row in rows if row], next=chosen[limit - 1].id if len(chosen) > limit else None)


@router.get("/inbox")
async def list_inbox(parts: Shared, desk: AtDesk, limit: PageSize = 50, after: str | None = None) -> Rows:
    """The runs that have open requests, oldest first, whether or not their other tasks still work."""
    rows, last = Rows(runs=[], next=None), None
    for run in await parts.overview.unended(desk.caller.metadata):
        place = f"{run.created:020.7f} {run.id}"
        is_wanted = place > (after or "") and desk.may_see(run)
        if is_wanted and (row := await parts.overview.row(run.id, run)) and row.waiting:
            if len(rows.runs) == limit:
                return Rows(runs=rows.runs, next=last)
            rows.runs.append(row)
            last = place
    return rows


@router.get("/changes", **STREAM)
async def stream_changes(parts: Shared, desk: AtDesk) -> Response:
    """`{"run": ROW, "decided": {...}}` for each run that changes. Read the lists once the first comment has come."""

    async def frames() -> Frames:
        with parts.overview.listen() as listener:
            yield b": listening\n\n"
            while True:
                for run_id, decided in (await listener.take()).items():
                    if (row := await parts.overview.row(run_id)) and desk.may_see(row):
                        yield f"data: {Change(run=row, decided=decided).model_dump_json()}\n\n".encode()
                await anyio.sleep(CHANGES_PACE)

    return parts.streams.respond(frames())


@router.get("/runs/{id}", response_model=RunResult)
async def get_run(desk: AtDesk, run: Found) -> Response:
    """The run as it stands."""
    return Response((await desk.team.get(run.id)).model_dump_json(fallback=str), media_type="application/json")


@router.get("/runs/{id}/events", **STREAM)
async def stream_events(
    parts: Shared,
    desk: AtDesk,
    run: Found,
    after: Annotated[int, Query(ge=0, description="A cursor, for a client that cannot set the header.")] = 0,
    follow: Annotated[bool, Query(description="Stay open when the run stops.")] = False,
    last_event_id: Annotated[int | None, Header(ge=0)] = None,
) -> Response:
    """The run's events up to its next stop. `id:` is the cursor and `data:` the event."""
    start = after if last_event_id is None else last_event_id
    if start and start > (head := (await desk.team.get(run.id)).seq):
        raise HTTPException(409, f"Run '{run.id}' has only {head} events. The cursor {start} is from another run.")

    async def frames() -> Frames:
        cursor = start
        while True:
            async with following(desk.team, run.id, cursor) as events:
                async for event in events:
                    cursor = max(cursor, event.seq)
                    yield frame(event)
            if not follow:
                return
            await parts.overview.until_beyond(run, cursor)

    return parts.streams.respond(frames())


@router.post("/runs/{id}/messages", status_code=202)
async def send_message(desk: AtDesk, run: Found, new: NewMessage) -> Accepted:
    """Say something more to the run, whether it works, waits or has ended."""
    async with as_files(new.attachments) as files:
        await desk.team.submit(
            id=run.id, message=new.text, key=new.key, supersede=new.supersede, by=desk.caller.name, attachments=files
        )
    return Accepted(id=run.id)


@router.post("/runs/{id}/requests/{request}")
async def decide_request(desk: AtDesk, run: Found, request: Segment, new: NewDecision) -> Accepted:
    """Record a decision under the caller's name. Repeating it does nothing, and contradicting it is a 409."""
    await desk.decide(await desk.request(run.id, request), new)
    await desk.carry_on(run)
    return Accepted(id=run.id)


@router.post("/runs/{id}/signals/{name}")
async def send_signal(desk: AtDesk, run: Found, name: Segment, new: NewSignal | None = None) -> Accepted:
    """Send a value to a workflow's `flow.receive`. It is kept if it comes early."""
    if not desk.caller.approves:
        raise HTTPException(403, "You may answer questions, but not send signals.")
    new = new or NewSignal()
    await desk.team.signal(run.id, name, new.value, key=new.key)
    await desk.carry_on(run)
    return Accepted(id=run.id)


@router.post("/runs/{id}/cancel")
async def cancel_run(desk: AtDesk, run: Found) -> Accepted:
    """Cancel the run. One that has ended stays as it is."""
    await desk.team.cancel(run.id, by=desk.caller.name)
    return Accepted(id=run.id)


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def scrape_metrics(parts: Shared, caller: Calling) -> Response:
    """The whole team's figures, for Prometheus."""
    if caller.metadata:
        raise HTTPException(403, "The metrics cover all runs, and you are confined to some.")
    return Response(await parts.metrics.scrape(parts.overview, parts.streams.count), media_type=CONTENT_TYPE_LATEST)


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise HTTPException(422, 'metadata is a JSON object, such as {"shop": 7}.')
    return value
