"""What every provider must do, through its real SDK, against the strict stand-in."""

import asyncio
import json
import socket

import pytest

from callboard.errors import ContextOverflow, ModelError
from callboard.messages.chat import ChatMessage, Image, ToolCall
from callboard.messages.effects import ToolDefinition
from tests.standin import EVERY_PROVIDER, PROVIDERS, Fail, Raw, Reply, StandIn
from tests.standin.server import KEY

pytestmark = pytest.mark.parametrize("provider", EVERY_PROVIDER)

HELLO = [ChatMessage.system("Be brief."), ChatMessage.user("Hello")]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = [ToolDefinition(name="weather", description="Today's weather.", parameters=CITY, effects="read")]
PICTURE = Image(data=b"\x89PNG picture")


def weather(city, id=""):
    return ToolCall(name="weather", arguments={"city": city}, id=id)


def answered(reply):
    """The history after a reply, as a journal gives it back."""
    stored = ChatMessage.model_validate_json(reply.model_dump_json())
    results = [ChatMessage.tool(call.id, "Rain") for call in reply.tool_calls]
    return [*HELLO, stored, *(results or [ChatMessage.user("Go on")])]


def without_ids(messages):
    """Some providers are sent ids of their own form."""
    return [(m.role, m.text, [(call.name, call.arguments) for call in m.tool_calls]) for m in messages]


def limit_in(request):
    return request.body["max_output_tokens" if request.wire == "responses" else "max_tokens"]


async def failure(provider, reply, **settings):
    with StandIn([reply]) as server, pytest.raises(ModelError) as caught:
        await server.client(provider, **settings).chat(HELLO, TOOLS)
    assert len(server.requests) == 1
    return caught.value


async def test_text_and_thinking_are_streamed_whole(provider):
    deltas = []
    with StandIn([Reply("Grüße aus Oslo 🌧", thinking="A greeting, then.")]) as server:
        reply, _ = await server.client(provider).stream(HELLO, (), lambda *delta: deltas.append(delta))
    assert (reply.text, reply.thinking, reply.truncated) == ("Grüße aus Oslo 🌧", "A greeting, then.", False)
    assert "".join(text for kind, text in deltas if kind == "text") == reply.text
    assert "".join(text for kind, text in deltas if kind == "thinking") == reply.thinking
    assert server.requests[0].messages == HELLO


async def test_parallel_calls_keep_their_own_arguments(provider):
    calls = [weather("Oslo, Norway", "a"), weather("Lima, Peru", "b")]
    with StandIn([calls, "Wet."]) as server:
        client = server.client(provider)
        reply, _ = await client.chat(HELLO, TOOLS)
        await client.chat(answered(reply), TOOLS)
    assert list(reply.tool_calls) == calls
    assert without_ids(server.requests[1].messages) == without_ids(answered(reply))
    assert server.requests[1].tools == {"weather": CITY}


@pytest.mark.parametrize("ids", [("", ""), ("x", "x"), ("functions.weather:0", "y" * 80), ("call_1", "")])
async def test_bad_ids_become_legal_and_results_stay_paired(provider, ids):
    calls = [weather("Oslo", ids[0]), weather("Lima", ids[1])]
    turn = [
        ChatMessage.assistant("", calls),
        ChatMessage.tool(ids[0], "Oslo"),
        ChatMessage.tool(ids[1], "Lima"),
    ]
    with StandIn([Reply(calls=calls), "Done."]) as server:
        client = server.client(provider)
        reply, _ = await client.chat([*HELLO, *turn, *turn], TOOLS)
        await client.chat(answered(reply), TOOLS)
    heard = server.requests[0].messages
    asked = {call.id: call.arguments["city"] for message in heard for call in message.tool_calls}
    assert len(asked) == 4
    assert asked == {message.call_id: message.text for message in heard if message.role == "tool"}
    assert [call.arguments["city"] for call in reply.tool_calls] == ["Oslo", "Lima"]
    assert len({call.id for call in reply.tool_calls}) == 2


