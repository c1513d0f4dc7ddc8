"""Seeded properties of the pure decisions."""

import json

from hypothesis import given
from hypothesis import strategies as st

from callboard import ChatMessage, ModelError, RateLimit, Refusal, Retry, Task, ToolCall, Usage
from callboard.core.board import rate, tasks
from callboard.core.board.budget import Grant, Meter, Quote, charge, grant_turn, reserve
from callboard.core.board.state import Board
from callboard.core.conversation import compaction
from callboard.core.conversation.replies import take_reply
from callboard.core.conversation.state import Conversation, History, size_of
from callboard.core.conversation.turns import retry_wait
from callboard.core.redaction import Redactor
from callboard.core.tools.results import take_result
from callboard.messages import events as ev
from callboard.messages import records
from tests.scripts import assert_valid

texts = st.text(st.characters(), max_size=20)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)


@given(texts, st.dictionaries(texts, values, max_size=3), values)
def test_what_enters_comes_back_from_the_journal_unchanged(text, arguments, value):
    calls = (ToolCall.model_construct(name=text, arguments=arguments),)
    reply, usage = take_reply(
        (ChatMessage.model_construct(role="assistant", text=text, tool_calls=calls), None), "c", 1, Redactor(), ""
    )
    finished = ev.ToolCallFinished(call_id="c1", tool="t", text=take_result(value).text)
    for event in (ev.ModelReplied(message=reply, usage=usage), finished):
        assert records.decode("", records.place(event, {"seq": 0})[0]) == event


def test_arguments_nested_past_the_limit_are_refused_not_stored():
    deep = json.loads('{"a":' * 150 + "1" + "}" * 150)
    reply, _ = take_reply(
        (ChatMessage.assistant("", [ToolCall(name="t", arguments=deep)]), Usage()), "c", 1, Redactor(), ""
    )
    assert "nested more than 100" in reply.tool_calls[0].malformed


@given(st.integers(0, 5000), st.lists(st.tuples(st.integers(1, 900), st.floats(0, 1), st.booleans()), max_size=40))
def test_reservations_never_let_spending_pass_the_limit(limit, moves):
    meters, held = [Meter("task"), Meter("run", {"tokens": limit, "usd": limit / 900})], []
    for size, share, settle_first in moves:
        if settle_first and held:
            grant = held.pop(0)
            usage = Usage(input_tokens=int(grant.tokens * share), output_tokens=0, usd=grant.usd * share)
            charge(meters, grant.tokens, grant.usd, usage if share else None, billed=True)
        verdict = grant_turn(meters, 0, Quote(size, 500, size / 1000, 0.7))
        assert verdict is not None or held
        if isinstance(verdict, Grant):
            reserve(meters, verdict.tokens, verdict.usd, 0)
            held.append(verdict)
        assert meters[1].tokens + meters[1].held_tokens <= limit
        assert meters[1].usd + meters[1].held_usd <= limit / 900 + 1e-9


@given(st.lists(st.tuples(st.floats(0, 40), st.integers(1, 100)), max_size=50))
def test_no_minute_holds_more_than_the_rate_limit(calls):
    limit, traffic, now, admitted = RateLimit(requests=3, tokens=200), rate.Traffic(), 0.0, []
    for pause, tokens in calls:
        now += pause
        if wait := traffic.admit(now, limit, tokens):
            now += wait + 1e-6
            assert traffic.admit(now, limit, tokens) == 0
        admitted.append((now, tokens))
        recent = [tokens for when, tokens in admitted if when > now - 60]
        assert len(recent) <= 3 and sum(recent) <= 200


@given(st.lists(st.sets(st.integers(0, 5), max_size=2), min_size=1, max_size=6))
def test_a_plan_is_put_in_order_unless_it_cannot_be(edges):
    plan = [Task(id=f"t{n}", title="x", depends_on=[f"t{m}" for m in before]) for n, before in enumerate(edges)]
    done = set()
    for _ in plan:
        done |= {task.id for task in plan if done.issuperset(task.depends_on)}
    try:
        ordered = tasks.check_plan(Board("r"), ["a"], plan)
    except Refusal:
        assert len(done) < len(plan)
    else:
        assert len(ordered) == len(plan) == len(done)
        assert all({other.id for other in ordered[:n]}.issuperset(task.depends_on) for n, task in enumerate(ordered))


turns = st.tuples(st.integers(0, 2000), st.lists(st.integers(0, 5000), max_size=3))


@given(st.lists(turns, min_size=1, max_size=12), st.booleans())
def test_compaction_keeps_the_goal_and_every_pair_and_never_grows(history, overflowed):
    conversation = Conversation()
    conversation.fold(ev.MessageAdded(source="system", text="system"))
    conversation.fold(ev.MessageAdded(source="task", text="goal"))
    for turn, (said, sizes) in enumerate(history):
        calls = [ToolCall(id=f"{turn}-{n}", name="t") for n in range(len(sizes))]
        conversation.fold(ev.ModelReplied(message=ChatMessage.assistant("x" * said, calls), usage=Usage()))
        for call, size in reversed(list(zip(calls, sizes, strict=True))):
            conversation.fold(ev.ToolCallFinished(call_id=call.id, tool="t", text="y" * size))
        if not calls:
            conversation.fold(ev.MessageAdded(source="mail", text="go on"))
    view, before = History(conversation.messages), list(conversation.messages)
    assert_valid(before)
    if plan := compaction.plan(conversation, None, overflowed):
        conversation.fold(ev.Compacted(upto=plan.upto, summary=plan.request and ""))
        assert_valid(conversation.messages)
        assert conversation.messages[:2] == before[:2]
        assert sum(map(size_of, conversation.messages)) <= sum(map(size_of, before)) + 100
        assert overflowed or conversation.messages[-1] == before[-1]
    assert plan or not overflowed
    assert list(view) == before and view[-2:] == before[-2:]


@given(st.text(min_size=12, max_size=20), st.text(), st.text())
def test_a_secret_is_gone_as_text_and_inside_json(secret, before, after):
    redactor, text = Redactor([secret]), before + secret + after
    assert secret not in redactor.text(text)
    assert secret not in redactor.value({"k": [text]})["k"][0]
    assert json.dumps(secret)[1:-1] not in redactor.text(json.dumps(text))


@given(st.integers(1, 5000), st.floats(0, 1), st.none() | st.floats(0, 200))
def test_a_retry_honours_retry_after_up_to_a_bound(failures, jitter, asked):
    wait = retry_wait(ModelError("x", retryable=True, retry_after=asked), failures, Retry(), jitter)
    assert wait is None if (asked or 0) > 60 else (asked or 0) <= wait <= max(4, asked or 0)
