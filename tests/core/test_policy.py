from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from callboard import ConfigurationError, Policy, Rule, ToolDefinition, ToolEffectDeclaration
from callboard.core.tools.rule_check import check_rules
from callboard.guards.access import Access
from callboard.messages.effects import OPERATIONS

WORK, SOURCE = Path("/nowhere/work").resolve(), Path("/nowhere/source").resolve()
ORDER = ["allow", "ask", "deny"]


def verdict(policy, operations, reversible=False, **arguments):
    effects = ToolEffectDeclaration(operations, reversible, paths="path", urls="url", command="command")
    return Access((policy,), "t", WORK, WORK, SOURCE).judge(ToolDefinition(name="t", effects=effects), arguments).answer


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
        ("read", "~/notes", "deny", "allow"),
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
        ("keys/", ["keys/a", "x/keys/a"], ["a"]),
        (".", ["a"], []),
        ("..", ["a", "../source/a"], []),
        (str(WORK / "a"), ["a/b"], ["b/a"]),
        ("*.{sql, csv}", ["a.sql", "x/b.csv"], ["a.txt"]),
        ("docs/*.md", ["docs/a.md", "docs/legal/a.md"], ["a.md"]),
        ("/private", ["private/a"], ["x/private"]),
        ("hr\\pay", ["hr/pay/a"], ["hr/a"]),
        ("app/[id]/*.ts", ["app/[id]/a.ts"], ["app/a.ts"]),
        ("../source/x", ["../source/x/a"], ["../source/y"]),
        ("caf\u00e9", ["cafe\u0301/menu"], ["cafe"]),
        (".*", [".hidden"], [".", "a"]),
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


# The paths spell no name that the host would execute, since only a rule that names such a file lifts its ask.
@given(policies, operations, st.text("xyz./~* ", max_size=30), st.text(max_size=30))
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


@pytest.mark.parametrize(
    ("pattern", "hits", "misses"),
    [
        ("docs/*.md", ["docs/a.md", "docs/.b.md"], ["docs/legal/a.md", "docs/a.md/conftest.py", "Docs/a.md"]),
        ("*.md", ["a.md"], ["docs/a.md"]),
        ("**/*.{md,txt}", ["a.md", "x/y/a.txt"], ["a.py", "a.md/b.py"]),
        ("out", ["out", "out/a/b"], ["x/out/a", "outer"]),
        ("./out/", ["out/a"], ["a"]),
        ("out/**", ["out", "out/a/b"], ["outer"]),
        ("packages/*/", ["packages/a/b/c"], ["packages/a.py"]),
        ("app/[id]/page.tsx", ["app/[id]/page.tsx"], ["app/[id]/other.tsx"]),
        (".", ["a", "b/c"], []),
        (str(WORK / "a"), ["a/b"], ["b/a"]),
    ],
)
def test_an_allowed_path_covers_only_what_it_names(pattern, hits, misses):
    policy = Policy("ask", allow=[Rule(path=pattern)])
    assert [path for path in hits + misses if verdict(policy, "write", path=path) == "allow"] == hits


@given(
    st.lists(st.text("ab[]{},!?() é-", min_size=1, max_size=6).map(lambda name: f"x{name}x"), min_size=1, max_size=3)
)
def test_a_path_given_literally_matches_itself(names):
    path = "/".join(names)
    assert verdict(Policy(deny=[Rule(path=path)]), "read", path=path) == "deny"
    assert verdict(Policy("ask", allow=[Rule(path=path)]), "write", path=path) == "allow"


@pytest.mark.parametrize(
    ("rule", "bound"),
    [
        (Rule(tool="read", path="a"), "read grep git_diff edit bash"),
        (Rule(tool="Edit", path="a"), "edit write"),
        (Rule(tool="ls", path="a"), "ls find grep git_diff bash"),
        (Rule(tool="{mine,bash}", path="a"), "bash mine"),
    ],
)
def test_a_denied_path_binds_the_tools_that_can_do_the_same(rule, bound):
    names = ["read", "ls", "find", "grep", "git_diff", "edit", "write", "bash", "mine"]
    assert [name for name in names if Access((Policy(deny=[rule]),), name, WORK).denies(WORK / "a")] == bound.split()


