import os
import subprocess

import pytest

from callboard.errors import Refusal
from callboard.toolkit import GitAdapter
from tests.parts import need


@pytest.fixture
def git(root, put):
    def git(*arguments):
        who = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        subprocess.run([need("git", "apt-get install git"), *who, *arguments], cwd=root, check=True)

    git("init", "-qb", "main")
    for name in ("top.txt", "sub/a b.txt", "sub/.env"):
        put(name, "old\n")
    git("add", "-f", ".")
    git("commit", "-qm", "First")
    for name in ("top.txt", "sub/a b.txt", "sub/new"):
        put(name, "newer\n")
    put("sub/.env", "hunter2\n")
    return git


async def test_status_diff_and_log_leave_secrets_out(git, call):
    assert await call("git_status") == "## main\n M sub/a b.txt\n M top.txt\n?? sub/new"
    assert (diff := await call("git_diff")).count("+newer") == 2
    assert "hunter2" not in diff
    git("commit", "-qam", "Second")
    assert await call("git_diff", ref="HEAD~1..HEAD") == diff
    assert (await call("git_log", limit=1)).endswith("Test: Second\n")


async def test_workspace_inside_a_repository_sees_only_itself(git, root):
    adapter = GitAdapter(root / "sub")
    assert await adapter.status() == "## main\n M a b.txt\n?? new"
    assert (diff := await adapter.diff()).count("+newer") == 1
    assert "top.txt" not in diff


@pytest.mark.parametrize(
    "arguments",
    [{"ref": r} for r in ("--output=x", "HEAD:sub/.env", "HEAD..--output=x", "HEAD^{tree}", "nope")]
    + [{"path": p} for p in ("--output=x", ":(top)", "..", "sub/.env")],
)
async def test_options_blobs_and_escapes_are_refused(git, call, root, arguments):
    for name in ("git_diff", "git_log"):
        with pytest.raises(Refusal):
            await call(name, **arguments)
    assert not (root / "x").exists()


async def test_configuration_runs_no_program_and_nothing_is_written(git, call, root, put):
    script = put("../script", f"#!/bin/sh\ntouch '{root}/ran'\n")
    script.chmod(0o755)
    put(".gitattributes", "* diff=x filter=y.z\n")
    put("top.txt", "odd\n")
    os.utime(put("sub/a b.txt", "old\n"), (1, 1))
    for key in ("core.fsmonitor", "core.pager", "diff.external", "diff.x.textconv", "filter.y.z.clean"):
        git("config", key, str(script))
    index = (root / ".git/index").read_bytes()
    assert "top.txt" in await call("git_status")
    assert "+odd" in await call("git_diff")
    assert "First" in await call("git_log")
    assert not (root / "ran").exists()
    assert (root / ".git/index").read_bytes() == index


async def test_output_is_bounded(git, workspace, put):
    put("top.txt", "line\n" * 600_000)
    diff = await GitAdapter(workspace).diff()
    assert len(diff.encode()) <= 2 * 2**20
    assert "cut here" in diff[-80:]
