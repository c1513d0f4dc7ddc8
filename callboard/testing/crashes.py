"""`crash_test`: a user's own team, crashed at every commit."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, cast

from callboard.adapters.journals.memory import InMemoryAgentPoolStore
from callboard.api.inputs import Goal
from callboard.api.team import AgentTeam
from callboard.core.ports.journal import Append, Decide, Head, JournalConnection
from callboard.core.ports.model import LlmClient
from callboard.core.tools.context import ToolContext
from callboard.core.tools.contract import Tool
from callboard.core.tools.results import take_result
from callboard.core.values import plain
from callboard.core.workflow.spec import WorkflowCall
from callboard.errors import Deferred, JournalError, describe
from callboard.messages.chat import ChatMessage, Usage
from callboard.messages.effects import ToolDefinition
from callboard.messages.records import Record
from callboard.messages.results import RunResult
from callboard.messages.tasks import Decision, Request, Task
from callboard.testing.instrument import ToolProxy, instrument
from callboard.text import as_text

Effects = Iterable[object] | Callable[[], Iterable[object]]
Respond = Callable[[Request], Any]
Scenario = Callable[[], AgentTeam | tuple[AgentTeam, Effects]]


@dataclass(frozen=True)
class CrashReport:
    commits: int
    """In the run without a crash. It was crashed just before and just after each."""
    problems: list[str]

    @property
    def ok(self) -> bool:
        """Whether no problem was found."""
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok


async def crash_test(
    scenario: Scenario,
    goal: Goal = None,
    *,
    tasks: Sequence[Task] | None = None,
    respond: Respond | None = None,
    **options: Any,
) -> CrashReport:
    """Run a team once, then again for every commit: crash there, resume, and compare with the first run.

    `scenario()` sets up a fresh world and returns its team and its effects: a list that the tools add to,
    or a function that lists them. With the team alone, a tool that falsely claims to be idempotent goes unseen.

    The test plays an operator who approves all that is asked and knows the truth about calls in doubt.
    `respond(request)` gives the value for a question, a deferred call or a signal, or any `Decision`. Without it a
    question gets True, or the plainest value of its type. Timers are skipped. A model that is asked the same thing
    again gives the same reply. `options` go to `team.run`.
    """
    order = {"id": "crash-test", "tasks": tasks, "patience": 0, **options}
    expected = await _trial(scenario, goal, order, respond, None)
    problems = []
    for point in range(2 * expected.store.commits):
        trial = await _trial(scenario, goal, order, respond, point)
        found = [f"{effect} happened {n} more time(s)" for effect, n in (trial.effects - expected.effects).items()]
        found += [f"{effect} happened {n} time(s) fewer" for effect, n in (expected.effects - trial.effects).items()]
        found += [f"the unsafe call {call} ran twice" for call in trial.repeated]
        if trial.ending != expected.ending:
            found.append(f"the run ended as {trial.ending}, not {expected.ending}")
        problems += [f"Crash {trial.store.place}: {problem}" for problem in found]
    return CrashReport(expected.store.commits, problems)


class _Crash(JournalError):
    pass


class _CrashingStore(InMemoryAgentPoolStore):
    """Point 2n is just before commit n, and 2n + 1 just after it, before any actor has heard."""

    def __init__(self, point: int | None) -> None:
        super().__init__()
        self.point = point
        self.commits = 0
        self.place = "never reached"
        self.skipped = 0.0
        """Seconds by which its clock is ahead."""

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[JournalConnection]:
        async with super().connect() as journal:
            cast(Any, journal).append = partial(self._append, journal.append)
            cast(Any, journal).linger = lambda: None  # A process that has crashed leaves no thread behind.
            yield journal

    async def _append(self, append: Any, known: Mapping[str, Head], decide: Decide, durable: bool) -> Any:
        after = False

        def watched(run_id: str, head: Head, missed: Sequence[Record], now: float) -> Append | None:
            nonlocal after
            now += self.skipped
            if (made := decide(run_id, head, missed, now)) and made.records:
                self.commits += 1
                if self.point is not None and self.point // 2 == self.commits - 1:
                    after = bool(self.point % 2)
                    types = ", ".join(dict.fromkeys(record.type for record in made.records))
                    self.place = f"{'after' if after else 'before'} commit {self.commits} ({types})"
                    if not after:
                        raise _Crash(self.place)
            return made

        refused = await append(known, watched, durable)
        if after:
            raise _Crash(self.place)
        return refused


class _Trial:
    def __init__(self, point: int | None) -> None:
        self.store = _CrashingStore(point)
        self.executions: dict[str, asyncio.Future[Any]] = {}
        self.repeated: list[str] = []
        self.replies: dict[str, asyncio.Future[tuple[ChatMessage, Usage]]] = {}
        self.effects: Counter[str] = Counter()
        self.ending: object = None


class _Recorded(ToolProxy):
    """An effect in flight outlives the crash, as a request that has left the machine does."""

    def __init__(self, trial: _Trial, tool: Tool) -> None:
        super().__init__(tool)
        self._trial = trial

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> Any:
        if self.definition.effects.read_only:
            return await self.tool.execute(arguments, context)
        earlier = self._trial.executions.get(context.call_id)
        if earlier and earlier.done() and not earlier.exception() and not self.definition.idempotent:
            self._trial.repeated.append(f"{self.definition.name}({arguments})")
        work = asyncio.wait_for(self.tool.execute(arguments, context), self.definition.timeout)
        self._trial.executions[context.call_id] = execution = asyncio.ensure_future(work)
        return await asyncio.shield(execution)


class _Consistent(LlmClient):
    def __init__(self, trial: _Trial, client: LlmClient) -> None:
        self._trial, self._client = trial, client
        self.name, self.max_tokens = client.name, client.max_tokens
        self.context_window, self.small_model = client.context_window, client.small_model

    async def chat(self, messages: Sequence[ChatMessage], tools: Sequence[ToolDefinition]) -> tuple[ChatMessage, Usage]:
        replies, key = self._trial.replies, repr(list(messages))
        if key not in replies or (replies[key].done() and replies[key].exception()):
            replies[key] = asyncio.ensure_future(self._client.chat(messages, tools))
        return await asyncio.shield(replies[key])

    def cost(self, usage: Usage) -> float | None:
        return self._client.cost(usage)

    async def __aenter__(self) -> Self:
        await self._client.__aenter__()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._client.__aexit__(*error)


async def _trial(
    scenario: Scenario, goal: Goal, order: dict[str, Any], respond: Respond | None, point: int | None
) -> _Trial:
    trial, made = _Trial(point), scenario()
    team, effects = made if isinstance(made, tuple) else (made, ())
    if approver := team.options["approver"]:
        team = team.replace(approver=lambda request: None if request.kind == "in_doubt" else approver(request))
    team = instrument(team, partial(_Recorded, trial), partial(_Consistent, trial), journal=trial.store)
    result: RunResult | None = None
    while result is None or result.status == "waiting":
        with suppress(_Crash):
            result = await team.run(goal, **order)
            for request in result.waiting:
                await team.decide(result.id, request.id, _decision(trial, request, respond))
            if result.wake_at and not result.waiting:
                trial.store.skipped += result.wake_at - time.time() - trial.store.skipped
        await asyncio.gather(*trial.executions.values(), return_exceptions=True)
    trial.effects = Counter(map(repr, effects() if callable(effects) else effects))
    # A workflow's tasks are numbered in the order in which its branches came to them.
    is_workflow = isinstance(goal, WorkflowCall)
    outcomes = sorted(
        repr((task.title if is_workflow else task.id, task.status, task.output)) for task in result.tasks.values()
    )
    trial.ending = (result.status, result.error and result.error.code, outcomes)
    return trial


def _decision(trial: _Trial, request: Request, respond: Respond | None) -> Decision:
    if request.kind == "in_doubt":
        if (execution := trial.executions.get(request.call_id)) is None:
            return Decision(verdict="approve")
        if isinstance(error := execution.exception(), Deferred):
            request = request.model_copy(update={"kind": "deferred", "reason": str(error)})
            value = _decision(trial, request, respond).value
            return Decision(verdict="settle", text=as_text(value), value=value)
        if error and request.json_schema:  # A step's result must fit its type, which the text of an error does not.
            return Decision(verdict="deny", text=describe(error))
        truth = take_result(describe(error) if error else execution.result())
        return Decision(verdict="settle", text=truth.text, value=json.loads(truth.text) if truth.is_json else None)
    if isinstance(given := respond(request) if respond else None, Decision):
        return given
    if request.kind in ("approval", "plan"):
        return Decision(verdict="approve")
    plainest = {"boolean": True, "string": "yes", "integer": 1, "number": 1, "array": [], "object": {}}
    default = next(iter(request.json_schema.get("enum", ())), plainest.get(request.json_schema.get("type", "")))
    return Decision(verdict="answer", value=default if given is None else plain(given))
