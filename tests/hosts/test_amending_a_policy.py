"""An option of `resume` loosens only what it names."""

import pytest

from tests.commands import callboard
from tests.hosts.test_launch import APP

BEGIN = """
from app import Policy, team
from callboard import Rule
team.replace(policy=Policy(mode="ask", deny=[Rule(path="*.sql")])).run_sync("first.sql", id="r")
"""


@pytest.mark.parametrize(
    ("options", "file", "is_written"),
    [
        (["--network", "deny"], "a.txt", False),
        (["--accept-changes"], "a.txt", False),
        (["--mode", "full"], "a.txt", True),
        (["--mode", "full"], "a.sql", False),
        (["--replace-policy"], "a.sql", True),
    ],
)
def test_a_run_keeps_the_mode_and_deny_rules_that_no_option_names(options, file, is_written, tmp_path):
    (tmp_path / "app.py").write_text(APP)
    (tmp_path / "begin.py").write_text(BEGIN)
    done = callboard(tmp_path, "resume", "begin:team", "r", file, *options, env={"XDG_STATE_HOME": str(tmp_path / "s")})
    assert (done.returncode in (0, 3), (tmp_path / file).exists()) == (True, is_written)
