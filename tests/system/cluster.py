"""Running members on a lab's hosts."""

import contextlib
import fcntl
import os
import shutil
from unittest import mock

import origins
import pytest
from harness import BUILD, MIB, noise, write_tree

# How this machine reaches the Hub.
ROUTE = {
    name: value
    for name, value in os.environ.items()
    if name.upper().endswith(("_PROXY", "_CA_BUNDLE"))
    or name.startswith(("SSL_CERT_", "HF_ENDPOINT"))
}


@contextlib.contextmanager
def one_at_a_time(name):
    """Among the processes that run the tests, for what they keep beside the build."""
    with (BUILD / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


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


def serve_hub(lab, serve, files):
    """The stand-in, on the first host's address, where the others can reach it."""
    address, listener = lab.address(0), origins._Listener

    def start(kind, *arguments):
        with (
            lab.inside(0),
            mock.patch("origins._Listener", lambda _, handler: listener((address, 0), handler)),
            mock.patch("socket.getfqdn", str),  # the machine's DNS cannot be reached from there
        ):
            server = serve(kind, *arguments)
        server.url = server.url.replace("127.0.0.1", address)
        return server

    return start(origins.Hub, files, start(origins.Web))
