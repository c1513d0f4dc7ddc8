"""A workflow's recorded steps, and how far one execution of its function has come through them.

After a wait or a crash the function runs again from the top. A step is known by its branch, its name and how many
steps of that name came before it there, and one that is recorded gives back its result. If the code has changed, a
step that has been made could go unrecognised and be made again. It would then leave its record *unreached*. So while
a branch has unreached records, it may not start a step that changes anything, and it may not end.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from callboard.messages import events as ev
from callboard.messages.tasks import Wait
from callboard.text import as_text

Branch = tuple[str, ...]
"""Empty for the function itself. A map or a gather adds its name, and then the key of one of its items."""
Place = tuple[Branch, str, int]


class Mismatch(BaseException):
    """Today's code does not do what was recorded. A workflow's `except Exception` must not catch this."""


@dataclass(slots=True)
class Step:
    started: ev.StepStarted
    result: ev.ToolCallFinished | None = None
    wait: Wait | None = None
    """What it last waited for."""
    has_succeeded: bool = False
    """Its tool did, even if a hook withheld the result. Such a step is never run again."""
    is_to_be_retried: bool = False
    is_optional: bool = False
    """Today's code need not reach it: it reacted to a failure that is being retried, or changes were accepted."""
    may_change: bool = False

    @property
    def place(self) -> Place:
        return self.started.branch, self.started.call.name, self.started.occurrence

    def __str__(self) -> str:
        return f"{name_of(self.place)} with {as_text(self.started.call.arguments)[:300]}"


class Ledger:
    def __init__(self) -> None:
        self.seq = 0
        """The last event that has been folded."""
        self.steps_started = 0
        self.open: dict[str, Step] = {}
        """By call, the steps that have no result yet."""
        self._unreached: dict[Place, Step] = {}
        self._required: Counter[Branch] = Counter()
        """The unreached steps on a branch and all branches below it, but for the optional ones."""
        self._keys: dict[Branch, set[str]] = defaultdict(set)
        self._blame = ev.StepsBlamed()
        self._reactions: dict[tuple[Branch, str, str], list[Step]] = defaultdict(list)
        """Steps that handled a failure which is being retried. The retry may take another way and need their places,
        so they are known by their arguments instead."""

    def fold(self, event: ev.StoredEvent) -> None:
        """Take in what another execution recorded."""
        match event.type:
            case "step_started":
                self._forget((step := self.add(event)).place)
                self._unreached[step.place] = step
                self._count(step, 1)
                for depth in range(len(event.branch)):
                    self._keys[event.branch[:depth]].add(event.branch[depth])
            case "steps_blamed":
                self._blame = event
            case "task_reopened":
                self._reopen()
            case "changes_accepted":
                for step in self._unreached.values():
                    self._excuse(step)
                    step.may_change = True
            case _:
                self.follow(event)

    def add(self, started: ev.StepStarted) -> Step:
        self.steps_started += 1
        self.open[started.call.id] = step = Step(started)
        return step

    def follow(self, event: ev.StoredEvent) -> None:
        """Take in what has become of an open step."""
        if (step := self.open.get(getattr(event, "call_id", ""))) is None:
            return
        if event.type == "tool_call_waiting":
            step.wait = event.wait
        elif event.type == "tool_call_finished":
            step.result = event
            if not event.review:
                del self.open[event.call_id]
        elif isinstance(event, ev.HookDecided) and event.point == "AfterToolCall" and step.result:
            step.has_succeeded, step.result = step.result.status == "completed", _reviewed(step.result, event)
            del self.open[event.call_id]

    def has(self, place: Place) -> bool:
        return place in self._unreached

    def reach(self, place: Place, digest: str, arguments: object) -> Step | None:
        """The record of the step that the function has come to, if there is one."""
        step = self._forget(place)
        if step is None and (made := self._reactions.get((place[0], place[1], digest))):
            return made.pop(0)
        if step is None or step.started.digest == digest or step.is_to_be_retried:
            return step
        if step.may_change:
            return None
        raise Mismatch(f"it recorded {step}, but now has {as_text(arguments)[:300]}")

    def unreached(self, branch: Branch, but: Branch | None = None) -> int:
        return self._required[branch] - (0 if but is None else self._required[but])

    def first_unreached(self, branch: Branch, but: Branch | None = None) -> Step:
        below = (step for step in self._unreached.values() if step.place[0][: len(branch)] == branch)
        return next(s for s in below if not s.is_optional and (but is None or s.place[0][: len(but)] != but))

    def check_keys(self, node: Branch, keys: Collection[str]) -> None:
        """An item whose key has changed would be taken for a new one."""
        for key in self._keys.get(node, ()):
            if key not in keys and self._required[(*node, key)]:
                raise Mismatch(f"it recorded {self.first_unreached((*node, key))}, but now has no item '{key}'")

    def _reopen(self) -> None:
        steps, blamed, reactions = list(self._unreached.values()), set(self._blame.calls), set(self._blame.reactions)
        later = _after_failures(steps, blamed)
        for step in steps:
            call_id, result = step.started.call.id, step.result
            step.is_to_be_retried |= (call_id in blamed and not step.has_succeeded) or bool(result and result.closed)
            did_nothing = step.is_to_be_retried and result is not None and result.status != "unknown"
            if did_nothing or call_id in reactions or call_id in later:
                self._excuse(step)
            is_done = result is not None and result.status == "completed"
            if call_id in reactions and is_done and not step.started.call.name.startswith("flow.patched:"):
                self._forget(step.place)
                self._reactions[step.started.branch, step.started.call.name, step.started.digest].append(step)
        self._blame = ev.StepsBlamed()

    def _excuse(self, step: Step) -> None:
        self._count(step, -1)
        step.is_optional = True

    def _forget(self, place: Place) -> Step | None:
        if step := self._unreached.pop(place, None):
            self._count(step, -1)
        return step

    def _count(self, step: Step, change: int) -> None:
        for depth in () if step.is_optional else range(len(step.started.branch) + 1):
            self._required[step.started.branch[:depth]] += change


