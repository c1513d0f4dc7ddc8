import asyncio
import contextlib
import re
import shlex
import shutil
import socket
import subprocess
import sys
import sysconfig
import uuid
import zipfile
from pathlib import Path

import anyio
import pytest

from callboard import Agent
from callboard.core.tools.context import ToolContext
from callboard.errors import ConfigurationError, Refusal
from callboard.guards.access import Access
from callboard.messages.policy import Policy, Rule
from callboard.toolkit import ProcessRunner, ShellExecutor, build_tools, system
from tests.parts import need
from tests.scripts import steps

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap and /proc are Linux's")


@pytest.fixture
def shell(workspace):
    need("bwrap", "apt-get install bubblewrap")
    return ShellExecutor(workspace)


@pytest.fixture
def nap():
    """A sleep command that no other process has."""
    return f"sleep 600.{uuid.uuid4().int % 10**9}"


def running(command):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            found.append(path.read_text(errors="replace").replace("\0", " ").strip())
    return found.count(command)


async def until(condition):
    with anyio.fail_after(10):
        while not condition():
            await anyio.sleep(0.01)


async def test_given_environment_is_the_whole_environment(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "k")
    assert (await ProcessRunner().run(["/usr/bin/env"], env={"A": "1"})).stdout == "A=1\n"
    assert (await ProcessRunner().run(["/usr/bin/env"], env={})).stdout == ""
    assert "OPENAI" not in (await ProcessRunner().run(["env"])).stdout


async def test_only_an_argv_runs():
    with pytest.raises(ConfigurationError, match="list"):
        await ProcessRunner().run("echo hi")
    with pytest.raises(Refusal, match="could not be started"):
        await ProcessRunner().run(["no-such-program"])
    assert (await ProcessRunner().run(["echo", "$HOME; x"])).stdout == "$HOME; x\n"


async def test_output_is_bounded_utf8():
    done = await ProcessRunner(1001).run(["bash", "-c", r"yes é | head -c 900000; printf 'bad\xff' >&2; exit 3"])
    assert (done.exit_code, done.truncated, done.stderr) == (3, True, "bad\ufffd")
    assert 990 < len((done.stdout + done.stderr).encode()) <= 1001


@pytest.mark.parametrize("sandboxed", [True, False])
async def test_timeout_ends_the_whole_tree_and_keeps_the_output(shell, nap, sandboxed):
    command = f"{nap} & setsid {nap} >/dev/null 2>&1 & (setsid {nap} &); echo so far; wait"
    run = shell.run(command, timeout=1) if sandboxed else ProcessRunner().run(["bash", "-c", command], timeout=1)
    done = await run
    assert (done.timed_out, done.stdout) == (True, "so far\n")
    await until(lambda: not running(nap))


async def test_exit_and_cancel_leave_nothing_behind(shell, nap):
    assert (await ProcessRunner().run(["bash", "-c", f"{nap} & echo hi"], timeout=60)).exit_code == 0
    task = asyncio.create_task(shell.run(f"{nap} & {nap}"))
    await until(lambda: running(nap) == 2)
    task.cancel()
    await asyncio.wait([task])
    await until(lambda: not running(nap))


async def test_nonzero_exit_is_a_result(shell, call):
    assert await call("bash", command="echo out; echo err >&2; exit 7") == "out\n[stderr]\nerr\n[exit code 7]"


async def test_only_the_workspace_and_a_private_temp_folder_are_writable(shell, root, put):
    put(".git/config", "kept")
    name = uuid.uuid4().hex
    places = f"made /tmp/{name} /usr/{name} /{name} .git/{name}"
    done = await shell.run(f"for f in {places}; do touch $f && echo $f; done; touch ../{name}; mv .git old")
    assert done.stdout.split() == ["made", f"/tmp/{name}"]
    assert sorted(path.name for path in root.parent.rglob("*")) == [".git", "config", "made", "project"]
    assert not Path("/tmp", name).exists()


