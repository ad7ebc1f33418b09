"""File systems that are not a plain local disk."""

import errno
import os

import pytest
from harness import MIB, STAGING, all_end, contents, copies, faults, noise, write_tree
from origins import COMMIT, Hub, Web


@pytest.mark.parametrize("number", [errno.EPERM, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_mount_that_refuses_modes_and_times_gets_the_files(wc, tmp, model, number):
    for _ in ("into a new folder", "into one that exists"):
        wc.run("pull", model, tmp / "dst", env=faults(attributes=number))
        assert contents(tmp / "dst") == contents(model)
        write_tree(model, {"more/file": b"x"})


def test_a_disk_error_in_setting_a_mode_is_still_one(wc, tmp, model):
    wc.start("pull", model, tmp / "dst", env=faults(attributes=errno.EIO)).ends(1, "set its mode")


@pytest.mark.parametrize("state", ["", ".turn", ".fenced"])
def test_another_jobs_staging_area_may_go_stale_at_any_look(wc, tmp, serve, state):
    hub = serve(Hub, {"config.json": b"{}"}, serve(Web))
    area = f"{STAGING}v1-0-1-1-1-1-1-0"
    for looks in range(10):
        cache = tmp / f"cache-{looks}"
        repository = write_tree(cache / "models--org--model", {f"{area}{state}/file": b"x"})
        os.utime(repository / f"{area}{state}", (0, 0))
        stale = faults(stale=area, stale_after=looks)
        wc.run("pull", "hf://org/model", f"--hf-cache={cache}", env=hub.environment | stale)
        assert contents(repository / "snapshots" / COMMIT).keys() == {"config.json"}


def test_a_stale_destination_is_an_error(wc, tmp, model):
    stale = faults(stale="dst/weights")
    write_tree(tmp / "dst", contents(model))
    wc.start("pull", model, tmp / "dst", env=stale).ends(1, "Stale file handle")


def test_lost_and_found_is_neither_sent_nor_removed(wc, tmp, model, drop_root):
    files = contents(model)
    write_tree(tmp / "dst", {"extra": b"x"})
    drop_root()
    for top in (model, tmp / "dst"):
        (top / "lost+found").mkdir(mode=0)
    all_end(wc.broadcast(model, [tmp / "dst", tmp / "new"], "--delete"))
    assert sorted(os.listdir(tmp / "dst")) == ["config.json", "lost+found", "weights"]
    assert sorted(os.listdir(tmp / "new")) == ["config.json", "weights"]
    assert contents(tmp / "dst") == files


def test_a_file_replaces_a_folder_that_cannot_be_renamed(wc, tmp):
    source = write_tree(tmp / "src", {"thing": b"new"})
    write_tree(tmp / "dst", {"thing/inner/file": b"old"})
    wc.run("pull", source, tmp / "dst", "--delete", env=faults(lower="thing"))
    assert contents(tmp / "dst") == {"thing": b"new"}


@pytest.mark.parametrize("command", ["pull", "broadcast"])
def test_a_source_whose_inode_numbers_are_made_up(wc, tmp, model, command):
    paths = [[model, copy] for copy in copies(tmp, 3)]
    all_end(wc.group(command, paths, envs=dict.fromkeys(range(3), faults(fuse=1))))
    assert [contents(copy) for copy in copies(tmp, 3)] == [contents(model)] * 3


def test_a_compressed_source_needs_its_whole_size_and_a_sparse_one_does_not(wc, tmp, model):
    env = faults(compressed=1, free_bytes=2 * MIB)
    wc.start("pull", model, tmp / "dst", env=env).ends(1, "not enough space: 4.0")
    with (write_tree(tmp / "sparse", {}) / "file").open("wb") as file:
        file.write(noise(MIB))
        file.truncate(8 * MIB)
    wc.run("pull", tmp / "sparse", tmp / "dst", env=env)
    assert (tmp / "dst/file").stat().st_blocks * 512 < 2 * MIB


def test_new_folders_keep_the_group_that_they_inherit(wc, tmp, model):
    (tmp / "team").mkdir()
    (tmp / "team").chmod(0o2775)
    wc.run("pull", model, tmp / "team/dst")
    for folder in ("dst", "dst/weights"):
        assert (tmp / "team" / folder).stat().st_mode & 0o2000


def test_what_nfs_and_fuse_keep_of_open_files_is_neither_sent_nor_deleted(wc, tmp):
    leftovers = {".nfs00000000000049cd00000002": b"open", "a/.fuse_hidden0000001c00000001": b"open"}
    source = write_tree(tmp / "src", {".nfsrc": b"a file", ".nfs000000000000000100000001": b"open"})
    write_tree(tmp / "dst", leftovers | {"a/old": b""})
    wc.run("broadcast", source, tmp / "dst", "--alone", "--delete")
    assert contents(tmp / "dst") == leftovers | {".nfsrc": b"a file"}
