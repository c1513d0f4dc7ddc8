"""A team: agents, the rules that they work under, and the journal that they share."""

import asyncio
import copy
import math
import os
import secrets as random
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

import anyio

from callboard.actors.process import worker
from callboard.actors.process.runtime import Runtime
from callboard.actors.run import preflight
from callboard.actors.run.coordinator import Terms
from callboard.actors.run.handle import RunHandle
from callboard.actors.team_spec import TeamSpec
from callboard.adapters.journals.default import DefaultStore
from callboard.api import inputs, intake, wiring
from callboard.api.definition import AgentDefinition
from callboard.api.inputs import Goal, RunOptions
from callboard.api.pool import AgentPool
from callboard.api.run import Run, Starting
from callboard.core.board.cron import StandingOrder, key_of, next_time
from callboard.core.board.runs import RunRequest
from callboard.core.board.schedule import PATIENCE
from callboard.core.conversation.prompts import PromptBuilder
from callboard.core.ports.hooks import Hook
from callboard.core.ports.model import LlmClient
from callboard.core.redaction import Redactor
from callboard.core.workflow.spec import Workflow, WorkflowCall
from callboard.errors import ConfigurationError
from callboard.kinds import check_kinds, texts
from callboard.messages.events import StoredEvent
from callboard.messages.policy import Policy
from callboard.messages.results import RunResult
from callboard.messages.tasks import Budget, RateLimit, Request, Retry, account_of, limits_of

if TYPE_CHECKING:
    from callboard.adapters.providers import LlmConfig

T = TypeVar("T")

CLASSES = {"policy": Policy, "budget": Budget, "rate_limit": RateLimit, "retry": Retry, "prompt_builder": PromptBuilder}


