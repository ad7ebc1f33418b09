"""Losing the coordinator, and members that come late to a group which has."""

import contextlib
import ctypes
import hashlib
import os
import signal
import socket
import stat
import struct

import pytest
from harness import (
    KIB,
    MIB,
    SLOWLY,
    all_end,
    connect,
    contents,
    copies,
    faults,
    free_port,
    is_running,
    noise,
    staged_bytes,
    staging_areas,
    wait_until,
    write_tree,
)
from origins import Hub, Web, file_reply

PATIENTLY = ["--peer-timeout", 600]
BRIEFLY = ["--peer-timeout", 3]
FILES = {"weights": noise(MIB)}


@pytest.fixture
def source(tmp):
    return write_tree(tmp / "source", FILES)


def reset_connections(member, port):
    """Shuts down the member's own sockets that lead to that port."""
    process, get_descriptor = os.pidfd_open(member.process.pid), 438
    for name in os.listdir(f"/proc/{member.process.pid}/fd"):
        copy = ctypes.CDLL(None).syscall(get_descriptor, process, int(name), 0)
        if copy < 0:
            continue
        if not stat.S_ISSOCK(os.fstat(copy).st_mode):
            os.close(copy)
            continue
        with socket.socket(fileno=copy) as own, contextlib.suppress(OSError):
            if own.family != socket.AF_UNIX and own.getpeername()[1] == port:
                own.shutdown(socket.SHUT_RDWR)
    os.close(process)


class Broadcast:
    """From the last rank, so that every other can be lost."""

    def __init__(self, wc, tmp, source, size, *flags, without=()):
        self.wc, self.tmp, self.source, self.size, self.flags = wc, tmp, source, size, flags
        self.members = [None if rank in without else self.start(rank) for rank in range(size)]

    def copy(self, rank):
        return self.tmp / f"n{rank}/dst"

    def start(self, rank, *more, **options):
        paths = [self.source] if rank == self.size - 1 else [self.source, self.copy(rank)]
        flags = ["--root", self.size - 1, *SLOWLY, *self.flags, *more]
        return self.wc.rank(rank, self.size, "broadcast", *paths, *flags, **options)

    def await_bytes(self, rank):
        wait_until(lambda: staged_bytes(self.copy(rank).parent) > 64 * KIB)

    def await_takeover(self, rank):
        wait_until(lambda: f"(rank {rank}) takes over" in self.members[rank].err)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP])
@pytest.mark.usefixtures("each_transport")
def test_another_member_takes_over_and_reports(wc, tmp, source, fate):
    job = Broadcast(wc, tmp, source, 4, *BRIEFLY)
    job.await_bytes(2)
    job.members[0].signal(fate)
    all_end(job.members[1:], 3, "rank 0 was")
    (reporter,) = (member for member in job.members[1:] if member.out)
    assert reporter is job.members[reporter.report["coordinator"]]
    assert "3 of 4 members complete" in reporter.err
    assert reporter.column("state") == ["failed", "complete", "complete", "complete"]
    assert reporter.column("bytes_reused")[1:3] == [0, 0], "it went on, and did not begin again"
    assert contents(job.copy(1)) == contents(job.copy(2)) == FILES


def test_it_may_happen_again_and_again(wc, tmp, source):
    job = Broadcast(wc, tmp, source, 5, *BRIEFLY)
    job.await_bytes(3)
    for rank in range(3):
        job.members[rank].signal(signal.SIGKILL)
        wait_until(lambda: any(f"rank {rank} was lost" in m.err for m in job.members[rank + 1 :]))  # noqa: B023
    all_end(job.members[3:], 3)
    assert contents(job.copy(3)) == FILES


def test_a_coordinator_that_thaws_carries_on_as_a_member(wc, tmp, source):
    job = Broadcast(wc, tmp, source, 3, *PATIENTLY)
    job.await_bytes(1)
    job.members[0].signal(signal.SIGSTOP)
    wait_until(job.copy(1).exists)
    job.members[0].signal(signal.SIGCONT)
    root = all_end(job.members)
    assert root.report["coordinator"] != 0
    assert [bool(member.out) for member in job.members] == [True, False, False]
    assert contents(job.copy(0)) == FILES


