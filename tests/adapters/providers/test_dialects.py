"""What is particular to one provider, or to one server's idea of a format."""

import json

import httpx2
import pytest

from callboard.errors import ContextOverflow, ModelError
from callboard.messages.chat import ChatMessage, Image, ToolCall
from tests.standin import Fail, Raw, Reply, StandIn
from tests.standin.rules import seal

HELLO = [ChatMessage.user("Hello")]


def chunks(*deltas):
    return Raw([{"choices": [{"delta": d}]} for d in deltas] + [{"choices": [{"finish_reason": "stop"}]}])


def part(arguments, name=None, **fields):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **fields}]}


async def exchange(provider, first, **settings):
    """The first reply, and the request that carries it back."""
    with StandIn([first, "Done."]) as server:
        client = server.client(provider, **settings)
        reply, _ = await client.chat(HELLO, ())
        await client.chat([*HELLO, reply, *(ChatMessage.tool(c.id, "ok") for c in reply.tool_calls)], ())
    return reply, server.requests[1].body


@pytest.mark.parametrize(
    "deltas",
    [
        [part('{"n"', "f", index=0, id="a"), part(":1}", index=0), part('{"n":2}', "f", index=0, id="b")],
        [
            part('{"n"', "f", index=0, id="a"),
            part('{"n"', "f", index=0, id="b"),
            part(":1}", index=0, id="a"),
            part(":2}", index=0, id="b"),
        ],
        [part('{"n":1}', "f"), part('{"n":2}', "f")],
        [part('{"n":1}', "f", index=0, id="a"), part("", "f", index=0, id="a"), part('{"n":2}', index=0)],
        [
            part('{"n"', "f", index=0, id="a"),
            part(":1}", "f", index=0, id="a"),
            part("", "f", index=0, id="a"),
            part({"n": 2}, "f", index=1),
        ],
        [part('{"n"', "f", index=0, id="a"), part(":1}", index=0, id="z"), part('{"n":2}', "f", index=1)],
    ],
    ids=["index 0", "index 0, interleaved", "no index or id", "same id", "name repeated", "id changes"],
)
async def test_call_fragments_find_their_call(deltas):
    reply, _ = await exchange("openai-chat", chunks(*deltas))
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [("f", {"n": 1}), ("f", {"n": 2})]


async def test_signatures_of_gateways_go_back_in_place():
    signed = {"google": {"thought_signature": "c2ln"}}
    detail = {"type": "reasoning.text", "index": 0}
    stream = chunks(
        {"reasoning_details": [detail | {"text": "One, "}]},
        {"reasoning_details": [detail | {"text": "two.", "signature": "abc"}]},
        part("{}", "f", index=0, id="a", extra_content=signed),
        part("{}", "f", index=1, id="b"),
    )
    _, body = await exchange("openai-chat", stream)
    said = body["messages"][1]
    assert said["reasoning_details"] == [detail | {"text": "One, two.", "signature": "abc"}]
    assert [call.get("extra_content") for call in said["tool_calls"]] == [signed, None]


async def test_surrogate_pair_split_over_two_deltas_is_joined():
    reply, _ = await exchange("openai-chat", chunks({"content": "\ud83c"}, {"content": "\udf27"}))
    assert reply.text == "🌧"


async def test_server_that_does_not_stream_is_understood():
    whole = {"choices": [{"message": {"content": "Hi", **part("{}", "f")}, "finish_reason": "tool_calls"}]}
    reply, _ = await exchange("openai-chat", Raw(json.dumps(whole), "application/json"))
    assert (reply.text, reply.tool_calls[0].name) == ("Hi", "f")


async def test_interleaved_thinking_keeps_its_order():
    blocks = [
        {"type": "redacted_thinking", "data": "opaque"},
        {"type": "text", "text": "First."},
        {"type": "tool_use", "id": "a", "name": "f", "input": {"n": 1}},
        {"type": "thinking", "thinking": "", "signature": seal("messages", "")},
        {"type": "tool_use", "id": "b", "name": "f", "input": {"n": 2}},
    ]
    whole = Raw(json.dumps({"content": blocks, "stop_reason": "tool_use"}), "application/json")
    _, body = await exchange("anthropic", whole)
    assert body["messages"][1]["content"] == blocks
    assert body["cache_control"] == {"type": "ephemeral"}


