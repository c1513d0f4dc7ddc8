"""The decorator that makes a workflow of a function."""

import inspect
import re
from collections.abc import Awaitable, Callable
from typing import Any, Concatenate, ParamSpec, TypeVar, overload

from callboard.actors.workflow.flow import Flow
from callboard.core.workflow.spec import Workflow
from callboard.errors import ConfigurationError

P = ParamSpec("P")
R = TypeVar("R")


@overload
def workflow(
    function: Callable[Concatenate[Flow, P], Awaitable[R]], /, *, name: str | None = None
) -> Workflow[P, R]: ...


@overload
def workflow(*, name: str) -> Callable[[Callable[Concatenate[Flow, P], Awaitable[R]]], Workflow[P, R]]: ...


def workflow(function: Any = None, /, *, name: str | None = None) -> Any:
    """Let an async function drive a task. It takes a `Flow`, and then arguments that pydantic can store as JSON.

    After a wait or a crash it runs again from the top, and its recorded steps give back their results. So all that
    changes the world or differs from one time to the next belongs in a step. Runs know it by its `name`.
    """
    if function is None:
        return lambda function: workflow(function, name=name)
    name = name or str(getattr(function, "__name__", ""))
    if not inspect.iscoroutinefunction(function) or not inspect.signature(function).parameters:
        raise ConfigurationError(f"A workflow is written as `async def {name or 'name'}(flow: Flow, ...)`.")
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ConfigurationError(f"The workflow's name {name!r} must be 1 to 64 ASCII letters, digits, '_' or '-'.")
    return Workflow(function, name)
