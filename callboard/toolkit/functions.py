"""Tools made from functions: `@tool`, `define_tool` and `adapt_tool`."""

import inspect
from collections.abc import Callable
from typing import Any

from callboard import threads
from callboard.core.tools.context import ToolContext
from callboard.core.tools.contract import Tool, check_name
from callboard.core.tools.signature import Signature, TypedTool, is_context
from callboard.errors import ConfigurationError
from callboard.messages.effects import DEFAULT_TIMEOUT, Effects, ToolDefinition, ToolEffectDeclaration

Function = Callable[..., Any]


class CallableTool(Tool):
    """A definition and the function that carries it out. Calling the tool calls the function."""

    def __init__(self, definition: ToolDefinition, function: Function, reconcile: Function | None) -> None:
        self.definition = definition
        self.function = function
        self.threaded = not threads.is_async(function)
        self._reconcile = reconcile
        check_name(self)
        effects, known = definition.effects, definition.parameters.get("properties", {})
        for name in (*effects.paths, *effects.urls, *filter(None, [effects.command])):
            if name not in known:
                raise ConfigurationError(f"Tool '{definition.name}' declares '{name}', but has no such argument.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> Any:
        return await threads.call(self.function, **self._offer(self.function, arguments, context))

    async def reconcile(self, arguments: dict[str, Any], context: ToolContext[Any]) -> Any:
        if self._reconcile is None:
            return await super().reconcile(arguments, context)
        return await threads.call(self._reconcile, **self._offer(self._reconcile, arguments, context))

    def _offer(self, function: Function, arguments: dict[str, Any], context: ToolContext[Any]) -> dict[str, Any]:
        """What a function asks for: arguments by name, the context, or all the arguments as one dict."""
        declared = self.definition.parameters.get("properties", {})
        given: dict[str, Any] = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                given |= arguments
            elif is_context(parameter.annotation) or (name in ("context", "ctx") and name not in declared):
                given[name] = context
            elif name in arguments:
                given[name] = arguments[name]
            elif parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL:
                given[name] = None if name in declared else arguments
        return given


class FunctionTool(TypedTool, CallableTool):
    def __init__(
        self, definition: ToolDefinition, function: Function, reconcile: Function | None, signature: Signature
    ) -> None:
        super().__init__(definition, function, reconcile)
        self.signature = signature

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> Any:
        if self.signature.context_names:
            arguments = arguments | dict.fromkeys(self.signature.context_names, context)
        if self.threaded:
            return await threads.call(self.function, **arguments)
        return await self.function(**arguments)


def define_tool(
    function: Function,
    *,
    effects: Effects | None = None,
    name: str | None = None,
    description: str | None = None,
    reversible: bool = False,
    idempotent: bool = False,
    reconcile: Function | None = None,
    parallel: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
) -> FunctionTool:
    """A tool from a function, sync or async. Its schema comes from the type hints and the docstring.

    Args:
        effects: read, write, process, network or external; a list of them; or a `ToolEffectDeclaration`.
        reversible: a write can be undone, so `assisted` mode allows it without asking.
        idempotent: running it twice with one `context.idempotency_key` has the effect of running it once.
        reconcile: called after a crash with the arguments that it names. It returns the call's result,
            or None if the call did not happen.
        parallel: it may run beside other calls of the same turn although it changes things.
        timeout: seconds.
    """
    name = name or getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    signature = Signature(function, name)
    definition = ToolDefinition(
        name=name,
        description=signature.description if description is None else description,
        parameters=signature.schema,
        effects=_declare(effects, reversible),
        idempotent=idempotent,
        parallel=parallel,
        timeout=timeout,
    )
    return FunctionTool(definition, function, reconcile, signature)


def tool(
    function: Function | None = None,
    /,
    *,
    effects: Effects | None = None,
    name: str | None = None,
    description: str | None = None,
    reversible: bool = False,
    idempotent: bool = False,
    reconcile: Function | None = None,
    parallel: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
) -> Callable[[Function], FunctionTool]:
    """The decorator form of `define_tool`."""

    def decorate(function: Function) -> FunctionTool:
        return define_tool(
            function,
            effects=effects,
            name=name,
            description=description,
            reversible=reversible,
            idempotent=idempotent,
            reconcile=reconcile,
            parallel=parallel,
            timeout=timeout,
        )

    if function is not None and not callable(function):
        raise ConfigurationError(f"@tool takes keywords only, as in @tool(effects={function!r}).")
    return decorate if function is None else decorate(function)


def adapt_tool(
    function: Function,
    *,
    name: str,
    parameters: dict[str, Any],
    effects: Effects | None = None,
    description: str = "",
    reversible: bool = False,
    idempotent: bool = False,
    reconcile: Function | None = None,
    parallel: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
) -> CallableTool:
    """A tool from a JSON Schema and a callable that takes the arguments by name or as one dict."""
    from jsonschema import Draft202012Validator, SchemaError, validators

    try:
        validators.validator_for(parameters, Draft202012Validator).check_schema(parameters)
    except SchemaError as error:
        raise ConfigurationError(f"Tool '{name}' has an invalid JSON Schema: {error.message}.") from None
    definition = ToolDefinition(
        name=name,
        description=description,
        parameters=parameters,
        effects=_declare(effects, reversible),
        idempotent=idempotent,
        parallel=parallel,
        timeout=timeout,
    )
    return CallableTool(definition, function, reconcile)


def _declare(effects: Effects | None, reversible: bool) -> Effects | None:
    if not effects or not reversible:
        return effects
    declaration = effects if isinstance(effects, ToolEffectDeclaration) else ToolEffectDeclaration(effects)
    return declaration.model_copy(update={"reversible": True})
