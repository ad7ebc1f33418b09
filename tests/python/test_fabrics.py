"""RDMA and NCCL on a group that lives on."""

import json
import subprocess
import sys

import pytest
from harness import BUILD, PATIENCE, RDMA_ENVIRONMENT, contents, write_tree

SCRIPT = """
import json, sys, weightcast
source, folder, *transports = sys.argv[1:]
with weightcast.Group(local=3) as group:
    for number, transport in enumerate(transports):
        report = group.broadcast(source, f"{folder}/{number}", transport=transport)
        print(json.dumps([node.transport for node in report.nodes]))
"""


def test_transports_alternate_and_one_communicator_serves_them_all(wc, tmp, model, double):
    transports = ["nccl", "rdma", "nccl", "tcp"]
    lines = subprocess.check_output(
        [sys.executable, "-c", SCRIPT, model, tmp, *transports],
        env=wc.environment | RDMA_ENVIRONMENT | {"PYTHONPATH": str(BUILD / "python")},
        timeout=PATIENCE,
    )
    assert [json.loads(line) for line in lines.splitlines()] == [[name] * 3 for name in transports]
    assert contents(tmp / "2/2") == contents(model)
    logs = [log.read_text() for log in double.folder.glob("*.log")]
    assert [(log.count("join"), log.count("abort")) for log in logs] == [(1, 1)] * 3


# Like the real one, it fails once an older NCCL has been loaded, and looks further by itself for
# libraries that the loader does not find.
TORCH = """
import ctypes
try:
    ctypes.CDLL(__path__[0] + "/lib/libtorch_cuda.so")
except OSError:
    ctypes.CDLL("{0}/libonly_in_wheels.so"), ctypes.CDLL("{0}/libnccl.so.2")
    ctypes.CDLL(__path__[0] + "/lib/libtorch_cuda.so")
"""
BESIDE_TORCH = """
import ctypes, sys, weightcast
source, folder, transport, first = sys.argv[1:]
exec(first)
with weightcast.Group(local=2) as group:
    print(*(node.transport for node in group.broadcast(source, folder, transport=transport).nodes))
import torch
"""


def build_library(path, source, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = [
        "cc",
        "-shared",
        "-fPIC",
        "-xc",
        "-",
        "-xnone",
        "-o",
        path,
        f"-Wl,-soname,{path.name}",
    ]
    subprocess.run([*command, "-Wl,--no-as-needed", *flags], input=source, text=True, check=True)


@pytest.mark.parametrize(
    ("transport", "torchs", "linked", "first"),
    [
        ("auto", "site/nvidia/nccl/lib", True, ""),
        ("nccl", "site/nvidia/nccl/lib", True, ""),
        ("nccl", "conda/lib", True, ""),
        ("nccl", "other-site/nvidia/nccl/lib", False, ""),
        ("nccl", "elsewhere", False, "ctypes.CDLL('elsewhere/libnccl.so.2')"),
    ],
)
def test_all_members_take_torchs_nccl_and_torch_can_still_be_imported(
    wc, tmp, small, double, transport, torchs, linked, first
):
    the_double = wc.environment.pop("WEIGHTCAST_NCCL")
    newer = tmp / torchs / "libnccl.so.2"
    build_library(newer, "int ncclNewer;", the_double)
    # A member that took this one would fail, since it has none of NCCL's functions.
    build_library(tmp / "system/libnccl.so.2", "int ncclOlder;")
    write_tree(tmp / "site/torch", {"__init__.py": TORCH.format(newer.parent).encode()})
    build_library(newer.with_name("libonly_in_wheels.so"), "int other;")
    build_library(
        tmp / "site/torch/lib/libtorch_cuda.so",
        "extern int ncclNewer; int *needed = &ncclNewer;",
        newer,
        newer.with_name("libonly_in_wheels.so"),
        *[f"-Wl,--disable-new-dtags,-rpath,{newer.parent}"] * linked,
    )
    variables = {
        "PYTHONPATH": f"{BUILD}/python:{tmp}/site:{tmp}/other-site",
        "LD_LIBRARY_PATH": str(tmp / "system"),
    }
    carried = subprocess.check_output(
        [sys.executable, "-c", BESIDE_TORCH, small, tmp / "dst", transport, first],
        env=wc.environment | variables,
        cwd=tmp,
        timeout=PATIENCE,
        text=True,
    )
    assert carried.split() == ["tcp" if transport == "auto" else "nccl"] * 2
