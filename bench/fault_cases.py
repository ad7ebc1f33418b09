"""Cases with bad hosts. The time is until the last healthy host has published."""

from __future__ import annotations

import dataclasses
import itertools
import os
import random
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from cases import COPIES, Figure, Figures
from lab import Direction, Lab
from measure import (
    MIB,
    PROGRAM,
    Job,
    plain_copy,
    require_same,
    wait_until,
    warm_memory,
    write_random,
)


@dataclasses.dataclass(frozen=True)
class Setting:
    hosts: int = 8
    mbit: int = 400
    size: int = 512 * MIB
    command: str = "broadcast"


@dataclasses.dataclass(frozen=True)
class Trouble:
    slow: tuple[tuple[int, Direction], ...] = ()  # at a quarter of the rate, from the start
    lost: tuple[tuple[int, str], ...] = ()  # a third of the way in


_yardsticks: dict[Setting, float] = {}


def lay_out(lab: Lab, setting: Setting) -> int:
    """Returns the bytes that each host lacks."""
    owners = lab.size if setting.command == "all-gather" else 1
    for host in range(owners):
        name = f"shard-{host}.bin"
        write_random(lab.root / "whole" / name, setting.size // owners)
        (lab.disk(host) / "model").mkdir()
        os.link(lab.root / "whole" / name, lab.disk(host) / "model" / name)
    return setting.size - (setting.size // owners if owners > 1 else 0)


def lose(lab: Lab, job: Job, host: int, how: str) -> None:
    if how == "unplugged":
        lab.unplug(host)
    else:
        job.members[host].send_signal(signal.SIGKILL if how == "killed" else signal.SIGSTOP)


def time_until_published(job: Job, whole: Path, models: list[Path]) -> float:
    """It also checks those copies."""
    names = os.listdir(whole)
    for model, name in itertools.product(models, names):
        wait_until((model / name).exists)
    seconds = time.monotonic() - job.began
    for model in models:
        wait_until(lambda: len(os.listdir(model)) == len(names))  # noqa: B023
    require_same(whole, models)
    return seconds


def healthy_ratio(setting: Setting, trouble: Trouble) -> float:
    with Lab(setting.hosts, setting.mbit) as lab:
        lacking = lay_out(lab, setting)
        # On a limited link the plain copy takes the same time to within 0.1%, so once is enough.
        if setting not in _yardsticks:
            _yardsticks[setting] = plain_copy(lab, lacking)
        for host, direction in trouble.slow:
            lab.set_rate(host, setting.mbit // 4, direction)
        bad = {host for host, _ in trouble.slow + trouble.lost}
        models = [lab.disk(host) / "model" for host in range(lab.size) if host not in bad]

        warm_memory(lab, lacking * lab.size)
        job = Job(lab, [setting.command, "/mnt/model"])
        if trouble.lost:
            time.sleep(_yardsticks[setting] / 3)
        for host, how in trouble.lost:
            lose(lab, job, host, how)
        seconds = time_until_published(job, lab.root / "whole", models)
        job.kill()
    return seconds / _yardsticks[setting]


def _figure(what: str, setting: Setting, trouble: Trouble) -> Figure:
    return Figure(what, healthy_ratio(setting, trouble), 1.15, COPIES, judge_worst=True)


def _shuffled_for_ever(troubles: list[Trouble]) -> Iterator[Trouble]:
    """Repeated runs go through every place and every kind before any comes twice."""
    return itertools.cycle(random.sample(troubles, len(troubles)))


_DIRECTIONS: tuple[Direction, ...] = ("up", "down", "both")
_LOSSES = ("killed", "frozen", "unplugged")
_slow = _shuffled_for_ever([Trouble(slow=((h, d),)) for h in range(1, 8) for d in _DIRECTIONS])
_lost = _shuffled_for_ever([Trouble(lost=((h, how),)) for h in range(1, 8) for how in _LOSSES])


def slow_host() -> Figures:
    yield _figure(
        "one of 8 hosts at 100 Mbit/s: up, down or both, anywhere", Setting(), next(_slow)
    )


def lost_host() -> Figures:
    yield _figure("one of 8 hosts killed, frozen or unplugged, anywhere", Setting(), next(_lost))


def other_faults() -> Figures:
    ring = Setting(command="all-gather")
    yield _figure("all-gather, one of 8 hosts slow", ring, next(_slow))
    yield _figure("all-gather, one of 8 hosts lost", ring, next(_lost))


def several_faults() -> Figures:
    several = Trouble(slow=((3, "down"), (11, "up")), lost=((7, "frozen"),))
    yield _figure(
        "16 hosts at 200 Mbit/s, 256 MiB: two slow, one frozen",
        Setting(16, 200, 256 * MIB),
        several,
    )
    yield _figure(
        "40 hosts at 50 Mbit/s, 64 MiB: two slow, one frozen", Setting(40, 50, 64 * MIB), several
    )


def simulated() -> Figures:
    seed = str(random.randrange(1 << 32))
    for words, what in (
        (["large", seed], "1,024 hosts at 100 Gbit/s, 100 GiB, 1% slow and 1% dying"),
        (
            ["racks", seed, "1024"],
            "the same in 32 racks, with the real engine, and 2 coordinators dying",
        ),
    ):
        command = [str(PROGRAM.with_name("weightcast_sim")), *words]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout
        if "FAILED" in output and "too slow" not in output:
            raise RuntimeError(f"{command}: {output}")
        yield Figure(f"simulated: {what}", float(output.split()[0]), 1.15, COPIES, judge_worst=True)


FAULT_CASES = {
    case.__name__: case for case in (slow_host, lost_host, other_faults, several_faults, simulated)
}
