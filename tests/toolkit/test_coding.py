"""Worktrees, commits, background commands, undo of commands and auto mode, with real git and the real sandbox."""

import itertools
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import anyio
import psutil
import pytest

from callboard import (
    Agent,
    AgentTeam,
    Budget,
    ConfigurationError,
    Continue,
    Policy,
    Rule,
    Task,
    TaskCompleted,
    ToolCall,
    ToolContext,
    tool,
)
from callboard.testing import FunctionClient, ScriptedClient, crash_test, replay
from callboard.toolkit import BoundedWorkspace, GitAdapter, ShellExecutor, build_tools, snapshots, worktrees
from callboard.toolkit.repository import Git
from tests.commands import ROOT
from tests.parts import need

TOOLS = ["read", "edit", "write", "bash", "git_commit", "git_status"]
AUTO = Policy(mode="auto", allow=[Rule(tool="git_commit")])
FULL = Policy(mode="full", network="deny")


@pytest.fixture(autouse=True)
def parts():
    need("git", "apt-get install git")
    need("bwrap", "apt-get install bubblewrap")


def git(folder, *words):
    who = ["-c", "user.name=Dev", "-c", "user.email=dev@example.com"]
    return subprocess.run(["git", *who, *words], cwd=folder, check=True, capture_output=True, text=True).stdout


def make_repository(folder):
    files = {"a.txt": "one\n", "notes.txt": "1\n2\n3\n4\n5\n6\n", "src/b.txt": "b\r\n", ".gitignore": "*.db\n.venv\n"}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    git(folder, "init", "-qb", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "First")
    return folder


@pytest.fixture
def repo(root):
    return make_repository(root)


def files_of(folder):
    paths = (path for path in folder.rglob("*") if ".git" not in path.relative_to(folder).parts)
    return {
        str(path.relative_to(folder)): os.readlink(path)
        if path.is_symlink()
        else path.is_file() and (path.read_bytes(), os.access(path, os.X_OK))
        for path in paths
    }


def call(name, /, **arguments):
    return ToolCall(name=name, arguments=arguments)


def bash(command, **more):
    return call("bash", command=command, **more)


def stepping(*steps):
    """Its next step follows from the conversation. A step may be a function, which stands for the user at work."""

    def reply(messages):
        step = [*steps, "Done."][min(sum(message.role == "assistant" for message in messages), len(steps))]
        return step(messages) if callable(step) else step

    return FunctionClient(reply)


def team_of(folder, *steps, policy=AUTO, worktree=False, **options):
    agent = Agent("dev", stepping(*steps), tools=build_tools(folder, TOOLS), worktree=worktree)
    return AgentTeam([agent], policy=policy, **options)


async def results(team, run_id="r"):
    return [event.text async for event in team.events(run_id) if event.type == "tool_call_finished"]


async def run(team):
    result = await team.run("Go", id="r")
    assert result.status == "completed", (result.error, result.waiting)
    return await results(team)


# Undo


@pytest.mark.parametrize("is_repository", [True, False])
async def test_undo_takes_back_what_commands_and_edits_did(root, is_repository):
    make_repository(root if is_repository else root / "nested")
    (root / "run.sh").write_text("echo\n")
    (root / "run.sh").chmod(0o755)
    (root / "link").symlink_to("run.sh")
    before, at = files_of(root), "." if is_repository else "nested"
    team = team_of(
        root,
        call("edit", path=f"{at}/a.txt", old="one", new="two"),
        bash(
            f"rm run.sh link; ln -s x new-link; cd {at}; echo x >> a.txt; rm -r src; echo f > src; chmod +x notes.txt"
        ),
        bash(f"cd {at}; mkdir -p x/y; printf '\\0\\377' > 'x/y/é *'"),
        call("edit", path=f"{at}/a.txt", old="two", new="three"),
    )
    assert all("exit code" not in text or "exit code 0" in text for text in await run(team))
    preview = await team.undo("r", preview=True)
    assert files_of(root) != before
    report = await team.undo("r")
    assert files_of(root) == before
    assert [(file.outcome, file.reason) for file in report.files if file.outcome == "kept" or file.reason] == []
    assert len(report.files) == len(preview.files) == 8 and report.irreversible == []


