"""Runs on a Ray cluster's head for ray_cases.py. Prints the seconds of what each line asks for."""

from __future__ import annotations

import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from weightcast.ray import FileTransferGroup

ray.init(address="auto", log_to_driver=False)
GROUP = FileTransferGroup.remote()
ray.get(GROUP.setup.remote())


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)


WRITE = ray.remote(num_cpus=0)(_write)


def _write_everywhere(files: dict[Path, Any]) -> None:
    here = ray.get_runtime_context().get_node_id()
    others = [
        NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        for node in ray.nodes()
        if node["NodeID"] != here
    ]
    ray.get(
        [
            WRITE.options(scheduling_strategy=node).remote(*file)
            for node in others
            for file in files.items()
        ]
    )


def _seconds(how: str, folder: Path) -> float:
    if how == "object store":
        _write_everywhere(
            {Path("/mnt/warm"): b""}
        )  # so that starting the tasks' workers is not timed
    began = time.monotonic()
    if how == "object store":
        _write_everywhere({path: ray.put(path.read_bytes()) for path in folder.iterdir()})
    else:
        ray.get(GROUP.broadcast.remote(folder))
    return time.monotonic() - began


for line in sys.stdin:
    way, folders = json.loads(line)
    print(
        "seconds", statistics.median(_seconds(way, Path(folder)) for folder in folders), flush=True
    )
