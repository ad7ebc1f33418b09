"""The checks that the GPU kit runs on real GPUs. tests/e2e runs them against the double.

To add one, write `def check_NAME(rig)` in any module of this folder, and assert. It may import the
standard library and `harness`, and numpy and torch inside the function. All checks together have
450 s, and each has a process to itself.
"""

import importlib
import pkgutil
from dataclasses import dataclass, field
from pathlib import Path

from harness import Runner


@dataclass
class Rig:
    """What a check is given."""

    wc: Runner
    tmp: Path
    patience: int  # a peer timeout within which NCCL starts
    ranks: int = 3  # enough to use every GPU
    settings: dict = field(default_factory=dict)  # the kit's flags
    figures: dict = field(default_factory=dict)  # numbers for the report, by name


def all_checks():
    """By the name MODULE.NAME, in the order of the modules' names and then of their text."""
    names = [found.name for found in pkgutil.iter_modules(__path__) if found.name != "__main__"]
    return {
        f"{module}.{name.removeprefix('check_')}": check
        for module in names
        for name, check in vars(importlib.import_module(f".{module}", __name__)).items()
        if name.startswith("check_")
    }
