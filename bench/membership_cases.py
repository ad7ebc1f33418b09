"""Cases in which the coordinator dies, members come back, or the network is not one flat switch."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Callable

from cases import COPIES, Figure, Figures
from fault_cases import Setting, lay_out, lose, time_until_published
from lab import Lab, Uplink
from measure import MIB, Job, plain_copy, warm_memory, write_random
from servers import start_nginx

_LINK = 400
_SIZE = 512 * MIB
_PORTS = "30000-30100"
_BLAMED = "hosts named as slow"
_losses = itertools.cycle(["killed", "unplugged"])


@functools.cache
def _one_copy() -> float:
    with Lab(2, _LINK) as lab:
        return plain_copy(lab, _SIZE)


def _worst(what: str, value: float, target: float | None, unit: str = COPIES) -> Figure:
    return Figure(what, value, target, unit, judge_worst=True)


def _start_pull(lab: Lab, localities: list[str]) -> Job:
    """From nginx on the last host."""
    members = lab.size - 1
    write_random(lab.disk(members) / "www/weights.bin", _SIZE)
    start_nginx(lab, members)
    warm_memory(lab, _SIZE * members)
    arguments = ["pull", f"http://n{members}/weights.bin", "/mnt/model"]
    return Job(lab, arguments, members=members, localities=localities)


def _time(lab: Lab, job: Job, hosts: range | list[int], whole: str = "whole") -> float:
    return time_until_published(job, lab.root / whole, [lab.disk(h) / "model" for h in hosts])


def _blamed(job: Job) -> int:
    return sum(node["slow"] is not None for node in job.finish().report["nodes"])


def lost_coordinator() -> Figures:
    one_copy = _one_copy()
    with Lab(8, _LINK) as lab:
        job = _start_pull(lab, [])
        time.sleep(one_copy / 3)
        lose(lab, job, 0, next(_losses))
        seconds = _time(lab, job, range(1, 7), "n7/www")
        job.kill()
    yield _worst("7 members pull 512 MiB; rank 0 is killed or unplugged", seconds / one_copy, 1.20)


def restarts() -> Figures:
    one_copy = _one_copy()
    with Lab(8, _LINK) as lab:
        warm_memory(lab, lay_out(lab, Setting()) * lab.size)
        job = Job(lab, ["broadcast", "/mnt/model"])
        time.sleep(one_copy / 3)
        for host in 2, 4, 5:
            job.restart(host)
        seconds = _time(lab, job, range(8))
        job.finish()
    yield _worst("3 of 8 members are restarted, until all have published", seconds / one_copy, 1.15)


def racks() -> Figures:
    one_copy = _one_copy()
    with Lab(8, _LINK) as lab:
        lab.split(range(1, 8, 2), Uplink(_LINK))
        warm_memory(lab, lay_out(lab, Setting()) * lab.size)
        job = Job(lab, ["broadcast", "/mnt/model"], localities=["rack0", "rack1"] * 4)
        seconds = _time(lab, job, range(8))
        blamed, across = _blamed(job), lab.sent_across()
    yield _worst("8 hosts in two racks, interleaved, one link between", seconds / one_copy, 1.05)
    yield _worst("what crosses that link", across / _SIZE, 1.05, "x the bytes")
    yield _worst("in those racks", blamed, 0, _BLAMED)


def pull_into_racks() -> Figures:
    """The origin is in the first rack, so all that crosses enters the second, or leaves it."""
    one_copy = _one_copy()
    with Lab(9, _LINK) as lab:
        lab.split(range(1, 8, 2), Uplink(_LINK))
        job = _start_pull(lab, ["rack0", "rack1"] * 4)
        seconds = _time(lab, job, range(8), "n8/www")
        job.finish()
        entered = lab.sent_across(inwards_only=True)
    yield _worst("8 members in those racks pull 512 MiB", seconds / one_copy, None)
    yield _worst("what enters the rack without the origin", entered / _SIZE, 1.05, "x the bytes")


def _with_obstacle(what: str, obstruct: Callable[[Lab], None]) -> Figure:
    one_copy = _one_copy()
    with Lab(8, _LINK) as lab:
        obstruct(lab)
        warm_memory(lab, lay_out(lab, Setting()) * lab.size)
        job = Job(lab, ["broadcast", "/mnt/model", "--port-range", _PORTS])
        seconds = _time(lab, job, range(8))
        if not any(node["unreachable"] for node in job.finish().report["nodes"]):
            raise RuntimeError(f"{what}, and nobody was named")
    return _worst(what, seconds / one_copy, 1.15)


def unreachable() -> Figures:
    yield _with_obstacle("two of 8 hosts cannot reach each other", lambda lab: lab.block(2, 3))
    yield _with_obstacle(
        "one of 8 hosts accepts no connections", lambda lab: lab.firewall(2, _PORTS)
    )


def _across(what: str, link: Uplink, target: float | None) -> Figures:
    """At a rate that the delay line can carry beside six members."""
    setting = Setting(6, 100, 96 * MIB)
    with Lab(setting.hosts, setting.mbit) as lab:
        lab.split(range(3, 6), link)
        one_copy = plain_copy(lab, setting.size, to=3)
        warm_memory(lab, lay_out(lab, setting) * lab.size)
        job = Job(lab, ["broadcast", "/mnt/model"])
        seconds = _time(lab, job, range(6))
        blamed = _blamed(job)
    yield _worst(
        f"6 hosts at 100 Mbit/s, 96 MiB; {what}", seconds / one_copy, target, "of one copy across"
    )
    yield _worst("among those", blamed, 0, _BLAMED)


def distance() -> Figures:
    yield from _across("a round trip of 40 ms between the halves", Uplink(round_trip=0.04), 1.15)


def loss() -> Figures:
    yield from _across("1% loss between the halves", Uplink(loss=0.01), None)
    yield from _across("40 ms and 1% loss", Uplink(round_trip=0.04, loss=0.01), None)


MEMBERSHIP_CASES = {
    case.__name__: case
    for case in (lost_coordinator, restarts, racks, pull_into_racks, unreachable, distance, loss)
}
