"""NCCL, against the double in tests/gpu/double."""

import subprocess
import sys

import pytest
from gpu.checks import Rig, all_checks
from gpu.checks.nccl import SMALL_ROUNDS
from harness import (
    KIB,
    NCCL,
    all_end,
    contents,
    copies,
    faults,
    wait_until,
)

# Speed means nothing here, and test_gpu_kit.py sees that it is measured.
CHECKS = {name: check for name, check in all_checks().items() if name.startswith("nccl.")}


@pytest.mark.parametrize("name", CHECKS)
def test_a_check_of_the_gpu_kit(wc, tmp, double, name):
    CHECKS[name](Rig(wc, tmp, double.patience))


def test_rounds_overlap_have_their_true_lengths_and_stay_within_their_memory(
    wc, tmp, model, double
):
    root, _ = members = wc.broadcast(model, copies(tmp, 1), *NCCL, *SMALL_ROUNDS, "--buffers", 3)
    all_end(members)
    lengths = [int(words[1]) for words in double.said(root, "broadcast")]
    assert root.report["bytes"] < sum(lengths) < root.report["bytes"] * 1.01
    for member in members:
        assert max(int(words[0]) for words in double.said(member, "allocated")) < 3 * 129 * KIB
        assert int(double.said(member, "overlap")[-1][0]) > 1


def test_writers_take_a_gpu_each_and_those_who_share_their_folder_none(wc, tmp, small, double):
    wc.environment["GPU_DOUBLE_GPUS"] = "4"
    paths = [[small], *[[small, tmp / "n1/dst"]] * 2, [small, tmp / "n2/dst", "--gpu", 3]]
    members = wc.group("broadcast", paths, *NCCL)
    all_end(members)
    gpus = [[words[-1] for words in double.said(member, "join")] for member in members]
    assert gpus == [["0"], ["1"], [], ["3"]]
    assert double.said(members[0], "loaded") == [[]]


@pytest.mark.parametrize(
    ("fault", "phrase"),
    [
        ({"FAIL": "-1"}, "NCCL failed"),
        ({"FAIL": "3"}, "NCCL failed"),
        ({"HANG": "3"}, "NCCL made no progress for 3 s"),
        ({"HANG": "3", "WEDGE": "1"}, "NCCL made no progress for 3 s"),
        ({"MEMORY": "200000"}, "lower --chunk-size or --buffers"),
    ],
)
def test_after_an_error_all_abort_and_the_engine_finishes(wc, tmp, model, double, fault, phrase):
    envs = {1: {f"GPU_DOUBLE_{name}": value for name, value in fault.items()}}
    flags = [*NCCL, *SMALL_ROUNDS, "--peer-timeout", 3]
    members = wc.broadcast(model, copies(tmp, 2), *flags, envs=envs)
    root = all_end(members)
    assert phrase in root.err
    assert root.column("carried")[2]["tcp"] > 0
    assert contents(tmp / "n1/dst") == contents(tmp / "n2/dst") == contents(model)
    for member in members:
        assert len(double.said(member, "abort")) == len(double.said(member, "join"))


def test_a_damaged_chunk_is_fetched_again(wc, tmp, model, double):
    envs = {2: {"GPU_DOUBLE_DAMAGE": "2"}}
    root = all_end(wc.broadcast(model, copies(tmp, 2), *NCCL, *SMALL_ROUNDS, envs=envs))
    assert 0 < root.column("carried")[2]["tcp"] <= 128 * KIB
    assert contents(tmp / "n2/dst") == contents(model)


def test_a_bad_disk_fails_its_member_alone(wc, tmp, model, double):
    members = wc.broadcast(model, copies(tmp, 2), *NCCL, *SMALL_ROUNDS, envs={1: faults(write=3)})
    members.pop(1).ends(1, "Input/output error")
    all_end(members, 3)
    assert contents(tmp / "n2/dst") == contents(model)


@pytest.mark.parametrize(
    ("env", "flags", "phrases"),
    [
        ({"WEIGHTCAST_NCCL": "/nowhere"}, [], ["cannot load NCCL", "install NCCL"]),
        ({"WEIGHTCAST_CUDA": "/nowhere"}, [], ["cannot load NVIDIA's driver"]),
        ({"GPU_DOUBLE_VERSION": "21805"}, [], ["too old", "2.19 or later"]),
        ({"GPU_DOUBLE_GPUS": "0"}, [], ["there is no GPU", "CUDA_VISIBLE_DEVICES"]),
        ({}, ["--gpu", 1], ["there is no GPU 1", "below 1"]),
    ],
)
def test_a_member_whose_nccl_cannot_start_fails_alone(wc, tmp, small, double, env, flags, phrases):
    paths = [[small], [small, tmp / "n1", *flags], [small, tmp / "n2"]]
    root, bad, good = wc.group("broadcast", paths, *NCCL, envs={1: env})
    bad.ends(1, *phrases)
    all_end([root, good], 3)
    assert root.column("transport")[2] == "nccl"


