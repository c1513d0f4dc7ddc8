"""One request through an SDK, and its reply fed to a reader. Whatever goes wrong is sorted into a few exceptions."""

import asyncio
import json
from collections.abc import Callable
from typing import Any

import anyio

from callboard.adapters.providers.config import LlmConfig, Server
from callboard.adapters.providers.history import Json, to_bytes
from callboard.adapters.providers.reply import BrokenStream, Reader, ServerError
from callboard.adapters.providers.sse import EventParser
from callboard.errors import describe

_SECONDS_TO_CLOSE = 1.0
_LONGEST_PAUSE = 0.1
_BACKLOG = 8192
"""A read of this many bytes shows that more may be waiting."""


class NotReached(Exception):
    """The request never got to the server."""


class CannotSignIn(Exception):
    """The SDK found no credentials, or could not renew them."""


class WebPage(Exception):
    """The address is that of a web site."""


async def exchange(
    sdk: Any, api: Any, path: str, body: Json, reader: Reader, config: LlmConfig, server: Server
) -> None:
    """Raises those above, `ServerError`, `BrokenStream`, or `TimeoutError` after `config.timeout` of silence."""
    import aiohttp
    import httpx2

    # The SDKs' typed `create` methods walk the whole history on every turn; `post` does not.
    # The clients for Bedrock and Vertex must see the body, to move the model's name into the path.
    content = to_bytes(body)
    request = {"body": json.loads(content)} if config.provider in ("bedrock", "vertex") else {"content": content}
    # The deadline is ours because theirs is put off by keep-alive bytes, for ever.
    with anyio.fail_after(config.timeout) as silence:
        try:
            events = await api.post(path, cast_to=object, stream=True, stream_cls=sdk.AsyncStream[object], **request)
        except sdk.APIStatusError as error:
            raise ServerError(error.body, error.status_code, error.response.headers) from None
        except sdk.APIConnectionError as error:
            raise _connection_failure(error) from None
        except Exception as error:
            # Each cloud's library has exceptions of its own.
            if server.signs_in:
                raise CannotSignIn(describe(error)) from None
            raise
        try:
            await _read(events, reader, silence, config.timeout)
        except sdk.APIStatusError as error:
            raise ServerError(error.body) from None
        except (sdk.APIConnectionError, httpx2.RequestError, aiohttp.ClientError) as error:
            raise BrokenStream(f"it dropped the connection ({describe(error.__cause__ or error)})") from None
        finally:
            with anyio.CancelScope(shield=True):
                await events.close()
            reader.report()


async def _read(events: Any, reader: Reader, silence: anyio.CancelScope, timeout: float) -> None:
    response, heard = events.response, _postponer(silence, timeout)
    kind = response.headers.get("content-type", "")
    if kind.startswith("text/html"):
        raise WebPage
    if kind.startswith("application/json"):
        body = json.loads(await response.aread())
        if body.get("error"):
            raise ServerError(body)
        reader.feed_whole(body)
    elif kind.startswith("application/vnd.amazon.eventstream"):
        async for event in events:
            heard()
            reader.feed(event)
            reader.report()
    else:
        parser, began = EventParser(), anyio.current_time()
        # A connection is kept only if it is read to the end, but a server that has said all is not waited for.
        with anyio.CancelScope() as closing:
            async for chunk in response.aiter_bytes():
                for event in parser.feed(chunk):
                    if event.get("type") != "ping":
                        heard()
                    reader.feed(event)
                reader.report()
                if parser.done:
                    closing.deadline = min(closing.deadline, anyio.current_time() + _SECONDS_TO_CLOSE)
                elif not reader.ending and len(chunk) < _BACKLOG:
                    await _let_events_gather(anyio.current_time() - began, timeout)


async def _let_events_gather(elapsed: float, timeout: float) -> None:
    """Waking for each event costs more than parsing it. The pause delays a reply by a tenth of its time at most."""
    if (pause := min(elapsed / 10, timeout / 10, _LONGEST_PAUSE)) > 0.01:
        await asyncio.sleep(pause)


def _postponer(silence: anyio.CancelScope, timeout: float) -> Callable[[], None]:
    """A function that starts the timeout anew. The deadline moves in steps, since a new timer is costly."""
    clock, step = asyncio.get_running_loop().time, timeout / 100

    def postpone() -> None:
        if (wanted := clock() + timeout) > silence.deadline:
            silence.deadline = wanted + step

    return postpone


def _connection_failure(error: BaseException) -> Exception:
    import aiohttp

    causes = [error]
    while causes[-1].__cause__:
        causes.append(causes[-1].__cause__)
    # The SDKs word every failure of aiohttp as one to connect, also when the request had gone out.
    if cause := next((cause for cause in causes if isinstance(cause, aiohttp.ClientError)), None):
        unsent = aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError | aiohttp.ClientHttpProxyError
        sent, said = not isinstance(cause, unsent), describe(cause)
    else:
        sent = any(type(cause).__name__.startswith(("Read", "Write", "RemoteProtocol")) for cause in causes)
        said = describe(error.__cause__ or error)
    return BrokenStream(f"it dropped the connection ({said})") if sent else NotReached(said)
