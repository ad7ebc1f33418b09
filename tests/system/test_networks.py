"""Racks, firewalls, long links and partitions, on real links."""

import signal

import pytest
from cluster import on, start_ranks, write_model
from harness import (
    MIB,
    SLOWLY,
    all_end,
    contents,
    noise,
    snapshot,
    staged_bytes,
    wait_until,
    write_tree,
)
from lab import Uplink
from servers import start_nginx

SIZE = 16 * MIB
PORTS = "30000-30100"


def in_racks(size):
    return {host: f"export WEIGHTCAST_LOCALITY=pod/rack{host % 2}" for host in range(size)}


def have_copies(lab, hosts, original):
    return all(snapshot(lab.disk(host) / "model") == snapshot(original) for host in hosts)


@pytest.mark.parametrize("told_by", ["variable", "slurm", "host file"])
def test_a_broadcast_enters_a_rack_once(wc, make_lab, tmp, told_by):
    lab = make_lab(6, mbit=400)
    lab.split([1, 3, 5], Uplink())
    model = write_model(lab, SIZE)
    if told_by == "host file":
        (tmp / "hosts").write_text("".join(f"n{h} slots=8 locality=r{h % 2}\n" for h in range(6)))
        flags = ["--hostfile", tmp / "hosts", "--rsh", lab.remote_shell()]
        wc.run("broadcast", "/mnt/model", *flags, wrap=on(lab, 0))
    else:
        slurm = {h: f"export SLURM_TOPOLOGY_ADDR=spine.leaf{h % 2}.n{h}" for h in range(6)}
        before = slurm if told_by == "slurm" else in_racks(6)
        all_end(start_ranks(wc, lab, "broadcast", "/mnt/model", before=before))
    assert SIZE < lab.sent_across() < 1.1 * SIZE
    assert have_copies(lab, range(6), model)


def test_a_slow_uplink_is_not_laid_on_hosts_and_repair_stays_in_the_rack(wc, make_lab):
    lab = make_lab(8, mbit=400)
    lab.split([1, 3, 5, 7], Uplink(mbit=50))
    model = write_model(lab, 2 * SIZE)
    flags = ["--peer-timeout", 4]
    members = start_ranks(wc, lab, "broadcast", "/mnt/model", *flags, before=in_racks(8))
    wait_until(lambda: staged_bytes(lab.disk(7)) > SIZE)
    members.pop(5).signal(signal.SIGKILL)
    root = all_end(members, 3)
    assert root.column("slow") == [None] * 8
    assert lab.sent_across() < 1.2 * 2 * SIZE
    assert have_copies(lab, [1, 3, 7], model)


def test_a_pull_enters_a_rack_once(wc, make_lab):
    lab = make_lab(7, mbit=400)
    lab.split([1, 3, 5], Uplink())
    files = {"w.bin": noise(SIZE)}
    write_tree(lab.disk(6) / "www", files)
    start_nginx(lab, 6)
    arguments = ["pull", "http://n6/w.bin", "/mnt/model"]
    all_end(start_ranks(wc, lab, *arguments, before=in_racks(6), members=6))
    assert lab.sent_across(inwards_only=True) < 1.1 * SIZE
    assert contents(lab.disk(5) / "model") == files


@pytest.mark.parametrize("command", ["broadcast", "all-gather"])
def test_two_that_cannot_reach_each_other_are_routed_around_and_named(wc, make_lab, command):
    lab = make_lab(4, mbit=400)
    lab.block(1, 2)
    model = write_model(lab)
    members = start_ranks(wc, lab, command, "/mnt/model", "--peer-timeout", 600)
    root = all_end(members)
    assert "n1 (rank 1) and n2 (rank 2) cannot reach each other" in root.err
    assert root.column("unreachable") == [[], [2], [1], []]
    assert root.column("slow") == [None] * 4
    assert contents(lab.disk(2) / "model") == contents(model)


