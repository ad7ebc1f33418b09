"""Destinations that several members, or several jobs, see."""

import os
import signal

import pytest
from harness import (
    MIB,
    SLOWLY,
    all_end,
    contents,
    noise,
    snapshot,
    staged_bytes,
    staging_areas,
    wait_until,
    write_tree,
)


@pytest.mark.parametrize("exists", [False, True])
def test_ranks_that_share_a_folder_write_it_once(wc, tmp, model, exists):
    for node in "ab":
        (tmp / node / ("dst" if exists else "")).mkdir(parents=True)
    (tmp / "alias").symlink_to("a")
    names = ["a/dst", "b/dst", "alias/dst", "b/../a/dst/", "b/dst", "a/dst", "b/dst"]

    root = all_end(wc.broadcast(model, [f"{tmp}/{name}" for name in names]))

    size = root.report["bytes"]
    assert root.column("bytes_received") == [0, size, size, 0, 0, 0, 0, 0]
    assert root.column("shares_with") == [None, None, None, 1, 1, 2, 1, 2]
    assert snapshot(tmp / "a/dst") == snapshot(tmp / "b/dst") == snapshot(model)
    assert not staging_areas(tmp)


def test_a_source_that_is_also_the_destination_is_untouched(wc, tmp, model):
    write_tree(tmp, {"blob": b"outside"})
    (model / "link").symlink_to("../blob")
    (tmp / "mount").symlink_to("model")
    before = snapshot(model, identity=True), model.stat().st_ctime_ns

    paths = [[model, tmp / "copy"], [model], [model, tmp / "mount"]]
    root = all_end(wc.group("broadcast", paths, "--delete", "--exclude", "config.json"))

    assert (snapshot(model, identity=True), model.stat().st_ctime_ns) == before
    assert root.column("bytes_received") == [0, 0, 0]
    assert (tmp / "copy/link").read_bytes() == b"outside"


def test_a_follower_fails_with_its_writer(wc, tmp, model):
    write_tree(tmp / "dst", {"weights": b"a file where a folder belongs"})
    root, writer, follower = wc.broadcast(model, [tmp / "dst"] * 2)
    writer.ends(1, tmp / "dst/weights")
    follower.ends(1, "shares its destination")
    assert root.ends(3).column("state") == ["complete", "failed", "failed"]


@pytest.mark.parametrize("exists", [False, True])
def test_a_job_leaves_a_live_jobs_staging_alone(wc, tmp, exists):
    versions = [{"a": noise(MIB // 2, n), "d/b": b"%d" % n} for n in range(2)]
    dst = write_tree(tmp / "dst", {"a": b"old"}) if exists else tmp / "dst"
    slow = wc.broadcast(write_tree(tmp / "one", versions[0]), [dst], *SLOWLY)
    wait_until(lambda: staged_bytes(tmp))
    slow[1].signal(signal.SIGSTOP)

    wc.run("broadcast", write_tree(tmp / "two", versions[1]), dst, "--alone", "--delete")
    assert contents(dst) == versions[1]

    slow[1].signal(signal.SIGCONT)
    all_end(slow)
    assert contents(dst) == versions[0]
    assert not staging_areas(tmp)


@pytest.mark.parametrize("exists", [False, True])
def test_jobs_that_race_leave_one_whole_version(wc, tmp, exists):
    versions = [{f"{n % 3}/{n}": b"%d" % job * (job + 1) for n in range(300)} for job in range(4)]
    sources = [write_tree(tmp / f"src{job}", files) for job, files in enumerate(versions)]
    if exists:
        write_tree(tmp / "dst", dict.fromkeys(versions[0], b"older"))
    all_end([wc.start("broadcast", source, tmp / "dst", "--alone") for source in sources])
    assert contents(tmp / "dst") in versions
    assert not staging_areas(tmp)


def test_each_member_points_its_own_link_at_a_shared_folder(wc, tmp, model):
    members = [
        wc.rank(rank, 2, "broadcast", model, tmp / "dst", "--link", tmp / f"link{rank}")
        for rank in range(2)
    ]
    all_end(members)
    assert os.readlink(tmp / "link0") == os.readlink(tmp / "link1") == "dst"


def test_whoever_sees_the_source_is_complete_even_if_the_roots_copy_fails(wc, tmp, model):
    write_tree(tmp / "bad", {"weights": b"a file where a folder belongs"})
    root, viewer = wc.group("broadcast", [[model, tmp / "bad"], [model]])
    assert (root.wait(), viewer.wait()) == (1, 3)
