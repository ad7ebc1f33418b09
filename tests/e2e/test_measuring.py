"""--bench-mode, --trace, --streams, and what a report says of waiting."""

import json
import signal

import pytest
from harness import (
    MIB,
    SLOWLY,
    all_end,
    contents,
    copies,
    faults,
    noise,
    snapshot,
    staged_bytes,
    staging_areas,
    wait_until,
    write_tree,
)


@pytest.mark.parametrize("mode", ["sender", "receiver", "memory"])
def test_a_bench_mode_moves_every_byte_and_changes_no_file(wc, tmp, model, mode):
    old = write_tree(tmp / "n1/dst", contents(model) | {"config.json": b"old", "extra": b"x"})
    before = snapshot(old, identity=True)
    envs = {rank: faults(trace=tmp / "calls") for rank in (1, 2)}
    if mode != "receiver":
        envs[0] = faults(read_ms=10**6)
    flags = ["--bench-mode", mode, "--delete", "--link", tmp / "latest"]
    root = all_end(wc.broadcast(model, [*copies(tmp, 2), tmp / "n2/dst"], *flags, envs=envs))
    assert root.column("bytes_received") == [0, *[root.report["bytes"]] * 2, 0]
    assert ("write" in (tmp / "calls").read_text()) == (mode == "sender")
    assert snapshot(old, identity=True) == before
    assert not (tmp / "n2/dst").exists()
    assert not (tmp / "latest").is_symlink()
    assert not staging_areas(tmp)
    assert root.report["bench_mode"] == mode
    assert "no file was changed" in root.err


def test_a_bench_mode_leaves_an_interrupted_run_its_bytes(wc, tmp, model):
    members = wc.broadcast(model, copies(tmp, 1), *SLOWLY)
    wait_until(lambda: staged_bytes(tmp))
    members[0].signal(signal.SIGINT)
    all_end(members, 1)
    (area,) = staging_areas(tmp)
    before = snapshot(area, identity=True)
    all_end(wc.broadcast(model, copies(tmp, 1), "--bench-mode", "sender"))
    assert snapshot(area, identity=True) == before


def test_a_bench_mode_removes_what_a_killed_one_has_left(wc, tmp, model):
    members = wc.broadcast(model, copies(tmp, 1), "--bench-mode", "sender", *SLOWLY)
    wait_until(lambda: staged_bytes(tmp))
    for member in reversed(members):
        member.signal(signal.SIGKILL)
        member.wait()
    assert staging_areas(tmp)
    all_end(wc.broadcast(model, copies(tmp, 1), "--bench-mode", "memory"))
    assert not staging_areas(tmp)


def test_an_all_gather_in_place_keeps_to_its_own_files(wc, tmp):
    shards = [{f"shard-{rank}": noise(MIB, rank)} for rank in range(3)]
    nodes = [write_tree(tmp / f"n{rank}", own) for rank, own in enumerate(shards)]
    flags = ["--bench-mode", "receiver"]
    root = all_end(
        wc.group("all-gather", [[node] for node in nodes], *flags, envs={1: faults(damage=2)})
    )
    assert [contents(node) for node in nodes] == shards
    assert root.column("chunks_damaged") == [0, 2, 0]


def test_a_report_says_what_each_member_waited_for(wc, tmp, small):
    root = all_end(wc.broadcast(small, copies(tmp, 2), "-v", envs={1: faults(write_ms=100)}))
    _, slow, behind = root.column("waited")
    assert slow["disk"] > max(slow["parent"], behind["disk"])
    assert behind["parent"] > behind["cpu"] > 0
    assert root.err.count("for data from peers") == 3


def test_a_trace_shows_every_member_even_one_that_dies(wc, tmp, small):
    flags = [*SLOWLY, "--trace", tmp / "trace.json", "--peer-timeout", 2]
    members = wc.broadcast(small, copies(tmp, 2), *flags)
    wait_until(lambda: staged_bytes(tmp / "n2") > MIB // 8)
    members.pop(1).signal(signal.SIGKILL)
    all_end(members, 3)
    events = json.loads((tmp / "trace.json").read_text())["traceEvents"]
    group, _, victim, last = (event["pid"] for event in events if event["name"] == "process_name")

    def slices(pid):
        return " / ".join(e["name"] for e in events if (e["ph"], e["pid"]) == ("X", pid))

    assert "listing / marking / looking / transferring / stopping" in slices(group)
    assert "failed: rank 1 was lost" in slices(victim)
    assert (
        slices(last).index("(rank 1)")
        < slices(last).index("(rank 0)")
        < slices(last).index("complete")
    )
    assert any(e["ph"] == "C" and e["pid"] == last and e["args"]["received"] > 0 for e in events)
    assert all(event["dur"] >= 0 for event in events if event["ph"] == "X")


def test_a_trace_that_cannot_be_written_is_refused_at_the_start(wc, tmp, small):
    for path in (tmp / "missing/trace.json", tmp, small / "weights"):
        wc.start("broadcast", small, tmp / "dst", "--alone", "--trace", path).ends(2, path)
    assert not (tmp / "dst").exists()


@pytest.mark.usefixtures("each_transport")
def test_several_streams_share_a_link(wc, tmp, model):
    root = all_end(wc.broadcast(model, copies(tmp, 2), "--streams", 4, "--limit-rate", "16M"))
    assert root.column("bytes_received")[1:] == [root.report["bytes"]] * 2
    assert contents(tmp / "n2/dst") == contents(model)


@pytest.mark.parametrize("busy", ["supplier", "receiver", "neither"])
def test_streams_are_added_while_the_cpu_is_the_limit(wc, tmp, model, busy):
    envs = {
        rank: faults(cores=8, busy=int(busy == end))
        for rank, end in enumerate(["supplier", "receiver"])
    }
    members = wc.broadcast(model, copies(tmp, 1), "--limit-rate", "4M", "-v", envs=envs)
    all_end(members)
    assert ("4 streams from" in members[1].err) == (busy != "neither")
    assert "8 streams from" not in members[1].err
    assert contents(tmp / "n1/dst") == contents(model)