async def test_secrets_keys_and_the_journal_are_out_of_sight(shell, call, root, put, monkeypatch):
    for name in (".env", "a/id_rsa", ".callboard/journal.db", "state/runs.db", "hr/pay/x", "../home/.ssh/id"):
        put(name, "hunter2")
    put("plain", "visible")
    monkeypatch.setenv("HOME", str(root.parent / "home"))
    monkeypatch.setenv("ANTHROPIC_API_KEY", "hunter2")
    access = Access((Policy(deny=[Rule(path="hr/pay")]),), base=root, protected=(root / "state/runs.db",))
    for _ in range(2):
        command = "mv state s; mv hr h; cp .env c; echo > state/runs.db; env; find .. -type f | xargs cat"
        text = await call("bash", ToolContext(access=access), command=command)
        assert "visible" in text
        assert "hunter2" not in text
    assert (root / "state/runs.db").read_text() == "hunter2"


async def test_shell_writes_only_in_the_work_dir(shell, call, root):
    (root / "out").mkdir()
    await call("bash", ToolContext(access=Access(base=root, work_dir=root / "out")), command="touch a out/b")
    assert [path.name for path in root.rglob("*")] == ["out", "b"]


async def test_network_only_if_allowed(shell, workspace, call):
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        assert (await shell.run(command)).exit_code == 1
        assert (await ShellExecutor(workspace, network=True).run(command)).exit_code == 0
        allowed = ToolContext(access=Access((Policy(network="allow"),)))
        assert await call("bash", allowed, command=command) == "[exit code 0]"
        no_fetching = ToolContext(access=Access((Policy(network="allow", deny=[Rule(tool="web_fetch")]),)))
        assert (await call("bash", no_fetching, command=command)).endswith("[exit code 1]")


async def test_a_team_that_may_not_write_gets_a_read_only_shell(shell, call, put):
    path = put("a", "kept")
    context = ToolContext(access=Access((Policy(deny=[Rule(tool="write")]),), "bash", path.parent))
    said = await call("bash", context, command="cat a; echo lost > a; touch b")
    assert said.startswith("kept") and path.read_text() == "kept" and not path.with_name("b").exists()
    assert "can write only a /tmp" in await shell.briefing(context)


async def test_project_tests_run_from_its_virtual_environment(shell, root, put):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root / ".venv"], check=True)
    (packages,) = root.glob(".venv/lib/*/site-packages")
    (packages / "host.pth").write_text(sysconfig.get_path("purelib"))
    (packages / "only_here.py").write_text("ANSWER = 42")
    put("test_it.py", "import only_here\ndef test_it(tmp_path): assert only_here.ANSWER == 42")
    done = await shell.run("PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -q")
    assert (done.exit_code, "1 passed" in done.stdout) == (0, True), done


async def test_forged_virtual_environment_opens_no_folder(shell, root, put):
    note = put("../elsewhere/lib/note", "private")
    put("../python/lib/python3/os.py")
    put("../python/a/b/bin/python")
    (root.parent / "python/elsewhere").symlink_to(root.parent / "python")
    (root / "link").symlink_to(root.parent / "python/a/b")
    homes = [f"{root.parent}/elsewhere/bin", f"{root}/link/../../elsewhere/bin"]
    put(".venv/pyvenv.cfg", "".join(f"home = {home}\n" for home in homes))
    assert (await shell.run(f"cat {shlex.quote(str(note.resolve()))}")).stdout == ""


async def test_without_a_sandbox_nothing_runs(workspace, root, put, monkeypatch):
    monkeypatch.setenv("PATH", str(root.parent / "bin"))
    with pytest.raises(Refusal, match="apt-get install bubblewrap"):
        await ShellExecutor(workspace).run("echo > ran")
    put("../bin/bwrap", "#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1").chmod(0o755)
    with pytest.raises(Refusal, match=r"No permissions.*user namespaces"):
        await ShellExecutor(workspace).run("echo > ran")
    assert not list(root.iterdir())


@pytest.mark.parametrize(
    "policy", [Policy(workspace_only=False, network="allow"), Policy("full"), Policy("full", "ask", False)]
)
async def test_windows_host_shell_needs_every_guard_lifted(workspace, monkeypatch, policy):
    monkeypatch.setattr(system, "HAS_SANDBOX", False)
    monkeypatch.setattr(system, "WINDOWS", True)
    with pytest.raises(Refusal, match="no sandbox"):
        await ShellExecutor(workspace, policy=policy).run("echo hi")


