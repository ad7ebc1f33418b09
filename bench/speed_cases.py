"""Where our own cost decides: long chains, fast links, real disks and tiny payloads."""

from __future__ import annotations

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from cases import COPIES, Figure, Figures, checked_broadcast
from lab import Lab
from measure import (
    GIB,
    MIB,
    PROGRAM,
    YARDSTICKS,
    Job,
    plain_copy,
    require_same,
    warm_memory,
    write_random,
)

_GIB_PER_SECOND_AT_100_GBIT = 100e9 / 8 / GIB


def long_chain() -> Figures:
    size = 128 * MIB
    with Lab(32, mbit=100) as lab:
        yardstick = plain_copy(lab, size)
        write_random(lab.disk(0) / "model/weights.bin", size)
        outcome = checked_broadcast(lab, size)
    yield Figure("32 hosts, 100 Mbit/s, 128 MiB", outcome.seconds / yardstick, 1.06, COPIES)


def tls() -> Figures:
    size = 512 * MIB
    with Lab(8, mbit=400) as lab:
        yardstick = plain_copy(lab, size)
        write_random(lab.disk(0) / "model/weights.bin", size)
        outcome = checked_broadcast(lab, size, flags=["--tls"])
    yield Figure("--tls, 8 hosts, 400 Mbit/s, 512 MiB", outcome.seconds / yardstick, 1.10, COPIES)
    yield Figure("--tls, CPU of a relay", outcome.cpu_seconds[1] / (size / GIB), None, "s a GiB")


def _bare_copy(lab: Lab, size: int) -> float:
    """Seconds for a loop that only reads, hashes, sends, checks and writes."""
    with lab.inside(1):
        listener = socket.create_server(("", 5001))
    with lab.inside(0):
        sending = socket.create_connection((lab.address(1), 5001))
    warm_memory(lab, size)
    with listener, sending, listener.accept()[0] as receiving:
        began = time.monotonic()
        ends = [
            subprocess.Popen(lab.on(host, [YARDSTICKS, *words]), stdin=end.fileno())
            for host, end, words in (
                (0, sending, ["send", "/mnt/model/weights.bin"]),
                (1, receiving, ["receive", "/mnt/bare"]),
            )
        ]
        if any(end.wait() != 0 for end in ends):
            raise RuntimeError("the bare loop failed")
        seconds = time.monotonic() - began
    (lab.disk(1) / "bare").unlink()
    return seconds


def unlimited() -> Figures:
    for size in (GIB, 8 * GIB):
        with Lab(2) as lab:
            yardstick = plain_copy(lab, size)
            write_random(lab.disk(0) / "model/weights.bin", size)
            bare = _bare_copy(lab, size)
            outcome = checked_broadcast(lab, size)
        what = f"2 hosts, no rate limit, {size // GIB} GiB"
        yield Figure(what, outcome.seconds / yardstick, 0.75, COPIES)
        yield Figure(what, outcome.seconds / bare, 1.10, "of the bare loop")
    yield Figure("memory of a process, 8 GiB", outcome.peak_memory / MIB, 256, "MiB")


def real_disk() -> Figures:
    size = 2 * GIB
    with Lab(2) as lab, tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yardstick = plain_copy(lab, size)
        source, copy = lab.disk(0) / "model/weights.bin", Path(folder, "copy")
        write_random(source, size)
        warm_memory(lab, size)
        began = time.monotonic()
        subprocess.run(
            ["dd", f"if={source}", f"of={copy}", "bs=1M", "conv=fsync", "status=none"], check=True
        )
        yardstick = max(yardstick, time.monotonic() - began)
        copy.unlink()
        (lab.disk(0) / "copy").symlink_to("model")
        (lab.disk(1) / "copy").symlink_to(folder)
        warm_memory(lab, size)
        outcome = Job(lab, ["broadcast", "/mnt/model", "/mnt/copy"]).finish()
        require_same(source.parent, [Path(folder)])
    yield Figure(
        "2 hosts onto a real disk, synced, 2 GiB",
        outcome.seconds / yardstick,
        1.15,
        "of the slower of the copy and dd",
    )


