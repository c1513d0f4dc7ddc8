"""Make screenshot.png from a real run: real tools, files and policy, with scripted models at made-up prices.

uv run --with resvg-py python docs/screenshot.py [FILE COLUMNS LINES]
"""

import asyncio
import sys
import tempfile
from pathlib import Path

from callboard import Agent, AgentTeam, Budget, ChatMessage, LlmClient, Policy, Price, Rule, ToolCall, Usage
from callboard.hosts.tui.app import WatchApp
from callboard.toolkit import BoundedWorkspace, build_tools

PICTURE = Path(__file__).with_suffix(".png")
FILES = {
    "billing.py": "from decimal import Decimal\n\n\ndef total(prices, tax):\n"
    "    lines = [round(price * (1 + tax), 2) for price in prices]\n    return sum(lines)\n",
    "check.py": "from decimal import Decimal as D\nfrom billing import total\n\n"
    'assert total([D("0.35")] * 3, D("0.19")) == D("1.25")\nprint("totals agree")\n',
    "CHANGELOG.md": "# Changes\n",
}
OLD = "    lines = [round(price * (1 + tax), 2) for price in prices]\n    return sum(lines)"
NEW = '    gross = sum(prices) * (1 + tax)\n    return gross.quantize(Decimal("0.01"))'


class Scripted(LlmClient):
    price, max_tokens = Price(input=3, output=15), 1000

    def __init__(self, *turns):
        self.turns = turns

    async def chat(self, messages, tools):
        return await self.stream(messages, tools, lambda *_: None)

    async def stream(self, messages, tools, on_delta, max_tokens=None):
        text, *calls = self.turns[sum(message.role == "assistant" for message in messages)]
        await asyncio.sleep(0.3)
        for word in text.split():
            on_delta("text", word + " ")
            await asyncio.sleep(0.1)
        size = len(repr([[message.text for message in messages], tools]))
        return ChatMessage.assistant(text, calls), Usage(input_tokens=size // 4, output_tokens=len(text) // 4 + 30)


def call(tool, **arguments):
    return ToolCall(name=tool, arguments=arguments)


def task(id, assignee, title, *after):
    return call("task_create", id=id, assignee=assignee, title=title, depends_on=after)


def make_team(folder):
    for name, text in FILES.items():
        Path(folder, name).write_text(text)
    tools = build_tools(BoundedWorkspace(folder), ["read", "grep", "edit", "bash"])

    def agent(name, *turns, helpers=()):
        return Agent(name, Scripted(*turns), tools=[*tools, *helpers])

    plan = [
        task("cause", "analyst", "Find where the cent goes missing"),
        task("repro", "tester", "Reproduce the wrong total"),
        task("fix", "builder", "Round once, on the invoice total", "cause", "repro"),
        task("notes", "writer", "Add the fix to the changelog and commit it", "cause"),
        task("review", "reviewer", "Review the change", "fix", "notes"),
    ]
    scout = agent("scout", ["", call("grep", pattern="round")], ["One place rounds: billing.py, line 5."])
    agents = [
        agent("lead", ["I will split this up.", *plan, call("task_wait")]),
        agent(
            "analyst",
            ["", call("scout", task="List every place that rounds money")],
            ["Each line is rounded before the sum, so the errors add up."],
            helpers=[scout],
        ),
        agent("tester", ["", call("bash", command="python3 check.py")], ["Three items at 0.35 give 1.26, not 1.25."]),
        agent(
            "builder",
            ["", call("read", path="billing.py")],
            [
                "Tax belongs on the sum, with one rounding at the end.",
                call("edit", path="billing.py", old=OLD, new=NEW),
            ],
            ["", call("bash", command="python3 check.py")],
            ["The check passes now. The total is rounded once, so an invoice and its ledger entry agree. " * 3],
        ),
        agent(
            "writer",
            ["", call("edit", path="CHANGELOG.md", old="# Changes", new="# Changes\n- Totals are rounded once.")],
            ["", call("bash", command="git commit -am 'Round invoice totals once'")],
        ),
        agent("reviewer"),
    ]
    policy = Policy(allow=[Rule(tool="bash", command="python3 check.py")])
    return AgentTeam(agents, name="billing", policy=policy, budget=Budget(usd=0.25))


def save(app, path):
    import resvg_py

    svg = app.export_screenshot(title="callboard watch").replace("Fira Code", "DejaVu Sans Mono")
    Path(path).write_bytes(bytes(resvg_py.svg_to_bytes(svg_string=svg, sans_serif_family="DejaVu Sans")))


async def main(path=PICTURE, columns=124, lines=42):
    with tempfile.TemporaryDirectory() as folder:
        async with make_team(folder) as team:
            run = await team.start("Some invoices are off by a cent. Find out why, and fix it.", id="off-by-a-cent")
            app = WatchApp(team, run)
            async with app.run_test(size=(int(columns), int(lines))) as pilot, asyncio.timeout(120):
                while "scout" not in [node.name for node in app.scene.tree()]:
                    await pilot.pause(0.1)
                await pilot.press(*["down"] * 4)
                while not ((said := app.scene.streams.get("fix")) and "rounded once, so" in said.text):
                    await asyncio.sleep(0.02)
                await asyncio.sleep(0.15)
                save(app, path)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
