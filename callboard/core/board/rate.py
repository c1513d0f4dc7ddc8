"""A rate limit as a sliding window that any process can update."""

from callboard.messages.tasks import RateLimit

WINDOW = 60.0
Window = list[list[float]]
"""Entries of [last time, requests, tokens], one for each second, oldest first."""


def admit(window: Window, now: float, limit: RateLimit, tokens: int) -> tuple[Window, float]:
    """The window with one more request in it and 0, or the window as it is and the seconds to wait.

    A request that is larger than the whole limit passes once the window is empty.
    """
    # An entry from the future was made by a wrong clock, and counts as made now.
    window = [[min(when, now), *counts] for when, *counts in window if when > now - WINDOW]
    requests, used = sum(entry[1] for entry in window), sum(entry[2] for entry in window)
    wait = 0.0
    for when, its_requests, its_tokens in window:
        if requests < (limit.requests or requests + 1) and (limit.tokens is None or used + tokens <= limit.tokens):
            break
        requests, used, wait = requests - its_requests, used - its_tokens, when + WINDOW - now
    return (window, wait) if wait else (count(window, now, 1, tokens), 0)


def count(window: Window, now: float, requests: int, tokens: int) -> Window:
    if window and int(window[-1][0]) == int(now):
        return [*window[:-1], [now, window[-1][1] + requests, window[-1][2] + tokens]]
    return [*window, [now, requests, tokens]]
