"""Members, disks and networks that fail while the bytes flow."""

import errno
import signal

import pytest
from harness import (
    MIB,
    SLOWLY,
    all_end,
    contents,
    copies,
    faults,
    staged_bytes,
    staging_areas,
    wait_until,
)


def test_every_member_receives_and_serves_at_once(wc, tmp, model):
    wc.broadcast(model, copies(tmp, 3), *SLOWLY)
    wait_until(lambda: staged_bytes(tmp / "n3"))
    assert 0 < staged_bytes(tmp / "n1") < 4 * MIB
    assert not any(path.exists() for path in copies(tmp, 3))


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP])
@pytest.mark.usefixtures("each_transport")
def test_the_others_finish_without_a_lost_member_and_name_it(wc, tmp, small, fate):
    root, first, victim, last = wc.broadcast(small, copies(tmp, 3), *SLOWLY, "--peer-timeout", 2)
    wait_until(lambda: staged_bytes(tmp / "n3"))
    victim.signal(fate)
    all_end([root, first, last], 3, "rank 2")
    assert root.column("state") == ["complete", "complete", "failed", "complete"]
    assert contents(tmp / "n3/dst") == contents(small)
    assert not (tmp / "n2/dst").exists()


def test_allow_partial(wc, tmp, model):
    (tmp / "file").touch()
    root, good, bad = wc.broadcast(model, [tmp / "good", tmp / "file"], "--allow-partial")
    assert [member.wait() for member in (root, good, bad)] == [0, 0, 1]
    assert root.report["ok"] is False


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.usefixtures("each_transport")
def test_nobody_hangs_when_rank_0_is_lost_with_the_source(wc, tmp, model, fate):
    root, *others = wc.broadcast(model, copies(tmp, 2), *SLOWLY, "--peer-timeout", 2)
    wait_until(lambda: staged_bytes(tmp / "n2"))
    root.signal(fate)
    all_end(others, 1, "rank 0 was lost")
    assert staged_bytes(tmp / "n2") > 0


@pytest.mark.usefixtures("each_transport")
def test_the_job_fails_when_the_only_holder_is_lost(wc, tmp, model):
    paths = [[model, tmp / "n0/dst"], [model], [model, tmp / "n2/dst"]]
    first, holder, last = wc.group("broadcast", paths, "--root", 1, *SLOWLY)
    wait_until(lambda: staged_bytes(tmp / "n0"))
    holder.signal(signal.SIGKILL)
    all_end([first, last], 1, "rank 1 was lost", "only holder")
    assert staged_bytes(tmp / "n0") > 0


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.usefixtures("each_transport")
def test_ctrl_c_anywhere_stops_everyone(wc, tmp, model, rank):
    members = wc.broadcast(model, copies(tmp, 2), *SLOWLY)
    wait_until(lambda: staged_bytes(tmp / "n2"))
    members[rank].signal(signal.SIGINT)
    root = all_end(members, 1, f"interrupted on rank {rank}")
    assert root.report["error_detail"]["code"] == "cancelled"
    assert not any(path.exists() for path in copies(tmp, 2))


def test_ctrl_c_works_while_the_group_forms(wc, model):
    members = [wc.rank(rank, 3, "broadcast", model, "--verbose") for rank in range(2)]
    wait_until(lambda: "(rank 1) joined" in members[0].err)
    members[1].signal(signal.SIGINT)
    all_end(members, 1, "interrupted on rank 1")


def test_ctrl_c_works_while_rank_0_is_frozen(wc, tmp, model):
    root, member = wc.broadcast(model, copies(tmp, 1), *SLOWLY, "--peer-timeout", 600)
    wait_until(lambda: staged_bytes(tmp))
    root.signal(signal.SIGSTOP)
    member.signal(signal.SIGINT)
    assert member.wait() == 1


def test_the_time_limit_names_who_was_awaited(wc, tmp, model):
    members = wc.broadcast(model, copies(tmp, 1), *SLOWLY, "--timeout", 2)
    all_end(members, 1, "time limit of 2 s ran out while waiting for", "(rank 1)")


def test_a_damaged_chunk_is_fetched_again_and_never_passed_on(wc, tmp, model):
    root = all_end(wc.broadcast(model, copies(tmp, 2), envs={1: faults(damage=3)}))
    _, unlucky, next_in_line = root.column("bytes_received")
    assert unlucky > next_in_line == root.report["bytes"]
    assert contents(tmp / "n1/dst") == contents(tmp / "n2/dst") == contents(model)


def test_a_member_that_damages_everything_gives_up(wc, tmp, small):
    root, broken, last = wc.broadcast(small, copies(tmp, 2), "-vv", envs={1: faults(damage=10**9)})
    broken.ends(1, "weights", "came damaged 4 times")
    # Each rest is the coordinator's chance to find another holder.
    assert broken.err.count("broke: it delivers damaged chunks") >= 2
    all_end([root, last], 3)
    assert not (tmp / "n1/dst").exists()


@pytest.mark.parametrize(
    ("fault", "phrase"),
    [
        ({"write": 3}, "Input/output error"),
        ({"hang": 3}, "the disk has not answered for 2 s"),
        ({"free_bytes": MIB}, "bytes) needed, 1.00 MiB (1048576 bytes) free"),
    ],
)
def test_a_bad_disk_fails_its_member_alone(wc, tmp, model, fault, phrase):
    envs = {1: faults(**fault)}
    root, bad, last = wc.broadcast(model, copies(tmp, 2), "--peer-timeout", 2, envs=envs)
    bad.ends(1, phrase, tmp / "n1")
    all_end([root, last], 3, phrase)
    assert contents(tmp / "n2/dst") == contents(model)
    assert not (tmp / "n1/dst").exists()


def test_a_root_whose_own_copy_fails_still_serves(wc, tmp, model):
    paths = [[model, tmp / f"n{rank}/dst"] for rank in range(2)]
    root, other = wc.group("broadcast", paths, envs={0: faults(write=2)})
    root.ends(1, "Input/output error")
    other.ends(3)
    assert contents(tmp / "n1/dst") == contents(model)
    assert not staging_areas(tmp / "n1")


def test_a_relay_whose_file_system_has_no_sendfile_copies(wc, tmp, model):
    all_end(wc.broadcast(model, copies(tmp, 2), envs={1: faults(sendfile=errno.EINVAL)}))
    assert contents(tmp / "n2/dst") == contents(model)


def test_a_relay_that_hangs_in_sendfile_holds_nobody_up(wc, tmp, small):
    flags = [*SLOWLY, "--peer-timeout", 2]
    members = wc.broadcast(small, copies(tmp, 2), *flags, envs={1: faults(sendfile=-1)})
    assert {member.wait() for member in members} <= {0, 1, 3}
    assert contents(tmp / "n2/dst") == contents(small)
