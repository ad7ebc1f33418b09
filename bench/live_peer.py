"""The processes of live_cases.py, which need PyTorch.

live_peer.py FILE...      obeys orders on its input, a JSON list each, and answers each on a line

The files are versions of a model. Times are those of the machine's monotonic clock.
"""

from __future__ import annotations

import datetime
import json
import os
import re
import statistics
import sys
import time
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

import weightcast


def _in_memory(file: str) -> dict[str, torch.Tensor]:
    return {name: tensor.clone() for name, tensor in load_file(file).items()}


def _checksum(tensors: Mapping[str, torch.Tensor]) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].view(torch.uint8).numpy().data, checksum)
    return checksum


class Peer:
    def __init__(self, files: list[str]) -> None:
        self._versions = [_in_memory(file) for file in files]
        self._tensors: Mapping[str, torch.Tensor] = {}

    def memory(self) -> int:
        """Its share of the pages that are no file's, so that shared ones count once."""
        rollup = Path("/proc/self/smaps_rollup").read_text()
        return 1024 * sum(map(int, re.findall(r"Pss_(?:Anon|Shmem): *(\d+)", rollup)))

    def checksum(self) -> int:
        return _checksum(self._tensors)

    def changed(self) -> float:
        old, new = self._versions
        differ = sum(int((old[name] != new[name]).sum()) for name in old)
        return differ / sum(int(tensor.numel()) for tensor in old.values())

    def listen(self) -> None:
        self._publisher = weightcast.Publisher()

    def publish(self, version: int) -> list[float]:
        self._tensors = self._versions[version]
        began = time.monotonic()
        self._publisher.publish(self._tensors)
        return [began, time.monotonic()]

    def wait(self, subscribers: int) -> None:
        self._publisher.wait(subscribers)

    def memcpy(self) -> float:
        """Of as many bytes in one piece, between pages that are both in memory already."""
        source = torch.cat([tensor.flatten() for tensor in self._versions[0].values()])
        source, target = source.view(torch.uint8).numpy(), source.clone().view(torch.uint8).numpy()
        seconds = []
        for _ in range(5):
            began = time.monotonic()
            target.data[:] = source.data
            seconds.append(time.monotonic() - began)
        return statistics.median(seconds)

    def subscribe(self) -> None:
        self._subscriber = weightcast.Subscriber("n0")

    def next(self) -> float:
        self._tensors = dict(self._subscriber.next().tensors)
        return time.monotonic()

    def join_gloo(self, rank: int, size: int) -> None:
        os.environ["GLOO_SOCKET_IFNAME"] = "eth0"
        timeout = datetime.timedelta(minutes=10)
        torch.distributed.init_process_group("gloo", "tcp://n0:29500", timeout, size, rank)

    def gloo(self, size: int) -> list[float]:
        """One flat tensor, which is the fastest way to call it."""
        flat = torch.ones(size, dtype=torch.uint8)
        torch.distributed.barrier()
        began = time.monotonic()
        torch.distributed.broadcast(flat, 0)
        return [began, time.monotonic()]

    def save(self, path: str) -> None:
        save_file(self._versions[1], path)

    def load(self, path: str) -> None:
        self._tensors = _in_memory(path)


if __name__ == "__main__":
    torch.set_num_threads(1)
    peer: Any = Peer(sys.argv[1:])
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Gloo prints there
    for line in sys.stdin:
        order, *arguments = json.loads(line)
        print(json.dumps(getattr(peer, order)(*arguments)), file=answers, flush=True)
