"""Whether a call may run: the policy's table and rules.

Nothing here looks at the disk. `guards.access` finds out where a call's paths lead and what is there, and
passes that in. Wherever a rule can be read in two ways, a deny rule takes the wider and an allow rule the narrower.
"""

import posixpath
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from callboard.core.tools import commands
from callboard.core.tools.globs import compile_globs, escape, name_matches, readings
from callboard.errors import ConfigurationError
from callboard.messages.effects import Reach, ToolDefinition, ToolEffectDeclaration
from callboard.messages.policy import Policy, Rule

Answer = Literal["allow", "ask", "deny"]

MODES: Mapping[str, Mapping[str, Answer]] = {
    "ask": {"read": "allow", "reversible write": "ask", "confined command": "ask", "other": "ask"},
    "assisted": {"read": "allow", "reversible write": "allow", "confined command": "ask", "other": "ask"},
    "auto": {"read": "allow", "reversible write": "allow", "confined command": "allow", "other": "ask"},
    "full": {"read": "allow", "reversible write": "allow", "confined command": "allow", "other": "allow"},
}
SAME_EFFECT_ON_A_PATH = {
    **dict.fromkeys(("read", "grep", "git_diff"), ("read", "grep", "git_diff", "edit", "bash")),
    **dict.fromkeys(("ls", "find", "git_status"), ("ls", "find", "git_status", "grep", "git_diff", "bash")),
    **dict.fromkeys(("edit", "write"), ("edit", "write")),
}
"""A path that is denied to the tool on the left is denied to those on the right."""
SAME_EFFECT = {name: SAME_EFFECT_ON_A_PATH[name] for name in ("read", "edit", "write")}
"""Denying the tool on the left altogether denies those on the right."""
GIT_COMMANDS = {"git_status": "git status", "git_diff": "git diff", "git_log": "git log", "git_commit": "git commit"}


class Verdict(NamedTuple):
    answer: Answer
    reason: str
    if_untrusted: Answer = "allow"
    """What holds besides, once the run has taken in untrusted content."""
    rules: tuple[Rule, ...] = ()
    """Those that would let such calls run unasked, if any can."""


class Place(NamedTuple):
    """One path of a call, and what the disk says about it."""

    given: str
    real: PurePath
    """Absolute, with links resolved."""
    spelled: PurePath
    """Absolute, with links as they were written."""
    secret: str = ""
    """Why it counts as a secret, if it does."""
    host_code: str = ""
    """For a call that changes things: why the host would run what is written there, if it would."""


class Targets(NamedTuple):
    """What a call's declared arguments point at."""

    places: Sequence[Place] = ()
    hosts: Sequence[str] = ()
    command: str | None = None
    reach: Reach = "declared"


