"""Models, and workers in processes of their own, for the tests of live weights."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from harness import MIB, PATIENCE, free_port, wait_until, weights

import weightcast

SIZE = 4 * MIB


def model_at(step):
    """BF16 weights, as uint16. Each step changes 1% of them, and leaves `frozen` alone."""
    numbers = np.frombuffer(weights(SIZE), np.uint16).copy()
    numbers[step % 200 :: 200] ^= 1 + step // 200
    first, second = np.split(numbers, 2)
    return {"layer.0": first.reshape(1024, -1), "layer.1": second, "frozen": np.arange(100)}


def is_same(tensors, expected):
    return list(tensors) == list(expected) and all(
        tensors[name].dtype == each.dtype and np.array_equal(tensors[name], each)
        for name, each in expected.items()
    )


def shared_memories(pid):
    """The inodes of those that a process has open or mapped."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return {line.split()[4] for line in lines if "memfd:weightcast" in line}


class Worker:
    """A Subscriber that takes a version, or checks its last one, each time that it is told to."""

    def __init__(self, member):
        self.member, self.pid = member, member.process.pid

    def tell(self, order):
        self._answers = self.member.out.count("\n")
        os.write(self.member.process.stdin.fileno(), f"{order}\n".encode())

    def answer(self):
        def has_answered():
            assert self.member.process.poll() is None, self.member.err
            return self.member.out.count("\n") > self._answers

        wait_until(has_answered)
        return json.loads(self.member.out.splitlines()[-1])

    def ask(self, order):
        """The version that it has afterwards, if every byte of that is right."""
        self.tell(order)
        return self.answer()


class Fleet(contextlib.ExitStack):
    """A node is an address of this machine. Its subscribers share only with each other."""

    def __init__(self, wc):
        super().__init__()
        self.wc, self.port = wc, free_port()
        self.access = {"token": wc.environment["WEIGHTCAST_TOKEN"]}

    def address(self, node):
        return f"127.0.0.{node}:{self.port}"

    def publisher(self, **options):
        publisher = weightcast.Publisher(self.port, **self.access | options)
        self.callback(publisher.close, linger=0)
        return publisher

    def subscriber(self, node=1, **options):
        options = self.access | options
        return self.enter_context(weightcast.Subscriber(self.address(node), "numpy", **options))

    def run(self, script, **options):
        self.wc.program = sys.executable
        prelude = "import time, weightcast\nfrom live import *\n"
        env = {"PYTHONPATH": ":".join(sys.path)}
        return self.wc.start("-c", prelude + script, env=env, **options)

    def worker(self, node=1, **options):
        script = f"work({self.address(node)!r}, {options})"
        return Worker(self.run(script, stdin=subprocess.PIPE))


def work(address, options):
    with weightcast.Subscriber(address, "numpy", **options) as subscriber:
        for order in sys.stdin:
            if order == "next\n":
                update = subscriber.next(PATIENCE)
            is_right = is_same(update.tensors, model_at(update.version))
            print(json.dumps(update.version if is_right else "wrong"), flush=True)
