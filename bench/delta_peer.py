"""The parts of delta_cases.py that need PyTorch.

delta_peer.py steps MODEL OUT     writes later versions of a BF16 model, each in a folder
delta_peer.py rivals BASE FILE    prints what other deltas cost, as JSON
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

Tensors = dict[str, torch.Tensor]


def _save(masters: Tensors, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    served = {name: master.detach().bfloat16() for name, master in masters.items()}
    save_file(served, folder / "model.safetensors", metadata={"version": folder.name})


def _master_of(weights: torch.Tensor) -> torch.Tensor:
    """An FP32 number anywhere among those that round to each weight."""
    hidden = torch.randint(-(1 << 15) + 1, 1 << 15, weights.shape, dtype=torch.int32)
    bits = weights.float().view(torch.int32)
    return (bits + hidden * (weights != 0)).view(torch.float32)


def _train(model_folder: Path, masters: Tensors, out: Path) -> None:
    """AdamW at 1e-6 on this project's manual."""
    from tokenizers import Tokenizer
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(model_folder).float()
    model.load_state_dict(masters, strict=False)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6)
    text = (Path(__file__).parent.parent / "docs/design.md").read_text()
    tokenizer = Tokenizer.from_file(str(model_folder / "tokenizer.json"))
    for step, batch in enumerate(torch.tensor(tokenizer.encode(text).ids).split(64)[:20], 1):
        model(batch[None], labels=batch[None]).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step in (1, 10, 20):
            _save({name: model.state_dict()[name] for name in masters}, out / f"AdamW {step}")


def steps(model_folder: Path, out: Path) -> None:
    torch.manual_seed(0)
    weights = load_file(model_folder / "model.safetensors")
    masters = {name: _master_of(tensor) for name, tensor in weights.items()}
    for noise in (1.9e-6, 1.2e-5):
        moved = {name: each + noise * torch.randn_like(each) for name, each in masters.items()}
        _save(moved, out / f"noise of {noise:g}")
    _train(model_folder, masters, out)


def rivals(base_file: Path, file: Path) -> None:
    import zstandard

    def words(path: Path) -> np.ndarray:
        tensors = load_file(path)
        return (
            torch.cat([tensors[name].flatten() for name in sorted(tensors)])
            .view(torch.int16)
            .numpy()
        )

    def xor_and_zstd() -> int:
        return len(zstandard.ZstdCompressor(level=1).compress((old ^ new).data))

    def indices_and_values() -> int:
        indices = np.flatnonzero(old != new).astype(np.int32)
        return int(indices.nbytes + new[indices].nbytes)

    def timed(make: Callable[[], int]) -> dict[str, float]:
        began = time.perf_counter()
        return {"bytes": make(), "make": new.nbytes / (time.perf_counter() - began)}

    old, new = words(base_file), words(file)
    ways = {"XOR with zstd": timed(xor_and_zstd), "indices with values": timed(indices_and_values)}
    print(
        json.dumps(
            {"changed": int(np.count_nonzero(old != new)), "weights": len(new), "ways": ways}
        )
    )


if __name__ == "__main__":
    {"steps": steps, "rivals": rivals}[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))