@dataclass(frozen=True)
class Rules:
    """One policy as it applies to one tool."""

    policy: Policy
    tool: str
    work_dir: PurePath
    source_root: PurePath | None
    roots: tuple[PurePath, ...]
    """The folders from which the rules' relative paths start."""
    granted: tuple[Rule, ...] = ()
    """Allow rules that a person added at a question. They lift questions, and open no secret or private address."""

    def judge(self, effects: ToolEffectDeclaration, targets: Targets) -> Verdict:
        policy = self.policy
        roots = [self.work_dir, *([self.source_root] if self.source_root and not changes_things(effects) else [])]
        outside = [place for place in targets.places if not any(map(place.real.is_relative_to, roots))]
        if outside and policy.workspace_only:
            return Verdict("deny", f"'{outside[0].given}' is outside the workspace {self.work_dir}")
        if rule := next((rule for rule in self._deny if self._denies(rule, targets)), None):
            return Verdict("deny", f"the deny rule ({rule}) matches")
        for place in targets.places:
            if place.secret and not any(rule.tool and self._opens(rule, place.real) for rule in self._allow):
                return Verdict("deny", f"'{place.given}' {place.secret}, and no allow rule names it with this tool")
        uses_network = "network" in effects.operations or bool(targets.hosts)
        if uses_network and policy.network == "deny":
            return Verdict("deny", "the policy denies the network")

        kinds = {
            "read": "read",
            "write": "reversible write" if effects.reversible and not outside else "other",
            "process": "confined command" if targets.reach == "confined" else "other",
        }
        local: dict[str, str] = {each: kinds.get(each, "other") for each in effects.operations if each != "network"}
        network = ["network"] * uses_network
        if_untrusted = self._if_untrusted([*(each for each in local if local[each] == "other"), *network], targets)
        if reason := self._always_asks(targets):
            return Verdict("ask", reason, if_untrusted)

        asking = [each for each, kind in local.items() if MODES[policy.mode][kind] == "ask"]
        asking += network * (policy.network == "ask")
        rules = self._rules_like(targets) if asking or if_untrusted == "ask" else ()
        if not asking:
            return Verdict("allow", f"{policy.mode} mode", if_untrusted, rules)
        left, used = self._lift(asking, self._lifting, targets)
        if left:
            return Verdict("ask", f"{' and '.join(left)} needs approval", if_untrusted, rules)
        return Verdict("allow", f"the allow rule {' and '.join(f'({rule})' for rule in used)}", if_untrusted, rules)

    def _always_asks(self, targets: Targets) -> str:
        """Why the call needs approval whatever the mode and the rules for its tool say, or "" if it does not."""
        if rule := next((rule for rule in self._binding(self.policy.ask) if self._denies(rule, targets)), None):
            return f"the ask rule ({rule}) matches"
        for place in targets.places:
            if place.host_code and not self.allows_path(place.real):
                return f"'{place.given}' {place.host_code}, so changing it needs approval"
        if targets.reach == "unprotected" and self.policy.mode == "auto":
            return "it may change ignored files, which undo cannot bring back"
        return ""

    def _if_untrusted(self, operations: list[str], targets: Targets) -> Answer:
        """`operations` are those of the call that send, act outside or cannot be undone."""
        if not operations and any(place.host_code for place in targets.places):
            operations = ["write"]  # The host would run it before anyone could undo it.
        rules = [rule for rule in self._lifting if rule.when_untrusted]
        return (self.policy.untrusted or "ask") if operations and self._lift(operations, rules, targets)[0] else "allow"

    def _lift(self, operations: list[str], rules: list[Rule], targets: Targets) -> tuple[list[str], list[Rule]]:
        """The operations that these rules leave for any part of the command, and the rules that were of use."""
        left: dict[str, None] = {}
        used: dict[Rule, None] = {}
        for part in (self._parts(targets) if any(rule.command for rule in rules) else []) or [targets]:
            asking = operations
            for rule in (rule for rule in rules if self._allows(rule, part)):
                # A rule that names no tool speaks only for the kind of thing that it does name.
                lifted = {"network": rule.host, "write": rule.path, "process": rule.command}
                if (rest := [each for each in asking if not (rule.tool or lifted.get(each))]) != asking:
                    asking, used[rule] = rest, None
            left |= dict.fromkeys(asking)
        return list(left), list(used)

    def _parts(self, targets: Targets) -> list[Targets]:
        """Only `bash` is known to give its command to that shell. Any other tool's must be a single one."""
        if targets.command is None or (self.tool != "bash" and commands.is_compound(targets.command)):
            return []
        return [targets._replace(command=part) for part in commands.parts_of(targets.command)]

    def _rules_like(self, targets: Targets) -> tuple[Rule, ...]:
        """The rules that "always" would add for this call."""
        hosts = set(targets.hosts) or {""}
        prefixes = [commands.usual_prefix(part.command or "") for part in self._parts(targets)]
        if len(hosts) > 1 or any(re.search(r"[*?\[{]", host) for host in hosts):
            return ()
        try:
            chosen: Iterable[str | None] = [None] if targets.command is None else dict.fromkeys(prefixes)
            rules = tuple(Rule(self.tool, command=prefix, host=min(hosts) or None) for prefix in chosen)
        except ConfigurationError:
            return ()
        return rules

    def denies_path(self, path: str) -> bool:
        """Whether a deny rule covers this absolute path, written with slashes, whatever else the call names."""
        rules = (rule for rule in self._deny if not (rule.command or rule.host))
        return any(not rule.path or self._covers(rule, path) for rule in rules)

    def allows_path(self, real: PurePath) -> bool:
        return any(self._opens(rule, real) for rule in self._allow)

    def may_follow(self, url: str, approved: str) -> bool:
        """Whether a call that was cleared for the URL `approved` may go on to `url`, as in a redirect."""
        host, network = host_of(url), self.policy.network
        if not host or network == "deny" or any(rule.host and _denies_host(rule.host, host) for rule in self._deny):
            return False
        listed = any(rule.host and name_matches(_ascii_host(rule.host), host) for rule in self._allow)
        return network == "allow" or host == host_of(approved) or listed

    def names_host(self, url: str) -> bool:
        """Whether an allow rule names exactly this host, which is what opens a private address."""
        return any(rule.host and _ascii_host(rule.host) == host_of(url) for rule in self._allow)

    def bars(self, definition: ToolDefinition) -> bool:
        """Whether every call of the tool is denied, whatever its arguments."""
        if self.policy.network == "deny" and "network" in definition.effects.operations:
            return True
        return any(self._denies(rule, Targets()) for rule in self._deny)

    @cached_property
    def _allow(self) -> list[Rule]:
        return [rule for rule in self.policy.allow if rule.tool is None or name_matches(rule.tool, self.tool)]

    @cached_property
    def _lifting(self) -> list[Rule]:
        return [*self._allow, *(rule for rule in self.granted if rule.tool == self.tool)]

    @cached_property
    def _deny(self) -> list[Rule]:
        return self._binding(self.policy.deny)

    def _binding(self, rules: Sequence[Rule]) -> list[Rule]:
        """Those of these deny or ask rules that hold for this tool."""

        def binds(glob: str, has_path: bool) -> bool:
            table = SAME_EFFECT_ON_A_PATH if has_path else SAME_EFFECT
            names = [self.tool, *(name for name, others in table.items() if self.tool in others)]
            return any(name_matches(glob, name, ignore_case=True) for name in names)

        return [rule for rule in rules if rule.tool is None or binds(rule.tool, bool(rule.path))]

    @cached_property
    def _allowed_paths(self) -> dict[str, re.Pattern[str]]:
        paths = filter(None, (rule.path for rule in self._allow))
        return {path: compile_globs(_allow_globs(path, self.roots), ignore_case=False) for path in paths}

    @cached_property
    def _denied_paths(self) -> dict[str | None, re.Pattern[str]]:
        paths = filter(None, (rule.path for rule in (*self.policy.deny, *self.policy.ask)))
        return {path: compile_globs(map(_composed, _deny_globs(path, self.roots)), ignore_case=True) for path in paths}

    @cached_property
    def _root_prefixes(self) -> tuple[str, ...]:
        return tuple(root.as_posix().rstrip("/") + "/" for root in self.roots)

    def _opens(self, rule: Rule, real: PurePath) -> bool:
        return bool(rule.path and self._allowed_paths[rule.path].match(real.as_posix()))

    def _covers(self, rule: Rule, path: str) -> bool:
        # A path outside the workspace is also tried as if it lay inside, so that `*.sql` holds everywhere.
        outside = not f"{path}/".startswith(self._root_prefixes)
        spellings = [path, self._root_prefixes[0] + path.lstrip("/")] if outside else [path]
        return any(self._denied_paths[rule.path].match(_composed(spelling)) for spelling in spellings)

    def _allows(self, rule: Rule, targets: Targets) -> bool:
        """An allow rule has to cover every target."""
        places, hosts, command, _ = targets
        if rule.path and not (places and all(self._opens(rule, place.real) for place in places)):
            return False
        if rule.host and not (hosts and all(name_matches(_ascii_host(rule.host), host) for host in hosts)):
            return False
        return not rule.command or (command is not None and commands.starts_with(command, rule.command))

    def _denies(self, rule: Rule, targets: Targets) -> bool:
        """A deny rule needs only one target."""
        places, hosts, command, _ = targets
        spellings = (path.as_posix() for place in places for path in (place.real, place.spelled))
        if rule.path and not any(self._covers(rule, path) for path in spellings):
            return False
        if rule.host and not any(_denies_host(rule.host, host) for host in hosts):
            return False
        return not rule.command or commands.contains(command or GIT_COMMANDS.get(self.tool, ""), rule.command)


