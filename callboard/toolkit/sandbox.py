"""The bubblewrap command line: what a shell command can see, and what it can write."""

import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from callboard.errors import Refusal
from callboard.toolkit import system
from callboard.toolkit.bounds import Bounds
from callboard.toolkit.layout import Layout
from callboard.toolkit.survey import Survey, survey

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/nix/store")
SYSTEM_SECRETS = ("shadow", "shadow-", "gshadow", "gshadow-", "ssh", "ssl/private", "sudoers.d", "environment")
HOME_SECRETS = (".config", ".docker", ".local/share/keyrings", ".mozilla", ".bash_history", ".zsh_history")
TOOLCHAIN = ("bin", "lib", "lib64", "libexec", "include", "shims", "versions", "pyvenv.cfg")
"""The parts of an installation that hold programs. Its other parts, where tools keep tokens, stay unseen."""
MOST_MOUNTS = 2500


def arguments(
    bounds: Bounds,
    found: Survey,
    layout: Layout,
    writable: Path | None,
    readable: Sequence[Path],
    network: bool,
    fds: list[int],
    by_descriptor: bool,
) -> list[str]:
    """Later mounts cover earlier ones, so the order is: the system, the workspace, then what is hidden.

    The descriptors that bubblewrap needs are added to `fds`. Where it can, it mounts the parts of the workspace
    `by_descriptor`, because another command could turn a path into a link before bubblewrap gets to it.
    """
    root, origin = bounds.root, layout.inside(bounds.root)

    def inside(path: Path) -> str:
        return str(layout.inside(path))

    def bind(option: str, path: Path) -> list[str]:
        if not by_descriptor or path == root:
            return [option, str(path), inside(path)]
        fds.append(system.hold(root, path))
        return [f"{option}-fd", str(fds[-1]), inside(path)]

    argv = ["--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    argv += ["--share-net"] * network + ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    shown: list[Path] = []
    resolver = [Path("/etc/resolv.conf").resolve()] * network
    for path in (*map(Path, SYSTEM), *sorted(_toolchains(origin)), *resolver, *readable):
        if path.exists() and not any(path.is_relative_to(above) for above in (origin, *shown)):
            shown.append(path)
            argv += ["--ro-bind", str(path), str(path)]
    argv += ["--bind" if writable == root else "--ro-bind", str(root), str(origin)]
    if writable and writable != root:
        argv += bind("--bind", writable)

    extra = [*layout.lent, *([layout.repository.common] if layout.repository else [])]
    for path in extra:
        argv += ["--ro-bind", str(path), inside(path)]

    hidden = list(found.hidden)
    for path in (*readable, *layout.lent):
        hidden += survey(Bounds(path, bounds.secrets), by_content=False).hidden if path.is_dir() else []
    for path in bounds.off_limits:
        # SQLite would replay a rollback file that a command had put there. It ignores an empty one.
        if writable in path.parents and path.name.endswith("-journal") and os.path.isfile(str(path)[:-8]):
            with contextlib.suppress(FileExistsError), system.open_folder(root, path.parent) as parent:
                os.close(os.open(path.name, system.CREATE, 0o600, dir_fd=parent.fd))
    outside = [*(Path("/etc", name) for name in SYSTEM_SECRETS), *(Path.home() / name for name in HOME_SECRETS)]
    hidden += [path.resolve() for path in (*outside, system.state_folder(), *bounds.off_limits) if os.path.exists(path)]
    visible = {path for path in hidden if any(map(path.is_relative_to, (root, *extra)))}
    visible |= {path for path in hidden if any(map(path.is_relative_to, shown)) and not path.is_relative_to(origin)}
    covered = sorted(path for path in visible - {*root.parents, root} if visible.isdisjoint(path.parents))
    closed = visible | found.read_only
    frozen = sorted(path for path in found.read_only - visible if closed.isdisjoint(path.parents))
    # A mount point cannot be renamed, so nothing can be moved away from where it is hidden or read-only.
    folders = {up for path in (*covered, *frozen) for up in path.parents}
    for folder in sorted(folders):
        if writable in folder.parents and closed.isdisjoint((folder, *folder.parents)):
            argv += bind("--bind", folder)
    if len(covered) + len(frozen) + len(folders) > MOST_MOUNTS:
        paths, above = (sum(root in path.parents for path in each) for each in ((*covered, *frozen), folders))
        raise Refusal(
            f"The sandbox must protect {paths:,} paths in {above:,} folders here, "
            f"and can take about {MOST_MOUNTS:,} of both together. Use a smaller workspace, or deny whole folders."
        )
    for path in frozen:
        argv += bind("--ro-bind", path)
    for path, content in (found.cleaned | layout.files).items():
        if visible.isdisjoint((path, *path.parents)):
            with tempfile.TemporaryFile(buffering=0) as file:
                file.write(content)
                file.seek(0)
                fds.append(os.dup(file.fileno()))
            argv += ["--ro-bind-data", str(fds[-1]), inside(path)]
    for path in covered:
        name = inside(path)
        argv += ["--tmpfs", name, "--remount-ro", name] if path.is_dir() else ["--ro-bind", "/dev/null", name]
    return [*argv, "--chdir", str(origin)]


def environment(root: Path) -> dict[str, str]:
    """None of the host's variables but its PATH and locale, with the project's virtual environment active."""
    env = {name: os.environ[name] for name in ("LANG", "LC_ALL", "TZ") if name in os.environ}
    path = [*filter(os.path.isabs, os.get_exec_path()), str(Path(sys.executable).parent), "/usr/bin", "/bin"]
    if venv := next(_environments(root), None):
        env["VIRTUAL_ENV"] = str(venv)
        path.insert(0, str(venv / "bin"))
    fixed = {"HOME": "/tmp", "TMPDIR": "/tmp", "TERM": "dumb", "PAGER": "cat", "GIT_OPTIONAL_LOCKS": "0"}
    # Python trusts cached bytecode by size and second, so a quick edit of equal length would go unseen.
    fixed["PYTHONDONTWRITEBYTECODE"] = "1"
    fixed["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "1"  # A workspace that is a part of a repository is a mount of its own.
    return {"LANG": "C.UTF-8", **env, **fixed, "PATH": ":".join(dict.fromkeys(path))}


def _environments(root: Path) -> Iterator[Path]:
    return (root / name for name in (".venv", "venv", "env", ".env") if (root / name / "pyvenv.cfg").is_file())


def _toolchains(root: Path) -> set[Path]:
    """The programs on the host's PATH, and the Python installations behind each virtual environment."""
    folders = {Path(folder) for folder in os.get_exec_path() if os.path.isabs(folder)}
    folders = {folder for folder in folders if not folder.is_relative_to(root)}
    prefixes = {folder.parent for folder in folders if folder.name in ("bin", "shims")}
    prefixes |= {Path(sys.prefix), Path(sys.base_prefix)}
    for venv in (*prefixes, *_environments(root)):
        with contextlib.suppress(OSError, RuntimeError):
            if not (venv / "pyvenv.cfg").is_file():
                continue
            with open(venv / "pyvenv.cfg", errors="replace") as file:
                homes = re.findall(r"(?m)^home *= *(/[^\0\n]*?) *$", file.read(4096))
            bases = [*(Path(home).parent for home in homes), (venv / "bin/python").resolve().parent.parent]
            # An agent can write these pointers, so they open nothing but a real installation of Python.
            for base in (Path(os.path.abspath(path)) for path in (*bases, venv.resolve())):
                real = base.resolve()
                installed = any(real.glob("lib/*/os.py")) or (real / "pyvenv.cfg").is_file()
                if installed and not any(up.resolve().is_relative_to(root) for up in (base, *base.parents)):
                    prefixes |= {base, real}
    parts = {prefix / part for prefix in prefixes if not prefix.is_relative_to(root) for part in TOOLCHAIN}
    # A folder on the PATH that holds a home folder or the workspace holds much more than programs.
    return {path for path in parts | folders if not any(p.is_relative_to(path) for p in (Path.home(), root))}
