"""Which modules a Python process would import from a folder on its path, now or later in its life."""

import ast
import contextlib
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from importlib.machinery import PathFinder
from pathlib import Path

MODULE_FILE = re.compile(r"(\w+)(?:\.py[cw]?|(?:\.[\w-]+)?\.(?:so|pyd))", re.I)
TRY_STATEMENT = re.compile(rb"try:[^\n]*+(?=((?:\n[^\n]*+){1,12}))")
"""With the lines after it, which hold its alternatives: an `else` for an older Python, or a fallback in `except`."""
NESTED_IMPORT = re.compile(rb"\n[ \t]++(?:import|from(?= [\w.]+ import)) ([A-Za-z_][\w.]*)")
OPTIONAL_IMPORTS = (
    re.compile(rb"find_spec\(['\"]([A-Za-z_][\w.]*)['\"]"),
    re.compile(rb"import_module\(['\"]([A-Za-z_][\w.]*)['\"]"),
)
STARTUP_MODULES = frozenset({"sitecustomize", "usercustomize"})
TEST_FOLDERS = frozenset({"test", "tests"})
"""Python and some libraries install their tests under these names, but no running program imports them."""


@cache
def installation() -> tuple[Path, ...]:
    """The folders that hold this Python and its installed packages."""
    folders = [*map(sysconfig.get_path, ("stdlib", "platstdlib", "purelib", "platlib", "scripts"))]
    folders += [*site.getsitepackages(), site.getusersitepackages(), os.path.join(sys.prefix, "pyvenv.cfg")]
    return tuple({Path(os.path.realpath(folder)) for folder in folders})


def is_installed(path: Path) -> bool:
    return any(map(path.is_relative_to, installation()))


def module_name(path: Path, folder: Path) -> list[str]:
    """The parts of the name under which a file would be imported from `folder`. Empty if it would not be."""
    *packages, file = path.relative_to(folder).parts or [""]
    found = MODULE_FILE.fullmatch(file)
    names = [*packages, found[1]] if found else []
    return [name for name in names if name != "__init__"] if all(map(str.isidentifier, names)) else []


def imported_by(files: Iterable[Path], modules: Iterable[str], folders: Sequence[Path]) -> dict[str, list[Path]]:
    """These modules and all that they and the files import at any point, each with its source files in `folders`."""
    found: dict[str, list[Path]] = {}
    waiting = [*modules, *(name for file in files for name in _imports_in(file, folders))]
    while waiting:
        if (name := waiting.pop()) not in found:
            stems = (os.path.join(folder, *name.split(".")) for folder in folders)
            sources = (stem + ending for stem in stems for ending in ("/__init__.py", ".py"))
            found[name] = [Path(source) for source in sources if os.path.isfile(source)]
            waiting += (imported for file in found[name] for imported in _imports_in(file, folders))
    return found


def takes_the_place_of_another(names: Sequence[str], folder: Path) -> bool:
    """Whether a module in `folder` would be imported in place of an installed one, or of one that a library tries."""
    if names[0] in TEST_FOLDERS:
        return False
    others = [entry for entry in sys.path if isinstance(entry, str) and Path(os.path.realpath(entry)) != folder]
    for depth, name in enumerate(names, 1):
        spec = PathFinder.find_spec(name, others)
        if (spec and spec.origin) or (depth == 1 and name in sys.stdlib_module_names):
            # A folder without an `__init__` loses to a real package, wherever on the path that is.
            return depth == len(names) or any(folder.joinpath(*names[:depth]).glob("__init__.*"))
        if not spec:
            break
        others = list(spec.submodule_search_locations or ())
    else:
        return True
    return ".".join(names) in STARTUP_MODULES or ".".join(names) in _optional_modules()


@cache
def _optional_modules() -> frozenset[str]:
    """What installed libraries import if it is there, such as `brotli`. A file of that name would be run by them."""
    names: set[bytes] = set()
    for top in installation():
        for folder, below, files in os.walk(top):
            below[:] = set(below) - {*TEST_FOLDERS, "__pycache__", "site-packages"}
            for file in (file for file in files if file.endswith(".py")):
                with contextlib.suppress(OSError), open(os.path.join(folder, file), "rb", 0) as source:
                    data = source.read()
                    names.update(name for pattern in OPTIONAL_IMPORTS for name in pattern.findall(data))
                    names.update(NESTED_IMPORT.findall(b"".join(TRY_STATEMENT.findall(data))))
    return frozenset(each for name in names for each in _with_parents(name.decode()))


def _imports_in(file: Path, folders: Sequence[Path]) -> Iterator[str]:
    try:
        status = file.stat()
    except OSError:
        return
    packages = [file.parent.relative_to(folder).parts for folder in folders if file.is_relative_to(folder)]
    for level, name in _parse(file, status.st_mtime_ns, status.st_size):
        for package in packages if level else [()]:
            yield from _with_parents(".".join([*package[: len(package) - level + 1], name]))


@lru_cache(maxsize=4096)
def _parse(file: Path, modified: int, size: int) -> list[tuple[int, str]]:
    """Each import in a file: how many dots it starts with, and the name after them."""
    found: list[tuple[int, str]] = []
    with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            match node:
                case ast.Import():
                    found += [(0, alias.name) for alias in node.names]
                case ast.ImportFrom():
                    found += [(node.level, f"{node.module or ''}.{alias.name}".strip(".")) for alias in node.names]
                case ast.Call(
                    func=ast.Attribute(attr="import_module") | ast.Name(id="import_module" | "__import__"),
                    args=[ast.Constant(value=str(name)), *_],
                ):
                    found.append((len(name) - len(name.lstrip(".")), name.lstrip(".")))
    return found


def _with_parents(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:end]) for end in range(1, len(parts) + 1) if all(map(str.isidentifier, parts[:end]))]
