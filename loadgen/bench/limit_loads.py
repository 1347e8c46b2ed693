"""Loads that would take far more memory than the broker has. Each says what it did, or fails if its work does not end."""

import base64
import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from urllib.error import HTTPError

import brokers
from brokers import API_OFFSET, Broker
from checker import frames
from checker.channel import Channel
from checker.failures import Closed

Arguments = dict[str, str | int | float]

KIB, MIB = 2**10, 2**20
WAIT_SECONDS = 900
HANDSHAKE = (
    frames.PROTOCOL_HEADER
    + frames.method(0, "connection.start-ok", mechanism="PLAIN", response="\0guest\0guest")
    + frames.method(0, "connection.tune-ok", channel_max=1, frame_max=128 * KIB)
    + frames.method(0, "connection.open", vhost="/")
    + frames.method(1, "channel.open")
)


def api(broker: Broker, path: str, body: object = None, method: str | None = None) -> bytes:
    url = f"http://127.0.0.1:{broker.port + API_OFFSET}/api/{path}"
    headers = {"Authorization": f"Basic {base64.b64encode(b'guest:guest').decode()}"}
    data = None if body is None else json.dumps(body).encode()
    with brokers.open_url(urllib.request.Request(url, data, headers, method=method)) as response:
        return response.read()


def new_channel(broker: Broker) -> Channel:
    connection = brokers.connect(broker.port)
    connection.wait = WAIT_SECONDS
    return Channel(connection)


def wait_for(channel: Channel, queue: str, figure: str, count: int) -> None:
    deadline = time.monotonic() + WAIT_SECONDS
    while (found := channel.passive(queue)[figure]) != count:
        if time.monotonic() > deadline:
            sys.exit(f"the {figure} of {queue} is {found}, and should be {count}")
        time.sleep(0.2)


def declare(broker: Broker, numbers: range, arguments: Arguments | None = None, fanout: bool = False) -> list[str]:
    names = [f"q{number}" for number in numbers]
    queues = [{"vhost": "/", "name": name, "durable": True, "arguments": arguments or {}} for name in names]
    binding = {"vhost": "/", "source": "amq.fanout", "destination_type": "queue", "routing_key": ""}
    api(broker, "definitions", {"queues": queues, "bindings": [binding | {"destination": n} for n in names if fanout]})
    return names


@contextmanager
def stalled_clients(broker: Broker, count: int) -> Iterator[list[socket.socket]]:
    """Clients that have opened a channel, and read nothing."""
    with ExitStack() as stack:
        clients = [stack.enter_context(socket.socket()) for _ in range(count)]
        for client in clients:
            # On loopback the kernel would otherwise take in megabytes for each, and run short itself.
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * KIB)
            client.connect(("127.0.0.1", broker.port))
            client.sendall(HANDSHAKE)
        yield clients


def publishers(broker: Broker) -> str:
    load = ["-x", 8000, "-y", 1, "-q", 1000, "-s", 1000, "-f", "persistent", "--pmessages", 300]
    subprocess.run(broker.loadgen(*load, "--drain-time", WAIT_SECONDS), check=True, stdout=subprocess.DEVNULL)
    return "8,000 publishers send 2.4 GB of persistent messages to one consumer"


def connections(broker: Broker) -> str:
    channels: list[Channel] = []
    try:
        while len(channels) < 10_000:
            channels.append(new_channel(broker))
    except Closed as refusal:
        if "memory limit" in refusal.reply_text:
            time.sleep(1)
            return f"clients connect until one is refused, after {len(channels):,}"
        raise
    sys.exit("no connection was refused")


def dead_letters(broker: Broker) -> str:
    channel = new_channel(broker)
    channel.declare("dead")
    queues = declare(broker, range(3000), {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}, True)
    channel.select_confirms()
    for _ in range(4):
        channel.publish("amq.fanout", "", os.urandom(256 * KIB), delivery_mode=2)
        channel.confirms()
    api(broker, "policies/%2F/drain", {"pattern": "^q", "definition": {"max-length": 0}}, "PUT")
    wait_for(channel, "dead", "message_count", 4 * len(queues))
    return "3,000 queues each dead-letter 1 MiB at once"


def transaction(broker: Broker) -> str:
    channel, queues = new_channel(broker), declare(broker, range(2000), fanout=True)
    channel.call("tx.select")
    for _ in range(3000):
        channel.publish("amq.fanout", "", bytes(120), delivery_mode=2)
    channel.call("tx.commit")
    for queue in queues:
        wait_for(channel, queue, "message_count", 3000)
    return "a transaction of 3,000 messages goes to 2,000 queues"


def many_queues(broker: Broker) -> str:
    channel, queues = new_channel(broker), declare(broker, range(600))
    for queue in queues:
        channel.put(queue, bytes(2 * MIB), bytes(2 * MIB))
    for queue in queues:
        channel.consume(queue, tag=queue, no_ack=True, nowait=True)
    for _ in range(2 * len(queues)):
        channel.next_delivery()
    return "one connection consumes 600 queues of 2 MiB messages"


def fill(broker: Broker, arguments: Arguments) -> list[str]:
    """Puts 40,000 messages in each of 500 quorum queues."""
    channel, queues = new_channel(broker), declare(broker, range(500), {"x-queue-type": "quorum"} | arguments, True)
    channel.select_confirms()
    for _ in range(40):
        for _ in range(1000):
            channel.publish("amq.fanout", "", b"x")
        channel.confirms()
    channel.close()
    return queues


