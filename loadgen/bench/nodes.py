"""Three nodes of either broker, which can be stopped and started one by one. Nothing is pinned."""

import base64
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import brokers
from brokers import EPOLL, RABBITMQ, Setup
from checker.channel import Channel
from checker.connection import Connection, Target
from checker.failures import Closed
from project import TARGET, process_group

NODES = range(3)
QUORUM = {"x-queue-type": "quorum"}
# From a node's AMQP port.
METRICS_OFFSET, API_OFFSET, NAME_SERVER_OFFSET, CLUSTER_OFFSET = 10, 20, 30, 20000
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
RABBITMQ_PREFIX = Path(os.environ.get("RABBITMQ_PREFIX", CACHE / "rabbitmq-peer"))
GUEST = {"Authorization": f"Basic {base64.b64encode(b'guest:guest').decode()}"}


@dataclass(frozen=True)
class Place:
    host: str
    port: int
    name_server_port: int
    # What runs a command there.
    wrapper: tuple[str, ...] = ()

    def address(self, offset: int = 0) -> str:
        return f"{self.host}:{self.port + offset}"


def on_loopback() -> list[Place]:
    offsets = (0, METRICS_OFFSET, API_OFFSET, NAME_SERVER_OFFSET, CLUSTER_OFFSET)
    port = brokers.free_port([node + offset for node in NODES for offset in offsets])
    return [Place("127.0.0.1", port + node, port + NAME_SERVER_OFFSET) for node in NODES]


