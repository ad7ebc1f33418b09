"""Deltas between versions of a real model."""

from __future__ import annotations

import json
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from cases import COPIES, Figure, Figures, checked_broadcast
from codec_cases import run_peer
from lab import Lab
from measure import GIB, MIB, YARDSTICKS, Outcome, plain_copy, remove
from models import BF16, FOLDER, FP32, download

_FILE = "model.safetensors"
_REUSE = ["--reuse", "/mnt/base"]
_ONE_PERCENT = "noise of 1.9e-06"


def model_steps() -> dict[str, Path]:
    """Later versions of the BF16 model."""
    folder = FOLDER / "steps"
    if not folder.exists():
        for name in ("config.json", "tokenizer.json"):
            download(BF16, name)
        run_peer("delta_peer.py", "steps", download(BF16).parent, folder.with_suffix(".partial"))
        folder.with_suffix(".partial").rename(folder)
    return {step.name: step / _FILE for step in sorted(folder.iterdir())}


def _put(content: bytes, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    (folder / _FILE).write_bytes(content)


def _put_base(lab: Lab, content: bytes) -> None:
    for host in range(lab.size):
        _put(content, lab.disk(host) / "base")


def _send(lab: Lab, content: bytes, flags: list[str]) -> Outcome:
    _put(content, lab.disk(0) / "model")
    outcome = checked_broadcast(lab, len(content), flags=flags)
    remove([lab.disk(host) / "model" for host in range(lab.size)])
    return outcome


def _patch_from(base: Path, file: Path) -> dict[str, float]:
    began = time.monotonic()
    patch = subprocess.check_output(
        ["zstd", "-qc", "--single-thread", f"--patch-from={base}", file]
    )
    return {"bytes": len(patch), "make": file.stat().st_size / (time.monotonic() - began)}


def steps() -> Figures:
    base, versions = download(BF16), model_steps()
    with Lab(4, mbit=100) as lab:
        yardstick = plain_copy(lab, base.stat().st_size)
        _put_base(lab, base.read_bytes())
        outcomes = {name: _send(lab, file.read_bytes(), _REUSE) for name, file in versions.items()}
    for name, outcome in outcomes.items():
        rivals = json.loads(run_peer("delta_peer.py", "rivals", base, versions[name]))
        changed, unit = rivals["changed"], "bytes for a changed weight"
        has_targets = 0.01 <= changed / rivals["weights"] <= 0.05
        yield Figure(f"{name}: changed", 100 * changed / rivals["weights"], None, "%")
        payload = outcome.report["nodes"][1]["wire_bytes_received"]
        yield Figure(f"{name}: deltas", payload / changed, None, unit)
        everything = outcome.sent / (lab.size - 1) / changed
        yield Figure(
            f"{name}: all that the cards count", everything, 1.2 if has_targets else None, unit
        )
        ratio = outcome.seconds / yardstick
        yield Figure(f"{name}: 4 hosts at 100 Mbit/s", ratio, 0.05 if has_targets else None, COPIES)
        for way, cost in (
            rivals["ways"] | {"zstd --patch-from": _patch_from(base, versions[name])}
        ).items():
            yield Figure(f"{name}: {way}", cost["bytes"] / changed, None, unit)
            if name == _ONE_PERCENT:
                yield Figure(f"{name}: {way}, making", cost["make"] / 1e9, None, "GB/s")


def _speeds(what: str, base: Path, file: Path, target: float | None) -> Figures:
    for step, speed in json.loads(
        subprocess.check_output([YARDSTICKS, "delta", base, file])
    ).items():
        least = target if step in ("make", "apply") else None
        yield Figure(f"{what}: {step}", speed / 1e9, least, "GB/s", at_least=True)


def delta_speed() -> Figures:
    return _speeds("1% changed", download(BF16), model_steps()[_ONE_PERCENT], 3)


def fine_tune() -> Figures:
    base, file = download(BF16.removesuffix("-Instruct")), download(BF16)
    size, what = file.stat().st_size, "SmolLM2-135M to Instruct"
    with Lab(4, mbit=400) as lab:
        yardstick = plain_copy(lab, size)
        _put_base(lab, base.read_bytes())
        outcome = _send(lab, file.read_bytes(), _REUSE)
    yield Figure(what, outcome.sent / (lab.size - 1) / size, 0.55, "of the file")
    yield Figure(f"{what}, 4 hosts at 400 Mbit/s", outcome.seconds / yardstick, None, COPIES)
    yield Figure(f"{what}: memory of a process", outcome.peak_memory / MIB, 256, "MiB")
    yield from _speeds(what, base, file, None)


def unrelated_base() -> Figures:
    """The faster of two runs each, since fresh pages make some runs take half as long again."""
    for hosts, mbit, size in ((4, 400, 256 * MIB), (2, None, 2 * GIB)):
        model, other = download(BF16).read_bytes(), download(FP32).read_bytes()
        content = (model * (size // len(model) + 1))[:size]
        seconds: dict[bool, list[float]] = {True: [], False: []}
        with Lab(hosts, mbit=mbit) as lab:
            _put_base(lab, (other * (size // len(other) + 1))[:size])
            for has_base in (True, False, False, True):
                seconds[has_base].append(_send(lab, content, _REUSE if has_base else []).seconds)
        what = (
            f"an unrelated base, {hosts} hosts at {f'{mbit} Mbit/s' if mbit else 'no rate limit'}"
        )
        yield Figure(what, min(seconds[True]) / min(seconds[False]), 1.05, "of the time with none")


DELTA_CASES: dict[str, Callable[[], Figures]] = {
    case.__name__: case for case in (steps, delta_speed, fine_tune, unrelated_base)
}