async def test_no_descriptor_of_the_host_reaches_a_command(shell, put):
    put(".git/config")
    put("sub/.env")
    assert (await shell.run("ls /proc/$$/fd; true")).stdout.split() == ["0", "1", "2"]


@pytest.mark.parametrize("tracked", [True, False])
async def test_git_objects_are_hidden_if_a_secret_is_among_them(shell, root, put, tracked):
    put("app.py", "plain\n")
    put("sub/.env", "hunter2\n")
    for command in (["init", "-q"], ["add", "-f", "." if tracked else "app.py"]):
        subprocess.run([need("git", "apt-get install git"), *command], cwd=root, check=True)
    done = await shell.run("git show :sub/.env; git show :app.py")
    assert done.stdout == ("" if tracked else "plain\n")


async def test_command_cannot_plant_a_rollback_file_beside_the_journal(shell, call, root, put):
    access = Access(work_dir=root, protected=(put("runs.db"), root / "runs.db-journal"))
    text = await call("bash", ToolContext(access=access), command="echo forged > runs.db-journal")
    assert ("[exit code 1]" in text, (root / "runs.db-journal").read_text()) == (True, "")


def git(root, *words):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
    subprocess.run([need("git", "apt-get install git"), *identity, *words], cwd=root, check=True, capture_output=True)


@pytest.mark.parametrize("removal", [["rm", "--cached", ".env"], ["rm", ".env"], ["mv", ".env", "moved"]])
async def test_a_secret_in_gits_history_stays_hidden(removal, shell, root, put):
    put(".env", "hunter2\n")
    for words in (["init"], ["add", "-f", "."], ["commit", "-m", "a"], removal, ["commit", "-m", "b"]):
        git(root, *words)
    assert "hunter2" not in (await shell.run("git log -p; git show HEAD~1:.env")).stdout


async def test_git_works_without_the_credentials_in_its_configuration(shell, root, put):
    put("a.txt", "plain\n")
    for words in (["init"], ["add", "."], ["commit", "-m", "First"]):
        git(root, *words)
    git(root, "remote", "add", "origin", "https://me:hunter2@git.example/shop.git")
    git(root, "config", "http.https://git.example/.extraheader", "AUTHORIZATION: basic hunter2")
    done = await shell.run("git remote -v && git config -l && cat .git/config && git log -p")
    assert "https://git.example/shop.git" in done.stdout and "+plain" in done.stdout and "hunter2" not in done.stdout


async def test_keys_journals_and_archives_of_secrets_are_hidden_under_any_name(shell, root, put):
    key = f"-----BEGIN PRIVATE KEY-----\n{'hunter2' * 9}\n-----END PRIVATE KEY-----\n"
    put("deploy", key), put("settings.py", f'KEY = """{key}"""\nDEBUG = True\n'), put(".docker/config.json", "hunter2")
    await Agent("a", steps("Done.")).run("hunter2", journal=root / "other.db")
    for name, member in (("backup.zip", "app/.env"), ("data.zip", "rows.csv")):
        with zipfile.ZipFile(root / name, "w") as archive:
            archive.writestr(member, "hunter2" if name == "backup.zip" else "open rows")
    shown = (await shell.run("cat deploy settings.py .docker/config.json other.db* *.zip")).stdout
    assert "hunter2" not in shown and "DEBUG = True" in shown and "open rows" in shown


async def test_a_path_that_may_not_be_edited_is_read_only(shell, call, root, put):
    path = put("books/ledger.csv", "kept\n")
    context = ToolContext(access=Access((Policy(deny=[Rule(tool="edit", path="*.csv")]),), "bash", root))
    text = await call("bash", context, command="cat books/*; echo lost > books/ledger.csv; mv books gone")
    assert text.startswith("kept") and path.read_text() == "kept\n"


async def test_a_command_cannot_leave_code_for_the_host(shell, root, put, monkeypatch):
    monkeypatch.syspath_prepend(root)
    script = put("tools.py", "kept = True\n")
    build_tools(root, [], scripts=script)
    made = "echo > colorsys.py; mkdir real; echo > real/__init__.py; ln -s real wave; echo > ordinary.py"
    done = await shell.run(f"echo lost > tools.py; rm tools.py; {made}; git init -q; echo > .git/hooks/pre-commit")
    assert script.read_text() == "kept = True\n" and done.stderr.count("was renamed") == 3
    left = ["colorsys.py", "wave", ".git/hooks/pre-commit", ".git/config", "real/__init__.py", "ordinary.py"]
    assert [name for name in left if (root / name).exists()] == left[3:]


