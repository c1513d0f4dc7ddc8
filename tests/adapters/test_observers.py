import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from structlog.testing import capture_logs

from callboard import Agent, AgentTeam, EventLogger, EventTracer, Usage, workflow
from tests.scripts import add, call, ledger_tool, steps, stored

USAGE = Usage(input_tokens=10, output_tokens=3)


def team_with(*observers):
    helper = Agent("helper", steps(call("charge", item="private"), "private", usage=USAGE), tools=[ledger_tool([])])
    model = steps([call("helper", task="private"), call("nothing")], "private", usage=USAGE)
    model.name = "anthropic:m"
    return AgentTeam([Agent("lead", model, tools=[helper])], observers=observers, approver=lambda request: True)


def tracing(**options):
    provider, spans, metrics = TracerProvider(), InMemorySpanExporter(), InMemoryMetricReader()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    return EventTracer(provider, MeterProvider([metrics]), **options), spans, metrics


@pytest.mark.parametrize("content", [False, True])
async def test_log_entries_are_bound_to_their_place_and_hold_content_only_if_asked(content):
    with capture_logs() as entries:
        await team_with(EventLogger(content=content)).run("private", id="r")
    [entry] = [each for each in entries if each["event"] == "tool_call_finished" and each["tool"] == "charge"]
    assert [entry[key] for key in ("run", "task", "agent", "call")] == ["r", "s2", "helper", "call_2_1"]
    assert [each["tool"] for each in entries if each["log_level"] == "warning"] == ["nothing"]
    assert ("private" in str(entries)) == content


@pytest.mark.parametrize("content", [False, True])
async def test_spans_nest_by_the_conventions_and_hold_content_only_if_asked(content):
    tracer, exporter, metrics = tracing(content=content)
    await team_with(tracer).run("private", id="r")
    spans = exporter.get_finished_spans()
    names = {span.context.span_id: span.name for span in spans}
    assert {(span.name, span.parent and names[span.parent.span_id]) for span in spans} == {
        ("invoke_workflow lead", None),
        ("invoke_agent lead", "invoke_workflow lead"),
        *((name, "invoke_agent lead") for name in ("chat m", "execute_tool helper", "execute_tool nothing")),
        ("invoke_agent helper", "invoke_agent lead"),
        *((name, "invoke_agent helper") for name in ("chat function", "execute_tool charge")),
    }
    chat = next(span for span in spans if span.name == "chat m").attributes
    assert (chat["gen_ai.provider.name"], chat["gen_ai.usage.input_tokens"]) == ("anthropic", 10)
    assert [span.name for span in spans if "error.type" in span.attributes] == ["execute_tool nothing"]
    assert any("private" in span.to_json() for span in spans) == content
    found = {metric.name: metric for metric in metrics.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics}
    assert sum(point.sum for point in found["gen_ai.client.token.usage"].data.data_points) == 4 * 13


async def test_a_trace_made_after_the_fact_is_the_same():
    (live, first, _), (later, second, _) = tracing(), tracing()
    await (team := team_with(live)).run("Go", id="r")
    for event in await stored(team, "r"):
        later(event)
    a, b = ([(s.name, s.start_time, s.end_time) for s in spans.get_finished_spans()] for spans in (first, second))
    assert a == b and len(a) == 10


async def test_workers_that_each_see_one_task_share_a_trace():
    await (team := team_with()).run("Go", id="r")
    workers = {"goal": tracing(), "s2": tracing()}
    for event in await stored(team, "r"):
        if event.task_id:
            workers[event.task_id][0](event)
    first, second = ({span.context.trace_id for span in spans.get_finished_spans()} for _, spans, _ in workers.values())
    assert first == second and len(first) == 1


async def test_each_step_of_a_workflow_is_one_span():
    @workflow
    async def sums(flow):
        await flow.call(add, a=1, b=2)
        await flow.sleep(0.01)

    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    await AgentTeam(name="t", workflows=[sums], observers=[EventTracer(provider)]).run(sums())
    steps = [span.name for span in spans.get_finished_spans() if "callboard.step.branch" in span.attributes]
    assert steps == ["execute_tool add", "execute_tool flow.sleep"]
