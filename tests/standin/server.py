"""The stand-in's HTTP server."""

import base64
import contextlib
import json
import re
import struct
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from callboard.adapters.providers import create_client
from callboard.messages.chat import ToolCall
from tests.standin import providers, rules, streams
from tests.standin.script import Fail, Raw, Reply, Request

PROVIDERS = ("anthropic", "openai", "openai-chat", "ollama")
"""One for each kind of client. They are served at /v1, and each of the others under its own name."""
OTHER_PROVIDERS = ("bedrock", "vertex", "azure", "gemini", "openrouter", "deepseek", "mistral", "groq")
EVERY_PROVIDER = PROVIDERS + OTHER_PROVIDERS
KEY = "sk-stand-in-0123456789"
_ROUTES = {
    r"(/(?P<provider>gemini|openrouter|deepseek|mistral|groq))?/v1/chat/completions": "chat",
    r"/openai/deployments/[^/]+/chat/completions": "chat",
    r"(/(?P<provider>azure)/openai)?/v1/responses": "responses",
    r"(/(?P<provider>bedrock))?/v1/messages": "messages",
    r"/(?P<provider>bedrock)/model/(?P<model>[^/]+)/invoke-with-response-stream": "messages",
    r"/(?P<provider>vertex)/v1/projects/[^/]+/locations/[^/]+/publishers/anthropic/models/(?P<model>.+)"
    r":streamRawPredict": "messages",
}
_OVERFLOW = {
    "chat": Fail(400, "This model's maximum context length is 8192 tokens.", "context_length_exceeded"),
    "responses": Fail(400, "Your input exceeds the context window of this model.", "context_length_exceeded"),
    "messages": Fail(400, "prompt is too long: 9000 tokens > 8192 maximum"),
}


class StandIn:
    """`replies` is a list, or a function from a `Request` to a reply.

    A reply is a str, a ToolCall, a list of them, a Reply, a Fail or a Raw.
    `context` is in tokens of four bytes. `tls` is an `SSLContext`, for HTTPS.
    """

    def __init__(self, replies=(), *, context=1_000_000, tls=None):
        self.tls = tls
        self.replies = replies if callable(replies) else list(replies)
        self.context = context
        self.requests: list[Request] = []
        self.refused: list[str] = []
        self.connections = 0
        self.loaded = []
        self.capabilities = ["completion", "tools", "vision"]
        self.closing = threading.Event()

    def __enter__(self):
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.stand_in = self
        if self.tls:
            self._http.socket = self.tls.wrap_socket(self._http.socket, server_side=True)
        self.url = f"http{'s' if self.tls else ''}://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, error_type, *_):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()
        assert error_type or not self.refused, f"The stand-in refused requests: {self.refused}"

    @property
    def env(self):
        """The variables that send every provider here."""
        urls = {"OPENAI_BASE_URL": f"{self.url}/v1", "ANTHROPIC_BASE_URL": self.url, "OLLAMA_HOST": self.url}
        return urls | {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}

    def client(self, provider, model="stand-in", **settings):
        """With a key and an address, so that no SDK looks for its own."""
        own = {"base_url": self.address(provider), "api_key": KEY, "region": "us-east-1", "project": "shop"}
        return create_client(f"{provider}:{model}", **own | settings)

    def address(self, provider):
        return f"{self.url}/v1" if provider in PROVIDERS else f"{self.url}/{provider}/v1"

    def answer(self, request):
        self.requests.append(request)
        try:
            rules.read(request)
            providers.check(request)
        except (rules.Invalid, LookupError, TypeError, ValueError) as error:
            self.refused.append(repr(error))
            return Fail(400, str(error))
        if sum(len(message.text) for message in request.messages) // 4 > self.context:
            return _OVERFLOW[request.wire]
        if callable(self.replies):
            reply = self.replies(request)
        else:
            reply = self.replies.pop(0) if self.replies else Fail(400, "The stand-in has no more replies.")
        if isinstance(reply, ToolCall | list):
            calls = reply if isinstance(reply, list) else [reply]
            ids = (f"wire_{len(self.requests)}_{place}" for place in range(len(calls)))
            return Reply(calls=[call.model_copy(update={"id": call.id or next(ids)}) for call in calls])
        return Reply(reply) if isinstance(reply, str) else reply


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        self.server.stand_in.connections += 1
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        stand_in = self.server.stand_in
        models = [{"name": f"{name}:latest", "context_length": stand_in.context} for name in stand_in.loaded]
        self.whole(200 if self.path == "/api/ps" else 404, json.dumps({"models": models}))

    def do_POST(self):
        stand_in = self.server.stand_in
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path == "/api/generate":
            stand_in.loaded.append(body["model"])
        if self.path in ("/api/show", "/api/generate"):
            return self.whole(200, json.dumps({"capabilities": stand_in.capabilities, "parameters": "top_p    0.5"}))
        path = urlsplit(self.path).path
        routes = ((found, wire) for route, wire in _ROUTES.items() if (found := re.fullmatch(route, path)))
        route, wire = next(routes, (None, None))
        if not route:
            return self.whole(404, "404 page not found", "text/plain")
        named, headers = route.groupdict(""), {name.lower(): value for name, value in self.headers.items()}
        model = unquote(named.get("model", "")) or body.get("model", "")
        request = Request(wire, body, headers, provider=named.get("provider", ""), model=model, path=self.path)
        reply = stand_in.answer(request)
        if isinstance(reply, Fail):
            error = {"type": reply.code or "error", "code": reply.code, "message": reply.message}
            return self.whole(reply.status, json.dumps({"type": "error", "error": error}), headers=reply.headers)
        if not isinstance(reply, Raw):
            return self.stream(getattr(streams, wire)(reply, request), reply.end)
        if isinstance(reply.content, str):
            return self.whole(200, reply.content, reply.content_type)
        return self.stream(reply.content, "done")

    def whole(self, status, text, content_type="application/json", headers=None):
        self.start(status, {"content-type": content_type, "content-length": len(text.encode())} | (headers or {}))
        self.wfile.write(text.encode())

    def stream(self, events, end):
        binary = self.path.endswith("/invoke-with-response-stream")
        kind = "application/vnd.amazon.eventstream" if binary else "text/event-stream"
        self.start(200, {"content-type": kind, "transfer-encoding": "chunked"})
        for event in events:
            self.chunk(_amazon_event(event) if binary else _server_sent_event(event))
        while end == "hang" and not self.server.stand_in.closing.wait(0.02):
            self.chunk(_amazon_event({"type": "ping"}) if binary else b': still here\n\ndata: {"type": "ping"}\n\n')
        if end in ("drop", "hang"):
            self.close_connection = True
        else:
            self.chunk(b"")

    def start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


def _server_sent_event(event):
    name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
    return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()


def _amazon_event(event):
    """A frame of Amazon's binary event stream: two lengths and their checksum, headers, payload and a checksum."""
    fields = {":message-type": "event", ":event-type": "chunk", ":content-type": "application/json"}
    headers = b"".join(
        struct.pack("B", len(name)) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))
