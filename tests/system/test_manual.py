"""The tutorial, with the real Hub, and the recipes, on a lab's hosts with a stand-in for it."""

import os
import sys
import tarfile

import pytest
from cluster import ROUTE, on, serve_hub
from clusters import PACKAGE, start_slurm
from harness import BUILD, CHECKOUT, MIB, noise, safetensors, stepped, weights, write_tree
from lab import Lab
from manual import run_page

HOSTS = ["gpu01", "gpu02", "gpu03", "gpu04"]


@pytest.fixture
def environment(tmp):
    (tmp / "bin").mkdir()
    (tmp / "bin/python").symlink_to(sys.executable)
    path = f"{tmp}/bin:{BUILD}:{os.environ['PATH']}"
    return {"PATH": path, "HOME": str(tmp / "home"), "PYTHONPATH": str(PACKAGE)}


def test_the_tutorial(tmp, environment):
    places = {"/tmp/tutorial": tmp / "work"}
    run_page("tutorial.md", tmp / "work", ROUTE | environment, lambda _: list, places)


@pytest.fixture
def lab():
    with Lab(len(HOSTS), 400, HOSTS) as lab:
        yield lab


@pytest.fixture
def run_recipe(tmp, lab, environment):
    # Its options come before the host.
    ssh = f'#!/bin/bash\nexec {lab.remote_shell()} "${{@: -2}}"\n'
    (write_tree(tmp / "bin", {"ssh": ssh.encode()}) / "ssh").chmod(0o755)

    def run(name, **variables):
        places = {"/nvme": "/mnt", "/shared": lab.root / "shared"}
        page, wrap_for = f"recipes/{name}.md", lambda host: on(lab, HOSTS.index(host))
        run_page(page, tmp / "work", environment | variables, wrap_for, places)

    return run


def test_inference_fleet(lab, serve, run_recipe):
    hub = serve_hub(lab, serve, {"config.json": b"{}", "weights.bin": weights(32 * MIB)})
    run_recipe("inference-fleet", HF_ENDPOINT=hub.url)


def test_rl_workers(run_recipe):
    run_recipe("rl-workers")


def test_checkpoints(lab, run_recipe):
    for host in range(lab.size):
        shard = weights(8 * MIB, host)
        for step in (100, 200, 300):
            shard = stepped(shard, seed=step)
            files = {f"shard-{host}.safetensors": safetensors({f"part.{host}": shard})}
            write_tree(lab.disk(host) / f"ckpt/step-{step}", files)
    run_recipe("checkpoints")


def test_slurm_data_set(lab, run_recipe):
    corpus = write_tree(lab.root / "shared/corpus", {"text.parquet": noise(24 * MIB)})
    with tarfile.open(corpus / "images.tar", "w") as archive:
        archive.add(write_tree(lab.root / "images", {"1.jpg": noise(8 * MIB, 1)}), "images")
    run_recipe("slurm-data-set", **start_slurm(lab))


@pytest.mark.alone
def test_slow_node(lab, run_recipe):
    for host in range(lab.size):
        lab.set_rate(host, 100)
    lab.set_rate(2, 30, "down")
    write_tree(lab.disk(0) / "model", {"weights": noise(32 * MIB)})
    run_recipe("slow-node")


def test_every_recipe_is_run():
    for page in CHECKOUT.glob("docs/recipes/*.md"):
        assert f"test_{page.stem.replace('-', '_')}" in globals()
