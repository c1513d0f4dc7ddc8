"""An account: spending that several runs share. A call's worst case is held before it is made, as within a run."""

from pydantic import BaseModel

from callboard.core.board import budget
from callboard.core.board.budget import Exceeded, Grant, Meter, Quote
from callboard.messages.chat import Usage
from callboard.messages.tasks import Account

PREFIX = "account:"
WAITED_FOR = 60.0
"""Seconds for which other calls wait to see what a hold leaves. Then it counts as spent: its process may have died."""


class Ledger(BaseModel):
    """What the journal keeps of an account. The totals include all that is held."""

    usd: float = 0
    tokens: int = 0
    turns: int = 0
    holds: dict[str, tuple[int, float, float]] = {}
    """By call: its tokens, its dollars and its time."""
    largest_call: dict[str, int] = {}

    def hold(self, account: Account, call: str, quote: Quote, now: float) -> Grant | Exceeded | None:
        """None if only other calls' holds are in the way."""
        self.holds = {name: each for name, each in self.holds.items() if abs(now - each[2]) < WAITED_FOR}
        tokens, usd = sum(each[0] for each in self.holds.values()), sum(each[1] for each in self.holds.values())
        meter = Meter(f"the account '{account.name}'", account.limits, self.turns)
        meter.tokens, meter.usd = self.tokens - tokens, self.usd - usd
        meter.held_tokens, meter.held_usd, meter.holders = tokens, usd, len(self.holds)
        grant = budget.grant_turn([meter], 0, quote)
        if isinstance(grant, Grant):
            self.holds[call] = grant.tokens, grant.usd, now
            self._add(1, grant.tokens, grant.usd)
        return grant

    def settle(self, call: str, model: str, held: Grant, usage: Usage | None, billed: bool) -> None:
        """Swap a hold for the real usage. What is unknown stays spent as it was held."""
        self.holds.pop(call, None)
        if not billed:
            self._add(-1, -held.tokens, -held.usd)
        elif usage:
            tokens = held.tokens if usage.input_tokens is None or usage.output_tokens is None else usage.total_tokens
            self._add(0, tokens - held.tokens, 0 if usage.usd is None else usage.usd - held.usd)
            self.largest_call[model] = max(usage.total_tokens, self.largest_call.get(model, 0))

    def _add(self, turns: int, tokens: int, usd: float) -> None:
        self.turns += turns
        self.tokens += tokens
        self.usd = max(0, round(self.usd + usd, 12))