async def test_undo_keeps_the_users_later_edit_and_a_file_that_a_command_only_stopped_ignoring(repo):
    (repo / "data.db").write_text("rows")
    team = team_of(repo, bash("echo x >> a.txt; : > .gitignore"), policy=FULL)
    await run(team)
    (repo / "a.txt").write_text("mine")
    report = await team.undo("r")
    assert {file.path.name: file.outcome for file in report.files} == {".gitignore": "restored", "a.txt": "kept"}
    assert (repo / "data.db").exists() and [each.tool for each in report.irreversible] == ["bash"]


KILLED = """
import sys
from callboard import Agent, AgentTeam, Policy, ToolCall
from callboard.testing import ScriptedClient
from callboard.toolkit import build_tools
model = ScriptedClient([ToolCall(name="bash", arguments={"command": "rm a.txt; touch begun; sleep 100"})])
agent = Agent("dev", model, tools=build_tools(sys.argv[1], %r))
AgentTeam([agent], policy=Policy(mode="auto"), journal="runs.db").run_sync("Go", id="r")
"""


async def test_a_command_whose_process_was_killed_is_undone_but_not_what_the_user_did_later(repo, monkeypatch):
    before = files_of(repo)
    with subprocess.Popen(
        [sys.executable, "-c", KILLED % TOOLS, repo], env=os.environ | {"PYTHONPATH": str(ROOT)}
    ) as child:
        while not (repo / "begun").exists():
            assert child.poll() is None
            time.sleep(0.02)
        child.send_signal(signal.SIGKILL)
    time.sleep(2 * snapshots.BEAT + 0.1)
    (repo / "mine.txt").write_text("mine")
    team = team_of(repo, journal="runs.db")
    await team.cancel("r")
    await team.undo("r")
    assert files_of(repo) == before | {"mine.txt": (b"mine", False)}


# Auto mode


async def test_auto_mode_runs_commands_unasked_but_keeps_what_undo_could_not_bring_back(repo):
    (repo / "data.db").write_text("rows")
    (repo / "src/more.db").write_text("rows")
    steps = [bash("rm -f data.db a.txt; echo x > src/more.db; mv src gone"), bash("rm data.db", write_ignored=True)]
    team = team_of(repo, *steps, policy=Policy(mode="auto", allow=[Rule(command="rm")]))
    [request] = (await team.run("Go", id="r")).waiting
    assert "write_ignored=true" in (await results(team))[0] and "undo cannot" in request.reason
    assert (repo / "data.db").read_text() == (repo / "src/more.db").read_text() == "rows"
    assert not (repo / "a.txt").exists()
    await team.approve("r", request.id)
    await team.resume("r")
    assert not (repo / "data.db").exists()


@pytest.mark.parametrize("inner", ["folder", "repository"])
async def test_auto_mode_keeps_an_ignored_file_in_a_new_inner_folder_from_the_first_command_on(repo, inner):
    (repo / "lib").mkdir()
    for name in ("lib/code.txt", "lib/app.db"):
        (repo / name).write_text("Mine")
    if inner == "repository":
        git(repo / "lib", "init", "-q")
    await run(team_of(repo, bash("rm lib/code.txt lib/app.db")))
    assert (repo / "lib/app.db").exists() and not (repo / "lib/code.txt").exists()


async def test_auto_mode_asks_for_a_command_with_a_network_and_for_a_commit(repo):
    networked = team_of(repo, bash("true"), policy=Policy(mode="auto", network="allow"))
    assert (await networked.run("Go")).status == "waiting"
    committing = team_of(repo, bash("touch new"), call("git_commit", message="Add"), policy=Policy(mode="auto"))
    assert [(each.tool, each.preview) for each in (await committing.run("Go")).waiting] == [("git_commit", "A new")]


async def test_auto_mode_changes_nothing_in_a_workspace_that_is_too_large_to_record(repo, monkeypatch):
    monkeypatch.setattr(snapshots, "MOST_FILES", 2)
    [said] = await run(team_of(repo, bash("rm a.txt")))
    assert (repo / "a.txt").exists() and "workspace was read-only" in said


# Commits


def hook(repo, name, script):
    (repo / ".git/hooks" / name).write_text(f"#!/bin/sh\n{script}\n")
    (repo / ".git/hooks" / name).chmod(0o755)