async def test_reasoning_items_go_back_with_their_ids_and_nothing_is_stored():
    _, body = await exchange("openai", Reply("Hm.", [ToolCall(name="f", id="a")], "Why?"), reasoning="low")
    assert [item.get("id") for item in body["input"]] == [None, "rs_1", "msg_1", "fc_2", None]
    assert (body["store"], body["reasoning"]["effort"]) == (False, "low")


@pytest.mark.parametrize(
    ("model", "reasoning", "limit", "thinking"),
    [
        ("claude-opus-5", "high", None, {"type": "adaptive", "display": "summarized"}),
        ("claude-haiku-4-5", "low", None, {"type": "enabled", "budget_tokens": 2048}),
        ("claude-haiku-4-5", 8000, 4000, {"type": "enabled", "budget_tokens": 3000}),
        ("claude-haiku-4-5", 8000, 500, None),
    ],
)
async def test_thinking_fits_the_model_and_the_output_limit(model, reasoning, limit, thinking):
    _, body = await exchange("anthropic", "Hi", model=model, reasoning=reasoning, max_tokens=limit, temperature=0)
    assert body.get("thinking") == thinking


async def test_fields_that_a_server_turns_down_are_dropped():
    newer = Fail(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    with StandIn([newer, Fail(422, "Extra inputs are not permitted: stream_options"), "Hi", newer]) as server:
        client = server.client("openai-chat", max_tokens=50)
        assert await client.ask("", "Hello") == "Hi"
        with pytest.raises(ModelError):
            await client.ask("", "Hello")
    assert server.requests[2].body["max_completion_tokens"] == 50
    assert not {"max_tokens", "stream_options"} & set(server.requests[2].body)


@pytest.mark.parametrize(
    ("provider", "field", "words"),
    [
        ("anthropic", "cache_control", "cache_control: Extra inputs are not permitted"),
        ("openai", "include", "Encrypted content is not supported with this model."),
    ],
)
async def test_an_optional_field_is_sent_until_it_is_refused(provider, field, words):
    with StandIn([Fail(400, words), "Hi", Fail(400, words)]) as server:
        client = server.client(provider)
        assert await client.ask("", "Hello") == "Hi"
        with pytest.raises(ModelError):
            await client.ask("", "Hello")
    assert [field in request.body for request in server.requests] == [True, False, False]


async def test_a_reasoning_model_behind_a_gateway_gets_the_newer_limit_until_it_is_refused():
    older = Fail(400, "Unrecognized request argument supplied: max_completion_tokens")
    with StandIn([older, "Hi"]) as server:
        assert await server.client("openai-chat", "gpt-5-mini", max_tokens=50).ask("", "Hello") == "Hi"
    assert [[name for name in r.body if name.startswith("max_")] for r in server.requests] == [
        ["max_completion_tokens"],
        ["max_tokens"],
    ]


@pytest.mark.parametrize(("more", "retryable"), [("", False), (" Please retry in 20s.", True)])
async def test_a_spent_quota_is_retried_only_if_it_comes_back(more, retryable):
    spent = Fail(429, f"You exceeded your current quota, please check your plan and billing details.{more}")
    with StandIn([spent]) as server, pytest.raises(ModelError) as raised:
        await server.client("openai-chat").ask("", "Hello")
    assert raised.value.retryable == retryable


@pytest.mark.parametrize(
    ("variable", "headers", "sent"),
    [
        ("ANTHROPIC_API_KEY", {}, "the-secret"),
        ("ANTHROPIC_API_KEY", {"X-API-Key": "the-gateway"}, "the-gateway"),
        ("ANTHROPIC_AUTH_TOKEN", {}, None),
    ],
)
async def test_a_compatible_messages_server_gets_an_api_key_in_both_headers(monkeypatch, variable, headers, sent):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    monkeypatch.setenv(variable, "the-secret")
    with StandIn(["Hi"]) as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        await server.client("anthropic", api_key=None, headers=headers).ask("", "Hello")
    heard = server.requests[0].headers
    assert (heard["authorization"], heard.get("x-api-key")) == ("Bearer the-secret", sent)


@pytest.mark.parametrize(
    "words",
    [
        "input length and `max_tokens` exceed context limit: 198000 + 8192 > 200000",
        "the request exceeds the available context size, try increasing it",
        "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
        "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
        "Input tokens exceed the configured limit of 272000 tokens.",
        "prompt token count of 9000 exceeds the limit of 8192",
        "Input length 9000 exceeds the maximum allowed input length of 8192",
        "The prompt (total length 9000) is too long to fit into the model (context length 8192).",
        "Trying to keep the first 9000 tokens when context the overflows.",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096",
    ],
)
async def test_each_wording_of_overflow_is_one_error(words):
    with StandIn([Fail(400, words)]) as server, pytest.raises(ContextOverflow):
        await server.client("openai-chat").ask("", "Hello")


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"retry-after-ms": "250"}, 0.25),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"retry-after": "nan"}, None),
    ],
)
async def test_each_form_of_retry_after_is_read(headers, wait):
    with StandIn([Fail(429, headers=headers)]) as server, pytest.raises(ModelError) as caught:
        await server.client("openai").ask("", "Hello")
    assert caught.value.retry_after == wait


