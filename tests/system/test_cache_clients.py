"""Hugging Face's own clients, unchanged, through an agent that asks the real Hub."""

import os
import subprocess

import pytest
from agents import Agent
from clusters import python_with, pytorch_program
from harness import contents, free_port
from test_real_model import ROUTE, SMALL_MODEL

RELEASES = {
    "current": ["huggingface_hub>=2,<3", "transformers>=5,<6"],
    "december-2025": ["huggingface_hub==0.36.0", "transformers==4.57.3"],
}
PATTERNS = ["*.json", "*.txt", "*.safetensors"]

SNAPSHOT = f"""
from huggingface_hub import HfApi, snapshot_download
assert "1_Pooling/config.json" in HfApi().list_repo_files("{SMALL_MODEL}")
print(snapshot_download("{SMALL_MODEL}", allow_patterns={PATTERNS}))
"""

EMBED = f"""
from transformers import AutoModel, AutoTokenizer
words = AutoTokenizer.from_pretrained("{SMALL_MODEL}")("hello", return_tensors="pt")
print(AutoModel.from_pretrained("{SMALL_MODEL}")(**words).last_hidden_state[0, 0, :3].tolist())
"""


@pytest.mark.parametrize("release", RELEASES)
def test_clients_get_what_the_hub_gives_even_once_that_is_down(wc, tmp, release):
    python = python_with(f"hub-{release}", RELEASES[release], pytorch_program("python"))

    def run(home, *command, **variables):
        env = {"PATH": os.environ["PATH"], "HF_HOME": str(tmp / home), **variables}
        return subprocess.check_output(command, env=env, text=True).strip()

    direct = ROUTE | {"HF_HUB_DISABLE_XET": "1"}
    files = contents(run("direct", python, "-c", SNAPSHOT, **direct))
    embedding = run("direct", python, "-c", EMBED, **direct)

    def check(name, agent):
        front = {"HF_ENDPOINT": agent.hub}
        assert run(f"{name}1", python, "-c", EMBED, **front) == embedding
        assert contents(run(f"{name}2", python, "-c", SNAPSHOT, **front)) == files
        download = [python.with_name("hf"), "download", SMALL_MODEL, "model.safetensors"]
        run(f"{name}3", *download, "--local-dir", tmp / name, **front)
        assert (tmp / name / "model.safetensors").read_bytes() == files["model.safetensors"]

    agent = Agent(wc, tmp / "cache").start(env=ROUTE)
    check("up", agent)
    assert agent.fetched("origin") == sum(map(len, set(files.values())))
    agent.kill()
    check("down", agent.start(env={"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}"}))

    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(agent.folder / "hub")}
    assert run("offline", python, "-c", EMBED, **offline) == embedding
