"""What a model call needs before it is made: its turn under the rate limit, and a hold on the budgets."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from pydantic import BaseModel

from callboard.actors.task import hooks
from callboard.actors.task.journal import TaskJournal
from callboard.actors.task.opening import take_in
from callboard.actors.task.setup import TaskSetup
from callboard.core.board import accounts, mail, tasks
from callboard.core.board.accounts import Ledger
from callboard.core.board.budget import Exceeded, Grant
from callboard.core.board.rate import Traffic
from callboard.core.board.state import Board, Events, TaskState
from callboard.core.conversation import prompts, turns
from callboard.core.conversation.compaction import prompt_size
from callboard.core.conversation.state import Conversation
from callboard.core.conversation.turns import Turn
from callboard.messages import events as ev
from callboard.messages.chat import Usage

T = TypeVar("T")
Shared = TypeVar("Shared", bound=BaseModel)

LOOK_AT_ACCOUNT = 0.1
"""Seconds between two looks, while only other calls' holds are in the way."""
MOST_WAIT_EVENTS = 3


class Admission:
    """A part of the agent's actor, for one model call at a time."""

    def __init__(self, setup: TaskSetup, journal: TaskJournal, conversation: Conversation) -> None:
        self._setup = setup
        self._journal = journal
        self._conversation = conversation
        self._held: tuple[str, Grant] | None = None

    async def admit(self, turn: Turn, may_compact: bool) -> Grant | None:
        """None if the conversation must be summarised first."""
        await self._throttle(turn.prompt.likely)
        grant = await self._reserve(turn, may_compact)
        return await self._hold_on_account(turn, grant) if grant and self._setup.view.account else grant

    async def settle(self, turn: Turn, usage: Usage | None, billed: bool = True) -> None:
        """Tell the rate limit and the account what the call really took. The run's own budget learns it from events."""
        team, account = self._setup.team, self._setup.view.account
        if team.rate_limit and usage and (more := usage.total_tokens - turn.prompt.likely) > 0:
            await self._update(f"traffic:{team.name}", Traffic, lambda traffic, now: traffic.add_tokens(now, more))
        if account and self._held:
            (call, held), self._held = self._held, None
            key = accounts.PREFIX + account.name
            await self._update(key, Ledger, lambda ledger, now: ledger.settle(call, turn.model, held, usage, billed))

    async def _throttle(self, tokens: int) -> None:
        if (limit := self._setup.team.rate_limit) is None:
            return
        key, waits = f"traffic:{self._setup.team.name}", 0
        wait = await self._update(
            key, Traffic, lambda at, now: at.book(now, limit, tokens) or at.admit(now, limit, tokens)
        )
        while wait:
            if (waits := waits + 1) <= MOST_WAIT_EVENTS:
                await self._journal.record_soon(ev.RateLimited(task_id=self._setup.view.id, seconds=wait))
            await asyncio.sleep(wait)
            wait = await self._update(key, Traffic, lambda traffic, now: traffic.admit(now, limit, tokens))

    async def _reserve(self, turn: Turn, may_compact: bool) -> Grant | None:
        journal = self._journal
        reserve = partial(turns.reserve, turn=turn, may_compact=may_compact, hooks=self._setup.team.gating_hooks)
        while True:
            grant, events, _ = await journal.commit(reserve)
            for event in events:
                await take_in(self._conversation, event, journal.run.content)
            if isinstance(grant, Grant):
                return grant
            if grant.first == "summarise":
                return None
            if grant.first == "screen mail":
                await self._screen_mail()
                continue
            seq: int | None = grant.seq
            while seq is not None:
                await journal.run.feed.beyond(seq)
                seq = await journal.read(lambda board, task: board.seq if turns.is_held_up(board, task, turn) else None)

    async def _screen_mail(self) -> None:
        """Mail that came through a handle without this team's hooks meets them before the model does."""
        team, view = self._setup.team, self._setup.view
        for sent in await self._journal.read(lambda board, task: mail.unscreened(task, team.gating_hooks)):
            text, feedback = await hooks.screen(team, sent.text, sent.attachments, view.run_id, view.task.metadata)
            if is_rejected := feedback is not None:
                text = prompts.NOTE.format(text=prompts.TURNED_DOWN.format(feedback=feedback))
            screened = ev.MailScreened(
                task_id=view.id, id=sent.id, text=text, rejected=is_rejected, by=team.gating_hooks
            )
            await self._journal.record_soon(screened)

    async def _hold_on_account(self, turn: Turn, for_run: Grant) -> Grant:
        view, account = self._setup.view, self._setup.view.account
        assert account is not None
        call = f"{view.nonce}-{view.number}"
        size = prompt_size(self._conversation, self._setup.toolset.size)
        turn = turn._replace(max_tokens=turn.max_tokens and (for_run.max_tokens or turn.max_tokens))
        turn = turn if turn.summarises or size.likely < turn.prompt.likely else turn._replace(prompt=size)

        def hold(ledger: Ledger, now: float) -> Grant | Exceeded | None:
            ledger.holds.pop(call, None)  # One from before a crash stays spent, and nobody need wait for it.
            return ledger.hold(account, call, turns.quote(turn, ledger.largest_call.get(turn.model)), now)

        def run_out(board: Board, task: TaskState) -> Events:
            assert isinstance(grant, Exceeded)
            yield ev.ModelCallFailed(task_id=task.id, error=str(grant))
            yield from tasks.run_out(board, task, grant)

        while (grant := await self._update(accounts.PREFIX + account.name, Ledger, hold)) is None:
            await asyncio.sleep(LOOK_AT_ACCOUNT)
        if isinstance(grant, Exceeded):
            await self._journal.let_go(run_out)
        self._held = call, grant
        return for_run._replace(max_tokens=grant.max_tokens or for_run.max_tokens)

    async def _update(self, key: str, kind: type[Shared], change: Callable[[Shared, float], T]) -> T:
        """Change one of the journal's shared values, atomically."""
        outcomes = []

        def apply(stored: str | None, now: float) -> str:
            outcomes.append(change(value := kind.model_validate_json(stored or "{}"), now))
            return value.model_dump_json()

        await self._journal.run.store.update_shared(key, apply)
        return outcomes[-1]