@pytest.mark.parametrize(
    ("words", "limit"),
    [
        ("max_tokens is too large: 16384. This model supports at most 4096 completion tokens.", 4096),
        ("This model's maximum context length is 8192 tokens. You requested 16384 in the completion.", 2048),
    ],
)
async def test_default_output_limit_gives_way_and_the_users_own_does_not(words, limit):
    with StandIn([Fail(400, words), "Hi", Fail(400, words)]) as server:
        client = server.client("openai-chat")
        assert await client.ask("", "Hello") == "Hi"
        with pytest.raises(ModelError, match="16384"):
            await server.client("openai-chat", max_tokens=16384).ask("", "Hello")
    assert server.requests[1].body["max_tokens"] == client.max_tokens == limit


async def test_ollama_learns_its_limits_and_sends_nothing_that_would_be_cut():
    with StandIn(["Hi"], context=4096) as server:
        server.capabilities.remove("vision")
        client = server.client("ollama", context_window=100_000)
        _, usage = await client.chat([ChatMessage.user("Look", [Image(data=b"png")])], ())
        with pytest.raises(ContextOverflow, match="OLLAMA_CONTEXT_LENGTH"):
            await client.ask("", "word " * 4000)
    assert (client.context_window, usage.usd) == (4096, 0)
    assert [request.messages[0].images for request in server.requests] == [()]


@pytest.mark.parametrize(("settings", "temperature"), [({}, 0.8), ({"temperature": 0}, 0)])
async def test_ollama_samples_by_the_models_own_settings_unless_told(settings, temperature):
    with StandIn(["Hi"]) as server:
        await server.client("ollama", **settings).ask("", "Hello")
    assert (server.requests[0].body["temperature"], server.requests[0].body["top_p"]) == (temperature, 0.5)


CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
ASKS = {"role": "assistant", "content": None, "tool_calls": [CALL]}
RESULT = {"role": "tool", "tool_call_id": "a", "content": "ok"}
FORGED = [{"type": "thinking", "thinking": "x", "signature": "y"}, {"type": "text", "text": "z"}]


@pytest.mark.parametrize(
    ("path", "messages", "complaint"),
    [
        ("chat/completions", [ASKS], "no result"),
        ("chat/completions", [RESULT], "no call"),
        ("chat/completions", [ASKS, RESULT, ASKS, RESULT], "repeated"),
        ("chat/completions", [ASKS | {"tool_calls": [CALL | {"id": "a.b"}]}], "illegal"),
        ("chat/completions", [ASKS | {"tool_calls": [CALL | {"function": {"arguments": "{"}}]}], "JSON"),
        ("messages", [{"role": "assistant", "content": FORGED}], "signature"),
        ("messages", [{"role": "assistant", "content": [{"type": "text", "text": ""}]}], "non-empty"),
    ],
)
def test_stand_in_refuses_what_real_providers_do(path, messages, complaint):
    first = {"role": "user", "content": [{"type": "text", "text": "Hello"}]}
    with pytest.raises(AssertionError, match=complaint), StandIn() as server:
        httpx2.post(f"{server.url}/v1/{path}", json={"max_tokens": 9, "messages": [first, *messages]})