def name_of(place: Place) -> str:
    branch, name, occurrence = place
    number, within = f" (number {occurrence})" * (occurrence > 1), f" in {'/'.join(branch)}" * bool(branch)
    return f"the step '{name}'{number}{within}"


def _after_failures(steps: Collection[Step], failed: Collection[str]) -> set[str]:
    """The calls that a failure may have led to. The other items of a map that was under way are not among them."""
    began: dict[Branch, float] = defaultdict(lambda: math.inf)
    first_failure: dict[Branch, float] = defaultdict(lambda: math.inf)
    for step in steps:
        for above in (step.started.branch[:depth] for depth in range(len(step.started.branch) + 1)):
            began[above] = min(began[above], step.started.seq)
            if step.result and step.started.call.id in failed:
                first_failure[above] = min(first_failure[above], step.result.seq)

    def is_later(started: ev.StepStarted) -> bool:
        branch = started.branch
        maps = range(0, len(branch), 2)
        return started.seq > first_failure[branch] or any(
            began[branch[: depth + 1]] > first_failure[branch[:depth]] for depth in maps
        )

    return {step.started.call.id for step in steps if is_later(step.started)}


def _reviewed(result: ev.ToolCallFinished, verdict: ev.HookDecided) -> ev.ToolCallFinished:
    if verdict.type == "hook_rejected":
        text = f"The call ran ({result.status}), but its result was withheld: {verdict.feedback}"
        return result.model_copy(update={"text": text, "status": "denied", "whole": None, "images": ()})
    if verdict.replaced:
        value = {"text": as_text(verdict.value), "is_json": not isinstance(verdict.value, str)}
        return result.model_copy(update=value | {"whole": None, "images": ()})
    return result