class AgentTeam(AgentPool):
    """Agents and workflows that share one journal, one policy and one budget.

    Args:
        agents: the first is the lead.
        workflows: those that a run can be started with. A team that has a name and workflows needs no agents.
        model: for agents that name none.
        journal: a path, a postgresql:// URL, a store, or ":memory:". By default CALLBOARD_JOURNAL or
            .callboard/journal.db, but memory for a run that has no id and whose tools only read.
        work_dir: what tools may write. By default each built-in tool's workspace, or the current folder.
        source_root: what they may read besides.
        approver: answers a request with True, False, a reason to deny, a `Decision`, or None to leave it open.
            For a question it returns the answer.
        observers: called with each event that this process commits. They may be async, and must not block.
        deps: for tools; never stored.
        deps_for: a sync or async function from a run's metadata to its deps, which is how a worker gets them.
        keep_days: the team's workers delete runs that have ended and were last used longer ago than this.
        concurrency: tasks in progress at once, for each run and process.
        secrets: values to redact, besides the providers' keys.
        lease: seconds of silence after which a worker's tasks are taken from it.
        pool_mail: whether an agent may write to the team's other runs.
        late_tools: the names of tools that a workflow or a prompt builder gets only during a run, for rules to name.
    """

    def __init__(
        self,
        agents: Sequence[AgentDefinition[Any]] = (),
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
        workflows: Iterable[Workflow[..., Any]] = (),
        deps_for: Callable[[Mapping[str, Any]], Any] | None = None,
        keep_days: float | None = None,
        late_tools: Iterable[str] = (),
    ) -> None:
        agents = [agents] if isinstance(agents, AgentDefinition) else agents
        check_kinds("A team", locals(), **CLASSES)
        # `replace` goes through these again, so an iterator would leave its copies without hooks or secrets.
        agents, hooks, observers, workflows = list(agents), list(hooks), list(observers), list(workflows)
        secrets, late_tools = texts("secrets", secrets), texts("late_tools", late_tools)
        self.options = {key: value for key, value in locals().items() if key not in ("self", "__class__")}
        """The arguments that the team was made with."""
        self.agents = agents
        members = wiring.members_of(self.agents, model, prompt_builder)
        if not (agents or (workflows and name)):
            raise ConfigurationError("A team is a list of one or more agents, or else has workflows and a name.")
        self.name = name or self.agents[0].name
        self.launch: dict[str, Any] = {}
        """JSON that is stored with each new run, from which a host can make this team again."""
        inputs.check_texts(name=name)
        super().__init__(journal, name=self.name)
        wiring.check_settings(self.name, self.options)
        self._deps: Any = None
        self._spec = TeamSpec(
            self.name,
            Redactor(wiring.known_secrets(secrets, self.store, [model, *self.agents])),
            members,
            wiring.workflows_of(workflows, members),
            deps_for=deps_for,
            keep_days=keep_days,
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
            late_tools=late_tools,
        )
        self._spec.check_roots()

    def replace(self, **options: Any) -> "AgentTeam":
        """The same team with some arguments changed. It shares this one's journal unless given another.

        A `model` takes the place of every agent's own too, so a test cannot reach a real one.
        """
        if unknown := options.keys() - self.options.keys():
            raise ConfigurationError(f"A team takes no '{min(unknown)}'. Its keywords: {', '.join(self.options)}.")
        if options.keys() == {"deps"} and options["deps"] is not None:
            twin = copy.copy(self)  # It shares this one's connections and the runs that it drives.
            twin.options, twin._deps = self.options | options, options["deps"]
            return twin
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

    @overload
    async def run(self, goal: WorkflowCall[T], **options: Unpack[RunOptions]) -> RunResult[T]: ...

    @overload
    async def run(self, goal: str | None = None, **options: Unpack[RunOptions]) -> RunResult: ...

    async def run(self, goal: Goal = None, **options: Unpack[RunOptions]) -> RunResult:
        """Drive a run, and any that it continues as, until it stops. Cancelling this call suspends it."""
        result = await self._run(self._request(goal, options), options)
        while result.continued_as and result.status == "completed":
            kept = "deps", "patience", "budget", "retry_failed", "accept_changes", "replace_policy"
            onward: Any = {name: value for name, value in options.items() if name in kept}
            onward["id"] = (await self.get(result.id)).continued_as
            result = await self._run(self._request(None, onward), onward)
        return result

    def run_sync(self, goal: Goal = None, **options: Unpack[RunOptions]) -> RunResult:
        """As `run`, for a program that has no event loop."""
        refuse_inside_loop()
        return asyncio.run(self.run(goal, **options))

    async def chat(self, id: str, text: str, **options: Any) -> RunResult:
        """Say the first or any later message of the conversation `id`, and wait for its answer.

        It takes the keywords of `run`. A message that a hook turns down raises `MessageRejected`.
        """
        given: Any = options | {"id": id, "message": text}
        return await self._run(self._request(None, given, opens=True), given)

    def start_chat(self, id: str, text: str, **options: Any) -> Starting:
        """`chat` with a handle whose `events` stream the answer. It is used as `start` is."""
        given: Any = options | {"id": id, "message": text}
        return self._start(self._request(None, given, opens=True), given)

    async def retry(self, id: str, **options: Any) -> RunResult:
        """Go on with a failed run from what failed. No step or call that succeeded is made again."""
        return await self.resume(id, retry_failed=True, **options)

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

    def start(self, goal: Goal = None, **options: Unpack[RunOptions]) -> Starting:
        """`async with team.start(...) as run` suspends the run if it is left early.

        Inside `async with team`, `await team.start(...)` gives a handle that outlives its caller.
        """
        return self._start(self._request(goal, options), options)

    async def submit(self, goal: Goal = None, **options: Unpack[RunOptions]) -> str:
        """Queue a run for the team's workers and return its id."""
        return await self._submit(self._request_for_workers(goal, options), options)

    async def submit_chat(self, id: str, text: str, **options: Any) -> str:
        """`chat` for the team's workers: queue the first or any later message, and do not wait for its answer."""
        given: Any = options | {"id": id, "message": text}
        return await self._submit(self._request_for_workers(None, given, opens=True), given)

    async def _submit(self, request: RunRequest, options: RunOptions) -> str:
        run_id = options.get("id")
        async with self._open(_new_id() if run_id is None else run_id, not request.continues) as (runtime, run):
            request = await intake.admit(self._spec, run, request, options)
            await run.commit_from_outside(await preflight.decision(runtime, run, request, driver=None))
            return run.id

    async def schedule(
        self, name: str, cron: str, goal: str | WorkflowCall[Any], timezone: str = "UTC", **options: Any
    ) -> None:
        """Have the team's workers submit a run at each time that `cron` gives, once however many workers there are.

        Of the times that are missed while no worker runs, the latest fires. A name that exists is replaced. It takes
        the keywords of `submit`, but for `id`: a run's id is `NAME@TIME`.
        """
        inputs.check_texts(150, name=inputs.check_id(name), cron=cron or "", timezone=timezone or "")
        if goal is None or options.keys() & {"id", "message", "attachments"}:
            raise ConfigurationError("A schedule takes a goal or a workflow, and no id, message or attachments.")
        given: Any = options
        request = await intake.admit(self._spec, None, self._request_for_workers(goal, given), given)

        def place(stored: str | None, now: float) -> str:
            old, next_at = stored and StandingOrder.model_validate_json(stored), next_time(cron, timezone, now)
            # A program that states its schedules at each start must not lose a time that it has just missed.
            next_at = old.next_at if old and (old.cron, old.timezone) == (cron, timezone) else next_at
            about = {"name": name, "team": self.name, "cron": cron, "timezone": timezone}
            return StandingOrder(**about, next_at=next_at, request=request).model_dump_json()

        async with self._sessions.session() as runtime:
            await runtime.journal.update_shared(key_of(self.name, name), place)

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
        check_kinds("A worker", locals())
        if not (stop is None or hasattr(stop, "wait")):
            raise ConfigurationError(f"A worker's stop is an anyio.Event; got {type(stop).__name__}.")
        options = worker.WorkerOptions(tuple(sorted(set(texts("roles", roles)))), slots, grace, only)
        # A runtime of its own, so that stopping the worker suspends no run that a caller drives.
        runtime = Runtime(self._spec, self.store)
        try:
            await runtime.ready()
            await worker.serve(runtime, options, stop or anyio.Event(), on_ready)
        finally:
            with anyio.CancelScope(shield=True):
                await runtime.close()

    def _request(self, goal: Goal, options: RunOptions, opens: bool = False) -> RunRequest:
        return intake.request_for(
            self._spec,
            goal,
            options,
            opens=opens,
            team_limits=limits_of(self.options["budget"]),
            team_account=account_of(self.options["budget"]),
            packs={name: mark for agent in self.agents for name, mark in agent.packs.items()},
            launch=self.launch and inputs.take_json(self.launch, "The launch", self._spec.redactor),
        )

    def _request_for_workers(self, goal: Goal, options: RunOptions, opens: bool = False) -> RunRequest:
        if options.get("deps") is not None:
            raise ConfigurationError("deps cannot travel to a worker. Give the team deps_for=, and the run metadata.")
        return self._request(goal, options, opens)

    async def _run(self, request: RunRequest, options: RunOptions) -> RunResult:
        async with self._drive(request, options, streamed=False) as run:
            return await run.result()

    def _start(self, request: RunRequest, options: RunOptions) -> Starting:
        async def detached() -> Run:
            if not self._sessions.is_entered:
                raise ConfigurationError(
                    "`await team.start(...)` needs `async with team:` around it. "
                    "Otherwise write `async with team.start(...) as run:`."
                )
            async with self._drive(request, options, detach=True) as run:
                return run

        return Starting(self._drive(request, options), detached)

    @asynccontextmanager
    async def _drive(
        self, request: RunRequest, options: RunOptions, streamed: bool = True, detach: bool = False
    ) -> AsyncIterator[Run]:
        if request.priority or request.concurrency_key is not None:
            raise ConfigurationError("priority and concurrency_key order a pool's queue. Give them to `submit`.")
        if (run_id := options.get("id")) is None:
            run_id = _new_id()
            if isinstance(self.store, DefaultStore) and self._spec.only_reads and request.memory_scope is None:
                self.store.in_memory.add(run_id)
        # No other process could take up a run that is in memory, so its timers are sat out however long they are.
        in_memory = not self.store.is_shared or run_id in getattr(self.store, "in_memory", ())
        patience = options.get("patience", math.inf if in_memory else PATIENCE)
        terms = Terms(self._spec.roles, patience, self._deps if options.get("deps") is None else options["deps"])
        async with self._open(run_id, not request.continues) as (runtime, run):
            run.feed.is_streamed |= streamed
            handle, is_kept = RunHandle(runtime, run), False
            try:
                await handle.take(await intake.admit(self._spec, run, request, options), terms)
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


def _new_id() -> str:
    return random.token_hex(6)
