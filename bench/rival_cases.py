"""weightcast beside what people use in its place, as the number of hosts grows."""

from __future__ import annotations

import contextlib
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from cases import COPIES, Figure, Figures
from clusters import pytorch_program
from lab import Lab
from measure import MIB, Job, plain_copy, require_same, wait_for_port, warm_memory
from models import BF16, download
from servers import serve

HOSTS = (2, 4, 8, 16)
MBIT = 200
SIZE = 64 * MIB  # from the end of the file, past its embeddings
_FILE = "/mnt/model/weights.bin"


def _timed(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began


def _weightcast(lab: Lab) -> float:
    return Job(lab, ["broadcast", "/mnt/model"]).finish().seconds


def _rsync_loop(lab: Lab) -> float:
    """To daemons, which spares it ssh's encryption. It compresses with zstd."""
    settings = lab.root / "rsyncd.conf"
    settings.write_text("reverse lookup = no\n[m]\npath = /mnt/model\nread only = no\nuid = 0\n")
    for host in range(1, lab.size):
        serve(
            lab,
            host,
            873,
            ["sh", "-c", f"exec rsync --daemon --no-detach --config={settings} </dev/null"],
        )
    loop = 'for host; do rsync -az /mnt/model/ "rsync://$host/m/"; done'
    return _timed(
        lambda: subprocess.run(lab.on(0, ["sh", "-ec", loop, "sh", *lab.names[1:]]), check=True)
    )


def _nc_chain(lab: Lab) -> float:
    """It verifies nothing, and one lost host breaks it."""
    links = []
    for host in reversed(range(1, lab.size)):
        onward = f"| tee {_FILE} | nc -N n{host + 1} 5002" if host + 1 < lab.size else f">{_FILE}"
        links.append(subprocess.Popen(lab.on(host, ["sh", "-c", f"nc -dl 5002 {onward}"])))
        wait_for_port(links[-1], 5002)

    def send() -> None:
        subprocess.run(lab.on(0, ["sh", "-c", f"nc -N n1 5002 <{_FILE}"]), check=True)
        for link in links:
            link.wait()

    return _timed(send)


def _peers(lab: Lab, python: str | Path, kind: str) -> float:
    script, addresses = (
        Path(__file__).with_name("rival_peer.py"),
        list(map(lab.address, range(lab.size))),
    )
    with contextlib.ExitStack() as stack:
        pipes = []
        for host in range(lab.size):
            words = [kind, str(host), str(SIZE), str(lab.root / "torrent"), *addresses]
            peer = subprocess.Popen(
                lab.on(host, [python, script, *words]),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
            )
            stack.enter_context(peer)
            assert peer.stdin and peer.stdout  # noqa: PT018
            pipes.append((peer.stdin, peer.stdout))
        # All at once, since each may wait for the others to end.
        for orders, _ in pipes:
            stack.callback(orders.close)

        def await_all(word: bytes) -> None:
            # Gloo has things of its own to say.
            if any(word + b"\n" not in iter(answers.readline, b"") for _, answers in pipes):
                raise RuntimeError(f"a {kind} peer has failed")

        def run() -> None:
            for orders, _ in pipes:
                orders.write(b"\n")
            await_all(b"done")

        await_all(b"ready")
        return _timed(run)


_WAYS: dict[str, Callable[[Lab], float]] = {
    "weightcast": _weightcast,
    "nc chain": _nc_chain,
    "libtorrent": lambda lab: _peers(lab, sys.executable, "torrent"),
    "Gloo broadcast": lambda lab: _peers(lab, pytorch_program("python"), "gloo"),
    "rsync -z loop": _rsync_loop,
}


def rivals() -> Figures:
    weights = download(BF16).read_bytes()[-SIZE:]
    with Lab(2, MBIT) as lab:
        yardstick = plain_copy(lab, SIZE)
    for name, way in _WAYS.items():
        for hosts in HOSTS:
            with Lab(hosts, MBIT) as lab:
                models = [lab.disk(host) / "model" for host in range(hosts)]
                for model in models:
                    model.mkdir()
                (models[0] / "weights.bin").write_bytes(weights)
                warm_memory(lab, SIZE * hosts)
                seconds = way(lab)
                require_same(models[0], models[1:])
            yield Figure(
                f"{name}, {hosts} hosts", seconds / yardstick, None, COPIES, point=(name, hosts)
            )


RIVAL_CASES: dict[str, Callable[[], Figures]] = {"rivals": rivals}
