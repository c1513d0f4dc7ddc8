import json

import pytest

from tests.commands import callboard


def test_the_demo_asks_no_question(tmp_path):
    assert callboard(tmp_path, "demo", "--dir", ".", "--no-kill").returncode == 0
    [run] = json.loads(callboard(tmp_path, "runs", "--json").stdout)
    events = callboard(tmp_path, "events", run["id"], "--json").stdout.splitlines()
    kinds = [json.loads(event)["type"] for event in events]
    assert "tool_call_finished" in kinds and kinds.count("request_opened") == 0


@pytest.mark.parametrize("ran_before", [False, True])
def test_the_demo_keeps_a_report_that_it_did_not_write(ran_before, tmp_path):
    if ran_before:
        callboard(tmp_path, "demo", "--dir", ".", "--no-kill")
    (report := tmp_path / "report.md").write_text("# Invoice check\n\nMy own notes.\n")
    refused = callboard(tmp_path, "demo", "--dir", ".", "--no-kill")
    assert refused.returncode == 2 and "report.md" in refused.stderr and "My own notes" in report.read_text()
