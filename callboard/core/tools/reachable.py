"""The tools that a piece of code can be seen to reach, found without running any of it."""

import gc
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from callboard.core.tools.contract import Tool

DEEPEST = 12
MOST_OBJECTS = 100_000
"""The search goes outward, so what it leaves out of a large program is what lies farthest from the code."""


def tools_reached(functions: Iterable[object], given: object = None) -> list[Tool]:
    """Those that `functions` name, close over or get from `given`, also through helpers, objects and collections.

    The other tools of a function's module count too, so that one policy can serve all the workflows there.
    """
    found: list[Tool] = []
    seen: set[object] = set()
    queue = deque((function, frozenset[str](), 0) for function in functions)
    while queue and len(seen) < MOST_OBJECTS:
        thing, names, depth = queue.popleft()
        kind = type(thing)  # isinstance would wake a lazy proxy.
        # Modules and classes are read only by the names that the code uses, which differ from one function to the next.
        if (key := (id(thing), names) if issubclass(kind, ModuleType | type) else id(thing)) in seen:
            continue
        seen.add(key)
        if issubclass(kind, Tool):
            found += [thing] if hasattr(thing, "definition") else []  # type: ignore[list-item]
        elif depth < DEEPEST:
            function = thing.__func__ if type(thing) is MethodType else thing
            names = frozenset(_names(function.__code__)) if type(function) is FunctionType else names
            held = [*_held(thing, names), *([given] if depth == 0 else [])]
            queue += [(each, names, depth + 1) for each in held[:MOST_OBJECTS] if gc.is_tracked(each)]
    return found


def _held(thing: Any, names: frozenset[str]) -> list[object]:
    if (kind := type(thing)) is FunctionType:
        return [*_used(thing.__globals__, names), *(thing.__closure__ or ()), thing.__defaults__, thing.__kwdefaults__]
    if issubclass(kind, ModuleType):
        return _used(vars(thing), names)
    if issubclass(kind, type):
        return [each for owner in thing.__mro__ for each in _used(vars(owner), names)]
    return gc.get_referents(thing)


def _used(space: Mapping[str, object], names: frozenset[str]) -> list[object]:
    return [value for name, value in list(space.items()) if name in names or issubclass(type(value), Tool)]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)
