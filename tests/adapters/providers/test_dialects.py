"""What is particular to one provider, or to one server's idea of a format."""

import io
import json

import httpx2
import PIL.Image
import pytest

from callboard.adapters.providers import create_client
from callboard.adapters.providers.history import arrange
from callboard.errors import ContextOverflow, ModelError
from callboard.messages.chat import ChatMessage, Image, ToolCall
from callboard.messages.effects import ToolDefinition
from tests.standin import Fail, Raw, Reply, StandIn
from tests.standin.rules import seal
from tests.standin.script import pieces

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
        ("claude-haiku-4-5", None, None, None),
        ("claude-sonnet-4-6", 8000, None, {"type": "enabled", "budget_tokens": 8000}),
        ("claude-opus-4-8", None, None, None),
        ("claude-haiku-5-5", "none", None, {"type": "disabled"}),
        ("claude-sonnet-5-5", "none", None, {"type": "between_tools"}),
        ("claude-sonnet-5-5", 4096, None, {"type": "adaptive", "display": "summarized"}),
        ("claude-opus-5-5", None, None, {"type": "adaptive", "display": "summarized"}),
        ("claude-opus-5-5", "none", None, {"type": "adaptive", "display": "summarized"}),
        ("claude-fable-5-1", "none", None, {"type": "adaptive", "display": "summarized"}),
    ],
)
async def test_thinking_fits_the_model_and_the_output_limit(model, reasoning, limit, thinking):
    _, body = await exchange("anthropic", "Hi", model=model, reasoning=reasoning, max_tokens=limit, temperature=0)
    assert body.get("thinking") == thinking


async def test_a_newer_claude_that_cannot_stop_thinking_thinks_as_little_as_it_can():
    with StandIn([Fail(400, '"thinking.type.between_tools" is not supported for this model.'), "Hi"]) as server:
        assert await server.client("anthropic", "claude-sonnet-9", reasoning="none").ask("", "Hello") == "Hi"
    assert server.requests[1].body["output_config"] == {"effort": "low"}


@pytest.mark.parametrize(
    ("model", "limit"),
    [("claude-sonnet-5-5", 64_000), ("claude-opus-4-20250514", 16_384), ("gpt-6-sol", 32_768), ("local", 16_384)],
)
def test_a_model_that_thinks_gets_room_for_it(model, limit):
    assert create_client(f"openai-chat:{model}", api_key="k").max_tokens == limit


async def test_a_temperature_that_the_model_does_not_take_is_left_out_with_one_warning(monkeypatch):
    warned = []
    monkeypatch.setattr("callboard.log.warn", lambda event, **fields: warned.append(fields["model"]))
    with StandIn(["A", Fail(400, "Unsupported parameter: 'temperature' is not supported."), "B", "C"]) as server:
        assert await server.client("anthropic", "claude-sonnet-5-5", temperature=0).ask("", "Hello") == "A"
        client = server.client("openai", temperature=0)
        assert [await client.ask("", "Hello") for _ in range(2)] == ["B", "C"]
    assert warned == ["anthropic:claude-sonnet-5-5", "openai:stand-in"]


@pytest.mark.parametrize("change", ["nothing", "tool", "prompt", "result"])
async def test_bound_reasoning_goes_back_only_while_all_before_it_is_unchanged(change):
    def look(words):
        return [ToolDefinition(name="look", description=words, parameters={"type": "object"}, effects="read")]

    with StandIn(lambda request: Reply("", [ToolCall(name="look")], f"Thought {len(server.requests)}")) as server:
        client, tools = server.client("anthropic", "claude-sonnet-5-5"), look("Look.")
        history = [ChatMessage.system("Be brief."), *HELLO]
        for turn in range(4):
            if turn == 2:
                tools = look("Look it up.") if change == "tool" else tools
                history[0] = ChatMessage.system("Be kind.") if change == "prompt" else history[0]
                history[3] = history[3].model_copy(update={"text": "Dropped."}) if change == "result" else history[3]
            reply, _ = await client.chat(history, tools)
            history += [reply, ChatMessage.tool(reply.tool_calls[0].id, "ok")]
    kept = [int(message.thinking[-1]) for message in server.requests[-1].messages if message.thinking]
    assert kept == {"nothing": [1, 2, 3], "result": [1, 3]}.get(change, [3])


