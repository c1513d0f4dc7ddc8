"""The stand-in's HTTP server."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from callboard.adapters.providers import create_client
from callboard.messages.chat import ToolCall
from tests.standin import rules, streams
from tests.standin.script import Fail, Raw, Reply, Request

PROVIDERS = ("anthropic", "openai", "openai-chat", "ollama")
KEY = "sk-stand-in-0123456789"
_WIRES = {"/v1/chat/completions": "chat", "/v1/responses": "responses", "/v1/messages": "messages"}
_OVERFLOW = {
    "chat": Fail(400, "This model's maximum context length is 8192 tokens.", "context_length_exceeded"),
    "responses": Fail(400, "Your input exceeds the context window of this model.", "context_length_exceeded"),
    "messages": Fail(400, "prompt is too long: 9000 tokens > 8192 maximum"),
}


class StandIn:
    """`replies` is a list, or a function from a `Request` to a reply.

    A reply is a str, a ToolCall, a list of them, a Reply, a Fail or a Raw.
    `context` is in tokens of four bytes.
    """

    def __init__(self, replies=(), *, context=1_000_000):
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
        self.url = f"http://127.0.0.1:{self._http.server_port}"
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
        return create_client(f"{provider}:{model}", **{"base_url": f"{self.url}/v1", "api_key": KEY} | settings)

    def answer(self, request):
        self.requests.append(request)
        try:
            rules.read(request)
        except (rules.Invalid, LookupError, TypeError, ValueError) as error:
            self.refused.append(repr(error))
            return Fail(400, repr(error))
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
        if self.path not in _WIRES:
            return self.whole(404, "404 page not found", "text/plain")
        wire = _WIRES[self.path]
        reply = stand_in.answer(Request(wire, body, {k.lower(): v for k, v in self.headers.items()}))
        if isinstance(reply, Fail):
            error = {"type": reply.code or "error", "code": reply.code, "message": reply.message}
            return self.whole(reply.status, json.dumps({"type": "error", "error": error}), headers=reply.headers)
        if not isinstance(reply, Raw):
            return self.stream(getattr(streams, wire)(reply, body), reply.end)
        if isinstance(reply.content, str):
            return self.whole(200, reply.content, reply.content_type)
        return self.stream(reply.content, "done")

    def whole(self, status, text, content_type="application/json", headers=None):
        self.start(status, {"content-type": content_type, "content-length": len(text.encode())} | (headers or {}))
        self.wfile.write(text.encode())

    def stream(self, events, end):
        self.start(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for event in events:
            name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            self.chunk(f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n")
        while end == "hang" and not self.server.stand_in.closing.wait(0.02):
            self.chunk(": still here\n\n")
        if end in ("drop", "hang"):
            self.close_connection = True
        else:
            self.chunk("")

    def start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def chunk(self, text):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(text.encode()), text.encode()))
