"""Real weights from the Hugging Face Hub. They are kept beside the build."""

from __future__ import annotations

import shutil
import subprocess
from pathlib import Path

from measure import PROGRAM

BF16 = "HuggingFaceTB/SmolLM2-135M-Instruct"
FP32 = "openai-community/gpt2"
FOLDER = PROGRAM.parent / "bench-models"


def download(repository: str, name: str = "model.safetensors") -> Path:
    folder = FOLDER / repository
    if not (folder / name).exists():
        pull = ["pull", f"hf://{repository}", str(folder), "--include", name, "--alone", "--quiet"]
        subprocess.run([str(PROGRAM), *pull], check=True)
    return folder / name


def place(file: Path, folder: Path) -> int:
    """Returns its size."""
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(file, folder / "weights.bin")
    return file.stat().st_size