async def test_a_request_that_ended_in_a_reply_is_still_a_prefix_of_the_next():
    with StandIn(lambda request: Reply("More.", thinking="Hm.")) as server:
        client, history = server.client("anthropic", "claude-sonnet-5-5"), list(HELLO)
        for _ in range(3):
            history.append((await client.chat(history, ()))[0])
    assert [message.thinking or message.text for message in server.requests[2].messages[1:]] == ["Hm.", "Continue."] * 2


async def test_a_refusal_says_why():
    details = {"type": "refusal", "category": "cyber", "explanation": "It asks for malware."}
    whole = Raw(json.dumps({"content": [], "stop_reason": "refusal", "stop_details": details}), "application/json")
    with pytest.raises(ModelError, match="cyber: It asks for malware"):
        await exchange("anthropic", whole)


async def test_a_picture_that_is_too_large_is_named_as_the_cause():
    PIL.Image.new("L", (10, 9000)).save(saved := io.BytesIO(), "PNG")
    with StandIn() as server:
        with pytest.raises(ModelError) as caught:
            await server.client("anthropic").chat([ChatMessage.user("Look", [Image(data=saved.getvalue())])], ())
        server.refused.clear()
    assert caught.value.reason == "picture"


@pytest.mark.parametrize("provider", ["gemini", "deepseek", "mistral"])
async def test_a_gateway_is_given_the_habits_of_the_provider_that_complains_through_it(provider):
    history = [*HELLO, ChatMessage.assistant("", [ToolCall(name="f", id="a")]), ChatMessage.tool("a", "ok")]
    with StandIn(["One", "Two"]) as server:
        client = server.client("openai-chat", base_url=server.address(provider))
        assert (await client.chat(history, ()))[0].text == "One" and server.refused
        server.refused.clear()
        assert (await client.chat(history, ()))[0].text == "Two"


async def test_a_complaint_that_no_habit_answers_is_raised():
    words = ["Tool call id was wrong", "Function call is missing a thought_signature"]
    with StandIn(lambda request: Fail(400, words[len(server.requests) % 2])) as server, pytest.raises(ModelError):
        await server.client("openai-chat").ask("", "Hello")
    assert len(server.requests) <= 3


def test_a_provider_keeps_its_habits_under_the_general_name():
    by_address = create_client("openai-chat:m", base_url="https://api.mistral.ai/v1", api_key="k")
    assert by_address.habits == create_client("mistral:m", api_key="k").habits != create_client("ollama:m").habits


def test_kimi_gets_call_ids_of_its_own_form():
    client = create_client("openai-chat:moonshotai/Kimi-K2-Instruct", api_key="k")
    history = [*HELLO, ChatMessage.assistant("", [ToolCall(name="f", id="a")]), ChatMessage.tool("a", "ok")]
    _, asked, answered = client.body(arrange(history, "", True), [], 100)["messages"]
    assert asked["tool_calls"][0]["id"] == answered["tool_call_id"] == "functions.f:0"


@pytest.mark.parametrize(("model", "cached"), [("anthropic/claude-sonnet-5.5", True), ("qwen/qwen3-32b", False)])
async def test_openrouter_is_asked_to_cache_for_claude(model, cached):
    _, body = await exchange("openrouter", "Hi", model=model)
    assert ("cache_control" in body) == cached


@pytest.mark.parametrize("provider", ["bedrock", "vertex"])
async def test_the_clouds_cache_up_to_the_last_block(provider):
    _, body = await exchange(provider, ToolCall(name="f"))
    assert ["cache_control" in message["content"][-1] for message in body["messages"]] == [False, False, True]