def cpu() -> Figures:
    size = 4 * GIB
    with Lab(3) as lab:
        write_random(lab.disk(0) / "model/weights.bin", size)
        outcome = checked_broadcast(lab, size)
    for role, seconds in zip(
        ("a source", "a relay", "a last member"), outcome.cpu_seconds, strict=True
    ):
        cost = seconds / (size / GIB)
        yield Figure(f"CPU of {role}", cost, None, "s a GiB")
        yield Figure(
            f"CPU of {role}", cost * _GIB_PER_SECOND_AT_100_GBIT, None, "cores at 100 Gbit/s"
        )


def direct_io() -> Figures:
    """A chain of three onto a real disk. The order alternates, since the disk's speed drifts."""
    size = 2 * GIB
    costs = {choice: [0.0, 0.0, 0.0] for choice in ("never", "always")}
    with Lab(3) as lab:
        write_random(lab.disk(0) / "model/weights.bin", size)
        (lab.disk(0) / "copy").symlink_to("model")
        for choice in ("never", "always", "always", "never"):
            with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
                copies = [Path(folder, str(host)) for host in (1, 2)]
                for host, copy in enumerate(copies, 1):
                    copy.mkdir()
                    (lab.disk(host) / "copy").unlink(missing_ok=True)
                    (lab.disk(host) / "copy").symlink_to(copy)
                warm_memory(lab, 2 * size)
                words = ["broadcast", "/mnt/model", "/mnt/copy", "--direct-io", choice]
                outcome = Job(lab, words).finish()
                require_same(lab.disk(0) / "model", copies)
            for index, seconds in enumerate((*outcome.cpu_seconds[1:], outcome.seconds)):
                costs[choice][index] += seconds / (2 * size / GIB)
    for index, what in enumerate(("CPU of a relay", "CPU of a last member", "time")):
        for choice, cost in costs.items():
            yield Figure(f"real disk, --direct-io {choice}: {what}", cost[index], None, "s a GiB")
        ratio = costs["always"][index] / costs["never"][index]
        yield Figure(
            f"direct I/O: {what}", ratio, 0.5 if "CPU" in what else None, "of that without"
        )


def live_group() -> Figures:
    with Lab(128, mbit=400) as lab:
        report = Job(lab, ["bench", "/mnt", "-e", "1M", "-n", "5"]).finish().report
    (sample,) = (sample for sample in report["samples"] if sample["metric"] == "disk_time")
    yield Figure("128 hosts, 1 MiB, on a live group", sample["value"] / 1e6, 1, "s")


def coordinator() -> Figures:
    """The links are slow, so that both groups take about as long and send as many heartbeats."""
    each = []
    for hosts in (25, 200):
        with Lab(hosts, mbit=5) as lab:
            write_random(lab.disk(0) / "model/weights.bin", 4 * MIB)
            for number in range(500):
                write_random(lab.disk(0) / "model" / os.urandom(20).hex(), number)
            outcome = Job(lab, ["broadcast", "/mnt/model", "/mnt/copy"]).finish()
            require_same(lab.disk(0) / "model", [lab.disk(host) / "copy" for host in range(hosts)])
        each.append(outcome.cpu_seconds[0] / hosts)
        yield Figure(f"CPU of rank 0 for each of {hosts} members", each[-1] * 1000, None, "ms")
    yield Figure("the same at 200 members", each[1] / each[0], 1.5, "times that at 25")


def simulated_short() -> Figures:
    seed = str(time.time_ns() % 1000)
    line = subprocess.check_output([PROGRAM.with_name("weightcast_sim"), "short", seed], text=True)
    what = "simulated: 1,024 hosts, 25 Gbit/s, 100 µs a hop, 1 GiB"
    yield Figure(what, float(line.split()[0]), 1.25, COPIES)


SPEED_CASES: dict[str, Callable[[], Figures]] = {
    case.__name__: case
    for case in (
        long_chain,
        tls,
        unlimited,
        real_disk,
        cpu,
        direct_io,
        live_group,
        coordinator,
        simulated_short,
    )
}
