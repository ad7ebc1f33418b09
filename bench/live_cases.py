"""Live weights: a real model, from a trainer's memory to its workers'."""

from __future__ import annotations

import contextlib
import itertools
import json
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from cases import COPIES, Figure, Figures, checked_broadcast
from clusters import PACKAGE
from codec_cases import peer_python
from delta_cases import model_steps
from lab import Lab
from measure import environment, plain_copy
from models import BF16, download

_STEPS = 6


class _Peer:
    def __init__(self, lab: Lab, host: int, files: Sequence[Path]) -> None:
        command = lab.on(host, [peer_python(), Path(__file__).with_name("live_peer.py"), *files])
        env = environment(lab) | {"PYTHONPATH": str(PACKAGE), "TORCH_CPP_LOG_LEVEL": "ERROR"}
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env, text=True
        )

    def tell(self, *order: object) -> None:
        print(json.dumps(order), file=self.process.stdin, flush=True)

    def answer(self) -> Any:
        assert self.process.stdout
        return json.loads(self.process.stdout.readline())

    def ask(self, *order: object) -> Any:
        self.tell(*order)
        return self.answer()


def _ask_all(peers: Sequence[_Peer], *order: object) -> list[Any]:
    for peer in peers:
        peer.tell(*order)
    return [peer.answer() for peer in peers]


@contextlib.contextmanager
def _trainer_and_workers(lab: Lab) -> Iterator[tuple[_Peer, list[_Peer]]]:
    """The trainer has two versions, which are ten real steps of AdamW apart."""
    versions = [download(BF16), model_steps()["AdamW 10"]]
    peers = [_Peer(lab, host, [] if host else versions) for host in range(lab.size)]
    try:
        _ask_all(peers, "memory")
        yield peers[0], peers[1:]
    finally:
        for peer in peers:
            peer.process.kill()
            peer.process.communicate()


def _step(trainer: _Peer, workers: Sequence[_Peer], version: int) -> tuple[float, float]:
    """The seconds for which the trainer is held, and until the last worker has the tensors."""
    for worker in workers:
        worker.tell("next")
    began, returned = trainer.ask("publish", version % 2)
    ended = max(worker.answer() for worker in workers)
    _require_same(trainer, workers)
    return returned - began, ended - began


def _require_same(trainer: _Peer, workers: Sequence[_Peer]) -> None:
    if len(set(_ask_all([trainer, *workers], "checksum"))) != 1:
        raise RuntimeError("a worker's tensors differ from the trainer's")


def _subscribe(trainer: _Peer, workers: Sequence[_Peer]) -> None:
    trainer.ask("listen")
    _ask_all(workers, "subscribe")
    trainer.ask("wait", len(workers))


def _gloo(peers: Sequence[_Peer], size: int) -> float:
    for rank, peer in enumerate(peers):
        peer.tell("join_gloo", rank, len(peers))
    for peer in peers:
        peer.answer()
    times = _ask_all(peers, "gloo", size)
    return float(max(ended for _, ended in times) - times[0][0])


def _save_copy_load(lab: Lab, trainer: _Peer, workers: Sequence[_Peer]) -> float:
    """With weightcast's own broadcast as the copy. Checking the copies is not counted."""
    file = "/mnt/model/model.safetensors"
    (lab.disk(0) / "model").mkdir()
    began = time.monotonic()
    trainer.ask("save", file)
    seconds = time.monotonic() - began + checked_broadcast(lab).seconds
    began = time.monotonic()
    _ask_all(workers, "load", file)
    return seconds + time.monotonic() - began


