"""What replicas cost Leveret while their queues are idle, and while a wiped node catches up."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import brokers
import nodes
import steady
from brokers import LEVERET, Setup
from comparison import missed
from nodes import NODES, QUORUM, Cluster
from project import figure, progress, read_json, table

QUEUE, MESSAGE_BYTES = "bench", 1024
MEMORY_LIMIT_MIB = 256
# What 10,000 idle queues may cost each node.
IDLE_CORE_SHARE, IDLE_MIB = 0.02, 60
SETTLE_SECONDS = 3
# Connections that declare at once, and so share their syncs.
DECLARERS = 30
HEADER = [*(f"Node {node + 1}" for node in NODES), "Target"]


def row(label: str, values: list[float], unit: str, limit: float) -> list[str]:
    target = f"{figure(limit)}{unit}{missed(max(values) < limit)}"
    return [label, *(f"{figure(value)}{unit}" for value in values), target]


def declare_and_use(cluster: Cluster, numbers: range) -> None:
    with cluster.channel(numbers.start % len(NODES)) as channel:
        for name in (f"idle-{number}" for number in numbers):
            channel.declare(name, QUORUM)
            channel.put(name, "once")
            channel.get(name, no_ack=True)


def idle(setup: Setup, queues: int, seconds: int) -> str:
    """Each node leads a third of the queues, and each queue has had a message."""
    with nodes.start(LEVERET, setup, nodes.on_loopback()) as cluster:
        time.sleep(SETTLE_SECONDS)
        empty = [brokers.resident_mib(pid) for pid in cluster.pids()]
        shares = [range(first, queues, DECLARERS) for first in range(DECLARERS)]
        with ThreadPoolExecutor(DECLARERS) as pool:
            list(pool.map(partial(declare_and_use, cluster), shares))
        progress(f"{queues:,} queues are declared")
        time.sleep(SETTLE_SECONDS)
        before = [brokers.cpu_seconds(pid) for pid in cluster.pids()]
        time.sleep(seconds)
        percents = [
            (brokers.cpu_seconds(pid) - before[node]) / seconds * 100 for node, pid in enumerate(cluster.pids())
        ]
        growth = [brokers.resident_mib(pid) - empty[node] for node, pid in enumerate(cluster.pids())]
    rows = [row(f"Share of a core, over {seconds} s", percents, "%", IDLE_CORE_SHARE * 100)]
    rows.append(row("Memory, above an empty node's", growth, " MiB", IDLE_MIB))
    return table([f"{queues:,} idle quorum queues", *HEADER], rows)


def catch_up(setup: Setup, backlog_mib: int) -> str:
    """The first node leads, the second has the publisher, and the third is wiped."""
    setup = replace(setup, has_api=True, flags=("--memory-limit", f"{MEMORY_LIMIT_MIB}MiB"))
    with nodes.start(LEVERET, setup, nodes.on_loopback()) as cluster:
        backlog = fill(cluster, (backlog_mib << 20) // MESSAGE_BYTES)
        with steady.start(cluster, [1], QUEUE, "--consumers", 0) as load:
            load.await_flow(1, "confirmed")
            cluster.wipe(2)
            began = time.monotonic()
            cluster.restart(2)
            while not is_whole(cluster):
                load.await_flow(steady.INTERVAL, "confirmed")
            seconds = time.monotonic() - began
            result = load.finish()
        peaks = [brokers.peak_mib(pid) for pid in cluster.pids()]
        progress(f"the wiped node caught up in {seconds:.1f} s")
        check_copy(cluster, 2, backlog + result["confirmed"])
    figures = table(
        [f"Catching up with {backlog_mib:,} MiB", *HEADER], [row("Peak memory", peaks, " MiB", MEMORY_LIMIT_MIB)]
    )
    return (
        f"{figures}\n\nThe third node voted again {figure(seconds)} s after it was wiped, which is "
        f"{figure(backlog_mib / seconds)} MiB a second. Meanwhile {figure(result['confirm_rate'])} publishes a second "
        f"were confirmed and {result['nacked']} nacked, with a longest wait of {figure(result['longest_stall_us'] / 1e3)} ms."
    )


def run(cluster: Cluster, node: int, *flags: object) -> dict[str, int]:
    path = cluster.directory / "result.json"
    command = cluster.loadgen([node], "--queue", QUEUE, *flags, "--json", path)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return read_json(path)


def fill(cluster: Cluster, messages: int) -> int:
    with cluster.channel(0) as channel:
        channel.declare(QUEUE, QUORUM)
    result = run(cluster, 0, "--consumers", 0, "--pmessages", messages, "--size", MESSAGE_BYTES, "--confirm", 5000)
    progress(f"the backlog has {result['confirmed']:,} messages")
    return result["confirmed"]


def is_whole(cluster: Cluster) -> bool:
    online: list[str] = cluster.api(2, f"queues/%2F/{QUEUE}").get("online", [])
    return len(online) == len(NODES)


def check_copy(cluster: Cluster, node: int, messages: int) -> None:
    """Drains the other nodes, so that this one leads, and then consumes every message from its own disk."""
    for other in (other for other in NODES if other != node):
        url = f"http://{cluster.places[other].address(nodes.API_OFFSET)}"
        subprocess.run(
            [cluster.setup.binaries / "leveret", "cluster", "drain", "--url", url], check=True, stdout=sys.stderr
        )
    if cluster.leader(node, QUEUE) != node:
        sys.exit("the node that was wiped did not take the lead")
    result = run(cluster, node, "--producers", 0, "--qos", 1000, "--multi-ack-every", 100, "--exit-when", "idle")
    if (result["received"], result["damaged"]) != (messages, 0):
        sys.exit(f"of {messages:,} messages, {result['received']:,} came and {result['damaged']:,} were damaged")
