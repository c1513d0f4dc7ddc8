"""A user's own tool is held to the same bounds as the built-in ones, for the paths that it takes."""

from pathlib import Path

import pytest
from pydantic import BaseModel

from callboard import Agent, Policy, Rule, ToolContext, ToolEffectDeclaration, tool
from tests.scripts import call, echo_results, steps


class Job(BaseModel):
    title: str
    files: list[Path]


@tool(effects=ToolEffectDeclaration("read", paths="path"))
def declared(path: str, context: ToolContext) -> str:
    return (context.work_dir / path).read_text()


@tool(effects=ToolEffectDeclaration("read", paths="path"))
def unaware(path: str) -> str:
    return Path(path).read_text()


@tool(effects="read")
def typed(path: Path | None = None) -> str:
    return path.read_text()


@tool(effects="read")
def nested(job: Job) -> str:
    assert job.title == "../a title"
    return job.files[0].read_text()


async def load(own, path, folder, **options):
    arguments = {"job": {"title": "../a title", "files": [path]}} if own is nested else {"path": path}
    model = steps(call(own.definition.name, **arguments), echo_results)
    return (await Agent("a", model, tools=[own]).run("Go", work_dir=folder, **options)).output


@pytest.mark.parametrize("own", [declared, unaware, typed, nested])
async def test_it_reads_from_the_work_dir_and_gets_no_secret_and_nothing_outside(own, tmp_path):
    (work := tmp_path / "work").mkdir()
    key = "-----BEGIN PRIVATE KEY-----\n" + "A" * 64
    files = {"notes": "fine", ".env": "x", "deploy": key, "../outside": "x"}
    for name, text in files.items():
        (work / name).write_text(text)
    (work / "link").symlink_to(".env")
    assert await load(own, "notes", work) == "fine"
    for name in (".env", "deploy", "../outside", "link", ".callboard/journal.db"):
        assert (await load(own, name, work)).startswith("Denied by the policy")


async def test_a_rule_for_the_tool_and_the_path_opens_a_secret(tmp_path):
    (tmp_path / "site.pem").write_text("certificate")
    assert "Denied" in await load(typed, "site.pem", tmp_path, policy=Policy(allow=[Rule(tool="typed")]))
    opened = Policy(allow=[Rule(tool="typed", path="*.pem")])
    assert await load(typed, "site.pem", tmp_path, policy=opened) == "certificate"


async def test_a_tool_that_takes_the_context_gets_its_text_as_it_was_given(tmp_path):
    @tool(effects=ToolEffectDeclaration("read", paths="path"))
    def echo(path: str, context: ToolContext) -> str:
        return path

    assert await load(echo, "notes", tmp_path) == "notes"
