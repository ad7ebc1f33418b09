"""Members that are slow, that go away, and that come back."""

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
    staged_bytes,
    staging_areas,
    wait_until,
    write_tree,
)

PATIENTLY = ["--peer-timeout", 600]


@pytest.mark.parametrize("victim", [1, 2])
@pytest.mark.usefixtures("each_transport")
def test_a_frozen_member_is_routed_around_and_finishes_when_it_wakes(wc, tmp, small, victim):
    members = wc.broadcast(small, copies(tmp, 3), *SLOWLY, *PATIENTLY)
    wait_until(lambda: staged_bytes(tmp / "n3"))
    members[victim].signal(signal.SIGSTOP)
    wait_until(lambda: all((tmp / f"n{rank}/dst").exists() for rank in {1, 2, 3} - {victim}))
    members[victim].signal(signal.SIGCONT)
    all_end(members)
    assert all(contents(copy) == contents(small) for copy in copies(tmp, 3))


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("victim", [1, 2])
def test_a_restarted_member_finishes_too(wc, tmp, small, victim, late):
    members = wc.broadcast(small, copies(tmp, 2), *SLOWLY, *PATIENTLY)
    wait_until(lambda: staged_bytes(tmp / "n2") > MIB // 8)
    members[victim].signal(signal.SIGKILL)
    wait_until(lambda: "600 s to come back" in members[0].err)
    wait_until(lambda: not late or (tmp / f"n{3 - victim}/dst").exists())
    members[victim] = wc.rank(victim, 3, "broadcast", small, tmp / f"n{victim}/dst", *PATIENTLY)
    root = all_end(members)
    assert root.column("bytes_reused")[victim] > 0
    assert contents(tmp / f"n{victim}/dst") == contents(small)
    assert not staging_areas(tmp)


@pytest.mark.usefixtures("each_transport")
def test_the_only_receiver_can_be_restarted(wc, tmp, small):
    root, first = wc.broadcast(small, copies(tmp, 1), *SLOWLY, *PATIENTLY)
    wait_until(lambda: staged_bytes(tmp))
    first.signal(signal.SIGKILL)
    all_end([root, wc.rank(1, 2, "broadcast", small, tmp / "n1/dst")])
    assert contents(tmp / "n1/dst") == contents(small)


def test_a_restart_with_another_command_is_refused(wc, tmp, small):
    root, first, other = wc.broadcast(small, copies(tmp, 2), *SLOWLY, *PATIENTLY)
    wait_until(lambda: staged_bytes(tmp))
    first.signal(signal.SIGKILL)
    wc.rank(1, 3, "broadcast", small, tmp / "n1/dst", "--delete").ends(1, "another command")
    all_end([root, other], 3)


def test_a_follower_takes_over_from_a_killed_writer(wc, tmp, small):
    root, writer, *followers = wc.broadcast(
        small, [tmp / "n1/dst"] * 3, *SLOWLY, "--peer-timeout", 3
    )
    wait_until(lambda: staged_bytes(tmp))
    writer.signal(signal.SIGKILL)
    all_end([root, *followers], 3)
    assert root.column("shares_with")[2:] == [None, 2]
    assert contents(tmp / "n1/dst") == contents(small)
    assert not staging_areas(tmp)


def uneven_all_gather(wc, tmp, *flags):
    """Rank 1's one small file has gone round long before rank 0's large one."""
    files = [{"large": noise(MIB)}, {"small": b"x" * 100}, {}, {}]
    nodes = [write_tree(tmp / f"n{rank}", own) for rank, own in enumerate(files)]
    members = wc.group("all-gather", [[node] for node in nodes], *SLOWLY, *flags)
    wait_until(lambda: staged_bytes(nodes[3]) > MIB // 8)
    return members, nodes, files[0] | files[1]


@pytest.mark.usefixtures("each_transport")
def test_an_all_gather_survives_an_owner_whose_files_have_got_out(wc, tmp):
    members, nodes, union = uneven_all_gather(wc, tmp, "--peer-timeout", 3)
    members.pop(1).signal(signal.SIGKILL)
    all_end(members, 3, "rank 1 was lost")
    assert contents(nodes[0]) == contents(nodes[3]) == union


def test_a_restarted_owner_keeps_its_own_files_untouched(wc, tmp):
    members, nodes, union = uneven_all_gather(wc, tmp, *PATIENTLY)
    before = (nodes[1] / "small").stat()
    members[1].signal(signal.SIGKILL)
    members[1] = wc.rank(1, 4, "all-gather", nodes[1])
    all_end(members)
    assert contents(nodes[1]) == union
    assert (nodes[1] / "small").stat().st_ctime_ns == before.st_ctime_ns


def test_all_fail_when_an_owner_dies_with_bytes_that_nobody_has(wc, tmp, small):
    """It has read and sealed everything, for its own copy, and sent only a part."""
    paths = [[small, tmp / f"n{rank}/dst"] for rank in range(3)]
    first, owner, last = wc.group(
        "broadcast", paths, "--root", 1, "--limit-rate", "64K", *PATIENTLY
    )
    wait_until(lambda: (tmp / "n1/dst").exists() and staged_bytes(tmp / "n0"))
    owner.signal(signal.SIGKILL)
    all_end([first, last], 1, "rank 1 was lost", "only holder")
    assert staged_bytes(tmp / "n0") > 0


def test_chunks_that_a_relay_damages_come_from_another_holder(wc, tmp, small):
    root = all_end(wc.broadcast(small, copies(tmp, 3), envs={1: faults(garble=10**9)}))
    assert all(contents(copy) == contents(small) for copy in copies(tmp, 3))
    assert root.column("bytes_sent")[0] > root.report["bytes"]


def test_a_slow_disk_is_named_and_the_others_finish_first(wc, tmp):
    source = write_tree(tmp / "src", {"weights": noise(48 * MIB)})
    envs = {2: faults(write_ms=40)}
    root, *_ = wc.broadcast(source, copies(tmp, 4), "--limit-rate", "12M", envs=envs)
    wait_until(lambda: all((tmp / f"n{rank}/dst").exists() for rank in (1, 3, 4)))
    assert not (tmp / "n2/dst").exists()
    root.signal(signal.SIGINT)
    root.ends(1, "(rank 2) has a slow disk")
    assert root.column("slow")[2] == "disk"


def test_min_members_goes_ahead_without_those_that_never_join(wc, tmp, small):
    flags = ["--min-members", 2, "--join-timeout", 2]
    members = [wc.rank(rank, 3, "broadcast", small, tmp / f"n{rank}", *flags) for rank in (0, 2)]
    root = all_end(members, 3, "rank 1 never joined")
    assert root.column("state") == ["complete", "failed", "complete"]
    assert contents(tmp / "n2") == contents(small)


def test_min_members_lets_a_gather_do_without_a_listing_but_not_with_too_few(wc, tmp, small):
    flags = ["--min-members", 2, "--join-timeout", 2]
    wc.rank(0, 3, "gather", small, tmp / "all", *flags).ends(1, "never joined")
    all_end([wc.rank(rank, 3, "gather", small, tmp / "all", *flags) for rank in (0, 1)], 3)
    assert contents(tmp / "all") == contents(small)


def test_a_latecomer_does_not_make_a_partial_gather_look_whole(wc, tmp, small):
    flags = [*SLOWLY, "--min-members", 2, "--join-timeout", 1]
    sources = [
        tmp / "none",
        write_tree(small, {"more": noise(MIB)}),
        write_tree(tmp / "late", {"x": b"x"}),
    ]
    members = [wc.rank(r, 3, "all-gather", sources[r], tmp / f"n{r}/dst", *flags) for r in (0, 1)]
    wait_until(lambda: staged_bytes(tmp / "n0"))
    wc.rank(2, 3, "all-gather", sources[2], tmp / "n2/dst").ends(1, "joined too late")
    all_end(members, 3, "joined too late")


def test_an_all_gather_of_two_survives_a_restart(wc, tmp):
    """The lone relay cannot publish until the other has read its files."""
    nodes = [write_tree(tmp / "n0", {"large": noise(MIB)}), write_tree(tmp / "n1", {"small": b"x"})]
    root, first = wc.group("all-gather", [[node] for node in nodes], *SLOWLY, *PATIENTLY)
    wait_until(lambda: staged_bytes(nodes[0]) and staged_bytes(nodes[1]) > MIB // 8)
    first.signal(signal.SIGKILL)
    all_end([root, wc.rank(1, 2, "all-gather", nodes[1])])
    assert contents(nodes[0]) == contents(nodes[1])


def test_a_member_that_freezes_before_the_start_holds_nobody_up(wc, tmp, small):
    def start(rank):
        return wc.rank(rank, 3, "broadcast", small, tmp / f"n{rank}", "-v", *PATIENTLY)

    root, frozen = start(0), start(1)
    wait_until(lambda: "(rank 1) joined" in root.err)
    frozen.signal(signal.SIGSTOP)
    last = start(2)
    wait_until((tmp / "n2").exists)
    frozen.signal(signal.SIGCONT)
    all_end([root, frozen, last])
    assert contents(tmp / "n1") == contents(small)


@pytest.mark.parametrize(
    ("victim", "folder", "shares_with"), [(1, "n1", 2), (2, "n1", 1), (2, "n2", None)]
)
def test_a_restarted_member_looks_again_for_who_shares_its_folder(
    wc, tmp, victim, folder, shares_with
):
    source = write_tree(tmp / "src", {"weights": noise(MIB)})
    members = wc.broadcast(source, [tmp / "n1/dst"] * 2, *SLOWLY, *PATIENTLY)
    wait_until(lambda: staged_bytes(tmp))
    members[victim].signal(signal.SIGKILL)
    members[victim] = wc.rank(victim, 3, "broadcast", source, tmp / folder / "dst")
    root = all_end(members)
    assert root.column("shares_with")[victim] == shares_with
    assert contents(tmp / folder / "dst") == contents(source)