@pytest.mark.parametrize("restarted", [[0], [0, 2]])
def test_restarted_members_find_whoever_coordinates(wc, tmp, source, restarted):
    job = Broadcast(wc, tmp, source, 4, *PATIENTLY)
    job.await_bytes(2)
    for rank in restarted:
        job.members[rank].signal(signal.SIGKILL)
    wait_until(lambda: any("takes over" in member.err for member in job.members))
    for rank in restarted:
        job.members[rank] = job.start(rank)
    root = all_end(job.members)
    assert all(root.column("bytes_reused")[rank] > 0 for rank in restarted)
    assert all(contents(job.copy(rank)) == FILES for rank in range(3))
    assert not staging_areas(tmp)


def test_a_member_that_never_joined_finds_the_group_without_rank_0(wc, tmp, source):
    flags = ["--min-members", 3, "--join-timeout", 2, "--peer-timeout", 8]
    job = Broadcast(wc, tmp, source, 4, *flags, without=[2])
    job.await_bytes(1)
    job.members[0].signal(signal.SIGKILL)
    job.flags = flags[4:]
    job.start(2).ends(3, "rank 0 was lost")
    assert contents(job.copy(2)) == FILES


def test_a_restarted_member_relays_again(wc, tmp, source):
    paths = [[source], *([source, copy] for copy in copies(tmp, 4))]
    members = wc.group("broadcast", paths, *SLOWLY, *PATIENTLY)
    wait_until(lambda: staged_bytes(tmp / "n4"))
    for rank in 2, 3, 4:
        members[rank].signal(signal.SIGKILL)
        members[rank] = wc.rank(rank, 5, "broadcast", *paths[rank], *SLOWLY)
    root = all_end(members)
    assert max(root.column("bytes_sent")) < 1.5 * MIB, "nobody has served several"
    assert all(contents(copy) == FILES for copy in copies(tmp, 4))


def test_the_source_is_replaceable_once_its_bytes_are_elsewhere(wc, tmp, source):
    root = wc.rank(0, 3, "broadcast", source)
    fast = wc.rank(1, 3, "broadcast", source, tmp / "n1/dst")
    slow = wc.rank(2, 3, "broadcast", source, tmp / "n2/dst", *SLOWLY)
    wait_until((tmp / "n1/dst").exists)
    root.signal(signal.SIGKILL)
    all_end([fast, slow], 3, "rank 0 was lost")
    assert contents(tmp / "n2/dst") == FILES


