"""Running a tool's function to its end. A generator has done nothing until its items are taken."""

import inspect
import io
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import Any

import anyio.lowlevel

from callboard import threads
from callboard.errors import CallboardError, describe
from callboard.text import clip

MOST_ITEMS = 1_000_000
MOST_BYTES = 256 * 1024 * 1024


def is_threaded(function: Callable[..., Any]) -> bool:
    parts = (function, type(function).__call__)
    return not threads.is_async(function) and not any(map(inspect.isasyncgenfunction, parts))


async def run_to_end(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The function's value or, if that is an iterator, the list of its items."""
    items = _Items()
    try:
        if is_threaded(function):
            # The items are taken on the function's own thread, where a database's cursor must stay.
            value = await threads.call(lambda: items.take(function(*args, **kwargs)))
        elif inspect.isawaitable(value := function(*args, **kwargs)):
            value = await value
        return await items.take_async(value) if isinstance(value, AsyncIterator) else items.take(value)
    finally:
        items.are_wanted = False


class _Items:
    def __init__(self) -> None:
        self.are_wanted = True
        """A thread cannot be stopped, but after a timeout or a cancel it takes no further item."""
        self._items: list[Any] = []
        self._size = 0

    def take(self, value: Any) -> Any:
        if not isinstance(value, Iterator) or isinstance(value, io.IOBase):
            return value
        try:
            with self._reported():
                while self.are_wanted:
                    try:
                        self._add(next(value))
                    except StopIteration as end:
                        return self._items if end.value is None else [*self._items, end.value]
        finally:
            if inspect.isgenerator(value):
                value.close()
        return None

    async def take_async(self, value: AsyncIterator[Any]) -> list[Any]:
        try:
            with self._reported():
                async for item in value:
                    self._add(item)
                    if not len(self._items) % 1000:  # It may never wait, and would then hold up the process.
                        await anyio.lowlevel.checkpoint()
        finally:
            if inspect.isasyncgen(value):
                await value.aclose()
        return self._items

    def _add(self, item: Any) -> None:
        self._items.append(item)
        self._size += sys.getsizeof(item)
        if len(self._items) > MOST_ITEMS or self._size > MOST_BYTES:
            raise OverflowError(f"it was stopped, since it yields over {MOST_ITEMS:,} items or {MOST_BYTES >> 20} MiB")

    @contextmanager
    def _reported(self) -> Iterator[None]:
        """The items before a failure tell the model what has been done. Our own errors keep their meaning."""
        try:
            yield
        except Exception as error:
            if isinstance(error, CallboardError) or not self._items:
                raise
            done = f"Items yielded before that: {len(self._items):,}, ending in {clip(repr(self._items[-50:]), 1500)}"
            raise CallboardError(f"{describe(error)}. {done}") from error