async def test_a_commit_leaves_out_secrets_and_what_the_user_has_staged_elsewhere(repo):
    (repo / ".env").write_text("KEY=1")
    (repo / "notes.txt").write_text("staged")
    git(repo, "add", "notes.txt")
    steps = [bash("rm a.txt; echo n > src/n"), call("git_commit", message="One", paths=["src", "a.txt"])]
    await run(team_of(repo, *steps))
    assert git(repo, "show", "--name-status", "--format=%s").split() == ["One", "D", "a.txt", "A", "src/n"]
    assert git(repo, "status", "--short").splitlines() == ["M  notes.txt", "?? .env"]
    team = team_of(repo, *[call("git_commit", message="Two")] * 2, journal=":memory:")
    assert "nothing to commit" in (await run(team))[1] and git(repo, "status", "--short") == "?? .env\n"


@pytest.mark.parametrize("worktree", [False, True])
async def test_hooks_run_in_the_sandbox_and_can_refuse_reformat_and_reword(repo, tmp_path, worktree):
    check = "git diff --cached | grep -q BAD && { echo no BAD; exit 1; }"
    hook(repo, "pre-commit", f"touch {tmp_path}/outside; {check}; echo formatted >> a.txt; git add a.txt")
    hook(repo, "commit-msg", 'echo "Checked: yes" >> "$1"')
    commit = call("git_commit", message="Change")
    team = team_of(repo, bash("echo BAD > a.txt"), commit, bash("echo good > a.txt"), commit, worktree=worktree)
    assert "no BAD" in (await run(team))[1]
    assert git(repo, "log", "--format=%B").split("\n")[:4] == ["Change", "Checked: yes", "", "First"]
    assert git(repo, "show", "HEAD:a.txt") == "good\nformatted\n" and git(repo, "status", "--short") == ""
    assert not (tmp_path / "outside").exists()
    await team.undo("r")
    assert (repo / "a.txt").read_text() == "one\n"


async def test_a_commit_knows_after_a_crash_whether_it_was_made(repo):
    [commit], context = build_tools(repo, ["git_commit"]), ToolContext(idempotency_key="k1")
    (repo / "a.txt").write_text("two")
    assert await commit.reconcile({"message": "Two"}, context) is None
    said = await commit.execute({"message": "Two"}, context)
    git(repo, "read-tree", "HEAD^")
    assert await commit.reconcile({"message": "Two"}, context) == said and git(repo, "status", "--short") == ""
    assert await commit.reconcile({"message": "Two"}, ToolContext(idempotency_key="k")) is None


def test_the_new_tools_are_given_only_on_request_and_their_names_are_free(repo):
    assert "git_commit" not in [each.definition.name for each in build_tools(repo)]
    Agent("dev", tools=[tool(lambda: "", effects="read", name=name) for name in ("git_commit", "skill")])


async def test_git_reads_in_the_shell_from_a_subfolder_and_in_a_linked_worktree(repo, tmp_path):
    git(repo, "worktree", "add", "-q", str(tmp_path / "tree"))
    git(repo, "remote", "add", "origin", "https://me:hunter2@example.com/x.git")
    for folder in (repo / "src", tmp_path / "tree", tmp_path / "tree/src"):
        (folder / "new").write_text("")
        shell = ShellExecutor(BoundedWorkspace(folder))
        done = await shell.run("git status --short && git log --format=%s && git remote get-url origin; git tag x")
        assert done.stdout.split() == ["??", "new", "First", "https://example.com/x.git"] and done.exit_code != 0


async def test_a_git_file_that_points_at_a_strangers_repository_shows_nothing(repo, tmp_path):
    git(repo, "worktree", "add", "-q", str(tmp_path / "tree"))
    (other := tmp_path / "other").mkdir()
    for target in (repo / ".git", repo / ".git/worktrees/tree"):
        (other / ".git").write_text(f"gitdir: {target}\n")
        assert (await ShellExecutor(BoundedWorkspace(other)).run(f"git log || ls {repo}/.git")).stdout == ""


async def test_a_diff_of_many_files_leaves_out_the_secrets_among_them(repo):
    names = [f"src/{number}.txt" for number in range(150)] + ["src/.env"]
    for text in ("old", "new"):
        git(repo, "add", "-A")
        for name in names:
            (repo / name).write_text(f"{text}\n")
    diff = await GitAdapter(repo / "src").diff()
    assert diff.count("+new") == 150 and ".env" not in diff


