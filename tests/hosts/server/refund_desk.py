"""The team of examples/refund_desk.py, with rules in the place of its model."""

import os
import runpy
from unittest.mock import patch

from callboard import Price, Usage
from callboard.testing import FunctionClient
from tests.commands import ROOT
from tests.scripts import call


def reply(messages):
    made = {each.id: each.name for message in messages for each in message.tool_calls}
    results = {made[each.call_id]: each.text for each in messages if each.role == "tool"}
    if "refund" in results:
        return "You are welcome." if messages[-1].role == "user" else f"Sorry about that. {results['refund']}"
    if "order_total" in results:
        return call("refund", order=results["ask_user"], amount=float(results["order_total"]))
    if "ask_user" in results:
        return call("order_total", order=results["ask_user"])
    if "handoff" in results:
        return call("ask_user", question="Which order was it? The number is on your receipt.")
    return "We ship within two working days." if "?" in messages[-1].text else call("handoff", to="billing")


def team():
    model = FunctionClient(reply, usage=Usage(input_tokens=1200, output_tokens=60), price=Price(input=3, output=15))
    with patch.dict(os.environ, CALLBOARD_MODEL="ollama:unused"):
        return runpy.run_path(str(ROOT / "examples" / "refund_desk.py"))["team"].replace(model=model)
