import gc
import weakref

from callboard import ChatMessage, ToolCall, Usage
from callboard.adapters.journals.event_log import EventLog
from callboard.messages.chat import NativeReply
from callboard.messages.events import ModelReplied, TaskWoken


def reply(calls, task_id=""):
    made = tuple(ToolCall(id=f"c{n}", name="add", arguments={"a": [n]}) for n in range(calls))
    native = NativeReply(origin="somewhere", data={"signed": True})
    message = ChatMessage(role="assistant", text="so", tool_calls=made, thinking="hm", native=native, truncated=True)
    return ModelReplied(task_id=task_id, message=message, usage=Usage(input_tokens=3, output_tokens=calls, usd=0.5))


def test_replies_come_back_whole_among_other_events():
    events = [reply(0, "x"), TaskWoken(task_id="x"), reply(3, "y"), reply(1, "x")]
    log = EventLog()
    log.extend(events)
    assert list(log.scan(0)) == events
    assert list(log.scan(1, task_id="x")) == [events[1], events[3]]
    assert list(log.scan(2, limit=1)) == [events[2]]


def test_a_scan_ends_where_the_log_did_when_it_was_asked_for():
    log = EventLog()
    log.extend([reply(1)])
    scan = log.scan(0)
    log.extend([reply(2)])
    assert list(scan) == [reply(1)]


def test_the_log_keeps_no_message_call_or_usage_for_the_collector_to_walk():
    log, event = EventLog(), reply(1)
    parts = [weakref.ref(part) for part in (event, event.message, *event.message.tool_calls, event.usage)]
    log.extend([event])
    del event
    gc.collect()
    assert [part() for part in parts] == [None] * 4
