"""Changing a file: planned from its bytes, then swapped in whole under a lock that holds across processes."""

import asyncio
import contextlib
import hashlib
import os
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import aiofiles
import aiofiles.os
import anyio

from callboard import threads
from callboard.errors import Refusal, StalePreparation
from callboard.toolkit import system
from callboard.toolkit.anchors import printable
from callboard.toolkit.bounds import Bounds
from callboard.toolkit.diff import create_unified_diff
from callboard.toolkit.encoding import encoding_of

T = TypeVar("T")
FILE_BYTES = 64 * 1024 * 1024
LOCK_SECONDS = 60
DRAFT = ".callboard-draft.tmp"
"""One name does, under the folder's lock; and so the next change clears away a draft that a crash left."""
Transform = Callable[[bytes | None], bytes | None]
"""From a file's bytes to its new ones. None is no file."""


@dataclass(frozen=True, repr=False)
class FileChange:
    path: str
    before: bytes | None
    after: bytes | None

    @cached_property
    def diff(self) -> str:
        """The change as a unified diff, or a line that says why there is none."""
        texts: list[str | None] = []
        for data in (self.before, self.after):
            if (found := encoding_of(data or b"")) is None:
                return f"Binary file {self.path} changes.\n"
            texts.append(None if data is None else data.decode(found.name, "replace"))
        try:
            return printable(create_unified_diff(texts[0], texts[1], self.path))
        except Refusal:
            sizes = f"{len(self.before or b''):,} to {len(self.after or b''):,} bytes"
            return f"{self.path} goes from {sizes}, too much for a diff.\n"

    def __repr__(self) -> str:
        return f"FileChange({self.path!r})"


def digest(data: bytes | None) -> str | None:
    return None if data is None else hashlib.sha256(data).hexdigest()


def plan(bounds: Bounds, path: str, transform: Transform) -> FileChange:
    """What a change would do now. It touches nothing."""
    place = bounds.resolve(path, write=True)
    if place == bounds.root or path.endswith(("/", os.sep)):
        raise Refusal(f"'{path}' names a folder. Name a file in it; its folders are made as needed.")
    if place.name.lower() == DRAFT:
        raise Refusal(f"'{DRAFT}' is the name of a file while it is being saved. Choose another.")
    with bounds.explained(path):
        before = None
        with contextlib.suppress(FileNotFoundError), system.open_folder(bounds.root, place.parent) as folder:
            before = _current(folder, place.name)
        after = transform(before)
    if len(after or b"") > FILE_BYTES:
        raise Refusal(f"'{path}' would be over 64 MiB, the most that can be written. Split it.")
    return FileChange(bounds.relative(place), before, after)


def check_overwrite(path: str, before: bytes | None, overwrite: bool) -> None:
    if before is not None and not overwrite:
        raise Refusal(f"'{path}' exists. Call edit to change a part, or set overwrite=true to replace it all.")


async def apply(bounds: Bounds, path: str, transform: Transform) -> FileChange:
    """Make a change. If another writer got there first, `transform` is asked again, with the new bytes."""
    planned: FileChange = await threads.call(plan, bounds, path, transform)
    deadline = anyio.current_time() + LOCK_SECONDS
    async with bounds.explaining(path):
        while (made := await to_its_end(_attempt(bounds.root, planned, transform))) is None:
            if anyio.current_time() > deadline:
                raise Refusal(f"Another process has kept the folder of '{path}' locked for a minute. Try again later.")
            await anyio.sleep(0.005)
    return made


async def _attempt(root: Path, change: FileChange, transform: Transform) -> FileChange | None:
    """None if another writer has the folder's lock."""
    place = root / change.path
    with contextlib.ExitStack() as stack:
        folder = await threads.call(stack.enter_context, system.open_folder(root, place.parent, create=True))
        if not await threads.call(stack.enter_context, system.try_lock(folder)):
            return None
        if (now := await threads.call(_current, folder, place.name)) != change.before:
            change = FileChange(change.path, now, await threads.call(transform, now))
        if change.after is None and change.before is not None:
            await aiofiles.os.unlink(folder.name(place.name), dir_fd=folder.fd)
        elif change.after is not None and change.after != change.before:
            await _replace(folder, place.name, change.before, change.after)
    return change


async def to_its_end(work: Coroutine[Any, Any, T]) -> T:
    """A cancel waits for the work and arrives at the next await, so the caller still learns what happened."""
    task, ours = asyncio.ensure_future(work), asyncio.current_task()
    cancelled = False
    with anyio.CancelScope(shield=True):
        while not task.done():
            try:
                await asyncio.wait([task])
            except asyncio.CancelledError:
                cancelled = True
    if cancelled and ours:
        ours.uncancel()
        ours.cancel()
    return task.result()


def _current(folder: system.Folder, name: str) -> bytes | None:
    try:
        with folder.open(name) as file:
            if os.fstat(file.fileno()).st_size > FILE_BYTES:
                raise Refusal(f"'{name}' is over 64 MiB, too large to change here. Use the shell.")
            return file.read()
    except FileNotFoundError:
        return None


async def _replace(folder: system.Folder, name: str, before: bytes | None, after: bytes) -> None:
    target, draft = folder.name(name), folder.name(DRAFT)

    def create() -> int:
        if before is not None and not os.access(target, os.W_OK, dir_fd=folder.fd):
            raise Refusal(f"'{name}' is read-only. Ask its owner to make it writable.")
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder.fd)
        return os.open(draft, system.CREATE, 0o666 if before is None else 0o600, dir_fd=folder.fd)

    def finish(fd: int) -> None:
        if before is not None:
            system.copy_rights(fd, os.stat(target, dir_fd=folder.fd, follow_symlinks=False))
        os.fsync(fd)

    def swap() -> None:
        # An editor or a shell command takes no lock.
        if _current(folder, name) != before:
            raise StalePreparation(f"'{name}' was changed by another program meanwhile. Try again.")
        os.replace(draft, target, src_dir_fd=folder.fd, dst_dir_fd=folder.fd)
        system.sync_folder(folder)

    fd = await threads.call(create)
    try:
        async with aiofiles.open(fd, "wb") as file:
            await file.write(after)
            await file.flush()
            await threads.call(finish, fd)
        await threads.call(swap)
    except BaseException:
        with contextlib.suppress(OSError):
            await aiofiles.os.unlink(draft, dir_fd=folder.fd)
        raise
