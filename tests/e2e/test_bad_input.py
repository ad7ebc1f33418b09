"""Each mistake gets a clear error, and changes nothing in DST."""

import os
import signal
import socket
import struct
import threading

import pytest
from harness import (
    MIB,
    SLOWLY,
    all_end,
    connect,
    contents,
    noise,
    snapshot,
    staged_bytes,
    wait_until,
    write_tree,
)

HOST = socket.gethostname()
# No resolver is asked about a name with a label this long, so the test stays on this machine.
UNKNOWN_HOST = "x" * 64 + ".invalid"


@pytest.fixture
def dst(tmp):
    """A destination with a file in it, which must be as it was when the test ends."""
    path = write_tree(tmp / "dst", {"config.json": b"precious"})
    before = snapshot(path, identity=True)
    yield path
    assert snapshot(path, identity=True) == before


def test_a_missing_source(wc, tmp, dst):
    root = all_end(
        wc.broadcast(tmp / "none", [dst]), 1, f"{HOST}: {tmp}/none: cannot read", "check"
    )
    assert root.report["ok"] is False
    assert root.report["error_detail"]["code"] == "source"


def test_a_missing_source_does_not_wait_for_the_group(wc, tmp):
    wc.rank(0, 2, "broadcast", tmp / "none").ends(1, "No such file")


@pytest.mark.parametrize("name", ["weights/a.bin", "weights"])
def test_an_unreadable_source(wc, model, drop_root, name, request):
    drop_root()
    dst = request.getfixturevalue("dst")
    (model / name).chmod(0)
    all_end(wc.broadcast(model, [dst]), 1, model / name, "Permission denied")


@pytest.mark.parametrize(
    ("target", "phrase"), [("nowhere", "dangling"), ("bad", "looping link"), ("..", "looping link")]
)
def test_a_broken_link(wc, model, dst, target, phrase):
    (model / "bad").symlink_to(target)
    all_end(wc.broadcast(model, [dst], "--exclude", "runner"), 1, model / "bad", phrase)


def test_a_broken_link_that_is_left_out_is_no_error(wc, tmp, model):
    (model / "bad").symlink_to("nowhere")
    for flags in (["--exclude", "bad"], ["--include", "*.bin"]):
        wc.run("broadcast", model, tmp / "out", "--alone", *flags)
    assert not (tmp / "out/bad").is_symlink()


@pytest.mark.parametrize("inside", ["model/copy", "alias/weights/new/copy"])
def test_a_destination_inside_the_source(wc, tmp, model, inside):
    (tmp / "alias").symlink_to("model")
    before = snapshot(model, identity=True)
    wc.start("broadcast", model, tmp / inside, "--local", 2).ends(2, "inside the source")
    assert snapshot(model, identity=True) == before


def test_files_that_would_land_in_their_own_source(wc, tmp):
    source = write_tree(tmp / "dst/src", {"x": b"mine", "src/x": b"other"})
    wc.start("broadcast", source, tmp / "dst", "--alone").ends(1, "into their own source")
    assert contents(source)["x"] == b"mine"


def test_a_destination_that_cannot_be_written_fails_that_member_alone(wc, tmp, model, drop_root):
    (tmp / "locked").mkdir(0o555)
    (tmp / "file").touch()
    drop_root()
    root, locked, file, good = wc.broadcast(model, [tmp / "locked/new", tmp / "file", tmp / "good"])
    locked.ends(1, tmp / "locked", "Permission denied")
    file.ends(1, tmp / "file", "Not a directory")
    good.ends(3)
    root.ends(3, "rank 1", "rank 2", "2 of 4 members")
    assert root.column("state") == ["complete", "failed", "failed", "complete"]
    assert contents(tmp / "good") == contents(model)


