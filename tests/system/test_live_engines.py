"""The adapters and their examples, against the makers' real classes, as far as a CPU allows."""

import json
import os
import re
import signal
from pathlib import Path

import pytest
import tomllib
from clusters import PACKAGE, conda_programs, python_with, pytorch_program
from harness import BUILD, CHECKOUT, free_port, safetensors, wait_until, write_tree

EXAMPLES = CHECKOUT / "examples/live"
# What vLLM and SGLang import before they need a GPU.
IMPORTED = """transformers<5.26 aiohttp apache-tvm-ffi cachetools cbor2 cloudpickle einops
    fastapi llguidance meteorjson msgspec pillow prometheus-client psutil py-cpuinfo pybase64 pyzmq
    requests setproctitle triton uvicorn gguf jsonschema loguru openai partial-json-parser
    sentencepiece blake3 dill python-multipart soundfile uvloop"""


@pytest.fixture(scope="module")
def engines_python():
    torch = conda_programs("torchvision", ["pytorch>=2.13", "torchvision=*=cpu*"]) / "python"
    return python_with(
        "engine-tools",
        IMPORTED.split(),
        torch,
        ["vllm==0.35.0", "sglang==1.0.1", "compressed-tensors", "xgrammar"],
    )


@pytest.fixture
def serve_as(wc, tmp, engines_python):
    """The package gets the entry points that installing it would give."""
    groups = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["entry-points"]
    points = "".join(
        f"[{group}]\n{name} = {target}\n"
        for group in groups
        for name, target in groups[group].items()
    )
    files = {"entry_points.txt": points.encode(), "METADATA": b"Name: weightcast\nVersion: 0\n"}
    write_tree(tmp / "site/weightcast-0.dist-info", files)
    wc.program = engines_python
    wc.environment["PYTHONPATH"] = f"{PACKAGE}:{tmp}/site"

    def start(engine):
        port = free_port()
        server = wc.start(Path(__file__).with_name("engine_servers.py"), engine, port)
        wait_until(lambda: "Uvicorn running" in server.err or server.process.poll() is not None)
        assert server.process.poll() is None, server.err
        return server, f"http://127.0.0.1:{port}"

    return start


def loaded_by(server):
    return [json.loads(line) for line in re.findall("^loaded (.*)", server.out, re.M)]


def test_verl(wc, tmp):
    packages = ["verl==0.9.1", "fastapi", "uvicorn"]
    wc.program = python_with("verl-tools", packages, pytorch_program("python"))
    env = {"PYTHONPATH": str(PACKAGE), "RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": str(tmp)}
    out = wc.run(EXAMPLES / "with_verl.py", env=env).out
    assert re.findall("^step.*", out, re.M) == [
        "step 0: [0, 1, 2, 3]",
        "step 0: [0, 1, 2, 3] [0, 1, 2, 3]",
        "step 1: [1, 2, 3, 4] [1, 2, 3, 4]",
    ]


def test_vllm(wc, tmp, serve_as):
    make = f"""
import transformers
sizes = dict(vocab_size=16, hidden_size=8, intermediate_size=8, num_attention_heads=1)
model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes))
model.lm_head.weight.data.fill_(0.5)
model.save_pretrained("{tmp}/model")
"""
    wc.run("-c", make)
    server, url = serve_as("vllm")
    wc.run(EXAMPLES / "with_vllm.py", tmp / "model", "127.0.0.1", url)
    assert loaded_by(server) == [[version, {"lm_head.weight": 64}] for version in "123"]


def test_sglang(wc, tmp, serve_as, engines_python):
    server, url = serve_as("sglang")
    wc.program = BUILD / "weightcast"
    publisher = wc.start("publish", tmp / "latest", "--port", wc.port)
    wc.program = EXAMPLES / "with_sglang.sh"
    path = f"{BUILD}:{engines_python.parent}:{os.environ['PATH']}"
    subscriber = wc.start(f"127.0.0.1:{wc.port}", tmp / "weights", url, env={"PATH": path})
    for step in (1, 2, 3):
        ones = b"\x80\x3f" * step
        (tmp / "new").symlink_to(
            write_tree(tmp / str(step), {"model.safetensors": safetensors({"w": ones})})
        )
        (tmp / "new").rename(tmp / "latest")
        wait_until(lambda step=step: f"version {step}:" in subscriber.err)
    publisher.signal(signal.SIGTERM)
    subscriber.ends(0, "has answered 400", "the shapes do not fit", "status 1 for version 2")
    assert loaded_by(server) == [["1", {"w": 1}], ["3", {"w": 3}]]