@pytest.mark.parametrize("deny", [[], [Rule(host="*.internal")]])
async def test_a_denied_host_keeps_the_shell_off_the_network(deny, tools):
    context = ToolContext(access=Access((Policy("full", deny=deny),)))
    assert ("no network" in await tools["bash"].briefing(context)) == bool(deny)


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
@pytest.mark.parametrize("size", [1100, 1_000_000])
async def test_long_output_keeps_its_start_and_its_real_end(stream, size):
    program = f"import sys; print('START' + 'é' * {size} + 'FAILED', file=sys.{stream})"
    done = await ProcessRunner(max_output=2000).run([sys.executable, "-X", "utf8", "-c", program])
    text = getattr(done, stream)
    assert done.truncated and len(text.encode()) <= 2000
    assert re.fullmatch(r"STARTé+\n\[.*left out.*\]\né+FAILED\n", text)


async def test_a_slow_start_of_the_sandbox_is_not_charged_to_the_command(shell, tmp_path_factory, monkeypatch):
    slow = tmp_path_factory.mktemp("programs") / "bwrap"
    slow.write_text(f'#!/bin/bash\n[ "$1" = --help ] || sleep 3\nexec {shutil.which("bwrap")} "$@"\n')
    slow.chmod(0o755)
    monkeypatch.setattr(system, "find_program", lambda name, root: str(slow) if name == "bwrap" else shutil.which(name))
    done = await shell.run("echo hi", timeout=2)
    assert (done.stdout, done.timed_out) == ("hi\n", False)


@pytest.mark.parametrize("rule", [Rule(tool="write", path="*.lock"), Rule(path="*.lock")])
async def test_a_command_cannot_leave_a_file_that_a_rule_denies(rule, shell, call, root, put):
    put("old.lock", "kept")
    context = ToolContext(access=Access((Policy(deny=[rule]),), "bash", root))
    text = await call("bash", context, command="mkdir a; echo y > a/new.lock; echo y > a/free")
    assert "denies writing a/new.lock" in text and (root / "a/free").exists()
    assert list(root.rglob("*.lock")) == [root / "old.lock"]
    assert "renamed" not in await call("bash", context, command="true")
    (held,) = root.glob("a/new.lock.held-*")
    assert held.read_text() == "y\n"
    assert (await call("bash", context, command="cat a/new*")).startswith("y") == bool(rule.tool)


async def test_a_secret_is_hidden_in_any_archive_at_any_depth(shell, root):
    files = {".env": "hunter2", "app.yml": "token: hunter2Zr2Lw9Xk4Tb8Nv", "Main.class": "open code"}
    for number, (member, text) in enumerate(files.items()):
        with zipfile.ZipFile(root / f"{number}.jar", "w") as archive:
            archive.writestr(member, text)
        subprocess.run(["tar", "cf", f"{number}.tar", f"{number}.jar"], cwd=root, check=True)
    shown = (await shell.run("cat *.jar *.tar")).stdout
    assert "hunter2" not in shown and shown.count("open code") == 2


async def test_a_hidden_files_credential_is_redacted_wherever_a_command_finds_it(shell, put):
    put(".env", "STAGE=production\nAPI_KEY=q7Zr2Lw9Xk4Tb8Nv3Hs6\n")
    put("dump.bin", "production q7Zr2Lw9Xk4Tb8Nv3Hs6")
    assert (await shell.run("cat dump.bin")).stdout == "production [REDACTED]"


@pytest.mark.parametrize("name", [".env", "notes"])
async def test_a_bare_repositorys_objects_are_hidden_if_a_secret_is_among_them(name, shell, root, put):
    put(f"../source/{name}", "hunter2")
    need("git", "apt-get install git")
    script = "git init -q; git add -f .; git -c user.name=a -c user.email=a@b commit -qm a; "
    script += "git clone -q --bare . ../project/m"
    subprocess.run(["sh", "-ec", script], cwd=root.parent / "source", check=True)
    assert (await shell.run(f"git --git-dir=m show HEAD:{name}")).stdout == "hunter2" * (name == "notes")
