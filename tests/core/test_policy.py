from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callboard import ConfigurationError, Policy, Rule, ToolDefinition, ToolEffectDeclaration
from callboard.core.tools.policy import Access, judge
from callboard.messages.effects import OPERATIONS

WORK, SOURCE = Path("/nowhere/work").resolve(), Path("/nowhere/source").resolve()
ORDER = ["allow", "ask", "deny"]


def verdict(policy, operations, reversible=False, **arguments):
    effects = ToolEffectDeclaration(operations, reversible, paths="path", urls="url", command="command")
    return judge(Access(policy, "t", WORK, WORK, SOURCE), ToolDefinition(name="t", effects=effects), arguments).answer


@pytest.mark.parametrize(
    ("mode", "row"),
    [("ask", "allow ask ask ask ask ask"), ("assisted", "allow allow ask ask ask ask"), ("full", "allow " * 6)],
)
def test_the_table_of_modes(mode, row):
    kinds = [
        ("read", False),
        ("write", True),
        ("write", False),
        ("process", True),
        ("external", True),
        ("network", False),
    ]
    assert [verdict(Policy(mode), *kind) for kind in kinds] == row.split()


@pytest.mark.parametrize(
    ("operation", "path", "confined", "free"),
    [
        ("read", "../source/x", "allow", "allow"),
        ("write", "../source/x", "deny", "ask"),
        ("read", "../work2/x", "deny", "allow"),
        ("write", "a/../b", "allow", "allow"),
        ("read", "~/.ssh/id", "deny", "allow"),
        ("read", ["fine", "/etc/passwd"], "deny", "allow"),
        ("read", "a\0b", "deny", "deny"),
        ("read", {"odd": 1}, "deny", "deny"),
    ],
)
def test_the_workspace(operation, path, confined, free):
    assert verdict(Policy(), operation, True, path=path) == confined
    assert verdict(Policy(workspace_only=False), operation, True, path=path) == free


@pytest.mark.parametrize(
    ("command", "allowed"),
    [
        ("git status", True),
        ("git  'status' -s \"a;b\" 'c|d'", True),
        (["git", "status", "a;b"], True),
        *[
            (f"git status{tail}", False)
            for tail in ("x", "; rm x", " && x", " | x", " > x", " $(x)", " `x`", "\nx", " &")
        ],
        *[(command, False) for command in ('git status "$(x)"', 'git status "\'"; x "\'"', "git status \\'; x \\'")],
        *[
            (command, False)
            for command in ("git", "X=1 git status", "./git status", "git status '", "git status # '\nx\n'")
        ],
    ],
)
def test_an_allowed_command_is_an_argv_prefix_and_never_compound(command, allowed):
    policy = Policy(allow=[Rule(tool="t", command="git status")])
    assert verdict(policy, "process", command=command) == ("allow" if allowed else "ask")


@pytest.mark.parametrize(
    "command", ["git push", "true; /usr/bin/git -C x push", "X=1 g'i't push", "echo $(git push)", "sh -c 'git push'"]
)
def test_a_denied_command_is_found_anywhere(command):
    policy = Policy("full", deny=[Rule(command="git push")])
    assert verdict(policy, "process", command=command) == "deny"
    assert verdict(policy, "process", command="git log; echo push") == "allow"


@pytest.mark.parametrize(
    ("pattern", "hits", "misses"),
    [
        ("*.pem", ["a.pem", "x/y/A.PEM"], ["a.pem.txt"]),
        ("secrets/**", ["secrets", "secrets/a/b", "./x/../secrets/a"], ["secrets2/a"]),
        ("**/keys/*", ["keys/a", "x/keys/a"], ["monkeys/a"]),
        ("work", ["x/work/a"], ["a"]),
        (str(WORK / "a"), ["a/b"], ["b/a"]),
    ],
)
def test_a_denied_path(pattern, hits, misses):
    policy = Policy(deny=[Rule(path=pattern)])
    assert [verdict(policy, "read", path=path) for path in hits + misses] == ["deny"] * len(hits) + ["allow"] * len(
        misses
    )


@pytest.mark.parametrize(
    ("url", "answer"),
    [
        ("https://OK.example.:8443/x", "allow"),
        ("https://ok.example@other.example/", "ask"),
        ("https://ok.example.other.example/", "ask"),
        ("https://other.example\\@ok.example/", "deny"),
        ("file:///etc/passwd", "deny"),
    ],
)
def test_hosts(url, answer):
    assert verdict(Policy(allow=[Rule(host="ok.example")]), "network", url=url) == answer


operations = st.sets(st.sampled_from(OPERATIONS), min_size=1)
policies = st.builds(
    Policy, st.sampled_from(["ask", "assisted", "full"]), st.sampled_from([None, *ORDER]), st.booleans()
)


@given(policies, operations, st.booleans())
def test_the_strictest_operation_wins(policy, chosen, reversible):
    each = [verdict(policy, operation, reversible) for operation in chosen]
    assert verdict(policy, chosen, reversible) == max(each, key=ORDER.index)


@given(policies, operations, st.text(max_size=30), st.text(max_size=30))
def test_an_allow_rule_lifts_only_an_ask_and_a_deny_rule_beats_it(policy, chosen, path, command):
    def under(**rules):
        changed = Policy(policy.mode, policy.network, policy.workspace_only, **rules)
        return verdict(changed, chosen, path=path, command=command)

    assert under(allow=[Rule(tool="t")]) == ("deny" if under() == "deny" else "allow")
    assert under(allow=[Rule(tool="t")], deny=[Rule(tool="*")]) == "deny"


@pytest.mark.parametrize(
    "make", [lambda: Policy("yolo"), lambda: Policy(allow=["bash"]), Rule, lambda: Rule(command=" ")]
)
def test_a_bad_policy_is_refused(make):
    with pytest.raises(ConfigurationError):
        make()
