"""What a workflow's function is given. Everything that it does through this is recorded, and not done twice."""

import asyncio
import json
import math
import sys
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Literal, NoReturn, Protocol, TypeVar, overload

from callboard.actors.workflow import blame
from callboard.actors.workflow.execution import Execution, Order
from callboard.core.tools.contract import Tool, ToolRegistry
from callboard.core.tools.output import Output
from callboard.core.values import duplicate
from callboard.core.workflow.ledger import Branch, Mismatch, Step
from callboard.core.workflow.spec import Workflow, WorkflowCall
from callboard.core.workflow.steps import PREFIX
from callboard.core.workflow.values import ValueType, as_arguments, digest_of, value_type
from callboard.errors import ConfigurationError, StepFailed, describe
from callboard.messages.chat import Image, ToolResult
from callboard.text import as_text

T = TypeVar("T")
Item = TypeVar("Item")
Answer = TypeVar("Answer", covariant=True)

LARGEST_ARGUMENTS = 4 * 1024 * 1024
DEEPEST = 50
SIDE_BY_SIDE = (
    "A second step began while one was in flight on the same branch, as with asyncio.gather. Use flow.gather or "
    "flow.map, and in each of their functions the flow that it is given."
)

CANCELLED = "A step was cancelled, as by asyncio.wait_for. Give its tool, question or signal a timeout of its own."


class Answers(Protocol[Answer]):
    """An `Agent`, for type checkers."""

    name: str

    def _answer_type(self) -> Answer: ...


class NewRun(BaseException):
    """Ends the function once `continue_as_new` has been recorded."""


def begin(execution: Execution) -> None:
    """Start the function of the host's task with its recorded arguments, unless it is running already."""
    workflow, arguments = execution.host.setup.agent.workflow, execution.host.setup.view.created.arguments
    assert workflow is not None and arguments is not None
    execution.begin(partial(Flow(execution)._run, partial(workflow.start, stored=duplicate(arguments))))