def live_step() -> Figures:
    size = download(BF16).stat().st_size
    with Lab(5, mbit=100) as lab, _trainer_and_workers(lab) as (trainer, workers):
        copy = plain_copy(lab, size)
        peers = [trainer, *workers]
        before = _ask_all(peers, "memory")
        _subscribe(trainer, workers)
        first_hold, first = _step(trainer, workers, 0)
        holds, steps = zip(*(_step(trainer, workers, n) for n in range(1, _STEPS + 1)), strict=True)

        def added() -> list[int]:
            return [now - old for now, old in zip(_ask_all(peers, "memory"), before, strict=True)]

        at_rest = added()
        trainer.ask("publish", (_STEPS + 1) % 2)
        trainer.ask("wait", len(workers))
        pending = added()
        changed, memcpy = trainer.ask("changed"), trainer.ask("memcpy")
        gloo, by_files = _gloo(peers, size), _save_copy_load(lab, trainer, workers)
    step, what = statistics.median(steps), "live weights, 4 workers at 100 Mbit/s"
    yield Figure(f"{what}: the first version", first / copy, None, COPIES)
    yield Figure(f"{what}: changed in a step", 100 * changed, None, "%")
    yield Figure(f"{what}: a step", step / copy, 0.03, COPIES)
    yield Figure(f"{what}: Gloo's broadcast", gloo / step, 50, "times a step", at_least=True)
    yield Figure(f"{what}: save, broadcast and load", by_files / step, None, "times a step")
    yield Figure("publish holds the trainer", statistics.median(holds) / memcpy, 1.5, "of a memcpy")
    yield Figure("the first publish holds it", first_hold / memcpy, None, "of a memcpy")
    yield Figure(
        "memory that a publisher adds", max(at_rest[0], pending[0]) / size, 1.1, "of the model"
    )
    yield Figure("memory that a subscriber adds", max(at_rest[1:]) / size, 1.1, "of the model")
    yield Figure(
        "with a version that it has yet to ask for", max(pending[1:]) / size, None, "of the model"
    )


def live_faults() -> Figures:
    """The bad one is the first relay, on which all others depend."""
    with Lab(6, mbit=100) as lab, _trainer_and_workers(lab) as (trainer, workers):
        _subscribe(trainer, workers)
        versions = itertools.count()

        def steps(among: Sequence[_Peer]) -> list[float]:
            return [_step(trainer, among, next(versions))[1] for _ in range(_STEPS)]

        usual = statistics.median(steps(workers))
        workers[0].process.kill()
        killed = steps(workers[1:])
        lab.set_rate(2, 10)
        slow = steps(workers[2:])
    for what, seconds in (("is killed", killed), ("gets a tenth of the rate", slow)):
        what, unit = f"live weights, one subscriber {what}", "of a usual step"
        yield Figure(f"{what}: the others' worst step", max(seconds) / usual, None, unit)
        yield Figure(f"{what}: their median", statistics.median(seconds) / usual, None, unit)


def _sent_by_trainer(subscribers: int) -> tuple[int, float, int]:
    """What its card counts for the first version, for a step, and for one that comes late."""
    with Lab(subscribers + 2, mbit=100) as lab, _trainer_and_workers(lab) as (trainer, everyone):
        *workers, late = everyone
        _subscribe(trainer, workers)
        counts = [lab.sent(0)]
        for version in range(_STEPS + 1):
            _step(trainer, workers, version)
            counts.append(lab.sent(0))
        late.ask("subscribe")
        late.ask("next")
        _require_same(trainer, [late])
        return counts[1] - counts[0], (counts[-1] - counts[1]) / _STEPS, lab.sent(0) - counts[-1]


def live_fan_out() -> Figures:
    size = download(BF16).stat().st_size
    first_of_one, step_of_one, _ = _sent_by_trainer(1)
    for subscribers in (3, 12):
        first, step, late = _sent_by_trainer(subscribers)
        what, unit = f"the trainer sends to {subscribers} subscribers", "of what it sends to one"
        yield Figure(f"{what}: the first version", first / first_of_one, 1.05, unit)
        yield Figure(f"{what}: a step", step / step_of_one, 1.05, unit)
        yield Figure(f"{what}: for one more that is late", late / size, 0.05, COPIES)


LIVE_CASES: dict[str, Callable[[], Figures]] = {
    case.__name__: case for case in (live_step, live_faults, live_fan_out)
}
