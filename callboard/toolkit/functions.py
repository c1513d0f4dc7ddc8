"""Tools made from functions: `@tool`, `define_tool` and `adapt_tool`."""

import copy
import dataclasses
import inspect
import os
from collections.abc import Callable
from pathlib import Path, PurePath
from types import MethodType
from typing import Any, Self

from pydantic import BaseModel

from callboard import threads
from callboard.core.tools.context import ToolContext
from callboard.core.tools.contract import Tool, check_name
from callboard.core.tools.path_arguments import holds_paths
from callboard.core.tools.signature import Signature, TypedTool, is_context, name_of, signature_of
from callboard.errors import ConfigurationError
from callboard.kinds import check_kinds
from callboard.messages.effects import DEFAULT_TIMEOUT, Effects, ToolDefinition, ToolEffectDeclaration
from callboard.toolkit.generators import is_threaded, run_to_end

Function = Callable[..., Any]


class CallableTool(Tool):
    """A definition and the function that carries it out. Calling the tool calls the function."""

    def __init__(self, definition: ToolDefinition, function: Function, reconcile: Function | None) -> None:
        self.definition = definition
        self.function = function
        self.threaded = is_threaded(function)
        self._reconcile = reconcile
        check_name(self)
        effects, known = definition.effects, definition.parameters.get("properties", {})
        for name in (*effects.paths, *effects.urls, *filter(None, [effects.command])):
            if name not in known:
                raise ConfigurationError(f"Tool '{definition.name}' declares '{name}', but has no such argument.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> Any:
        return await run_to_end(self.function, **self._offer(self.function, arguments, context))

    async def reconcile(self, arguments: dict[str, Any], context: ToolContext[Any]) -> Any:
        if self._reconcile is None:
            return await super().reconcile(arguments, context)
        return await threads.call(self._reconcile, **self._offer(self._reconcile, arguments, context))

    def _located(self, function: Function, arguments: dict[str, Any], context: ToolContext[Any]) -> dict[str, Any]:
        """A function opens a relative path from the current folder, but the policy has judged it from `work_dir`.

        A function that takes the context knows that folder, and gets its paths of type `str` as they were given.
        """
        declared = self.definition.effects.paths
        if not declared or context.access is None or context.work_dir == Path.cwd():
            return arguments
        knows = any(map(self._is_context, signature_of(function).parameters.values()))
        schema = self.definition.parameters
        located = dict(arguments)
        for name in arguments.keys() & declared:
            as_text = not knows and not holds_paths(schema["properties"][name], schema)
            located[name] = (_text_from if as_text else _from)(context.work_dir, arguments[name])
        return located

    def _is_context(self, parameter: inspect.Parameter) -> bool:
        declared = self.definition.parameters.get("properties", {})
        named = parameter.name in ("context", "ctx") and parameter.name not in declared
        return named or is_context(parameter.annotation)

    def _offer(self, function: Function, arguments: dict[str, Any], context: ToolContext[Any]) -> dict[str, Any]:
        """What a function asks for: arguments by name, the context, or all the arguments as one dict."""
        declared = self.definition.parameters.get("properties", {})
        arguments = self._located(function, arguments, context)
        given: dict[str, Any] = {}
        for name, parameter in signature_of(function).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                given |= arguments
            elif self._is_context(parameter):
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
        self._needs_instance = _is_method(function)

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """A method that was made a tool becomes a tool of each object."""
        if instance is None or not self._needs_instance:
            return self
        bound = copy.copy(self)
        bound.function, bound._needs_instance = MethodType(self.function, instance), False
        if self._reconcile and _is_method(self._reconcile):
            bound._reconcile = MethodType(self._reconcile, instance)
        return bound

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> Any:
        arguments = self._located(self.function, arguments, context)
        arguments = arguments | dict.fromkeys(self.signature.context_names, context)
        by_place = [arguments.pop(name) for name in self.signature.positional]
        return await run_to_end(self.function, *by_place, **arguments)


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
    untrusted: bool = False,
) -> FunctionTool:
    """A tool from any callable, sync or async. Its schema comes from the type hints and the docstring.

    Args:
        effects: read, write, process, network or external; a list of them; or a `ToolEffectDeclaration`.
        reversible: a write can be undone, so `assisted` mode allows it without asking.
        idempotent: running it twice with one `context.idempotency_key` has the effect of running it once.
        reconcile: called after a crash with the arguments that it names. It returns the call's result,
            or None if the call did not happen.
        parallel: it may run beside other calls of the same turn although it changes things.
        timeout: seconds.
        untrusted: strangers can write what it returns, as in a mail or a ticket.
    """
    check_kinds("A tool", locals())
    name = name or name_of(function)
    signature = Signature(function, name, skip=int(_is_method(function)))
    definition = ToolDefinition(
        name=name,
        description=signature.description if description is None else description,
        parameters=signature.schema,
        effects=_declare(effects, reversible, signature.schema),
        idempotent=idempotent,
        parallel=parallel,
        timeout=timeout,
        untrusted=untrusted,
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
    untrusted: bool = False,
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
            untrusted=untrusted,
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
    untrusted: bool = False,
) -> CallableTool:
    """A tool from a JSON Schema and a callable that takes the arguments by name or as one dict."""
    from jsonschema import Draft202012Validator, SchemaError, validators

    check_kinds("A tool", locals())
    try:
        validators.validator_for(parameters, Draft202012Validator).check_schema(parameters)
    except SchemaError as error:
        raise ConfigurationError(f"Tool '{name}' has an invalid JSON Schema: {error.message}.") from None
    definition = ToolDefinition(
        name=name,
        description=description,
        parameters=parameters,
        effects=_declare(effects, reversible, parameters),
        idempotent=idempotent,
        parallel=parallel,
        timeout=timeout,
        untrusted=untrusted,
    )
    return CallableTool(definition, function, reconcile)


def _is_method(function: Function) -> bool:
    """Whether it was written in a class, and is still to be given its `self`."""
    scope = getattr(function, "__qualname__", "").rpartition(".")[0]
    in_class = inspect.isfunction(function) and bool(scope) and not scope.endswith("<locals>")
    return in_class and next(iter(signature_of(function).parameters), "") == "self"


def _declare(effects: Effects | None, reversible: bool, schema: dict[str, Any]) -> Effects | None:
    """Every parameter that holds a `Path` counts as declared."""
    if not effects:
        return effects
    given = effects if isinstance(effects, ToolEffectDeclaration) else ToolEffectDeclaration(effects)
    typed = [name for name, field in schema.get("properties", {}).items() if holds_paths(field, schema)]
    paths = tuple(dict.fromkeys([*given.paths, *typed]))
    return given.model_copy(update={"reversible": reversible or given.reversible, "paths": paths})


def _text_from(folder: Path, value: Any) -> Any:
    """A path that is text, or a list of them, made absolute."""
    if isinstance(value, list | tuple | set):
        return type(value)(_text_from(folder, item) for item in value)
    return os.path.join(folder, value) if isinstance(value, str) else value


def _from(folder: Path, value: Any) -> Any:
    """The value with each relative `Path` in it made absolute."""
    if isinstance(value, PurePath):
        return folder / value
    if isinstance(value, dict):
        return {_from(folder, key): _from(folder, item) for key, item in value.items()}
    if isinstance(value, list | set | frozenset) or type(value) is tuple:
        return type(value)(_from(folder, item) for item in value)
    if isinstance(value, BaseModel):
        return value.model_copy(update=_from(folder, dict(value)))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
        return dataclasses.replace(value, **_from(folder, fields))
    return value