@pytest.mark.parametrize("text", ['{"city": "Os', "[1]", '{"n": NaN}', '{"n": 1e999}', '{"n": "\\ud83d"}', "[" * 999])
async def test_broken_arguments_are_marked_and_the_next_request_is_valid(provider, text):
    with StandIn([ToolCall(name="no such.tool", malformed=text), "Sorry."]) as server:
        client = server.client(provider)
        reply, _ = await client.chat(HELLO, TOOLS)
        await client.chat(answered(reply), TOOLS)
    assert (reply.tool_calls[0].malformed, reply.tool_calls[0].arguments) == (text, {})


@pytest.mark.parametrize(("end", "malformed"), [("done", None), ("length", "")])
async def test_no_arguments_are_empty_ones_unless_the_output_was_cut(provider, end, malformed):
    with StandIn([Reply(calls=[ToolCall(name="weather", malformed="")], end=end)]) as server:
        reply, _ = await server.client(provider).chat(HELLO, TOOLS)
    assert (reply.truncated, reply.tool_calls[0].malformed) == (end == "length", malformed)


async def test_reply_cut_off_while_thinking_leaves_a_valid_history(provider):
    with StandIn([Reply(thinking="Let me th", end="length"), "Yes."]) as server:
        client = server.client(provider)
        reply, _ = await client.chat(HELLO, TOOLS)
        assert reply.truncated
        assert (await client.chat(answered(reply), TOOLS))[0].text == "Yes."


@pytest.mark.parametrize(
    "reply",
    [
        *(Reply("Half an ans", end=end) for end in ("cut", "error", "drop")),
        Raw([]),
        Raw("event: message_start\ndata: {not json\n\n"),
        Raw("event: message_start\ndata: 7\n\n"),
    ],
)
async def test_broken_stream_is_retryable_and_never_an_answer(provider, reply):
    error = await failure(provider, reply)
    assert error.retryable
    assert error.billed


@pytest.mark.parametrize(
    ("error", "retryable", "reason", "wait"),
    [
        ({"type": "overloaded_error", "message": "Overloaded"}, True, "overload", None),
        ({"code": "rate_limit_exceeded", "message": "Please try again in 1m30.5s."}, True, "rate_limit", 90.5),
        (
            {"code": 429, "message": "Provider returned error", "metadata": {"raw": "Retry in 9ms"}},
            True,
            "rate_limit",
            0.009,
        ),
        ({"code": "invalid_prompt", "message": "The prompt was flagged."}, False, None, None),
        ({"code": "image_parse_error", "message": "It cannot be read."}, False, "picture", None),
        ({"message": "Upstream fell over"}, True, None, None),
    ],
)
async def test_an_error_inside_a_200_that_produced_nothing_costs_nothing(provider, error, retryable, reason, wait):
    for reply in (Raw([{"type": "error", "error": error}]), Raw(json.dumps({"error": error}), "application/json")):
        failed = await failure(provider, reply)
        assert (failed.retryable, failed.reason, failed.billed) == (retryable, reason, False)
        assert failed.retry_after == pytest.approx(wait) and error["message"].rstrip(".") in str(failed)


@pytest.mark.parametrize(("text", "output"), [("", 0), ("I", 1)])
async def test_a_declined_reply_is_charged_what_it_used(provider, text, output):
    error = await failure(
        provider, Reply(text, end="refusal", usage=(500, output, 0)), price={"input": 2, "output": 10}
    )
    assert error.billed == bool(output)
    assert error.usage.usd == pytest.approx((1000 + 10 * output) / 1e6)


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (Fail(429, "Slow down"), "rate_limit"),
        (Fail(529, "Overloaded"), "overload"),
        (Fail(503, "The model is overloaded"), "overload"),
        (Fail(502, "Bad gateway"), None),
        (Fail(401, "Wrong key"), None),
        (Fail(400, "messages.1.content.0: Invalid `signature` in `thinking` block"), "reasoning"),
        (Fail(400, "The encrypted content gAAA could not be verified."), "reasoning"),
        (Fail(400, "Corrupted thought signature."), "reasoning"),
        (Fail(400, "unknown variant `image_url`, expected `text`"), "picture"),
        (Fail(404, "No endpoints found that support image input"), "picture"),
        (Fail(500, "image input is not supported by this server"), "picture"),
        (Fail(400, "Invalid schema for function 'resize_image': array schema missing items."), None),
        (Fail(400, "tools.0.custom.input_schema.properties.image: it is not a schema"), None),
        (Fail(400, "The revision is not valid"), None),
    ],
)
async def test_a_failure_says_whether_waiting_or_leaving_something_out_can_help(provider, reply, reason):
    assert (await failure(provider, reply)).reason == reason


