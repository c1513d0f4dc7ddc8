"""Files that the host would run, outside the sandbox and beside the keys. No agent changes one unasked.

Python's own tables say what this process has imported. Whatever else it was made from, such as an MCP file or a
server's script, is reported here by the code that loads it.
"""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path

from callboard.guards import imports

HOOKS = (".husky", ".githooks", ".pre-commit-config.yaml", "lefthook.yml", ".vscode/tasks.json", ".mcp.json")
"""What git or an editor runs by itself, without anyone typing its name."""
GUIDE = "AGENTS.md"
GIT_PATH_SETTING = re.compile(r'(?im)^\s*(?:hooksPath|path|fsmonitor)\s*=\s*"?([^"\n#;]+?)"?\s*$')
GIT_PROGRAM_SETTING = re.compile(
    r"(?i)\[\s*(?:filter|alias|include|pager|credential|diff|merge)|(?:hooksPath|fsmonitor|command|program|pager|editor)\s*="
)

_sources: set[Path] = set()
_skill_folders: set[Path] = set()
_script_folders: set[Path] = set()
_server_modules: set[str] = set()


def made_from(path: str | os.PathLike[str]) -> None:
    """Report a file that this process loads, or a folder whose Python files it loads."""
    _sources.update({Path(os.path.abspath(path)), Path(os.path.realpath(path))})


def instructs(folder: Path) -> None:
    """Report a folder of skills. Every later agent would obey what is written there."""
    _skill_folders.add(folder)


def starts(argv: Sequence[str], cwd: str | os.PathLike[str] | None) -> None:
    """Report a program that this process starts on the host: the program itself and the script that it is given."""
    folder = Path(os.path.realpath(cwd or "."))
    for before, word in zip(["", *argv], argv, strict=False):
        if before == "-m":
            _script_folders.add(folder)
            _server_modules.update({word, f"{word}.__main__", word.partition(".")[0]})
        elif os.path.isfile(file := folder / word) and (
            os.access(file, os.X_OK) or re.search(r"\.(py|[cm]?[jt]s|sh|rb|php|jar|ps1)$", word)
        ):
            made_from(file)
            if file.suffix == ".py":
                _script_folders.add(file.resolve().parent)


class HostCode:
    """What is known at one moment about the code in and under `root`. Make a new one for each decision."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def reason(self, path: Path) -> str:
        """Why the host would run what is at an absolute path, or "" if it would not."""
        if (path in _sources and not path.is_dir()) or (path.parent in _sources and path.suffix == ".py"):
            return "is a file that this run was made from"
        if path.name.lower() in (GUIDE.lower(), "skill.md") or any(map(path.is_relative_to, _skill_folders)):
            return "gives instructions to agents"
        if path == self._guide:
            return f"is where {GUIDE} leads"
        if imports.is_installed(path):
            return "belongs to the Python that runs this team"
        if "__pycache__" in path.parts:
            return "is bytecode, which Python runs in place of the source"
        if ".git" in map(str.lower, path.parts) or any(map(path.is_relative_to, self._hooks(path))):
            return "is run by git or by an editor"
        if path.parent in self._program_folders:
            return "is in a folder on the PATH"
        if path in self._loaded or (path in self._import_folders and not path.is_dir()):
            return "is code that this process has imported"
        for folder in filter(path.is_relative_to, self._import_folders):
            if re.match(r"[^/]*\.(dist|egg)-info/entry_points", path.relative_to(folder).as_posix(), re.I):
                return "tells this process which plugins to import"
            if names := imports.module_name(path, folder):
                if ".".join(names) in self._wanted or ".".join(names) in sys.modules:
                    return f"would be imported by this process as {'.'.join(names)}"
                if imports.takes_the_place_of_another(names, folder):
                    return f"could be imported by this process in place of the module {'.'.join(names)}"
        return ""

    def existing(self, on_disk: Callable[[Path], Path] = Path) -> set[Path]:
        """The files and folders under the root that have a `reason`, found without a walk of the whole tree.

        `on_disk` leads to the copy of a path that is to be looked at, for a task that has a worktree.
        """
        files = {*_sources, *self._loaded, *(file for files in self._wanted.values() for file in files)}
        nearby = {*self._import_folders, *_sources, *(file.parent for file in files)}
        for folder in (folder for folder in nearby if folder.is_relative_to(self._root)):
            with contextlib.suppress(OSError):
                copy, globs = on_disk(folder), ("*", "*/__init__.*", "*-info/entry_points*")
                files |= {folder / path.relative_to(copy) for glob in globs for path in copy.glob(glob)}
        found = {path for path in files if self._root in path.parents and path.name != ".git" and self.reason(path)}
        found |= {*(self._root / ".git/hooks").glob("*")} - {*(self._root / ".git/hooks").glob("*.sample")}
        with contextlib.suppress(OSError):
            if GIT_PROGRAM_SETTING.search((config := self._root / ".git/config").read_text("utf-8", "replace")):
                found.add(config)
        folders = {*imports.installation(), *self._program_folders, *self._hooks(self._root / "x")}
        folders |= {self._root / GUIDE, self._guide, *_skill_folders}
        return {path for path in found | folders if self._root in path.parents and os.path.lexists(on_disk(path))}

    @cached_property
    def _guide(self) -> Path:
        return Path(os.path.realpath(self._root / GUIDE))

    @cached_property
    def _import_folders(self) -> list[Path]:
        entries = (Path(os.path.realpath(entry)) for entry in sys.path if isinstance(entry, str))
        near = (folder for folder in {*entries, *_script_folders} if not imports.is_installed(folder))
        return [folder for folder in near if folder.is_relative_to(self._root) or self._root.is_relative_to(folder)]

    @cached_property
    def _program_folders(self) -> set[Path]:
        return {Path(os.path.realpath(folder)) for folder in os.get_exec_path() if os.path.isabs(folder)}

    @cached_property
    def _loaded(self) -> set[Path]:
        # Read from each module's own dictionary, since asking a lazy module for an attribute would load it.
        modules = (module for module in list(sys.modules.values()) if issubclass(type(module), type(sys)))
        names = (object.__getattribute__(module, "__dict__").get("__file__") for module in modules)
        return {file for name in names if isinstance(name, str) and (file := _own_file(name))}

    @cached_property
    def _wanted(self) -> dict[str, list[Path]]:
        folders = self._import_folders
        main = _own_file(getattr(sys.modules.get("__main__"), "__file__", None) or ".")
        files = {file for file in self._loaded if file == main or any(map(file.is_relative_to, folders))}
        files |= {file for source in _sources for file in (source.glob("*.py") if source.is_dir() else [source])}
        return imports.imported_by((file for file in files if file.suffix == ".py"), _server_modules, folders)

    def _hooks(self, path: Path) -> Iterator[Path]:
        for folder in path.parents:
            if folder.is_relative_to(self._root):
                yield from (folder / name for name in HOOKS)
            with contextlib.suppress(OSError):
                for setting in GIT_PATH_SETTING.findall((folder / ".git/config").read_text("utf-8", "replace")):
                    # A hook's path starts from the repository, and an included file's from the `.git` folder.
                    places = (Path(os.path.realpath(base / setting)) for base in (folder, folder / ".git"))
                    yield from (place for place in places if not folder.is_relative_to(place))


@lru_cache(maxsize=16384)
def _own_file(name: str) -> Path | None:
    """Where a module's file really is, unless it is part of the installation."""
    file = Path(os.path.realpath(name))
    return None if imports.is_installed(file) else file
