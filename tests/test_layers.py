"""What import-linter's contracts cannot say."""

import re
from graphlib import TopologicalSorter

import grimp

from tests.commands import ROOT


def test_no_module_is_in_an_import_circle_not_even_through_a_late_import():
    graph = grimp.build_graph("callboard", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert set(TopologicalSorter(imports).static_order()) == graph.modules


def test_hosts_touch_no_private_member_of_a_team_or_a_run():
    texts = [file.read_text(encoding="utf-8") for file in (ROOT / "callboard/hosts").rglob("*.py")]
    assert texts and [found for text in texts for found in re.findall(r"(?:team|pool|run)\._[a-z]\w+", text)] == []
