"""A reply as each format's stream of events. Parallel calls interleave where the format allows it."""

from itertools import zip_longest

from tests.standin.providers import binds_thinking
from tests.standin.rules import prefix_of, seal
from tests.standin.script import arguments_of, pieces

FINISHED = ("done", "length", "refusal")


def interleaved(calls):
    for fragments in zip_longest(*(pieces(arguments_of(call)) for call in calls)):
        yield from ((index, fragment) for index, fragment in enumerate(fragments) if fragment)


def chat(reply, request):
    provider, body = request.provider, request.body

    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return {"id": "chatcmpl-1", "object": "chat.completion.chunk", "choices": [choice]}

    yield chunk({"role": "assistant", "content": ""})
    for piece in pieces(reply.thinking):
        if provider == "mistral":
            yield chunk({"content": [{"type": "thinking", "thinking": [{"type": "text", "text": piece}]}]})
        else:
            yield chunk({"reasoning" if provider in ("groq", "openrouter") else "reasoning_content": piece})
    yield from (chunk({"content": piece}) for piece in pieces(reply.text))
    for index, call in enumerate(reply.calls):
        function = {"name": call.name, "arguments": ""}
        made = {"index": index, "id": call.id, "type": "function", "function": function}
        if provider == "gemini" and not index:
            made["extra_content"] = {"google": {"thought_signature": seal("gemini", "")}}
        yield chunk({"tool_calls": [made]})
    for index, fragment in interleaved(reply.calls):
        yield chunk({"tool_calls": [{"index": index, "function": {"arguments": fragment}}]})
    if reply.end == "error":
        yield {"error": {"message": "Overloaded", "type": "server_error"}}
    if reply.end in FINISHED:
        usual = "tool_calls" if reply.calls else "stop"
        yield chunk({}, {"length": "length", "refusal": "content_filter"}.get(reply.end, usual))
        if reply.usage and (provider == "mistral" or body.get("stream_options", {}).get("include_usage")):
            prompt, output, cached = reply.usage
            shown = output // 2 if provider == "gemini" else output  # The rest was thinking.
            counts = {"prompt_tokens": prompt, "completion_tokens": shown, "total_tokens": prompt + output}
            yield {"choices": [], "usage": counts | {"prompt_tokens_details": {"cached_tokens": cached}}}
        yield "[DONE]"


def responses(reply, request):
    def event(kind, index, **fields):
        return {"type": f"response.{kind}", "output_index": index, "item_id": items[index]["id"], **fields}

    items = []
    yield {"type": "response.created", "response": {"id": "resp_1", "status": "in_progress", "output": []}}
    if reply.thinking:
        summary = [{"type": "summary_text", "text": reply.thinking}]
        sealed = seal("responses", reply.thinking)
        items.append({"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": sealed})
        yield event("output_item.added", 0, item=items[0] | {"summary": [], "encrypted_content": sealed[:9]})
        yield from (event("reasoning_summary_text.delta", 0, delta=piece) for piece in pieces(reply.thinking))
    for name, text, phase in (("msg_0", reply.commentary, "commentary"), ("msg_1", reply.text, "final_answer")):
        if text:
            content = [{"type": "output_text", "text": text, "annotations": []}]
            message = {"type": "message", "id": name, "role": "assistant", "status": "completed", "content": content}
            items.append(message | ({"phase": phase} if reply.commentary else {}))
            yield event("output_item.added", len(items) - 1, item=items[-1] | {"content": []})
            yield from (event("output_text.delta", len(items) - 1, delta=piece) for piece in pieces(text))
    first = len(items)
    for index, call in enumerate(reply.calls, first):
        named = {"type": "function_call", "id": f"fc_{index}", "call_id": call.id, "name": call.name}
        items.append(named | {"arguments": arguments_of(call)})
        yield event("output_item.added", index, item=named | {"arguments": ""})
    for index, fragment in interleaved(reply.calls):
        yield event("function_call_arguments.delta", first + index, delta=fragment)
    if reply.end == "error":
        error = {"code": "server_error", "message": "Overloaded"}
        yield {"type": "response.failed", "response": {"status": "failed", "error": error}}
    if reply.end in FINISHED:
        yield from (event("output_item.done", index, item=item) for index, item in enumerate(items))
        reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(reply.end)
        status = "incomplete" if reason else "completed"
        response = {"status": status, "output": items, "incomplete_details": reason and {"reason": reason}}
        if reply.usage:
            prompt, output, cached = reply.usage
            counts = {"input_tokens": prompt, "output_tokens": output}
            response["usage"] = counts | {"input_tokens_details": {"cached_tokens": cached}}
        yield {"type": f"response.{status}", "response": response}


def messages(reply, request):
    prompt, output, cached = reply.usage or (0, 0, 0)
    counts = {"input_tokens": prompt - cached, "cache_read_input_tokens": cached, "output_tokens": 1}
    yield {"type": "message_start", "message": {"role": "assistant", "usage": reply.usage and counts}}
    yield {"type": "ping"}
    blocks = []
    if reply.thinking:
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(reply.thinking)]
        if reply.text or reply.calls or reply.end == "done":
            bound = f":{prefix_of(request.body, None)}" if binds_thinking(request.model) else ""
            deltas.append({"type": "signature_delta", "signature": seal("messages", reply.thinking) + bound})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if reply.text:
        blocks.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": p} for p in pieces(reply.text)]))
    for call in reply.calls:
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces(arguments_of(call))]
        blocks.append(({"type": "tool_use", "id": call.id, "name": call.name, "input": {}}, deltas))
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    if reply.end == "error":
        yield {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    if reply.end in FINISHED:
        usual = "tool_use" if reply.calls else "end_turn"
        reason = {"length": "max_tokens", "refusal": "refusal"}.get(reply.end, usual)
        yield {
            "type": "message_delta",
            "delta": {"stop_reason": reason},
            "usage": reply.usage and {"output_tokens": output},
        }
        yield {"type": "message_stop"}
