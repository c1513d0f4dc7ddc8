"""The real command line, in a child process."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def start(folder, *words, env=None, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    env = os.environ | {"PYTHONPATH": str(ROOT)} | (env or {})
    command = [sys.executable, "-m", "callboard", *map(str, words)]
    return subprocess.Popen(command, cwd=folder, env=env, text=True, **pipes | options)


def finish(child, typed=""):
    out, err = child.communicate(typed, timeout=100)
    assert "Traceback" not in (err or ""), err
    return subprocess.CompletedProcess(child.args, child.returncode, out, err)


def callboard(folder, *words, env=None):
    return finish(start(folder, *words, env=env))
