"""What the view knows of a run. Taking in an event costs the same however long the run is."""

import time
from collections import Counter, defaultdict, deque
from typing import NamedTuple

from callboard.api.audit import Audit, TaskState
from callboard.messages import events as ev

TOLD = frozenset(
    {
        *("message_added", "model_replied", "model_call_failed", "rate_limited", "compacted", "custom"),
        *("tool_call_started", "tool_call_finished", "hook_rejected", "request_opened", "request_decided"),
        *("task_released", "task_completed", "task_failed", "task_cancelled", "task_skipped"),
        *("handed_over", "step_started"),
    }
)
"""The events that a transcript shows."""
LONGEST_STREAM = 8000


class Node(NamedTuple):
    """A line of the tree: an agent, or a subagent with its task."""

    branch: str
    name: str
    task: TaskState | None


class Scene:
    def __init__(self, run_id: str) -> None:
        self.audit = Audit(run_id)
        self.board = self.audit.board
        self.tasks: list[TaskState] = []
        self.counts: Counter[str] = Counter()
        self.transcripts: dict[str, list[ev.StoredEvent]] = defaultdict(list)
        self.streams: dict[str, ev.Delta] = {}
        self.spans: dict[str, list[tuple[float, str]]] = defaultdict(list)
        """By task, each time that it began to run, to wait or to do neither."""
        self.latest: dict[str, TaskState] = {}
        """By agent, the task that it last started."""
        self.recent: deque[ev.StoredEvent] = deque(maxlen=300)
        self.longest_id = 0
        self.abandoned = False
        """No live process holds the run, whatever the journal last heard."""
        self.changed = True
        self._replied: dict[str, int] = {}
        self._subagents: list[TaskState] = []
        self._tree: list[Node] = []

    def take(self, event: ev.AgentEvent) -> None:
        """Two feeds may bring the same stored event."""
        self.changed = True
        if isinstance(event, ev.Delta):
            if event.seq >= self._replied.get(event.task_id, 0):
                earlier = self.streams.get(event.task_id)
                text = (earlier.text if earlier and earlier.type == event.type else "") + event.text
                self.streams[event.task_id] = event.model_copy(update={"text": text[-LONGEST_STREAM:]})
        elif isinstance(event, ev.DeltaReset):
            self.streams.pop(event.task_id, None)
        elif not isinstance(event, ev.Lagged) and event.seq == self.board.seq + 1:
            self._fold(event)

    def _fold(self, event: ev.StoredEvent) -> None:
        self.audit.fold(event)
        self.recent.append(event)
        if (task := self.board.tasks.get(event.task_id)) is None:
            return
        if event.type in TOLD:
            self.transcripts[task.id].append(event)
            if task.reservation is None:
                self.streams.pop(task.id, None)
                self._replied[task.id] = event.seq
        if event.type == "task_created":
            self.tasks.append(task)
            self.longest_id = max(self.longest_id, len(task.id))
            self._subagents += [task] if task.parent else []
        elif event.type == "task_started" and not task.parent:
            self.latest[event.agent] = task
        if event.type.startswith("task_"):
            spans = self.spans[task.id]
            if spans:
                self.counts[spans[-1][1]] -= 1
            self.counts[task.status] += 1
            spans.append((event.time, task.status))

    @property
    def now(self) -> float:
        return self.board.now if self.board.stop or self.status == "suspended" else max(self.board.now, time.time())

    @property
    def status(self) -> str:
        board = self.board
        if board.stop or board.pooled:
            return "queued" if self.abandoned and not board.stop else board.status
        return "running" if board.driver and not self.abandoned else "suspended"

    def tree(self) -> list[Node]:
        members = [*filter(None, [self.board.start.workflow]), *self.board.members]
        if len(self._tree) != len(members) + len(self._subagents):
            below: dict[int | str | None, list[TaskState]] = defaultdict(list)
            for task in self._subagents:
                assert task.parent is not None
                below[task.parent.number if task.parent.parent else task.parent.agent].append(task)

            def grow(key: int | str, indent: str) -> None:
                for task in below[key]:
                    last = task is below[key][-1]
                    self._tree.append(Node(indent + ("└ " if last else "├ "), task.agent or "", task))
                    grow(task.number, indent + ("  " if last else "│ "))

            self._tree = []
            for name in members:
                self._tree.append(Node("", name, None))
                grow(name, "")
        return self._tree

    def task_of(self, node: Node) -> TaskState | None:
        """For an agent: the task that most needs a look."""
        if node.task:
            return node.task
        asking = (state.request for state in self.board.open_requests.values() if state.request.agent == node.name)
        if request := next(asking, None):
            return self.board.tasks[request.task_id]
        return next(iter(self.board.conversations[node.name].values()), None) or self.latest.get(node.name)

    def doing(self, task: TaskState | None) -> tuple[str, str]:
        """A task's state, and a word or two for it."""
        if task is None:
            return "idle", "idle"
        if any(wait.request in self.board.open_requests for wait in task.waits):
            return "asking", "needs you"
        if task.status == "waiting":
            return "waiting", "waits"
        if task.status == "pending":
            return "pending", "blocked" if task.blockers else "ready"
        if task.status != "running":
            return task.status, "done" if task.status == "completed" else task.status
        if self.abandoned:
            return "pending", "stopped"
        tool = next((opened.call.name for opened in task.calls.values() if opened.intent), None)
        return "running", tool or "runs" * task.is_workflow or ("writing" if task.id in self.streams else "thinking")
