"""What has been spent, and whether more may be."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from callboard.messages.chat import Usage
from callboard.messages.tasks import Limits

DEFAULTS = {"turns": 200, "tool_failures": 5}
"""For each conversation, unless a budget sets or lifts them."""
DEFAULT_USD, DEFAULT_TOKENS = 25, 20_000_000
"""For a whole run whose budget limits neither. Tokens count where a model's price is not known."""
SMALLEST_REPLY = 256
"""A call is not worth making if the budget leaves room for fewer output tokens than this."""
LARGEST_CALL = 200_000


@dataclass(slots=True, eq=False, repr=False)
class Meter:
    """The spending of a run, or of a task and its subagents."""

    owner: str
    limits: Limits = field(default_factory=dict)
    # What counts against the limits. A task's starts afresh when it is reopened.
    turns: int = 0
    tool_calls: int = 0
    tokens: int = 0
    usd: float = 0
    seconds: float = 0
    held_tokens: int = 0
    held_usd: float = 0
    holders: int = 0
    # The clock runs while any task under this meter does.
    running: int = 0
    since: float = 0
    last_seen: float = 0
    # What is reported.
    earlier_turns: int = 0
    earlier_tool_calls: int = 0
    total_usd: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    def start_clock(self, now: float) -> None:
        if not self.running:
            self.since = now
        self.running += 1
        self.last_seen = now

    def stop_clock(self, now: float, lost: bool) -> None:
        """The time between a dead worker's last event and its discovery is not active time."""
        self.running -= 1
        if not lost:
            self.last_seen = now
        if not self.running:
            self.seconds += max(0, self.last_seen - self.since)

    def shift_clock(self, seconds: float) -> None:
        self.since += seconds
        self.last_seen += seconds

    def deadline(self, now: float) -> float | None:
        limit = self.limits.get("seconds")
        return None if limit is None else (self.since if self.running else now) + limit - self.seconds

    def restart(self) -> None:
        self.earlier_turns += self.turns
        self.earlier_tool_calls += self.tool_calls
        self.turns = self.tool_calls = self.tokens = 0
        self.usd = self.seconds = 0

    def usage(self) -> Usage:
        return Usage(
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
            cache_read_tokens=self.cache_read_tokens,
            cache_write_tokens=self.cache_write_tokens,
            usd=self.total_usd,
            turns=self.earlier_turns + self.turns,
            tool_calls=self.earlier_tool_calls + self.tool_calls,
        )


def reserve(meters: Sequence[Meter], tokens: int, usd: float, now: float) -> None:
    for meter in meters:
        meter.turns += 1
        meter.holders += 1
        meter.held_tokens += tokens
        meter.held_usd += usd
        meter.last_seen = now


def charge(meters: Sequence[Meter], held_tokens: int, held_usd: float, usage: Usage | None, billed: bool) -> None:
    """Swap a reservation for the real usage. What is unknown stays spent as it was reserved."""
    read, written, usd = (usage.input_tokens, usage.output_tokens, usage.usd) if usage else (None, None, None)
    usd = held_usd or None if usd is None else usd
    for meter in meters:
        meter.holders -= 1
        meter.held_tokens -= held_tokens
        meter.held_usd = meter.held_usd - held_usd if meter.holders else 0
        if not billed:
            meter.turns -= 1
            continue
        if usage and read is not None and written is not None:
            meter.tokens += read + written
            meter.input_tokens = (meter.input_tokens or 0) + read
            meter.output_tokens = (meter.output_tokens or 0) + written
            meter.cache_read_tokens += usage.cache_read_tokens
            meter.cache_write_tokens += usage.cache_write_tokens
        else:
            meter.tokens += held_tokens
        if usd is not None:
            meter.usd += usd
            meter.total_usd = (meter.total_usd or 0) + usd


