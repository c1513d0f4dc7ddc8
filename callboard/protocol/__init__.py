"""JSON-RPC 2.0 over a byte stream, one frame a line."""

from callboard.protocol.codec import FrameError, JsonRpcError, JsonRpcLineCodec
from callboard.protocol.endpoint import JsonRpcLineEndpoint, PeerClosed, PeerTimeout

__all__ = [
    "FrameError",
    "JsonRpcError",
    "JsonRpcLineCodec",
    "JsonRpcLineEndpoint",
    "PeerClosed",
    "PeerTimeout",
]
