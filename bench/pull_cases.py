"""Cases of `pull`. The members are a lab's first hosts, and the origins its last."""

from __future__ import annotations

import subprocess
import time
from pathlib import Path

from cases import COPIES, Figure, Figures, write_shards
from lab import Lab, Ration
from measure import (
    MIB,
    PROGRAM,
    Job,
    environment,
    peak_memory,
    plain_copy,
    remove,
    require_same,
    wait_for_port,
    warm_memory,
    write_random,
)
from servers import SeaweedS3, start_nginx

_SIZE = 512 * MIB
_LINK = 400
_ALLOWED = "% of what the limits allow"


def _pull_from_nginx(lab: Lab) -> float:
    origin = members = lab.size - 1
    write_random(lab.disk(origin) / "www/weights.bin", _SIZE)
    start_nginx(lab, origin)
    warm_memory(lab, _SIZE * members)
    arguments = ["pull", f"http://n{origin}/weights.bin", "/mnt/model"]
    seconds = Job(lab, arguments, members=members).finish().seconds
    require_same(lab.disk(origin) / "www", [lab.disk(host) / "model" for host in range(members)])
    return seconds


def pull() -> Figures:
    with Lab(8, _LINK) as lab:
        yardstick = plain_copy(lab, _SIZE)
        seconds = _pull_from_nginx(lab)
        sent = lab.sent(7)
    yield Figure("7 members pull 512 MiB from one nginx", seconds / yardstick, 1.15, COPIES)
    yield Figure("what that nginx sends", sent / _SIZE, 1.05, "x the bytes")


def _rationed(per: Ration, fraction: int) -> Figure:
    members = 8
    with Lab(members + 1, _LINK) as lab:
        yardstick = plain_copy(lab, _SIZE)
        lab.ration(members, _LINK // fraction, per)
        seconds = _pull_from_nginx(lab)
    # Connections can be added until the members' own links are full. Hosts cannot.
    allowed = min(members / fraction, 1) if per == "host" else 1
    what = f"8 members, an origin that gives each {per} 1/{fraction} of a link"
    return Figure(what, 100 * yardstick / allowed / seconds, 90, _ALLOWED, at_least=True)


def limited_origin() -> Figures:
    yield _rationed("host", 10)
    yield _rationed("host", 4)
    yield _rationed("connection", 20)
    yield _rationed("connection", 100)


def _start_agent(lab: Lab, host: int, folder: Path) -> subprocess.Popen[bytes]:
    command = [str(PROGRAM), "agent", "--quiet", "--export", str(folder)]
    agent = subprocess.Popen(lab.on(host, command), env=environment(lab))
    wait_for_port(agent, 18080)
    return agent


def three_agents() -> Figures:
    rates = {1: 400, 2: 100, 3: 200}
    with Lab(4, _LINK) as lab:
        yardstick = plain_copy(lab, _SIZE) * _LINK / sum(rates.values())
        write_shards(lab.root / "whole", 4, _SIZE // 4)
        lab.set_rate(0, 1000)
        for host, mbit in rates.items():
            lab.set_rate(host, mbit)
            _start_agent(lab, host, lab.root / "whole")
        sources = [
            f"weightcast://n{host}{lab.root}/whole" for host in sorted(rates, key=rates.__getitem__)
        ]
        warm_memory(lab, _SIZE)
        seconds = Job(lab, ["pull", *sources, "/mnt/model"], members=1).finish().seconds
        require_same(lab.root / "whole", [lab.disk(0) / "model"])
    what = "one member, three agents at 100, 200 and 400 Mbit/s"
    yield Figure(what, 100 * yardstick / seconds, 90, "% of the summed rate", at_least=True)


def local_s3() -> Figures:
    shards, size = 4, 256 * MIB
    with Lab(2) as lab:
        whole, model = lab.root / "whole", lab.disk(0) / "model"
        write_shards(whole, shards, size)
        s3 = SeaweedS3(lab, 1)
        s3.upload(0, whole, "models/large")
        # The first reading fills the server's caches, and is not timed.
        for _ in range(2):
            remove([model])
            warm_memory(lab, shards * size)
            began = time.monotonic()
            s3.download(0, "models/large", model)
            yardstick = time.monotonic() - began
        remove([model])
        warm_memory(lab, shards * size)
        arguments = ["pull", "s3://models/large", "/mnt/model"]
        seconds = Job(lab, arguments, members=1, variables=s3.environment).finish().seconds
        require_same(whole, [model])
    what = "one member, 1 GiB from SeaweedFS, no rate limit"
    yield Figure(what, seconds / yardstick, 1, "of `rclone copy`")


def crowded_agent() -> Figures:
    with Lab(2, 2000) as lab:
        whole = lab.disk(1) / "model"
        write_shards(whole, 4, 16 * MIB)
        agent = _start_agent(lab, 1, whole)
        copies = [lab.disk(0) / str(client) for client in range(64)]
        command = [str(PROGRAM), "pull", "--quiet", f"weightcast://n1{whole}"]
        clients = [
            subprocess.Popen(lab.on(0, [*command, copy]), env=environment(lab)) for copy in copies
        ]
        if any([client.wait() for client in clients]):  # noqa: C419
            raise RuntimeError("a client of the agent failed")
        require_same(whole, copies)
        peak = peak_memory(agent)
    yield Figure("memory of an agent whose 64 clients all complete", peak / MIB, 512, "MiB")


PULL_CASES = {
    case.__name__: case for case in (pull, limited_origin, three_agents, local_s3, crowded_agent)
}
