"""Prometheus metrics. A scrape's work grows with the runs that have not ended, and not with the journal's history."""

import time
from collections import Counter as Tally
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, generate_latest

from callboard import AgentEvent
from callboard.api.audit import UNENDED
from callboard.hosts.server.overview import Overview
from callboard.messages.tasks import RequestKind


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self._depth = Gauge("callboard_queue_depth", "Runs that wait for a worker.", registry=registry)
        self._age = Gauge("callboard_queue_age_seconds", "How long the oldest of them has.", registry=registry)
        self._runs = Gauge("callboard_runs", "Runs that have not ended.", ["status"], registry=registry)
        self._requests = Gauge("callboard_open_requests", "Requests that wait.", ["kind"], registry=registry)
        self._streams = Gauge("callboard_open_streams", "Event streams of this server.", registry=registry)
        self._ended = Counter("callboard_runs_ended", "Times that a run ended.", ["status"], registry=registry)
        self._tokens = Counter("callboard_tokens", "Tokens that models used.", ["direction"], registry=registry)
        self._usd = Counter("callboard_cost_usd", "Dollars spent on models with a known price.", registry=registry)
        for status in ("completed", "failed", "cancelled"):
            self._ended.labels(status)
        for direction in ("input", "output"):
            self._tokens.labels(direction)

    def take_in(self, event: AgentEvent) -> None:
        if event.type == "run_stopped" and event.status != "waiting":
            self._ended.labels(event.status).inc()
        elif usage := getattr(event, "usage", None):
            self._tokens.labels("input").inc(usage.input_tokens or 0)
            self._tokens.labels("output").inc(usage.output_tokens or 0)
            self._usd.inc(usage.usd or 0)

    async def scrape(self, overview: Overview, streams: int) -> bytes:
        runs = await overview.unended({})
        rows = [await overview.row(run.id, run) for run in runs]
        queued = [run.changed for run in runs if run.status == "queued" and run.pooled]
        statuses = Tally[str](run.status for run in runs)
        kinds = Tally(request.kind for row in rows if row for request in row.waiting)
        self._depth.set(len(queued))
        self._age.set(max(0, time.time() - min(queued)) if queued else 0)
        self._streams.set(streams)
        for status in UNENDED:
            self._runs.labels(status).set(statuses[status])
        for kind in get_args(RequestKind):
            self._requests.labels(kind).set(kinds[kind])
        return generate_latest(self._registry)
