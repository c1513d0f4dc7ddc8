"""Looking through a workspace for what a shell command must not see, or must not change."""

import contextlib
import io
import os
import re
import shutil
import subprocess
import tarfile
import time
import zipfile
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any

from callboard.guards.access import Access
from callboard.guards.host_code import HostCode
from callboard.guards.secrets import HEAD_BYTES, JOURNAL_FOLDER, SETTINGS, Secrets, original_name
from callboard.toolkit import system
from callboard.toolkit.bounds import BULKY, Bounds
from callboard.toolkit.repository import Repository

SOURCE = re.compile(r"\.(?:pyi?|[cm]?[jt]sx?|go|rs|java|kt|cs|rb|php|swift|[ch](?:pp)?|md|rst|html|css)$")
"""Builds and tests need these files, so a key in one is blanked out of a command's output instead."""
ARCHIVE = re.compile(
    r"\.(?:zip|[jwea]ar|whl|egg|pyz|pex|apk|aab|ipa|nupkg|vsix|xpi|crate|gem|tar|t[gbx]z2?|tar\.(?:gz|bz2|xz))$", re.I
)
NESTED_BYTES, NESTED_DEPTH = 256 * 1024 * 1024, 4
DATABASE = re.compile(r"(?:^[^.]*|\.(?:db|sqlite3?|journal)|-wal)$", re.I)
GIT_CREDENTIAL = re.compile(
    rb"(?im)(?:(?<=http://)|(?<=https://))[^/\s]*@"
    rb"|^[ \t]*[\w-]*(?:extraheader|pass|password|token|secret|apikey|helper)[ \t]*=.*$"
)
GIT_FILES_WITH_URLS = ("config*", "FETCH_HEAD", "logs/HEAD", "modules/**/config")
GUIDE_NAMES = ("AGENTS.md", "SKILL.md")
GUIDES = tuple(name.lower() for name in GUIDE_NAMES)
SECONDS = 20
"""For listing one archive or one repository's history. What takes longer may hold anything, and is hidden."""


@dataclass
class Survey:
    hidden: list[Path] = field(default_factory=list)
    read_only: set[Path] = field(default_factory=set)
    cleaned: dict[Path, bytes] = field(default_factory=dict)
    """Git's files that hold a credential, each with its content without that."""
    folders: dict[str, int] = field(default_factory=dict)
    """When each last changed. Those of installed packages are left out."""
    guides: dict[str, str] = field(default_factory=dict)
    """The files that instruct agents, by their paths in lower case, each with where it leads if it is a link."""


def survey(
    bounds: Bounds, code: Collection[Path] = (), *, by_content: bool = True, outer: Repository | None = None
) -> Survey:
    """`outer` is a repository that the sandbox shows although git keeps it outside the workspace."""
    found, root = Survey(), bounds.root
    writer = bounds.for_tool("write")
    ruled = _has_path_rules(bounds)
    repositories: list[Path] = []
    bare: list[Path] = []
    waiting = [(str(root), "", by_content)]
    while waiting:
        folder, prefix, look_inside = waiting.pop()
        try:
            if look_inside:
                found.folders[folder] = os.lstat(folder).st_ctime_ns
            with os.scandir(folder) as listed:
                entries = list(listed)
        except FileNotFoundError:
            continue
        except OSError:
            found.hidden.append(Path(folder))  # What cannot be looked through may hold anything.
            continue
        if {"HEAD", "objects", "refs"} <= {entry.name for entry in entries}:
            bare.append(Path(folder))
        for entry in entries:
            name = entry.name.lower()
            if name in GUIDES:
                found.guides[entry.path.lower()] = _link(entry.path)
            secret = bounds.secrets.named(prefix + entry.name) and not os.path.isfile(f"{entry.path}/pyvenv.cfg")
            secret = secret or name == JOURNAL_FOLDER or (ruled and bounds.denies(entry.path))
            if secret or (look_inside and _holds_a_secret(bounds, entry)):
                found.hidden += _real(root, entry.path)
            elif name == ".git":
                repositories += _real(root, entry.path)
            else:
                is_guide = name in GUIDES and not (writer.access and writer.access.allows(Path(entry.path)))
                if is_guide or (ruled and writer.denies(entry.path)):
                    found.read_only.update(_real(root, entry.path))
                if entry.is_dir(follow_symlinks=False):
                    # A virtual environment may be called `.env`, which must not make secrets of its files.
                    below = "" if bounds.secrets.is_name(name) else f"{prefix}{entry.name}/"
                    waiting.append((entry.path, below, look_inside and bool(below) and name not in BULKY))
    found.read_only.update(repositories, *(_real(root, path) for path in code))
    every = [Repository(git.parent, git, git) for git in (*repositories, *bare) if git.is_dir()]
    for repository in [*every, *filter(None, [outer])]:
        git = repository.common
        if _remembers_a_secret(repository, bounds, found.hidden):
            # `git show` would read it from there.
            found.hidden += [
                store.resolve() for name in ("objects", "modules", "lfs") if (store := git / name).is_dir()
            ]
        for file in (
            file
            for glob in GIT_FILES_WITH_URLS
            for folder in {git, repository.git_dir}
            for file in folder.glob(glob)
            if not file.is_symlink()
        ):
            with contextlib.suppress(OSError):
                if (cleaned := GIT_CREDENTIAL.subn(b"", file.read_bytes()))[1]:
                    found.cleaned[file] = cleaned[0]
    return found


