"""Deltas between the files that PyTorch itself writes."""

import subprocess

import pytest
from clusters import pytorch_program
from harness import all_end, contents

SAVE = """
import pathlib, sys, torch, torch.distributed.checkpoint as dcp
torch.manual_seed(0)
masters = {f"layer.{n}": torch.randn(1001, 513) * 0.02 for n in range(6)}
for step in (1, 2):
    state = {name: master.bfloat16() for name, master in masters.items()}
    folder = pathlib.Path(sys.argv[1], str(step))
    dcp.save(state, checkpoint_id=folder / "dcp", no_dist=True)
    (folder / "save").mkdir()
    torch.save({"losses": [0.5] * 100 * step, "model": state}, folder / "save/model.pt")
    masters = {name: master + 3e-7 * torch.randn_like(master) for name, master in masters.items()}
"""


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("steps")
    subprocess.run([pytorch_program("python"), "-c", SAVE, folder], check=True)
    return folder


@pytest.mark.parametrize("kind", ["save", "dcp"])
def test_a_step_costs_about_a_hundredth(wc, tmp, steps, kind):
    new, old = steps / "2" / kind, steps / "1" / kind
    root = all_end(wc.broadcast(new, [tmp / "copy"], "--reuse", old))
    assert contents(tmp / "copy") == contents(new)
    assert 0 < root.column("wire_bytes_received")[1] < 0.02 * root.report["bytes"]
