"""What a verdict says besides its answer: why, what "always" would add, and what holds after untrusted content."""

from pathlib import PurePosixPath

import pytest

from callboard import Policy, Rule, ToolDefinition, ToolEffectDeclaration
from callboard.core.tools.policy import Place, Rules, Targets, Verdict, host_of, strictest

WORK = PurePosixPath("/work")
LS, GET = Rule("bash", command="ls"), Rule(host="a.example")


def rules_of(policy, tool="bash", granted=()):
    return Rules(policy, tool, WORK, None, (WORK,), granted)


def place(name, **facts):
    return Place(name, WORK / name, WORK / name, **facts)


def judge(policy, operations, *places, tool="bash", granted=(), **targets):
    effects = ToolEffectDeclaration(operations.split(), reversible=True)
    return rules_of(policy, tool, granted).judge(effects, Targets(places, **targets))


@pytest.mark.parametrize(
    ("policy", "operations", "at", "answer", "reason"),
    [
        (Policy(), "read", place("/etc/a"), "deny", "'/etc/a' is outside the workspace /work"),
        (Policy(deny=[Rule(path="a")]), "read", place("a"), "deny", f"the deny rule ({Rule(path='a')}) matches"),
        (Policy("full", ask=[Rule(path="a")]), "read", place("a"), "ask", f"the ask rule ({Rule(path='a')}) matches"),
        (Policy("full", ask=[Rule(path="b")]), "read", place("a"), "allow", "full mode"),
        (Policy(network="deny"), "network", place("a"), "deny", "the policy denies the network"),
        (Policy(), "external network", place("a"), "ask", "external and network needs approval"),
        (
            Policy("full", allow=[Rule("bash")]),
            "write",
            place("Makefile", host_code="is run by make"),
            "ask",
            "'Makefile' is run by make, so changing it needs approval",
        ),
        (
            Policy("ask", allow=[Rule(path="a"), Rule("bash")]),
            "write external",
            place("a"),
            "allow",
            f"the allow rule ({Rule(path='a')}) and ({Rule('bash')})",
        ),
    ],
)
def test_a_verdict_gives_its_reason(policy, operations, at, answer, reason):
    assert judge(policy, operations, at)[:2] == (answer, reason)


@pytest.mark.parametrize(
    ("rule", "opens_secret", "opens_host_code"),
    [(Rule("bash", path="a"), True, True), (Rule(path="a"), False, True), (Rule("bash", path="b"), False, False)],
)
def test_only_a_rule_that_names_the_file_opens_a_secret_or_code_that_the_host_runs(rule, opens_secret, opens_host_code):
    secret, code = place("a", secret="is a key"), place("a", host_code="is a hook")
    assert judge(Policy(allow=[rule]), "read", secret)[:2] == (
        ("allow", "assisted mode")
        if opens_secret
        else ("deny", "'a' is a key, and no allow rule names it with this tool")
    )
    assert judge(Policy(allow=[rule]), "write", code).answer == ("allow" if opens_host_code else "ask")
    assert judge(Policy(), "read", secret, granted=(rule,)).answer == "deny"


@pytest.mark.parametrize(
    ("mode", "answers"), [("assisted", "ask ask ask"), ("auto", "allow ask ask"), ("full", "allow allow allow")]
)
def test_auto_mode_runs_only_commands_that_are_confined_and_can_be_undone(mode, answers):
    verdicts = [judge(Policy(mode), "process", reach=reach) for reach in ("confined", "unprotected", "declared")]
    assert [verdict.answer for verdict in verdicts] == answers.split()
    assert ("undo cannot bring back" in verdicts[1].reason) == (mode == "auto")


@pytest.mark.parametrize(
    ("allowed", "operations", "targets", "answer"),
    [
        ([LS, Rule(command="wc")], "process", {"command": "ls | wc"}, "allow"),
        ([LS], "process", {"command": "ls | wc"}, "ask"),
        ([LS], "process", {"command": "wc | ls"}, "ask"),
        ([LS], "process", {}, "ask"),
        ([Rule(command="ls")], "process", {"command": "ls; ls", "tool": "mine"}, "ask"),
        ([Rule(command="ls")], "process external", {"command": "ls"}, "ask"),
        ([GET], "read", {"hosts": ["a.example"]}, "allow"),
        ([GET], "read", {"hosts": ["a.example", "b.example"]}, "ask"),
        ([Rule("bash", host="a.example")], "network", {}, "ask"),
        ([Rule("bash", path="a")], "external", {}, "ask"),
        ([], "process", {"command": "ls", "granted": (LS,)}, "allow"),
    ],
)
def test_allow_rules_must_cover_every_part_of_a_call(allowed, operations, targets, answer):
    assert judge(Policy(allow=allowed), operations, **targets).answer == answer


