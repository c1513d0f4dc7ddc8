"""A team: agents, the rules that they work under, and the journal that they share."""

import asyncio
import os
import secrets as random
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import anyio
from pydantic import ValidationError

from callboard.actors import preflight
from callboard.actors.cast import Cast
from callboard.actors.drive import Drive
from callboard.actors.service import serve
from callboard.actors.shift import Service
from callboard.api import inputs, wiring
from callboard.api.agent import Agent, refuse_inside_loop
from callboard.api.inputs import RunOptions
from callboard.api.pool import AgentPool
from callboard.api.run import Run, Starting
from callboard.core.board import runs
from callboard.core.board.runs import Order
from callboard.core.conversation.prompts import PromptBuilder
from callboard.core.ports.hooks import Hook
from callboard.core.ports.model import LlmClient
from callboard.core.redaction import Redactor
from callboard.errors import ConfigurationError, RunConflict
from callboard.messages.events import StoredEvent
from callboard.messages.policy import Policy
from callboard.messages.results import RunResult
from callboard.messages.tasks import Budget, RateLimit, Request, Retry, limits_of

if TYPE_CHECKING:
    from callboard.adapters.providers import LlmConfig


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
        # `replace` goes through these again, so an iterator would leave its copies without hooks or secrets.
        agents, hooks, observers = [agents] if isinstance(agents, Agent) else list(agents), list(hooks), list(observers)
        secrets = [secrets] if isinstance(secrets, str) else list(secrets)
        self.options = {key: value for key, value in locals().items() if key not in ("self", "__class__")}
        """The arguments that the team was made with."""
        self.agents = agents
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
        self._limits = limits_of(budget)
        self._packs = {name: mark for agent in self.agents for name, mark in agent._packs.items()}
        self._cast = Cast(
            self.name,
            Redactor(wiring.known_secrets(secrets, self.store, [model, *self.agents])),
            roles=roles,
            policy=policy or Policy(),
            work_dir=None if work_dir is None else Path(work_dir).expanduser().resolve(),
            source_root=None if source_root is None else Path(source_root).expanduser().resolve(),
            protected=tuple(self.store.paths),
            hooks=hooks,
            approver=approver,
            observers=observers,
            deps=deps,
            concurrency=concurrency,
            rate_limit=rate_limit,
            retry=retry or Retry(),
            lease=lease,
            pool_mail=pool_mail,
            resource_reader=wiring.resource_reader(),
        )
        self._output_types = {role.name: role.output for role in reversed(self._cast.every_role) if role.output}

    def replace(self, **options: Any) -> "AgentTeam":
        """The same team with some arguments changed. It shares this one's journal unless given another."""
        options = self.options | {"agents": self.agents, "journal": self.store} | options
        team = AgentTeam(**options)
        team._launch = self._launch
        return team

    async def run(self, goal: str | None = None, **options: Unpack[RunOptions]) -> RunResult:
        """Drive a run until it stops. Cancelling this call suspends it."""
        async with self._drive(*self._order(goal, options), streamed=False) as run:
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
            if order.continues and not run.board.seq:
                raise await self._not_found(run_id)
            await runtime.write(run, await preflight.decision(runtime, run, order, driver=None))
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
        inputs.check_options(goal, options)
        run_id, plan, message = options.get("id"), options.get("tasks"), options.get("message")
        budget, metadata, redactor = options.get("budget"), options.get("metadata"), self._cast.redactor
        order = Order(
            team=self.name,
            agents=tuple(self._cast.roles),
            goal=goal and redactor.text(goal),
            plan=inputs.take_plan(plan, redactor) if plan else None,
            metadata=None if metadata is None else inputs.take_json(dict(metadata), "metadata", redactor),
            team_limits=self._limits,
            limits=limits_of(budget),
            packs=self._packs,
            launch=self._launch and inputs.take_json(self._launch, "The launch", redactor),
            message=message and redactor.text(message),
            key=options.get("key"),
            resume=(goal is None and plan is None) or options.get("retry_failed", False),
            retry_failed=options.get("retry_failed", False),
            accept_changes=options.get("accept_changes", False),
        )
        return random.token_hex(6) if run_id is None else inputs.check_id(run_id), order

    @asynccontextmanager
    async def _drive(
        self, run_id: str, order: Order, streamed: bool = True, detach: bool = False
    ) -> AsyncIterator[Run]:
        async with self._session() as runtime, runtime.open(run_id) as run:
            if order.continues and not run.board.seq:
                raise await self._not_found(run_id)
            run.streamed |= streamed
            drive, kept = Drive(runtime, run), False
            try:
                await drive.take(order)
                kept = detach
                yield Run(self, drive)
            finally:
                if not kept:
                    await drive.let_go()

    def _present(self, result: RunResult) -> RunResult:
        """With the outputs of typed agents as their types."""
        result, kinds = super()._present(result), self._output_types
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