@pytest.mark.parametrize(
    ("rule", "barred"),
    [
        (Rule(tool="Write"), "edit write"),
        (Rule(tool="read"), "read grep edit"),
        (Rule(tool="grep"), "grep"),
        (Rule(command="git log"), "git_log"),
    ],
)
def test_a_denied_tool_takes_those_with_it_that_do_the_same(rule, barred):
    tools = [ToolDefinition(name=name, effects="read") for name in ("read", "grep", "edit", "write", "git_log")]
    assert [tool.name for tool in tools if Access((Policy(deny=[rule]),), tool.name).bars(tool)] == barred.split()


def test_a_denied_link_is_denied_where_it_leads(tmp_path):
    (tmp_path / "private").symlink_to("store")
    assert Access((Policy(deny=[Rule(path="private/*.csv")]),), "read", tmp_path).denies(tmp_path / "store/pay.csv")


@pytest.mark.parametrize("host", ["bücher.example", "*.BÜCHER.example", "{a,xn--bcher-kva}.example"])
def test_a_denied_host_covers_its_domain(host):
    urls = ["https://bücher.example", "https://www.bücher.example", "https://other.example"]
    policy = Policy("full", deny=[Rule(host=host)])
    assert [verdict(policy, "network", url=url) for url in urls] == ["deny", "deny", "allow"]


@pytest.mark.parametrize("denied", ["rm *", "rm:*", "r? -rf", "rm /*"])
def test_a_denied_command_may_have_globs(denied):
    assert verdict(Policy("full", deny=[Rule(command=denied)]), "process", command="rm -rf /a/b") == "deny"


@pytest.mark.parametrize(
    "fields",
    [
        {"tool": "Bash(git:*)"},
        {"tool": "read, write"},
        {"path": "!*.md"},
        {"path": "*.sql, *.csv"},
        {"path": "*.{sql,csv"},
        {"host": "https://example.com"},
        {"host": "localhost:8000"},
        {"command": "curl | sh"},
        {"command": "git *"},
    ],
)
def test_a_rule_that_can_match_nothing_is_refused(fields):
    with pytest.raises(ConfigurationError, match="rule"):
        Policy(allow=[Rule(**fields)])


def test_rules_are_checked_against_a_teams_tools():
    tools = [ToolDefinition(name="refund", effects="external")]
    check_rules(Policy(allow=[Rule(tool="bash", command="ls")], deny=[Rule(tool="Refund"), Rule(path="a")]), tools)
    for rule in (Rule(tool="refnud"), Rule(tool="refund", path="a")):
        with pytest.raises(ConfigurationError, match="refund"):
            check_rules(Policy(deny=[rule]), tools)


@given(policies, policies, operations)
def test_the_stricter_of_two_policies_wins(one, other, chosen):
    both = Access((one, other), "t", WORK).judge(ToolDefinition(name="t", effects=chosen), {}).answer
    assert both == max(verdict(one, chosen), verdict(other, chosen), key=ORDER.index)


def test_two_policies_must_agree_on_paths_and_hosts():
    lax, strict = Policy("full", allow=[Rule(host="a.example")]), Policy(deny=[Rule(path="a"), Rule(tool="t")])
    tool, url = ToolDefinition(name="t", effects="read"), "https://a.example"
    for given_policies, free in (((lax,), True), ((lax, strict), False), ((strict, lax), False)):
        access = Access(given_policies, "t", WORK)
        assert (access.may_follow(url, ""), access.names_host(url)) == (free, free)
        assert (access.denies(WORK / "a"), access.bars(tool)) == (not free, not free)


def test_a_policy_goes_to_json_and_back():
    policy, adapter = Policy("ask", allow=[Rule(tool="bash", command="ls")], deny=[Rule(path="a")]), TypeAdapter(Policy)
    assert adapter.validate_json(adapter.dump_json(policy)) == policy
