"""A workspace's `AGENTS.md`, for the system prompt."""

import os
from collections.abc import Sequence
from pathlib import Path

from callboard import log, threads
from callboard.core.redaction import Redactor
from callboard.errors import Refusal
from callboard.guards.access import Access
from callboard.toolkit import system
from callboard.toolkit.bounds import Bounds
from callboard.toolkit.encoding import SAMPLE_BYTES, text_of

NAME = "AGENTS.md"
LONGEST = 64 * 1024
"""Characters of one guide that go into a prompt."""


async def read_guides(roots: Sequence[Path], access: Access, redactor: Redactor) -> list[str]:
    """The guides that `read` may show, from the top of each folder's repository down to that folder."""

    def read_all() -> list[str]:
        folders = list(dict.fromkeys(folder for root in roots for folder in _down_to(root.resolve())))
        guides = []
        for folder in folders:
            if text := redactor.text(_text(Bounds(folder, access=access.for_tool("read")))).rstrip():
                owner = "The workspace's" if [folder] == [*dict.fromkeys(map(Path.resolve, roots))] else f"In {folder},"
                guides.append(f"{owner} {NAME} says:\n{_within_limit(text, folder)}")
        return guides

    found: list[str] = await threads.call(read_all)
    return found


def _down_to(root: Path) -> list[Path]:
    chain = [root, *root.parents]
    top = next((at for at, folder in enumerate(chain) if (folder / ".git").exists()), 0)
    return chain[top::-1]


def _text(bounds: Bounds) -> str:
    if not os.path.isfile(path := bounds.root / NAME) or (bounds.access and bounds.access.is_untrusted(path)):
        return ""
    try:
        with system.open_file(bounds.root, bounds.resolve(NAME)) as file:
            return text_of(file.read(SAMPLE_BYTES)).replace("\r\n", "\n")
    except (Refusal, OSError) as error:
        log.warn("guide_left_out", path=str(bounds.root / NAME), reason=str(error))
        return ""


def _within_limit(text: str, folder: Path) -> str:
    if len(text) <= LONGEST:
        return text
    kept = text[: text.rfind("\n", 0, LONGEST) + 1] or text[:LONGEST]
    line = kept.count("\n") + 1
    log.warn("guide_cut", path=str(folder / NAME), line=line)
    return f"{kept.rstrip()}\n[{NAME} is cut here. Before you start, read the rest of it, from line {line}.]"
