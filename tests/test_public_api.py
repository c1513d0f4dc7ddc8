"""The exports, and the check that compares them with a commit."""

import importlib
import re
import runpy
import shutil
import subprocess
import sys

import pytest

from tests.commands import ROOT
from tests.parts import need

CHECK = ROOT / ".ci/check_api.py"
FILES = {
    "docs/api.md": "`CALLBOARD_HOME`\n## Internal members\n| Class | Members |\n|---|---|\n| `Team` | `options` |\n",
    "CHANGELOG.md": "# Changelog\n",
    ".ci/releases": "# None yet.\n",
    "callboard/toolkit.py": "",
    "callboard/testing.py": "",
    "callboard/protocol.py": "from callboard.team import encode\n__all__ = ['encode']",
    "callboard/__init__.py": """
from typing import TYPE_CHECKING
if TYPE_CHECKING:
    from callboard.team import Team as Team
    from callboard.team import Event as Event
    from callboard.team import Busy as Busy
    from callboard.team import Retry as Retry
else:
    def __getattr__(name): raise AttributeError(name)
""",
    "callboard/team.py": """
from typing import Literal, TypedDict, Unpack
from pydantic import BaseModel, Field
PATIENCE = 30
HOME, HINT = "CALLBOARD_HOME", "Set CALLBOARD_HOME."
class Retry(BaseModel):
    attempts: int = Field(2)
    codes: list[int] = []
class Options(TypedDict, total=False):
    budget: int
class Report(BaseModel):
    problems: list[str]
    tries: int = Field(default=3, ge=1)
    owner: str = ""
class Pool:
    def cancel(self, run_id): ...
class Team(Pool):
    options = {}
    def run(self, goal, timeout=PATIENCE, **options: Unpack[Options]) -> Report: ...
class Started:
    type: Literal["started"]
    epoch: int
class Stopped:
    type: Literal["stopped"]
    epoch: float
Event = Started | Stopped
class Busy(LookupError): ...
def encode(message): ...
def unexported(): ...
""",
    "callboard/__main__.py": """
from typing import Literal
import typer
app = typer.Typer(rich_markup_mode=None, add_completion=False)
@app.command()
def run(quiet: bool = False, mode: Literal["ask", "assisted", "full"] = "ask"): ...
@app.command()
def show(): ...
@app.command()
def undo(preview: bool = False): ...
app(prog_name="callboard")
""",
}


def git(folder, *words):
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.check_output([need("git", "apt-get install git"), *author, *words], cwd=folder, text=True).strip()


def change(folder, *pairs):
    for old, new in pairs:
        files = [file for file in folder.glob("[cd]*/*.*") if old in file.read_text()]
        assert files, old
        for file in files:
            file.write_text(file.read_text().replace(old, new))


