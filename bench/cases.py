"""The benchmark's cases. Each checks the copies, and yields its figures."""

from __future__ import annotations

import dataclasses
import os
import random
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from lab import Lab
from measure import (
    KIB,
    MIB,
    Job,
    Outcome,
    plain_copy,
    remove,
    require_same,
    wait_until,
    warm_memory,
    write_random,
)


@dataclasses.dataclass(frozen=True)
class Figure:
    what: str
    value: float
    target: float | None
    unit: str
    judge_worst: bool = False  # and not the median
    at_least: bool = False  # the target is the least that passes, and not the most
    point: tuple[str, int] | None = None  # in the chart: its line, and the number of hosts


Figures = Iterator[Figure]
COPIES = "of one copy"


def _models(lab: Lab, first: int = 0) -> list[Path]:
    return [lab.disk(host) / "model" for host in range(first, lab.size)]


def checked_broadcast(
    lab: Lab, size: int = 0, open_files: int | None = None, flags: Sequence[str] = ()
) -> Outcome:
    warm_memory(lab, size * (lab.size - 1))
    outcome = Job(lab, ["broadcast", "/mnt/model", *flags], open_files).finish()
    require_same(lab.disk(0) / "model", _models(lab, 1))
    return outcome


def write_shards(folder: Path, count: int, size: int) -> None:
    for shard in range(count):
        write_random(folder / f"shard-{shard}.bin", size)


def _write_small_files(folder: Path, count: int, size: int) -> None:
    for number in range(count):
        path = folder / f"{number // 1000:04}" / f"sample-{number:07}.bin"
        if number % 1000 == 0:
            path.parent.mkdir(parents=True)
        path.write_bytes(os.urandom(size))


def broadcast() -> Figures:
    with Lab(8, mbit=400) as lab:
        yardstick = plain_copy(lab, 512 * MIB)
        write_random(lab.disk(0) / "model/weights.bin", 512 * MIB)
        outcome = checked_broadcast(lab, 512 * MIB)
    yield Figure("8 hosts, 400 Mbit/s, 512 MiB", outcome.seconds / yardstick, 1.02, COPIES)
    yield Figure("memory of a process, 512 MiB", outcome.peak_memory / MIB, 256, "MiB")


def _all_gather(what: str, sizes: list[int]) -> Figure:
    with Lab(len(sizes), mbit=400) as lab:
        # The busiest link is that into the host that holds least.
        yardstick = plain_copy(lab, sum(sizes) - min(sizes))
        for host, size in enumerate(sizes):
            name = f"shard-{host}.bin"
            write_random(lab.root / "whole" / name, size)
            (lab.disk(host) / "model").mkdir()
            os.link(lab.root / "whole" / name, lab.disk(host) / "model" / name)
        warm_memory(lab, sum(sizes) * (lab.size - 1))
        outcome = Job(lab, ["all-gather", "/mnt/model"]).finish()
        require_same(lab.root / "whole", _models(lab))
    return Figure(what, outcome.seconds / yardstick, 1.10, "of the busiest link's copy")


def all_gather() -> Figures:
    yield _all_gather("all-gather, 8 hosts with 64 MiB each", [64 * MIB] * 8)
    sizes = [256 * MIB // 7] * 7
    sizes.insert(3, 256 * MIB)
    yield _all_gather("all-gather, one of 8 hosts holds half of 512 MiB", sizes)


def repeat() -> Figures:
    shards, size = 4, 128 * MIB
    with Lab(8, mbit=400) as lab:
        source = lab.disk(0) / "model"
        write_shards(source, shards, size)
        first = checked_broadcast(lab).sent

        def again(what: str, target: float) -> Figure:
            return Figure(
                what, 100 * checked_broadcast(lab).sent / first, target, "% of the first run"
            )

        yield again("the same tree again", 0.5)
        spots = 50
        for _ in range(spots):
            with random.choice(list(source.iterdir())).open("r+b") as file:
                file.seek(random.randrange(size - MIB))
                file.write(os.urandom(shards * size // 100 // spots))
        yield again(f"1% rewritten in place, in {spots} spots", 5)
        write_random(source / "added.bin", shards * size // 100)
        yield again("a file of 1% added", 5)


def resume() -> Figures:
    size = 512 * MIB
    with Lab(8, mbit=400) as lab:
        write_shards(lab.disk(0) / "model", 4, size // 4)
        job = Job(lab, ["broadcast", "/mnt/model"])
        wait_until(lambda: lab.sent(0) >= size // 2)
        sent = job.kill() + checked_broadcast(lab).sent
        needed = size * (lab.size - 1)
    yield Figure("every member killed halfway, then run again", sent / needed, 1.15, "x the bytes")


def small_files() -> Figures:
    count, size = 20_000, 16 * KIB
    with Lab(5, mbit=400) as lab:
        yardstick = plain_copy(lab, count * size)
        _write_small_files(lab.disk(0) / "model", count, size)
        outcome = checked_broadcast(lab, count * size, open_files=256)
    what = "20,000 files of 16 KiB to 4 hosts, ulimit -n 256"
    yield Figure(what, outcome.seconds / yardstick, 1.15, COPIES)


def many_files() -> Figures:
    outcomes = []
    with Lab(2, mbit=400) as lab:
        for count in (100_000, 1_000_000):
            _write_small_files(lab.disk(0) / "model", count, 256)
            outcomes.append(checked_broadcast(lab))
            remove(_models(lab))
    fewer, more = outcomes
    yield Figure("1,000,000 files against 100,000", more.seconds / fewer.seconds, 10, "x the time")
    yield Figure("memory of a process, 1,000,000 files", more.peak_memory / MIB, 1024, "MiB")


CASES: dict[str, Callable[[], Figures]] = {
    case.__name__: case for case in (broadcast, all_gather, repeat, resume, small_files, many_files)
}
