"""A private network of three hosts, in which nftables drops what one sends to another."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

from nodes import NAME_SERVER_OFFSET, NODES, Place

# CLONE_NEWUSER, CLONE_NEWNET and CLONE_NEWNS.
NAMESPACES = 0x1000_0000 | 0x4000_0000 | 0x0002_0000
PORT = 5672


def host(node: int) -> str:
    return f"10.0.0.{node + 1}"


def shell(*lines: str) -> None:
    subprocess.run(["sh", "-ec", "\n".join(lines)], check=True)


def enter() -> list[Place]:
    """Takes this process off the machine's network for good, and puts it on a bridge between the hosts."""
    user, group = os.getuid(), os.getgid()
    if ctypes.CDLL(None, use_errno=True).unshare(NAMESPACES) != 0:
        sys.exit(f"the failover rows need user namespaces: {os.strerror(ctypes.get_errno())}")
    for name, text in [("setgroups", "deny"), ("uid_map", f"0 {user} 1"), ("gid_map", f"0 {group} 1")]:
        Path("/proc/self", name).write_text(text)
    os.environ["PATH"] += ":/usr/sbin"
    shell("mount -t tmpfs none /run", "ip link add switch up type bridge", "ip address add 10.0.0.254/24 dev switch")
    for node in NODES:
        shell(
            f"ip netns add node{node}",
            f"ip link add port{node} up master switch type veth peer name eth0 netns node{node}",
            f"ip -n node{node} address add {host(node)}/24 dev eth0",
            f"ip -n node{node} link set eth0 up",
            f"ip -n node{node} link set lo up",
        )
        nft(node, "add table inet cut; add chain inet cut in { type filter hook input priority 0; }")
    return [Place(host(node), PORT, PORT + NAME_SERVER_OFFSET, inside(node)) for node in NODES]


def inside(node: int) -> tuple[str, ...]:
    return ("ip", "netns", "exec", f"node{node}")


def nft(node: int, commands: str) -> None:
    subprocess.run([*inside(node), "nft", commands], check=True)


def cut(node: int, *, both_ways: bool) -> None:
    """Drops what the other hosts send to one, and perhaps what it sends to them."""
    others = [other for other in NODES if other != node]
    nft(node, f"add rule inet cut in ip saddr {{ {', '.join(map(host, others))} }} drop")
    for other in others if both_ways else []:
        nft(other, f"add rule inet cut in ip saddr {host(node)} drop")


def reconnect() -> None:
    for node in NODES:
        nft(node, "flush chain inet cut in")