def check(folder, *commits):
    done = subprocess.run([sys.executable, "-B", CHECK, *commits], cwd=folder, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode, [line.strip() for line in done.stdout.splitlines()]


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    folder = tmp_path / "origin"
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Release"]):
        git(folder, *words)
    return folder


def test_each_broken_promise_is_named(repository):
    breaks = {
        ("['encode']", "[]"): "callboard.protocol.encode: removed",
        ("    def cancel(self, run_id): ...", "    pass"): "callboard.Team.cancel: removed",
        ("goal, timeout", "task, timeout"): "callboard.Team.run(goal): parameter was removed",
        ("PATIENCE = 30", "PATIENCE = 5"): "callboard.Team.run(timeout): parameter default was changed",
        ("budget: int", "limit: int"): "callboard.Team.run(budget): parameter was removed",
        ("def run(self", "async def run(self"): "callboard.Team.run: changed between sync and async",
        ("problems:", "faults:"): "callboard.Team.run().problems: removed",
        ("Field(2)", "Field(5)"): "callboard.Retry.attempts: has another default",
        ("    codes:", "    jitter: float\n    codes:"): "callboard.Retry.jitter: was added as required",
        ("default=3", "default=4"): "callboard.Team.run().tries: has another default",
        ('owner: str = ""', "owner: str"): "callboard.Team.run().owner: is now required",
        ('"CALLBOARD_HOME"', '"CALLBOARD_BASE"'): "CALLBOARD_HOME: removed",
        ("    epoch: float\n", ""): "callboard.Event[stopped].epoch: removed",
        ("LookupError", "Exception"): "callboard.Busy: no longer derives from LookupError",
        ("def undo", "def revert"): "callboard undo: removed",
        ("quiet: bool = False, ", ""): "callboard run --quiet: removed",
        (', "full"', ""): "callboard run --mode full: removed",
    }
    change(repository, *breaks, ("`options`", "`options`, `cancel`"))
    status, lines = check(repository, "HEAD")
    also = {"callboard.Team.run(task): parameter was added as required", "callboard run --no-quiet: removed"}
    assert (status, set(lines[1:])) == (1, {*breaks.values(), *also})


def test_a_break_passes_only_if_one_entry_of_the_changelog_names_it_with_its_upgrade_step(repository):
    change(repository, ("['encode']", "[]"))
    for entries, status in {
        "- `protocol.encode` is gone.\n- Colours changed. To upgrade, look away.": 1,
        "- `protocol.encode` is gone. To\n  upgrade, use `json.dumps`.": 0,
    }.items():
        (repository / "CHANGELOG.md").write_text(f"# Changelog\n\n{entries}\n")
        assert check(repository, "HEAD")[0] == status


def test_an_internal_refactor_and_additions_pass(repository):
    shutil.move(repository / "callboard/team.py", repository / "callboard/crew.py")
    change(
        repository,
        ("callboard.team", "callboard.crew"),
        *((name, f"Other{name}") for name in ("Report", "Pool", "Started", "PATIENCE")),
        ("def unexported(): ...", ""),
        ("Field(2)", "2"),
        ("list[int] = []", "list[int] = Field(default_factory=list)\n    jitter: float = 0"),
        ("    codes:", "    @property\n    def slow(self): ...\n    cap: Annotated[int, Field(default=3)]\n    codes:"),
        ("    owner:", "    checked: int\n    owner:"),
        ("    options = {}\n", "    def submit(self): ...\n"),
        ("run_id)", "run_id, by=None)"),
        ("def show()", "def show(json: bool = False)"),
    )
    assert check(repository, "HEAD") == (0, ["Since HEAD: no breaking changes"])


def test_a_shallow_clone_fetches_the_releases_that_are_listed(repository, tmp_path):
    assert check(repository) == (0, ["Nothing was compared: .ci/releases lists no release yet."])
    (repository / ".ci/releases").write_text(git(repository, "rev-parse", "HEAD"))
    change(repository, ("    from callboard.team import Team as Team\n", ""))
    git(repository, "commit", "-qam", "Drop an export")
    git(tmp_path, "clone", "-q", "--depth=1", repository.as_uri(), "clone")
    status, lines = check(tmp_path / "clone")
    assert (status, lines[1:]) == (1, ["callboard.Team: removed"])
    assert check(tmp_path / "clone", "0" * 40)[0] == 2


def test_python_type_checkers_the_check_and_the_docs_see_the_same_exports():
    script = runpy.run_path(str(CHECK))
    internal, page = script["internal_members"](ROOT), (ROOT / "docs/api.md").read_text(encoding="utf-8")
    routes = script["Surface"](ROOT, internal).routes
    documented = set(re.findall(r"`(\w+)`", re.sub(r"## Internal members.*", "", page, flags=re.DOTALL)))
    exports = {}
    for module in map(importlib.import_module, script["PUBLIC"]):
        seen = {route.rpartition(".")[2] for route in routes if route.rpartition(".")[0] == module.__name__}
        assert seen == set(module.__all__) <= documented
        exports |= {name: getattr(module, name) for name in module.__all__}
    assert {name.partition(".")[0] for name in internal} <= exports.keys()
    deep = ["AgentEvent[tool_call_started].arguments", "toolkit.BoundedWorkspace.search().matches.line", "Task.title"]
    assert {f"callboard.{route}" for route in deep} <= routes.keys()
    assert {"callboard run --model", "callboard run -m", "callboard run --mode ask"} <= script["command_line"](ROOT)


def test_every_public_name_has_a_docstring():
    """It reads the source, as the reference does, since Python makes up a docstring for a dataclass."""
    script = runpy.run_path(str(CHECK))
    routes, bare = script["Surface"](ROOT, script["internal_members"](ROOT)).routes, set()
    for route, thing in routes.items():
        is_code = thing.is_class or thing.is_function or "property" in thing.labels
        owners = thing.parent.mro() if thing.parent.is_class else ()
        versions = [thing, *(owner.members[thing.name] for owner in owners if thing.name in owner.members)]
        if is_code and "._" not in route and not any(each.docstring for each in versions):
            bare.add(thing.path)
    assert sorted(bare) == []