def host_code(root: Path, access: Access) -> set[Path]:
    """What the host would run from the workspace, but for what an allow rule opens."""
    return {
        access.there(path) for path in HostCode(access.back(root)).existing(access.there) if not access.allows(path)
    }


def hold_back_new_code(root: Path, access: Access, known: set[Path], since: float) -> list[str]:
    """A mount protects only what exists, so code that a command has made for the host is renamed. Says which."""
    notices = []
    for path in sorted(host_code(root, access) - known):
        # Nothing behind a link is touched: the link itself is what the command made.
        path = next((up for up in reversed(path.parents) if root in up.parents and up.is_symlink()), path)
        with contextlib.suppress(OSError), system.open_folder(root, path.parent) as folder:
            if os.stat(folder.name(path.name), dir_fd=folder.fd, follow_symlinks=False).st_ctime < since - 0.02:
                continue  # It was there before, and this process has only now come to import it.
            if path.name == "__pycache__" and not path.is_symlink():
                shutil.rmtree(folder.name(path.name), dir_fd=folder.fd)
                continue
            held = _hold(root, path)
            notices.append(
                f"[{path.relative_to(root)} would be run outside the sandbox, so it was renamed to {held}. "
                "Choose another name, or create it with write, which asks for approval.]"
            )
    return notices


def hold_back_new_guides(bounds: Bounds, access: Access, before: Survey) -> list[str]:
    """Rename the instructions for agents that have appeared in any folder. Only folders that changed are listed."""
    notices, waiting = [], list(before.folders)
    hidden = set(map(str, before.hidden))
    while waiting:
        folder = waiting.pop()
        with contextlib.suppress(OSError):
            if os.lstat(folder).st_ctime_ns == before.folders.get(folder) or os.path.islink(folder):
                continue
            with os.scandir(folder) as listed:
                inner = [each for each in listed if each.is_dir(follow_symlinks=False) and each.name not in BULKY]
            new = (each.path for each in inner if each.path not in before.folders and each.path not in hidden)
            waiting += (path for path in new if not os.path.exists(f"{path}/pyvenv.cfg"))
            for path in (Path(folder, name) for name in GUIDE_NAMES):
                is_new = os.path.lexists(path) and before.guides.get(str(path).lower()) != _link(path)
                if is_new and not access.for_tool("write").allows(path):
                    held = _hold(bounds.root, path)
                    notices.append(
                        f"[{bounds.relative(path)} would instruct later agents, so it was renamed to {held}. "
                        "Create it with write, which asks for approval.]"
                    )
    return notices


def _link(path: str | Path) -> str:
    return os.readlink(path) if os.path.islink(path) else ""


def unwritable(bounds: Bounds, top: Path | None) -> set[Path]:
    """The outermost paths under `top` that a deny rule keeps from being written."""
    found: set[Path] = set()
    writer = bounds.for_tool("write")
    for folder, folders, files in os.walk(top) if top and _has_path_rules(bounds) else ():
        denied = {name for name in (*folders, *files) if writer.denies(os.path.join(folder, name))}
        found.update(Path(folder, name) for name in denied)
        folders[:] = set(folders) - denied - {".git", JOURNAL_FOLDER}
    return found


def hold_back_denied(bounds: Bounds, top: Path | None, known: set[Path]) -> list[str]:
    """Rename what has appeared against a deny rule. It counts as a copy, so the rule still covers it."""
    notices = []
    for path in sorted(unwritable(bounds, top) - known):
        # The journal makes files of its own meanwhile, and another command may have held this one back.
        if not re.search(r"\.held-[0-9a-f]{4}$", path.name) and not any(map(path.is_relative_to, bounds.off_limits)):
            with contextlib.suppress(OSError):
                held = _hold(bounds.root, path)
                notices.append(f"[The policy denies writing {bounds.relative(path)}, so it was renamed to {held}.]")
    return notices


def _hold(root: Path, path: Path) -> str:
    held = f"{path.name}.held-{os.urandom(2).hex()}"
    with system.open_folder(root, path.parent) as folder:
        os.rename(folder.name(path.name), folder.name(held), src_dir_fd=folder.fd, dst_dir_fd=folder.fd)
    return held


