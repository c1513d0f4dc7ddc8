import os
import subprocess
import sys

import pytest

from benchmarks.jobs import PLACES, generate
from tests.commands import ROOT
from tests.scripts import call
from tests.standin import Reply, StandIn


@pytest.mark.parametrize("seed", [1, 2])
def test_each_job_is_passed_by_doing_it_and_not_by_claiming_or_guessing(seed, tmp_path):
    jobs = list(generate(seed, tmp_path))
    assert (len(jobs), sum(job.name.startswith("wide") for job in jobs)) == (20, 5)
    for job in jobs:
        folder = tmp_path / job.name
        assert not any(job.passes(answer, folder) for answer in (None, "Done.", " ".join(PLACES))), job.name
        assert job.passes(job.solve(folder), folder), job.name


def test_the_suite_scores_a_run_from_its_files(tmp_path):
    [job] = [job for job in generate(1, tmp_path / "key") if job.name == "write-txt"]
    job.solve(tmp_path / "key" / job.name)
    code = (tmp_path / "key" / job.name / "code.txt").read_text()
    with StandIn([Reply(calls=[call("write", path="code.txt", content=code)]), "Done.", "Done."]) as server:
        words = ["agent", "--model", "m", "--only", "write-txt", "write-pdf", "--out", tmp_path / "out"]
        command = [sys.executable, ROOT / "benchmarks" / "job_suite.py", *words]
        out = subprocess.run(command, env=os.environ | server.env, capture_output=True, text=True, check=True).stdout
    assert "| write-txt | yes | 2 |" in out and "| write-pdf | no | 1 |" in out and "| all | 1 of 2 |" in out
