"""What arrives, for every kind of source."""

import os
import socket

import pytest
from harness import KIB, MIB, all_end, contents, faults, noise, snapshot, staging_areas, write_tree


def test_a_tree_arrives_with_everything_about_it(wc, tmp):
    names = ["a b", "-dash", "new\nline", "$(x);'\"", "模型", os.fsdecode(b"\xff\xfe"), "n" * 255]
    sizes = [0, 1, 32 * KIB - 1, 32 * KIB, 32 * KIB + 1, MIB, 5]
    source = write_tree(
        tmp / "src", {f"d/{n}": noise(s, s) for n, s in zip(names, sizes, strict=True)}
    )
    (source / "empty/inner").mkdir(parents=True)
    (source / "link").symlink_to("d/a b")
    (source / "d/-dash").chmod(0o751)
    os.utime(source / "d/-dash", ns=(0, -1_500_000_001))
    os.utime(source / "empty", ns=(0, 1_234_567_890_123_456_789))
    (source / "empty").chmod(0o2750)
    before = snapshot(source, identity=True)

    root = wc.run("broadcast", f"{source}/", tmp / "out", "--local", 4, "--json")

    for rank in range(4):
        assert snapshot(tmp / f"out/{rank}") == snapshot(source)
    assert snapshot(source, identity=True) == before
    assert not staging_areas(tmp)
    assert (root.report["ok"], root.report["files"], root.report["bytes"]) == (True, 8, sum(sizes))
    assert root.column("bytes_received") == [0] + [sum(sizes)] * 3
    assert root.column("bytes_sent") == [sum(sizes)] * 3 + [0], "each link carries each byte once"


def test_a_single_file_lands_under_its_name(wc, tmp):
    write_tree(tmp, {"blobs/abc": b"weights", "src/other": b"x"})
    (tmp / "src/model.bin").symlink_to("../blobs/abc")
    wc.run("broadcast", "src/model.bin", "new/deep", "--local", 2, cwd=tmp)
    assert contents(tmp / "new/deep") == {"0/model.bin": b"weights", "1/model.bin": b"weights"}
    assert not (tmp / "new/deep/1/model.bin").is_symlink()


@pytest.mark.parametrize("source", ["model", "model/config.json"])
def test_the_destination_defaults_to_where_the_source_is(wc, tmp, model, source):
    (tmp / "other").mkdir()
    all_end(
        [wc.rank(r, 2, "broadcast", source, cwd=cwd) for r, cwd in enumerate([tmp, tmp / "other"])]
    )
    assert (tmp / "other/model/config.json").read_bytes() == b"{}"


def test_an_empty_folder_arrives(wc, tmp):
    wc.run("broadcast", write_tree(tmp / "src", {}), tmp / "out", "--local", 2)
    assert os.listdir(tmp / "out/1") == []


@pytest.fixture
def cache(tmp):
    """A repository as huggingface_hub lays it out."""
    root = write_tree(tmp / "models--org--name", {"blobs/f00d": noise(MIB), "refs/main": b"c0ffee"})
    (root / "snapshots/c0ffee/onnx").mkdir(parents=True)
    (root / "snapshots/c0ffee/model.bin").symlink_to("../../blobs/f00d")
    (root / "snapshots/c0ffee/onnx/model.bin").symlink_to("../../../blobs/f00d")
    return root


def test_a_snapshots_links_arrive_as_files(wc, tmp, cache):
    wc.run("broadcast", cache / "snapshots/c0ffee", tmp / "out", "--local", 2)
    assert contents(tmp / "out/1") == {"model.bin": noise(MIB), "onnx/model.bin": noise(MIB)}
    assert not any(path.is_symlink() for path in (tmp / "out").rglob("*"))


def test_a_whole_repositorys_links_stay_links(wc, tmp, cache):
    root = wc.run("broadcast", cache, tmp / "out", "--local", 2, "--json")
    assert snapshot(tmp / "out/1") == snapshot(cache)
    assert root.column("bytes_received") == [0, MIB + 6]


def test_a_link_whose_target_is_left_out_arrives_as_content(wc, tmp, cache):
    wc.run("broadcast", cache, tmp / "out", "--local", 2, "--exclude", "blobs")
    assert (tmp / "out/1/snapshots/c0ffee/model.bin").read_bytes() == noise(MIB)
    assert not (tmp / "out/1/blobs").exists()


