"""`callboard doctor`: what works on this machine, and the way out for what does not."""

import os
import platform
import shutil
import tempfile
from collections.abc import Iterator
from importlib import metadata
from typing import Literal, NamedTuple

from rich.text import Text

from callboard import AgentPool, CallboardError, ConfigurationError
from callboard.api import models
from callboard.errors import MissingExtra
from callboard.hosts.cli import terminal
from callboard.hosts.cli.lines import count
from callboard.hosts.cli.options import DEFAULT_JOURNAL
from callboard.toolkit import BoundedWorkspace, ShellExecutor

EXTRAS = {
    "files": ("Reading Office 97 files and HEIC photos", "xlrd"),
    "mcp": ("An MCP server", "mcp"),
    "acp": ("callboard acp", "agent-client-protocol"),
    "tui": ("callboard watch", "textual"),
    "server": ("The server", "ag-ui-protocol"),
    "otel": ("Tracing", "opentelemetry-api"),
    "postgres": ("A PostgreSQL journal", "psycopg"),
    "bedrock": ("A model on Bedrock", "boto3"),
    "vertex": ("A model on Vertex", "google-auth"),
    "azure": ("Signing in to Azure", "azure-identity"),
}
PROGRAMS = {"rg": "grep and find need it: install ripgrep.", "git": "The git tools need it: install git."}


class Check(NamedTuple):
    name: str
    status: Literal["ok", "missing", "broken"]
    """`missing`: something optional is not there. `broken`: a setting cannot work."""
    detail: str


async def show(model: str | None, base_url: str | None, journal: str | None, verify: bool, as_json: bool) -> int:
    checks = [
        Check("callboard", "ok", f"{metadata.version('callboard')} on Python {platform.python_version()}"),
        _model(model or os.environ.get("CALLBOARD_MODEL"), base_url),
        await _journal(journal or DEFAULT_JOURNAL, verify),
        await _sandbox(),
        *_installed(),
    ]
    if as_json:
        terminal.show_json([check._asdict() for check in checks])
    for name, status, detail in () if as_json else checks:
        colour = {"ok": "green", "missing": "yellow", "broken": "red"}[status]
        terminal.stdout.print(Text.assemble((f"{status:9}", colour), (f"{name:16}", "bold"), terminal.safe(detail)))
    return int(any(check.status == "broken" for check in checks))


def _model(model: str | None, base_url: str | None) -> Check:
    if not model:
        keys = ", ".join(models.keys_that_are_set()) or "none"
        return Check("model", "missing", f"Give --model provider:name or set CALLBOARD_MODEL. Keys set: {keys}.")
    try:
        return Check("model", "ok", f"{model} at {models.destination(model, base_url)}. It was not called.")
    except ConfigurationError as error:
        return Check("model", "broken", str(error))


async def _journal(journal: str, verify: bool) -> Check:
    try:
        pool = AgentPool(journal)
        if pool.store.paths and not os.path.exists(path := pool.store.paths[0]):
            folder = next(filter(os.path.exists, path.parents))
            if folder.is_dir() and os.access(folder, os.W_OK):
                return Check("journal", "ok", f"The first run will make {path}.")
            return Check("journal", "broken", f"{path} cannot be made in {folder}. Give --journal.")
        async with pool:
            runs, workers = await pool.summaries(), await pool.workers()
            if problems := await pool.verify() if verify else []:
                return Check("journal", "broken", "\n".join(problems))
    except CallboardError as error:
        return Check("journal", "broken", str(error))
    place, waiting = next(iter(pool.store.paths), "PostgreSQL"), sum(run.status == "waiting" for run in runs)
    found = f"{place}: {count(len(runs), 'run')}, {waiting} waiting, {count(len(workers), 'worker')}."
    return Check("journal", "ok", f"{found} {'Nothing is damaged.' if verify else '--verify reads all of it.'}")


async def _sandbox() -> Check:
    with tempfile.TemporaryDirectory() as folder:
        try:
            done = await ShellExecutor(BoundedWorkspace(folder)).run("true", timeout=10)
        except CallboardError as error:
            return Check("sandbox", "missing", str(error))
    if done.exit_code != 0:
        return Check("sandbox", "broken", f"A trial command failed: {done.stderr.strip() or 'it timed out'}")
    return Check("sandbox", "ok", "A command ran in bubblewrap.")


def _installed() -> Iterator[Check]:
    for program, advice in PROGRAMS.items():
        path = shutil.which(program)
        yield Check(program, "ok" if path else "missing", path or advice)
    for extra, (feature, package) in EXTRAS.items():
        try:
            yield Check(f"extra {extra}", "ok", f"{package} {metadata.version(package)}")
        except metadata.PackageNotFoundError:
            yield Check(f"extra {extra}", "missing", str(MissingExtra(feature, extra)))