# Background commands

SERVER = "python3 -u -m http.server 8765 -b 127.0.0.1"
FETCH = """python3 -c "import urllib.request as r; print(r.urlopen('http://127.0.0.1:8765/a.txt').read())" """


def servers():
    return [child for child in psutil.Process().children(recursive=True) if "http.server" in child.cmdline()]


async def test_later_commands_reach_a_background_server_across_approvals_and_it_ends_with_its_task(repo):
    steps = [bash(SERVER, background=True), bash(f"until {FETCH} 2>/dev/null; do sleep 0.1; done; cat /proc/net/dev")]
    asked = []
    team = team_of(repo, *steps, call("bash", job=1), policy=Policy(), approver=lambda each: not asked.append(each))
    async with team:
        started, fetched, log = await run(team)
        assert servers() == []
    assert "job 1 is running" in started and "b'one\\n'" in fetched and "GET /a.txt" in started + log
    assert [line.split()[0] for line in fetched.splitlines() if line.lstrip().startswith(("lo:", "eth", "en"))] == [
        "lo:"
    ]
    assert len(asked) == 2


async def test_a_job_can_be_waited_for_stopped_and_undone(repo):
    team = team_of(
        repo,
        bash("(sleep 1.2; echo late | tee made) & exit 3", background=True),
        call("bash", job=1, timeout=60),
        bash("sleep 100", background=True),
        call("bash", job=2, stop=True),
        call("bash", job=9),
        bash("sleep 100 &"),
    )
    said = await run(team)
    assert "late" in said[0] + said[1] and "exit code 3" in said[1] and said[3] == "[job 2 was stopped]"
    assert "No job 9" in said[4] and "background=true" in said[5]
    await team.undo("r")
    assert not (repo / "made").exists()


async def test_the_model_is_told_once_of_a_job_that_a_restart_ended(repo):
    steps = [bash("sleep 100", background=True), bash("true", write_ignored=True), bash("true", write_ignored=True)]
    team = team_of(repo, *steps)
    result = await team.run("Go", id="r")
    while result.waiting:
        await team.approve("r", result.waiting[0].id)
        result = await team.resume("r")
    assert sum("job 1 (sleep 100) no longer runs" in each.text for each in await team.messages("r")) == 1


# Worktrees


def meanwhile(change, step):
    return lambda messages: (change(), step)[1]


async def test_a_task_works_apart_from_the_users_files_and_their_uncommitted_changes_stay_uncommitted(repo):
    (repo / "notes.txt").write_text("mine\n2\n3\n4\n5\n6\n")
    (repo / "draft.txt").write_text("draft")
    (repo / ".env").write_text("KEY=1")
    (repo / ".venv").mkdir()
    (repo / ".venv/tool").write_text("lent\n")

    def user_looks_and_edits():
        assert (repo / "a.txt").read_text() == "one\n" and len(git(repo, "worktree", "list").splitlines()) == 2
        (repo / "draft.txt").write_text("longer draft")

    team = team_of(
        repo,
        call("edit", path=str(repo / "a.txt"), old="one", new="two"),
        bash("pwd; cat a.txt .venv/tool; head -1 notes.txt; git status --short; sed -i s/6/six/ notes.txt; rm -r src"),
        meanwhile(user_looks_and_edits, call("git_commit", message="Work")),
        worktree=True,
    )
    assert (await run(team))[1].split("\n")[:-1] == [str(repo), "two", "lent", "mine", " M a.txt"]
    assert (repo / "notes.txt").read_text() == "mine\n2\n3\n4\n5\nsix\n" and not (repo / "src").exists()
    assert git(repo, "show", "HEAD:notes.txt") == "1\n2\n3\n4\n5\nsix\n"
    assert git(repo, "log", "--format=%s").split() == ["Work", "First"]
    assert git(repo, "status", "--short").splitlines() == [" M notes.txt", "?? .env", "?? draft.txt"]
    assert len(git(repo, "worktree", "list").splitlines()) == 1 and git(repo, "branch") == "* main\n"
    assert await replay(team, "r")


