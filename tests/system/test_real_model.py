"""A real model from the real Hub, against what the Hub's own client gives."""

import shutil
import subprocess
from pathlib import Path

import pytest
from cluster import ROUTE, on
from clusters import python_with
from harness import BUILD, all_end, contents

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

SMALL_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

DOWNLOAD_SMALL = f"""
import sys
from huggingface_hub import snapshot_download
patterns = ["*.json", "*.txt", "*.safetensors"]
print(snapshot_download("{SMALL_MODEL}", cache_dir=sys.argv[1], allow_patterns=patterns))
"""
SMALL_FILES = ["--include", "*.json", "--include", "*.txt", "--include", "*.safetensors"]

LOAD_OFFLINE = f"""
from huggingface_hub import hf_hub_download, snapshot_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer
tokens = Tokenizer.from_file(hf_hub_download("{SMALL_MODEL}", "tokenizer.json")).encode("hello").ids
weights = load_file(snapshot_download("{SMALL_MODEL}") + "/model.safetensors")
print(tokens[:3], weights["embeddings.word_embeddings.weight"].shape)
"""


def output_of(command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@pytest.fixture(scope="module")
def python():
    packages = ["huggingface_hub>=0.34,<2", "numpy<3", "safetensors<1", "tokenizers>=0.21,<0.23"]
    return python_with("model-tools", packages)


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


@pytest.fixture(scope="module")
def small_snapshot(python):
    return Path(output_of([python, "-c", DOWNLOAD_SMALL, BUILD / "model-cache"]))


@pytest.mark.alone
def test_a_pull_gives_what_snapshot_download_gives(wc, tmp, small_snapshot):
    places = [tmp / f"n{rank}" for rank in range(3)]
    root = all_end(wc.pull([f"hf://{SMALL_MODEL}"], places, *SMALL_FILES, env=ROUTE))
    assert root.report["revision"] == small_snapshot.name
    assert sum(root.column("bytes_fetched")) < 1.05 * root.report["bytes"]
    expected = contents(small_snapshot)
    assert "1_Pooling/config.json" in expected
    assert all(contents(place) == expected for place in places)


def test_a_filled_cache_loads_on_a_host_with_no_network(wc, make_lab, python, small_snapshot):
    lab = make_lab(1)
    home = {"HF_HOME": str(lab.disk(0) / "huggingface")}
    wc.run("pull", f"hf://{SMALL_MODEL}", "--hf-cache", *SMALL_FILES, env=ROUTE | home)

    theirs = small_snapshot.parent.parent
    ours = lab.disk(0) / "huggingface/hub" / theirs.name
    for part in ("blobs", "refs", "snapshots"):
        output_of(["diff", "--recursive", "--no-dereference", theirs / part, ours / part])
    offline = ["env", "HF_HUB_OFFLINE=1", "HF_HOME=/mnt/huggingface", python, "-c", LOAD_OFFLINE]
    assert output_of(lab.on(0, offline)) == "[101, 7592, 102] (30522, 384)"


def test_what_the_hubs_own_client_cached_is_not_fetched_again(wc, tmp, small_snapshot):
    cache = tmp / "cache"
    shutil.copytree(small_snapshot.parent.parent, cache / small_snapshot.parent.parent.name, True)
    flags = [f"--hf-cache={cache}", *SMALL_FILES, "--json"]
    assert wc.run("pull", f"hf://{SMALL_MODEL}", *flags, env=ROUTE).column("bytes_fetched")[0] < 100