@pytest.mark.parametrize("tls", [[], ["--tls"]])
def test_a_member_that_accepts_no_connections_calls_out(wc, make_lab, tls):
    lab = make_lab(3, mbit=100)
    lab.firewall(1, PORTS)
    model = write_model(lab, SIZE)
    flags = ["--port-range", PORTS, "--peer-timeout", 600, "--streams", 2, *tls]
    root = all_end(start_ranks(wc, lab, "broadcast", "/mnt/model", *flags))
    assert (
        "n2 (rank 2) cannot connect to n1 (rank 1), so the connection was made the other way"
        in root.err
    )
    assert root.column("bytes_sent")[1] >= SIZE
    assert have_copies(lab, [1, 2], model)


def test_a_long_path_gets_more_streams_and_no_blame(wc, make_lab):
    lab = make_lab(4, mbit=400)
    lab.split([1, 3], Uplink(round_trip=0.04))
    model = write_model(lab, 2 * SIZE)
    small_windows = dict.fromkeys(range(4), "sysctl -qw net.ipv4.tcp_wmem='4096 16384 262144'")
    members = start_ranks(wc, lab, "broadcast", "/mnt/model", "--verbose", before=small_windows)
    root = all_end(members)
    assert "the distance is the limit: 2 streams" in members[1].err + members[3].err
    assert root.column("slow") == [None] * 4
    assert lab.sent_across() < 1.3 * 2 * SIZE, "the two sites are told apart by their round trips"
    assert have_copies(lab, range(4), model)


def test_a_restarted_member_is_found_though_rank_0s_host_is_gone(wc, make_lab):
    lab = make_lab(4, mbit=100)
    model = write_tree(lab.disk(3) / "model", {"weights": noise(MIB)})
    arguments = ["broadcast", "/mnt/model", "--root", 3, *SLOWLY, "--peer-timeout", 8]
    members = start_ranks(wc, lab, *arguments)
    wait_until(lambda: staged_bytes(lab.disk(2)))
    lab.unplug(0)
    wait_until(lambda: "takes over" in members[1].err)
    members[2].signal(signal.SIGKILL)
    place = ["--rank", 2, "--world-size", 4, "--coordinator", "n0"]
    members[2] = wc.start(*arguments, *place, wrap=on(lab, 2))
    all_end(members[1:], 3, "rank 0 was lost")
    assert have_copies(lab, [1, 2], model)


def test_a_member_whose_link_goes_down_for_a_while_unseats_nobody(wc, make_lab):
    lab = make_lab(3, mbit=100)
    model = write_model(lab, MIB)
    flags = [*SLOWLY, "--peer-timeout", 600, "--verbose"]
    members = start_ranks(wc, lab, "broadcast", "/mnt/model", *flags)
    wait_until(lambda: staged_bytes(lab.disk(2)))
    lab.ip(2, "link set eth0 down")
    wait_until(
        lambda: "offering to coordinate" in members[2].err and (lab.disk(1) / "model").exists()
    )
    lab.ip(2, "link set eth0 up")
    assert all_end(members).report["coordinator"] == 0
    assert have_copies(lab, [2], model)


@pytest.mark.parametrize("heals", [True, False])
def test_a_partition_has_a_coordinator_on_each_side_and_does_no_harm(wc, make_lab, heals):
    lab = make_lab(4, mbit=100)
    lab.split([2, 3], Uplink())
    whole = {f"shard-{host}": noise(MIB // 4, host) for host in range(4)}
    for host, name in enumerate(whole):
        write_tree(lab.disk(host) / "own", {name: whole[name]})
        write_tree(lab.disk(host) / "model", {"old": b"old"})
    flags = ["--delete", *SLOWLY, "--peer-timeout", 600 if heals else 4]
    members = start_ranks(wc, lab, "all-gather", "/mnt/own", "/mnt/model", *flags)
    wait_until(lambda: all(staged_bytes(lab.disk(host)) for host in range(4)))
    lab.set_uplink(up=False)
    wait_until(lambda: "takes over" in members[2].err + members[3].err)
    lab.set_uplink(up=heals)
    all_end(members, 0 if heals else 1)
    for host in range(4):
        assert contents(lab.disk(host) / "model") == (whole if heals else {"old": b"old"})
