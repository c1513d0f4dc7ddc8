import os
import shlex
import subprocess
import sys

import pytest

from tests.scripts import call
from tests.standin import Reply, StandIn


@pytest.fixture
def acpx(npm_program, tmp_path):
    agent = shlex.join([sys.executable, "-m", "callboard", "acp", "--solo", "--mode", "ask", "--model", "anthropic:m"])

    def run(server, *words):
        command = [npm_program("acpx"), "--agent", agent, "--cwd", tmp_path, "--timeout", "90", "--ttl", "20", *words]
        env = os.environ | server.env | {"HOME": str(tmp_path)}
        return subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("policy", ["--approve-all", "--deny-all"])
def test_acpx_answers_a_permission_request(acpx, tmp_path, policy):
    with StandIn([Reply(calls=[call("write", path="a.txt", content="new")]), "That is all."]) as server:
        done = acpx(server, policy, "exec", "Write a.txt")
    assert "That is all." in done.stdout and "a.txt" in done.stdout, done.stderr
    assert (tmp_path / "a.txt").exists() == (policy == "--approve-all")


def test_acpx_keeps_a_session_over_prompts(acpx):
    with StandIn(["Noted.", "It was 4711."]) as server:
        assert acpx(server, "sessions", "new").returncode == 0
        assert "Noted." in acpx(server, "prompt", "The code is 4711").stdout
        assert "It was 4711." in acpx(server, "prompt", "And the code?").stdout
        acpx(server, "sessions", "close")
    assert "The code is 4711" in str(server.requests[1])
