"""Running and timing weightcast, and its yardstick, in a lab."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import mmap
import os
import re
import select
import shutil
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lab import Lab

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

PROGRAM = Path(os.environ.get("WEIGHTCAST", Path(__file__).parent.parent / "build/weightcast"))
YARDSTICKS = PROGRAM.with_name("weightcast_yardsticks")
_PATIENCE_SECONDS = 600
_MEMBERS_TO_WATCH = 8  # reading the memory of many more would take the cores from them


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


def wait_for_port(server: subprocess.Popen[bytes], port: int) -> None:
    """Until something listens there, on the host that `server` was started on."""
    own_network = os.readlink("/proc/self/ns/net")

    def listens() -> bool:
        if server.poll() is not None:
            raise RuntimeError(f"the server ended before it listened: {server.args!r}")
        if os.readlink(f"/proc/{server.pid}/ns/net") == own_network:
            return False
        tables = "".join(
            table.read_text() for table in Path(f"/proc/{server.pid}/net").glob("tcp*")
        )
        return re.search(rf":{port:04X} 0+:0000 0A", tables) is not None

    wait_until(listens)


def environment(lab: Lab) -> dict[str, str]:
    """For weightcast on a lab's host: a home on its disk, and none of the user's secrets."""
    return {"PATH": os.environ["PATH"], "HOME": "/mnt/home", "WEIGHTCAST_TOKEN": lab.root.name}


def peak_memory(process: subprocess.Popen[bytes]) -> int:
    """Zero once it has ended."""
    with contextlib.suppress(OSError, IndexError):
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * KIB
    return 0


def _cpu_seconds(process: subprocess.Popen[bytes]) -> float:
    """Of one that has ended and not been waited for."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def warm_memory(lab: Lab, size: int) -> None:
    """Touches and frees as much memory as the next run will write to the hosts' disks.

    A virtual machine hands free blocks of 2 MiB back to its host within seconds, and then pays
    seconds of CPU for each GiB that it touches again. In the lab, two cores would pay that for
    every host at once. So one page of each MiB stays in use, and no such block comes free.
    """
    zeros, mebibytes = bytes(MIB), size * 5 // 4 // MIB + 1
    with (lab.root / "ballast").open("w+b", buffering=0) as file:
        for _ in range(mebibytes):
            file.write(zeros)
        with mmap.mmap(file.fileno(), 0) as ballast:
            for number in range(mebibytes):
                ballast.madvise(mmap.MADV_REMOVE, number * MIB + mmap.PAGESIZE, MIB - mmap.PAGESIZE)


def plain_copy(lab: Lab, size: int, to: int = 1) -> float:
    """The yardstick: seconds for nc to copy a file of this size from n0's disk to another's."""
    original, copy = lab.disk(0) / "yardstick", lab.disk(to) / "yardstick"
    write_random(original, size)
    warm_memory(lab, size)
    receiver = subprocess.Popen(lab.on(to, ["sh", "-c", "exec nc -dl 5001 >/mnt/yardstick"]))
    wait_for_port(receiver, 5001)
    began = time.monotonic()
    subprocess.run(lab.on(0, ["sh", "-c", f"exec nc -N n{to} 5001 </mnt/yardstick"]), check=True)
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
    cpu_seconds: list[float]  # by rank


class Job:
    """One weightcast process on each host of a lab, or on its first `members`."""

    def __init__(
        self,
        lab: Lab,
        arguments: Sequence[str],
        open_files: int | None = None,
        members: int | None = None,
        variables: Mapping[str, str] | None = None,
        localities: Sequence[str] = (),
    ) -> None:
        self._localities = localities
        self._lab = lab
        self._size = members or lab.size
        self._environment = {**environment(lab), **(variables or {})}
        self._sent_before = self._sent()
        self._arguments = [*arguments, "--quiet", "--json", "--coordinator", "n0"]
        self._limit = ["prlimit", f"--nofile={open_files}"] if open_files else []
        self._report = lab.root / "report.json"
        self.began = time.monotonic()
        self.members = [self._start(host) for host in range(self._size)]

    def _start(self, host: int) -> subprocess.Popen[bytes]:
        place = ["--rank", str(host), "--world-size", str(self._size)]
        if self._localities:
            place += ["--locality", self._localities[host]]
        command = [*self._limit, str(PROGRAM), *self._arguments, *place]
        with self._report.open("w") if host == 0 else contextlib.nullcontext() as output:
            return subprocess.Popen(
                self._lab.on(host, command), stdout=output, env=self._environment
            )

    def restart(self, host: int) -> None:
        self.members[host].kill()
        self.members[host].wait()
        self.members[host] = self._start(host)

    def _sent(self) -> int:
        return sum(self._lab.sent(host) for host in range(self._lab.size))

    def finish(self) -> Outcome:
        peak = 0
        for member in self.members:
            ended = os.pidfd_open(member.pid)
            while not select.select([ended], [], [], 0.02)[0]:
                peak = max(peak, *map(peak_memory, self.members[:_MEMBERS_TO_WATCH]))
            os.close(ended)
        seconds = time.monotonic() - self.began
        cpu = [_cpu_seconds(member) for member in self.members]
        if any(member.wait() != 0 for member in self.members):
            raise RuntimeError(f"weightcast failed: {self._report.read_text()}")
        report = json.loads(self._report.read_text())
        return Outcome(seconds, report, peak, self._sent() - self._sent_before, cpu)

    def kill(self) -> int:
        """Returns the bytes that had been sent."""
        for member in self.members:
            member.kill()
        for member in self.members:
            member.wait()
        return self._sent() - self._sent_before
