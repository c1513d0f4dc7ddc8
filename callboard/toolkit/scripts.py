"""Tools from Python files that the user names. They run in this process, with all its rights."""

import builtins
import hashlib
import os
import sys
import threading
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from callboard import log
from callboard.core.tools.contract import Tool, ToolRegistry
from callboard.errors import describe
from callboard.guards import host_code


def load_script_tools(*paths: str | os.PathLike[str]) -> list[Tool]:
    """The tools at the top level of each file, and of each folder's own `*.py` that do not start with `_`.

    A script can import the files beside it that do start with `_`.
    A file that fails to load, has no tools or repeats a tool's name is skipped, with a warning in the log.
    """
    tools: list[Tool] = []
    folders: dict[Path, _Folder] = {}
    for path in (Path(path).expanduser() for path in paths):
        host_code.made_from(path)
        for file in sorted(path.glob("[!_.]*.py")) if path.is_dir() else [path]:
            try:
                if (home := file.resolve().parent) not in folders:
                    folders[home] = _Folder(home)
                found = [tool for tool in _tools_of(folders[home].run(file)) if tool not in tools]
                tools = list(ToolRegistry([*tools, *found]))
            except (Exception, SystemExit) as error:
                log.warn("tool_script_skipped", path=str(file), reason=describe(error))
    return tools


class _Folder:
    """Runs scripts, and answers their imports of the helpers beside them.

    The folder stays off `sys.path`: there its files could take the place of any module, and two folders could not
    each have a `_helpers.py`.
    """

    def __init__(self, path: Path) -> None:
        self._files = {file.stem: file for file in path.glob("_[!_]*.py")}
        self._helpers: dict[str, ModuleType] = {}
        self._importing = threading.RLock()
        for file in self._files.values():
            host_code.made_from(file)

    def run(self, file: Path) -> ModuleType:
        module = ModuleType(f"callboard_script_{hashlib.sha256(bytes(file.resolve())).hexdigest()[:12]}")
        vars(module).update(__file__=str(file), __builtins__=vars(builtins) | {"__import__": self._import})
        # Dataclasses and type hints look their module up by name.
        sys.modules[module.__name__] = self._helpers[file.stem] = module
        try:
            exec(compile(file.read_bytes(), file, "exec"), vars(module))
        except BaseException:
            del self._helpers[file.stem]
            raise
        return module

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        if level <= 1 and name in self._files:
            with self._importing:  # Tools on several threads may import it at once.
                return self._helpers.get(name) or self.run(self._files[name])
        if level == 1 and not name and self._files.keys() >= set(fromlist):
            return SimpleNamespace(**{each: self._import(each) for each in fromlist})
        return builtins.__import__(name, globals, locals, fromlist, level)


def _tools_of(module: ModuleType) -> list[Tool]:
    if found := list({id(value): value for value in vars(module).values() if isinstance(value, Tool)}.values()):
        return found
    raise LookupError("it defines no tool. Decorate a function with @tool(effects=...)")
