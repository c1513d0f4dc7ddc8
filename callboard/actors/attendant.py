"""Answers a run's requests in this process, through the team's approver or its policy."""

import anyio

from callboard import threads
from callboard.actors.actor import is_cancellation
from callboard.actors.cast import Cast
from callboard.actors.open_run import OpenRun
from callboard.core.board import requests
from callboard.core.board.state import Board, Events
from callboard.errors import CallboardError, describe
from callboard.log import warn
from callboard.messages import events as ev
from callboard.messages.tasks import Decision, Request


class Attendant:
    def __init__(self, cast: Cast, run: OpenRun, worker: str) -> None:
        self._cast = cast
        self._run = run
        self._worker = worker
        self.asking: set[str] = set()
        """Requests that we have taken on and not yet recorded an answer to."""
        self._asked: set[str] = set()
        self._one_question = anyio.Lock()

    def take_on(self, board: Board) -> None:
        """Called inside the transaction, so that a run never parks on a request that we will ask about."""
        idle = not board.running and not board.ready
        for name, state in board.open_requests.items():
            ours = state.attendant in (None, self._worker) and (idle or not state.request.for_lead)
            if ours and name not in self._asked:
                self.asking.add(name)

    def new_questions(self) -> list[Request]:
        known = self._run.board.requests
        # A commit that was lost takes its requests with it.
        self.asking.difference_update([name for name in self.asking if name not in known])
        new = self.asking - self._asked
        self._asked |= new
        return [known[name].request for name in sorted(new, key=lambda name: (len(name), name))]

    async def ask(self, request: Request) -> Decision | None:
        """None parks the request."""
        cast, answer = self._cast, None
        async with self._one_question:
            if cast.approver and request.id in self._run.board.open_requests:
                try:
                    answer = await threads.call(cast.approver, cast.redactor.model(request.model_copy(deep=True)))
                    if not isinstance(answer, bool | str | Decision | None):
                        raise TypeError(f"it must return True, False, a reason, a Decision or None: {answer!r:.100}")
                except BaseException as error:
                    if is_cancellation(error):
                        raise
                    warn("approver failed", error=cast.redactor.text(describe(error)), run=self._run.id)
                    answer = None
        if isinstance(answer, bool | str):
            reason = answer if isinstance(answer, str) else ""
            answer = Decision(verdict="approve" if answer is True else "deny", text=reason, by="the approver")
        elif answer is None and cast.policy.unattended == "deny":
            answer = Decision(verdict="deny", text="no one is there to approve it", by="the policy")
        return answer and cast.redactor.model(answer)

    def record(self, request: Request, decision: Decision | None, board: Board) -> Events:
        self.asking.discard(request.id)
        try:
            if decision and request.id in board.open_requests:
                yield from requests.decide(board, request.id, decision)
        except CallboardError as refusal:
            warn("approver's decision refused", error=str(refusal), run=self._run.id)
        if (state := board.open_requests.get(request.id)) and state.attendant:
            yield ev.RequestParked(task_id=request.task_id, request_id=request.id)
