"""AG-UI 1.0. A thread is one of our runs, and what the protocol calls a run is a stretch of ours up to its next stop.

The journal is the authority on a thread. Of the messages that a client sends, only the new ones at the end are taken,
each with its id as the key. So sending the same input again, after a dropped connection, only takes up the stream.
"""

import mimetypes
from collections.abc import AsyncIterator, Sequence
from itertools import takewhile

from ag_ui import core as ui
from ag_ui.encoder import EventEncoder
from fastapi import APIRouter, Request, Response
from pydantic import ValidationError

from callboard import CallboardError, ChatMessage, Refusal, RunConflict, RunResult
from callboard.hosts.server import callers
from callboard.hosts.server.bodies import Upload, check_storable
from callboard.hosts.server.desk import Desk, as_files
from callboard.hosts.server.interrupts import as_decision, as_interrupt
from callboard.hosts.server.overview import Overview
from callboard.hosts.server.routes import STREAM, AtDesk, Shared
from callboard.hosts.server.streams import Frames, following
from callboard.hosts.server.thread import Thread
from callboard.messages.results import RunSummary

router = APIRouter()


@router.post("/ag-ui", **STREAM)
async def run_agent(parts: Shared, desk: AtDesk, request: Request, given: ui.RunAgentInput) -> Response:
    """Answer the thread's interrupts, say its new messages, and stream it to its next stop."""
    check_storable(await request.json())
    run, thread = await desk.find_or_free(given.thread_id), Thread()
    if run:
        await _catch_up(desk, run.id, thread)
    known = [each.id for each in thread.messages]
    last_said = list(takewhile(lambda each: each.role == "user", reversed(given.messages)))[::-1]
    new = [each for each in last_said if isinstance(each, ui.UserMessage) and each.id not in known]
    if not run and (given.resume or not new):
        raise Refusal(f"There is no thread '{given.thread_id}' yet. Start it with a user message, and no resume.")

    opening: list[ui.BaseEvent] = [ui.RunStartedEvent(thread_id=given.thread_id, run_id=given.run_id)]
    earlier, said = given.messages[: len(given.messages) - len(new)], [(each.id, *_content(each)) for each in new]
    if run and not (new and known == [each.id for each in earlier]):
        opening.append(thread.snapshot())
    if ignored := _ignored(given):
        opening.append(ui.CustomEvent(name="callboard.ignored", value=ignored))
    opening += await _resume(desk, given.thread_id, given.resume or ())
    first = {} if run else {"metadata": dict(desk.caller.metadata), "history": _history(earlier)}
    for key, text, uploads in said:
        async with as_files(uploads) as files:
            await desk.team.submit_chat(given.thread_id, text, key=key, attachments=files, **first)
        first = {}
    if run and given.resume and not said:
        await desk.carry_on(run)
    found = run or await desk.find(given.thread_id)

    async def frames() -> Frames:
        encoder = EventEncoder()
        for event in opening:
            yield encoder.encode(event).encode()
        try:
            async for event in _stretch(desk, parts.overview, found, thread, given):
                yield encoder.encode(event).encode()
        except CallboardError:
            lost = ui.RunErrorEvent(message="The thread cannot be read just now. Send the same input again.")
            yield encoder.encode(lost).encode()

    return parts.streams.respond(frames())


async def _catch_up(desk: Desk, run_id: str, thread: Thread) -> None:
    """By following, since that leaves out the answers that a hook holds back."""
    head = (await desk.team.get(run_id)).seq
    async with following(desk.team, run_id, 0) as events:
        async for event in events:
            list(thread.take_in(event))
            if event.seq >= head:
                break
    list(thread.close())


async def _resume(desk: Desk, run_id: str, entries: Sequence[ui.ResumeEntry]) -> list[ui.BaseEvent]:
    """A client must answer each interrupt that it knows, so one that was decided elsewhere is no error."""
    requests = [await desk.request(run_id, entry.interrupt_id) for entry in entries]
    notes: list[ui.BaseEvent] = []
    for request, decision in [(each, as_decision(each, entry)) for each, entry in zip(requests, entries, strict=True)]:
        try:
            await desk.decide(request, decision)
        except RunConflict as error:
            notes.append(ui.CustomEvent(name="callboard.too_late", value={"id": request.id, "message": str(error)}))
    return notes


async def _stretch(
    desk: Desk, overview: Overview, run: RunSummary, thread: Thread, given: ui.RunAgentInput
) -> AsyncIterator[ui.BaseEvent]:
    """It stays open for as long as the run waits only for a timer, or for someone other than this caller."""
    while True:
        async with following(desk.team, run.id, thread.seq) as events:
            async for event in events:
                for translated in thread.take_in(event):
                    yield translated
        result = await desk.team.get(run.id)
        if result.seq == thread.seq and (ending := _ending(desk, result, thread, given)):
            for translated in (*thread.close(), thread.snapshot(), ending):
                yield translated
            return
        await overview.until_beyond(run, thread.seq)


def _ending(desk: Desk, result: RunResult, thread: Thread, given: ui.RunAgentInput) -> ui.BaseEvent | None:
    ending = ui.RunFinishedEvent(thread_id=given.thread_id, run_id=given.run_id)
    interrupts = [
        as_interrupt(each, each.call_id in thread.calls)
        for each in result.waiting
        if callers.may_decide(desk.caller, each.kind)
    ]
    if result.status == "completed":
        ending.outcome = ui.RunFinishedSuccessOutcome()
        ending.result = result.model_dump(mode="json", include={"output"}, fallback=str)["output"]
    elif result.status == "cancelled":
        ending.outcome = ui.RunFinishedCancelledOutcome()
    elif result.status == "failed" and result.error:
        return ui.RunErrorEvent(message=result.error.message, code=result.error.code)
    elif interrupts:
        ending.outcome = ui.RunFinishedInterruptOutcome(interrupts=interrupts)
    return ending if ending.outcome else None


def _content(message: ui.UserMessage) -> tuple[str, list[Upload]]:
    """The server fetches nothing for a client, so a file must come inline."""
    if isinstance(message.content, str):
        return message.content, []
    texts, uploads = [], list[Upload]()
    for part in message.content:
        if isinstance(part, ui.TextPart):
            texts.append(part.text)
        elif isinstance(part, ui.ImagePart | ui.DocumentPart) and isinstance(part.source, ui.DataSource):
            name = f"{part.type}-{len(uploads) + 1}{mimetypes.guess_extension(part.source.mime_type) or ''}"
            try:
                uploads.append(Upload.model_validate({"name": name, "data": part.source.value}))
            except ValidationError:
                raise Refusal(f"The data of a message's {part.type} is not base64.") from None
        else:
            raise Refusal("A message may hold text, and images and documents as inline data.")
    return "\n".join(texts), uploads


def _history(messages: Sequence[ui.Message]) -> list[ChatMessage]:
    """What was said before a thread came here."""
    texts = [(each.role, _content(each)[0] if each.role == "user" else each.content) for each in messages]
    return [
        ChatMessage(role=role, text=text)
        for role, text in texts
        if role in ("user", "assistant") and isinstance(text, str) and text.strip()
    ]


def _ignored(given: ui.RunAgentInput) -> list[str]:
    """The team's own code sets its tools and instructions."""
    names = [name for name in ("tools", "context", "state", "forwarded_props") if getattr(given, name)]
    return names + sorted({f"{each.role} messages" for each in given.messages if each.role in ("system", "developer")})
