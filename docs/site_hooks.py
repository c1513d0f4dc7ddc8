"""Brings the README and the files that the pages link to into the built site, and fills the reference."""

import importlib
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent
LINK = re.compile(r"\]\((?!https?:|#)([^)#]+)")


def on_files(files, config):
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in [page, *((page.parent / name).resolve() for name in LINK.findall(page.read_text("utf-8")))]:
            if target.is_file() and not target.is_relative_to(ROOT / "docs"):
                name = target.relative_to(ROOT).as_posix()
                if not files.get_file_from_path(name):
                    files.append(File.generated(config, name, abs_src_path=str(target)))
    return files


def on_page_markdown(markdown, **_):
    """On the site, the pages and the top folder's files lie side by side."""
    markdown = re.sub(r"(?m)^::: (\S+)$", entries_for_exports, markdown)
    return markdown.replace("](../", "](").replace("](docs/", "](")


def entries_for_exports(module):
    """mkdocstrings cannot see exports that load lazily, so each is named. One that it cannot find fails the build."""
    return "\n\n".join(f"::: {module[1]}.{name}" for name in sorted(importlib.import_module(module[1]).__all__))