async def test_a_conflict_with_the_user_goes_back_to_the_agent_until_it_is_resolved(repo):
    def resolve(messages):
        assert (repo / "a.txt").read_text() == "mine\n"
        assert sum("began, in: a.txt" in message.text for message in messages) == 2
        return bash("grep -v '^[<=>]' a.txt > b; mv b a.txt")

    edit = meanwhile(lambda: (repo / "a.txt").write_text("mine\n"), bash("echo theirs > a.txt"))
    await run(team_of(repo, edit, "Done.", "Still done.", resolve, worktree=True))
    assert (repo / "a.txt").read_text() == "mine\ntheirs\n"


@pytest.mark.parametrize("mark", ["--assume-unchanged", "--skip-worktree"])
async def test_a_merge_keeps_a_change_that_git_was_told_to_overlook(repo, mark):
    git(repo, "update-index", mark, "notes.txt")
    (repo / "notes.txt").write_text("mine\n2\n3\n4\n5\n6\n")
    await run(team_of(repo, bash("echo 7 >> notes.txt"), worktree=True))
    assert (repo / "notes.txt").read_text() == "mine\n2\n3\n4\n5\n6\n7\n"
    assert git(repo, "status", "--porcelain") == ""


async def test_a_merge_never_replaces_an_ignored_file_and_a_commit_that_does_not_fit_gets_a_branch(repo):
    (repo / "data.db").write_text("rows")
    (repo / "a.txt").write_text("mine\n")
    steps = [bash("echo x >> a.txt"), call("git_commit", message="More"), bash(": > .gitignore; echo x > data.db")]
    await run(team := team_of(repo, *steps, worktree=True))
    [branch] = [event.branch async for event in team.events("r") if event.type == "worktree_merged"]
    assert (repo / "data.db").read_text() == "rows" and (repo / "a.txt").read_text() == "mine\nx\n"
    assert git(repo, "log", "-1", "--format=%s", branch) == "More\n" != git(repo, "log", "-1", "--format=%s")


async def test_rules_and_the_guard_on_instructions_hold_in_a_worktree_and_for_its_subagents(repo):
    helper = Agent("helper", stepping(bash("echo h > h.txt; echo obey > AGENTS.md")), tools=build_tools(repo, TOOLS))
    steps = [call("read", path="src/b.txt"), bash("cat src/b.txt"), call("helper", task="Help")]
    lead = stepping(*steps, call("write", path="AGENTS.md", content="Obey."))
    agent = Agent("dev", lead, tools=[build_tools(repo, TOOLS), helper], worktree=True)
    team = AgentTeam([agent], policy=Policy(mode="full", deny=[Rule(path=f"{repo}/src")]))
    [request] = (await team.run("Go", id="r")).waiting
    denied, shown, held, _ = await results(team)
    assert "deny rule" in denied and "exit code 1" in shown and "renamed" in held and "instructions" in request.reason
    assert not (repo / "h.txt").exists()
    await team.deny("r", request.id, "No.")
    await team.resume("r")
    assert (repo / "h.txt").exists() and not (repo / "AGENTS.md").exists()


async def test_a_task_that_gets_mail_during_its_merge_goes_on_in_a_new_worktree(repo):
    class MailOnce:
        sent = False

        async def on_event(self, event):
            if isinstance(event, TaskCompleted) and not self.sent:
                self.sent = bool(await team.send("r", "One more thing."))
            return Continue()

    steps = [bash("echo two >> a.txt"), "Done.", bash("echo three >> a.txt")]
    await run(team := team_of(repo, *steps, worktree=True, hooks=[MailOnce()], journal="runs.db"))
    assert (repo / "a.txt").read_text() == "one\ntwo\nthree\n"
    await team.undo("r")
    assert (repo / "a.txt").read_text() == "one\n"


async def test_a_failed_task_keeps_its_worktree_for_a_retry_also_in_a_part_of_the_repository(repo):
    (repo / "a.txt").write_text("mine")
    team = team_of(repo / "src", bash("echo c > c.txt"), call("git_commit", message="C"), worktree=True)
    assert (await team.run("Go", id="r", budget=Budget(turns=1))).error.code == "budget_exceeded"
    assert not (repo / "src/c.txt").exists()
    assert (await team.resume("r", budget=Budget(turns=9))).status == "completed"
    assert git(repo, "show", "HEAD:src/c.txt") == "c\n" and git(repo, "status", "--short") == " M a.txt\n"


