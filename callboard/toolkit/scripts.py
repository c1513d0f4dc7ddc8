"""Tools from Python files that the user names. They run in this process, with all its rights."""

import hashlib
import os
import sys
from pathlib import Path
from types import ModuleType

from callboard import log
from callboard.core.tools.contract import Tool, ToolRegistry
from callboard.errors import describe
from callboard.guards import host_code


def load_script_tools(*paths: str | os.PathLike[str]) -> list[Tool]:
    """The tools at the top level of each file, and of each folder's own `*.py` that do not start with `_`.

    A file that fails to load, has no tools or repeats a tool's name is skipped, with a warning in the log.
    """
    tools: list[Tool] = []
    for path in (Path(path).expanduser() for path in paths):
        host_code.made_from(path)
        for file in sorted(path.glob("[!_.]*.py")) if path.is_dir() else [path]:
            try:
                found = [tool for tool in _load(file) if tool not in tools]
                tools = list(ToolRegistry([*tools, *found]))
            except (Exception, SystemExit) as error:
                log.warn("tool_script_skipped", path=str(file), reason=describe(error))
    return tools


def _load(file: Path) -> list[Tool]:
    module = ModuleType(f"callboard_script_{hashlib.sha256(bytes(file.resolve())).hexdigest()[:12]}")
    module.__file__ = str(file)
    # Dataclasses and type hints look their module up by name.
    sys.modules[module.__name__] = module
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    if found := list({id(value): value for value in vars(module).values() if isinstance(value, Tool)}.values()):
        return found
    raise LookupError("it defines no tool. Decorate a function with @tool(effects=...)")
