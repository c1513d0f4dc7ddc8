"""Install Callboard with pip outside the checkout, as a stranger would, and use it.

By default: the wheel, without extras. It needs uv, git and a package index.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from tests.scripts import call  # noqa: E402
from tests.standin import StandIn  # noqa: E402


def build(folder: Path) -> Path:
    """The wheel is made from the sdist, and holds the package's tracked files and nothing else."""
    subprocess.run(["uv", "build", "--quiet", "--out-dir", folder, ROOT], check=True)
    [wheel], [sdist] = folder.glob("*.whl"), folder.glob("*.tar.gz")
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    known = {name for name in subprocess.check_output(listing, cwd=ROOT, text=True).split() if (ROOT / name).exists()}
    with zipfile.ZipFile(wheel) as packed, tarfile.open(sdist) as source:
        code = {name for name in packed.namelist() if ".dist-info/" not in name}
        assert not (odd := code ^ {name for name in known if name.startswith("callboard/")}), odd
        assert any(name.endswith("/licenses/LICENSE") for name in packed.namelist())
        assert not (odd := {name.partition("/")[2] for name in source.getnames()} - known - {"PKG-INFO"}), odd
    return wheel


def install_and_use(home: Path, requirement: str, python: str, user: str | None) -> None:
    work, programs = home / "work", home / "venv/bin"
    work.mkdir(parents=True)
    (work / "notes.txt").write_text("Sales rose.\n")
    (work / "example.py").write_text(re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[0])
    if user:
        for path in (home, work):
            shutil.chown(path, user)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("CALLBOARD_", "PYTHON"))}
    env = inherited | {"HOME": str(home), "TMPDIR": str(home), "PIP_NO_COMPILE": "0"}  # pip reads 0 as "do not".

    def run(*command: object, status: int = 0, **more: str) -> str:
        done = subprocess.run(
            list(map(str, command)), cwd=work, env=env | more, user=user, input="", capture_output=True, text=True
        )
        assert done.returncode == status, (command, done.returncode, done.stdout, done.stderr)
        return done.stdout + done.stderr

    def missing_extras() -> dict[str, str]:
        checks = json.loads(run(programs / "callboard", "doctor", "--json"))
        return {c["name"]: c["detail"] for c in checks if c["name"].startswith("extra") and c["status"] != "ok"}

    run(python, "-m", "venv", home / "venv")
    run(programs / "pip", "install", "--quiet", requirement)
    demo = run(programs / "callboard", "demo")
    assert "Killed the team's process" in demo and "INV-1002: the invoice says 489.90" in demo, demo

    with StandIn([call("publish", text="Sales rose.")]) as server:
        assert run(programs / "python", "example.py", **server.env).startswith("waiting")
    assert "r1 (approval) lead: publish" in run(programs / "callboard", "runs")

    if "[all]" in requirement:
        assert not missing_extras()
    else:
        advice = run(programs / "callboard", "acp", status=2).partition("Install it with: ")[2]
        run(*shlex.split(advice))
        assert "extra acp" not in (missing := missing_extras()) and "extra tui" in missing
    run(programs / "callboard", "acp")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every-way", action="store_true", help="also from a git URL (of HEAD), and with all extras")
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--user", help="as root: install and run as this user, who must be able to run --python")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        sources = [build(folder).as_uri()]
        if given.every_way:
            subprocess.run(["git", "clone", "--quiet", "--bare", "--no-local", ROOT, folder / "clone.git"], check=True)
            for path in (folder / "clone.git", *(folder / "clone.git").rglob("*")) if given.user else ():
                shutil.chown(path, given.user)
            sources.append(f"git+file://localhost{folder}/clone.git")  # Older pips want a host.
        ways = [f"callboard{extra} @ {url}" for url in sources for extra in ["", *["[all]"] * given.every_way]]
        for number, requirement in enumerate(ways):
            install_and_use(folder / f"home{number}", requirement, given.python, given.user)
            print(f"Works: pip install '{requirement}'", flush=True)


if __name__ == "__main__":
    main()
