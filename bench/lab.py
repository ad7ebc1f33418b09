"""A cluster on one machine: network namespaces on a private switch.

Each host has its own name (n0, n1, ...), a rate-limited full-duplex link, and a /mnt of its own in
memory. It needs root and iproute2. The benchmark and the tests in tests/system use it.
"""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Literal

Direction = Literal["up", "down", "both"]
Ration = Literal["host", "connection"]

# All namespaces share one table of about 1,000 neighbours. Fixed entries do not count.
_MOST_HOSTS_FOR_ARP = 64

_ENTER = (
    'hostname "$1" && mount --bind "$2/$1" /mnt && mount --bind "$2/hosts" /etc/hosts'
    ' && shift 2 && exec "$@"'
)


def _run(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def _hardware_address(host: int, network: int = 0) -> str:
    return f"02:00:00:00:{network:02x}:{host:02x}"


def _bucket(mbit: int) -> list[str]:
    return ["root", "tbf", "rate", f"{mbit}mbit", "burst", "256kb", "latency", "20ms"]


@dataclasses.dataclass(frozen=True)
class Uplink:
    mbit: int | None = None
    round_trip: float = 0  # in seconds
    loss: float = 0  # the share of packets, in each direction


class Lab(contextlib.AbstractContextManager["Lab"]):
    """Leaving the `with` block removes the cluster and ends whatever still runs inside it."""

    def __init__(self, hosts: int, mbit: int | None = None, names: Sequence[str] = ()) -> None:
        self.size = hosts
        self.names = list(names) or [f"n{host}" for host in range(hosts)]
        self.root = Path(tempfile.mkdtemp(prefix="wclab", dir="/dev/shm"))
        self._namespaces: list[str] = []
        self._helpers: list[subprocess.Popen[bytes]] = []
        self._switch = f"{self.root.name}-switch"
        try:
            self._build(mbit)
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        while self._helpers:
            with self._helpers.pop() as helper:
                helper.kill()
        for namespace in self._namespaces:
            for pid in _run("ip", "netns", "pids", namespace).split():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            _run("ip", "netns", "delete", namespace)
        self._namespaces.clear()
        shutil.rmtree(self.root, ignore_errors=True)

    def address(self, host: int, network: int = 0) -> str:
        return f"10.{77 + network}.0.{host + 1}"

    def disk(self, host: int) -> Path:
        """The host's /mnt, as seen from outside."""
        return self.root / self.names[host]

    def on(self, host: int, command: Sequence[str | Path]) -> list[str]:
        """A command line that runs `command` on a host, with no process in between."""
        enter = ["unshare", "--uts", "sh", "-c", _ENTER, "lab", self.names[host], str(self.root)]
        return ["ip", "netns", "exec", self._namespace(host), *enter, *map(str, command)]

    @contextlib.contextmanager
    def inside(self, host: int) -> Iterator[None]:
        """Sockets that this thread makes meanwhile are the host's."""
        enter = ctypes.CDLL(None, use_errno=True).setns
        with (
            open("/proc/thread-self/ns/net") as own,
            open(f"/run/netns/{self._namespace(host)}") as theirs,
        ):
            if enter(theirs.fileno(), 0) != 0:
                raise OSError(ctypes.get_errno(), "setns")
            try:
                yield
            finally:
                enter(own.fileno(), 0)

    def remote_shell(self) -> str:
        """A value for --rsh."""
        cases = "".join(
            f'{name}) exec {shlex.join(self.on(host, ["sh", "-c"]))} "$*";;\n'
            for host, name in enumerate(self.names)
        )
        script = self.root / "rsh"
        script.write_text(
            f"host=$1; shift\ncase $host in\n{cases}"
            '*) echo "unknown host $host" >&2; exit 255;;\nesac\n'
        )
        return shlex.join(["sh", str(script)])

    def pids(self, host: int) -> list[int]:
        return [int(pid) for pid in _run("ip", "netns", "pids", self._namespace(host)).split()]

    def sent(self, host: int, network: int = 0) -> int:
        """The bytes that the host has put on its cable so far, headers included."""
        counter = f"/sys/class/net/eth{network}/statistics/tx_bytes"
        return int(_run("ip", "netns", "exec", self._namespace(host), "cat", counter))

    def set_rate(self, host: int, mbit: int, direction: Direction = "both") -> None:
        bucket = _bucket(mbit)
        if direction != "down":
            _run("tc", "-n", self._namespace(host), "qdisc", "replace", "dev", "eth0", *bucket)
        if direction != "up":
            _run("tc", "-n", self._switch, "qdisc", "replace", "dev", f"port0-{host}", *bucket)

    def ration(self, host: int, mbit: int, per: Ration) -> None:
        """In place of its uplink's limit: what the host sends to each other host has this rate, or
        what it sends on each connection that another host opens."""
        others = [other for other in range(self.size) if other != host]
        u32 = "filter add dev eth0 parent 1: protocol ip prio 1"
        lines = ["qdisc replace dev eth0 root handle 1: htb"]
        matches = [f"match ip dst {self.address(other)}" for other in others]
        if per == "connection":
            # With few ports to call from, each can have a class. Its low byte finds it in a table.
            ports = range(40960, 40960 + self.size * 256)
            matches = [f"ht 2:{port % 256:x}: match ip dport {port} 0xffff" for port in ports]
            lines += [
                f"{u32} handle 2: u32 divisor 256",
                f"{u32} u32 match u8 0 0 hashkey mask 0xff at 20 link 2:",
            ]
            for other in others:
                own = f"{ports[other * 256]} {ports[other * 256 + 255]}"
                _run(*self.on(other, ["sysctl", "-w", f"net.ipv4.ip_local_port_range={own}"]))
        rate = f"rate {mbit}mbit quantum 9014"
        for number, match in enumerate(matches, 1):
            lines += [
                f"class add dev eth0 parent 1: classid 1:{number:x} htb {rate}",
                f"{u32} u32 {match} flowid 1:{number:x}",
            ]
        (self.root / "ration").write_text("\n".join(lines) + "\n")
        _run("tc", "-n", self._namespace(host), "-batch", str(self.root / "ration"))

    def split(self, far: Collection[int], link: Uplink) -> None:
        """Moves these hosts to a second switch, which is joined to the first by that link."""
        self._on_switch("link add far up type bridge")
        for host in far:
            self._on_switch(f"link set port0-{host} master far")
        if link.round_trip or link.loss:
            delay = [sys.executable, str(Path(__file__).with_name("delay_line.py"))]
            words = ["near0", "far0", str(link.round_trip / 2), str(link.loss)]
            line = subprocess.Popen(
                ["ip", "netns", "exec", self._switch, *delay, *words], stdout=subprocess.PIPE
            )
            self._helpers.append(line)
            assert line.stdout
            line.stdout.readline()
        else:
            self._on_switch("link add near0 type veth peer name far0")
        for end, bridge in ("near0", "bridge0"), ("far0", "far"):
            self._on_switch(f"link set {end} mtu 9000 txqueuelen 5000 master {bridge} up")
            if link.mbit:
                _run("tc", "-n", self._switch, "qdisc", "add", "dev", end, *_bucket(link.mbit))

    def set_uplink(self, up: bool) -> None:
        self._on_switch(f"link set near0 {'master bridge0' if up else 'nomaster'}")

    def sent_across(self, inwards_only: bool = False) -> int:
        """The bytes on the link between the two switches: both ways, or into the second."""
        ends = ["near0"] if inwards_only else ["near0", "far0"]
        counters = [f"/sys/class/net/{end}/statistics/tx_bytes" for end in ends]
        return sum(map(int, _run("ip", "netns", "exec", self._switch, "cat", *counters).split()))

    def block(self, one: int, other: int) -> None:
        """What the two send each other vanishes."""
        for host, peer in (one, other), (other, one):
            nowhere = "lladdr 02:00:00:00:ff:ff dev eth0 nud permanent"
            self.ip(host, f"neighbour replace {self.address(peer)} {nowhere}")

    def firewall(self, host: int, ports: str) -> None:
        """Calls to these ports of the host, given as FIRST-LAST, get no answer."""
        self.ip(host, f"rule add ipproto tcp sport {ports} blackhole")

    def unplug(self, host: int) -> None:
        """Packets vanish, and no reset is sent."""
        self._on_switch(f"link set port0-{host} nomaster")

    def replug(self, host: int) -> None:
        self._on_switch(f"link set port0-{host} master bridge0")

    def add_network(self, network: int) -> None:
        """Joins the hosts by one more switch, at eth<network>. Host names lead to network 0."""
        self._on_switch(f"link add bridge{network} up type bridge")
        for host in range(self.size):
            port, card, namespace = f"port{network}-{host}", f"eth{network}", self._namespace(host)
            self._on_switch(
                f"link add {port} mtu 9000 type veth peer name {card} mtu 9000 netns {namespace}"
                f" address {_hardware_address(host, network)}"
            )
            self._on_switch(f"link set {port} master bridge{network} up")
            self.ip(host, f"address add {self.address(host, network)}/24 dev {card}")
            self.ip(host, f"link set {card} up")

    def ip(self, host: int, arguments: str) -> None:
        _run("ip", "-n", self._namespace(host), *arguments.split())

    def _on_switch(self, arguments: str) -> None:
        _run("ip", "-n", self._switch, *arguments.split())

    def _namespace(self, host: int) -> str:
        return f"{self.root.name}-{host}"

    def _build(self, mbit: int | None) -> None:
        self.root.chmod(0o755)
        for namespace in [self._switch, *map(self._namespace, range(self.size))]:
            _run("ip", "netns", "add", namespace)
            self._namespaces.append(namespace)
        self.add_network(0)
        lines = ["127.0.0.1 localhost"]
        for host, name in enumerate(self.names):
            self.ip(host, "link set lo up")
            self.disk(host).mkdir()
            lines.append(f"{self.address(host)} {name}")
            if mbit is not None:
                self.set_rate(host, mbit)
        (self.root / "hosts").write_text("\n".join(lines) + "\n")
        if self.size > _MOST_HOSTS_FOR_ARP:
            self._fix_neighbours()

    def _fix_neighbours(self) -> None:
        (self.root / "neighbours").write_text(
            "".join(
                f"neighbour add {self.address(host)} lladdr {_hardware_address(host)} dev eth0\n"
                for host in range(self.size)
            )
        )
        for host in range(self.size):
            self.ip(host, f"-batch {self.root / 'neighbours'}")
