"""Compare the public API of the working tree with that of earlier commits, and fail if a promise is broken.

usage: python .ci/check_api.py [COMMIT ...]        (by default, those in .ci/releases)

docs/api.md says what is public. A thing is known by the route that a program takes to it, so it may move
between modules. A break passes only if the changelog names it with its upgrade step.
Exit status: 0 compatible, 1 broken, 2 could not compare.
"""

import io
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

import griffe

PUBLIC = ("callboard", "callboard.toolkit", "callboard.testing", "callboard.protocol", "callboard.server")
PLUMBING = ("model_config", "__post_init__", "__repr__", "__str__")
HELP = """
import contextlib, runpy, sys
for command in sys.argv[1:]:
    sys.argv = ["callboard", *command.split(), "--help"]
    with contextlib.suppress(SystemExit):
        runpy.run_module("callboard", run_name="__main__")
"""


class Surface:
    """What Python programs can reach from the exports, by route."""

    def __init__(self, tree: Path, internal: set[str]) -> None:
        extensions = griffe.load_extensions("unpack_typeddict")
        package = griffe.load("callboard", search_paths=[tree], try_relative_path=False, extensions=extensions)
        self._all, self._internal = package.modules_collection, internal
        modules = [name for name in PUBLIC if name == "callboard" or name.partition(".")[2] in package.members]
        exports = {
            f"{name}.{each}": self._all[f"{name}.{each}"] for name in modules for each in _exports(self._all[name])
        }
        self._exported = {_real(each).path for each in exports.values()}
        classes = [kind for kind in map(_real, exports.values()) if kind.is_class]
        self._ancestors = {base.path for kind in classes for base in kind.mro()}
        self.routes: dict[str, griffe.Object] = {}
        for route, each in exports.items():
            self._add(route, _real(each), ())

    def signature(self, route: str) -> griffe.Module:
        """A function alone in a module, with the values of its defaults in place of the names of constants."""
        parameters = [
            griffe.Parameter(each.name, kind=each.kind, default=self._value(each.default))
            for each in self.routes[route].parameters
        ]
        module = griffe.Module("module")
        module.set_member("function", griffe.Function("function", parameters=griffe.Parameters(*parameters)))
        return module

    def bases(self, route: str) -> set[str]:
        """Those that a program can name, as in an `except`."""
        line = [self.routes[route], *self.routes[route].mro()]
        builtin = {str(base) for each in line for base in each.bases if str(base).endswith("Error")}
        return builtin - {each.name for each in line} | {each.name for each in line[1:] if each.path in self._exported}

    def default(self, route: str) -> str | None:
        """That of a field of a pydantic model, or None if it is required."""
        field = self.routes[route]
        notes = field.annotation.slice.elements if str(field.annotation).startswith("Annotated[") else ()
        value = field.value or next((note for note in notes if str(note).startswith("Field(")), None)
        if str(value).startswith("Field("):
            given = {each.name: each.value for each in value.arguments if isinstance(each, griffe.ExprKeyword)}
            if factory := given.get("default_factory"):
                return {"list": "[]", "dict": "{}"}.get(str(factory), f"{factory}()")
            placed = (each for each in value.arguments if not isinstance(each, griffe.ExprKeyword))
            value = given.get("default", next(placed, None))
        return None if str(value) == "..." else self._value(value)

    def required(self, route: str) -> set[str]:
        """The fields that a program must give to make an exported model."""
        kind = self.routes[route]
        members = (f"{route}.{name}" for name in kind.all_members) if kind.path in self._exported else ()
        return {each for each in members if each in self.routes and self.is_field(each) and not self.default(each)}

    def is_field(self, route: str) -> bool:
        thing = self.routes[route]
        line = [thing.parent, *thing.parent.mro()] if thing.is_attribute and thing.parent.is_class else []
        return "property" not in thing.labels and any(str(base) == "BaseModel" for each in line for base in each.bases)

    def _add(self, route: str, thing: griffe.Object, above: tuple[str, ...]) -> None:
        self.routes[route] = thing
        if thing.is_class:
            self._add_members(route, thing, above)
        elif thing.is_function:
            self._follow(f"{route}()", thing.returns, thing.module, above)
        else:
            alias = thing.value if thing.parent.is_module else None
            self._follow(route, thing.annotation or alias, thing.module, above)

    def _add_members(self, route: str, kind: griffe.Class, above: tuple[str, ...]) -> None:
        owners = [each.name for each in (kind, *kind.mro())]
        for name, member in kind.all_members.items():
            made_by_us = name == "__init__" and kind.path not in self._exported
            listed = any(f"{owner}.{name}" in self._internal for owner in owners)
            if not (member.is_private or name in PLUMBING or made_by_us or listed):
                self._add(f"{route}.{name}", _real(member), (*above, kind.path))

    def _follow(self, route: str, annotation: object, module: griffe.Module, above: tuple[str, ...]) -> None:
        """Into the classes of results and events, which are not exported but whose members are promised."""
        text = re.sub(r"'.*?'|Callable\[.*", "", str(annotation))
        for name in re.findall(r"\w[\w.]*", text):
            found = self._look_up(f"{module.path}.{name}")
            if found is None or found.path in (*above, *self._exported, *self._ancestors):
                continue
            if found.is_attribute:
                self._follow(route, found.value, found.module, (*above, found.path))
            elif found.is_class and not any(base.path in self._exported for base in found.mro()):
                types = re.findall(r"'(\w+)'", str(found["type"].annotation)) if "type" in found.members else []
                for each in [f"{route}[{name}]" for name in types] or [route]:
                    self._add_members(each, found, above)

    def _look_up(self, path: str) -> griffe.Object | None:
        try:
            return _real(self._all[path])
        except (KeyError, griffe.AliasResolutionError):  # A builtin, or another library's.
            return None

    def _value(self, default: object) -> str | None:
        found = self._look_up(default.canonical_path) if isinstance(default, griffe.ExprName) else None
        if found is not None and found.is_attribute:
            return self._value(found.value)
        return None if default is None else str(default)


