"""The `web_fetch` tool: one GET, to an address that was checked, as bounded text."""

import ipaddress
import socket
from dataclasses import replace
from typing import Any

import anyio
from pydantic import Field

from callboard.core.tools.context import ToolContext
from callboard.core.tools.policy import host_of
from callboard.errors import Refusal, describe
from callboard.guards.access import Access
from callboard.kinds import check_kinds
from callboard.messages.chat import ToolResult
from callboard.messages.effects import ToolDefinition, ToolEffectDeclaration
from callboard.toolkit.built_in import Arguments, BuiltInTool, Text
from callboard.toolkit.encoding import labelled
from callboard.toolkit.read_tools import result_of
from callboard.toolkit.reading import reader
from callboard.toolkit.reading.page import ReadPage, ReadWarning

BODY_BYTES = 10 * 1024 * 1024
REDIRECTS = 5
NAT64 = ipaddress.ip_network("64:ff9b::/96")
# What some Pythons call global although it leads inside a network or a cloud's host.
INSIDE = [ipaddress.ip_network(block) for block in ("192.0.0.0/24", "168.63.129.16/32", "fec0::/10", "64:ff9b:1::/48")]


def is_public(address: str) -> bool:
    """Whether an IP address is on the open internet, also where IPv6 wraps an IPv4 one."""
    try:
        ip = ipaddress.ip_address(address)
    except ValueError:
        return False
    if isinstance(ip, ipaddress.IPv6Address):
        inner = ipaddress.IPv4Address(ip.packed[-4:]) if ip in NAT64 else ip.ipv4_mapped or ip.sixtofour
        ip = inner or ip
    return ip.is_global and not ip.is_multicast and not ip.is_reserved and not any(ip in block for block in INSIDE)


class FetchArguments(Arguments):
    url: Text = Field(description="An http or https URL.")
    start: int | str | None = Field(None, description="The line or page to read on from.")


class WebFetchExecutor(BuiltInTool):
    """Private addresses are refused unless `allow_private` is set or an allow rule names exactly the host."""

    _arguments = FetchArguments
    definition = ToolDefinition(
        name="web_fetch",
        description="Get a web page or document as text.",
        parameters=FetchArguments.parameters(),
        effects=ToolEffectDeclaration("network", urls="url"),
        idempotent=True,
        parallel=True,
        untrusted=True,
    )

    def __init__(self, *, allow_private: bool = False, timeout: float = 30) -> None:
        check_kinds("web_fetch", locals())
        self._allow_private, self._timeout = allow_private, timeout

    async def execute(self, arguments: dict[str, Any], context: ToolContext[Any]) -> str | ToolResult:
        return result_of(await self._fetch(arguments["url"], arguments.get("start"), Access.of(context)), anchors=False)

    async def fetch(self, url: str, *, start: int | str | None = None) -> ReadPage:
        """One page of the text at a URL. `start` is the `next` of the page before."""
        return await self._fetch(url, start, Access())

    async def _fetch(self, url: str, start: int | str | None, access: Access) -> ReadPage:
        import httpx2

        request = reader.request_for(start, None, None, None)
        try:
            with anyio.fail_after(self._timeout):
                final, response, body = await self._download(url, access)
        except TimeoutError:
            raise Refusal(f"{url} did not answer in {self._timeout:g} s. Try later, or another page.") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
            raise Refusal(f"{url} could not be fetched ({describe(error)}). Check the URL.") from None
        if response.status_code >= 300:
            raise Refusal(f"{final} answered {response.status_code} {response.reason_phrase[:80]}. Check the URL.")
        html = "html" in response.headers.get("content-type", "") or body[:14].lower() == b"<!doctype html"
        encoding = labelled(response.charset_encoding)
        if encoding == "utf-8" and not html:
            encoding = None  # It needs no saying, and would show a notebook or an e-mail as it is stored.
        name = final if html else "download"
        request = replace(request, name=name, encoding=encoding, reader="html" if html else None)
        page = replace(await reader.read(request, body[:BODY_BYTES]), path=final)
        if len(body) > BODY_BYTES:
            cut = ReadWarning("too_large", "Only the first 10 MiB were fetched.")
            return replace(page, warnings=(cut, *page.warnings))
        return page

    async def _download(self, approved: str, access: Access) -> tuple[str, Any, bytes]:
        import httpx2

        url = approved
        for _ in range(REDIRECTS + 1):
            target, host = httpx2.URL(url), host_of(url)
            if target.scheme not in ("http", "https") or not host:
                raise Refusal(f"'{url[:200]}' is not an http or https URL. Give one that is.")
            if not access.may_follow(url, approved):
                led = f"{approved} leads to {url[:300]}, which" if url != approved else url
                raise Refusal(f"{led} the network policy has not cleared. Fetch that URL itself to ask for it.")
            addresses = await self._addresses(host, self._allow_private or access.names_host(url))
            headers = {"Host": target.netloc.decode(), "User-Agent": "callboard", "Accept-Encoding": "identity"}
            for address in addresses:
                # The connection goes to the address that was checked: a second lookup could give another.
                pinned, extensions = target.copy_with(host=address), {"sni_hostname": host}
                try:
                    async with (
                        httpx2.AsyncClient(trust_env=False, timeout=httpx2.Timeout(None, connect=8)) as client,
                        client.stream("GET", pinned, headers=headers, extensions=extensions) as response,
                    ):
                        if not response.has_redirect_location:
                            return url, response, await _body(response)
                    url = str(target.join(response.headers["location"]))
                    break
                except (httpx2.ConnectError, httpx2.ConnectTimeout):
                    if address == addresses[-1]:
                        raise
        raise Refusal(f"{approved} redirects more than {REDIRECTS} times. Try another URL.")

    async def _addresses(self, host: str, private: bool) -> list[str]:
        found = await anyio.getaddrinfo(host, None, type=socket.SOCK_STREAM)
        addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
        if not private and not all(map(is_public, addresses)):
            raise Refusal(f'{host} is a private address. Only an allow rule, Rule(host="{host}"), opens it.')
        return addresses


async def _body(response: Any) -> bytes:
    """Just over the limit at most, also from a server that compresses although it was asked not to."""
    packing = response.headers.get("content-encoding", "identity").lower()
    if packing not in ("identity", "gzip", "deflate"):
        raise ValueError(f"it is compressed with {packing[:20]}")
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > BODY_BYTES:
            break
    return bytes(body)