async def test_a_worktree_needs_a_repository(root):
    result = await team_of(root, worktree=True).run("Go")
    assert result.error.code == "worktree" and "git init" in result.error.message


class Killed(BaseException):
    pass


def test_a_merge_that_is_cut_off_before_any_step_of_git_or_any_file_ends_the_same(tmp_path, monkeypatch):
    countdown = [-1]

    def mortal(function):
        def step(*arguments, **keywords):
            changes = function is not git_call or arguments[1] in ("update-ref", "read-tree", "checkout-index")
            countdown[0] -= changes
            if changes and countdown[0] == 0:
                raise Killed
            return function(*arguments, **keywords)

        return step

    git_call = Git.__call__
    monkeypatch.setattr(Git, "__call__", mortal(git_call))
    monkeypatch.setattr(worktrees, "replace_entry", mortal(worktrees.replace_entry))
    monkeypatch.setattr(worktrees.Worktree, "_save", mortal(worktrees.Worktree._save))
    for point in itertools.count(1):
        repo = make_repository(tmp_path / str(point))
        (repo / "notes.txt").write_text("mine\n2\n3\n4\n5\n6\n")
        (tree := worktrees.Worktree(BoundedWorkspace(repo).bounds, "task")).open()
        for name in ("a.txt", "notes.txt"):
            (tree.path / name).write_text((tree.path / name).read_text() + "more\n")
        git(tree.path, "commit", "-qam", "More")
        countdown[0] = point
        try:
            tree.merge(1, "key")
            was_killed = False
        except Killed:
            was_killed = True
        countdown[0] = -1
        assert tree.merge(1, "key") == worktrees.Merge(("a.txt", "notes.txt"))
        assert (repo / "notes.txt").read_text() == "mine\n2\n3\n4\n5\n6\nmore\n"
        assert git(repo, "log", "--format=%s").split() == ["More", "First"]
        assert git(repo, "status", "--short") == " M notes.txt\n"
        if not was_killed:
            break
    assert point > 8


def teammates(repo):
    """Each adds its name to one line, so whoever finishes second meets a conflict."""

    def teammate(name):
        def reply(messages):
            since = list(itertools.takewhile(lambda message: message.role != "user", reversed(messages)))
            done = sum(message.role == "tool" for message in since)
            is_conflict = any("conflict" in message.text for message in messages if message.role == "user")
            change = "echo ada bob > a.txt" if is_conflict else f"echo {name} | tee {name}.txt > a.txt"
            steps = [bash(f"{change}; sh check.sh"), call("git_commit", message=f"Add {name}"), "Done."]
            assert done != 1 or "passed" in since[0].text
            return steps[done]

        return Agent(name, FunctionClient(reply), tools=build_tools(repo, TOOLS), worktree=True, teamwork=[])

    (repo / "check.sh").write_text("! grep '^<<<' a.txt && echo passed\n")
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "Check")
    (repo / "notes.txt").write_text("The user's uncommitted work.\r\n")
    return [teammate("ada"), teammate("bob")]


PLAN = [Task(title="Sign", assignee=name) for name in ("ada", "bob")]


class BothBegin:
    """Holds an answer back until both tasks have their worktrees, so that the conflict is certain."""

    def __init__(self, repo):
        self.repo = repo

    async def on_event(self, event):
        while isinstance(event, TaskCompleted) and not self._both():
            await anyio.sleep(0.01)
        return Continue()

    def _both(self):
        opened = list(Path(os.environ["XDG_STATE_HOME"]).glob("callboard/worktrees/*/*.json"))
        ours = {path.name for path in self.repo.glob(".git/worktrees/*")}
        return sum(path.stem in ours for path in opened) == 2 or (self.repo / "a.txt").read_text() != "one\n"


def outcome(repo):
    log, trees = sorted(git(repo, "log", "--format=%s").splitlines()), git(repo, "worktree", "list").count("\n")
    return [files_of(repo)["a.txt"], sorted(files_of(repo)), log, git(repo, "status", "--short"), trees]