@dataclass
class Cluster:
    name: str
    setup: Setup
    places: list[Place]
    directory: Path
    # Kills every process at the end.
    cleanup: ExitStack
    secret: str = field(default_factory=lambda: secrets.token_hex(16))
    processes: dict[int, "subprocess.Popen[str]"] = field(default_factory=dict)

    def spawn(self, node: int) -> None:
        command = self._rabbitmq(node) if self.name == RABBITMQ else self._leveret(node)
        self.processes[node] = self._run(node, command)

    def await_start(self, node: int) -> None:
        deadline = time.monotonic() + brokers.START_TIMEOUT
        while self.processes[node].poll() is None and time.monotonic() < deadline:
            with suppress(ConnectionError, Closed):
                return self.connect(node).close()
            time.sleep(0.05)
        sys.exit(f"node {node} of {self.name} did not start:\n{self._log(node).read_text()}")

    def restart(self, node: int) -> None:
        """Waits for the node to end first."""
        self.processes[node].wait()
        self.spawn(node)
        self.await_start(node)

    def wipe(self, node: int) -> None:
        self.processes[node].send_signal(signal.SIGKILL)
        self.processes[node].wait()
        shutil.rmtree(self.directory / str(node))

    def connect(self, node: int) -> Connection:
        connection = Connection(Target(self.places[node].host, self.places[node].port, 60))
        connection.handshake()
        return connection

    @contextmanager
    def channel(self, node: int) -> Iterator[Channel]:
        connection = self.connect(node)
        yield Channel(connection)
        connection.close()

    def loadgen(self, nodes: list[int], *flags: object) -> list[str]:
        """The command for a load whose connections take `nodes` in turn, consumers first."""
        uris = ",".join(f"amqp://{self.places[node].address()}" for node in nodes)
        return brokers.loadgen(self.setup, "--uris", uris, *flags)

    def pids(self) -> list[int]:
        return [self.processes[node].pid for node in NODES]

    def api(self, node: int, path: str) -> Any:
        """For Leveret, if its setup has the API."""
        request = urllib.request.Request(f"http://{self.places[node].address(API_OFFSET)}/api/{path}", headers=GUEST)
        with brokers.open_url(request) as response:
            return json.load(response)

    def leader(self, node: int, queue: str) -> int | None:
        """As that node of Leveret knows it."""
        name = self.api(node, f"queues/%2F/{queue}").get("leader")
        return next((other for other in NODES if node_name(other) == name), None)

    def start_name_servers(self) -> None:
        """Erlang would otherwise start its own, which outlive the benchmark."""
        for node in {place.host: node for node, place in enumerate(self.places)}.values():
            place = self.places[node]
            self._run(node, [RABBITMQ_PREFIX / "bin/epmd", "-address", place.host, "-port", place.name_server_port])

    def _log(self, node: int) -> Path:
        return self.directory / f"{node}.log"

    def _run(self, node: int, command: list[object]) -> "subprocess.Popen[str]":
        words = [*self.places[node].wrapper, *map(str, command)]
        with self._log(node).open("a") as log:
            return self.cleanup.enter_context(process_group(words, stdout=log, stderr=subprocess.STDOUT))

    def _leveret(self, node: int) -> list[object]:
        place = self.places[node]
        settings = {
            "data-dir": self.directory / str(node),
            "amqp": place.address(),
            "http": place.address(API_OFFSET) if self.setup.has_api else "off",
            "metrics": place.address(METRICS_OFFSET),
            "loopback-users": "none",
            "runtime": "epoll" if self.name == EPOLL else "auto",
            "shards": self.setup.shards,
            "node-name": node_name(node),
            "cluster": place.address(CLUSTER_OFFSET),
            "peers": ",".join(peer.address(CLUSTER_OFFSET) for peer in self.places),
            "cluster-secret": self.secret,
        }
        flags = [f"--{key}={value}" for key, value in settings.items()]
        return [self.setup.binaries / "leveret", *flags, *self.setup.flags]

    def _rabbitmq(self, node: int) -> list[object]:
        place, home = self.places[node], self.directory / str(node)
        # A node looks only for those before it, so the first founds the cluster without waiting.
        members = [f"{node_name(other)}@{self.places[other].host}" for other in range(node + 1)]
        settings = {
            "listeners.tcp.1": place.address(),
            "distribution.listener.interface": place.host,
            "loopback_users": "none",
            "cluster_formation.peer_discovery_backend": "classic_config",
            **{f"cluster_formation.classic_config.nodes.{index}": name for index, name in enumerate(members)},
        }
        home.mkdir(exist_ok=True)
        (home / "rabbitmq.conf").write_text("".join(f"{key} = {value}\n" for key, value in settings.items()))
        (home / "plugins").write_text("[].")
        variables = {
            "PATH": f"{RABBITMQ_PREFIX / 'bin'}:{os.environ['PATH']}",
            # The nodes share the Erlang cookie that the first one writes here.
            "HOME": self.directory,
            "LANG": "C.UTF-8",
            # The script then becomes the broker, so that signals and readings of CPU time reach it.
            "RUNNING_UNDER_SYSTEMD": "true",
            "ERL_EPMD_ADDRESS": place.host,
            "ERL_EPMD_PORT": place.name_server_port,
            "RABBITMQ_NODENAME": members[-1],
            "RABBITMQ_USE_LONGNAME": "true",
            "RABBITMQ_DIST_PORT": place.port + CLUSTER_OFFSET,
            "RABBITMQ_CONFIG_FILE": home / "rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": home / "plugins",
            "RABBITMQ_MNESIA_BASE": home / "data",
            "RABBITMQ_LOGS": "-",
        }
        script = RABBITMQ_PREFIX / "lib/rabbitmq/sbin/rabbitmq-server"
        return ["env", *(f"{key}={value}" for key, value in variables.items()), script]


def node_name(node: int) -> str:
    return f"node{node}"


@contextmanager
def start(name: str, setup: Setup, places: list[Place]) -> Iterator[Cluster]:
    temporary = tempfile.TemporaryDirectory(prefix="bench-", dir=TARGET, ignore_cleanup_errors=True)
    with temporary as directory, ExitStack() as cleanup:
        cluster = Cluster(name, setup, places, Path(directory), cleanup)
        if name == RABBITMQ:
            cluster.start_name_servers()
        for node in NODES:
            cluster.spawn(node)
            # RabbitMQ's nodes join one by one, and Leveret's found their cluster together.
            if name == RABBITMQ:
                cluster.await_start(node)
        for node in NODES:
            cluster.await_start(node)
        yield cluster
