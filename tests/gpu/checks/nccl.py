"""Transfers through NCCL that need no fault injected into it."""

import signal

from harness import (
    KIB,
    MIB,
    NCCL,
    SLOWLY,
    all_end,
    contents,
    copies,
    noise,
    staged_bytes,
    wait_until,
    write_tree,
)

SMALL_ROUNDS = ["--chunk-size", "128K"]
MODEL = {"config.json": b"{}", "weights/a.bin": noise(3 * MIB + 1), "weights/b.bin": noise(MIB, 1)}


def check_a_broadcast(rig):
    files = MODEL | {f"many/{n}": noise(n, n) for n in range(300)}
    model, destinations = write_tree(rig.tmp / "model", files), copies(rig.tmp, rig.ranks - 1)
    root = all_end(rig.wc.broadcast(model, destinations, *NCCL, *SMALL_ROUNDS))
    assert all(contents(copy) == files for copy in destinations)
    assert root.column("fallback") == [None] * rig.ranks
    carried = {"tcp": 0, "rdma": 0, "nccl": root.report["bytes"]}
    assert root.column("carried") == [carried] * rig.ranks
    assert "over NCCL;" in root.err


def check_an_all_gather_with_a_member_that_has_nothing(rig):
    shards = [{"a": noise(MIB), "same": b"x"}, {}, {"c": noise(MIB // 3, 1), "same": b"x"}]
    nodes = [write_tree(rig.tmp / f"n{rank}", own) for rank, own in enumerate(shards)]
    root = all_end(rig.wc.group("all-gather", [[node] for node in nodes], *NCCL, *SMALL_ROUNDS))
    assert all(contents(node) == shards[0] | shards[2] for node in nodes)
    assert root.column("transport") == ["nccl"] * 3


def check_only_missing_chunks_travel(rig):
    model = write_tree(rig.tmp / "model", MODEL)
    first, second = destinations = [write_tree(copy, MODEL) for copy in copies(rig.tmp, 2)]
    (first / "config.json").write_bytes(b"[]")
    (second / "weights/b.bin").unlink()
    root = all_end(rig.wc.broadcast(model, destinations, *NCCL))
    assert [carried["nccl"] for carried in root.column("carried")] == [MIB + 2, 2, MIB]
    assert contents(first) == contents(second) == MODEL
    again = all_end(rig.wc.broadcast(model, destinations, *NCCL))
    assert again.column("bytes_received") == [0, 0, 0]


def check_holes_do_not_travel(rig):
    source = write_tree(rig.tmp / "source", {"weights": noise(MIB // 2)})
    with (source / "sparse").open("wb") as file:
        file.seek(64 * MIB)
        file.write(b"end")
    root = all_end(rig.wc.broadcast(source, copies(rig.tmp, 1), *NCCL))
    assert root.column("transport") == ["mixed", "mixed"]
    assert root.column("bytes_received")[1] < MIB
    assert contents(rig.tmp / "n1/dst") == contents(source)


def lose_a_rank(rig, fate):
    files = {"weights": noise(MIB // 2), "more": noise(MIB // 2, 1)}
    flags = [*NCCL, *SLOWLY, "--peer-timeout", rig.patience]
    members = rig.wc.broadcast(write_tree(rig.tmp / "source", files), copies(rig.tmp, 3), *flags)
    wait_until(lambda: staged_bytes(rig.tmp / "n3"))
    members.pop(2).signal(fate)
    root = all_end(members, 3, "rank 2")
    assert root.column("transport")[3] == "mixed"
    assert root.column("fallback")[3]
    assert contents(rig.tmp / "n1/dst") == contents(rig.tmp / "n3/dst") == files


def check_the_others_finish_without_a_killed_rank(rig):
    lose_a_rank(rig, signal.SIGKILL)


def check_the_others_finish_without_a_frozen_rank(rig):
    lose_a_rank(rig, signal.SIGSTOP)


def check_ctrl_c_stops_the_pass_and_the_next_run_keeps_what_came(rig):
    model = write_tree(rig.tmp / "model", MODEL)
    members = rig.wc.broadcast(model, copies(rig.tmp, 1), *NCCL, *SLOWLY)
    wait_until(lambda: staged_bytes(rig.tmp) > 64 * KIB)
    members[1].signal(signal.SIGINT)
    all_end(members, 1, "interrupted on rank 1")
    root = all_end(rig.wc.broadcast(model, copies(rig.tmp, 1), *NCCL))
    assert root.column("bytes_reused")[1] > 0
    assert contents(rig.tmp / "n1/dst") == MODEL


def check_a_communicator_serves_one_transfer_after_another(rig):
    disks = [[write_tree(rig.tmp / f"n{rank}", {})] for rank in range(2)]
    root = all_end(rig.wc.group("bench", disks, "-b", "1M", "-e", "4M", "-n", 2, "-w", 0, *NCCL))
    assert {sample["transport"] for sample in root.report["samples"]} == {"nccl"}
    assert "slower transport" not in root.err
