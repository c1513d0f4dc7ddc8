"""Whether a call may run: the policy's table and rules."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from callboard.messages.effects import ToolDefinition
from callboard.messages.policy import Policy, Rule

Answer = Literal["allow", "ask", "deny"]

MODES: Mapping[str, Mapping[str, Answer]] = {
    "ask": {"read": "allow", "reversible write": "ask", "other": "ask"},
    "assisted": {"read": "allow", "reversible write": "allow", "other": "ask"},
    "full": {"read": "allow", "reversible write": "allow", "other": "allow"},
}
SHELL_SYNTAX = re.compile(r"[;&|<>()`$\n\r]")


class Verdict(NamedTuple):
    answer: Answer
    reason: str


@dataclass(frozen=True)
class Access:
    """A policy as it applies to one tool in one place."""

    policy: Policy = field(default_factory=Policy)
    tool: str = ""
    base: Path = field(default_factory=Path.cwd)
    """Where the tool's relative paths start."""
    work_dir: Path | None = None
    """What may be written; by default `base`."""
    source_root: Path | None = None
    """What may be read besides."""
    protected: tuple[Path, ...] = ()
    """The journal's files and folders, which no tool may read or write."""

    def resolve(self, path: str | Path) -> Path:
        return Path(os.path.realpath(self.base / path))

    def may_touch(self, path: str | Path) -> bool:
        """False for a path that is protected or that a deny rule covers."""
        return not self.protects(self.resolve(path)) and not any(
            self.path_matches(rule.path, str(path), loosely=True)
            for rule in self.policy.deny
            if rule.path and not rule.command and not rule.host and self.applies(rule)
        )

    def may_follow(self, url: str, approved: str) -> bool:
        """Whether a call that was cleared for the URL `approved` may go on to `url`, as in a redirect."""
        host = host_of(url)
        if not host or self.policy.network == "deny" or self._lists(self.policy.deny, host):
            return False
        return self.policy.network == "allow" or host == host_of(approved) or self._lists(self.policy.allow, host)

    def names_host(self, url: str) -> bool:
        """Whether an allow rule names exactly this host, which is what opens a private address."""
        host = host_of(url)
        return any(rule.host and rule.host.lower() == host and self.applies(rule) for rule in self.policy.allow)

    def bars(self, definition: ToolDefinition) -> bool:
        """Whether every call of the tool is denied, whatever its arguments."""
        if self.policy.network == "deny" and "network" in definition.effects.operations:
            return True
        return any(self.applies(rule) and not (rule.path or rule.host or rule.command) for rule in self.policy.deny)

    def protects(self, resolved: Path) -> bool:
        return any(resolved.is_relative_to(path) for path in self.protected)

    def applies(self, rule: Rule) -> bool:
        return rule.tool is None or fnmatchcase(self.tool, rule.tool)

    def path_matches(self, pattern: str, path: str, *, loosely: bool) -> bool:
        """A glob covers a path if it matches the path or a folder above it.

        Deny rules match `loosely`: in any letter case, by the name as written as well as by where it
        leads, and a pattern without a slash at any depth.
        """
        spellings = [self.resolve(path), *([Path(os.path.abspath(self.base / path))] if loosely else [])]
        roots = {root for root in (self.work_dir, self.source_root, self.base) if root}
        pattern = os.path.expanduser(pattern).replace(os.sep, "/").removeprefix("./")
        pattern = pattern.removesuffix("/**").rstrip("/") or "/"
        names: list[str] = []
        for place in (above for spelling in spellings for above in (spelling, *spelling.parents)):
            if os.path.isabs(pattern):
                names.append(place.as_posix())
                continue
            inside = [place.relative_to(root).as_posix() for root in roots if place.is_relative_to(root)]
            names += inside
            if loosely and not any(root.is_relative_to(place) for root in roots):
                names.append(place.name)
        patterns = {pattern, pattern.removeprefix("**/"), pattern.replace("/**/", "/")}
        fold = str.casefold if loosely else str
        return any(fnmatchcase(fold(name), fold(glob)) for name in names for glob in patterns)

    def _lists(self, rules: Iterable[Rule], host: str) -> bool:
        return any(rule.host and self.applies(rule) and host_matches(rule.host, host) for rule in rules)


class Targets(NamedTuple):
    """What a call's declared arguments point at."""

    paths: list[str]
    hosts: list[str]
    command: str | None


