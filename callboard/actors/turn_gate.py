"""What stands between an agent and its model: mail, compaction, rate limits, reservations and retries."""

import json
import random

import anyio

from callboard.actors.cast import with_fallbacks
from callboard.actors.commands import CallModel, ModelFailed, Proceed
from callboard.actors.lease import Lease
from callboard.core.board import budget, mail, rate, tasks
from callboard.core.board.budget import Exceeded, Grant, Quote
from callboard.core.board.state import Board, Events, TaskState
from callboard.core.conversation import compaction, prompts
from callboard.core.conversation.compaction import Compaction, PromptSize
from callboard.core.conversation.state import size_of
from callboard.core.tools.recovery import retry_wait
from callboard.errors import ContextOverflow
from callboard.messages import events as ev
from callboard.messages.base import unchecked
from callboard.messages.chat import Usage

REPEATS = 3
ASSUMED_OUTPUT = 4096
"""Reserved for a client that states no limit, until one of its calls shows what it takes."""
FRAMING = 400
"""Tokens that a provider may add to a prompt of its own accord, chiefly to explain tools."""


_reservation = unchecked(ev.ModelCallStarted)


class TurnGate:
    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._clients = with_fallbacks(lease.part.role.client())
        self._failures = 0
        self._estimate = 0

    async def clear(self) -> CallModel | Proceed | None:
        """Reserve the next model call. None means that the task was let go instead."""
        lease, client = self._lease, self._clients[0]
        conversation, task = lease.conversation, lease.task
        if not conversation.model_failures:
            self._failures = 0
        if conversation.failures:
            limit = budget.conversation_limit("tool_failures", task.meters)
            # By default, a model whose parallel calls all failed gets to read why.
            warned = conversation.failed_turns > 1 or budget.is_set("tool_failures", task.meters)
            if limit is not None and conversation.failures >= limit and warned:
                exceeded = Exceeded(task.meters[0], "tool_failures", limit)
                await lease.fail("budget_exceeded", f"{exceeded} The last: {conversation.last_failure}")
                return None
        if conversation.repeats >= REPEATS:
            lease.say("note", prompts.REPEATED)

        plan = None
        asked = task.compaction_due and not conversation.compactions
        if asked or compaction.is_due(conversation, lease.toolset.size, client.context_window):
            plan = compaction.plan(conversation, client.context_window, conversation.overflowed, asked)
            if plan and not plan.request:
                lease.note(ev.Compacted(task_id=task.id, upto=plan.upto))
                return Proceed()
        if lease.cast.rate_limit:
            await self._throttle(plan)

        verdict: Grant | Exceeded | None = None

        def reserve(board: Board) -> Events:
            nonlocal verdict
            task = board.tasks[lease.task_id]
            verdict = self._grant(task, plan)
            if isinstance(verdict, Exceeded):
                yield from tasks.run_out(board, task, verdict)
            elif verdict is not None:
                # Mail is taken here, between turns, and nowhere else.
                if task.inbox and not plan:
                    yield from mail.deliver(task)
                yield _reservation(task_id=task.id, model=client.name, tokens=verdict.tokens, usd=verdict.usd)

        while not await lease.commit(reserve):
            while self._grant(lease.task, plan) is None:
                await lease.run.news()
        return CallModel(client, verdict.max_tokens, plan) if isinstance(verdict, Grant) else None

    async def failed(self, failure: ModelFailed) -> Proceed | None:
        """Compact, wait and try again, turn to the fallback, or give up this attempt at the task."""
        lease, error = self._lease, failure.error
        conversation, retry = lease.conversation, lease.cast.retry
        text = lease.cast.redactor.text(str(error))[:2000]
        overflow = isinstance(error, ContextOverflow)
        self._failures += 1
        wait = retry_wait(error, conversation.model_failures + 1, retry, random.random())
        used_up = wait is None or not failure.by_provider or self._failures >= retry.tries
        if overflow:
            window = self._clients[0].context_window
            hopeless = conversation.overflowed or conversation.compactions > 1
            used_up, wait = hopeless or compaction.plan(conversation, window, overflowed=True) is None, None
        if used_up and len(self._clients) > 1:
            self._clients.pop(0)
            self._failures, used_up, wait = 0, False, 0
        last = used_up and (wait is None or lease.task.errors + 1 >= tasks.ATTEMPTS)
        lease.note(
            ev.ModelCallFailed(
                task_id=lease.task_id,
                error=text,
                billed=error.billed,
                overflow=overflow,
                retry_in=None if last else wait,
            )
        )
        if used_up and wait is None:
            await lease.fail("context_overflow" if overflow else "model_error", text)
            return None
        if wait and not last:
            await anyio.sleep(wait)
        if not used_up:
            return Proceed()
        await lease.commit(lambda board: tasks.release(board, lease.task, "error", text))
        return None

    def _grant(self, task: TaskState, plan: Compaction | None) -> Grant | Exceeded | None:
        quote = self._quote(task, plan) if budget.is_metered(task.meters) else None
        return budget.grant_turn(task.meters, task.turns, quote)

    def _prompt_size(self, task: TaskState, plan: Compaction | None) -> PromptSize:
        if plan and plan.request:
            return PromptSize(0, sum(map(size_of, plan.request)))
        size = compaction.prompt_size(self._lease.conversation, self._lease.toolset.size)
        if task.inbox:
            return PromptSize(size.counted, size.added + sum(len(item.text.encode()) + 100 for item in task.inbox))
        return size

    def _quote(self, task: TaskState, plan: Compaction | None) -> Quote:
        lease, client, size = self._lease, self._clients[0], self._prompt_size(task, plan)
        if client.max_tokens:
            # A byte is never more than a token, so the prompt cannot cost more than is reserved for it.
            tokens = size.counted + size.added + (0 if size.counted or not lease.toolset.size else FRAMING)
            output, least, guess = client.max_tokens, budget.SMALLEST_REPLY, False
        else:
            # This client cannot be told to be brief, so a call has to fit at the size of its largest.
            tokens, largest = size.likely, lease.board.largest_call.get(client.name)
            tokens = tokens if largest is None else min(tokens, max(largest, tokens - size.counted))
            output = ASSUMED_OUTPUT if largest is None else max(1, largest - tokens)
            least, guess = 1 if largest is None else output, largest is None
        each_in, each_out = lease.cast.rates(client, tokens)
        return Quote(tokens, output, tokens * each_in, output * each_out, least, guess)

    async def _throttle(self, plan: Compaction | None) -> None:
        """Wait for room in the team's window, counting an estimate of the prompt."""
        lease = self._lease
        limit, wait, tokens = lease.cast.rate_limit, 0.0, self._prompt_size(lease.task, plan).likely
        assert limit is not None

        def admit(stored: str | None, now: float) -> str:
            nonlocal wait
            window, wait = rate.admit(json.loads(stored or "[]"), now, limit, tokens)
            return json.dumps(window)

        while True:
            await lease.journal.update_shared(f"rate:{lease.cast.name}", admit)
            if not wait:
                self._estimate = tokens
                return
            lease.note(ev.RateLimited(task_id=lease.task_id, seconds=wait))
            await anyio.sleep(wait)

    async def count_usage(self, usage: Usage) -> Proceed:
        """Add to the rate window what a call took beyond its estimate."""
        if (extra := usage.total_tokens - self._estimate) > 0:
            await self._lease.journal.update_shared(
                f"rate:{self._lease.cast.name}",
                lambda stored, now: json.dumps(rate.count(json.loads(stored or "[]"), now, 0, extra)),
            )
        return Proceed()
