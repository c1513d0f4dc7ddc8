"""An ACP client that plays the editor, for testing an agent's side."""

import asyncio
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from callboard.protocol.codec import INVALID_PARAMS, JsonRpcError, not_served
from callboard.testing.peer import Connectable


class ScriptedAcpClient:
    """Entering it connects to `agent` and initializes.

    `permissions` answers the agent's requests in turn: the kind of option to choose, such as "allow_once",
    or "cancelled". Once they run out, the answer is "reject_once".
    """

    def __init__(self, agent: Connectable, permissions: Iterable[str] = ()) -> None:
        self.agent = agent
        self.updates: list[dict[str, Any]] = []
        self.permission_requests: list[dict[str, Any]] = []
        self.initialized: dict[str, Any] = {}
        """The agent's answer to `initialize`."""
        self._permissions = list(permissions)
        self._news = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._connection = self.agent.connect(self._handle)
        self.endpoint = await self._connection.__aenter__()
        try:
            greeting = {"protocolVersion": 1, "clientCapabilities": {}}
            self.initialized = await self.endpoint.request("initialize", greeting)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._connection.__aexit__(None, None, None)

    @property
    def text(self) -> str:
        """All that the agent has said."""
        said = (u["content"] for u in self.updates if u["sessionUpdate"] == "agent_message_chunk")
        return "".join(content.get("text", "") for content in said)

    async def new_session(self, cwd: str | Path = ".", mcp_servers: Iterable[Any] = ()) -> str:
        """Open a session, and return its id."""
        return str((await self.endpoint.request("session/new", _place(cwd, mcp_servers)))["sessionId"])

    async def load_session(self, session: str, cwd: str | Path = ".", mcp_servers: Iterable[Any] = ()) -> None:
        """Take up an earlier session."""
        await self.endpoint.request("session/load", {"sessionId": session, **_place(cwd, mcp_servers)})

    async def prompt(self, session: str, prompt: str | list[dict[str, Any]]) -> str:
        """Send text or content blocks, and return the turn's stop reason."""
        blocks = [{"type": "text", "text": prompt}] if isinstance(prompt, str) else prompt
        answer = await self.endpoint.request("session/prompt", {"sessionId": session, "prompt": blocks})
        return str(answer["stopReason"])

    async def cancel(self, session: str) -> None:
        """Cancel the turn in progress."""
        await self.endpoint.notify("session/cancel", {"sessionId": session})

    async def wait_for(self, kind: str) -> dict[str, Any]:
        """The first update of a kind, such as "tool_call", once it has come."""
        async with asyncio.timeout(self.endpoint.timeout):
            while not (found := [update for update in self.updates if update["sessionUpdate"] == kind]):
                self._news.clear()
                await self._news.wait()
        return found[0]

    def _handle(self, method: str, params: Any) -> Any:
        if method == "session/update":
            self.updates.append(params["update"])
            return self._news.set()
        if method != "session/request_permission":
            raise not_served(method)
        self.permission_requests.append(params)
        wanted = self._permissions.pop(0) if self._permissions else "reject_once"
        if wanted == "cancelled":
            return {"outcome": {"outcome": "cancelled"}}
        for option in params["options"]:
            if wanted in (option["kind"], option["optionId"]):
                return {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}
        raise JsonRpcError(INVALID_PARAMS, f"The script chooses '{wanted}', which was not offered.")


def _place(cwd: str | Path, mcp_servers: Iterable[Any]) -> dict[str, Any]:
    return {"cwd": str(Path(cwd).resolve()), "mcpServers": list(mcp_servers)}
