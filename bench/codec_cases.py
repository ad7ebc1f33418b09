"""Compression, on real weights."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from cases import COPIES, Figure, Figures, checked_broadcast
from clusters import python_with, pytorch_program
from lab import Lab
from measure import GIB, MIB, YARDSTICKS, plain_copy, remove
from models import BF16, FOLDER, FP32, download, place

# Without these, the rivals would pay for fresh pages in every run, which our loop does not.
_KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(16 * GIB)}


def peer_python() -> Path:
    packages = ["zipnn", "zstandard", "transformers"]
    return python_with("codec-tools", packages, pytorch_program("python"))


def run_peer(script: str, *arguments: str | Path) -> bytes:
    return subprocess.check_output(
        [peer_python(), Path(__file__).with_name(script), *arguments], env=os.environ | _KEEP_MEMORY
    )


def _ours(file: Path) -> dict[str, float | str]:
    return dict(json.loads(subprocess.check_output([YARDSTICKS, "codec", file])))


def weights() -> Figures:
    for kind, repository, hosts, mbit, target in (
        ("BF16", BF16, 8, 200, 0.70),
        ("FP32", FP32, 4, 400, 0.87),
    ):
        with Lab(hosts, mbit=mbit) as lab:
            size = place(download(repository), lab.disk(0) / "model")
            yardstick = plain_copy(lab, size)
            outcome = checked_broadcast(lab, size)
        what = f"{kind} to {hosts} hosts at {mbit} Mbit/s"
        yield Figure(what, outcome.seconds / yardstick, target, COPIES)
        yield Figure(f"memory of a process, {kind}", outcome.peak_memory / MIB, 256, "MiB")


def _text() -> bytes:
    return b"".join(path.read_bytes() for path in sorted(Path("/usr/include").glob("*/*.h")))


def auto() -> Figures:
    """Where the CPU is the limit. The order alternates, since the machine's speed drifts."""
    for kind, sample in (("BF16", download(BF16).read_bytes()), ("text", _text())):
        seconds = {"auto": 0.0, "never": 0.0}
        with Lab(2) as lab:
            (lab.disk(0) / "model").mkdir()
            with (lab.disk(0) / "model/weights.bin").open("wb") as file:
                while (size := file.tell()) < 2 * GIB:
                    file.write(sample)
            for choice in ("auto", "never", "never", "auto"):
                seconds[choice] += checked_broadcast(
                    lab, size, flags=["--compress", choice]
                ).seconds
                remove([lab.disk(1) / "model"])
        what = f"2 hosts, no rate limit, 2 GiB of {kind}"
        yield Figure(what, seconds["auto"] / seconds["never"], 1.10, "of --compress never")


def codec() -> Figures:
    for kind, repository, dtype in (("BF16", BF16, "bfloat16"), ("FP32", FP32, "float32")):
        file = download(repository)
        rivals = json.loads(run_peer("codec_peer.py", "time", file, dtype))
        ours = _ours(file)
        times = 8 if "VBMI2" in str(ours["kernels"]) else 4
        for name, figures in {str(ours["kernels"]): ours, **rivals}.items():
            yield Figure(f"{kind}, {name}: size", float(figures["size"]), None, "of the file")
            for way in ("compress", "decompress", "compress whole", "decompress whole"):
                yield Figure(f"{kind}, {name}: {way}", float(figures[way]) / 1e9, None, "GB/s")
        cached = float(ours["decompress in cache"]) / 1e9
        yield Figure(f"{kind}: decompress from the cache", cached, None, "GB/s")
        yield Figure(f"{kind}: a plain copy", float(ours["copy"]) / 1e9, None, "GB/s")
        for key, target in (("size", 1.02), ("compress", times), ("decompress", times)):
            ratio = float(ours[key]) / rivals["ZipNN"][key]
            yield Figure(f"{kind}: {key}", ratio, target, "times ZipNN's", at_least=key != "size")


def kinds() -> Figures:
    """What other kinds of data offer."""
    folder = FOLDER / "kinds"
    if not folder.exists():
        making = folder.with_suffix(".partial")
        for name in ("config.json", "tokenizer.json"):
            download(BF16, name)
        run_peer("codec_peer.py", "derive", download(BF16).parent, download(FP32), making)
        quantised = download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
        shutil.copyfile(quantised, making / "a quantised ONNX model")
        (making / "C headers").write_bytes(_text())
        making.rename(folder)
    for file in sorted(folder.iterdir()):
        ours = _ours(file)
        yield Figure(f"{file.name}: size", float(ours["size"]), None, "of the file")
        for way in ("compress", "decompress"):
            yield Figure(f"{file.name}: {way}", float(ours[way]) / 1e9, None, "GB/s")


CODEC_CASES: dict[str, Callable[[], Figures]] = {
    case.__name__: case for case in (weights, auto, codec, kinds)
}
