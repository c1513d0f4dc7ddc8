"""A real model makes a tool call and uses its result, through each wire format."""

import pytest

from callboard.adapters.providers import create_client
from callboard.messages.chat import ChatMessage
from callboard.messages.effects import ToolDefinition

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOL = ToolDefinition(name="temperature", description="A city's temperature now.", parameters=CITY, effects="read")


@pytest.mark.timeout(600)
@pytest.mark.parametrize("provider", ["ollama", "openai", "anthropic"])
async def test_tool_call_and_answer(provider, request):
    model = request.config.getoption("--ollama") or pytest.skip("Name a model with --ollama MODEL.")
    url = create_client(f"ollama:{model}").server.url
    client = create_client(f"{provider}:{model}", base_url=url, api_key="none", temperature=0, max_tokens=200)
    history = [ChatMessage.user("What is the temperature in Oslo? Use the tool.")]
    reply, usage = await client.chat(history, [TOOL])
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [("temperature", {"city": "Oslo"})]
    history += [reply, ChatMessage.tool(reply.tool_calls[0].id, "17 degrees")]
    # Without this, a small model may only write its call out again.
    history.append(ChatMessage.user("How many degrees was that? Answer in one sentence."))
    answer, _ = await client.chat(history, [TOOL])
    print(f"{client.name}, context {client.context_window}, {usage}: {answer.text}")
    assert "17" in answer.text
    assert usage.input_tokens > 0
    assert usage.output_tokens > 0
    assert client.context_window or provider != "ollama"
