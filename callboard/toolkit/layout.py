"""What a sandbox shows besides its workspace so that git works there, and where it shows a task's worktree."""

import contextlib
from dataclasses import dataclass, field
from pathlib import Path

from callboard.errors import Refusal
from callboard.guards.access import Access
from callboard.toolkit.repository import Repository, joined

LENT = (".venv", "venv", "node_modules")
"""A worktree has no copy of these, so its commands read the user's."""
GIT = Path("/run/git")


@dataclass
class Layout:
    moves: list[tuple[Path, Path]] = field(default_factory=list)
    """Folders that appear in another place. A worktree takes that of the user's folder, so absolute paths hold."""
    lent: list[Path] = field(default_factory=list)
    repository: Repository | None = None
    """If git keeps it outside the workspace."""
    files: dict[Path, bytes] = field(default_factory=dict)
    """Files that the sandbox gets with this content."""

    def inside(self, path: Path) -> Path:
        return next((to / path.relative_to(old) for old, to in self.moves if path.is_relative_to(old)), path)


def layout_of(root: Path, access: Access) -> Layout:
    layout, origin, repository = Layout(), access.back(root), Repository.around(root)
    if origin != root and access.worktree:
        layout.moves = [(access.worktree[1], access.worktree[0]), *([(repository.common, GIT)] if repository else [])]
        folders = (origin / name for name in LENT)
        layout.lent = [path for path in folders if path.is_dir() and not path.is_symlink() and not access.denies(path)]
        layout.lent = [path for path in layout.lent if not any(access.there(path).glob("*"))]
    if repository is None or repository.common.is_relative_to(root):
        return layout
    if repository.top != root:
        with contextlib.suppress(Refusal, OSError):
            layout.files = _index_of_a_part(repository, root)
        if not layout.files:
            return layout
    layout.repository = repository
    if repository.git_dir != repository.top / ".git":
        layout.files[repository.top / ".git"] = b"gitdir: " + bytes(layout.inside(repository.git_dir)) + b"\n"
    return layout


def _index_of_a_part(repository: Repository, root: Path) -> dict[Path, bytes]:
    """An index in which the files outside the workspace do not count as deleted.

    None is made for a repository that tracks nothing in the workspace, such as one for a home folder's settings.
    """
    prefix, index = f"{root.relative_to(repository.top).as_posix()}/", repository.git_dir / "index"
    with repository.git().scratch_index(index) as git:
        names = git.names("ls-files", "-z")
        if len(outside := [name for name in names if not name.startswith(prefix)]) == len(names):
            return {}
        git("update-index", "-z", "--skip-worktree", "--stdin", input=joined(outside))
        return {index: Path(git.env["GIT_INDEX_FILE"]).read_bytes()}