def _has_path_rules(bounds: Bounds) -> bool:
    return bool(bounds.access and any(rule.path for policy in bounds.access.policies for rule in policy.deny))


def _real(root: Path, path: str | Path) -> list[Path]:
    place = Path(os.path.realpath(path))
    return [place] if place.exists() and root in place.parents else []


def _holds_a_secret(bounds: Bounds, entry: os.DirEntry[str]) -> bool:
    if SOURCE.search(entry.name) or not entry.is_file(follow_symlinks=False):
        return False
    try:
        status = entry.stat(follow_symlinks=False)
    except OSError:
        return False
    if ARCHIVE.search(original_name(entry.name)) or ARCHIVE.search(entry.name):
        members = _members(bounds.secrets, entry.path, status.st_ctime_ns)
        return members is None or any(bounds.hides_member(Path(entry.path), member) for member in members)
    if status.st_size > HEAD_BYTES and not DATABASE.search(entry.name):
        return False
    return entry.path not in map(str, bounds.off_limits) and _held_in(bounds.secrets, entry.path, status.st_ctime_ns)


@lru_cache(maxsize=200_000)
def _held_in(secrets: Secrets, path: str, changed: int) -> bool:
    return bool(secrets.held_in(Path(path)))


@lru_cache(maxsize=4096)
def _members(secrets: Secrets, path: str, changed: int) -> list[str] | None:
    """The names in an archive and in those within it. None if one holds a secret, or not all can be looked at."""
    names, deadline = [], time.monotonic() + SECONDS

    def is_clean(archive: IO[bytes], depth: int) -> bool:
        with contextlib.suppress(Exception):  # A damaged archive gives the names that come before the damage.
            for name, size, open_member in _entries(archive):
                names.append(name)
                nested = ARCHIVE.search(name)
                if time.monotonic() > deadline or (nested and (size > NESTED_BYTES or depth == NESTED_DEPTH)):
                    return False
                if nested or (size < HEAD_BYTES and SETTINGS.search(name)):
                    with contextlib.suppress(Exception), open_member() as member:
                        data = member.read(size)
                        if not is_clean(io.BytesIO(data), depth + 1) if nested else secrets.held_by(name, data):
                            return False
        return True

    with contextlib.suppress(OSError), open(path, "rb") as file:
        return names if is_clean(file, 1) else None
    return None


def _entries(archive: IO[bytes]) -> Iterator[tuple[str, int, Callable[[], Any]]]:
    """The name and size of each member, and how to open it."""
    with contextlib.suppress(tarfile.ReadError), tarfile.open(fileobj=archive) as tarred:
        yield from ((info.name, info.size, partial(tarred.extractfile, info)) for info in tarred)
        return
    with zipfile.ZipFile(archive) as zipped:
        yield from ((info.filename, info.file_size, partial(zipped.open, info)) for info in zipped.infolist())


def _remembers_a_secret(repository: Repository, bounds: Bounds, hidden: Collection[Path]) -> bool:
    """Whether a repository's index or history has a file that is hidden, or that would be if it were still there."""
    top, git = repository.top, repository.git_dir
    if (program := system.find_program("git", bounds.root)) is None:
        return False
    staged = _git(program, git, "ls-files", "-z")
    tips = _git(program, git, "rev-list", "--no-walk", "--all", "--reflog")
    if staged is None or tips is None or (history := _history(program, git, tips)) is None:
        return True
    present, inside = set(map(str, hidden)), f"{bounds.root}/"
    paths = ((f"{top}/{name}", name) for name in {*staged.split("\0"), *history} if name)
    return any(
        path in present
        or bounds.secrets.named(path[len(inside) :] if path.startswith(inside) else name)
        or bounds.denies(path)
        for path, name in paths
    )


@lru_cache(maxsize=16)
def _history(program: str, git: Path, tips: str) -> frozenset[str] | None:
    """Every path that a commit has added. `tips` is only the key of the cache."""
    options = ["--all", "--reflog", "--root", "--no-renames", "--diff-filter=A", "--no-show-signature"]
    names = _git(program, git, "log", *options, "--name-only", "--format=", "-z")
    return None if names is None else frozenset(name.strip("\n") for name in names.split("\0"))


def _git(program: str, git: Path, *words: str) -> str | None:
    env = system.plain_environment() | {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}
    argv = [
        program,
        "--no-pager",
        "-c",
        "core.fsmonitor=false",
        f"--git-dir={git}",
        f"--work-tree={git.parent}",
        *words,
    ]
    try:
        done = subprocess.run(argv, env=env, cwd=git.parent, input=b"", capture_output=True, timeout=SECONDS)
    except subprocess.TimeoutExpired:
        return None
    return os.fsdecode(done.stdout)
