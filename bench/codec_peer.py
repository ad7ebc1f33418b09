"""The parts of codec_cases.py that need PyTorch.

codec_peer.py time FILE DTYPE             prints ZipNN's and zstd's figures on one core, as JSON
codec_peer.py derive MODEL FP32_FILE OUT  writes other kinds of weights, made from real ones
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

_RUNS = 5
_PIECE = 512 << 10


def _best_speeds(
    pieces: list[bytes], compress: Callable[[bytearray], Any], decompress: Callable[[Any], Any]
) -> tuple[float, float, float]:
    """The size, and the best speed each way. ZipNN changes its input, so each run gets a copy."""
    coded = [bytes(compress(bytearray(piece))) for piece in pieces]
    if any(decompress(each) != piece for each, piece in zip(coded, pieces, strict=True)):
        raise RuntimeError("the bytes have not come back")

    def seconds(function: Callable[[Any], Any], inputs: list[Any]) -> float:
        began = time.perf_counter()
        for each in inputs:
            function(each)
        return time.perf_counter() - began

    size = sum(map(len, pieces))
    there = min(seconds(compress, list(map(bytearray, pieces))) for _ in range(_RUNS))
    back = min(seconds(decompress, coded) for _ in range(_RUNS))
    return sum(map(len, coded)) / size, size / there, size / back


def _figures(
    plain: bytes, compress: Callable[[bytearray], Any], decompress: Callable[[Any], Any]
) -> dict[str, float]:
    """In pieces or whole, whichever is faster, and also whole."""
    pieces = [plain[at : at + _PIECE] for at in range(0, len(plain), _PIECE)]
    _, *in_pieces = _best_speeds(pieces, compress, decompress)
    size, *whole = _best_speeds([plain], compress, decompress)
    figures = {"size": size}
    for way, *speeds in zip(("compress", "decompress"), in_pieces, whole, strict=True):
        figures |= {way: max(speeds), f"{way} whole": speeds[1]}
    return figures


def time_rivals(file: Path, dtype: str) -> None:
    import zipnn
    import zstandard

    # ZipNN has to be told the type, and be given the tensors without the header.
    content = file.read_bytes()
    plain = content[8 + int.from_bytes(content[:8], "little") :]
    coder = zipnn.ZipNN(bytearray_dtype=dtype, threads=1)
    zstd = zstandard.ZstdCompressor(level=1).compress, zstandard.ZstdDecompressor().decompress
    rivals = {"ZipNN": (coder.compress, coder.decompress), "zstd -1": zstd}
    print(json.dumps({name: _figures(plain, *ways) for name, ways in rivals.items()}))


def _adam_state(folder: Path) -> dict[str, Any]:
    """After a few steps on this project's manual."""
    from tokenizers import Tokenizer
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder).float()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    text = (Path(__file__).parent.parent / "docs/design.md").read_text()
    tokens = torch.tensor(Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids)
    for batch in tokens.split(128)[:5]:
        model(batch[None], labels=batch[None]).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return dict(optimizer.state_dict())


def _scaled(matrix: torch.Tensor, largest: int) -> torch.Tensor:
    return matrix.float() * largest / matrix.float().abs().amax(1, keepdim=True)


def _int4(matrix: torch.Tensor) -> torch.Tensor:
    values = (_scaled(matrix.reshape(-1, 64), 7).round() + 8).to(torch.uint8)
    return values[:, ::2] | values[:, 1::2] << 4


def derive(model: Path, fp32_file: Path, out: Path) -> None:
    out.mkdir(exist_ok=True)
    bf16, fp32 = load_file(model / "model.safetensors"), load_file(fp32_file)
    kinds: dict[str, tuple[dict[str, torch.Tensor], Callable[[torch.Tensor], torch.Tensor]]] = {
        "FP16": (fp32, torch.Tensor.half),
        "FP32 that holds BF16 values": (bf16, torch.Tensor.float),
        "FP8 E4M3": (bf16, lambda matrix: _scaled(matrix, 448).to(torch.float8_e4m3fn)),
        "FP8 E5M2": (bf16, lambda matrix: matrix.to(torch.float8_e5m2)),
        "INT8": (bf16, lambda matrix: _scaled(matrix, 127).round().to(torch.int8)),
        "INT4": (bf16, _int4),
    }
    for kind, (tensors, convert) in kinds.items():
        save_file({k: convert(v) for k, v in tensors.items() if v.dim() == 2}, out / kind)
    torch.save(_adam_state(model), out / "AdamW state in FP32")


if __name__ == "__main__":
    if sys.argv[1] == "time":
        time_rivals(Path(sys.argv[2]), sys.argv[3])
    else:
        derive(*map(Path, sys.argv[2:]))
