"""A task's failure budget: how many of its calls have failed in a row."""

from dataclasses import dataclass, field

from callboard.messages.events import ToolCallFinished

ANY_TOOL = ""


@dataclass(slots=True)
class Streak:
    calls: int = 0
    batches: int = 0
    last_batch: int = -1
    last_failure: str = ""


@dataclass(slots=True)
class Failures:
    """One streak for all calls, and one for each tool's own exceptions, which other tools' successes do not end."""

    batch: int = 0
    """Numbers the sets of calls that were asked for together."""
    streaks: dict[str, Streak] = field(default_factory=dict)

    def count(self, result: ToolCallFinished, rejected: bool) -> None:
        if result.status == "completed" and not rejected:
            self.streaks.pop(ANY_TOOL, None)
            self.streaks.pop(result.tool, None)
        elif is_failure(result, rejected):
            for name in (ANY_TOOL, result.tool) if result.raised else (ANY_TOOL,):
                streak = self.streaks.setdefault(name, Streak())
                streak.calls += 1
                streak.batches += streak.last_batch != self.batch
                streak.last_batch = self.batch
                streak.last_failure = f"{result.tool}: {'a hook rejected it' if rejected else result.text[:500]}"

    def beyond(self, limit: float, each_call: bool) -> Streak | None:
        """Unless `each_call` counts, calls that were asked for together count once: none could learn of another."""
        return next((s for s in self.streaks.values() if (s.calls if each_call else s.batches) >= limit), None)


def is_failure(result: ToolCallFinished, rejected: bool) -> bool:
    """A denial by the policy or by a person is none."""
    return rejected or result.status in ("failed", "timed_out", "unknown")
