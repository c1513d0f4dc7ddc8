import pytest

from callboard import Policy, Rule
from callboard.core.redaction import Redactor
from callboard.guards.access import Access
from callboard.toolkit.guides import LONGEST, read_guides


@pytest.fixture
def guides(root):
    return lambda *deny: read_guides([root, root], Access((Policy(deny=deny),), "", root), Redactor(["open-sesame"]))


async def test_a_guide_comes_once_as_text_and_without_secrets(guides, put):
    assert await guides() == []
    put("AGENTS.md", "Grüße.\r\nUse open-sesame.\r\n".encode("utf-16"))
    assert await guides() == ["The workspace's AGENTS.md says:\nGrüße.\nUse [REDACTED]."]


@pytest.mark.parametrize(("target", "sent"), [("docs/rules.md", True), (".env", False), ("../outside.md", False)])
async def test_a_link_is_followed_only_to_what_read_may_show(target, sent, guides, put, root):
    put(target, "Words")
    (root / "AGENTS.md").symlink_to(target)
    assert bool(await guides()) == sent


@pytest.mark.parametrize("rule", [Rule(path="agents.md"), Rule(tool="read", path="*.md")])
async def test_a_denied_guide_is_left_out(rule, guides, put):
    put("AGENTS.md", "Words")
    assert await guides(rule) == []


async def test_a_long_guide_says_where_to_read_on(guides, put):
    put("AGENTS.md", "fifteen letters\n" * (LONGEST // 16) + "The last rule.\n")
    [guide] = await guides()
    assert guide.count("fifteen") == LONGEST // 16 and guide.endswith(f"from line {LONGEST // 16 + 1}.]")
