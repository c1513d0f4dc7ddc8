"""Every Python block in the README and the docs. A page's blocks run in order, in an empty folder."""

import ast
import asyncio
import inspect
import re
import sys
from types import ModuleType

import pytest

from callboard import ChatMessage, LlmClient, Usage
from callboard.actors.process import writer
from callboard.adapters.providers.client import ProviderClient
from tests.commands import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return list(re.finditer(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL))


async def scripted(self, messages, tools, *_):
    return ChatMessage.assistant("Done."), Usage(input_tokens=10, output_tokens=2)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_examples_on_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("ANTHROPIC", "OPENAI", "OPENROUTER", "GEMINI"):
        monkeypatch.setenv(f"{name}_API_KEY", "a-key-for-the-docs")
    for name, stand_in in {"chat": scripted, "stream": scripted}.items():
        monkeypatch.setattr(ProviderClient, name, stand_in)
    for name in ("__aenter__", "__aexit__"):
        monkeypatch.setattr(ProviderClient, name, getattr(LlmClient, name))
    stops, publish = [], writer.publish

    def watched(feed, state):
        stops.append(state.board.stop)
        publish(feed, state)

    monkeypatch.setattr(writer, "publish", watched)
    monkeypatch.setitem(sys.modules, "docs_page", module := ModuleType("docs_page"))
    with asyncio.Runner() as runner:
        for block in blocks(page):
            source = "\n" * block.string.count("\n", 0, block.start(1)) + block[1]
            code = compile(source, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if inspect.iscoroutine(pending := eval(code, vars(module))):
                runner.run(pending)
            # A run may fail only where the example is about that, which it shows by naming the error's code.
            assert [
                stop.error for stop in stops if stop and stop.error and f'"{stop.error.code}"' not in block[1]
            ] == []
            stops.clear()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose):
        target = page.parent / (name or page.name)
        assert target.exists()
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8")) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
