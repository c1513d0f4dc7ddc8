"""A team: agents, the rules that they work under, and the journal that they share."""

import asyncio
import inspect
import math
import os
import secrets as random
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import anyio

from callboard.actors.process import worker
from callboard.actors.process.run_journal import RunJournal
from callboard.actors.process.runtime import Runtime
from callboard.actors.run import preflight
from callboard.actors.run.handle import RunHandle
from callboard.actors.team_spec import TeamSpec
from callboard.adapters.journals.default import DefaultStore
from callboard.api import inputs, wiring
from callboard.api.definition import AgentDefinition
from callboard.api.inputs import RunOptions
from callboard.api.pool import AgentPool
from callboard.api.run import Run, Starting
from callboard.core.board.runs import RunRequest
from callboard.core.board.schedule import PATIENCE
from callboard.core.conversation.prompts import PromptBuilder
from callboard.core.ports.hooks import Hook
from callboard.core.ports.model import LlmClient
from callboard.core.redaction import Redactor
from callboard.errors import ConfigurationError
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
    journal: a path, a postgresql:// URL, a store, or ":memory:". By default CALLBOARD_JOURNAL or
        .callboard/journal.db, but memory for a run that has no id and whose tools only read.
    work_dir: what tools may write. By default each built-in tool's workspace, or the current folder.
    source_root: what they may read besides.
    approver: answers a request with True, False, a reason to deny, a `Decision`, or None to park it.
    observers: called with each event that this process commits. They may be async, and must not block.
    deps: for tools; never stored.
    concurrency: tasks in progress at once, for each run and process.
    secrets: values to redact, besides the providers' keys.
    lease: seconds of silence after which a worker's tasks are taken from it.
    pool_mail: whether an agent may write to the team's other runs.
    """

    def __init__(
        self,
        agents: Sequence[AgentDefinition],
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
        agents = [agents] if isinstance(agents, AgentDefinition) else list(agents)
        hooks, observers = list(hooks), list(observers)
        secrets = [secrets] if isinstance(secrets, str) else list(secrets)
        self.options = {key: value for key, value in locals().items() if key not in ("self", "__class__")}
        """The arguments that the team was made with."""
        self.agents = agents
        members = wiring.members_of(self.agents, model, prompt_builder)
        self.name = name or self.agents[0].name
        self.launch: dict[str, Any] = {}
        """JSON that is stored with each new run, from which a host can make this team again."""
        inputs.check_texts(name=name)
        super().__init__(journal, name=self.name)
        checks = {
            "policy is a Policy": isinstance(policy, Policy | None),
            "budget is a Budget": isinstance(budget, Budget | None),
            "each hook has an on_event method": all(hasattr(hook, "on_event") for hook in hooks),
            "each hook is an object, not a class": not any(isinstance(hook, type) for hook in hooks),
            "each observer is a function of one event": all(map(_takes_one_argument, observers)),
            "the approver is a function of one request": approver is None or _takes_one_argument(approver),
            "concurrency is a whole number above zero": isinstance(concurrency, int) and concurrency > 0,
            "lease is above zero": lease > 0,
        }
        if wrong := [rule for rule, holds in checks.items() if not holds]:
            raise ConfigurationError(f"Team '{self.name}': see that {' and '.join(wrong)}.")
        self._limits = limits_of(budget)
        self._spec = TeamSpec(
            self.name,
            Redactor(wiring.known_secrets(secrets, self.store, [model, *self.agents])),
            members,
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
        )
        self._spec.check_roots()

    def replace(self, **options: Any) -> "AgentTeam":
        """The same team with some arguments changed. It shares this one's journal unless given another.

        A `model` takes the place of every agent's own too, so a test cannot reach a real one.
        """
        merged: dict[str, Any] = self.options | {"agents": self.agents, "journal": self.store} | options
        if options.get("model") is not None:
            merged["agents"] = [agent.without_model() for agent in merged["agents"]]
        team = AgentTeam(**merged)
        team.launch = self.launch
        return team

    async def connect(self) -> None:
        """Inside `async with team`: open the models' clients and the MCP servers now, not at the first run."""
        async with self._sessions.session() as runtime:
            await runtime.equip()

    async def run(self, goal: str | None = None, **options: Unpack[RunOptions]) -> RunResult:
        """Drive a run until it stops. Cancelling this call suspends it."""
        async with self._drive(self._request(goal, options), options, streamed=False) as run:
            return await run.result()

    def run_sync(self, goal: str | None = None, **options: Unpack[RunOptions]) -> RunResult:
        """As `run`, for a program that has no event loop."""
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
        **options: Any,
    ) -> RunResult:
        """Go on after a crash, a decision or a spent budget, or with a follow-up. Takes the keywords of `run`."""
        options |= {"budget": budget, "retry_failed": retry_failed, "accept_changes": accept_changes}
        return await self.run(id=id, message=message, key=key, **options)

    def start(self, goal: str | None = None, **options: Unpack[RunOptions]) -> Starting:
        """`async with team.start(...) as run` suspends the run if it is left early.

        Inside `async with team`, `await team.start(...)` gives a handle that outlives its caller.
        """
        request = self._request(goal, options)

        async def detached() -> Run:
            if not self._sessions.is_entered:
                raise ConfigurationError(
                    "`await team.start(...)` needs `async with team:` around it. "
                    "Otherwise write `async with team.start(...) as run:`."
                )
            async with self._drive(request, options, detach=True) as run:
                return run

        return Starting(self._drive(request, options), detached)

    async def submit(self, goal: str | None = None, **options: Unpack[RunOptions]) -> str:
        """Queue a run for the team's workers and return its id."""
        request, run_id = self._request(goal, options), options.get("id")
        async with self._open(_new_id() if run_id is None else run_id, not request.continues) as (runtime, run):
            request = await _without_secrets(run, request)
            await run.commit_from_outside(await preflight.decision(runtime, run, request, driver=None))
            return run.id

    async def serve(
        self,
        *,
        roles: Iterable[str] = (),
        slots: int = 64,
        stop: anyio.Event | None = None,
        grace: float = 30,
        only: str | None = None,
        on_ready: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """Be a worker: run the team's submitted runs, `slots` tasks at a time, until cancelled or `stop` is set.

        After `stop` it takes nothing new and gives the tasks in progress `grace` seconds to finish. With `only`, it
        works on that run alone. `on_ready` is awaited once the journal, models and servers have been reached.
        """
        options = worker.WorkerOptions(tuple(sorted(set(roles))), slots, grace, only)
        # A runtime of its own, so that stopping the worker suspends no run that a caller drives.
        runtime = Runtime(self._spec, self.store)
        try:
            await runtime.ready()
            await worker.serve(runtime, options, stop or anyio.Event(), on_ready)
        finally:
            with anyio.CancelScope(shield=True):
                await runtime.close()

    def _request(self, goal: str | None, options: RunOptions) -> RunRequest:
        inputs.check_options(goal, options)
        plan, message, metadata = options.get("tasks"), options.get("message"), options.get("metadata")
        if (run_id := options.get("id")) is not None:
            inputs.check_id(run_id)
        redactor = self._spec.redactor
        return RunRequest(
            team=self.name,
            agents=tuple(self._spec.members),
            restrictions=self._spec.restrictions,
            secrets=redactor.fingerprints,
            goal=goal and redactor.text(goal),
            plan=inputs.take_plan(plan, redactor) if plan else None,
            metadata=None if metadata is None else inputs.take_json(dict(metadata), "metadata", redactor),
            team_limits=self._limits,
            limits=limits_of(options.get("budget")),
            packs={name: mark for agent in self.agents for name, mark in agent.packs.items()},
            launch=self.launch and inputs.take_json(self.launch, "The launch", redactor),
            priority=options.get("priority") or 0,
            concurrency_key=options.get("concurrency_key"),
            message=message and redactor.text(message),
            key=options.get("key"),
            resume=(goal is None and plan is None) or bool(options.get("retry_failed")),
            retry_failed=bool(options.get("retry_failed")),
            accept_changes=bool(options.get("accept_changes")),
            replace_policy=bool(options.get("replace_policy")),
        )

    @asynccontextmanager
    async def _drive(
        self, request: RunRequest, options: RunOptions, streamed: bool = True, detach: bool = False
    ) -> AsyncIterator[Run]:
        if request.priority or request.concurrency_key is not None:
            raise ConfigurationError("priority and concurrency_key order a pool's queue. Give them to `submit`.")
        if (run_id := options.get("id")) is None:
            run_id = _new_id()
            if isinstance(self.store, DefaultStore) and self._spec.only_reads:
                self.store.in_memory.add(run_id)
        # No other process could take up a run that is in memory, so its timers are sat out however long they are.
        in_memory = not self.store.is_shared or run_id in getattr(self.store, "in_memory", ())
        patience = options.get("patience", math.inf if in_memory else PATIENCE)
        async with self._open(run_id, not request.continues) as (runtime, run):
            run.feed.is_streamed |= streamed
            handle, is_kept = RunHandle(runtime, run), False
            try:
                await handle.take(await _without_secrets(run, request), patience)
                is_kept = detach
                yield Run(self, handle)
            finally:
                if not is_kept:
                    await handle.let_go()


def refuse_inside_loop() -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return
    raise ConfigurationError("run_sync cannot be used where an event loop is running. Use `await ....run(...)`.")


def _takes_one_argument(function: Any) -> bool:
    try:
        inspect.signature(function, follow_wrapped=False).bind(None)
    except TypeError:
        return False
    except ValueError:
        pass  # Some built-in functions do not say what they take.
    return True


def _new_id() -> str:
    return random.token_hex(6)


async def _without_secrets(run: RunJournal, request: RunRequest) -> RunRequest:
    return replace(request, message=await run.without_secrets(request.message)) if request.message else request
