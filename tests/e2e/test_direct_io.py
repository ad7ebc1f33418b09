"""Writing past the page cache."""

import os
import signal
import subprocess

import pytest
from harness import (
    MIB,
    all_end,
    contents,
    copies,
    faults,
    noise,
    staged_bytes,
    wait_until,
    write_tree,
)

DIRECT = ["--direct-io", "always"]


@pytest.fixture
def large(tmp):
    """One file ends inside a page."""
    files = {"whole": noise(9 * MIB, 1), "ragged": noise(12 * MIB + 5, 2), "small": noise(5000)}
    return write_tree(tmp / "large", files)


def cached_share(file):
    asked = ["fincore", "--bytes", "--noheadings", "--output", "RES", file]
    return int(subprocess.check_output(asked)) / file.stat().st_size


@pytest.fixture
def _real_disk(tmp):
    probe = tmp / "probe"
    probe.write_bytes(noise(MIB))
    with probe.open() as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if cached_share(probe) > 0:
        pytest.skip("the temporary folder is in memory")


@pytest.mark.usefixtures("_real_disk")
@pytest.mark.parametrize("flags", [[], DIRECT], ids=["by default", "direct"])
def test_files_that_fit_stay_in_the_page_cache_unless_told(wc, tmp, large, flags):
    all_end(wc.broadcast(large, copies(tmp, 2), *flags))
    for copy in copies(tmp, 2):
        assert (
            round(cached_share(copy / "whole"))
            == round(cached_share(copy / "ragged"))
            == (0 if flags else 1)
        )
        assert contents(copy) == contents(large)
        assert (copy / "ragged").stat().st_mtime_ns == (large / "ragged").stat().st_mtime_ns


@pytest.mark.usefixtures("each_transport")
@pytest.mark.parametrize(
    "flags", [[], ["--chunk-size", "4K", "--streams", 4]], ids=["large", "small"]
)
def test_chunks_of_any_size_and_order(wc, tmp, large, flags):
    root = all_end(wc.broadcast(large, copies(tmp, 3), *DIRECT, *flags))
    assert all(contents(copy) == contents(large) for copy in copies(tmp, 3))
    assert root.column("chunks_damaged") == [0] * 4


def test_a_member_that_is_far_behind_is_served_from_the_disk(wc, tmp):
    source = write_tree(tmp / "source", {"weights": noise(96 * MIB + 1)})
    members = [wc.rank(0, 3, "broadcast", source)]
    members.append(wc.rank(1, 3, "broadcast", source, tmp / "n1/dst", *DIRECT))
    members.append(wc.rank(2, 3, "broadcast", source, tmp / "n2/dst", "--limit-rate", "60M"))
    assert all_end(members).column("chunks_damaged") == [0] * 3
    assert contents(tmp / "n2/dst") == contents(source)


def test_old_and_new_chunks_make_one_file(wc, tmp, large):
    old = bytearray((large / "ragged").read_bytes())
    old[3 * MIB : 4 * MIB] = bytes(MIB)
    write_tree(tmp / "n1/dst", {"ragged": bytes(old)})
    root = all_end(wc.broadcast(large, copies(tmp, 1), *DIRECT))
    assert root.column("bytes_reused")[1] == len(old) - MIB
    assert contents(tmp / "n1/dst") == contents(large)


def test_a_write_that_fails_later_fails_the_member_and_no_other(wc, tmp, large):
    members = wc.broadcast(large, copies(tmp, 2), *DIRECT, envs={1: faults(write=9)})
    members[1].ends(1, "Input/output error", "/n1/")
    assert [members[0].wait(), members[2].wait()] == [3, 3]
    assert not contents(tmp / "n1/dst")
    assert contents(tmp / "n2/dst") == contents(large)


def test_a_write_that_hangs_is_given_up(wc, tmp, large):
    members = wc.broadcast(
        large, copies(tmp, 1), *DIRECT, "--peer-timeout", 2, envs={1: faults(hang=9)}
    )
    members[1].ends(1, "disk")
    assert not contents(tmp / "n1/dst")


def test_a_run_that_was_cancelled_is_resumed(wc, tmp, large):
    members = wc.broadcast(large, copies(tmp, 1), *DIRECT, "--limit-rate", "4M")
    wait_until(lambda: staged_bytes(tmp / "n1") > MIB)
    members[0].signal(signal.SIGINT)
    assert all(member.wait() != 0 for member in members)
    root = all_end(wc.broadcast(large, copies(tmp, 1), *DIRECT))
    assert root.column("bytes_reused")[1] > 0
    assert contents(tmp / "n1/dst") == contents(large)