async def test_keep_alive_bytes_do_not_put_off_the_timeout(provider):
    error = await failure(provider, Reply("Hm", end="hang"), timeout=0.5)
    assert error.retryable
    assert "timed out" in str(error)


@pytest.mark.parametrize(
    ("reply", "retryable", "wait", "says"),
    [
        (Fail(429, "Slow down", headers={"retry-after": "1"}), True, 1, "rate limit"),
        (Fail(529, "Overloaded"), True, None, "Overloaded"),
        (Fail(429, "You exceeded your quota", "insufficient_quota"), False, None, "out of credit"),
        (Fail(400, "Your credit balance is too low"), False, None, "out of credit"),
        (Fail(401, f"Incorrect key {KEY}"), False, None, "refused the key"),
        (Fail(404, "No such model"), False, None, "model's name"),
        (Reply("I", end="refusal"), False, None, "declined"),
        (Raw("<html>", "text/html"), True, None, "base_url"),
    ],
)
async def test_failures_say_why_and_whether_to_retry(provider, reply, retryable, wait, says):
    error = await failure(provider, reply)
    assert (error.retryable, error.retry_after) == (retryable, wait)
    assert says in str(error)
    assert f"{provider}:stand-in" in str(error)
    assert KEY not in str(error)


async def test_unreachable_server_is_named(provider):
    with socket.socket() as deaf, StandIn() as server:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(ModelError, match=f"{address}.* cannot be reached") as caught:
            await server.client(provider, base_url=f"http://me:hunter2hunter2@{address}").chat(HELLO, ())
    assert (caught.value.retryable, caught.value.billed) == (True, False)
    assert "hunter2" not in str(caught.value)


async def test_overlong_prompt_is_a_context_overflow(provider):
    with StandIn(["Never"], context=100) as server, pytest.raises(ContextOverflow):
        await server.client(provider).chat([ChatMessage.user("word " * 200)], ())


async def test_thinking_returns_to_its_origin_alone(provider):
    thought = Reply("Looking.", [weather("Oslo", "a")], thinking="A private thought.")
    with StandIn([thought, *["Done."] * 5]) as server, StandIn(["Done."]) as elsewhere:
        reply, _ = await server.client(provider).chat(HELLO, TOOLS)
        renamed = reply.model_copy(update={"tool_calls": (weather("Oslo", "call_3_12"),)})
        for other in {*PROVIDERS, provider}:
            await server.client(other).chat(answered(renamed), TOOLS)
            said = server.requests[-1].messages[2]
            assert without_ids([said]) == without_ids([renamed])
            assert said.thinking == (thought.thinking if other == provider != "mistral" else "")
        await elsewhere.client(provider).chat(answered(reply), TOOLS)
    assert "private" not in json.dumps(elsewhere.requests[0].body)


async def test_untidy_history_still_makes_a_valid_request(provider):
    history = [
        ChatMessage.system(" "),
        ChatMessage.assistant("I spoke first."),
        ChatMessage.user(""),
        ChatMessage.user("Half a pair: \ud83d"),
        ChatMessage.assistant("\n"),
        ChatMessage.tool("lost", "An orphan."),
        ChatMessage.assistant(" ", [weather("Oslo", "a"), weather("Lima", "b"), weather("Rome", "c")]),
        ChatMessage.tool("b", "", is_error=True),
        ChatMessage.user("Mail."),
        ChatMessage.tool("a", "Rain"),
        ChatMessage.system("A late note."),
        ChatMessage.assistant("I spoke last."),
    ]
    with StandIn(["Fine."]) as server:
        await server.client(provider).chat(history, TOOLS)
    heard = " ".join(message.text for message in server.requests[0].messages)
    assert all(text in heard for text in ("An orphan.", "Mail.", "Rain", "A late note.", "I spoke last."))


