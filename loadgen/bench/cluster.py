"""The speed of three nodes that share their cores with the client. Each queue is declared on the first."""

from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import brokers
import nodes
from brokers import Setup
from comparison import Comparison, headings
from nodes import QUORUM, Cluster
from project import progress, table
from speed import Figure, Run, run_once, show

QUEUE = "bench"


@dataclass(frozen=True)
class Row:
    label: str
    workload: str
    is_quorum: bool
    # Whether the consumer is on the second node and the publisher on the third, or both on the first.
    is_spread: bool
    # How many times RabbitMQ's rate it should reach.
    target: float


ROWS = {
    "replicated": Row("`durable-quorum`, three replicas", "durable-quorum", True, False, 20),
    "spread-quorum": Row("`durable-quorum`, spread", "durable-quorum", True, True, 15),
    "spread-classic": Row("`ack-each`, spread", "ack-each", False, True, 40),
    "spread-confirm": Row("`confirm-each`, spread", "confirm-each", True, True, 2),
}


@dataclass(frozen=True)
class Clients:
    """A cluster as a speed workload sees it."""

    cluster: Cluster
    nodes: list[int]

    @property
    def setup(self) -> Setup:
        return self.cluster.setup

    @property
    def directory(self) -> Path:
        return self.cluster.directory

    def loadgen(self, *flags: object) -> list[str]:
        return self.cluster.loadgen(self.nodes, *flags)

    def cpu_seconds(self) -> float:
        return sum(map(brokers.cpu_seconds, self.cluster.pids()))


def run_row(cluster: Cluster, row: Row, seconds: int) -> Run:
    with cluster.channel(0) as channel:
        channel.declare(QUEUE, QUORUM if row.is_quorum else None)
    run = run_once(Clients(cluster, [1, 2] if row.is_spread else [0]), row.workload, seconds)
    with cluster.channel(0) as channel:
        channel.delete(QUEUE)
    figures = f"{show(Figure.RATE, run.rate)}, CPU a message {show(Figure.CPU, run.cpu_micros)}"
    progress(f"{row.label}, {cluster.name}: {figures} (nodes {run.broker_busy:.0%} busy, client {run.client_busy:.0%})")
    return run


def measure(names: list[str], setup: Setup, keys: list[str], runs: int, seconds: int) -> str:
    """One cluster runs after the other, since nodes that were frozen would take each other for dead."""
    # A client that spun would take one of the cores that it shares with the nodes.
    setup = replace(setup, client_sleeps=True)
    results: dict[str, dict[str, list[Run]]] = {key: {name: [] for name in names} for key in keys}
    for name in names:
        with nodes.start(name, setup, nodes.on_loopback()) as cluster:
            for key in keys * runs:
                results[key][name].append(run_row(cluster, ROWS[key], seconds))

    def cells(key: str) -> list[str]:
        rates = {name: median(run.rate for run in results[key][name]) for name in names}
        return [
            ROWS[key].label,
            *(show(Figure.RATE, rate) for rate in rates.values()),
            *Comparison(rates, ROWS[key].target, less_is_better=False).cells(),
            *(show(Figure.CPU, median(run.cpu_micros for run in results[key][name])) for name in names),
        ]

    header = ["Workload", *names, *headings(names), *(f"{name} CPU a message" for name in names)]
    return table(header, map(cells, keys))
