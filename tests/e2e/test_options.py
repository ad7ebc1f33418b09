"""Choosing files, --dry-run, --delete and --link."""

import os
import shutil

import pytest
from harness import MIB, all_end, contents, faults, snapshot, staging_areas, write_tree


def test_include_and_exclude(wc, tmp, model):
    write_tree(model, {"logs/run.txt": b"x", "weights/old/c.bin": b"x"})
    flags = ["--include", "*.bin", "--include", "*.json", "--exclude", "b.*", "--exclude", "old/"]
    wc.run("broadcast", model, tmp / "out", "--local", 2, *flags)
    assert sorted(snapshot(tmp / "out/1")) == ["config.json", "weights", "weights/a.bin"]


def test_patterns_that_leave_nothing_are_an_error(wc, tmp, model):
    wc.start("broadcast", model, tmp / "out", "--alone", "--include", "*.tpyo").ends(1, "no file")


def test_a_dry_run_says_what_would_move_and_touches_nothing(wc, tmp, model):
    stale = shutil.copytree(model, tmp / "disks/stale")
    write_tree(stale, {"config.json": b"[]", "extra": b"x"})
    (stale / "weights/b.bin").unlink()
    before = snapshot(tmp / "disks", identity=True)
    copies = [tmp / "disks/new/deep", stale, stale]

    root = all_end(
        wc.broadcast(model, copies, "--dry-run", "--delete", "--link", tmp / "disks/link")
    )

    assert snapshot(tmp / "disks", identity=True) == before
    assert root.column("bytes_received") == [0, root.report["bytes"], MIB + 2, 0]
    assert root.column("bytes_sent") == [0, 0, 0, 0]
    assert [(change["kind"], change["path"]) for change in root.column("changes")[2]] == [
        ("write", "config.json"),
        ("write", "weights/b.bin"),
        ("remove", "extra"),
    ]
    text = wc.run("broadcast", model, stale, "--alone", "--dry-run", "--delete").out
    assert "  write  weights/b.bin\n  remove extra\n" in text


def test_other_files_stay_without_delete(wc, tmp, model):
    write_tree(tmp / "dst", {"mine": b"x", "weights/mine": b"y"})
    all_end(wc.broadcast(model, [tmp / "dst"]))
    assert contents(tmp / "dst") == contents(model) | {"mine": b"x", "weights/mine": b"y"}


def test_delete_spares_what_is_excluded_and_follows_no_link(wc, tmp, model):
    outside = write_tree(tmp / "outside", {"file": b"x"})
    spared = {"run.log": b"x", "old/run.log": b"x"}
    dst = write_tree(tmp / "dst", spared | {"old/a": b"x", "gone/deep/b": b"x", "weights/c": b"x"})
    (dst / "door").symlink_to(outside)
    root = all_end(wc.broadcast(model, [dst, dst], "--delete", "--exclude", "*.log"))
    assert contents(dst) == contents(model) | spared
    assert sorted(os.listdir(dst)) == ["config.json", "old", "run.log", "weights"]
    assert root.column("files_removed") == [0, 6, 0]
    assert contents(outside) == {"file": b"x"}


def test_delete_waits_until_the_new_files_are_published(wc, tmp, model):
    dst = write_tree(tmp / "dst", {"old": b"x"})
    wc.broadcast(model, [dst], "--delete", envs={1: faults(write=5)})[1].ends(1)
    assert contents(dst) == {"old": b"x"}


def test_delete_spares_a_source_inside_the_destination(wc, tmp):
    source = write_tree(tmp / "dst/incoming/step", {"file": b"x"})
    wc.run("broadcast", source, tmp / "dst", "--alone", "--delete")
    assert contents(tmp / "dst") == {"file": b"x", "incoming/step/file": b"x"}


def test_delete_refuses_an_empty_source_and_a_single_file(wc, tmp, model):
    dst = write_tree(tmp / "dst", {"precious": b"x"})
    (tmp / "empty/folder").mkdir(parents=True)
    all_end(wc.broadcast(tmp / "empty", [dst], "--delete"), 1, "the source is empty")
    all_end(wc.broadcast(model / "config.json", [dst], "--delete"), 2, "single file")
    assert contents(dst) == {"precious": b"x"}


@pytest.mark.parametrize("files", [{"weights": b"x"}, {"config.json/deep/x": b"x"}])
def test_a_file_and_a_folder_replace_each_other_only_with_delete(wc, tmp, model, files):
    dst = write_tree(tmp / "dst", files)
    wc.start("broadcast", model, dst, "--alone").ends(1, "a folder", "--delete")
    assert contents(dst) == files
    wc.run("broadcast", model, dst, "--alone", "--delete")
    assert snapshot(dst) == snapshot(model)
    assert not staging_areas(tmp)


