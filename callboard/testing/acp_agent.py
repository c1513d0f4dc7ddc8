"""An ACP agent that answers from a script, for testing an editor's side."""

import asyncio
import inspect
from collections.abc import Iterable
from typing import Any

from callboard.messages.chat import ToolCall
from callboard.protocol.codec import INVALID_PARAMS, INVALID_REQUEST, JsonRpcError, not_served
from callboard.testing.peer import Peer

_OPTIONS = [
    {"optionId": "allow", "name": "Allow", "kind": "allow_once"},
    {"optionId": "reject", "name": "Reject", "kind": "reject_once"},
]


class ScriptedAcpAgent(Peer):
    """Each prompt plays the next of `turns`: one step, or a list of them.

    Text is streamed, a `ToolCall` asks for permission, a dict is sent as an update, and a function is called
    and awaited, which can hold a turn open until it is cancelled.
    """

    def __init__(self, turns: Iterable[Any] = ()) -> None:
        super().__init__()
        self._turns = list(turns)
        self._sessions: dict[str, list[dict[str, Any]]] = {}
        self._playing: dict[str, asyncio.Task[str]] = {}
        self._initialized = False

    async def _handle(self, method: str, params: Any) -> Any:
        if method == "initialize":
            self._initialized = True
            return {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}, "authMethods": []}
        if not self._initialized:
            raise JsonRpcError(INVALID_REQUEST, f"'{method}' came before initialize.")
        if method == "session/new":
            session = f"session-{len(self._sessions) + 1}"
            self._sessions[session] = []
            return {"sessionId": session}
        if method not in ("session/load", "session/prompt", "session/cancel"):
            raise not_served(method)
        if (session := params.get("sessionId")) not in self._sessions:
            raise JsonRpcError(INVALID_PARAMS, f"Unknown session '{session}'.")
        if method == "session/prompt":
            return {"stopReason": await self._prompt(session, params["prompt"])}
        if method == "session/load":
            for update in self._sessions[session]:
                await self.endpoint.notify("session/update", {"sessionId": session, "update": update})
        elif session in self._playing:
            self._playing[session].cancel()
        return {}

    async def _prompt(self, session: str, blocks: list[Any]) -> str:
        if not self._turns:
            raise JsonRpcError(INVALID_REQUEST, "The script has no more turns.")
        self._sessions[session] += [{"sessionUpdate": "user_message_chunk", "content": b} for b in blocks]
        turn = self._playing[session] = asyncio.create_task(self._play(session, self._turns.pop(0)))
        try:
            await asyncio.wait([turn])
        finally:
            self._playing.pop(session, None)
            turn.cancel()
        return "cancelled" if turn.cancelled() else turn.result()

    async def _play(self, session: str, turn: Any) -> str:
        for step in turn if isinstance(turn, list) else [turn]:
            if isinstance(step, str):
                content = {"type": "text", "text": step}
                await self._update(session, {"sessionUpdate": "agent_message_chunk", "content": content})
            elif isinstance(step, dict):
                await self._update(session, step)
            elif isinstance(step, ToolCall):
                if not await self._call(session, step):
                    return "cancelled"
            elif inspect.isawaitable(waiting := step()):
                await waiting
        return "end_turn"

    async def _call(self, session: str, call: ToolCall) -> bool:
        """False if the client cancelled instead of choosing."""
        named = {"toolCallId": call.id or f"call-{len(self._sessions[session])}"}
        shown = named | {"title": call.name, "rawInput": call.arguments, "status": "pending"}
        await self._update(session, {"sessionUpdate": "tool_call", **shown})
        asked = {"sessionId": session, "toolCall": shown, "options": _OPTIONS}
        outcome = (await self.endpoint.request("session/request_permission", asked))["outcome"]
        status = "completed" if outcome.get("optionId") == "allow" else "failed"
        await self._update(session, {"sessionUpdate": "tool_call_update", **named, "status": status})
        return bool(outcome["outcome"] == "selected")

    async def _update(self, session: str, update: dict[str, Any]) -> None:
        self._sessions[session].append(update)
        await self.endpoint.notify("session/update", {"sessionId": session, "update": update})