class Flow:
    """One branch of a workflow. Its steps go one after another; `map` and `gather` make branches that overlap."""

    def __init__(self, execution: Execution, branch: Branch = (), above: "Flow | None" = None) -> None:
        self._execution = execution
        self._branch = branch
        self._counts: Counter[str] = Counter()
        self._is_in_step = self._was_overlapped = False
        self._hidden: Step | None = None
        """A recorded step of a branch above, which the function has not come to."""
        self._handling: BaseException | None = None
        """The exception in whose handler this branch was made."""
        if above:
            self._hidden = above._hidden or execution.unreached(above._branch, but=branch[:-1])
            self._handling = sys.exception() or above._handling

    @property
    def run_id(self) -> str:
        """The id of the run."""
        return self._execution.host.setup.view.run_id

    @property
    def metadata(self) -> Mapping[str, Any]:
        """The run's metadata."""
        return self._execution.host.setup.assignment.metadata

    @property
    def deps(self) -> Any:
        """The run's deps in this process. They are not recorded, so use them in steps and not to choose steps."""
        return self._execution.host.setup.deps

    @overload
    async def call(self, target: WorkflowCall[T], /) -> T: ...

    @overload
    async def call(self, target: Workflow[..., T], /, **arguments: Any) -> T: ...

    @overload
    async def call(self, target: Tool | str, /, **arguments: Any) -> Any: ...

    async def call(self, target: Any, /, **arguments: Any) -> Any:
        """Call a tool, one of the agents' tools by its name, or another workflow. Raises `StepFailed`."""
        if isinstance(target, Workflow | WorkflowCall):
            return await self._call_workflow(target(**arguments) if isinstance(target, Workflow) else target)
        tool = self._execution.host.tool_named(target) if isinstance(target, str) else target
        if tool is None:
            raise ConfigurationError(f"None of the team's agents has a tool '{target}'.")
        definition = ToolRegistry().register(tool).definition
        returns = value_type(tool.signature.returns if hasattr(tool, "signature") else Any)
        step = await self._step(
            definition.name, arguments, not definition.effects.read_only, tool=tool, returns=returns
        )
        return await self._value(step, returns)

    @overload
    async def ask(self, agent: Answers[T], prompt: str) -> T: ...

    @overload
    async def ask(self, agent: str, prompt: str) -> Any: ...

    async def ask(self, agent: Any, prompt: str) -> Any:
        """Give a task to one of the team's agents, and get its output. Raises `StepFailed`."""
        host, name = self._execution.host, getattr(agent, "name", agent)
        if (member := host.setup.team.members.get(name)) is None:
            raise ConfigurationError(f"The agent '{name}' is not in the team. Add it: AgentTeam([{name}, ...]).")
        if not (isinstance(prompt, str) and prompt.strip()):
            raise ConfigurationError(f"flow.ask takes the task as text; got {prompt!r:.100}.")
        step = await self._step(f"{PREFIX}ask", {"agent": name, "prompt": prompt}, changes_things=True)
        value = await self._value(step, value_type(Any))
        if member.output is None or step.wait is None:
            return value
        given = await self._execution.from_host(self._execution.host.given_answer(step.wait.tasks[0]))
        return member.output.load(Output(value, given))

    @overload
    async def question(self, text: str, *, answer: type[T], timeout: float | timedelta | None = None) -> T: ...

    @overload
    async def question(self, text: str, *, answer: Any = ..., timeout: float | timedelta | None = None) -> Any: ...

    async def question(self, text: str, *, answer: Any = str, timeout: float | timedelta | None = None) -> Any:
        """Ask a person, and wait for an answer of that type. A denial or a timeout raises `StepFailed`."""
        kind, arguments = value_type(answer), {"question": str(text), "timeout": _seconds(timeout)}
        if kind.kind is not answer:
            raise ConfigurationError(f"answer={answer!r} cannot be written as JSON. Use a type that pydantic knows.")
        step = await self._step(f"{PREFIX}question", arguments, True, given=kind.schema, check=kind.check)
        return await self._value(step, kind)

    async def receive(self, name: str, *, timeout: float | timedelta | None = None) -> Any:
        """The value of the next signal of this name. Raises `TimeoutError` if none comes in time."""
        step = await self._step(f"{PREFIX}receive", {"name": str(name), "timeout": _seconds(timeout)}, True)
        if step.result and step.result.status == "timed_out":
            raise blame.caused_by(TimeoutError(step.result.text), step.started.call.id)
        return await self._value(step, value_type(Any))

    async def sleep(self, seconds: float | timedelta) -> None:
        """Wait, holding nothing. The timer outlasts the process."""
        await self._value(await self._step(f"{PREFIX}sleep", {"seconds": _seconds(seconds) or 0}), value_type(Any))

    async def now(self) -> datetime:
        """The time in UTC at which the workflow first came here."""
        return datetime.fromtimestamp(await self._value(await self._step(f"{PREFIX}now", {}), value_type(float)), UTC)

    async def uuid(self) -> uuid.UUID:
        """A random id, which a replay gets again."""
        step = await self._step(f"{PREFIX}uuid", {}, given=str(uuid.uuid4()))
        return uuid.UUID(await self._value(step, value_type(str)))

    def patched(self, name: str) -> Awaitable[bool]:
        """`if await flow.patched(name):` is false only for a run that had gone past here before the code changed."""

        async def decide() -> bool:
            step_name = f"{PREFIX}patched:{name}"
            is_recorded = self._execution.ledger.has((self._branch, step_name, self._counts[step_name] + 1))
            if not is_recorded and (self._hidden or self._execution.unreached(self._branch)):
                self._counts[step_name] += 1
                return False
            await self._step(step_name, {}, given=True)
            return True

        return _MustBeAwaited(decide)

    @overload
    async def map(
        self,
        function: Callable[["Flow", Item], Awaitable[T]],
        items: Iterable[Item],
        *,
        key: Callable[[Item], object] | None = None,
        concurrency: int = 8,
        return_exceptions: Literal[False] = False,
    ) -> list[T]: ...

    @overload
    async def map(
        self,
        function: Callable[["Flow", Item], Awaitable[T]],
        items: Iterable[Item],
        *,
        key: Callable[[Item], object] | None = None,
        concurrency: int = 8,
        return_exceptions: bool,
    ) -> list[T | Exception]: ...

    async def map(
        self,
        function: Any,
        items: Iterable[Any],
        *,
        key: Any = None,
        concurrency: int = 8,
        return_exceptions: bool = False,
    ) -> list[Any]:
        """`function(flow, item)` for each item, each on a branch that is known by `key(item)` or else by its position.

        The results are in the order of the items. Every item is run to its end. Then the first failure is raised,
        or with `return_exceptions` each takes the place of its result.
        """
        function = function.function if isinstance(function, Workflow) else function
        keyed = [(str(key(item) if key else place), item) for place, item in enumerate(items)]
        branches = {name: (lambda flow, item=item: function(flow, item)) for name, item in keyed}
        if len(branches) < len(keyed):
            [(twice, _)] = Counter(name for name, _ in keyed).most_common(1)
            raise ConfigurationError(f"Two items of a map have the key '{twice}'. Give each a key of its own.")
        if not isinstance(concurrency, int) or concurrency < 1:
            raise ConfigurationError(f"A map's concurrency is a whole number above zero; got {concurrency!r}.")
        return await self._fork("map", branches, concurrency, return_exceptions)

    async def gather(
        self, *functions: Callable[["Flow"], Awaitable[Any]], return_exceptions: bool = False
    ) -> list[Any]:
        """Run these functions side by side, each with a flow of its own. Otherwise it is like `map`."""
        if not all(map(callable, functions)):
            for given in filter(asyncio.iscoroutine, functions):
                given.close()
            raise ConfigurationError("flow.gather takes functions, as in flow.gather(lambda flow: flow.call(tool)).")
        branches = {str(place): function for place, function in enumerate(functions)}
        return await self._fork("gather", branches, len(functions), return_exceptions)

    async def continue_as_new(self, *args: Any, **kwargs: Any) -> NoReturn:
        """End this run, and go on in a new one that calls the same workflow with these arguments."""
        setup = self._execution.host.setup
        if self._branch or setup.view.kind != "goal" or setup.agent.workflow is None:
            raise ConfigurationError("Only the function that a run was started with can continue as new.")
        await self._step(f"{PREFIX}continue_as_new", setup.agent.workflow.bind(*args, **kwargs), changes_things=True)
        await self._execution.refuse(NewRun())

    async def _run(self, function: Callable[["Flow"], Awaitable[T]]) -> T:
        """Run a function as this branch, which may end only once it has reached all that it recorded."""
        try:
            value = await function(self)
        except Exception as error:
            await self._check_reached(f"raises {describe(error)}")
            raise
        if self._is_in_step:
            raise ConfigurationError("A workflow returned while one of its steps was in flight. Await every step.")
        await self._check_reached("returns")
        return value

    async def _check_reached(self, ending: str) -> None:
        if left := self._execution.unreached(self._branch):
            await self._execution.refuse(Mismatch(f"it recorded {left}, but now {ending} without it"))

    async def _step(
        self, name: str, given_arguments: dict[str, Any], changes_things: bool = False, **more: Any
    ) -> Step:
        try:
            arguments, digest = as_arguments(given_arguments), digest_of(given_arguments)
            if len(as_text(arguments)) > LARGEST_ARGUMENTS:
                raise ValueError(f"they are larger than {LARGEST_ARGUMENTS >> 20} MiB")
        except ValueError as error:
            raise ConfigurationError(
                f"The arguments of the step '{name}' cannot be stored as JSON ({error}). "
                "Pass an id or a path, and let the tool get anything else from its deps."
            ) from None
        with self._alone():
            self._counts[name] += 1
            order = Order((self._branch, name, self._counts[name]), arguments, digest, changes_things, **more)
            step = await self._execution.make(order, self._hidden)
        blame.note_reaction(step.started.call.id, self._handling)
        return step

    async def _value(self, step: Step, kind: ValueType) -> Any:
        result, execution = step.result, self._execution
        assert result is not None
        if result.status != "completed":
            failure = StepFailed(f"{result.tool} {result.status}: {result.text}", result.status, result.tool)
            raise blame.caused_by(failure, result.call_id)
        text = result.text
        if result.whole:
            text = (await execution.from_host(execution.host.content.get(result.whole))).decode()
        if result.images or kind.kind is ToolResult:
            return result.images[0] if kind.kind is Image else ToolResult(text=text, images=result.images)
        value = json.loads(text) if result.is_json else text
        if not (result.is_json or kind.holds(value)):
            with suppress(ValueError):  # A person who settles a call may have typed its result.
                value = json.loads(text)
        return kind.load(Output(value))

    async def _call_workflow(self, call: WorkflowCall[T]) -> T:
        workflow = call.workflow
        try:
            [value] = await self._fork(workflow.name, {"": partial(workflow.start, stored=call.arguments)}, 1, False)
            result: T = workflow.returns.load(Output(workflow.returns.dump(value)))
        except (StepFailed, ConfigurationError):
            raise
        except Exception as error:
            raise StepFailed(f"{workflow.name} failed: {describe(error)}", step=workflow.name) from error
        return result

    async def _fork(
        self, name: str, branches: Mapping[str, Callable[["Flow"], Awaitable[Any]]], width: int, return_exceptions: bool
    ) -> list[Any]:
        execution, outcomes, failures = self._execution, dict.fromkeys(branches), dict[str, Exception]()
        if len(self._branch) >= 2 * DEEPEST:
            raise ConfigurationError(f"Maps and workflows nest {DEEPEST} deep at most.")
        lanes = max(1, min(width, len(branches)))

        async def work() -> None:
            nonlocal lanes
            for key, flow in flows:
                try:
                    outcomes[key] = await flow._run(branches[key])
                except Exception as error:
                    outcomes[key] = failures[key] = error
                except BaseException as error:
                    return execution.end(error)
            lanes -= 1
            if lanes:  # The last lane hands its place back to this branch.
                execution.busy -= 1
                execution.host.look()
            return None

        with self._alone():
            self._counts[name] += 1
            node = (*self._branch, f"{name}#{self._counts[name]}")
            try:
                execution.ledger.check_keys(node, branches)
            except Mismatch as mismatch:
                await execution.refuse(mismatch)
            flows = iter([(key, Flow(execution, (*node, key), self)) for key in branches])
            execution.busy += lanes - 1
            await asyncio.gather(*(work() for _ in range(lanes)))
        if execution.outcome:
            await execution.refuse()
        if failures and not return_exceptions:
            first, *others = (failures[key] for key in branches if key in failures)
            raise blame.along_with(first, others)
        return list(outcomes.values())

    @contextmanager
    def _alone(self) -> Iterator[None]:
        if self._is_in_step:
            self._was_overlapped = True
            raise ConfigurationError(SIDE_BY_SIDE)
        self._is_in_step = True
        try:
            yield
        except asyncio.CancelledError:
            # A replay could not tell that the step was given up, so the function must not go on from here.
            self._execution.end(ConfigurationError(SIDE_BY_SIDE if self._was_overlapped else CANCELLED))
            raise
        finally:
            self._is_in_step = False


class _MustBeAwaited:
    """A coroutine would count as true in an `if` that lacks its `await`."""

    def __init__(self, decide: Callable[[], Coroutine[Any, Any, bool]]) -> None:
        self._decide = decide

    def __await__(self) -> Generator[Any, None, bool]:
        return self._decide().__await__()

    def __bool__(self) -> NoReturn:
        raise ConfigurationError("Write `if await flow.patched(name):`.")


def _seconds(given: float | timedelta | None) -> float | None:
    seconds = given.total_seconds() if isinstance(given, timedelta) else given
    if seconds is not None and not (isinstance(seconds, int | float) and math.isfinite(seconds)):
        raise ConfigurationError(f"A time to wait is a number of seconds or a timedelta; got {given!r:.100}.")
    return None if seconds is None else max(0.0, float(seconds))
