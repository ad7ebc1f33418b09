"""Running and timing weightcast, and its yardstick, in a lab."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import select
import shutil
import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from lab import Lab

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

PROGRAM = Path(os.environ.get("WEIGHTCAST", Path(__file__).parent.parent / "build/weightcast"))
_PATIENCE_SECONDS = 600


def write_random(path: Path, size: int) -> None:
    """No two blocks are alike, so that misplaced bytes cannot pass a comparison."""
    path.parent.mkdir(parents=True, exist_ok=True)
    block = os.urandom(min(size, MIB))
    with path.open("wb") as file:
        for offset in range(0, size, MIB):
            file.write((os.urandom(16) + block)[: min(MIB, size - offset)])


def require_same(expected: Path, copies: Iterable[Path]) -> None:
    for copy in copies:
        subprocess.run(["diff", "--recursive", "--brief", expected, copy], check=True)


def remove(paths: Iterable[Path]) -> None:
    for path in paths:
        shutil.rmtree(path, ignore_errors=True)


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the lab did not reach the awaited state")
        time.sleep(0.005)


def warm_memory(lab: Lab, size: int) -> None:
    """Touches and frees as much memory as the next run will write to the hosts' disks.

    A virtual machine hands idle memory back to its host, and then pays seconds of CPU for each GiB
    that it touches again. In the lab, two cores would pay that for every host at once.
    """
    ballast = lab.root / "ballast"
    zeros = bytes(MIB)
    with ballast.open("wb") as file:
        for _ in range(size * 5 // 4 // MIB):
            file.write(zeros)
    ballast.unlink()


def plain_copy(lab: Lab, size: int) -> float:
    """The yardstick: seconds for nc to copy a file of this size from n0's disk to n1's."""
    original, copy = lab.disk(0) / "yardstick", lab.disk(1) / "yardstick"
    write_random(original, size)
    warm_memory(lab, size)
    receiver = subprocess.Popen(lab.on(1, ["sh", "-c", "exec nc -dl 5001 >/mnt/yardstick"]))
    sockets = Path(f"/proc/{receiver.pid}/net/tcp")
    wait_until(lambda: f":{5001:04X} 00000000:0000 0A" in sockets.read_text())
    began = time.monotonic()
    subprocess.run(lab.on(0, ["sh", "-c", "exec nc -N n1 5001 </mnt/yardstick"]), check=True)
    receiver.wait()
    seconds = time.monotonic() - began
    if copy.stat().st_size != size:
        raise RuntimeError("nc did not copy the whole file")
    original.unlink()
    copy.unlink()
    return seconds


@dataclasses.dataclass
class Outcome:
    seconds: float  # from starting the first process until the last has exited
    report: dict[str, Any]
    peak_memory: int  # of the largest process
    sent: int  # by all hosts together, as their network cards count it


class Job:
    """One weightcast process on each host of a lab."""

    def __init__(self, lab: Lab, arguments: Sequence[str], open_files: int | None = None) -> None:
        self._lab = lab
        self._sent_before = self._sent()
        self._arguments = [*arguments, "--quiet", "--json", "--coordinator", "n0"]
        self._limit = ["prlimit", f"--nofile={open_files}"] if open_files else []
        self._report = lab.root / "report.json"
        self.began = time.monotonic()
        self.members = [self._start(host) for host in range(lab.size)]

    def _start(self, host: int) -> subprocess.Popen[bytes]:
        place = ["--rank", str(host), "--world-size", str(self._lab.size)]
        command = [*self._limit, str(PROGRAM), *self._arguments, *place]
        with self._report.open("w") if host == 0 else contextlib.nullcontext() as output:
            return subprocess.Popen(
                self._lab.on(host, command),
                stdout=output,
                env={**os.environ, "WEIGHTCAST_TOKEN": self._lab.root.name},
            )

    def _sent(self) -> int:
        return sum(self._lab.sent(host) for host in range(self._lab.size))

    def _peak_memory(self) -> int:
        peak = 0
        for member in self.members:
            with contextlib.suppress(OSError, IndexError):
                status = Path(f"/proc/{member.pid}/status").read_text()
                peak = max(peak, int(status.split("VmHWM:")[1].split()[0]) * KIB)
        return peak

    def finish(self) -> Outcome:
        peak = 0
        for member in self.members:
            ended = os.pidfd_open(member.pid)
            while not select.select([ended], [], [], 0.02)[0]:
                peak = max(peak, self._peak_memory())
            os.close(ended)
        seconds = time.monotonic() - self.began
        if any(member.wait() != 0 for member in self.members):
            raise RuntimeError(f"weightcast failed: {self._report.read_text()}")
        report = json.loads(self._report.read_text())
        return Outcome(seconds, report, peak, self._sent() - self._sent_before)

    def kill(self) -> int:
        """Returns the bytes that had been sent."""
        for member in self.members:
            member.kill()
        for member in self.members:
            member.wait()
        return self._sent() - self._sent_before
