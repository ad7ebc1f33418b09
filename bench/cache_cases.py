"""Cases of the cluster cache. The Hub is an nginx that serves files in the Hub's layout."""

from __future__ import annotations

import hashlib
import json
import re
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from cases import COPIES, Figure, Figures, write_shards
from clusters import python_with
from lab import Lab
from measure import (
    MIB,
    PROGRAM,
    environment,
    peak_memory,
    plain_copy,
    remove,
    require_same,
    wait_for_port,
    wait_until,
    warm_memory,
    write_random,
)
from models import BF16, download, place
from servers import start_nginx

_SIZE = 512 * MIB
_LINK = 400
_AGENTS = 6
_ORIGIN = _AGENTS
_COMMIT = "1" * 40
_BYTES = "x the bytes"

Process = subprocess.Popen[bytes]


def _files_of(lab: Lab, host: int, name: str) -> Path:
    return lab.disk(host) / f"www/org/{name}/resolve/{_COMMIT}"


def _list_on_hub(lab: Lab, host: int, name: str) -> None:
    """Adds the Hub's answers for the files that are there."""
    tree = []
    for file in sorted(_files_of(lab, host, name).iterdir()):
        size, digest = file.stat().st_size, hashlib.sha256(file.read_bytes()).hexdigest()
        item = {"type": "file", "path": file.name, "size": size, "oid": digest[:40]}
        tree.append(item | {"lfs": {"oid": digest, "size": size, "pointerSize": 134}})
    revision = {"id": f"org/{name}", "sha": _COMMIT, "private": False, "gated": False}
    answers = {"revision/main": revision, f"revision/{_COMMIT}": revision, f"tree/{_COMMIT}": tree}
    for path, answer in answers.items():
        file = lab.disk(host) / f"www/api/models/org/{name}/{path}"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(answer))