def judge(access: Access, definition: ToolDefinition, arguments: Mapping[str, Any]) -> Verdict:
    """The strictest verdict over a call's operations. Only resolving symlinks looks at the disk."""
    policy, effects = access.policy, definition.effects
    try:
        targets = _targets(definition, arguments)
        places = [access.resolve(path) for path in targets.paths]
    except ValueError as error:
        return Verdict("deny", str(error))

    work_dir = access.work_dir or access.base
    changes = any(operation not in ("read", "network") for operation in effects.operations)
    roots = [work_dir] if changes or not access.source_root else [work_dir, access.source_root]
    inside = True
    for path, place in zip(targets.paths, places, strict=True):
        if access.protects(place):
            return Verdict("deny", f"'{path}' belongs to the journal")
        if not any(place.is_relative_to(root) for root in roots):
            inside = False
            if policy.workspace_only:
                return Verdict("deny", f"'{path}' is outside the workspace {work_dir}")
    for rule in policy.deny:
        if _denies(rule, access, targets):
            return Verdict("deny", f"the deny rule ({rule}) matches")

    asking = []
    for operation in effects.operations:
        if operation != "network":
            safe_write = operation == "write" and effects.reversible and inside
            kind = "read" if operation == "read" else "reversible write" if safe_write else "other"
            if MODES[policy.mode][kind] == "ask":
                asking.append(str(operation))
    if "network" in effects.operations or targets.hosts:
        if policy.network == "deny":
            return Verdict("deny", "the policy denies the network")
        if policy.network == "ask":
            asking.append("network")
    if not asking:
        return Verdict("allow", f"{policy.mode} mode")
    for rule in policy.allow:
        if _allows(rule, access, targets):
            # A rule that names no tool speaks only for the kind of thing that it does name.
            lifted = {"network": rule.host, "write": rule.path, "process": rule.command}
            asking = [operation for operation in asking if not (rule.tool or lifted.get(operation))]
            if not asking:
                return Verdict("allow", f"the allow rule ({rule})")
    return Verdict("ask", f"{' and '.join(asking)} needs approval")


def host_of(url: str) -> str:
    """The host of a URL in the form that rules match, or "" if clients could disagree about it."""
    try:
        host = urlsplit(url).hostname or ""
        return "" if re.search(r"[\\\s]", url) or "%" in host else host.encode("idna").decode().rstrip(".")
    except ValueError:
        return ""


def host_matches(pattern: str, host: str) -> bool:
    return fnmatchcase(host, pattern.lower().rstrip("."))


def _targets(definition: ToolDefinition, arguments: Mapping[str, Any]) -> Targets:
    def values(name: str) -> list[str]:
        default = definition.parameters.get("properties", {}).get(name, {}).get("default")
        value = arguments.get(name, default)
        found = [] if value is None else value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) and "\0" not in item for item in found):
            raise ValueError(f"the argument '{name}' must be text")
        return found

    effects = definition.effects
    urls = [url for name in effects.urls for url in values(name)]
    if bad := [url for url in urls if not host_of(url)]:
        raise ValueError(f"{bad[0]!r} is not a plain URL with a host")
    command = None
    if effects.command and (words := values(effects.command)):
        command = shlex.join(words) if isinstance(arguments.get(effects.command), list) else words[0]
    paths = [path for name in effects.paths for path in values(name)]
    # A tool may or may not expand `~`, so both readings have to pass.
    paths += [os.path.expanduser(path) for path in paths if path == "~" or path.startswith("~/")]
    return Targets(paths, [host_of(url) for url in urls], command)


def _allows(rule: Rule, access: Access, targets: Targets) -> bool:
    """An allow rule has to cover every target."""
    paths, hosts, command = targets
    if rule.path and not (paths and all(access.path_matches(rule.path, p, loosely=False) for p in paths)):
        return False
    if rule.host and not (hosts and all(host_matches(rule.host, host) for host in hosts)):
        return False
    if rule.command:
        prefix = _words(rule.command)
        if command is None or _is_compound(command) or _words(command)[: len(prefix)] != prefix:
            return False
    return access.applies(rule)


def _denies(rule: Rule, access: Access, targets: Targets) -> bool:
    """A deny rule needs only one target, and finds its command anywhere in a compound one."""
    paths, hosts, command = targets
    if rule.path and not any(access.path_matches(rule.path, path, loosely=True) for path in paths):
        return False
    if rule.host and not any(host_matches(rule.host, host) for host in hosts):
        return False
    if rule.command:
        program, *rest = _words(rule.command)
        for part in SHELL_SYNTAX.split(re.sub(r"\\\n|[\\'\"]", "", command or "")):
            words = iter(part.split())
            if any(Path(word).name == Path(program).name for word in words) and all(w in words for w in rest):
                break
        else:
            return False
    return access.applies(rule)


def _is_compound(command: str) -> bool:
    """Whether a shell would do more than start one program. Quoted text that it leaves alone is harmless."""
    bare = re.sub(r"""\\[^\n]|'[^']*'|"[^"$`\\]*"|("[\s\S]*)""", lambda found: "$" * bool(found[1]), command)
    # A quote inside a comment would hide a line break from the pattern above, so none is trusted.
    return "'" in bare or "\n" in command.strip() or bool(SHELL_SYNTAX.search(bare.strip()))


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        return command.split()
