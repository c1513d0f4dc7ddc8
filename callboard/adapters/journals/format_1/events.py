"""Format 1's events, rewritten so that they mean to today's fold what they meant to the one that wrote them."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from callboard.messages.records import FORMAT, Record, seal

Json = dict[str, Any]
HELD_BACK = "Not done: you made this call before you saw the results of the others. Make it again from those."


class Upcaster:
    """For the events of one run, in their order."""

    def __init__(self) -> None:
        self.nonce = ""
        self.metadata: Json = {}
        self.time = 0.0
        self._last_tool = ""
        self._histories: dict[str, _History] = defaultdict(_History)

    def record(self, old: Record) -> Record:
        """One that was damaged gets no checksum, and so stays damaged."""
        try:
            event = self.event(old.type, json.loads(old.body))
            return seal(old.seq, old.task_id, old.type, json.dumps(event, ensure_ascii=False, separators=(",", ":")))
        except (ValueError, LookupError, TypeError, AttributeError):
            return old._replace(format=FORMAT)

    def event(self, kind: str, event: Json) -> Json:
        history, self.time = self._histories[event.get("task_id", "")], float(event["time"])
        match kind:
            case "run_started":
                self.nonce, self.metadata = str(event["nonce"]), dict(event.get("metadata", {}))
                _upcast_launch(event)
            case "tool_call_started":
                self._last_tool = event["tool"]
            case "task_created" if event.get("kind") == "subagent" and self._last_tool == "subagent_run":
                event["preset"] = True
            case "answer_given" | "task_completed" if not isinstance(event.get("output"), str):
                event["given"] = event.get("output")  # It was stored before validation.
            case "message_added":
                event.pop("afresh", None)
                if briefing := event.pop("briefing", ""):
                    event["briefings"] = [briefing]
                history.add(event.get("sender") == "user")
            case "model_replied":
                for name in ("afresh", "briefing"):
                    event["message"].pop(name, None)
                history.add_reply(event["message"])
            case "tool_call_finished" if event.get("text") == HELD_BACK:
                history.hold_back(event["call_id"])
            case "compacted":
                event["upto"] = history.compact(event["upto"], event.get("summary") is not None)
        return event


def upcast_recording(events: Iterable[Json]) -> Iterator[Json]:
    """The events of a file from `callboard events --json`, which says its format only by what it lacks."""
    upcaster = None
    for event in events:
        if event.get("type") == "run_started" and "restrictions" not in event:
            upcaster = Upcaster()
        yield upcaster.event(event["type"], event) if upcaster else event


def _upcast_launch(start: Json) -> None:
    launch = start.get("launch", {})
    if "spec" in launch:
        launch["spec"] = launch["spec"].replace("callboard.cli.demo.", "callboard.hosts.cli.demo.")
    # All that is known of a queued run's policy is what its command line said.
    if start.get("driver") is None and (launch.get("mode") == "ask" or launch.get("network") == "deny"):
        allowed = [{"tool": "bash", "command": command} for command in launch.get("allow", ())]
        policy = {"mode": "ask" if launch.get("mode") == "ask" else "full", "network": launch.get("network")}
        start["restrictions"] = {"policies": [policy | {"allow": allowed}]}


class _History:
    """Counts a conversation's messages. Format 1 left held-back calls out of the count that a compaction refers to."""

    def __init__(self) -> None:
        self._counted: list[bool] = []
        self._request: int | None = None
        self._calls: list[str] = []
        self._held: list[int] = []

    def add(self, is_request: bool = False) -> None:
        self._counted.append(True)
        if is_request:
            self._request = len(self._counted) - 1

    def add_reply(self, message: Json) -> None:
        calls = [call["id"] for call in message.get("tool_calls", ())]
        self._counted += [True] * (1 + len(calls))
        self._calls, self._held = [] if message.get("native") else calls, []

    def hold_back(self, call_id: str) -> None:
        if call_id in self._calls:
            self._held.append(self._calls.index(call_id) - len(self._calls))
            for place in self._held:
                self._counted[place] = len(self._held) == len(self._calls)

    def compact(self, old_upto: int, summarised: bool) -> int:
        places = [place for place, counted in enumerate(self._counted) if counted]
        upto = places[old_upto] if old_upto < len(places) else len(self._counted)
        if summarised:
            keeps_request = self._request is not None and 2 <= self._request < upto
            self._counted[2:upto] = [True] * (1 + keeps_request)
            if self._request is not None and self._request >= 2:
                self._request = 2 if keeps_request else self._request - upto + 3
        return upto
