"""The team as one caller may use it. Every route goes through here, so each is confined in the same way."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import anyio
from fastapi import HTTPException

from callboard import AgentTeam, Decision, Refusal, Request, RunBusy, RunConflict
from callboard.api.audit import UNENDED
from callboard.hosts.server import callers
from callboard.hosts.server.bodies import NewDecision, NewRun, Upload
from callboard.hosts.server.callers import Caller
from callboard.messages.results import RunSummary


@dataclass(frozen=True)
class Desk:
    team: AgentTeam
    caller: Caller

    def may_see(self, run: RunSummary) -> bool:
        return run.team == self.team.name and callers.may_see(self.caller, run.metadata)

    async def find(self, run_id: str) -> RunSummary:
        """A run of another caller or team looks like one that does not exist."""
        if (run := await self.team.summary(run_id)) is None or not self.may_see(run):
            raise HTTPException(404, f"There is no run '{run_id}'.")
        return run

    async def find_or_free(self, run_id: str) -> RunSummary | None:
        """None if a new run can have this id."""
        if run_id in (".", ".."):
            raise HTTPException(422, f"'{run_id}' cannot be a run's id, since no URL could name it.")
        if (run := await self.team.summary(run_id)) and not self.may_see(run):
            raise HTTPException(409, f"The id '{run_id}' is taken. Use another.")
        return run

    async def start(self, new: NewRun) -> str:
        metadata, goal = callers.metadata_for(self.caller, new.metadata), self._goal(new)
        if new.id is not None:
            await self.find_or_free(new.id)
        async with as_files(new.attachments) as files:
            return await self.team.submit(goal, id=new.id, metadata=metadata, attachments=files)

    async def request(self, run_id: str, request_id: str) -> Request:
        """One that this caller may decide, whether or not it still waits."""
        known = (await self.team.get(run_id)).waiting
        if all(each.id != request_id for each in known):
            known = [event.request async for event in self.team.events(run_id) if event.type == "request_opened"]
        if (request := next((each for each in known if each.id == request_id), None)) is None:
            raise HTTPException(404, f"Run '{run_id}' has no request {request_id!r:.200}.")
        if not callers.may_decide(self.caller, request.kind):
            raise HTTPException(403, f"You may answer questions, but not decide a request of kind '{request.kind}'.")
        return request

    async def decide(self, request: Request, new: NewDecision) -> None:
        place, by = (request.run_id, request.id), self.caller.name
        if new.decision == "settle":
            await self.team.settle(*place, (new.reason or "It was done.") if new.value is None else new.value, by=by)
        elif new.decision == "answer":
            await self.team.answer(*place, new.value, by=by)
        elif new.arguments is not None:
            await self.team.approve(*place, arguments=new.arguments, by=by)
        else:
            await self.team.decide(*place, Decision(verdict=new.decision, text=new.reason or "", by=by))

    async def carry_on(self, run: RunSummary) -> None:
        """A run that another program left waiting has no one to go on with it, so it is given to the workers."""
        if run.pooled or run.status not in UNENDED:
            return
        try:
            with suppress(RunBusy):
                await self.team.submit(id=run.id)
        except RunConflict as error:
            raise RunConflict(f"That is recorded, but this server cannot go on with the run. {error}") from None

    def _goal(self, new: NewRun) -> Any:
        known = {each.name: each for each in self.team.options["workflows"]}
        if new.workflow is not None and new.workflow not in known:
            raise Refusal(f"The team has no workflow {new.workflow!r:.100}. It has: {', '.join(known) or 'none'}.")
        return new.goal if new.workflow is None else known[new.workflow](**new.arguments)


@asynccontextmanager
async def as_files(uploads: Sequence[Upload]) -> AsyncIterator[list[Path]]:
    """Each in a folder of its own, under the last part of its name."""
    if not uploads:
        yield []
        return
    async with anyio.TemporaryDirectory(prefix="callboard-upload-") as folder:
        files = []
        for number, upload in enumerate(uploads):
            file = anyio.Path(folder, str(number), PureWindowsPath(upload.name).name)
            try:
                await anyio.Path(folder, str(number)).mkdir()
                await file.write_bytes(upload.data)
            except (OSError, ValueError):
                raise Refusal(f"The attachment {upload.name!r} cannot be stored under that name.") from None
            files.append(Path(file))
        yield files
