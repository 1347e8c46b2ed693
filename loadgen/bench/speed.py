"""The speed workloads. Each is a scenario built into the load generator."""

import csv
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path
from statistics import median
from typing import Protocol

import brokers
from brokers import EPOLL, Setup
from comparison import Comparison, headings
from project import figure, process_group, progress, read_json, table
from steal import undisturbed


class Figure(Enum):
    RATE = "rate"
    MEDIAN = "median"
    CPU = "CPU a message"


# How many times better than RabbitMQ each figure of each workload should be.
TARGETS: dict[str, dict[Figure, float]] = {
    "ack-each": {Figure.RATE: 100},
    "varied": {Figure.RATE: 90},
    "ack-batch": {Figure.RATE: 70},
    "ack-shuffled": {Figure.RATE: 1200},
    "autoack": {Figure.RATE: 70},
    "durable-quorum": {Figure.RATE: 40},
    "many-queues": {Figure.RATE: 75},
    "fanout": {Figure.RATE: 120},
    "large": {Figure.RATE: 2.7},
    "cross-shard": {Figure.RATE: 60},
    "confirm-each": {Figure.RATE: 3},
    "trickle": {Figure.CPU: 4},
    "latency": {Figure.CPU: 3, Figure.MEDIAN: 2.5},
    "pingpong": {Figure.MEDIAN: 2.5},
}
TIMED = {workload for workload, figures in TARGETS.items() if Figure.MEDIAN in figures}
# These leave the broker idle by design. The others are floods.
EVERYDAY = {"confirm-each", "trickle", *TIMED}
UNPINNED = {"cross-shard"}
WARMUP = 1
# A broker that used less of its core than this was waiting for something.
BUSY = 0.9


class Subject(Protocol):
    """What a workload runs against: one broker, or a cluster."""

    @property
    def setup(self) -> Setup: ...

    @property
    def directory(self) -> Path: ...

    def loadgen(self, *flags: object) -> list[str]: ...

    def cpu_seconds(self) -> float: ...


@dataclass(frozen=True)
class Run:
    # Deliveries a second.
    rate: float
    median_micros: float
    cpu_micros: float
    broker_busy: float
    client_busy: float
    client_was_the_limit: bool

    def value(self, kind: Figure) -> float:
        return {Figure.RATE: self.rate, Figure.MEDIAN: self.median_micros, Figure.CPU: self.cpu_micros}[kind]


@dataclass(frozen=True)
class Result:
    workload: str
    runs: dict[str, list[Run]]

    def medians(self, kind: Figure) -> dict[str, float]:
        return {broker: median(run.value(kind) for run in runs) for broker, runs in self.runs.items()}

    def comparisons(self) -> dict[Figure, Comparison]:
        targets = TARGETS[self.workload].items()
        return {kind: Comparison(self.medians(kind), target, kind != Figure.RATE) for kind, target in targets}

    def label(self, kind: Figure) -> str:
        return self.workload if kind == Figure.RATE else f"{self.workload}, {kind.value}"


def run_once(broker: Subject, workload: str, seconds: int) -> Run:
    return undisturbed(lambda: attempt(broker, workload, seconds))


def attempt(broker: Subject, workload: str, seconds: int) -> Run:
    path = broker.directory / "result.json"
    command = broker.loadgen("--scenario", workload, "--warmup", WARMUP, "--time", WARMUP + seconds, "--json", path)
    if broker.setup.client_sleeps and workload not in TIMED:
        command.append("--busy-poll=false")
    with process_group(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout and process.stderr
        # A row comes each second, so the first and the last bound the measured time.
        readings = [(time.monotonic(), broker.cpu_seconds()) for _ in csv.DictReader(process.stdout)]
        errors = process.stderr.read()
        if process.wait() != 0:
            sys.exit(f"{workload} {'lost messages' if process.returncode == 1 else 'failed'}\n{errors}")
    result = read_json(path)
    if result["disconnects"] or result["unaccounted"] or not result["receive_rate"]:
        sys.exit(f"{workload} did not run cleanly\n{errors}")
    (began, cpu_before), (ended, cpu_after) = readings[WARMUP - 1], readings[-1]
    busy, client = (cpu_after - cpu_before) / (ended - began), result["generator"]
    starved = workload not in EVERYDAY and busy < min(BUSY, client["busy"])
    return Run(
        rate=result["receive_rate"],
        median_micros=result["latency_us"]["p50"],
        cpu_micros=busy / result["receive_rate"] * 1e6,
        broker_busy=busy,
        client_busy=client["busy"],
        client_was_the_limit=starved or (client["was_the_limit"] and (busy < BUSY or workload in TIMED)),
    )


def measure(names: list[str], setup: Setup, workloads: list[str], runs: int, seconds: int) -> list[Result]:
    """Starts each broker once for the pinned workloads and once for the rest, and alternates their runs."""
    results = [Result(workload, {name: [] for name in names}) for workload in workloads]
    unpinned = replace(setup, broker_core=None, client_core=None, shards=2)
    for pins, placement in [(True, setup), (False, unpinned)]:
        chosen = [result for result in results if (result.workload not in UNPINNED) == pins]
        with ExitStack() as stack:
            running = {}
            for name in names if chosen else []:
                running[name] = stack.enter_context(brokers.start(name, placement))
                running[name].freeze()
            for result in chosen * runs:
                for name, broker in running.items():
                    broker.thaw()
                    run = run_once(broker, result.workload, seconds)
                    broker.freeze()
                    result.runs[name].append(run)
                    load = f"broker {run.broker_busy:.0%} busy, client {run.client_busy:.0%}"
                    figures = ", ".join(f"{kind.value} {show(kind, run.value(kind))}" for kind in Figure)
                    progress(f"{result.workload}, {name}: {figures} ({load})")
    return results


def show(kind: Figure, value: float) -> str:
    return f"{figure(value)}/s" if kind == Figure.RATE else f"{figure(value)} µs"


def report(names: list[str], results: list[Result]) -> str:
    costed = [name for name in names if name != EPOLL]

    def row(result: Result, kind: Figure, comparison: Comparison) -> list[str]:
        limited = [name for name in names if median(run.client_was_the_limit for run in result.runs[name])]
        return [
            result.label(kind).replace(result.workload, f"`{result.workload}`", 1),
            *(show(kind, comparison.values[name]) for name in names),
            *comparison.cells(),
            *(show(Figure.CPU, result.medians(Figure.CPU)[name]) for name in costed),
            f"for {' and '.join(limited)}" if limited else "no",
        ]

    header = ["Workload", *names, *headings(names), *(f"{name} CPU a message" for name in costed), "Client the limit"]
    return table(header, (row(result, *each) for result in results for each in result.comparisons().items()))
