"""What one tool may do in one place: the policy's rules, applied to what is on the disk."""

import os
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

from callboard.core.tools.context import ToolContext
from callboard.core.tools.contract import RESERVED_NAMES
from callboard.core.tools.globs import WILDCARD
from callboard.core.tools.path_arguments import holds_paths, paths_in
from callboard.core.tools.policy import Place, Rules, Targets, Verdict, changes_things, host_of, strictest
from callboard.guards.host_code import HostCode
from callboard.guards.secrets import DEFAULT_SECRETS, JOURNAL_FOLDER
from callboard.messages.effects import Reach, ToolDefinition
from callboard.messages.policy import Policy, Rule

NAMES_ONLY = ("ls", "find", "git_status")


@dataclass(frozen=True)
class Access:
    """Every one of `policies` has to agree, so the strictest wins.

    `judge`, for a tool that declares paths, and the methods that take a path look at the disk. The rest do not.
    """

    policies: tuple[Policy, ...] = (Policy(),)
    tool: str = ""
    base: Path = field(default_factory=Path.cwd)
    """Where the tool's relative paths start."""
    work_dir: Path | None = None
    """What may be written; by default `base`."""
    source_root: Path | None = None
    """What may be read besides."""
    protected: tuple[Path, ...] = ()
    """The journal's files and folders, which no tool may read or write."""
    granted: tuple[Rule, ...] = ()
    worktree: tuple[Path, Path] | None = None
    """The top of a repository, and the copy in which the task works. A path there is judged as its original is."""

    @staticmethod
    def of(context: ToolContext[Any]) -> "Access":
        """A context that was made by hand, outside a run, gets the default policy."""
        return context.access if isinstance(context.access, Access) else Access()

    @property
    def folder(self) -> Path:
        """Where `base` is on the disk."""
        return self.there(self.base)

    def there(self, path: Path) -> Path:
        """The task's own copy of a path."""
        return _moved(path, *self.worktree) if self.worktree and self.back(path) == path else path

    def back(self, path: Path) -> Path:
        """The original of a path in the task's copy."""
        return _moved(path, *self.worktree[::-1]) if self.worktree else path

    def judge(self, definition: ToolDefinition, arguments: Mapping[str, Any], reach: Reach = "declared") -> Verdict:
        try:
            targets = self._targets(definition, arguments)._replace(reach=reach)
            every = self._rules_for_paths if targets.places else self._rules
            return strictest(rules.judge(definition.effects, targets) for rules in every)
        except ValueError as error:
            return Verdict("deny", str(error))

    def denies(self, path: str | Path) -> bool:
        """Whether a deny rule covers an absolute path. No link is followed, so a walk can ask about every file."""
        path = self.back(Path(path)) if self.worktree else path
        return any(rules.denies_path(str(path).replace(os.sep, "/")) for rules in self._rules_for_paths)

    def allows(self, path: Path) -> bool:
        """Whether an allow rule names an absolute path, which is what opens host code to a change."""
        return all(rules.allows_path(self.back(path)) for rules in self._rules_for_paths)

    @property
    def has_untrusted_paths(self) -> bool:
        return any(policy.untrusted_paths for policy in self.policies)

    def is_untrusted(self, path: str | Path) -> bool:
        return self.has_untrusted_paths and self._untrusted.denies(path)

    def untrusted_file(self, definition: ToolDefinition, arguments: Mapping[str, Any]) -> str:
        """An untrusted file that the call can read, or "". A command, or a tool given a folder, can read all in it."""
        places = [path for place in self._targets(definition, arguments).places for path in (place.real, place.spelled)]
        places += [self.base] * ("process" in definition.effects.operations)
        if found := next((Path(place) for place in places if self.is_untrusted(Path(place))), None):
            return self._from_a_root(found)
        for place in () if self.tool in NAMES_ONLY else dict.fromkeys(places):
            for folder, folders, files in os.walk(self.there(Path(place))):
                folders[:] = sorted(set(folders) - {".git", JOURNAL_FOLDER})
                paths = (os.path.join(folder, name) for name in sorted(files))
                if inside := next(filter(self.is_untrusted, paths), None):
                    return self._from_a_root(self.back(Path(inside)))
        return ""

    def may_follow(self, url: str, approved: str) -> bool:
        return all(rules.may_follow(url, approved) for rules in self._rules)

    def names_host(self, url: str) -> bool:
        return all(rules.names_host(url) for rules in self._rules)

    def for_tool(self, name: str) -> "Access":
        """The same policies and folders, as they apply to another tool."""
        return replace(self, tool=name)

    def bars(self, definition: ToolDefinition) -> bool:
        return any(rules.bars(definition) for rules in self._rules)

    @cached_property
    def _untrusted(self) -> "Access":
        rules = [Rule(path=path) for policy in self.policies for path in policy.untrusted_paths]
        return replace(self, policies=(Policy(deny=rules),))

    @cached_property
    def _roots(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys(root for root in (self.work_dir, self.source_root, self.base) if root))

    @cached_property
    def _rules(self) -> list[Rules]:
        work_dir = self.work_dir or self.base
        return [
            Rules(policy, self.tool, work_dir, self.source_root, self._roots, self.granted) for policy in self.policies
        ]

    @cached_property
    def _rules_for_paths(self) -> list[Rules]:
        """The same with `~` expanded, and with each denied path also denied where it leads."""

        def located(policy: Policy) -> Policy:
            deny = [found for rule in policy.deny for found in self._with_link_targets(_expanded(rule))]
            return replace(policy, allow=[*map(_expanded, policy.allow)], deny=deny)

        return [replace(rules, policy=located(rules.policy)) for rules in self._rules]

    def _with_link_targets(self, rule: Rule) -> Iterator[Rule]:
        yield rule
        parts = Path(rule.path or "").parts
        literal = list(takewhile(lambda name: not WILDCARD.search(name), parts))
        for root in self._roots if literal else ():
            if (real := os.path.realpath(root.joinpath(*literal))) != os.path.abspath(root.joinpath(*literal)):
                yield replace(rule, path=Path(real, *parts[len(literal) :]).as_posix())

    def _targets(self, definition: ToolDefinition, arguments: Mapping[str, Any]) -> Targets:
        def values(name: str) -> list[str]:
            schema = definition.parameters.get("properties", {}).get(name, {})
            value = arguments.get(name, schema.get("default"))
            found = [] if value is None else value if isinstance(value, list) else [value]
            if holds_paths(schema, definition.parameters):
                found = list(paths_in(value, schema, definition.parameters))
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
        code = HostCode(self.work_dir or self.base) if paths and changes_things(effects) else None
        return Targets([self._place(path, code) for path in paths], [host_of(url) for url in urls], command)

    def _place(self, path: str, code: HostCode | None) -> Place:
        given = self.folder / (self.there(Path(path)) if self.tool in RESERVED_NAMES else path)
        on_disk = Path(os.path.realpath(given))
        real, spelled = self.back(on_disk), self.back(Path(os.path.abspath(given)))
        names = [self._from_a_root(each) for each in (real, spelled)]
        if any(map(real.is_relative_to, self.protected)) or JOURNAL_FOLDER in "/".join(names).lower().split("/"):
            raise ValueError(f"'{path}' belongs to the journal")
        secret = ""
        # A built-in tool asks its workspace, which can be given other secrets than the default ones.
        if self.tool not in RESERVED_NAMES:
            secret = "is named like a secret" * any(map(DEFAULT_SECRETS.named, names)) or DEFAULT_SECRETS.held_in(
                on_disk
            )
        return Place(path, real, spelled, secret, (code.reason(real) or code.reason(spelled)) if code else "")

    def _from_a_root(self, path: Path) -> str:
        return next((path.relative_to(root) for root in self._roots if path.is_relative_to(root)), path).as_posix()


def _moved(path: Path, old: Path, new: Path) -> Path:
    return new / path.relative_to(old) if path.is_relative_to(old) else path


def _expanded(rule: Rule) -> Rule:
    return replace(rule, path=os.path.expanduser(rule.path)) if rule.path else rule