@pytest.mark.parametrize("change", ["overwrite", "append", "truncate", "replace", "remove"])
def test_a_source_that_changes_midway(wc, tmp, dst, change):
    # The file that changes has been read already, so only the seal can notice.
    source = write_tree(tmp / "src", {"a": b"early", "b": noise(MIB // 2)})
    members = wc.broadcast(source, [dst, tmp / "new/deep"], *SLOWLY)
    wait_until(lambda: staged_bytes(dst) > 5)
    members[0].signal(signal.SIGSTOP)
    times = (source / "a").stat()
    if change in ("replace", "remove"):
        (source / "a").unlink()
    if change != "remove":
        (source / "a").write_bytes({"append": b"earlier", "truncate": b""}.get(change, b"later"))
        os.utime(source / "a", ns=(times.st_atime_ns, times.st_mtime_ns))
    members[0].signal(signal.SIGCONT)
    all_end(members, 1, source / "a", "changed during the transfer")
    assert not (tmp / "new").exists()


def test_a_file_that_changes_while_it_is_read_stops_the_job_at_once(wc, tmp, dst):
    source = write_tree(tmp / "src", {"big": noise(64 * MIB)})
    members = wc.broadcast(source, [dst], *SLOWLY)
    wait_until(lambda: staged_bytes(dst))
    with (source / "big").open("r+b") as file:
        file.write(b"new")
    all_end(members, 1, "changed during the transfer")


def test_a_busy_port(wc, model):
    with socket.create_server(("127.0.0.1", wc.port)):
        wc.rank(0, 2, "broadcast", model).ends(1, f"port {wc.port} is in use", "--coordinator")


def test_an_unknown_coordinator(wc, model, dst):
    place = ["--rank", 1, "--world-size", 2, "--coordinator", UNKNOWN_HOST]
    wc.start("broadcast", model, dst, *place).ends(1, f"unknown host '{UNKNOWN_HOST}'")


def test_two_processes_with_one_rank(wc, tmp, model, dst):
    root = wc.rank(0, 3, "broadcast", model, "--verbose")
    first = wc.rank(1, 3, "broadcast", model, tmp / "one")
    wait_until(lambda: "(rank 1) joined" in root.err)
    wc.rank(1, 3, "broadcast", model, dst).ends(1, "two processes claim rank 1", first.process.pid)
    all_end([root, first, wc.rank(2, 3, "broadcast", model, tmp / "two")])
    assert "two processes claim rank 1" in root.err


def test_members_that_disagree_on_the_world_size(wc, model, dst):
    members = [wc.rank(0, 2, "broadcast", model), wc.rank(1, 3, "broadcast", model, dst)]
    all_end(members, 1, "disagree on the world size", "has 2", "has 3")


@pytest.mark.parametrize(
    "other", [["gather"], ["broadcast", "--root", 1], ["broadcast", "--delete"]]
)
def test_members_that_disagree_on_the_command(wc, model, dst, other):
    members = [wc.rank(0, 2, "broadcast", model), wc.rank(1, 2, *other, model, dst)]
    all_end(members, 1, "disagree on the command", " ".join(map(str, other)))


@pytest.mark.parametrize(
    ("flags", "env", "remedy"),
    [([], {"WEIGHTCAST_TOKEN": "guess"}, "WEIGHTCAST_TOKEN"), (["--no-auth"], {}, "--no-auth")],
)
def test_a_wrong_token_is_refused_and_the_group_goes_on(wc, tmp, model, dst, flags, env, remedy):
    root = wc.rank(0, 2, "broadcast", model)
    wc.rank(1, 2, "broadcast", model, dst, *flags, env=env).ends(1, "token", remedy)
    all_end([root, wc.rank(1, 2, "broadcast", model, tmp / "out")])
    assert "was refused" in root.err


def greeting(version):
    return (b"\x89WCAST\r\n" + struct.pack("<H", version)).ljust(64, b"\0")


def test_a_coordinator_of_another_version(wc, model, dst):
    with socket.create_server(("127.0.0.1", wc.port)) as server:

        def answer():
            with server.accept()[0] as caller:
                caller.recv(64, socket.MSG_WAITALL)
                caller.sendall(greeting(99))

        threading.Thread(target=answer, daemon=True).start()
        wc.rank(1, 2, "broadcast", model, dst).ends(1, "protocol version 99", "same release")


def test_strangers_at_the_port_harm_nothing(wc, tmp, model):
    root = wc.rank(0, 2, "broadcast", model)
    with connect(wc.port) as newer, connect(wc.port) as noisy, connect(wc.port):
        newer.sendall(greeting(99))
        noisy.sendall(b"GET / HTTP/1.1\r\n" * 100)
        assert newer.recv(64, socket.MSG_WAITALL)[:10] == greeting(2)[:10]
        all_end([root, wc.rank(1, 2, "broadcast", model, tmp / "out")])
    assert "protocol version 99" in root.err


@pytest.mark.parametrize("impatient", [0, 1])
def test_a_member_that_never_joins_is_named(wc, model, dst, impatient):
    timeouts = [["--join-timeout", 3 if rank == impatient else 600] for rank in range(2)]
    members = [wc.rank(rank, 4, "broadcast", model, dst, *timeouts[rank]) for rank in range(2)]
    all_end(members[impatient:], 1, "rank 2, rank 3 never joined", "--join-timeout")


def test_a_coordinator_that_never_comes_is_named(wc, model, dst):
    member = wc.rank(1, 2, "broadcast", model, dst, "--join-timeout", 0.3)
    member.ends(1, "rank 0 was not reached", f"127.0.0.1:{wc.port}")


def test_a_tree_past_the_depth_limit(wc, tmp, dst):
    source = write_tree(tmp / "src", {"d/" * 256 + "file": b""})
    all_end(wc.broadcast(source, [dst]), 1, "limit of 256 levels")


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ("broadcast", "SRC"),
        ("broadcast a b c --alone", "--help"),
        ("scatter a", "--help"),
        ("broadcast a", "--hosts a,b,c"),
        ("broadcast a --rank 1", "--world-size"),
        ("broadcast a --rank 2 --world-size 2 --coordinator h", "no rank 2"),
        ("broadcast a --local 2", "needs a destination"),
        ("broadcast a b --local 0", "--local"),
        ("broadcast a b --local 20000", "limit of 16384 members"),
        ("broadcast a b --local 2 --root 2", "--root"),
        ("broadcast a b --alone --chunk-size lots", "'lots' is not a size"),
        ("broadcast a b --alone --chunk-size 1K", "4.00 KiB"),
        ("broadcast a b --alone --timeout nan", "--timeout"),
        ("broadcast a b --alone --transport pigeon", "pigeon"),
        ("gather a b --alone --transport nccl", "give auto|tcp|rdma"),
        ("broadcast . b --alone --interface none0", "choose from lo"),
        ("broadcast a --hostfile none", "cannot read the host file"),
        ("gather a b --alone --on-conflict last", "error|first"),
    ],
)
def test_wrong_usage(wc, tmp, arguments, phrase):
    assert wc.start(*arguments.split(), cwd=tmp).ends(2, phrase).out == ""
    assert os.listdir(tmp) == ["runner"]


def test_an_empty_destination_is_not_taken_for_the_default(wc, model):
    wc.start("broadcast", model, "", "--alone").ends(2, "DST")


def test_a_path_cannot_steer_the_terminal(wc, tmp):
    member = wc.start("broadcast", tmp / "a\x1b[2J\nb", "--alone", "--json").ends(
        1, r"a\x1b[2J\x0ab"
    )
    assert member.err.count("\n") == 1
    assert member.report["error_detail"]["path"].endswith(r"a\x1b[2J\x0ab")


def test_a_link_that_changes_midway(wc, tmp, dst):
    source = write_tree(tmp / "src", {"a": b"early", "b": noise(MIB // 2)})
    (source / "link").symlink_to("a")
    members = wc.broadcast(source, [dst], *SLOWLY)
    wait_until(lambda: staged_bytes(dst))
    (source / "next").symlink_to("b")
    (source / "next").rename(source / "link")
    all_end(members, 1, source / "link", "changed during the transfer")
