"""What this account keeps outside of any workspace."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from callboard.toolkit.system.files import open_folder
from callboard.toolkit.system.locks import try_lock


def state_folder() -> Path:
    named = Path(os.environ.get("XDG_STATE_HOME") or os.environ.get("LOCALAPPDATA") or "")
    return ((named if named.is_absolute() else Path.home() / ".local/state") / "callboard").resolve()


@contextlib.contextmanager
def locked(path: Path) -> Iterator[tuple[int, ...]]:
    """Wait for the lock on a folder of the state, which is made if need be. Gives the descriptors that hold it."""
    state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    path.mkdir(parents=True, exist_ok=True)
    with open_folder(path, path) as folder:
        while True:
            with try_lock(folder) as is_ours:
                if is_ours:
                    yield () if folder.fd is None else (folder.fd,)
                    return
            time.sleep(0.005)


def save(file: Path, text: str) -> None:
    """Replace a small file in one step. The caller holds its folder's lock."""
    (draft := file.with_name(f"{file.name}.lock")).write_text(text, "utf-8")
    draft.replace(file)
