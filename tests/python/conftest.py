import sys
import textwrap

import pytest
from harness import BUILD

sys.path.insert(0, str(BUILD / "python"))

PRELUDE = """
import os, pathlib, signal, sys, threading, time
import pytest, weightcast
from harness import contents, stepped, wait_until, weights, write_tree
rank = int(os.environ["RANK"])
Path = pathlib.Path
"""


@pytest.fixture
def fleet(wc):
    from live import Fleet

    with Fleet(wc) as fleet:
        yield fleet


@pytest.fixture
def ranks(wc, tmp):
    """Runs a script in `tmp` on each rank, with the variables that torchrun would set."""
    wc.program = sys.executable

    def start(script, size=3, per_node=None, only=None):
        members = []
        for rank in only or range(size):
            env = {
                "PYTHONPATH": ":".join(sys.path),
                "RANK": str(rank),
                "WORLD_SIZE": str(size),
                "MASTER_ADDR": "127.0.0.1",
                "MASTER_PORT": tmp.name,
                "LOCAL_RANK": per_node and str(rank % per_node),
            }
            members.append(wc.start("-c", PRELUDE + textwrap.dedent(script), env=env, cwd=tmp))
        return members

    return start
