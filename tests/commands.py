"""The real command line, in a child process."""

import os
import select
import subprocess
import sys
from contextlib import contextmanager, suppress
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


class Terminal:
    def __init__(self, child, ours):
        self.child, self._ours, self.screen, self._seen = child, ours, "", 0

    def answer(self, question, typed=""):
        while question not in self.screen[self._seen :]:
            assert select.select([self._ours], [], [], 60)[0], f"No {question!r} after: {self.screen[-2000:]!r}"
            self._read()
        self._seen = self.screen.index(question, self._seen) + len(question)
        os.write(self._ours, typed.encode())

    def finish(self):
        with suppress(OSError):  # The child has closed its end.
            while self._read():
                pass
        return self.child.wait()

    def _read(self):
        self.screen += (text := os.read(self._ours, 65536).decode(errors="replace"))
        return text


@contextmanager
def on_a_terminal(folder, *words):
    ours, theirs = os.openpty()
    child = start(folder, *words, env={"TERM": "xterm"}, stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    try:
        yield Terminal(child, ours)
    finally:
        child.kill()
        child.wait()
        os.close(ours)
