import contextlib
import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from callboard.core.tools.context import ToolContext
from callboard.errors import Refusal
from callboard.guards.access import Access
from callboard.messages.policy import Policy, Rule
from callboard.toolkit import WebFetchExecutor
from callboard.toolkit.web import is_public

PAGE = "<title>Café</title><script>no()</script><h2>Menu</h2><ul><li>Tea &amp;\n <a href='/more'>more</a></ul>"


@pytest.fixture
def site():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append(self.path)
            status, headers, body = server.pages.get(self.path, (404, {}, b""))
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            if body is None:
                over.wait()
            with contextlib.suppress(OSError):
                self.wfile.write(body or b"")

        def log_message(self, *_):
            pass

    over, server = threading.Event(), ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.url, server.seen = f"http://127.0.0.1:{server.server_port}", []
    server.pages = {"/": (200, {"Content-Type": "text/html; charset=latin-1"}, PAGE.encode("latin-1"))}
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield server
    over.set()
    server.shutdown()
    server.server_close()


def test_only_addresses_on_the_open_internet_are_public():
    inside = "127.0.0.1 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 0.0.0.0 224.0.0.1 nonsense "
    inside += ":: ::1 fe80::1 fd00::1 ff02::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:7f00:1:: ::127.0.0.1"
    assert not any(map(is_public, inside.split()))
    assert all(map(is_public, ["93.184.216.34", "2606:2800:220:1::1", "64:ff9b::5db8:d822"]))


async def test_private_address_opens_only_for_a_rule_that_names_it(site, call):
    with pytest.raises(Refusal, match="private address"):
        await call("web_fetch", ToolContext(access=Access((Policy(mode="full"),))), url=site.url)
    assert not site.seen
    named = ToolContext(access=Access((Policy(allow=[Rule(host="127.0.0.1")]),)))
    assert await call("web_fetch", named, url=site.url) == f"Café\n## Menu\n- Tea & more <{site.url}/more>"


async def test_each_redirect_is_checked(site):
    places = {"/same": "/", "/other": f"http://localhost:{site.server_port}/no", "/loop": "/loop", "/f": "file:///x"}
    site.pages |= {path: (302, {"Location": place}, b"") for path, place in places.items()}
    web = WebFetchExecutor(allow_private=True)
    assert "Menu" in (await web.fetch(f"{site.url}/same")).text
    for path, message in {"/other": "not cleared", "/loop": "redirects", "/f": "not an http", "/x": "404"}.items():
        with pytest.raises(Refusal, match=message):
            await web.fetch(site.url + path)
    assert "/no" not in site.seen


async def test_size_and_time_are_bounded(site):
    site.pages["/big"] = (200, {"Content-Encoding": "gzip"}, gzip.compress(b"line\n" * 4_000_000, 1))
    site.pages["/slow"] = (200, {}, None)
    page = await WebFetchExecutor(allow_private=True).fetch(f"{site.url}/big")
    assert (page.truncated, page.warnings[0].code) == (True, "too_large")
    with pytest.raises(Refusal, match="did not answer"):
        await WebFetchExecutor(allow_private=True, timeout=0.3).fetch(f"{site.url}/slow")
