"""A strict stand-in for model providers: one loopback server, three wire formats.

    with StandIn([ToolCall(name="weather", arguments={"city": "Oslo"}), "Yes."]) as server:
        client = server.client("anthropic")     # or, for a subprocess, env=os.environ | server.env

It answers 400 to what the real ones refuse, and leaving the block fails the test if it had to.
"""

from tests.standin.script import Fail, Raw, Reply, Request
from tests.standin.server import EVERY_PROVIDER, PROVIDERS, StandIn

__all__ = ["EVERY_PROVIDER", "PROVIDERS", "Fail", "Raw", "Reply", "Request", "StandIn"]
