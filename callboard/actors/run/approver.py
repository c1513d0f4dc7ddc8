"""Answering one request in this process, through the team's approver. With none, the policy may say to deny it."""

from functools import partial

from callboard import threads
from callboard.actors.isolation import run_isolated
from callboard.actors.process.run_journal import RunJournal
from callboard.actors.team_spec import TeamSpec
from callboard.core.board import requests
from callboard.core.board.state import Board, Events
from callboard.core.values import plain
from callboard.errors import CallboardError
from callboard.log import warn, warn_of
from callboard.messages import events as ev
from callboard.messages.tasks import Decision, Request

TRIES = 3
"""How often an approver is asked whose answer does not fit. The request's reason then says why."""
UNATTENDED = Decision(verdict="deny", text="no one is there to approve it", by="the policy")


async def answer_request(team: TeamSpec, run: RunJournal, request: Request) -> None:
    """Record the answer. Without one, the request is parked for someone outside this process."""
    for _ in range(TRIES):
        decision = await _ask(team, request)
        if not (problem := await run.read(partial(requests.objection, request_id=request.id, decision=decision))):
            break
        request = request.model_copy(update={"reason": f"{request.reason} ({problem})"})

    def record(board: Board) -> Events:
        answer = decision or (UNATTENDED if team.denies_unattended(board.restrictions) else None)
        try:
            if answer and request.id in board.open_requests:
                yield from requests.decide(board, request.id, answer)
        except CallboardError as refusal:
            warn("approver's decision refused", error=str(refusal), run=run.id)
        if (state := board.open_requests.get(request.id)) and state.attendant:
            yield ev.RequestParked(task_id=request.task_id, request_id=request.id)

    await run.commit(record)


async def _ask(team: TeamSpec, request: Request) -> Decision | None:
    if team.approver is None:
        return None
    try:
        answer = await run_isolated(partial(threads.call, team.approver, team.redactor.model(request)), None)
        if request.kind == "question" and not isinstance(answer, Decision | None):
            answer = Decision(verdict="answer", value=answer, by="the approver")
        if isinstance(answer, bool | str):
            reason = answer if isinstance(answer, str) else ""
            answer = Decision(verdict="approve" if answer is True else "deny", text=reason, by="the approver")
        if not isinstance(answer, Decision | None):
            raise TypeError(f"it must return True, False, a reason, a Decision or None: {answer!r:.100}")
        answer = answer and Decision.model_validate(plain(answer))
    except Exception as error:
        warn_of("approver failed", error, team.redactor.text, run=request.run_id)
        return None
    return answer and team.redactor.model(answer)