@pytest.mark.parametrize("shard", [100, MIB])
def test_a_gather_that_loses_rank_0_publishes_all_or_nothing(wc, tmp, shard):
    """The small shard has gone round, with its seal, and the large one has not."""
    files = [{"first": noise(shard)}, {"second": noise(MIB, 1)}, {"third": b"3"}]
    sources = [write_tree(tmp / f"n{rank}/own", own) for rank, own in enumerate(files)]
    paths = [[source, source.with_name("dst")] for source in sources]
    members = wc.group("all-gather", paths, *SLOWLY, *BRIEFLY)
    wait_until(lambda: staged_bytes(tmp / "n2") > MIB // 4)
    members[0].signal(signal.SIGKILL)
    all_end(members[1:], 3 if shard == 100 else 1, "rank 0 was lost")
    whole = files[0] | files[1] | files[2] if shard == 100 else {}
    assert contents(tmp / "n1/dst") == contents(tmp / "n2/dst") == whole


def test_members_that_share_a_folder_go_on_when_its_writer_was_the_coordinator(wc, tmp, source):
    paths = [[source, tmp / "n0/dst"]] * 3 + [[source]]
    members = wc.group("broadcast", paths, "--root", 3, *SLOWLY, *BRIEFLY)
    wait_until(lambda: staged_bytes(tmp / "n0"))
    members[0].signal(signal.SIGKILL)
    all_end(members[1:], 3)
    assert contents(tmp / "n0/dst") == FILES
    assert not staging_areas(tmp)


def test_the_setup_begins_again_if_rank_0_is_lost_in_it(wc, tmp, source):
    """Rank 0's own disk holds up the round in which the members mark their destinations."""
    job = Broadcast(wc, tmp, source, 3, *BRIEFLY, without=[0])
    first = job.start(0, *PATIENTLY, env=faults(mkdir_hang=1))
    wait_until(lambda: staging_areas(tmp / "n1"))
    assert not staged_bytes(tmp)
    first.signal(signal.SIGKILL)
    all_end(job.members[1:], 3, "rank 0 was lost")
    assert contents(job.copy(1)) == FILES
    assert not staging_areas(tmp / "n1")


def test_a_member_that_begins_again_takes_up_what_it_had_staged(wc, tmp, source):
    """Its connection to the coordinator is reset, so it is lost and then recalled."""
    job = Broadcast(wc, tmp, source, 3, *PATIENTLY)
    job.await_bytes(1)
    reset_connections(job.members[1], wc.port)
    root = all_end(job.members)
    assert root.column("bytes_reused")[1] > 0
    assert contents(job.copy(1)) == FILES
    assert not staging_areas(tmp)


def test_a_pull_goes_on_and_reads_its_origin_about_once(wc, tmp, serve):
    files = {"weights.bin": noise(6 * MIB)}
    web = serve(Web, files)
    members = wc.pull([f"{web.url}/weights.bin"], copies(tmp, 4), "--limit-rate", "2M", *BRIEFLY)
    wait_until(lambda: staged_bytes(tmp / "n4") > MIB)
    members[0].signal(signal.SIGKILL)
    all_end(members[1:], 3, "rank 0 was lost")
    assert all(contents(copy) == files for copy in copies(tmp, 4)[1:])
    assert web.content_sent() < 9 * MIB


def test_a_stated_hash_is_checked_after_a_takeover(wc, tmp, serve):
    files = {"model.bin": noise(4 * MIB)}
    cdn = serve(Web)
    hub = serve(Hub, files, cdn)
    cdn.answer = lambda request: file_reply(request, noise(4 * MIB, 1))
    flags = ["--limit-rate", "2M", *BRIEFLY]
    members = wc.pull(["hf://org/model"], copies(tmp, 3), *flags, env=hub.environment)
    wait_until(lambda: staged_bytes(tmp / "n3") > MIB)
    members[0].signal(signal.SIGKILL)
    all_end(members[1:], 1, hashlib.sha256(files["model.bin"]).hexdigest())
    assert not any(copy.exists() for copy in copies(tmp, 3))


def test_started_members_end_with_a_rank_0_that_they_have_replaced(wc, tmp, source):
    """A pull of theirs goes on while it is frozen."""
    root = wc.start("pull", source, tmp / "out", "--local", 3, *SLOWLY, *PATIENTLY)
    wait_until(lambda: staged_bytes(tmp / "out"))
    children = root.children()
    root.signal(signal.SIGSTOP)
    wait_until((tmp / "out/2").exists)
    root.signal(signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, children)))
    assert len(children) == 2


def test_a_member_of_another_job_is_not_taken_in(wc, tmp, source):
    """It waits for another rank 0, on the ports that this job searches and calls."""
    ports = ["--port-range", f"{wc.port + 1}-{wc.port + 9}"]
    job = Broadcast(wc, tmp, source, 3, *PATIENTLY, *ports)
    job.await_bytes(1)
    job.members[0].signal(signal.SIGKILL)
    job.await_takeover(1)
    place = ["--rank", 1, "--world-size", 3, "--coordinator", f"127.0.0.2:{free_port()}"]
    other = wc.start("broadcast", source, tmp / "other", *place, *ports, "--join-timeout", 2)
    other.ends(1, "did not form")
    all_end([job.start(0), *job.members[1:]])


def test_a_caller_without_the_token_cannot_take_over(wc, tmp, source):
    port = wc.port + 1
    job = Broadcast(wc, tmp, source, 3, *PATIENTLY, without=[1])
    job.members[1] = job.start(1, "--port-range", port)
    job.await_bytes(1)
    claim, wrong_token = 7, b"\1"
    with connect(port) as caller, caller.makefile("rb") as answers:
        caller.sendall((b"\x89WCAST\r\n" + struct.pack("<HHQ", 2, 1, 0)).ljust(64, b"\0"))
        assert len(answers.read(64)) == 64
        caller.sendall(struct.pack("<BIIQQQ", claim, 2, 1, 0, 0, 0) + bytes(32))
        assert answers.read() == wrong_token + bytes(32)

    # Nor is a process without it taken for rank 0's replacement.
    job.members[0].signal(signal.SIGKILL)
    job.await_takeover(1)
    stranger = job.start(0, "--join-timeout", 2, env={"WEIGHTCAST_TOKEN": "another"})
    stranger.ends(1, "token")
    all_end([job.start(0), *job.members[1:]])
