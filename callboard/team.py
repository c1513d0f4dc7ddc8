"""A team: agents, the rules that they work under, and the journal that they share."""

import asyncio
import contextvars
import os
import secrets as random
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import anyio
from pydantic import ValidationError

from callboard import wiring
from callboard.actors import preflight
from callboard.actors.cast import Cast
from callboard.actors.coordinator import Finished
from callboard.actors.open_run import OpenRun
from callboard.actors.runtime import SUSPENSION_GRACE, Runtime, Service
from callboard.actors.service import serve
from callboard.agent import Agent, refuse_inside_loop
from callboard.core import runs, schedule, tasks
from callboard.core.board import Board, Decide, Events
from callboard.core.fold import fold
from callboard.core.hooks import Hook
from callboard.core.llm import LlmClient
from callboard.core.prompts import PromptBuilder
from callboard.core.redaction import Redactor
from callboard.core.runs import Order
from callboard.errors import ConfigurationError, RunConflict
from callboard.messages.events import StoredEvent
from callboard.messages.policy import Policy
from callboard.messages.results import RunResult
from callboard.messages.tasks import Budget, RateLimit, Request, Retry, Task
from callboard.pool import AgentPool, check_id
from callboard.run import Run, Starting

if TYPE_CHECKING:
    from callboard.adapters.providers import LlmConfig

LONGEST_INPUT = 16 * 1024 * 1024


class RunOptions(TypedDict, total=False):
    tasks: Sequence[Task] | None
    """A plan, in place of a goal or beside one."""
    id: str | None
    """An id that exists continues that run, or gives its result if it has ended."""
    budget: Budget | None
    metadata: Mapping[str, Any] | None
    """JSON that is stored with the run. Tools, hooks and prompt builders see it; models do not."""
    message: str | None
    """A follow-up to the run `id`."""
    key: str | None
    """A follow-up whose key was used before gives the first one's result."""
    retry_failed: bool
    accept_changes: bool
    """Go on with today's tools although they differ from those that the run began with."""


