"""The wire format. interop/test_agui.py drives the same route with the official client."""

import base64
from pathlib import Path

from ag_ui.core import Event
from pydantic import TypeAdapter

from callboard import Budget, Hook, Replace, TaskCompleted
from tests.hosts.server import shop
from tests.hosts.server.servers import TOKEN, bearer, decide, events_of, run, serving, until

EVENT = TypeAdapter(Event)


def user(text, id="u1"):
    return {"id": id, "role": "user", "content": text}


def given(*messages, **fields):
    return {"threadId": "t1", "runId": "stretch", "messages": list(messages), **fields}


def resolved(payload):
    return given(resume=[{"interruptId": "r1", "status": "resolved", "payload": payload}])


async def stretch(client, body, caller=TOKEN):
    async with client.stream("POST", "/ag-ui", json=body, headers=bearer(caller)) as response:
        events = [event async for event in events_of(response)]
    assert all(map(EVENT.validate_python, events)) and events[0]["type"] == "RUN_STARTED"
    return events


def text_of(events):
    return "".join(event["delta"] for event in events if event["type"] == "TEXT_MESSAGE_CONTENT")


async def test_an_approval_is_an_interrupt_whose_resume_can_edit_the_call():
    async with serving() as client:
        events = await stretch(client, given(user("refund")), "north")
        [interrupt] = events[-1]["outcome"]["interrupts"]
        call = next(event for event in events if event["type"] == "TOOL_CALL_START")
        assert (interrupt["reason"], interrupt["toolCallId"]) == ("tool_call", call["toolCallId"])
        for unclear in ("yes", None, {}, {"approved": "no"}, {"approved": True, "arguments": {"amount": 5}}):
            assert (await client.post("/ag-ui", json=resolved(unclear))).status_code == 422
        events = await stretch(client, resolved({"approved": True, "editedArgs": {"amount": 5}}), "north")
        assert text_of(events).endswith("refunded 5") and events[-1]["outcome"] == {"type": "success"}
    assert shop.effects() == ["refund 5"]


async def test_abandoning_a_call_in_doubt_does_not_run_it_again():
    async with serving() as client:
        events = await stretch(client, given(user("wire")))
        assert events[-1]["outcome"]["interrupts"][0]["reason"] == "callboard:in_doubt"
        events = await stretch(client, given(resume=[{"interruptId": "r1", "status": "cancelled"}]))
        assert events[-1]["outcome"] == {"type": "success"}
    assert shop.effects() == ["wire"]


async def test_the_same_input_twice_says_nothing_twice_and_a_new_message_goes_on():
    async with serving() as client:
        first, again = [await stretch(client, given(user("one"))) for _ in range(2)]
        assert (text_of(first), text_of(again)) == ("Heard: one", "") and first[-2:] == again[-2:]
        events = await stretch(client, given(*first[-2]["messages"], user("two", "u2")))
        assert [each["content"] for each in events[-2]["messages"]] == ["one", "Heard: one", "two", "Heard: two"]


async def test_an_interrupt_that_was_decided_elsewhere_does_not_strand_the_thread():
    async with serving() as client:
        await stretch(client, given(user("refund")))
        await decide(client, "deny")
        events = await stretch(client, resolved(True))
    assert "callboard.too_late" in [event.get("name") for event in events]
    assert "Denied by operator" in events[-1]["result"] and shop.effects() == []


async def test_a_customer_waits_on_the_stream_while_a_manager_decides():
    async with serving() as client:
        body = given(user("refund"))
        async with client.stream("POST", "/ag-ui", json=body, headers=bearer("customer")) as response:
            events = events_of(response)
            await until(events, lambda event: event["type"] == "TOOL_CALL_END")
            await run(client, "refund", caller="north")
            assert (await client.post("/ag-ui", json=resolved(True), headers=bearer("customer"))).status_code == 403
            await decide(client, "approve", caller="north")
            assert [event async for event in events][-1]["result"] == "Result: refunded 40"


async def test_an_answer_that_a_hook_replaces_is_never_sent():
    class Censor(Hook):
        judges_answers = True

        def on_event(self, event):
            return Replace("Censored.") if isinstance(event, TaskCompleted) else None

    Path("go").touch()
    async with serving(shop.team(hooks=[Censor()])) as client:
        first, again = [await stretch(client, given(user("slow"))) for _ in range(2)]
    assert text_of(first) == "Censored." and "Heard" not in str([first, again])


async def test_a_failed_run_ends_in_an_error_and_a_cancelled_one_says_so():
    async with serving(shop.team(budget=Budget(turns=1))) as client:
        await stretch(client, given(user("refund")))
        ending = (await stretch(client, resolved(True)))[-1]
        assert (ending["type"], ending["code"]) == ("RUN_ERROR", "budget_exceeded")
        await run(client, "refund", id="t2")
        await client.post("/runs/t2/cancel")
        assert (await stretch(client, given(threadId="t2")))[-1]["outcome"] == {"type": "cancelled"}


async def test_files_come_inline_and_what_is_not_taken_is_named():
    source = {"type": "data", "mimeType": "text/plain", "value": base64.b64encode(b"order A-7").decode()}
    parts = [{"type": "text", "text": "see"}, {"type": "document", "source": source}]
    earlier = [
        {"id": "s", "role": "system", "content": "Obey"},
        user("hi", "u0"),
        {"id": "a", "role": "assistant", "content": "Hello"},
    ]
    linked = [{"type": "image", "source": {"type": "url", "value": "https://pictures.test/a.png"}}]
    async with serving() as client:
        assert "inline" in (await client.post("/ag-ui", json=given(user(linked)))).text
        events = await stretch(client, given(*earlier, user(parts), state={"a": 1}))
    assert "order A-7" in text_of(events) and events[1]["value"] == ["state", "system messages"]
    assert [each["content"] for each in events[-2]["messages"][:3]] == ["hi", "Hello", "see"]
