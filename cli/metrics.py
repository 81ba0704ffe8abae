"""Prometheus metrics. They count messages, rounds and releases, and hold no raw value."""

from collections.abc import Iterator, Sequence
from typing import Any

import typer
from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from hushmatch.agents.operations.accounts import SECRETS
from hushmatch.agents.runtime.facade import Facade, runner_of

LABELS = ["zone", "role", "agent"]


class AgentMetrics(Collector):
    def __init__(self, agents: Sequence[Facade[Any]]) -> None:
        self._agents = agents

    def collect(self) -> Iterator[Metric]:
        up = GaugeMetricFamily("hushmatch_up", "1 while the agent runs and its broker delivers.", labels=LABELS)
        spent = CounterMetricFamily(
            "hushmatch_epsilon_spent", "Summed over all releases in the agent's life.", labels=LABELS
        )
        dropped = CounterMetricFamily("hushmatch_dropped", "Envelopes dropped, by cause.", labels=[*LABELS, "cause"])
        counters: dict[str, CounterMetricFamily] = {}
        for runner in map(runner_of, self._agents):
            labels, driver = [runner.topics.zone, runner.topics.role, runner.topics.name], runner.driver
            up.add_metric(labels, bool(driver and driver.life.running and not driver.services.connection.problem))
            if not driver:
                continue
            if runner.topics.role in SECRETS:
                spent.add_metric(labels, driver.services.ledger.totals.epsilon)
            for name, count in dict(driver.services.out.counters).items():
                if name.startswith("dropped_"):
                    dropped.add_metric([*labels, name.removeprefix("dropped_")], count)
                else:
                    family = CounterMetricFamily(f"hushmatch_{name}", "Since the agent started.", labels=LABELS)
                    counters.setdefault(name, family).add_metric(labels, count)
        yield from (up, spent, dropped, *counters.values())


def serve_metrics(address: str, agents: Sequence[Facade[Any]]) -> None:
    host, _, port = address.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise typer.BadParameter("write a port, or HOST:PORT", param_hint="--metrics")
    (registry := CollectorRegistry()).register(AgentMetrics(agents))
    start_http_server(int(port), host.strip("[]") or "127.0.0.1", registry)
