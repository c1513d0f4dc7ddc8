"""The examples, as programs, with the model scripted."""

import json
import os
import runpy
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from PIL import Image as Picture

from benchmarks import books_team, kill_workflow
from callboard import AgentTeam, Decision
from callboard.hosts.cli.demo.files import write_pdf
from callboard.testing import FunctionClient, crash_test
from tests.commands import ROOT, callboard
from tests.parts import need
from tests.scripts import call, results, turn


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, model, *words):
        monkeypatch.setattr("callboard.adapters.providers.create_client", lambda name: FunctionClient(model))
        monkeypatch.setattr(sys, "argv", [name, *map(str, words), "--model", "anthropic:any"])
        with pytest.raises(SystemExit) as status:
            runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return int(status.value.code), *capsys.readouterr()

    return run


@pytest.fixture
def questions(monkeypatch):
    """Every request that a team made in this process opens."""
    asked, make = [], AgentTeam.__init__

    def observed(team, *agents, observers=(), **options):
        def count(event):
            asked.extend([event.request] if event.type == "request_opened" else [])

        make(team, *agents, observers=[*observers, count], **options)

    monkeypatch.setattr(AgentTeam, "__init__", observed)
    return asked


def commit(folder, files):
    git = need("git", "apt-get install git")
    for name, data in files.items():
        (folder / name).write_bytes(data)
    for words in (["init"], ["add", "."], ["-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-m", "x"]):
        subprocess.run([git, "-c", "core.autocrlf=false", *words], cwd=folder, check=True, capture_output=True)


def test_code_review_sends_an_invented_line_back(example, questions, tmp_path):
    commit(tmp_path, {"app.py": b"x = 1\n"})
    (tmp_path / "app.py").write_text("x = 1\ny = eval(input())\n")

    def model(messages):
        assert "one finding a line" in messages[0].text
        if "Merge" in messages[0].text:
            return messages[1].text.splitlines()[-1]
        if not turn(messages):
            return call("git_diff")
        if "security" not in messages[0].text or "+y = eval" not in results(messages)[0]:
            return "No findings."
        return f"app.py:{2 if 'does not exist' in messages[-1].text else 99}: eval of input"

    assert example("code_review.py", model, tmp_path) == (0, "app.py:2: eval of input\n", "")
    assert len(questions) == 0


def test_extraction_keeps_what_worked_and_retries_only_what_failed(example, questions, tmp_path):
    write_pdf(tmp_path / "a.pdf", ["INV-1 2026-03-04 12.50"])
    (tmp_path / "b.txt").write_text("INV-2 2026-03-05 7")
    (tmp_path / "broken.pdf").write_bytes(b"%PDF-1.7 and no more")
    asked = []

    def model(messages):
        asked.append(name := messages[1].text.split()[-1])
        if not turn(messages):
            return call("read", path=name)
        if "INV-" not in (text := results(messages)[0]):
            return "This is not an invoice."
        number, issued, total = text[text.index("INV-") :].split()[:3]
        return call("final_answer", number=number, issued=issued, total=total)

    status, out, err = example("extract.py", model, tmp_path)
    assert status == 1 and err.startswith("broken.pdf failed")
    assert [json.loads(line.partition(" ")[2])["total"] for line in out.splitlines()] == ["12.50", "7"]
    asked.clear()
    assert example("extract.py", model, tmp_path, "--retry")[1] == out
    assert set(asked) == {"broken.pdf"}
    assert len(questions) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="the sandbox is Linux's")