def test_links_of_every_shape_lead_to_the_same_content(wc, tmp):
    source = write_tree(tmp / "src", {"d/file": b"in"})
    outside = write_tree(tmp / "far/outside", {"file": b"out", "../sibling": b"side"})
    links = {
        "absolute": source / "d/file",
        "out_and_back": "../src/d/file",
        "d/top": "..",
        "folder": "d",
        "far": outside,
        "through": "far/file",
        "climbs": "far/../sibling",
    }
    for name, target in links.items():
        (source / name).symlink_to(target)
    (outside / "up").symlink_to("../sibling")
    (outside / "home").symlink_to(source / "d/file")

    wc.run("broadcast", source, tmp / "out", "--local", 2)

    copy = tmp / "out/1"
    kept = {str(p.relative_to(copy)): os.readlink(p) for p in copy.rglob("*") if p.is_symlink()}
    assert kept == {
        "absolute": "d/file",
        "out_and_back": "d/file",
        "d/top": "..",
        "folder": "d",
        "through": "far/file",
        "far/home": "../d/file",
    }
    assert contents(copy)["climbs"] == contents(copy)["far/up"] == b"side"


def test_sockets_and_pipes_are_skipped_with_a_warning(wc, tmp):
    source = write_tree(tmp / "src", {"file": b"x"})
    os.mkfifo(source / "pipe")
    (source / "device").symlink_to("/dev/null")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(source / "socket"))
        root = wc.run("broadcast", source, tmp / "out", "--local", 2, "--root", 1)
    assert os.listdir(tmp / "out/0") == ["file"]
    assert all(f"{source / name}: skipped" in root.err for name in ("pipe", "socket", "device"))


def test_holes_stay_holes_in_a_file_past_4_gib(wc, tmp):
    size, spots = 5 << 30, [0, 12345, MIB, (4 << 30) - 2, (5 << 30) - 70000]
    (tmp / "src").mkdir()
    with (tmp / "src/sparse").open("wb") as file:
        file.truncate(size)
        for spot in spots:
            os.pwrite(file.fileno(), b"%d" % spot, spot)

    root = wc.run("broadcast", tmp / "src", tmp / "out", "--local", 3, "--json")

    assert max(root.column("bytes_received")) < 64 * KIB
    with (tmp / "out/2/sparse").open("rb") as copy, (tmp / "src/sparse").open("rb") as original:
        status = os.fstat(copy.fileno())
        assert (status.st_size, status.st_blocks * 512 < MIB) == (size, True)
        for spot in spots:
            assert os.pread(copy.fileno(), MIB, spot) == os.pread(original.fileno(), MIB, spot)


def test_more_files_than_descriptors(wc, tmp):
    source = write_tree(tmp / "src", {f"{n % 7}/{n}": noise(n % 300, n) for n in range(1500)})
    limited = ["prlimit", "--nofile=64"]
    wc.run("broadcast", source, tmp / "out", "--local", 3, wrap=lambda command: limited + command)
    assert snapshot(tmp / "out/2") == snapshot(source)


def test_read_only_trees_can_be_sent_and_sent_again(wc, tmp, drop_root):
    source = write_tree(tmp / "src", {"locked/inner/file": b"old"})
    drop_root()
    for content in (b"one", b"two!"):
        (source / "locked/inner/file").chmod(0o600)
        (source / "locked/inner/file").write_bytes(content)
        for path in ("locked/inner/file", "locked/inner", "locked", ""):
            (source / path).chmod(0o555)
        all_end(wc.broadcast(source, [tmp / "out"]))
        assert snapshot(tmp / "out") == snapshot(source)


def test_set_user_id_is_dropped(wc, tmp):
    source = write_tree(tmp / "src", {"tool": b"#!"})
    (source / "tool").chmod(0o6755)
    wc.run("broadcast", source, tmp / "out", "--alone")
    assert (tmp / "out/tool").stat().st_mode & 0o7777 == 0o755


@pytest.mark.parametrize("count", [3, 400])
@pytest.mark.parametrize("flags", [[], ["--no-sync"]])
def test_files_are_synced_and_then_appear_in_one_rename(wc, tmp, count, flags):
    source = write_tree(tmp / "src", {f"{n}": b"x" for n in range(count)})
    all_end(wc.broadcast(source, [tmp / "out"], *flags, envs={1: faults(trace=tmp / "trace")}))
    calls = [call for call in (tmp / "trace").read_text().split() if call != "remove"]
    assert (calls.count("write"), calls.count("rename")) == (count, 1)
    expected = ["write", "rename"] if flags else ["sync", "rename", "sync"]
    assert calls[-len(expected) :] == expected
