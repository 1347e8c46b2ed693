"""How long a publisher on a surviving node waits for a confirm when its queue's leader fails."""

import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import median

import network
import nodes
import steady
from brokers import LEVERET, RABBITMQ, Setup
from checker.failures import Failure
from comparison import missed
from nodes import NODES, QUORUM, Cluster
from project import figure, progress, table

# Seconds of unbroken confirms and deliveries before the fault, and after it.
STEADY = 1


@dataclass(frozen=True)
class Fault:
    label: str
    # The longest wait that is aimed for, in seconds.
    target: float
    # None cuts the leader off instead.
    leader_gets: signal.Signals | None = None
    can_send: bool = False

    def begin(self, cluster: Cluster, node: int) -> None:
        if self.leader_gets is None:
            network.cut(node, both_ways=not self.can_send)
        else:
            cluster.processes[node].send_signal(self.leader_gets)
        if self.ends_the_node():
            cluster.processes[node].wait()

    def end(self, cluster: Cluster, node: int) -> None:
        if self.ends_the_node():
            cluster.spawn(node)
        network.reconnect()
        cluster.processes[node].send_signal(signal.SIGCONT)
        cluster.await_start(node)

    def ends_the_node(self) -> bool:
        return self.leader_gets in (signal.SIGTERM, signal.SIGKILL)


ROWS = {
    "stopped": Fault("Stopped with SIGTERM", 0.1, signal.SIGTERM),
    "killed": Fault("Killed", 0.4, signal.SIGKILL),
    "cut-off": Fault("Cut off", 1.5),
    "frozen": Fault("Frozen", 1.5, signal.SIGSTOP),
    "one-way": Fault("Able to send but not to receive", 1.5, can_send=True),
}


def await_return(cluster: Cluster, node: int, queue: str) -> None:
    """A node may take clients before it has its links back. Deleting a queue through it needs those."""
    deadline = time.monotonic() + steady.PATIENCE
    while time.monotonic() < deadline:
        with suppress(ConnectionError, Failure), cluster.channel(node) as channel:
            channel.delete(queue)
            return
        time.sleep(0.2)
    sys.exit(f"node {node} of {cluster.name} did not come back")


def longest_wait(cluster: Cluster, fault: Fault, node: int, queue: str) -> float:
    with cluster.channel(node) as channel:
        channel.declare(queue, QUORUM)
        channel.get(queue)
    # A node that has only just come back can lose the first election, and a follower's fault would flatter Leveret.
    leader = node if cluster.name == RABBITMQ else cluster.leader(node, queue)
    assert leader is not None, "a get is answered by a leader"
    with steady.start(cluster, [other for other in NODES if other != leader], queue) as load:
        load.await_flow(STEADY, "confirmed", "received")
        fault.begin(cluster, leader)
        load.await_flow(STEADY, "confirmed", "received")
        result = load.finish()
    fault.end(cluster, leader)
    await_return(cluster, leader, queue)
    seconds: float = result["longest_stall_us"] / 1e6
    counts = ", ".join(f"{result[count]} {count}" for count in ("nacked", "duplicated", "disconnects"))
    progress(f"{fault.label}, {cluster.name}: {show(seconds)} ({counts})")
    return seconds


def measure(names: list[str], setup: Setup, keys: list[str], runs: int) -> str:
    """Nothing that needs the machine's network can follow. Each run of a fault falls on another node."""
    places = network.enter()
    waits: dict[str, dict[str, list[float]]] = {key: {name: [] for name in names} for key in keys}
    for name in names:
        with nodes.start(name, replace(setup, has_api=True), places) as cluster:
            for run in range(runs):
                for key in keys:
                    waits[key][name].append(longest_wait(cluster, ROWS[key], run % len(NODES), f"{key}-{run}"))

    def cells(key: str) -> list[str]:
        fault, medians = ROWS[key], {name: median(waits[key][name]) for name in names}
        target = show(fault.target) + missed(medians.get(LEVERET, 0) <= fault.target)
        return [fault.label, *map(show, medians.values()), target, *(show(max(waits[key][name])) for name in names)]

    return table(["The leader is", *names, "Target", *(f"{name} at worst" for name in names)], map(cells, keys))


def show(seconds: float) -> str:
    return f"{figure(seconds)} s"