@pytest.mark.parametrize(
    ("targets", "rules"),
    [
        ({}, [Rule("bash")]),
        ({"command": "ls -l; ls; git status -s"}, [LS, Rule("bash", command="git status")]),
        ({"command": "ls; ls", "tool": "mine"}, []),
        ({"command": "ls $(x)"}, []),
        ({"hosts": ["a.example"] * 2}, [Rule("bash", host="a.example")]),
        ({"hosts": ["a.example", "b.example"]}, []),
        ({"hosts": ["*.example"]}, []),
    ],
)
def test_always_adds_only_rules_as_narrow_as_the_call(targets, rules):
    assert list(judge(Policy(), "process", **targets).rules) == rules


@pytest.mark.parametrize(
    ("policy", "operations", "at", "verdict"),
    [
        (Policy("full", untrusted="ask"), "read write", place("a"), ("allow", "allow", ())),
        (Policy("full", untrusted="ask"), "external", place("a"), ("allow", "ask", (Rule("bash"),))),
        (Policy("full", untrusted="deny"), "network", place("a"), ("allow", "deny", ())),
        (Policy(), "external", place("a"), ("ask", "ask", (Rule("bash"),))),
        (Policy(ask=[Rule("bash")]), "external", place("a"), ("ask", "ask", ())),
        (Policy(allow=[Rule("bash")]), "external", place("a"), ("allow", "ask", (Rule("bash"),))),
        (
            Policy(allow=[Rule("bash", when_untrusted=True)]),
            "external",
            place("a"),
            ("allow", "allow", (Rule("bash"),)),
        ),
        (Policy(allow=[Rule(path="a")]), "write", place("a", host_code="x"), ("allow", "ask", (Rule("bash"),))),
        (
            Policy(allow=[Rule(path="a", when_untrusted=True)]),
            "write",
            place("a", host_code="x"),
            ("allow", "allow", ()),
        ),
    ],
)
def test_what_holds_after_untrusted_content(policy, operations, at, verdict):
    answer, _, if_untrusted, rules = judge(policy, operations, at)
    assert (answer, if_untrusted, rules) == verdict


def test_the_strictest_of_several_verdicts():
    free, liftable, firm = Verdict("allow", "a", "deny"), Verdict("ask", "z", rules=(LS,)), Verdict("ask", "c", "ask")
    assert strictest([liftable, firm]) == firm
    assert strictest([free, liftable]) == liftable._replace(if_untrusted="deny")
    assert strictest([firm, Verdict("deny", "d")]) == Verdict("deny", "d", "ask")


@pytest.mark.parametrize(
    ("policy", "followed"),
    [
        (Policy(), "start"),
        (Policy(allow=[GET, LS]), "start a"),
        (Policy(network="allow", deny=[Rule(host="b.example"), LS]), "start a"),
        (Policy(network="deny", allow=[GET]), ""),
    ],
)
def test_a_redirect_is_followed_only_to_a_host_that_was_cleared(policy, followed):
    urls = {name: f"https://{name}.example/x" for name in ("start", "a", "b", "no host")}
    rules = rules_of(policy)
    assert [name for name, url in urls.items() if rules.may_follow(url, "http://start.example")] == followed.split()


def test_a_denied_network_bars_only_the_tools_that_use_it():
    tools = [ToolDefinition(name="t", effects=effects) for effects in ("network", "external")]
    assert [rules_of(Policy(network=each)).bars(tool) for each in ("deny", "ask") for tool in tools] == [1, 0, 0, 0]


def test_a_denied_path_holds_outside_the_workspace_unless_the_rule_asks_for_more():
    assert rules_of(Policy(deny=[Rule(path="*.sql")])).denies_path("/elsewhere/a.sql")
    assert not rules_of(Policy(deny=[Rule(path="work/*")])).denies_path("/work/a")
    assert not rules_of(Policy(deny=[LS, GET])).denies_path("/work/a")


@pytest.mark.parametrize("url", ["http://a%2eb/", "http://[::1", "http:///x", "http://a b/"])
def test_a_url_that_clients_could_disagree_about_has_no_host(url):
    assert host_of(url) == ""


@pytest.mark.parametrize(("host", "url"), [("[::1]", "http://[::1]:80/"), ("A.example.", "http://a.example")])
def test_a_host_is_named_however_it_is_spelled(host, url):
    rules = rules_of(Policy(allow=[Rule(host=host)]))
    assert rules.names_host(url) and not rules.names_host("http://other.example")
