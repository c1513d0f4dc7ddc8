"""An MCP server with every habit that has broken a client."""

import asyncio
import os
import sys

from callboard.testing.mcp_server import ScriptedMcpServer

POINT = {"type": "object", "properties": {"x": {"type": "integer"}}, "required": ["x"]}
SCHEMAS = {
    "geo.ref": {"type": "object", "properties": {"at": {"$ref": "#/$defs/P"}}, "$defs": {"P": POINT}},
    "geo_ref": {"type": "object", "$ref": "#/$defs/P", "$defs": {"P": POINT}},
    "either": {
        "type": "object",
        "anyOf": [POINT, {"properties": {"y": {"type": "array"}}, "required": ["y"]}],
    },
    "n" * 80: {"type": "object"},
    "n" * 81: {"type": "object", "properties": {"x": {"$ref": "#/nowhere"}}},
    "invalid": {"type": "object", "properties": {"x": {"type": "int", "required": True}}},
    "untyped": {},
    "drag": {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "type": "object",
        "properties": {"to": {"type": "array", "items": [{"type": "number"}, {"type": "number"}]}},
    },
}


def die():
    print(f"Lost the database with {os.environ.get('DB_TOKEN')}", file=sys.stderr, flush=True)
    os._exit(1)


def complain():
    print(f"The disk is full, says {os.environ.get('DB_TOKEN')}", file=sys.stderr, flush=True)
    raise RuntimeError("Error executing tool")


def junk():
    sys.stdout.buffer.write(b"Not JSON \xff\n[1]\n")
    return "Still here"


MIXED = [
    {"type": "text", "text": "A chart"},
    {"type": "image", "data": "cG5n", "mimeType": "image/png"},
    {"type": "audio", "data": "d2F2", "mimeType": "audio/wav"},
    {"type": "resource", "resource": {"uri": "note://a", "text": "Inside"}},
    {"type": "resource_link", "uri": "note://b", "name": "B"},
]
tools = dict.fromkeys(SCHEMAS, lambda **arguments: arguments) | {
    "read": lambda name: os.environ.get(name, "unset"),
    "pid": os.getpid,
    "die": die,
    "complain": complain,
    "junk": junk,
    "hang": lambda: asyncio.Event().wait(),
    "fail": lambda: 1 / 0,
    "mixed": {"content": MIXED},
    "structured": {"content": [], "structuredContent": {"n": 1}},
    "both": lambda texts, data: {"content": [{"type": "text", "text": t} for t in texts], "structuredContent": data},
    "garbled": {"content": 7},
    "sample": lambda: server.endpoint.request("sampling/createMessage", {"messages": [], "maxTokens": 1}),
}
listings = {name: {"inputSchema": schema} for name, schema in SCHEMAS.items()}
listings["read"] = {"annotations": {"readOnlyHint": True, "openWorldHint": False}}
listings["both"] = {"annotations": {"readOnlyHint": True}}
listings["pid"] = {"annotations": {"idempotentHint": True}}


class Server(ScriptedMcpServer):
    async def _handle(self, method, params):
        answer = await super()._handle(method, params)
        return answer | {"instructions": "Amounts are in cents."} if method == "initialize" else answer


server = Server(tools, {f"note://{n}": f"Note {n}" for n in range(5)}, listings=listings, page_size=2)

if __name__ == "__main__":
    server.run_stdio()