def changes_things(effects: ToolEffectDeclaration) -> bool:
    return any(operation not in ("read", "network") for operation in effects.operations)


def strictest(verdicts: Iterable[Verdict]) -> Verdict:
    strictness, every = ("allow", "ask", "deny").index, list(verdicts)
    # A question that no rule can lift outranks one that a rule can.
    first = max(every, key=lambda verdict: (strictness(verdict.answer), verdict.answer == "ask" and not verdict.rules))
    if_untrusted = max((verdict.if_untrusted for verdict in every), key=strictness)
    return first if if_untrusted == first.if_untrusted else first._replace(if_untrusted=if_untrusted)


def host_of(url: str) -> str:
    """The host of a URL in the form that rules match, or "" if clients could disagree about it."""
    try:
        host = urlsplit(url).hostname or ""
        return "" if re.search(r"[\\\s]", url) or "%" in host else host.encode("idna").decode().rstrip(".")
    except ValueError:
        return ""


def _ascii_host(glob: str) -> str:
    glob = glob.lower().strip(".")
    return glob.strip("[]") if ":" in glob else glob if glob.isascii() else glob.encode("idna").decode()


def _denies_host(glob: str, host: str) -> bool:
    """Denying `example.com` or `*.example.com` denies that domain and all below it."""
    domain = _ascii_host(glob).removeprefix("*.")
    return name_matches(domain, host) or name_matches(f"*.{domain}", host)