@pytest.mark.parametrize("vision", [None, False])
async def test_pictures_reach_a_model_that_can_see(provider, vision):
    history = [
        ChatMessage.user("", [PICTURE]),
        ChatMessage.assistant("", [weather("Oslo", "a"), weather("Lima", "b")]),
        ChatMessage.tool("a", "", [PICTURE]),
        ChatMessage.tool("b", "A scan", [Image(data=b"II", media_type="image/tiff")]),
    ]
    with StandIn(["Clouds."]) as server:
        await server.client(provider, vision=vision).chat(history, TOOLS)
    heard = server.requests[0].messages
    assert [image for message in heard for image in message.images] == ([] if vision is False else [PICTURE] * 2)
    assert sum("left out" in message.text for message in heard) == (3 if vision is False else 1)


async def test_each_request_extends_the_last(provider):
    with StandIn([Reply("Hm.", [weather("Oslo")], thinking="Hm."), Reply(calls=[weather("Lima")]), ""]) as server:
        client, history = server.client(provider), HELLO
        for _ in range(3):
            history = history + answered((await client.chat(history, TOOLS))[0])[2:]
    mark = ', "cache_control": {"type": "ephemeral"}'
    before, after = (json.loads(json.dumps(request.body).replace(mark, "")) for request in server.requests[1:])
    name = "input" if "input" in before else "messages"
    start = before.pop(name)
    assert json.dumps(after.pop(name)[: len(start)]) == json.dumps(start)
    assert json.dumps(after) == json.dumps(before)


async def test_usage_counts_cached_tokens_once_and_missing_is_unknown(provider):
    with StandIn([Reply("A", usage=(1000, 50, 800)), Reply("B", usage=None)]) as server:
        client = server.client(provider, price={"input": 1, "output": 10, "cache_read": 0.5})
        (_, known), (_, unknown) = await client.chat(HELLO, ()), await client.chat(HELLO, ())
    assert (known.input_tokens, known.output_tokens, known.cache_read_tokens) == (1000, 50, 800)
    assert known.usd == pytest.approx((200 + 500 + 400) / 1e6)
    assert (unknown.input_tokens, unknown.output_tokens, unknown.usd) == (None, None, None)


async def test_settings_reach_the_wire(provider):
    settings = {"temperature": 0, "max_tokens": 500, "headers": {"X-Team": "blue"}, "extra_body": {"seed": 7}}
    with StandIn(["A", "B"]) as server:
        client = server.client(provider, **settings)
        for asked, sent in ((100, 100), (9000, 500)):
            await client.stream(HELLO, (), lambda *_: None, max_tokens=asked)
            assert limit_in(server.requests[-1]) == sent
    request = server.requests[0]
    assert (request.body["temperature"], request.body["seed"], request.headers["x-team"]) == (0, 7, "blue")
    assert KEY in request.headers["api-key" if provider == "azure" else "authorization"]


async def test_held_client_reuses_its_connection_and_survives_a_cancel(provider):
    with StandIn(["A", "B", Reply("Hm", end="hang"), "C"]) as server:
        async with server.client(provider) as client:
            assert [await client.ask("", "Hello") for _ in range(2)] == ["A", "B"]
            assert server.connections == 1
            began = asyncio.Event()
            stuck = asyncio.create_task(client.stream(HELLO, (), lambda *_: began.set()))
            await began.wait()
            stuck.cancel()
            await asyncio.wait([stuck])
            assert await client.ask("", "Hello") == "C"
            api = client.api
        assert api.is_closed()


def test_one_client_serves_several_event_loops(provider):
    async def together():
        return await asyncio.gather(*(client.ask("", word) for word in "abc"))

    with StandIn(lambda request: request.messages[-1].text) as server:
        client = server.client(provider)
        assert asyncio.run(together()) == asyncio.run(together()) == ["a", "b", "c"]
