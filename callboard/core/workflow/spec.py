"""A workflow's function, and the types of what goes in and comes out."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar

from pydantic import ValidationError

from callboard.core.tools.output import Output
from callboard.core.tools.signature import Signature
from callboard.core.workflow.values import as_arguments, refuse_secrets, value_type
from callboard.errors import ConfigurationError, describe

P = ParamSpec("P")
R = TypeVar("R", covariant=True)


class Workflow(Generic[P, R]):
    """Made by `@workflow`. Calling it checks the arguments and runs nothing yet."""

    def __init__(self, function: Callable[..., Awaitable[R]], name: str) -> None:
        self.function = function
        self.name = name
        self.signature = Signature(function, name, skip=1)
        self.returns = value_type(self.signature.returns)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> "WorkflowCall[R]":
        return WorkflowCall(self, self.bind(*args, **kwargs))

    def __repr__(self) -> str:
        return f"Workflow({self.name!r})"

    def bind(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """A call's arguments, validated and as the journal holds them."""
        try:
            named = list(inspect.signature(self.function).bind(None, *args, **kwargs).arguments.items())[1:]
            refuse_secrets(dict(named))
            refuse_secrets(arguments := self.signature.validate(as_arguments(dict(named))))
            return self.dump(arguments)
        except ValidationError as error:
            problem = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:8])
        except (TypeError, ValueError) as error:
            problem = describe(error)
        raise ConfigurationError(
            f"The workflow '{self.name}' cannot take these arguments ({problem}). They must fit its parameters, "
            "and be what pydantic can store as JSON. Pass anything else as `deps`."
        )

    def dump(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value_type(self.signature.hints[name]).dump(value) for name, value in arguments.items()}

    def start(self, flow: object, stored: Mapping[str, Any]) -> Awaitable[Any]:
        hints = self.signature.hints
        arguments = {name: value_type(hints.get(name, Any)).load(Output(value)) for name, value in stored.items()}
        return self.function(flow, *[arguments.pop(name) for name in self.signature.positional], **arguments)


@dataclass(frozen=True)
class WorkflowCall(Generic[R]):
    """A workflow with its arguments. Give it to `run`, `start`, `submit` or `schedule`, or to `flow.call`."""

    workflow: Workflow[..., R]
    arguments: dict[str, Any]