def test_a_file_that_replaced_a_folder_is_served_to_a_slower_member(wc, tmp):
    source = write_tree(tmp / "src", {"a": os.urandom(3 * MIB), "z": os.urandom(MIB)})
    quick, slow = write_tree(tmp / "n1/dst", {"z/old": b"x"}), tmp / "n2/dst"
    limit = ["--limit-rate", "2M", "--buffers", 1]
    root = all_end(
        wc.group("broadcast", [[source], [source, quick], [source, slow, *limit]], "--delete")
    )
    assert contents(quick) == contents(slow) == contents(source)
    assert root.column("bytes_sent") == [4 * MIB, 4 * MIB, 0]


def test_a_folder_with_excluded_files_is_not_replaced(wc, tmp, model):
    dst = write_tree(tmp / "dst", {"config.json/run.log": b"x"})
    wc.start("broadcast", model, dst, "--alone", "--delete", "--exclude", "*.log").ends(
        1, "must keep"
    )
    assert contents(dst) == {"config.json/run.log": b"x"}


def test_links_in_the_destination_are_replaced_and_never_followed(wc, tmp, model):
    outside = write_tree(tmp / "outside", {"file": b"xx"})
    (tmp / "dst").mkdir()
    (tmp / "dst/config.json").symlink_to(outside / "file")
    (tmp / "dst/weights").symlink_to(outside)
    all_end(wc.broadcast(model, [tmp / "dst"], "--delete"))
    assert snapshot(tmp / "dst") == snapshot(model)
    assert contents(outside) == {"file": b"xx"}


def test_link_moves_only_once_the_destination_is_complete(wc, tmp, model):
    def send(step, **options):
        return wc.start(
            "broadcast", model, tmp / step, "--alone", "--link", tmp / "latest", **options
        )

    send("step-1").ends(0)
    send("step-2", env=faults(write=5)).ends(1)
    assert os.readlink(tmp / "latest") == "step-1"
    send("step-2").ends(0)
    assert os.readlink(tmp / "latest") == "step-2"
    assert not staging_areas(tmp)


@pytest.mark.parametrize("link", ["model", "model/latest", "dst", "dst/latest"])
def test_a_link_that_would_destroy_something_is_refused_first(wc, tmp, model, link):
    wc.start("broadcast", model, tmp / "dst", "--alone", "--link", tmp / link).ends(1, "--link")
    assert not (tmp / "dst").exists()


def test_what_the_source_reads_through_links_is_neither_deleted_nor_replaced(wc, tmp):
    repository = write_tree(tmp / "repository", {"blobs/aa": b"weights", "stale": b"x"})
    source = write_tree(repository / "snapshots/c", {})
    (source / "model.bin").symlink_to("../../blobs/aa")
    wc.run("broadcast", source, repository, "--alone", "--delete")
    assert contents(source) == {"model.bin": b"weights"}
    assert not (repository / "stale").exists()

    write_tree(source, {"blobs/aa": b"another"})
    wc.start("broadcast", source, repository, "--alone").ends(1, "a part of the source")
    (source / "folder").symlink_to(write_tree(tmp / "folder", {}))
    wc.start("broadcast", source, tmp / "folder", "--alone").ends(2, "points at the destination")
    assert (source / "model.bin").read_bytes() == b"weights"


def test_delete_spares_the_jobs_other_folders(wc, tmp, model):
    previous = shutil.copytree(model, tmp / "dst/previous")
    inner = write_tree(tmp / "dst/inner", {})
    all_end(wc.broadcast(model, [tmp / "dst", inner], "--delete", "--reuse", previous))
    assert contents(previous) == contents(inner) == contents(model)


def test_a_dry_run_lists_what_a_replaced_folder_holds(wc, tmp, model):
    dst = write_tree(tmp / "dst", {"config.json/x": b"x"})
    text = wc.run("broadcast", model, dst, "--alone", "--dry-run", "--delete").out
    assert "  remove config.json/x\n  remove config.json\n  write  config.json\n" in text


def test_include_does_not_send_a_linked_folder_twice(wc, tmp, model):
    (model / "latest").symlink_to("weights")
    (model / "weights/up").symlink_to("..")
    wc.run("broadcast", model, tmp / "out", "--alone", "--include", "*.bin")
    assert sorted(snapshot(tmp / "out")) == ["weights", "weights/a.bin", "weights/b.bin"]
