"""A rate limit as a sliding window that any process can update, with a queue in front of it.

A caller first books the earliest time that is free after all earlier bookings, and sleeps until then. So callers are
served in order, and each wakes once. Bookings go by estimates, so at its time a caller still needs room in the window
of what was really used.
"""

from pydantic import BaseModel

from callboard.messages.tasks import RateLimit

WINDOW = 60.0
SPACING = 0.002
"""Seconds between two bookings, so that their timers end in order."""
Window = list[list[float]]
"""Entries of [last time, requests, tokens], one for each second, oldest first."""


class Traffic(BaseModel):
    """What the journal keeps of a team's model calls."""

    time: float = 0
    used: Window = []
    booked: Window = []

    def book(self, now: float, limit: RateLimit, tokens: int) -> float:
        """Returns the seconds until the caller's turn."""
        self._catch_up(now)
        turn = max(now, self.booked[-1][0] + SPACING) if self.booked and self.booked[-1][0] > now else now
        turn += _wait(self.booked, turn, limit, tokens)
        self.booked = _counted(self.booked, turn, 1, tokens)
        return turn - now

    def admit(self, now: float, limit: RateLimit, tokens: int) -> float:
        """Count a call and return 0, or return the seconds until there is room for it."""
        self._catch_up(now)
        if not (wait := _wait(self.used, now, limit, tokens)):
            self.used = _counted(self.used, now, 1, tokens)
        return wait

    def add_tokens(self, now: float, tokens: int) -> None:
        """For what a call took beyond its estimate. It delays the bookings that are still to be made."""
        self._catch_up(now)
        self.used = _counted(self.used, now, 0, tokens)
        self.booked = sorted([*self.booked, [now, 0, tokens]])

    def _catch_up(self, now: float) -> None:
        step = min(0, now - self.time)  # A clock that was set back takes the entries with it.
        self.used, self.booked = ([[when + step, *rest] for when, *rest in each] for each in (self.used, self.booked))
        if now - self.time > 2 * WINDOW:
            self.booked = []  # Whoever made them has gone, or they would have come by now.
        self.used, self.booked = ([e for e in each if e[0] > now - WINDOW] for each in (self.used, self.booked))
        self.time = now


def _wait(window: Window, now: float, limit: RateLimit, tokens: int) -> float:
    """A request that is larger than the whole limit passes once the window is empty."""
    window = [entry for entry in window if entry[0] > now - WINDOW]
    requests, used, wait = sum(entry[1] for entry in window), sum(entry[2] for entry in window), 0.0
    for when, its_requests, its_tokens in window:
        if requests < (limit.requests or requests + 1) and (limit.tokens is None or used + tokens <= limit.tokens):
            break
        requests, used, wait = requests - its_requests, used - its_tokens, when + WINDOW - now
    return wait


def _counted(window: Window, now: float, requests: int, tokens: int) -> Window:
    if window and int(window[-1][0]) == int(now):
        return [*window[:-1], [now, window[-1][1] + requests, window[-1][2] + tokens]]
    return [*window, [now, requests, tokens]]