def _put_random_model(lab: Lab, host: int, name: str, size: int = _SIZE) -> Path:
    write_shards(_files_of(lab, host, name), 4, size // 4)
    _list_on_hub(lab, host, name)
    return _files_of(lab, host, name)


def _run(lab: Lab, host: int, *command: str | Path, hub: str = f"n{_ORIGIN}") -> Process:
    variables = environment(lab) | {"HF_ENDPOINT": f"http://{hub}"}
    return subprocess.Popen(lab.on(host, command), env=variables, stdout=subprocess.DEVNULL)


def _finish(processes: Iterable[Process], began: float) -> float:
    if any([process.wait() for process in processes]):  # noqa: C419
        raise RuntimeError("a client failed")
    return time.monotonic() - began


def _metric(lab: Lab, host: int, name: str) -> int:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with lab.inside(host), opener.open("http://127.0.0.1:18080/metrics") as page:
        return int(re.split(rf"\nweightcast_agent_cache_{name} (\d+)", page.read().decode())[1])


def _start_agent(lab: Lab, host: int, hub: int, *flags: str) -> Process:
    command = ["agent", "--quiet", "--cache", "/mnt/cache", "--hub", "8090", *flags]
    agent = _run(lab, host, PROGRAM, *command, hub=f"n{hub}")
    wait_for_port(agent, 8090)
    return agent


def _start_cluster(lab: Lab) -> None:
    start_nginx(lab, _ORIGIN)
    for host in range(_AGENTS):
        _start_agent(lab, host, _ORIGIN, "--peers", f"n[0-{_AGENTS - 1}]")
    wait_until(lambda: all(_metric(lab, host, "agents") == _AGENTS for host in range(_AGENTS)))


def _pull(lab: Lab, host: int, name: str, *flags: str, to: str = "model") -> Process:
    return _run(lab, host, PROGRAM, "pull", "--quiet", f"hf://org/{name}", f"/mnt/{to}", *flags)


def _pull_via(lab: Lab, hosts: Sequence[int], name: str) -> list[Process]:
    return [_pull(lab, host, name, "--via", "localhost") for host in hosts]


def _check(lab: Lab, hosts: Sequence[int], files: Path) -> None:
    copies = [lab.disk(host) / "model" for host in hosts]
    require_same(files, copies)
    remove(copies)


def _timed_via(lab: Lab, hosts: Sequence[int], name: str, size: int = _SIZE) -> float:
    warm_memory(lab, 2 * size * len(hosts))
    began = time.monotonic()
    seconds = _finish(_pull_via(lab, hosts, name), began)
    _check(lab, hosts, _files_of(lab, _ORIGIN, name))
    return seconds


def cache() -> Figures:
    with Lab(_AGENTS + 1, _LINK) as lab:
        yardstick = plain_copy(lab, _SIZE)
        _start_cluster(lab)
        _put_random_model(lab, _ORIGIN, "first")
        together = _timed_via(lab, range(4), "first") / yardstick
        yield Figure("four nodes ask at once, with all caches empty", together, 1.2, COPIES)
        late = _timed_via(lab, [4], "first") / yardstick
        yield Figure("a node asks after the others have finished", late, 1.1, COPIES)

        files = _put_random_model(lab, _ORIGIN, "second")
        warm_memory(lab, 10 * _SIZE)
        before, began = lab.sent(_ORIGIN), time.monotonic()
        first = _pull_via(lab, range(4), "second")
        time.sleep(yardstick / 2)
        midway = time.monotonic()
        fifth = _pull_via(lab, [5], "second")
        others, own = _finish(first, began) / yardstick, _finish(fifth, midway) / yardstick
        sent = (lab.sent(_ORIGIN) - before) / _SIZE
        _check(lab, [0, 1, 2, 3, 5], files)
        yield Figure("what the origin sends, with a fifth node asking midway", sent, 1.05, _BYTES)
        yield Figure("the four that asked first", others, None, COPIES)
        yield Figure("the fifth", own, None, COPIES)

        size = place(download(BF16), _files_of(lab, _ORIGIN, "bf16"))
        _list_on_hub(lab, _ORIGIN, "bf16")
        _timed_via(lab, [0], "bf16", size)
        late = _timed_via(lab, [1], "bf16", size) / plain_copy(lab, size)
        yield Figure("a node asks afterwards for a BF16 model", late, 0.75, COPIES)


def cache_rivals() -> Figures:
    proxy = _ORIGIN + 1
    with Lab(proxy + 1, _LINK) as lab:
        yardstick = plain_copy(lab, _SIZE)
        start_nginx(lab, _ORIGIN)
        files = _put_random_model(lab, _ORIGIN, "model")
        # In slices, so that it passes a file on while that arrives.
        caching = (
            "proxy_cache_path /mnt/kept keys_zone=kept:10m; server { listen 8080; location / {"
            "slice 1m; proxy_cache kept; proxy_cache_lock on; proxy_cache_valid 200 206 1d;"
            "proxy_cache_key $uri$slice_range; proxy_set_header Range $slice_range;"
            f"proxy_pass http://{lab.address(_ORIGIN)}; }} }}"
        )
        start_nginx(lab, proxy, caching)

        def timed(hosts: Sequence[int], server: str) -> float:
            warm_memory(lab, _SIZE * (len(hosts) + 1))
            began = time.monotonic()
            clients = [_curl(lab, host, server, files, "/mnt/model") for host in hosts]
            seconds = _finish(clients, began)
            _check(lab, hosts, files)
            return seconds / yardstick

        alone = timed(range(4), f"n{_ORIGIN}")
        yield Figure("four nodes download for themselves", alone, None, COPIES)
        together = timed(range(4), f"n{proxy}:8080")
        yield Figure("four nodes ask one caching nginx at once", together, None, COPIES)
        yield Figure("a node asks it afterwards", timed([4], f"n{proxy}:8080"), None, COPIES)


def _curl(lab: Lab, host: int, server: str, files: Path, folder: str | None) -> Process:
    """Fetches the files at once, into the folder or into nothing."""
    command = ["curl", "--silent", "--no-progress-meter", "--fail", "--parallel", "--create-dirs"]
    for file in sorted(files.iterdir()):
        url = f"http://{server}/{'/'.join(file.parts[-5:])}"
        command += [url, "--output", f"{folder}/{file.name}" if folder else "/dev/null"]
    return _run(lab, host, *command)


def hub_front() -> Figures:
    hf = python_with("hub-client", ["huggingface_hub>=2,<3"]).with_name("hf")
    with Lab(1) as lab:
        files = _put_random_model(lab, 0, "model", 4 * _SIZE)
        start_nginx(lab, 0, f"add_header X-Repo-Commit {_COMMIT}; default_type application/json;")
        _start_agent(lab, 0, 0)
        _finish([_run(lab, 0, PROGRAM, "cache", "warm", "hf://org/model")], 0)
        hf_download = [str(hf), "download", "--quiet", "org/model", "--local-dir", "/mnt/model"]
        clients: dict[str, Callable[[str], Process]] = {
            "`hf download`": lambda server: _run(lab, 0, *hf_download, hub=server),
            "curl": lambda server: _curl(lab, 0, server, files, "/mnt/model"),
            "curl that keeps nothing": lambda server: _curl(lab, 0, server, files, None),
        }
        for name, start in clients.items():
            seconds: dict[str, list[float]] = {"localhost": [], "localhost:8090": []}
            for server in [*seconds] * 3:
                warm_memory(lab, 4 * _SIZE)
                began = time.monotonic()
                seconds[server].append(_finish([start(server)], began))
                if (lab.disk(0) / "model").exists():
                    remove([lab.disk(0) / "model/.cache"])
                    _check(lab, [0], files)
            ratio = min(seconds["localhost:8090"]) / min(seconds["localhost"])
            target = None if "nothing" in name else 1.2
            yield Figure(f"2 GiB through the Hub front, with {name}", ratio, target, "of nginx")


def large_cache() -> Figures:
    files, clients = 100_000, 64
    with Lab(3, 2000) as lab:
        for number in range(files):
            write_random(_files_of(lab, 1, "many") / f"{number}.bin", 1000)
        _list_on_hub(lab, 1, "many")
        models = [_put_random_model(lab, 1, f"m{client}", 16 * MIB) for client in range(clients)]
        start_nginx(lab, 1)
        agent = _start_agent(lab, 0, 1)
        began = time.monotonic()
        filling = _finish([_run(lab, 0, PROGRAM, "cache", "pin", "hf://org/many")], began)
        yield Figure("100,000 small files into one cache", files / filling, None, "files a second")
        other = _start_agent(lab, 2, 1, "--peers", "n0")
        wait_until(lambda: _metric(lab, 2, "agents") == 2)
        began = time.monotonic()
        copying = _finish([_run(lab, 2, PROGRAM, "cache", "warm", "hf://org/many")], began)
        yield Figure("and from that into another", files / copying, None, "files a second")
        for each in (other, agent):
            each.kill()
            each.wait()

        began = time.monotonic()
        agent = _start_agent(lab, 0, 1)
        url = f"http://localhost:8090/org/many/resolve/{_COMMIT}/0.bin"
        ready = _finish([_run(lab, 0, "curl", "--silent", "--fail", url)], began)
        yield Figure("from that agent's start until it has served one", ready, 2, "s")
        # Each wants another model, none of which is cached.
        pulls = [
            _pull(lab, 0, f"m{client}", "--via", "localhost", to=str(client))
            if client % 2
            else _curl(lab, 0, "localhost:8090", model, f"/mnt/{client}")
            for client, model in enumerate(models)
        ]
        _finish(pulls, 0)
        for client, model in enumerate(models):
            require_same(model, [lab.disk(0) / str(client)])
        if _metric(lab, 0, "held_files") != files + 4 * clients:
            raise RuntimeError("a client has gone past the agent")
        yield Figure("its memory with 64 clients", peak_memory(agent) / MIB, 512, "MiB")


def simulated_crowd() -> Figures:
    command = [
        str(PROGRAM.with_name("weightcast_sim")),
        "crowd",
        str(time.time_ns() % 1000),
        "1000",
    ]
    copies, reads = re.findall(r"[\d.]+", subprocess.check_output(command, text=True))[:2]
    yield Figure("simulated: 1,000 agents ask within one second", float(copies), 1.3, COPIES)
    yield Figure("simulated: what the origin sends them", float(reads), 1.05, _BYTES)


CACHE_CASES = {
    case.__name__: case for case in (cache, cache_rivals, hub_front, large_cache, simulated_crowd)
}
