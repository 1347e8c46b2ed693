"""Builds Leveret, runs it and RabbitMQ under the same loads, and prints the ratios as Markdown."""

import argparse
import os
import platform
import re
import signal
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import chart
import cluster
import failover
import fairness
import footprint
import growth
import replicas
import speed
import steal
from brokers import EPOLL, LEVERET, RABBITMQ, Setup
from project import RELEASE, ROOT, TARGET, build, progress, update_page

PAGE = ROOT / "docs/performance.md"
CHART = "performance.svg"
# These have no peer: they compare Leveret with itself.
ALONE = {"fairness": fairness.measure, "growth": growth.dimensions, "shards": growth.shards}
TABLES = ["speed", "footprint", *ALONE, "cluster", "idle-replicas", "catch-up", "failover"]
CHOICES = [*TABLES, *speed.TARGETS, *footprint.ROWS, *cluster.ROWS, *failover.ROWS]


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(CHOICES)}")
    add("--runs", type=positive, default=3, metavar="N", help="of each speed workload and each fault (default: 3)")
    add("--seconds", type=positive, default=3, metavar="S", help="measured in each, after 1 of warm-up (default: 3)")
    add("--footprint-runs", type=positive, default=1, metavar="N", help="of each footprint load (default: 1)")
    add("--idle-queues", type=positive, default=10_000, metavar="N", help="for idle-replicas (default: 10000)")
    add("--idle-seconds", type=positive, default=60, metavar="S", help="for idle-replicas (default: 60)")
    add("--backlog-mib", type=positive, default=5120, metavar="N", help="for catch-up (default: 5120)")
    add("--only", choices=["leveret", "rabbitmq"], help="run one broker, with no ratios")
    add("--epoll", action="store_true", help="run Leveret with --runtime epoll too, as a share of the default")
    add("--sleeping-client", action="store_true", help="have the client sleep between reads, unless it times messages")
    add("--keep-awake", action="store_true", help="keep the two cores from halting, for a crowded virtual machine")
    add("--no-build", action="store_true", help="use the binaries as they are")
    add("--binaries", type=Path, metavar="DIR", help="take both binaries from here, with no build")
    add("--write-docs", action="store_true", help="put the tables and the chart in docs/performance.md")
    options = parser.parse_args()
    options.workloads = options.workloads or TABLES
    if unknown := set(options.workloads) - set(CHOICES):
        parser.error(f"no workload is named {', '.join(unknown)}")
    if options.write_docs and (options.only or set(options.workloads) - set(TABLES)):
        parser.error("--write-docs takes whole tables, of both brokers")
    return options


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    kernel = ".".join(platform.release().split(".")[:2])
    return f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, Linux {kernel}"


def main() -> None:
    options = parse()
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        sys.exit("the benchmark needs two cores: one for the broker and one for the client")
    # An exit, unlike the default death, stops the brokers.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    if not (options.no_build or options.binaries):
        build()
    if options.only != "leveret":
        subprocess.run([ROOT / "server/tests/rabbitmq-peer", "--install"], check=True)
    TARGET.mkdir(exist_ok=True)
    binaries = (options.binaries or RELEASE).resolve()
    setup = Setup(binaries, broker_core=cores[-1], client_core=cores[0], client_sleeps=options.sleeping_client)
    with steal.awake([cores[0], cores[-1]] if options.keep_awake else []):
        measure_all(options, setup)


def measure_all(options: argparse.Namespace, setup: Setup) -> None:
    names = [name for name in (LEVERET, RABBITMQ) if options.only in (None, name.lower())]
    names += [EPOLL] if options.epoll else []

    def publish(section: str, text: str) -> None:
        print(f"\n{text}", flush=True)
        if options.write_docs:
            update_page(PAGE, section, text)

    def chosen(table: str, rows: Iterable[str]) -> list[str]:
        return [row for row in rows if {row, table} & set(options.workloads)]

    if workloads := chosen("speed", speed.TARGETS):
        results = speed.measure(names, setup, workloads, options.runs, options.seconds)
        flags = {"--keep-awake": options.keep_awake, "--sleeping-client": options.sleeping_client}
        given = "".join(f", with `{flag}`" for flag, is_given in flags.items() if is_given)
        method = f"Each figure is the median of {options.runs} × {options.seconds} s, on {machine()}{given}."
        picture = f"![Each workload's ratio to RabbitMQ, beside its target]({CHART})\n\n" if options.write_docs else ""
        publish("speed", f"{picture}{speed.report(names, results)}\n\n{method}")
        if not options.only:
            path = (PAGE.parent if options.write_docs else TARGET) / CHART
            path.write_text(
                chart.draw({r.label(kind): each for r in results for kind, each in r.comparisons().items()})
            )
            progress(f"the chart is in {path}")
    if rows := chosen("footprint", footprint.ROWS):
        publish("footprint", footprint.report(names, footprint.measure(names, setup, rows, options.footprint_runs)))
    for name, measure in ALONE.items():
        if name in options.workloads and LEVERET in names:
            publish(name, measure(setup))

    unpinned = replace(setup, broker_core=None, client_core=None)
    if rows := chosen("cluster", cluster.ROWS):
        publish("cluster", cluster.measure(names, unpinned, rows, options.runs, options.seconds))
    if "idle-replicas" in options.workloads and LEVERET in names:
        publish("idle-replicas", replicas.idle(unpinned, options.idle_queues, options.idle_seconds))
    if "catch-up" in options.workloads and LEVERET in names:
        publish("catch-up", replicas.catch_up(unpinned, options.backlog_mib))
    # This comes last, since it leaves the machine's network for good.
    if rows := chosen("failover", failover.ROWS):
        publish("failover", failover.measure(names, unpinned, rows, options.runs))
