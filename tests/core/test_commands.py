import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callboard import Agent, AgentTeam, Policy, Refusal, Rule, ToolCall, ToolEffectDeclaration, tool
from callboard.guards.access import Access
from callboard.testing import ScriptedClient
from callboard.toolkit import build_tools
from tests.parts import need

[BASH] = build_tools(".", ["bash"])
ACCESS = Access((Policy(allow=[Rule(command="ok"), Rule(tool="bash", command="git status")]),), "bash")


def judge(command):
    return ACCESS.judge(BASH.definition, {"command": command})


@pytest.mark.parametrize(
    "command",
    ["ok && git status", "ok -q 2>&1 | ok 'a;b'", "ok\nok", "(ok || ok) >/dev/null; ! ok", 'ok é; ok "a b"'],
)
def test_a_compound_command_is_allowed_when_each_part_is(command):
    assert judge(command).answer == "allow"


@pytest.mark.parametrize(
    "command",
    [
        *("ok && rm x", "ok; git push", "ok $(rm x)", "ok `rm x`; ok", "ok > file", "ok <(rm x)", "A=b ok; ok"),
        *("ok; ok $HOME", "ok & ok", "ok() (rm x); ok", "ok <<END\nx\nEND", "ok |", "ok 2>&1 file; rm", "ok;\rrm"),
        *("ok | ok | ok\nrm x", "git\nstatus", "ok # '\nrm x # '", "ok >/dev/null2", ";", "ok >/dev/null\\\nx"),
    ],
)
def test_anything_else_asks(command):
    assert judge(command).answer == "ask"


PIECES = [
    "ok",
    "ok",
    "ok ",
    " ok",
    "bad",
    " ",
    ";",
    "&&",
    "|",
    "\n",
    "'",
    '"',
    "\\",
    "#",
    "(",
    ")",
    "2>&1",
    "!",
    "{",
    "$",
]


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(PIECES), min_size=2, max_size=9).map("".join))
def test_bash_starts_no_other_program_for_a_command_that_is_allowed(command):
    if judge(command).answer == "allow":
        script = f"PATH=/nowhere; ok() {{ :; }}; command_not_found_handle() {{ echo OTHER >&2; }}\n{command}"
        done = subprocess.run([need("bash", "apt-get install bash"), "-c", script], capture_output=True, text=True)
        assert "OTHER" not in done.stderr


@pytest.mark.parametrize(
    ("command", "prefixes"),
    [
        ("pytest -q tests/a.py | tail -5", ["pytest", "tail"]),
        ("git log -3; npm run build -- -w", ["git log", "npm run build"]),
        ("python -c pass && rm -r build", ["python -c pass", "rm -r build"]),
        ("echo $HOME", []),
    ],
)
def test_always_offers_a_rule_for_each_part(command, prefixes):
    assert judge(command).rules == tuple(Rule(tool="bash", command=prefix) for prefix in prefixes)


async def test_always_adds_a_rule_for_that_run_alone():
    @tool(effects=ToolEffectDeclaration("process", command="command"))
    def start(command: str) -> str:
        return "Ran."

    def team(*commands, **policy):
        model = ScriptedClient([ToolCall(name="start", arguments={"command": each}) for each in commands])
        return AgentTeam([Agent("dev", model, tools=[start])], journal="runs.db", policy=Policy(**policy))

    await (first := team("make test")).run("Go", id="r")
    await first.approve("r", "r1", always=True)
    [request] = (await team("make test -j2", "make deploy").resume("r", replace_policy=True)).waiting
    assert request.arguments == {"command": "make deploy"}
    assert (await team("make test").run("Go", id="other")).status == "waiting"

    await (strict := team("make test", ask=[Rule(command="make")])).run("Go", id="strict")
    with pytest.raises(Refusal, match="without `always`"):
        await strict.approve("strict", "r1", always=True)
