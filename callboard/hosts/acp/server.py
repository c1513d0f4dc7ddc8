"""The methods that an editor calls."""

import os
import secrets
import stat
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, cast

import acp
from acp import RequestError, schema
from acp.core import DEFAULT_STDIO_BUFFER_LIMIT_BYTES

from callboard import AgentPool, AgentTeam, Budget, CallboardError, ConfigurationError, RunNotFound
from callboard.hosts.acp.session import MODES, Session
from callboard.hosts.acp.updates import prompt_text
from callboard.hosts.cli import signals, teams
from callboard.hosts.cli.launch import Launch, Mode
from callboard.hosts.cli.logs import logged
from callboard.hosts.cli.options import DEFAULT_JOURNAL
from callboard.protocol.codec import INTERNAL_ERROR, INVALID_PARAMS, NOT_FOUND


async def serve(launch: Launch, journal: str | None, budget: Budget | None) -> None:
    """Until the editor closes stdin."""
    if sys.platform != "win32":
        pipes = (stat.S_IFIFO, stat.S_IFSOCK)
        if not all(os.isatty(fd) or stat.S_IFMT(os.fstat(fd).st_mode) in pipes for fd in (0, 1)):
            raise ConfigurationError("`callboard acp` talks over pipes, not files. Have your editor start it.")
        sys.stdout = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
    reader, writer = await acp.stdio_streams(limit=DEFAULT_STDIO_BUFFER_LIMIT_BYTES)
    if sys.platform != "win32":
        sys.stdout = sys.stderr  # What a tool or its child prints must not land among the frames.
    server = Server(launch, journal, budget)
    try:
        with signals.interruptible():
            await acp.run_agent(cast(acp.Agent, server), writer, reader)
    finally:
        for session in server.sessions.values():
            await session.close()


class Server:
    _editor: acp.Client

    def __init__(self, launch: Launch, journal: str | None, budget: Budget | None) -> None:
        scripts = launch.scripts and [os.path.abspath(path) for path in launch.scripts]
        self._launch = replace(launch, mcp=launch.mcp and os.path.abspath(launch.mcp), scripts=scripts)
        self._journal = journal if not journal or "://" in journal else os.path.abspath(os.path.expanduser(journal))
        self._budget = budget
        self.sessions: dict[str, Session] = {}
        if launch.spec:
            teams.make(launch, journal)  # A team that cannot be loaded is reported at once.

    def on_connect(self, conn: acp.Client) -> None:
        self._editor = conn

    async def initialize(self, protocol_version: int, **_: Any) -> schema.InitializeResponse:
        capabilities = {
            "loadSession": True,
            "promptCapabilities": {"embeddedContext": True},
            "mcpCapabilities": {"http": True, "sse": True},
            "sessionCapabilities": {"list": {}, "close": {}},
        }
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_capabilities=schema.AgentCapabilities.model_validate(capabilities),
            agent_info=schema.Implementation(
                name="callboard", title="Callboard", version=metadata.version("callboard")
            ),
            auth_methods=[],
        )

    async def new_session(self, cwd: str, mcp_servers: Any = None, **_: Any) -> schema.NewSessionResponse:
        with _explained():
            session = self._open(f"acp-{secrets.token_hex(6)}", cwd, mcp_servers)
        self.sessions[session.id] = session
        return schema.NewSessionResponse(session_id=session.id, modes=session.modes())

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Any = None, **_: Any
    ) -> schema.LoadSessionResponse:
        with _explained():
            session, earlier = self._open(session_id, cwd, mcp_servers), self.sessions.get(session_id)
            if earlier:
                await earlier.close()
            try:
                await session.load()
            except RunNotFound:
                if not earlier:  # The journal first hears of a session at its first prompt.
                    raise
        self.sessions[session_id] = session
        return schema.LoadSessionResponse(modes=session.modes())

    async def list_sessions(self, cwd: str | None = None, **_: Any) -> schema.ListSessionsResponse:
        with _explained():
            journal = self._journal or str(Path(cwd or ".", DEFAULT_JOURNAL))
            if self._launch.spec:
                runs = await teams.make(self._launch, self._journal).summaries()
            else:
                runs = await AgentPool(journal).summaries() if "://" in journal or os.path.exists(journal) else []
        sessions = [
            schema.SessionInfo(
                session_id=run.id,
                cwd=folder,
                title=run.title,
                updated_at=datetime.fromtimestamp(run.changed, UTC).isoformat(),
            )
            for run in runs
            if isinstance(folder := run.metadata.get("cwd"), str) and Path(cwd or folder) == Path(folder)
        ]
        return schema.ListSessionsResponse(sessions=sessions)

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> None:
        if mode_id not in MODES:
            raise RequestError(INVALID_PARAMS, f"There is no mode '{mode_id}'. Choose from: {', '.join(MODES)}.")
        self._session(session_id).mode = cast(Any, mode_id)

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        with _explained():
            return await self._session(session_id).prompt(prompt_text(prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session := self.sessions.get(session_id):
            session.cancel()

    async def close_session(self, session_id: str, **_: Any) -> None:
        await self._session(session_id).end()
        self.sessions.pop(session_id, None)

    def _session(self, session_id: str) -> Session:
        if session_id not in self.sessions:
            raise RequestError(NOT_FOUND, f"Session '{session_id}' is not open. Load it, or start a new one.")
        return self.sessions[session_id]

    def _open(self, session_id: str, cwd: str, servers: Any) -> Session:
        if not (folder := Path(cwd)).is_absolute() or not folder.is_dir():
            raise ConfigurationError(f"A session's cwd is the absolute path of a folder; got '{cwd}'.")
        return Session(session_id, self._editor, folder, partial(self._team, folder), servers or (), self._budget)

    def _team(self, folder: Path, mode: Mode | None) -> AgentTeam:
        """The ready-made team works in the session's folder, and keeps its journal there."""
        launch = replace(self._launch, mode=mode or self._launch.mode)
        if launch.spec:
            return logged(teams.make(launch, self._journal))
        with chdir(folder):
            return logged(teams.make(replace(launch, folder=os.getcwd()), self._journal))


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except CallboardError as error:
        misuse = INVALID_PARAMS if isinstance(error, ConfigurationError) else INTERNAL_ERROR
        raise RequestError(NOT_FOUND if isinstance(error, RunNotFound) else misuse, str(error)) from None