@pytest.mark.parametrize(
    ("provider", "own_key", "usd"), [("openrouter", False, 0.25), ("openrouter", True, 0.75), ("groq", False, None)]
)
async def test_openrouter_is_believed_about_the_cost(provider, own_key, usd):
    usage = {"prompt_tokens": 9, "completion_tokens": 1, "cost": 0.25, "is_byok": own_key}
    stream = chunks({"content": "Hi"})
    stream.content.append({"usage": usage | {"cost_details": {"upstream_inference_cost": 0.5}}})
    with StandIn([stream]) as server:
        assert (await server.client(provider).chat(HELLO, ()))[1].usd == usd


async def test_a_limit_for_a_minute_lowers_the_output_limit_and_then_calls_for_a_shorter_prompt():
    words = "Request too large for model on tokens per minute (TPM): Limit 8000, Requested 16420, please reduce it."
    with StandIn([Fail(413, words), "Hi", Fail(413, words)]) as server:
        client = server.client("groq")
        assert await client.ask("", "Hello") == "Hi"
        with pytest.raises(ContextOverflow, match="limit for a minute"):
            await client.ask("", "Hello")
    assert [request.body["max_tokens"] for request in server.requests] == [16_384, 2000, 2000]


async def test_commentary_is_no_part_of_the_answer_and_goes_back_with_its_phase():
    reply, body = await exchange("openai", Reply("42", thinking="Hm. ", commentary="I am adding them up."))
    assert (reply.text, reply.thinking) == ("42", "Hm. I am adding them up.")
    assert [item["phase"] for item in body["input"] if "phase" in item] == ["commentary", "final_answer"]


async def test_commentary_in_a_whole_reply_is_no_part_of_the_answer():
    said = [
        {"type": "message", "role": "assistant", "phase": phase, "content": [{"type": "output_text", "text": text}]}
        for phase, text in (("commentary", "Adding."), ("final_answer", "42"))
    ]
    reply, _ = await exchange("openai", Raw(json.dumps({"status": "completed", "output": said}), "application/json"))
    assert (reply.text, reply.thinking) == ("42", "Adding.")


@pytest.mark.parametrize(
    ("text", "thinking", "answer"),
    [
        ("\n<think>5? <b> No.</think>\n\n4", "5? <b> No.", "4"),
        ("5? No.\n</think>\n\n4", "5? No.\n", "4"),
        ("<think>Never closed </thi", "Never closed </thi", ""),
        ("Write <think>\n</think>\naround it.", "", "Write <think>\n</think>\naround it."),
        ("```\n</think>\n```", "", "```\n</think>\n```"),
        (" <thi", "", " <thi"),
    ],
)
@pytest.mark.parametrize("size", [1, 3, 99])
async def test_text_in_think_tags_is_no_part_of_the_answer(text, thinking, answer, size):
    with StandIn([chunks(*({"content": piece} for piece in pieces(text, size)))]) as server:
        reply, _ = await server.client("openai-chat").chat(HELLO, ())
    assert (reply.thinking, reply.text) == (thinking, answer)


@pytest.mark.parametrize(("output", "truncated"), [(1, False), (50, True)])
async def test_a_closing_count_stands_for_a_missing_finish_reason(output, truncated):
    usage = {"usage": {"prompt_tokens": 9, "completion_tokens": output}}
    said = {"choices": [{"delta": {"content": "4"}, "finish_reason": ""}]}
    with StandIn([Raw([said, usage]), Raw([said | usage])]) as server:
        client = server.client("openai-chat", max_tokens=50)
        reply, _ = await client.chat(HELLO, ())
        with pytest.raises(ModelError, match="ended before"):
            await client.chat(HELLO, ())
    assert (reply.text, reply.truncated) == ("4", truncated)


async def test_the_classic_address_of_azure_keeps_its_version():
    with StandIn(["Hi"]) as server:
        path = "/openai/deployments/d/chat/completions?api-version=2024-10-21"
        assert await server.client("openai-chat", base_url=server.url + path, api_key="k").ask("", "Hello") == "Hi"
    assert (server.requests[0].path, server.requests[0].headers["api-key"]) == (path, "k")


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
