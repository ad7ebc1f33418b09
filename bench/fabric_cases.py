"""RDMA, on libfabric's tcp provider. The figures say nothing about real cards."""

from __future__ import annotations

import socket
import subprocess
from collections.abc import Callable

from cases import COPIES, Figure, Figures
from lab import Lab
from measure import (
    GIB,
    MIB,
    YARDSTICKS,
    Job,
    Outcome,
    environment,
    plain_copy,
    require_same,
    warm_memory,
    write_random,
)

_PROVIDER = {"FI_PROVIDER": "tcp"}


def _over_rdma(lab: Lab, *flags: str) -> Outcome:
    arguments = ["broadcast", "/mnt/model", "--transport", "rdma", *flags]
    outcome = Job(lab, arguments, variables=_PROVIDER).finish()
    if any(node["transport"] != "rdma" for node in outcome.report["nodes"]):
        raise RuntimeError(f"some of it went over TCP: {outcome.report}")
    return outcome


def _copy_over_rdma(lab: Lab, size: int) -> Outcome:
    write_random(lab.disk(0) / "model/weights.bin", size)
    warm_memory(lab, size * (lab.size - 1))
    outcome = _over_rdma(lab)
    require_same(lab.disk(0) / "model", [lab.disk(host) / "model" for host in range(1, lab.size)])
    return outcome


def _bare_reads(lab: Lab, size: int) -> float:
    variables = environment(lab) | _PROVIDER
    ours, theirs = socket.socketpair()
    with ours, theirs:
        serve, read = [str(YARDSTICKS), "serve-reads"], [str(YARDSTICKS), "read", str(size)]
        server = subprocess.Popen(lab.on(0, serve), stdin=theirs.fileno(), env=variables)
        seconds = subprocess.check_output(lab.on(1, read), stdin=ours.fileno(), env=variables)
        server.wait()
    return float(seconds)


def rdma() -> Figures:
    with Lab(8, mbit=400) as lab:
        yardstick = plain_copy(lab, 512 * MIB)
        outcome = _copy_over_rdma(lab, 512 * MIB)
    yield Figure("RDMA, 8 hosts, 400 Mbit/s, 512 MiB", outcome.seconds / yardstick, 1.15, COPIES)


def rdma_unlimited() -> Figures:
    size, unit = 4 * GIB, "% of a bare fi_read loop"
    with Lab(2) as lab:
        bare = _bare_reads(lab, size)
        files = _copy_over_rdma(lab, size).report["seconds"]
        memory = _over_rdma(lab, "--bench-mode", "memory").report["seconds"]
    for what, seconds in (("file to file", files), ("memory to memory", memory)):
        yield Figure(
            f"RDMA, 2 hosts, no rate limit, 4 GiB, {what}",
            100 * bare / seconds,
            80,
            unit,
            at_least=True,
        )


FABRIC_CASES: dict[str, Callable[[], Figures]] = {
    case.__name__: case for case in (rdma, rdma_unlimited)
}