def test_all_members_have_to_name_it(wc, tmp, small, double):
    members = wc.group("broadcast", [[small, *NCCL], [small, tmp / "dst"]])
    all_end(members, 1, "disagree", "--transport nccl")


def test_auto_says_that_nccl_could_have_been_used_and_does_not_load_it(wc, tmp, small, double):
    (tmp / "libnccl.so.2").symlink_to(double.environment["WEIGHTCAST_NCCL"])
    searching = {1: {"WEIGHTCAST_NCCL": None, "LD_LIBRARY_PATH": str(tmp)}}
    members = wc.broadcast(small, copies(tmp, 1), envs=searching)
    all_end(members).ends(0, "--transport nccl may be faster")
    assert [double.said(member, "loaded") for member in members] == [[], []]
    lacking = {1: {"WEIGHTCAST_NCCL": "/nowhere"}}
    assert "nccl" not in all_end(wc.broadcast(small, [tmp / "other"], envs=lacking)).err


MISUSE = """
import ctypes as c, os, threading, time
gpu = c.CDLL(os.environ["WEIGHTCAST_CUDA"])
context, stream, host, device, comm = (c.c_void_p() for _ in range(5))
gpu.cuDevicePrimaryCtxRetain(c.byref(context), 0), gpu.cuCtxSetCurrent(context)
gpu.cuStreamCreate(c.byref(stream), 1)
gpu.cuMemHostAlloc(c.byref(host), 8, 0), gpu.cuMemAlloc_v2(c.byref(device), 8)
class Id(c.Structure): _fields_ = [("name", c.c_char * 128)]
config, state = (c.c_uint * 6)(24, 0, 0xCAFEBEEF, 21400, 0, 0), c.c_int()
def settle():
    while gpu.ncclCommGetAsyncError(comm, c.byref(state)) or state.value == 7: time.sleep(0.001)
def join():
    gpu.cuCtxSetCurrent(context)
    gpu.ncclCommInitRankConfig(c.byref(comm), 2, Id(b"board"), {rank}, config), settle()
def elsewhere(work):
    (thread := threading.Thread(target=work)).start()
    while os.path.exists(f"/proc/self/task/{{thread.native_id}}"): time.sleep(0.001)
{misuse}
while gpu.cuStreamQuery(stream): time.sleep(0.001)
"""
JOIN = "join()\n"
BROADCAST = "gpu.ncclBroadcast(device, device, {count}, 1, 0, comm, stream)"


@pytest.mark.parametrize(
    ("first", "second", "rule"),
    [
        (
            JOIN + BROADCAST.format(count=8) + ", settle()",
            JOIN + BROADCAST.format(count=7) + ", settle()",
            "the ranks made different calls",
        ),
        (
            # The copy waits behind a broadcast that the other rank joins only afterwards.
            JOIN
            + BROADCAST.format(count=8)
            + ", settle(), gpu.cuMemcpyHtoDAsync_v2(device, host, 8, stream), c.memset(host, 1, 8)"
            + ", os.mkdir('reused')",
            JOIN
            + "while not os.path.exists('reused'): time.sleep(0.001)\n"
            + BROADCAST.format(count=8)
            + ", settle()",
            "reused early",
        ),
        (JOIN + f"{BROADCAST.format(count=8)}, {BROADCAST.format(count=8)}", JOIN, "in progress"),
        ("elsewhere(join), gpu.ncclCommAbort(comm)", JOIN, "has exited"),
        (JOIN + "elsewhere(lambda: gpu.ncclCommAbort(comm))", JOIN, "did not make it"),
    ],
)
def test_the_double_catches(wc, double, first, second, rule):
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", MISUSE.format(rank=rank, misuse=misuse)],
            env=wc.environment,
            cwd=double.folder,
        )
        for rank, misuse in enumerate([first, second])
    ]
    wait_until(lambda: any(rule in line for line in double.violations()))
    for process in ranks:
        process.kill()
        process.wait()
    for log in double.folder.glob("*.log"):
        log.unlink()
