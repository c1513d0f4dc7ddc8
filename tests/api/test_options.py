"""An option of the wrong type is refused where it is given, by an error that names it."""

import inspect
from functools import partial

import anyio
import pytest

from callboard import Agent, AgentPool, AgentTeam, Budget, McpServer, Policy, RateLimit, Retry, Rule, tool
from callboard.api.inputs import RunOptions
from callboard.errors import ConfigurationError
from callboard.toolkit import BoundedWorkspace, ShellExecutor, WebFetchExecutor, build_tools
from tests.scripts import steps

TAKE_ANYTHING = {"deps", "ocr"}


def team(**options):
    return AgentTeam(**{"agents": [Agent("a")], "model": steps("Done."), "journal": ":memory:"} | options)


def team_of_agent(**options):
    return team(agents=[Agent(**{"name": "a"} | options)])


async def serve(**options):
    (stop := anyio.Event()).set()
    await team().serve(**{"stop": stop} | options)


def options_of(function):
    return [name for name in inspect.signature(function).parameters if name not in ("self", "function")]


TAKERS = {
    "team": (team, options_of(AgentTeam)),
    "agent": (team_of_agent, options_of(Agent.__init__)),
    "pool": (partial(AgentPool, journal=":memory:"), options_of(AgentPool)),
    "run": (lambda **options: team().run("Go", **options), RunOptions.__annotations__),
    "worker": (serve, options_of(AgentTeam.serve)),
    "listing": (lambda **options: team().runs(**options), options_of(AgentTeam.runs)),
    "prune": (lambda **options: team().prune(**options), options_of(AgentTeam.prune)),
    "forget": (lambda **options: team().forget(**options), options_of(AgentTeam.forget)),
    "wait": (lambda **options: team().wait("r", **options), ["timeout"]),
    "policy": (Policy, options_of(Policy)),
    "rule": (partial(Rule, tool="a"), options_of(Rule)),
    **{kind.__name__: (kind, kind.model_fields) for kind in (Budget, RateLimit, Retry)},
}
OF_TOOLS = {
    "tool": (lambda **options: tool(**{"effects": "read", "name": "a"} | options)(lambda: ""), options_of(tool)),
    "workspace": (BoundedWorkspace, options_of(BoundedWorkspace)),
    "toolkit": (partial(build_tools, workspace="."), options_of(build_tools)),
    "shell": (lambda **given: ShellExecutor(**{"workspace": BoundedWorkspace()} | given), options_of(ShellExecutor)),
    "web": (WebFetchExecutor, options_of(WebFetchExecutor)),
    "server": (partial(McpServer, name="a", command="a"), options_of(McpServer)),
}


@pytest.mark.parametrize(
    ("taker", "wrong"), [*((name, object()) for name in TAKERS | OF_TOOLS), *((name, [object()]) for name in TAKERS)]
)
async def test_every_option_refuses_a_value_of_no_use(taker, wrong):
    take, names = (TAKERS | OF_TOOLS)[taker]
    missed = {}
    for name in set(names) - TAKE_ANYTHING:
        try:
            if inspect.isawaitable(made := take(**{name: wrong})):
                await made
            missed[name] = "accepted"
        except ConfigurationError:
            pass
        except Exception as error:
            missed[name] = repr(error)
    assert missed == {}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"retry": 3}, "A team's retry is a Retry object; got int."),
        ({"rate_limit": 3}, "A team's rate_limit is a RateLimit object; got int."),
        ({"lease": "x"}, "A team's lease is a number of seconds; got str."),
        ({"pool_mail": "no"}, "A team's pool_mail is True or False; got str."),
        ({"policy": Policy}, "A team's policy is a Policy object; got the class Policy."),
    ],
)
def test_the_error_says_what_the_option_takes(options, message):
    for make in (team, team().replace):
        with pytest.raises(ConfigurationError) as refusal:
            make(**options)
        assert str(refusal.value) == message
