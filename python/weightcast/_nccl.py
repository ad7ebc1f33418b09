"""Which NCCL a Python process should load. The GPU kit carries this file, without the rest.

A process has one library of a name, so whichever libnccl.so.2 comes first is also the one that
PyTorch gets, and `import torch` fails on a missing symbol if that is older than its own.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

_VARIABLE = "WEIGHTCAST_NCCL"


def _loaded() -> str | None:
    with contextlib.suppress(OSError):
        maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
        if found := re.search(r" (/(.*/)?libnccl\.so\.2[.\d]*)$", maps, re.MULTILINE):
            return found[1]
    return None


@functools.cache
def _linked_to_torch() -> str | None:
    """The loader is asked, since wheels, conda and NVIDIA's images each keep it elsewhere."""
    with contextlib.suppress(OSError, ValueError, subprocess.TimeoutExpired):
        torch = importlib.util.find_spec("torch")
        if torch is None or torch.origin is None:
            return None
        listed = subprocess.run(
            ["ldd", Path(torch.origin).parent / "lib/libtorch_cuda.so"],
            env={**os.environ, "LC_ALL": "C"},
            capture_output=True,
            timeout=30,
        )
        links = os.fsdecode(listed.stdout)
        found = re.search(r"\blibnccl\.so\.2 => (/.*) \(0x", links)
        # If the loader misses any library, PyTorch takes them all from the wheels on sys.path.
        if found and "=> not found" not in links:
            return os.path.realpath(found[1])
    return None


def _in_a_wheel() -> str | None:
    copies = (Path(folder, "nvidia/nccl/lib/libnccl.so.2") for folder in sys.path)
    return next((os.path.abspath(copy) for copy in copies if os.path.isfile(copy)), None)


def find_nccl() -> None:
    """Names the copy that PyTorch has loaded or would load, unless the user has named one.

    It loads neither. The name goes into the environment, so that started members take the same.
    """
    if not os.environ.get(_VARIABLE) and (path := _loaded() or _linked_to_torch() or _in_a_wheel()):
        os.environ[_VARIABLE] = path
