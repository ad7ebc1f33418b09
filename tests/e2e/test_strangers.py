"""Port scans, stray bytes and idle connections, at every port that our processes have open."""

import contextlib
import os
import resource
import socket
import struct
from pathlib import Path

import pytest
from harness import (
    PATIENCE,
    RDMA,
    RDMA_ENVIRONMENT,
    all_end,
    connect,
    contents,
    copies,
    free_port,
    noise,
    staged_bytes,
    wait_until,
)

GREETING = (b"\x89WCAST\r\n" + struct.pack("<HHQ", 1, 1, 0)).ljust(64, b"c")
REMARKS = [
    b"\0",
    noise(5000),
    GREETING[:20],
    GREETING,
    GREETING + noise(200),
    b"GET / HTTP/1.0\r\n\r\n",
    b"GET /" + b"x" * 100_000,
    b"\x16\x03\x01\x02\x00\x01" + noise(511),
    b"SSH-2.0-scanner\r\n",
]
IDLE = 300


def few_files(command):
    return ["prlimit", "--nofile=256", *command]


def listening_ports(member):
    proc = Path(f"/proc/{member.process.pid}")
    held = set()
    for descriptor in (proc / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            held.add(os.readlink(descriptor))
    rows = (
        row.split() for table in proc.glob("net/tcp*") for row in table.read_text().splitlines()
    )
    return [
        int(row[1].rpartition(":")[2], 16)
        for row in rows
        if row[3] == "0A" and f"socket:[{row[9]}]" in held
    ]


@pytest.fixture
def pester():
    """The connections stay open until the test ends."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def at(port):
        with contextlib.suppress(ConnectionError):
            with socket.create_connection(("127.0.0.1", port), PATIENCE) as scan:
                scan.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            for said in REMARKS + [b"", b"G"] * (IDLE // 2):
                caller = callers.enter_context(socket.create_connection(("127.0.0.1", port)))
                caller.setblocking(False)
                with contextlib.suppress(OSError):
                    caller.send(said)

    with contextlib.ExitStack() as callers:
        yield at


@pytest.mark.parametrize("flags", [[], ["--tls"], RDMA], ids=["tcp", "tls", "rdma"])
def test_a_transfer_is_unharmed(wc, tmp, model, pester, flags):
    wc.environment |= RDMA_ENVIRONMENT
    limited = {"wrap": few_files}
    if flags == RDMA:
        # At its own ports, libfabric holds every silent caller, and never frees them.
        limited = {}
        wc.environment["ASAN_OPTIONS"] += ":detect_leaks=0"

    def start(rank):
        own = [tmp / f"n{rank}/dst", "--status-address", free_port(), "--limit-rate", "2M", *flags]
        return wc.rank(rank, 3, "broadcast", model, *own, **limited)

    members = [start(0)]
    connect(wc.port).close()
    pester(wc.port)
    members += [start(1), start(2)]
    wait_until(lambda: staged_bytes(tmp / "n2"))
    ports = [listening_ports(member) for member in members]
    assert all(len(own) >= 2 for own in ports)
    for port in (port for own in ports for port in own):
        pester(port)
    assert all_end(members).column("transport") == ["rdma" if flags == RDMA else "tcp"] * 3
    assert [contents(copy) for copy in copies(tmp, 2)] == [contents(model)] * 2


def test_an_agent_is_unharmed_and_stops_at_once(wc, tmp, model, pester):
    agent = wc.agent(model, wrap=few_files)
    pester(agent.port)
    wc.run("pull", f"weightcast://127.0.0.1:{agent.port}{model}", tmp / "dst", "--peer-timeout", 5)
    assert contents(tmp / "dst") == contents(model)
    agent.process.terminate()
    agent.ends(0)


def test_a_caller_that_proves_nothing_is_dropped(wc, model):
    wc.rank(0, 2, "broadcast", model)
    agent = wc.agent(model)
    with contextlib.ExitStack() as stack:
        callers = [stack.enter_context(connect(port)) for port in (wc.port, *[agent.port] * 2)]
        callers[0].sendall(GREETING)
        callers[1].sendall(b"GET /hea")
        assert [len(caller.makefile("rb").read()) for caller in callers] == [len(GREETING), 0, 0]
