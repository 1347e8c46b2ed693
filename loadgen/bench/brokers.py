"""Starts each broker on an empty directory, and reads what it costs."""

import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPResponse
from pathlib import Path

from checker.connection import Connection, Target
from project import ROOT, TARGET, pinned, process_group

LEVERET, EPOLL, RABBITMQ = "Leveret", "On epoll", "RabbitMQ"
START_TIMEOUT = 300
API_OFFSET = 20000
# RabbitMQ's script takes these ports too.
PORT_OFFSETS = (0, 1, API_OFFSET, 20020)


@dataclass(frozen=True)
class Setup:
    binaries: Path
    # None pins nothing.
    broker_core: int | None
    client_core: int | None
    shards: int = 1
    # Whether the client sleeps between reads, in workloads that do not time messages.
    client_sleeps: bool = False
    # These two are for Leveret alone.
    has_api: bool = False
    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Broker:
    setup: Setup
    directory: Path
    port: int
    # The broker proper. RabbitMQ's shell scripts and helpers are not counted against it.
    pid: int
    start_seconds: float

    def loadgen(self, *flags: object) -> list[str]:
        return loadgen(self.setup, "--uri", f"amqp://127.0.0.1:{self.port}", *flags)

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.pid)

    def resident_mib(self) -> float:
        return resident_mib(self.pid)

    def peak_mib(self) -> float:
        return peak_mib(self.pid)

    def freeze(self) -> None:
        """Keeps it off the core while the other broker is measured."""
        os.kill(self.pid, signal.SIGSTOP)

    def thaw(self) -> None:
        os.kill(self.pid, signal.SIGCONT)


def loadgen(setup: Setup, *flags: object) -> list[str]:
    """The command for a load that prints a CSV row for each interval, and nothing else."""
    return pinned(
        setup.client_core, [setup.binaries / "leveret-loadgen", "--quiet", "--output-file", "/dev/stdout", *flags]
    )


def cpu_seconds(pid: int) -> float:
    # /proc counts in steps of 10 ms, too coarse for a light load. This is clock_getcpuclockid, which Python lacks.
    return time.clock_gettime(~pid << 3 | 2)


def resident_pages(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1])


def resident_mib(pid: int) -> float:
    return resident_pages(pid) * os.sysconf("SC_PAGE_SIZE") / 2**20


def peak_mib(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM:")) / 1024


def largest_process(group: int) -> int:
    sizes = {}
    for pid in (int(entry) for entry in os.listdir("/proc") if entry.isdigit()):
        with suppress(OSError):
            if os.getpgid(pid) == group:
                sizes[pid] = resident_pages(pid)
    return max(sizes, key=sizes.__getitem__)


def free_port(offsets: Sequence[int] = PORT_OFFSETS) -> int:
    while True:
        port = random.randrange(6000, 10000)
        with suppress(OSError), ExitStack() as sockets:
            for offset in offsets:
                sockets.enter_context(socket.create_server(("127.0.0.1", port + offset)))
            return port


def connect(port: int) -> Connection:
    connection = Connection(Target("127.0.0.1", port, 60))
    connection.handshake()
    return connection


def open_url(request: urllib.request.Request) -> HTTPResponse:
    """Goes through no proxy, whatever the environment says."""
    response: HTTPResponse = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=180)
    return response


def command(name: str, setup: Setup, port: int, data: Path, metrics_port: int) -> list[object]:
    if name == RABBITMQ:
        return ["env", "RABBITMQ_PLUGINS=", ROOT / "server/tests/rabbitmq-peer", port, data]
    runtime = ["--runtime", "epoll"] if name == EPOLL else []
    api = f"127.0.0.1:{port + API_OFFSET}" if setup.has_api else "off"
    addresses = ["--amqp", f"127.0.0.1:{port}", "--http", api, "--metrics", f"127.0.0.1:{metrics_port}"]
    flags = [*addresses, *runtime, "--shards", setup.shards, *setup.flags]
    return [setup.binaries / "leveret", "--data-dir", data, *flags]


def await_start(name: str, port: int, process: "subprocess.Popen[str]", log: Path) -> float:
    """Returns the time of the first login."""
    began = time.monotonic()
    while True:
        with suppress(ConnectionRefusedError):
            connection = connect(port)
            break
        waited = time.monotonic() - began
        if process.poll() is not None or waited > START_TIMEOUT:
            sys.exit(f"{name} did not start:\n{log.read_text()}")
        time.sleep(waited / 100)
    logged_in = time.monotonic()
    connection.close()
    return logged_in


@contextmanager
def start(name: str, setup: Setup) -> Iterator[Broker]:
    # Not in /tmp, which is often memory: a sync must reach a disk.
    with tempfile.TemporaryDirectory(prefix="bench-", dir=TARGET, ignore_cleanup_errors=True) as temporary:
        directory, port = Path(temporary), free_port()
        log = directory / "broker.log"
        arguments = pinned(setup.broker_core, command(name, setup, port, directory / "data", port + 1))
        began = time.monotonic()
        with log.open("w") as output, process_group(arguments, stdout=output, stderr=subprocess.STDOUT) as process:
            seconds = await_start(name, port, process, log) - began
            yield Broker(setup, directory, port, largest_process(process.pid), seconds)