def test_a_team_fixes_a_failing_test_and_undo_restores_the_bytes(example, questions, tmp_path):
    need("bwrap", "apt-get install bubblewrap")
    need("rg", "apt-get install ripgrep")
    source = b"# -*- coding: latin-1 -*- caf\xe9\r\ndef area(w, h):\r\n    return w + h"
    check = b"import unittest, shapes\nclass T(unittest.TestCase):\n def test(self): assert shapes.area(2, 3) == 6\n"
    commit(tmp_path, {"shapes.py": source, "test_shapes.py": check})
    command = f"{os.path.realpath(sys.executable)} -B -m unittest"
    test = call("bash", command=command)
    scripts = {
        "Find": [test, call("grep", pattern="def area"), lambda seen: f"{'FAILED' in seen[0]} {seen[1]}"],
        "Fix ": [
            call("edit", path="shapes.py", old="w + h", new="w * h"),
            test,
            call("git_diff"),
            lambda seen: seen[1] + seen[2],
        ],
    }

    def model(messages):
        reply = scripts[messages[1].text[:4]][turn(messages)]
        assert messages[1].text.startswith("Find") or "True shapes.py" in messages[1].text
        return reply(results(messages)) if callable(reply) else reply

    status, out, _ = example("fix_test.py", model, tmp_path, "--test", command)
    assert status == 0 and "\nOK" in out and "+    return w * h" in out
    run_id = out.split()[-2]
    assert "would be restored" in callboard(tmp_path, "undo", run_id, "--preview").stdout
    assert (tmp_path / "shapes.py").read_bytes() == source.replace(b"w + h", b"w * h")
    assert callboard(tmp_path, "undo", run_id).stdout.count("may have done more: bash") == 2
    assert (tmp_path / "shapes.py").read_bytes() == source
    assert len(questions) == 0


def load(name):
    return runpy.run_path(str(ROOT / "examples" / name))


def desk_model(messages):
    said = results(messages)
    if "Hand refunds" in messages[0].text:
        return call("handoff", to="billing")
    if len(said) == 1:
        return call("ask_user", question="Which order?")
    if len(said) == 2:
        return call("refund", order=said[1], amount=40)
    return f"{messages[1].text} ({len(messages[1].images)} photo) {said[-1]}"


def refunds():
    with closing(sqlite3.connect("payments.db")) as db:
        return db.execute("SELECT order_id, amount FROM refunds").fetchall()


@pytest.fixture
def photo(tmp_path):
    Picture.new("RGB", (8, 8)).save(tmp_path / "lamp.png")
    return tmp_path / "lamp.png"


async def test_the_refund_desk_is_worked_from_several_processes(monkeypatch, capsys, photo):
    monkeypatch.setenv("CALLBOARD_MODEL", "anthropic:any")
    monkeypatch.setattr("callboard.adapters.providers.create_client", lambda name: FunctionClient(desk_model))
    await load("refund_desk.py")["main"]("t1", "Broken. Card 4111 1111 1111 1111", [photo])
    assert "r1 waits: ask_user" in capsys.readouterr().out
    assert callboard(".", "answer", "t1", "r1", "A-1").returncode == 0
    await load("refund_desk.py")["main"]("t1", None, [])
    assert callboard(".", "approve", "t1", "r2", "--arguments", '{"amount": 25}').returncode == 0
    await load("refund_desk.py")["main"]("t1", None, [])
    shown = capsys.readouterr().out
    assert "Card [card number] (1 photo)" in shown and "Refunded 25.00.\n[completed]" in shown
    assert refunds() == [("A-1", 25)]
    assert not any(b"4111 1" in path.read_bytes() for path in Path(".callboard").glob("journal.db*") if path.is_file())


async def test_the_refund_desk_survives_every_crash(photo):
    team = load("refund_desk.py")["team"].replace(model=FunctionClient(desk_model))

    def scenario():
        Path("payments.db").unlink(missing_ok=True)
        return team, refunds

    def respond(request):
        return "A-1" if request.kind == "question" else Decision(verdict="approve", arguments={"amount": 25})

    assert (await crash_test(scenario, "Broken", attachments=[photo], respond=respond)).problems == []
    assert refunds() == [("A-1", 25)]


async def test_closing_the_books_survives_every_crash(tmp_path, monkeypatch):
    expected = books_team.write_invoices(tmp_path, 2)
    monkeypatch.setenv("INVOICES", str(tmp_path))
    example = load("close_books.py")

    def scenario():
        Path("postings.txt").unlink(missing_ok=True)
        return books_team.scripted(example["team"]), kill_workflow.posted

    assert (await crash_test(scenario, example["close_books"]("2026-11"))).problems == []
    assert (sorted(kill_workflow.posted()), Path("report.md").read_text()) == (expected, "Mended report.")


def test_closing_the_books_survives_real_kills():
    command = [sys.executable, "-m", "benchmarks.kill_workflow", "6", "4"]
    assert json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)["kills"] >= 6
