"""Broadcasts on a Ray cluster."""

from __future__ import annotations

import json
import subprocess
from pathlib import Path

from cases import Figure, Figures, write_shards
from clusters import RayCluster
from lab import Lab
from measure import KIB, MIB, Job, remove, require_same, warm_memory, write_random


def _ask(driver: subprocess.Popen[str], way: str, folders: list[str]) -> float:
    if driver.stdin is None or driver.stdout is None:
        raise ValueError("the driver needs pipes")
    print(json.dumps([way, folders]), file=driver.stdin, flush=True)
    return next(float(line.split()[1]) for line in driver.stdout if line.startswith("seconds"))


def on_ray() -> Figures:
    size = 512 * MIB
    with Lab(8, mbit=400) as lab:
        cluster = RayCluster(lab)
        cluster.add(range(1, lab.size))
        command = cluster.driver(Path(__file__).with_name("ray_driver.py"))
        driver = subprocess.Popen(
            command,
            env=cluster.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        model, *copies = (lab.disk(host) / "model" for host in range(lab.size))
        write_shards(model, 4, size // 4)
        names = [f"small-{number}" for number in range(41)]
        for name in names:
            write_random(lab.disk(0) / name / "file", KIB)
        small = _ask(driver, "weightcast", [f"/mnt/{name}" for name in names])
        for name in names:
            require_same(lab.disk(0) / name, [lab.disk(host) / name for host in range(1, lab.size)])

        seconds = {}
        for way in ("command line", "weightcast", "object store"):
            warm_memory(lab, size * len(copies))
            if way == "command line":
                seconds[way] = Job(lab, ["broadcast", "/mnt/model"]).finish().seconds
            else:
                seconds[way] = _ask(driver, way, ["/mnt/model"])
            require_same(model, copies)
            remove(copies)
    driver.communicate()
    ours = seconds["weightcast"]
    yield Figure(
        "a live Ray group of 8, 512 MiB",
        ours / seconds["command line"],
        1.05,
        "of the command line",
    )
    yield Figure(
        "the same through Ray's object store", seconds["object store"] / ours, None, "x our time"
    )
    yield Figure("a file of 1 KiB on that group, the median of 41", 1000 * small, 50, "ms")


RAY_CASES = {on_ray.__name__: on_ray}