class AgentTeam(AgentPool):
    """Args:
    agents: the first is the lead.
    model: for agents that name none.
    journal: a path, a postgresql:// URL, a store, or None for memory.
    work_dir: what tools may write. By default each built-in tool's workspace, or the current folder.
    source_root: what they may read besides.
    approver: answers a request with True, False, a reason to deny, a `Decision`, or None to park it.
    observers: called with each event that this process commits. They must not block.
    deps: for tools; never stored.
    concurrency: tasks in progress at once, for each run and process.
    secrets: values to redact, besides the providers' keys.
    lease: seconds of silence after which a worker's tasks are taken from it.
    pool_mail: whether an agent may write to the team's other runs.
    """

    def __init__(
        self,
        agents: Sequence[Agent],
        *,
        name: str | None = None,
        model: "str | LlmConfig | LlmClient | None" = None,
        journal: wiring.Journal = None,
        work_dir: str | os.PathLike[str] | None = None,
        source_root: str | os.PathLike[str] | None = None,
        policy: Policy | None = None,
        budget: Budget | None = None,
        hooks: Sequence[Hook] = (),
        prompt_builder: PromptBuilder | None = None,
        approver: Callable[[Request], Any] | None = None,
        observers: Sequence[Callable[[StoredEvent], object]] = (),
        deps: Any = None,
        concurrency: int = 8,
        rate_limit: RateLimit | None = None,
        retry: Retry | None = None,
        secrets: Iterable[str] = (),
        lease: float = 30,
        pool_mail: bool = False,
    ) -> None:
        self.options = {key: value for key, value in locals().items() if key not in ("self", "__class__")}
        """The arguments that the team was made with."""
        self.agents = [agents] if isinstance(agents, Agent) else list(agents)
        roles = wiring.roles_of(self.agents, model, prompt_builder)
        self.name = name or self.agents[0].name
        self._launch: dict[str, Any] = {}
        super().__init__(journal, name=self.name)
        checks = {
            "policy is a Policy": isinstance(policy, Policy | None),
            "budget is a Budget": isinstance(budget, Budget | None),
            "each hook has an on_event method": all(hasattr(hook, "on_event") for hook in hooks),
            "concurrency is a whole number above zero": isinstance(concurrency, int) and concurrency > 0,
            "lease is above zero": lease > 0,
        }
        if wrong := [rule for rule, holds in checks.items() if not holds]:
            raise ConfigurationError(f"Team '{self.name}': see that {' and '.join(wrong)}.")
        self._cast = Cast(
            self.name,
            Redactor(wiring.known_secrets(secrets, self.store, [model, *self.agents])),
            roles=roles,
            policy=policy or Policy(),
            work_dir=None if work_dir is None else Path(work_dir).expanduser().resolve(),
            source_root=None if source_root is None else Path(source_root).expanduser().resolve(),
            protected=tuple(self.store.paths),
            hooks=list(hooks),
            approver=approver,
            observers=list(observers),
            deps=deps,
            concurrency=concurrency,
            rate_limit=rate_limit,
            retry=retry or Retry(),
            lease=lease,
            pool_mail=pool_mail,
            resource_reader=wiring.resource_reader(),
        )

    def replace(self, **options: Any) -> "AgentTeam":
        """The same team with some arguments changed. It shares this one's journal unless given another."""
        options = self.options | {"agents": self.agents, "journal": self.store} | options
        team = AgentTeam(**options)
        team._launch = self._launch
        return team

    async def run(self, goal: str | None = None, **options: Unpack[RunOptions]) -> RunResult:
        """Drive a run until it stops. Cancelling this call suspends it."""
        async with self._drive(*self._order(goal, options), listen=False) as run:
            return await run.result()

    def run_sync(self, goal: str | None = None, **options: Unpack[RunOptions]) -> RunResult:
        refuse_inside_loop()
        return asyncio.run(self.run(goal, **options))

    async def resume(
        self,
        id: str,
        message: str | None = None,
        *,
        key: str | None = None,
        budget: Budget | None = None,
        retry_failed: bool = False,
        accept_changes: bool = False,
    ) -> RunResult:
        """Go on after a crash, a decision or a spent budget, or with a follow-up."""
        return await self.run(
            id=id,
            message=message,
            key=key,
            budget=budget,
            retry_failed=retry_failed,
            accept_changes=accept_changes,
        )

    def start(self, goal: str | None = None, **options: Unpack[RunOptions]) -> Starting:
        """`async with team.start(...) as run` suspends the run if it is left early.

        Inside `async with team`, `await team.start(...)` gives a handle that outlives its caller.
        """
        run_id, order = self._order(goal, options)

        async def detached() -> Run:
            if not self._host.entered:
                raise ConfigurationError(
                    "`await team.start(...)` needs `async with team:` around it. "
                    "Otherwise write `async with team.start(...) as run:`."
                )
            async with self._drive(run_id, order, detach=True) as run:
                return run

        return Starting(self._drive(run_id, order), detached)

    async def submit(self, goal: str | None = None, **options: Unpack[RunOptions]) -> str:
        """Queue a run for the team's workers and return its id."""
        run_id, order = self._order(goal, options)
        async with self._session() as runtime, runtime.open(run_id) as run:
            await runtime.write(run, await self._decision(runtime, run, order, driver=None))
        return run_id

    async def serve(
        self,
        *,
        roles: Iterable[str] = (),
        slots: int = 64,
        stop: anyio.Event | None = None,
        grace: float = 30,
    ) -> None:
        """Be a worker: run the team's submitted runs, `slots` tasks at a time, until cancelled or `stop` is set.

        After `stop` it takes nothing new and gives the tasks in progress `grace` seconds to finish.
        """
        service = Service(tuple(sorted(set(roles))), slots)
        async with self.replace()._session() as runtime:
            await serve(runtime, service, stop or anyio.Event(), grace)

    def _order(self, goal: str | None, options: RunOptions) -> tuple[str, Order]:
        if unknown := options.keys() - RunOptions.__annotations__.keys():
            known = ", ".join(RunOptions.__annotations__)
            raise ConfigurationError(f"A run takes no '{min(unknown)}'. Its keywords: {known}.")
        run_id, plan, message = options.get("id"), options.get("tasks"), options.get("message")
        budget, metadata, team_budget = options.get("budget"), options.get("metadata"), self.options["budget"]
        for text in (goal, message):
            if text is not None and not (isinstance(text, str) and text.strip() and len(text) <= LONGEST_INPUT):
                raise ConfigurationError(f"A goal or message is text of 1 to {LONGEST_INPUT:,} characters.")
        if goal is None and not plan and (run_id is None or plan is not None):
            raise ConfigurationError("A run needs a goal or at least one task, or the id of a run to continue.")
        if message is not None and run_id is None:
            raise ConfigurationError("A follow-up message needs the id of its run.")
        if not isinstance(budget, Budget | None) or not isinstance(metadata, Mapping | None):
            raise ConfigurationError("A run's budget is a Budget, and its metadata a dict.")
        order = Order(
            team=self.name,
            agents=tuple(self._cast.roles),
            goal=self._redact(goal, "The goal"),
            plan=self._take_plan(plan) if plan else None,
            metadata=None if metadata is None else self._redact(dict(metadata), "metadata"),
            team_limits=team_budget.limits() if team_budget else {},
            limits=budget.limits() if budget else {},
            packs={name: mark for agent in self.agents for name, mark in agent._packs.items()},
            launch=self._redact(self._launch, "The launch"),
            message=self._redact(message, "The message"),
            key=options.get("key"),
            resume=(goal is None and plan is None) or options.get("retry_failed", False),
            retry_failed=options.get("retry_failed", False),
            accept_changes=options.get("accept_changes", False),
        )
        return random.token_hex(6) if run_id is None else check_id(run_id), order

    async def _decision(self, runtime: Runtime, run: OpenRun, order: Order, driver: str | None) -> Decide:
        """Check an order against the code and the journal, and return the decision that carries it out."""
        board, replaced = run.board, {}
        if not board.seq and ((order.goal is None and order.plan is None) or order.message is not None):
            raise await self._not_found(run.id)
        if board.seq:
            runs.check_same(board, order)
        else:
            tasks.check_plan(board, order.agents, order.plan or ())
        if driver or order.accept_changes:
            preflight.check_prices(self._cast, board, order)
            await runtime.equip()
            replaced = await preflight.check_code(runtime, run.board, order)
        gone = await runtime.gone(schedule.holders(run.board))

        def decide(board: Board) -> Events:
            if not board.seq:
                yield from runs.begin(board, order, driver, random.token_hex(12))
                return
            yield from runs.carry_on(board, order, driver, gone)
            for task_id, toolset in replaced.items():
                yield from tasks.choose_tools(board, task_id, toolset.fingerprint, toolset.definitions)

        return decide

    @asynccontextmanager
    async def _drive(self, run_id: str, order: Order, listen: bool = True, detach: bool = False) -> AsyncIterator[Run]:
        async with self._session() as runtime, runtime.open(run_id) as run:
            while True:
                after = run.stored
                if run.board.seq and runs.is_answered(run.board, order):
                    runs.check_same(run.board, order)
                    round_ = run.board.keyed_rounds.get(order.key or "", run.board.round)
                    yield Run(self, run, await _result_at(runtime, run, round_.last), after, round_.first)
                    return
                decide = await self._decision(runtime, run, order, runtime.id)
                if runs.is_follow_up(run.board, order) and (earlier := runtime.coordinators.get(run_id)):
                    await earlier.done.wait()  # Each follow-up gets an answer of its own.
                    continue
                coordinator = runtime.coordinate(run, contextvars.copy_context())
                coordinator.holders += 1
                run.listeners += listen
                handle, kept = Run(self, run, coordinator, after, 0), False
                try:
                    try:
                        await coordinator.begin(decide)
                    except Finished:
                        await coordinator.done.wait()
                        continue
                    handle._first, kept = run.board.round.first, detach
                    yield handle
                    return
                finally:
                    coordinator.holders -= not kept
                    if not coordinator.holders:
                        with anyio.CancelScope(shield=True):
                            await runtime.suspend([coordinator], SUSPENSION_GRACE)

    def _present(self, result: RunResult) -> RunResult:
        """With the outputs of typed agents as their types."""
        kinds = {role.name: role.output for role in reversed(self._cast.every_role) if role.output}
        result = super()._present(result)
        if not kinds or result.team != self.name:
            return result
        typed = dict(result.tasks)
        for task in result.tasks.values():
            if task.status == "completed" and (kind := kinds.get(task.agent or "")):
                try:
                    typed[task.id] = task.model_copy(update={"output": kind.load(task.output)})
                except ValidationError as error:
                    raise RunConflict(
                        f"The stored output of task '{task.id}' no longer fits the output type of '{task.agent}': "
                        f"{error.errors()[0]['msg']}. AgentPool(journal).get(id) reads it as JSON."
                    ) from None
        return result.model_copy(update={"tasks": typed, "output": typed[runs.answering(typed)].output})


TEAM_KEYWORDS = frozenset(AgentTeam.__init__.__kwdefaults__ or ())


async def _result_at(runtime: Runtime, run: OpenRun, seq: int | None) -> RunResult:
    board = run.board
    if seq is not None and board.stop is not None and seq == board.stop.seq:
        return runs.result(board)
    board = Board(run.id)
    for event in await runtime.journal.read(run.id, 0, seq):
        fold(board, event)
    return runs.result(board)
