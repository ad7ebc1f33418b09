"""A real Hugging Face snapshot, from one host to eight."""

import subprocess
import sys

import pytest
from cluster import on
from harness import BUILD

DOWNLOAD = """
import sys
from huggingface_hub import snapshot_download
patterns = ["*.json", "*.txt", "model.safetensors"]
print(snapshot_download("openai-community/gpt2", cache_dir=sys.argv[1], allow_patterns=patterns))
"""

LOAD = """
from safetensors.numpy import load_file
from tokenizers import Tokenizer
tokens = Tokenizer.from_file("/mnt/gpt2/tokenizer.json").encode("Hello world").ids
print(tokens, load_file("/mnt/gpt2/model.safetensors")["wte.weight"][tokens].shape)
"""


def output_of(command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@pytest.fixture(scope="module")
def python():
    """A Python that has the Hub's client and the loaders. It is kept between runs."""
    folder = BUILD / "model-tools"
    if not (folder / "ready").exists():
        output_of([sys.executable, "-m", "venv", folder])
        packages = [
            "huggingface_hub>=0.34,<2",
            "numpy<3",
            "safetensors<1",
            "tokenizers>=0.21,<0.23",
        ]
        output_of([folder / "bin/pip", "install", "--quiet", *packages])
        (folder / "ready").touch()
    return folder / "bin/python"


def test_gpt2_reaches_eight_hosts_and_loads_there(wc, make_lab, python):
    snapshot = output_of([python, "-c", DOWNLOAD, BUILD / "model-cache"])
    lab = make_lab(9)

    flags = ["--hosts", "n[1-8]", "--rsh", lab.remote_shell(), "--json"]
    root = wc.run("broadcast", snapshot, "/mnt/gpt2", *flags, wrap=on(lab, 0))

    assert root.report["bytes"] > 500_000_000
    for host in range(1, 9):
        assert not any(path.is_symlink() for path in lab.disk(host).rglob("*"))
        output_of(["diff", "--recursive", snapshot, lab.disk(host) / "gpt2"])
    assert output_of(lab.on(8, [python, "-c", LOAD])) == "[15496, 995] (2, 768)"
