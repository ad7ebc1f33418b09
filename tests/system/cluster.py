"""Running members on a lab's hosts."""

import shutil

import pytest
from harness import MIB, noise, write_tree


def needs(*programs):
    """For those that servers.conda_program finds."""
    can_be_had = shutil.which("micromamba") or all(map(shutil.which, programs))
    return pytest.mark.skipif(not can_be_had, reason=f"needs micromamba, or {programs}")


def on(lab, host, before=""):
    """A `wrap` for Runner.start. `before` is shell code to run first, in the host's namespaces."""
    return lambda command: lab.on(host, ["sh", "-ec", f'{before}\nexec "$@"', "sh", *command])


def start_ranks(wc, lab, *arguments, before=None, members=None, env=None):
    """On every host, or on the first `members`."""
    size = members or lab.size
    place = ["--world-size", size, "--coordinator", "n0", "--json"]
    return [
        wc.start(
            *arguments,
            *place,
            "--rank",
            host,
            wrap=on(lab, host, (before or {}).get(host, "")),
            env={"HOME": "/mnt/home", **(env or {})},
        )
        for host in range(size)
    ]


def write_model(lab, size=2 * MIB):
    return write_tree(lab.disk(0) / "model", {"config.json": b"{}", "weights/a.bin": noise(size)})
