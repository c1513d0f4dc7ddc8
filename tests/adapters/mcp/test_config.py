import pytest

from callboard.adapters.mcp import load_mcp_servers
from callboard.errors import ConfigurationError

SERVERS = """{
    // As an editor keeps it, with "comments", ]
    "files": {"command": "npx", "args": ["-y", "/a b//c,]", 8080], "env": {"API_KEY": "${env:MY_KEY}"},},
    "spaced": {"command": "/opt/My Tools/serve", "args": [], "autoApprove": ["all"], "timeout": 7200},
    "web": {"type": "http", "url": "${WEB:-http://127.0.0.1:9}/mcp", "effects": "read"}, /* off: */
    "old": {"command": "${UNSET}", "disabled": true}
}"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("shape", ['{"theme": 1, "mcpServers": %s}', '{"mcp": {"inputs": [], "servers": %s}}', "%s"])
def test_files_are_read_as_apps_write_them(tmp_path, monkeypatch, encoding, shape):
    monkeypatch.setenv("MY_KEY", "open-sesame")
    (tmp_path / "mcp.json").write_text(shape % SERVERS, encoding, newline="\r\n")
    files, spaced, web = load_mcp_servers(tmp_path / "mcp.json")
    assert (files.command, files.secrets) == (["npx", "-y", "/a b//c,]", "8080"], ["open-sesame"])
    assert (spaced.command, spaced.timeout, spaced.effects) == (["/opt/My Tools/serve"], 7200, {})
    assert (web.url, web.effects["*"].read_only) == ("http://127.0.0.1:9/mcp", True)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ('/* a\nb */ {"mcpServers": {\n oops', ":3 "),
        ("[]", "lists no MCP servers"),
        ('{"mcpServers": {"a": {}}}', "'a' needs either command= or url="),
        (
            '{"mcpServers": {"a": {"command": "x", "args": "-y"}}}',
            "'args' of MCP server 'a': Input should be a valid list",
        ),
        ('{"mcpServers": {"a": {"command": "x \'y"}}}', "quotation"),
        ('{"mcpServers": {"a": {"url": "ws://x"}}}', "http://"),
        ('{"mcpServers": {"a": {"command": "${input:api-key}"}}}', "input:api-key}, which is not set"),
    ],
)
def test_bad_file_is_named_with_the_cause(tmp_path, text, says):
    (tmp_path / "mcp.json").write_text(text)
    with pytest.raises(ConfigurationError, match=rf"mcp\.json.*{says}"):
        load_mcp_servers(tmp_path / "mcp.json")
