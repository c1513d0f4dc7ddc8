"""The demo's team, at work in the current folder."""

import asyncio
from collections.abc import Callable

from callboard import Agent, AgentTeam, Policy, Rule
from callboard.hosts.cli.demo import rules
from callboard.testing.models import FunctionClient
from callboard.toolkit import BoundedWorkspace, build_tools

GOAL = "Check the PDFs in invoices/ against ledger.xlsx, and write the mismatches to report.md."
PACE = 0.15
"""Seconds that the rules take for a turn, so that a person can follow."""


def with_rules() -> AgentTeam:
    return _team(_paced)


def with_model() -> AgentTeam:
    return _team(lambda rule: None)


def _team(model: Callable[[Callable[[rules.Messages], rules.Reply]], FunctionClient | None]) -> AgentTeam:
    workspace = BoundedWorkspace(".")
    roles = [
        ("reader", rules.reader, "Reads PDF invoices and lists each one's number and total.", ["ls", "read"]),
        ("bookkeeper", rules.bookkeeper, "Reads the ledger and lists its invoice numbers and amounts.", ["read"]),
        ("auditor", rules.auditor, "Compares lists of invoices and writes the mismatches to a file.", ["write"]),
    ]
    teammates = [
        Agent(name, model(rule), instructions=job, tools=build_tools(workspace, tools), teamwork=[])
        for name, rule, job, tools in roles
    ]
    lead = Agent("lead", model(rules.lead), instructions="You cannot open files; your team can.", teamwork=["tasks"])
    # The folder may be someone's own, so a model writes nothing there unasked but the report.
    policy = Policy(mode="ask", allow=[Rule(tool="write", path="report.md")])
    return AgentTeam([lead, *teammates], name="demo", work_dir=".", policy=policy)


def _paced(rule: Callable[[rules.Messages], rules.Reply]) -> FunctionClient:
    async def answer(messages: rules.Messages) -> rules.Reply:
        await asyncio.sleep(PACE)
        return rule(messages)

    client = FunctionClient(answer)
    client.name = "rules"
    return client
