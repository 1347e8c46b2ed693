"""A light load on one queue, which goes on while something happens to the cluster."""

import csv
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from nodes import Cluster
from project import process_group, read_json

INTERVAL = 0.25
# Confirms that stay away for this long are not coming back.
PATIENCE = 120


class SteadyLoad:
    """1,000 persistent messages of 1 KiB a second, with confirms."""

    def __init__(self, process: "subprocess.Popen[str]", read_result: Callable[[], dict[str, Any]]) -> None:
        assert process.stdout
        self._process, self._read_result = process, read_result
        self._intervals = csv.DictReader(process.stdout)
        self._began = 0.0

    def await_flow(self, seconds: float, *counts: str) -> None:
        """Returns once each count has risen in every interval for that long, from now on."""
        asked, unbroken = time.monotonic(), 0
        for interval in self._intervals:
            self._began = self._began or time.monotonic() - float(interval["time"])
            is_new = self._began + float(interval["time"]) - INTERVAL > asked
            unbroken = unbroken + 1 if is_new and all(int(interval[count]) for count in counts) else 0
            if unbroken * INTERVAL >= seconds:
                return
            if time.monotonic() > asked + PATIENCE:
                sys.exit(f"messages did not flow for {seconds} s in a row")
        sys.exit(f"the load ended early\n{self._process.communicate()[1]}")

    def finish(self) -> dict[str, Any]:
        self._process.send_signal(signal.SIGINT)
        _, errors = self._process.communicate()
        if self._process.returncode != 0:
            sys.exit(f"the load {'lost messages' if self._process.returncode == 1 else 'failed'}\n{errors}")
        return self._read_result()


@contextmanager
def start(cluster: Cluster, nodes: list[int], queue: str, *flags: object) -> Iterator[SteadyLoad]:
    path = cluster.directory / "result.json"
    load = ["--queue", queue, "--rate", 1000, "--size", 1024, "--flag", "persistent", "--confirm", 100, "--qos", 1000]
    timing = ["--interval", INTERVAL, "--warmup", 0.5, "--confirm-timeout", PATIENCE]
    command = cluster.loadgen(nodes, *load, *timing, "--json", path, *flags)
    with process_group(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        yield SteadyLoad(process, lambda: read_json(path))