def stuck_letters(broker: Broker) -> str:
    guarantee: Arguments = {"x-overflow": "reject-publish", "x-dead-letter-strategy": "at-least-once"}
    queues = fill(broker, guarantee | {"x-message-ttl": 1000, "x-dead-letter-exchange": "missing"})
    channel = new_channel(broker)
    for queue in queues:
        wait_for(channel, queue, "message_count", 0)
    channel.declare("dead", durable=True)
    channel.call("exchange.declare", exchange="missing", type="fanout")
    channel.call("queue.bind", queue="dead", exchange="missing")
    wait_for(channel, "dead", "message_count", 20_000_000)
    return "20 million dead letters wait for their exchange, and then arrive"


def retries(broker: Broker) -> str:
    # The shortest wait must outlast the nacking, or the worker would nack the same few jobs again and again.
    queues = fill(broker, {"x-delayed-retry-min": 400_000, "x-delayed-retry-jitter": 0.25})
    pattern = ["--queue-pattern", "q%d", "--queue-pattern-from", 0, "--queue-pattern-to", len(queues) - 1]
    worker = ["--predeclared", "-x", 0, "-y", len(queues), "-q", 1000, "--cmessages", 40_000, "--nack"]
    subprocess.run(broker.loadgen(*pattern, *worker), check=True, stdout=subprocess.DEVNULL)
    channel = new_channel(broker)
    if early := sum(channel.passive(queue)["message_count"] for queue in queues):
        sys.exit(f"{early} jobs were ready before the last was nacked, so this machine is too slow for the load")
    for queue in queues:
        wait_for(channel, queue, "message_count", 40_000)
    return "20 million jobs are nacked, all wait for their retries at once, and are ready again"


def wide_fanout(broker: Broker) -> str:
    channel, queues = new_channel(broker), declare(broker, range(1000), fanout=True)
    channel.select_confirms()
    channel.publish("amq.fanout", "", os.urandom(4 * MIB), delivery_mode=2)
    channel.confirms()
    for queue in queues:
        channel.consume(queue, tag=queue, no_ack=True, nowait=True)
    for _ in queues:
        channel.next_delivery()
    return "one 4 MiB message goes to 1,000 queues, and is consumed from each"


def stalled_consumers(consumers: int, size: int, count: int, broker: Broker) -> str:
    channel = new_channel(broker)
    channel.declare("q")
    with stalled_clients(broker, consumers) as clients:
        for client in clients:
            client.sendall(frames.method(1, "basic.consume", queue="q"))
        wait_for(channel, "q", "consumer_count", consumers)
        message = frames.method(1, "basic.publish", routing_key="q") + frames.header(1, size)
        message += frames.body(1, bytes(size), 128 * KIB)
        for _ in range(count):
            channel.connection.write(message)
        channel.qos(1)
        channel.consume("q")
        for _ in range(10):
            channel.ack(channel.next_delivery().tag)
        channel.close()
    wait_for(new_channel(broker), "q", "message_count", count - 10)
    return f"{consumers:,} consumers of {size // KIB:,} KiB messages stop reading, and another is served"


def unfinished_bodies(broker: Broker) -> str:
    channel = new_channel(broker)
    channel.declare("q")
    half = frames.method(1, "basic.publish") + frames.header(1, 16 * MIB) + frames.body(1, bytes(8 * MIB), 128 * KIB)
    with stalled_clients(broker, 40) as clients, ThreadPoolExecutor(len(clients)) as pool:
        list(pool.map(lambda client: client.sendall(half), clients))
        channel.put("q", bytes(16 * MIB))
        wait_for(channel, "q", "message_count", 1)
    return "40 clients each send half of a 16 MiB body, and another sends a whole one"


def pollers(broker: Broker) -> str:
    queues = 0
    try:
        while queues < 300_000:
            queues += len(declare(broker, range(queues, queues + 5000)))
    except HTTPError as refusal:
        if b"--memory-limit" not in refusal.read():
            raise
    with ThreadPoolExecutor(160) as pool:
        list(pool.map(partial(api, broker), ["queues?page=1&page_size=100"] * 160))
    return f"queues are added until more are refused, and 160 pollers ask for a page of those {queues:,}"


def uploads(broker: Broker) -> str:
    channel = new_channel(broker)
    channel.declare("q")
    message = {"routing_key": "q", "payload": "A" * 20 * MIB, "payload_encoding": "base64"}
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(partial(api, broker, "exchanges/%2F/amq.default/publish"), [message] * 20))
    wait_for(channel, "q", "message_count", 20)
    return "20 clients each publish 15 MiB over HTTP"


LOADS: dict[str, Callable[[Broker], str]] = {
    "publishers": publishers,
    "connections": connections,
    "dead-letters": dead_letters,
    "transaction": transaction,
    "many-queues": many_queues,
    "stuck-letters": stuck_letters,
    "retries": retries,
    "wide-fanout": wide_fanout,
    "stalled": partial(stalled_consumers, 5000, KIB, 600_000),
    "stalled-large": partial(stalled_consumers, 5000, MIB, 1000),
    "unfinished": unfinished_bodies,
    "pollers": pollers,
    "uploads": uploads,
}