def _real(thing: griffe.Object | griffe.Alias) -> griffe.Object:
    return thing.final_target if thing.is_alias else thing


def _exports(module: griffe.Module) -> list[str]:
    """A literal `__all__`, or else what a lazy module shows to type checkers with `import name as name`."""
    literal = [name for name in module.exports or () if isinstance(name, str) and name in module.members]
    stub = module.filepath.with_suffix(".pyi")
    return literal or re.findall(r"\b(\w+) as \1\b", stub.read_text("utf-8") if stub.exists() else module.source)


def python_breaks(old: Surface, new: Surface) -> Iterator[str]:
    gone: tuple[str, ...] = ()
    for route, before in old.routes.items():
        if route.startswith(gone):
            continue
        if (now := new.routes.get(route)) is None:
            gone += (f"{route}.", f"{route}(", f"{route}[")
            yield f"{route}: removed"
        elif now.kind is not before.kind:
            yield f"{route}: was a {before.kind.value}, is now a {now.kind.value}"
        elif before.is_class:
            yield from (f"{route}: no longer derives from {base}" for base in old.bases(route) - new.bases(route))
            yield from (f"{field}: was added as required" for field in sorted(new.required(route) - old.routes.keys()))
        elif old.is_field(route) and old.default(route) not in (None, new.default(route)):
            yield f"{route}: {'has another default' if new.default(route) else 'is now required'}"
        elif before.is_function:
            if ("async" in before.labels) != ("async" in now.labels):
                yield f"{route}: changed between sync and async"
            for breakage in griffe.find_breaking_changes(old.signature(route), new.signature(route)):
                yield f"{route}({(breakage.old_value or breakage.new_value).name}): {breakage.kind.value.lower()}"


