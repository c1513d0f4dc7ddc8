"""Proxies, certificates, lost connections and the reading of a stream's bytes."""

import asyncio
import datetime
import ipaddress
import json
import ssl
from contextlib import asynccontextmanager

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given
from hypothesis import strategies as st

from callboard import ChatMessage, ModelError
from callboard.adapters.providers import sse
from tests.standin import StandIn

each_sdk = pytest.mark.parametrize("provider", ["anthropic", "openai"])


@pytest.fixture
def certificate(tmp_path):
    """The file of a certificate for 127.0.0.1 that nobody trusts, and a server's context that shows it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=stand-in"), datetime.timedelta(days=1)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day).add_extension(names, False)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (file := tmp_path / "stand-in.pem").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem) + private)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(file)
    return file, context


@asynccontextmanager
async def listening(handle):
    async def serve(reader, writer):
        try:
            await handle(reader, writer)
        finally:
            writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def tunnel(reader, writer, port):
    async def copy(source, sink):
        while data := await source.read(65536):
            sink.write(data)
        sink.close()

    answers, requests = await asyncio.open_connection("127.0.0.1", port)
    await asyncio.gather(copy(reader, requests), copy(answers, writer), return_exceptions=True)


@each_sdk
async def test_a_certificate_is_checked_and_ssl_cert_file_is_trusted(provider, certificate, monkeypatch):
    file, context = certificate
    with StandIn(["Hi"], tls=context) as server:
        with pytest.raises(ModelError, match=r"cannot be reached.*CERTIFICATE_VERIFY_FAILED") as caught:
            await server.client(provider).ask("", "Hello")
        monkeypatch.setenv("SSL_CERT_FILE", str(file))
        assert await server.client(provider).ask("", "Hello") == "Hi"
    assert not caught.value.billed


@each_sdk
@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # The SDKs hand aiohttp the password in an older way.
async def test_https_proxy_is_used_with_its_password_unless_no_proxy_says_otherwise(provider, certificate, monkeypatch):
    heads = []

    async def proxy(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await tunnel(reader, writer, int(server.url.rpartition(":")[2]))

    monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
    with StandIn(["Through", "Around"], tls=certificate[1]) as server:
        async with listening(proxy) as address:
            monkeypatch.setenv("HTTPS_PROXY", f"http://me:pass@{address}")
            assert await server.client(provider).ask("", "Hello") == "Through"
            monkeypatch.setenv("NO_PROXY", "127.0.0.1")
            assert await server.client(provider).ask("", "Hello") == "Around"
    assert len(heads) == 1 and heads[0].startswith("CONNECT 127.0.0.1:") and "Basic bWU6cGFzcw==" in heads[0]


@each_sdk
async def test_a_password_in_the_address_signs_in(provider):
    with StandIn(["Hi"]) as server:
        address = server.address(provider).replace("//", "//me:pass@")
        assert await server.client(provider, base_url=address).ask("", "Hello") == "Hi"
    assert server.requests[0].headers["authorization"] == "Basic bWU6cGFzcw=="


@each_sdk
async def test_a_socks_proxy_is_used(provider, monkeypatch):
    ports = []

    async def proxy(reader, writer):
        await reader.readexactly((await reader.readexactly(2))[1])
        writer.write(b"\5\0")
        ports.append(int.from_bytes((await reader.readexactly(10))[-2:]))
        writer.write(b"\5\0\0\1" + bytes(6))
        await tunnel(reader, writer, ports[0])

    with StandIn(["Hi"]) as server:
        async with listening(proxy) as address:
            monkeypatch.setenv("ALL_PROXY", f"socks5://{address}")
            assert await server.client(provider).ask("", "Hello") == "Hi"
    assert server.url.endswith(f":{ports[0]}")


@each_sdk
async def test_a_request_that_went_out_and_got_no_answer_may_have_been_charged(provider):
    async def hang_up(reader, writer):
        await reader.readuntil(b"Hello")

    with StandIn() as server, pytest.raises(ModelError, match="dropped the connection") as caught:
        async with listening(hang_up) as address:
            await server.client(provider, base_url=f"http://{address}").ask("", "Hello")
    assert caught.value.retryable and caught.value.billed


async def test_a_server_that_stays_on_the_line_after_its_last_word_is_not_waited_for():
    async def linger(reader, writer):
        await reader.readuntil(b"Hello")
        event = json.dumps({"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]})
        writer.write(f"HTTP/1.1 200 OK\r\n\r\ndata: {event}\n\ndata: [DONE]\n\n".encode())
        await reader.read()

    with StandIn() as server:
        async with listening(linger) as address:
            assert await server.client("openai-chat", base_url=f"http://{address}").ask("", "Hello") == "Hi"


async def test_text_is_handed_on_while_the_reply_is_open_and_pieces_that_came_together_go_as_one():
    def events(*deltas):
        return "".join(f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n" for delta in deltas).encode()

    async def in_step(reader, writer):
        await reader.readuntil(b"Hello")
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n" + events({"reasoning": "Hm"}, {"content": "a"}, {"content": "b"}))
        await listened.wait()
        writer.write(events({"content": "c"}) + b'data: {"choices": [{"finish_reason": "stop"}]}\n\n')

    def on_delta(*delta):
        heard.append(delta)
        listened.set()

    heard, listened = [], asyncio.Event()
    with StandIn() as server:
        async with listening(in_step) as address:
            client = server.client("openai-chat", base_url=f"http://{address}")
            await client.stream([ChatMessage.user("Hello")], (), on_delta)
    assert heard == [("thinking", "Hm"), ("text", "ab"), ("text", "c")]


async def test_each_event_starts_the_timeout_anew(monkeypatch):
    """The loop's clock is put forward by most of the timeout at each piece of text."""
    loop, skipped = asyncio.get_running_loop(), []
    clock = loop.time
    monkeypatch.setattr(loop, "time", lambda: clock() + 400 * len(skipped))

    async def in_step(reader, writer):
        await reader.readuntil(b"Hello")
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        for reason in (None, None, None, "stop"):
            writer.write(
                b"data: %s\n\n"
                % json.dumps({"choices": [{"delta": {"content": "a"}, "finish_reason": reason}]}).encode()
            )
            await heard.get()

    def on_delta(kind, text):
        skipped.append(text)
        heard.put_nowait(text)

    heard = asyncio.Queue()
    with StandIn() as server:
        async with listening(in_step) as address:
            client = server.client("openai-chat", base_url=f"http://{address}", timeout=1000)
            assert (await client.stream([ChatMessage.user("Hello")], (), on_delta))[0].text == "aaaa"


@given(st.lists(st.dictionaries(st.text(), st.text())), st.sampled_from(["\n", "\r\n", "\r"]), st.data())
def test_events_are_the_same_however_their_bytes_are_cut(events, newline, data):
    texts = (json.dumps(event, ensure_ascii=False, indent=0).replace("\n", "\ndata:") for event in events)
    stream = "".join(f"data: {text}\nevent: any\n\n: a comment\n\n" for text in texts) + "data: [DONE]\n\n"
    whole = stream.replace("\n", newline).encode("utf-8-sig")
    cuts = sorted(data.draw(st.sets(st.integers(1, len(whole) - 1))))
    parser = sse.EventParser()
    chunks = [whole[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    assert [event for chunk in chunks for event in parser.feed(chunk)] == events and parser.done


def test_an_endless_event_is_refused(monkeypatch):
    monkeypatch.setattr(sse, "LARGEST_EVENT", 100)
    parser = sse.EventParser()
    assert parser.feed(b"data: " + b"1" * 90) == []
    with pytest.raises(ValueError, match="larger than"):
        parser.feed(b"1" * 90)