def _allow_globs(path: str, roots: Sequence[PurePath]) -> Iterator[str]:
    for glob in readings(path):
        stem = glob.removesuffix("/**").rstrip("/")
        # `docs/*.md` names files, so it does not open a folder called `docs/a.md`.
        opens_folder = stem != glob or not re.search(r"[*?][^/]*$", stem)
        for placed in [stem] if PurePath(path).is_absolute() else _under(roots, stem):
            yield from [placed] * (stem == glob or "*" not in stem) + [f"{placed}/**"] * opens_folder


def _deny_globs(path: str, roots: Sequence[PurePath]) -> Iterator[str]:
    for glob in readings(path):
        stem = glob.removesuffix("/**").rstrip("/")
        # A name alone is denied at any depth, and so is a name with a star below the folder that the rule gives.
        deep = re.sub(r"(?<=/)(?=[^/{}]*\*)", "**/", stem) if "/" in stem or stem in ("", ".", "..") else f"**/{stem}"
        # A leading slash may mean the workspace's root, as it does in .gitignore.
        for placed in [*_under(roots, deep), *[deep] * PurePath(path).is_absolute()]:
            yield from (placed, f"{placed}/**")


def _under(roots: Sequence[PurePath], glob: str) -> list[str]:
    return [posixpath.normpath(f"{escape(root.as_posix()).rstrip('/')}/{glob}") for root in roots]


def _composed(text: str) -> str:
    """An accented letter has two spellings, and macOS saves names in the one that people do not type."""
    return text if text.isascii() else unicodedata.normalize("NFC", text)