def command_line(tree: Path) -> set[str]:
    """Every command, flag and choice that `--help` shows."""

    def helps(*commands: str) -> list[str]:
        env = os.environ | {"PYTHONPATH": str(tree), "COLUMNS": "200"}
        text = subprocess.check_output([sys.executable, "-P", "-c", HELP, *commands], env=env, text=True)
        return re.split(r"(?m)^Usage: ", text)[1:]

    commands = ["", *re.findall(r"(?m)^  (\w[\w-]*)", helps("")[0].partition("\nCommands:")[2].partition("\n\n")[0])]
    found = set()
    for command, text in zip(commands, helps(*commands), strict=True):
        found.add(name := f"callboard {command}".strip())
        for option in re.findall(r"(?m)^  (-\S+(?: \S+)*)", text.partition("\nOptions:")[2]):
            flags = re.findall(r"(?<!\S)--?\w[\w-]*", option)
            choices = [word for listed in re.findall(r"[\[<](\w+(?:\|\w+)+)", option) for word in listed.split("|")]
            found |= {f"{name} {flag}" for flag in flags} | {f"{name} {flags[-1]} {word}" for word in choices}
    return found


def variables(tree: Path, files: str, quote: str = "") -> set[str]:
    texts = (file.read_text(encoding="utf-8") for file in tree.glob(files))
    return {name for text in texts for name in re.findall(rf"{quote}\b(CALLBOARD_[A-Z_]+){quote}", text)}


def internal_members(tree: Path) -> set[str]:
    """The table in docs/api.md, as `Class.member`."""
    section = (tree / "docs/api.md").read_text(encoding="utf-8").partition("\n## Internal members")[2]
    rows = [line.split("|") for line in section.partition("\n## ")[0].splitlines() if line.startswith("| `")]
    names = re.compile(r"`(\w+)`").findall
    return {f"{owner}.{member}" for row in rows for owner in names(row[1]) for member in names(row[2])}


def unpack(commit: str, folder: Path) -> None:
    def archive() -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(["git", "archive", "--format=zip", "--end-of-options", commit], capture_output=True)

    if (done := archive()).returncode:  # A shallow clone lacks it.
        subprocess.run(["git", "fetch", "--quiet", "--end-of-options", "origin", commit], check=False)
        done = archive()
    if done.returncode:
        give_up(f"Commit {commit} is not in this clone, and origin did not give it. Fetch it first.")
    zipfile.ZipFile(io.BytesIO(done.stdout)).extractall(folder)
    if not (folder / "docs/api.md").exists():
        give_up(f"Commit {commit} has no docs/api.md, so it promised nothing. Name a later one.")


def give_up(reason: str) -> None:
    print(reason, file=sys.stderr)
    sys.exit(2)


def breaks_since(commit: str, tree: Path) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        unpack(commit, old := Path(folder))
        internal = internal_members(old)  # The list as it was then: a promise cannot be taken back by editing it.
        unread = variables(old, "docs/*.md") - variables(tree, "callboard/**/*.py", quote='"')
        lost = sorted(command_line(old) - command_line(tree) | unread)
        commands = [f"{words}: removed" for words in lost if words.rpartition(" ")[0] not in lost]
        return [*python_breaks(Surface(old, internal), Surface(tree, internal)), *commands]


def is_announced(broken: str, changelog: str) -> bool:
    """Whether one entry of the changelog names the broken thing, in backticks, and gives its upgrade step."""
    name = broken.partition(": ")[0].removeprefix("callboard.")
    return any(f"`{name}`" in entry and "To upgrade," in " ".join(entry.split()) for entry in changelog.split("\n- "))


def main(commits: list[str]) -> int:
    if not (commits := commits or re.sub("#.*", "", Path(".ci/releases").read_text(encoding="utf-8")).split()):
        print("Nothing was compared: .ci/releases lists no release yet.")
    broken, changelog = False, Path("CHANGELOG.md").read_text(encoding="utf-8")
    for commit in commits:
        found = [each for each in breaks_since(commit, Path.cwd()) if not is_announced(each, changelog)]
        print(f"Since {commit}: {len(found) or 'no'} breaking changes", *found, sep="\n  ")
        broken |= bool(found)
    if broken:
        print('Undo each, or name it in an entry of CHANGELOG.md that says "To upgrade, ...".', file=sys.stderr)
    return int(broken)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