class Quote(NamedTuple):
    """The most that a model call can take."""

    input_tokens: int
    output_tokens: int
    input_usd: float = 0
    output_usd: float = 0
    least_output: int = SMALLEST_REPLY
    guess: bool = False
    """Nothing is known yet of this model's calls, so they share a budget only if it is ample."""


class Grant(NamedTuple):
    tokens: int = 0
    usd: float = 0
    max_tokens: int | None = None
    """Set when the budget leaves less room than the model could use."""


class Exceeded(NamedTuple):
    owner: str
    limit: str
    value: float

    def __str__(self) -> str:
        amount = f"${self.value:g}" if self.limit == "usd" else f"{self.value:.10g}"
        short = ": what is left does not cover the next call" if self.limit in ("usd", "tokens") else ""
        return f"The {self.limit} budget of {self.owner} ({amount}) ran out{short}."

    @property
    def way_on(self) -> str:
        larger = f"{self.limit}={max(2 * self.value, 1):.10g}"
        return f"Resume the run with a larger one, such as budget=Budget({larger}) or --budget {larger}."


class _Room(NamedTuple):
    """One limit on tokens or money, and what a call would take of it."""

    meter: Meter
    name: str
    limit: float
    left: float
    held: float
    """By other calls' reservations."""
    for_input: float
    for_each_output_token: float


def is_set(name: str, meters: Sequence[Meter]) -> bool:
    """Whether a budget sets or lifts this limit."""
    return any(name in meter.limits for meter in reversed(meters))


def conversation_limit(name: str, meters: Sequence[Meter]) -> float | None:
    """The nearest setting of a limit that has a default."""
    for meter in meters:
        if name in meter.limits:
            return meter.limits[name]
    return DEFAULTS[name]


def check_count(name: str, meters: Sequence[Meter]) -> Exceeded | None:
    """Whether one more turn or tool call would pass a limit. The run's meter is last, and speaks first."""
    for meter in reversed(meters):
        limit = meter.limits.get(name)
        if limit is not None and getattr(meter, name) >= limit:
            return Exceeded(meter.owner, name, limit)
    return None


def grant_turn(meters: Sequence[Meter], own_turns: int, quote: Quote) -> Grant | Exceeded | None:
    """A reservation for one model call, the limit in its way, or None if only others' reservations are."""
    if exceeded := check_count("turns", meters):
        return exceeded
    if own_turns >= DEFAULTS["turns"] and not is_set("turns", meters):
        return Exceeded(meters[0].owner, "turns", DEFAULTS["turns"])
    rooms, output = list(_rooms(meters, quote)), quote.output_tokens
    for meter, name, limit, left, _, fixed, each in rooms:
        if quote.guess and meter.holders and (meter.holders + 1) * LARGEST_CALL * each > left:
            return None
        if fixed + each * min(quote.least_output, quote.output_tokens) > left:
            return Exceeded(meter.owner, name, limit)
        if each and fixed + each * output > left:
            output = max(1, int((left - fixed) / each))
    if any(held and fixed + each * output > left - held for *_, left, held, fixed, each in rooms):
        return None
    usd = quote.input_usd + quote.output_usd * output / quote.output_tokens
    return Grant(quote.input_tokens + output, usd, output if output < quote.output_tokens else None)


def _rooms(meters: Sequence[Meter], quote: Quote) -> Iterator[_Room]:
    for meter in reversed(meters):
        limits = meter.limits
        if meter is meters[-1] and limits.get("usd") is None and limits.get("tokens") is None:
            priced = quote.input_usd or quote.output_usd
            limits = {"usd": DEFAULT_USD, **limits} if priced else {"tokens": DEFAULT_TOKENS, **limits}
        if (limit := limits.get("tokens")) is not None:
            yield _Room(meter, "tokens", limit, limit - meter.tokens, meter.held_tokens, quote.input_tokens, 1)
        if (limit := limits.get("usd")) is not None:
            each = quote.output_usd / quote.output_tokens
            yield _Room(meter, "usd", limit, limit - meter.usd, meter.held_usd, quote.input_usd, each)
