"""Importing the team that a command names as `app:team`."""

import importlib
import importlib.util
import os
import re
import sys
import traceback
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from callboard import Agent, AgentTeam
from callboard.errors import ConfigurationError, describe
from callboard.text import nearest

SPEC = re.compile(r"([\w./\\-]+):(\w+)")


def load(spec: str) -> AgentTeam:
    """`module:name`, where the name is a team, an agent, or a function that returns one."""
    if not (found := SPEC.fullmatch(spec)):
        raise ConfigurationError(f"'{spec[:100]}' does not name a team. Write it as module:name, and quote the goal.")
    module_name = re.sub(r"[/\\]", ".", found[1].removesuffix(".py")).strip(".")
    try:
        module = _import(module_name)
        value = getattr(module, found[2], None)
        value = value() if callable(value) else value
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise ConfigurationError(
                f"There is no module '{module_name}' in {os.getcwd()} or on the Python path."
            ) from None
        ours = str(Path(__file__).parents[2])
        frames = [
            frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith((ours, "<"))
        ]
        place = (
            f" at {frames[-1].filename}:{frames[-1].lineno}" if frames and not isinstance(error, SyntaxError) else ""
        )
        raise ConfigurationError(f"Loading '{spec}' failed{place}: {describe(error)}") from None
    if isinstance(value, Agent):
        return AgentTeam([value])
    if not isinstance(value, AgentTeam):
        teams = [name for name, item in vars(module).items() if isinstance(item, AgentTeam | Agent)]
        raise ConfigurationError(f"'{spec}' is not a team or an agent. In that module: {nearest(found[2], teams)}.")
    return value


def _import(name: str) -> ModuleType:
    """The named module comes from the current folder first. What it imports comes from there last."""
    if (folder := os.getcwd()) not in sys.path:
        sys.path.append(folder)
    top = name.partition(".")[0]
    local = None if top in sys.modules else PathFinder.find_spec(top, [folder])
    if local and local.loader and local.origin:
        sys.modules[top] = importlib.util.module_from_spec(local)
        try:
            local.loader.exec_module(sys.modules[top])
        except BaseException:
            del sys.modules[top]
            raise
    return importlib.import_module(name)
