"""`weightcast bench`."""

import re
import signal

import pytest
from harness import (
    MIB,
    NCCL,
    RDMA,
    RDMA_ENVIRONMENT,
    all_end,
    faults,
    snapshot,
    wait_until,
    write_tree,
)

BRIEFLY = ["-n", 1, "-w", 0]
ROW = re.compile(
    r" +(\d+) +(\d+) +uint8 +none +(-?\d+)" + r" +(\d+\.\d) +(\d+\.\d\d) +(\d+\.\d\d) +(\S+)" * 2
)


@pytest.fixture
def disk(tmp):
    """A user's folder, whose files no benchmark may touch or add to."""
    folder = write_tree(tmp / "disk", {"source/file": b"mine", "copy/from-0": b"mine too"})
    before = snapshot(folder, identity=True)
    yield folder
    assert snapshot(folder, identity=True) == before


def start(wc, disks, *flags, **options):
    return wc.group("bench", [[folder] for folder in disks], *flags, **options)


def samples(member, metric):
    return [sample for sample in member.report["samples"] if sample["metric"] == metric]


def test_the_table_has_the_shape_of_nccl_tests(wc, disk):
    both = ["--operation", "broadcast", "--operation", "all_gather", "--pause", 0.01]
    flags = ["-b", "1K", "-e", "1M", "-f", 32, "-n", 2, "-t", 1, "-g", 1, *both]
    lines = wc.run("bench", disk, "--local", 3, *flags).out.splitlines()
    assert lines[0] == (
        "# nThread 1 nGpus 0 minBytes 1024 maxBytes 1048576 step: 32(factor) warmup iters: 1"
        " iters: 2 agg iters: 1 validation: 1 graph: 0"
    )
    assert re.findall(r"#  Rank +(\d) Group  0 Pid +\d+ on ", "\n".join(lines)) == ["0", "1", "2"]
    rows = [ROW.fullmatch(line).groups() for line in lines if not line.startswith("#")]
    assert [tuple(map(int, row[:3])) for row in rows] == [
        *((size, size, 0) for size in (1024, 32768, MIB)),
        *((size // 3 * 3, size // 3, -1) for size in (1024, 32768, MIB)),
    ]
    buses = []
    for size, _, root, *figures in rows:
        for time, algorithm, bus, wrong in (figures[:4], figures[4:]):
            exact = int(size) / float(time) / 1000
            buses.append(exact if root == "0" else exact * 2 / 3)
            assert (float(algorithm), float(bus)) == pytest.approx((exact, buses[-1]), abs=0.006)
            assert wrong == "0"
    assert "# Out of bounds values : 0 OK" in lines
    (mean,) = (line.split(":")[1] for line in lines if "Avg bus bandwidth" in line)
    assert float(mean) == pytest.approx(sum(buses) / len(buses), abs=0.001)


def test_without_the_check(wc, disk):
    out = wc.run("bench", disk, "--local", 2, "-e", 1, "-c", 0, *BRIEFLY).out
    assert "validation: 0" in out
    assert ROW.search(out).group(1, 7, 11) == ("1", "N/A", "N/A")


@pytest.mark.parametrize("transport", [RDMA, NCCL])
def test_samples_on_each_transport(wc, disk, double, transport):
    wc.environment |= RDMA_ENVIRONMENT | {"NCCL_NET": "Plugin"}
    root = all_end(start(wc, [disk] * 2, "-e", "1M", "--root", 1, *BRIEFLY, *transport))
    with_nccl = transport is NCCL
    (sample,) = samples(root, "memory_busbw")
    assert sample.pop("value") > 0
    assert sample == {
        "metric": "memory_busbw",
        "unit": "GB/s",
        "operation": "broadcast",
        "size": MIB,
        "transport": transport[1],
        "ranks": 2,
        "ranks_per_node": 2,
        "nccl_version": "2.28.9" if with_nccl else None,
        "nccl_plugin": "Plugin" if with_nccl else None,
    }


def test_the_check_finds_a_disk_that_changes_bytes(wc, disk):
    root = all_end(start(wc, [disk] * 2, "-e", "1M", *BRIEFLY, envs={1: faults(scribble=3)}), 1)
    assert [sample["value"] for sample in samples(root, "disk_wrong")] == [3]
    assert root.report["ok"] is False


def test_a_size_that_cannot_fit_is_refused_before_it_starts(wc, disk):
    """Each rank's files would fit by themselves."""
    members = start(wc, [disk] * 3, "-e", "4M", envs={2: faults(free_bytes=10 * MIB)})
    all_end(members, 2, "would need 12.0 MiB, and 10.0 MiB is free", disk, "lower --maxbytes")


@pytest.mark.parametrize("rank", [0, 1])
def test_a_disk_that_fails_ends_it_for_all(wc, disk, rank):
    root = all_end(start(wc, [disk] * 2, envs={rank: faults(write=1)}), 1, "Input/output error")
    assert root.report["ok"] is False
    assert "Input/output error" in root.report["error"]


@pytest.mark.parametrize("fate", [signal.SIGINT, signal.SIGKILL])
def test_its_files_are_removed_after_an_interruption(wc, disk, fate):
    root, other = start(wc, [disk] * 2, "--limit-rate", "64K", "--peer-timeout", 2)
    wait_until(lambda: list(disk.glob(".weightcast-bench-*/.weightcast-staging-*")))
    other.signal(fate)
    root.ends(1, "rank 1")
    other.wait()
    if fate == signal.SIGKILL:
        wc.run("bench", disk, "--alone", "-e", 1, *BRIEFLY)


def test_a_group_that_forms_without_a_member_measures_nothing(wc, disk):
    flags = ["--min-members", 2, "--join-timeout", 1]
    all_end([wc.rank(rank, 3, "bench", disk, *flags) for rank in (0, 1)], 1, "rank 2 never joined")


def test_a_stuck_disk_is_named_to_all(wc, disk):
    flags = ["--root", 1, "--peer-timeout", 2]
    all_end(start(wc, [disk] * 2, *flags, envs={1: faults(hang=1)}), 1, "the disk has not answered")


def test_members_must_agree(wc, disk):
    all_end(wc.group("bench", [[disk, "-n", 1], [disk, "-n", 2]]), 1, "other options")


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("-t 8", "start more tasks"),
        ("-g 8", "start more tasks"),
        ("--operation all_reduce", "nccl-tests"),
        ("-b 2M -e 1M", "--maxbytes is below --minbytes"),
        ("-f 1", "from 2 up"),
        ("-e 999T", "past the limit"),
    ],
)
def test_refusals(wc, flags, phrase):
    wc.start("bench", "--alone", *flags.split()).ends(2, phrase)


def test_the_bottleneck_of_a_lone_node(wc, disk):
    out = wc.run("bench", "--bottleneck", disk, "-e", "2M", env=faults(read_ms=2000)).out
    assert re.search(r"^The source disk of \S+ \(rank 0\) limits the job, to .*\.\n$", out, re.M)