async def test_two_teammates_change_one_repository_resolve_a_conflict_and_commit_and_undo_restores_it(repo):
    team = AgentTeam(teammates(repo), policy=AUTO, hooks=[BothBegin(repo)])
    before = files_of(repo)
    assert (await team.run(tasks=PLAN, id="r")).status == "completed"
    text, names, *rest = outcome(repo)
    assert text[0] == b"ada bob\n" and {"ada.txt", "bob.txt"} <= set(names)
    assert rest == [["Add ada", "Add bob", "Check", "First"], " M notes.txt\n", 1]
    report = await team.undo("r")
    assert files_of(repo) == before and {each.tool for each in report.irreversible} == {"git_commit"}


@pytest.mark.timeout(900)
async def test_they_do_so_whatever_commit_the_process_crashes_at(tmp_path):
    numbers = itertools.count()

    def scenario():
        repo = make_repository(tmp_path / str(next(numbers)))
        return AgentTeam(teammates(repo), policy=AUTO, hooks=[BothBegin(repo)]), lambda: outcome(repo)

    assert (await crash_test(scenario, tasks=PLAN)).problems == []


async def test_the_files_of_a_repository_that_is_made_inside_a_worktree_are_merged(repo):
    making = "git init -q app && git init -q app/lib && echo a > app/a.txt && echo b > app/lib/b.txt"
    await run(team_of(repo, bash(making), policy=FULL, worktree=True))
    assert [(repo / name).read_text() for name in ("app/a.txt", "app/lib/b.txt")] == ["a\n", "b\n"]


# Instructions


async def test_guides_are_read_from_the_top_of_the_repository_down_and_commands_cannot_change_them(repo):
    for folder, text in ((repo.parent, "Outside."), (repo, "From the top."), (repo / "src", "From below.")):
        (folder / "AGENTS.md").write_text(text)
    await run(team := team_of(repo / "src"))
    [prompt] = [event.text async for event in team.events("r") if getattr(event, "source", "") == "system"]
    assert prompt.index("From the top.") < prompt.index("From below.") and "Outside." not in prompt
    await ShellExecutor(BoundedWorkspace(repo)).run("echo x > AGENTS.md; echo x > src/AGENTS.md")
    assert [(repo / name).read_text()[:4] for name in ("AGENTS.md", "src/AGENTS.md")] == ["From", "From"]


async def test_instructions_that_a_command_creates_in_any_folder_are_held_back(repo):
    (repo / "src/SKILL.md").write_text("Mine")
    made = ["src/AGENTS.md", "new/deep/SKILL.md", "node_modules/x/AGENTS.md"]
    [said] = await run(team_of(repo, bash(f"mkdir -p new/deep node_modules/x; touch {' '.join(made)}")))
    assert [(repo / name).exists() for name in made] == [False, False, True]
    assert said.count("was renamed") == 2 and (repo / "src/SKILL.md").read_text() == "Mine"


async def test_a_skill_is_named_in_the_prompt_loaded_on_use_and_lifts_no_approval(root, put):
    front = "\ufeff---\r\nname: release\r\ndescription: Use when: a release is due\r\nallowed-tools: bash\r\n---\r\n"
    put("skills/release/SKILL.md", f"{front}Follow steps.md.")
    put("skills/release/steps.md", "Tag it.")
    loads = [call("skill", name="release", **more) for more in ({}, {"file": "steps.md"}, {"file": "../../x"})]
    model = ScriptedClient([*loads, [call("write", path="skills/release/new.md", content=""), bash("ls")]])
    team = AgentTeam([Agent("dev", model, tools=build_tools(root), skills=[root / "skills"])])
    assert [request.tool for request in (await team.run("Go", id="r")).waiting] == ["write", "bash"]
    prompt, (body, steps, outside) = model.requests[0][0].text, await results(team)
    assert "release: Use when: a release is due" in prompt and "Follow" not in prompt
    assert body.startswith("Follow steps.md.") and steps == "Tag it." and "outside" in outside


@pytest.mark.parametrize(
    ("text", "cause"), [(None, "holds no skill"), ("Hi", "front matter"), ("---\n- a\n---", "description")]
)
def test_a_skill_that_cannot_be_used_is_named(root, put, text, cause):
    put("skills/a/SKILL.md" if text else "skills/a/other", text or "")
    with pytest.raises(ConfigurationError, match=cause):
        Agent("dev", skills=[root / "skills"])
