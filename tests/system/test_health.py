"""Bad hosts on real links, and `weightcast status` on nodes of their own."""

import json
import signal
import subprocess

import pytest
from cluster import needs, on, start_ranks, write_model
from harness import MIB, SLOWLY, all_end, snapshot, staged_bytes, wait_until
from servers import conda_program

pytestmark = pytest.mark.alone


def published(lab, hosts):
    return all((lab.disk(host) / "model").exists() for host in hosts)


@pytest.mark.parametrize(
    ("host", "direction", "blame"),
    [(1, "down", "downlink"), (2, "up", "uplink"), (3, "both", "downlink")],
)
def test_a_slow_link_is_named_and_holds_nobody_up(wc, make_lab, host, direction, blame):
    lab = make_lab(5, mbit=100)
    model = write_model(lab, 64 * MIB)
    lab.set_rate(host, 10, direction)
    members = start_ranks(wc, lab, "broadcast", "/mnt/model")
    wait_until(lambda: published(lab, set(range(5)) - {host}))
    assert lab.sent(host) < 32 * MIB, "the others did not get their copies through it"
    lab.set_rate(host, 1000)
    lab.set_rate(4, 1000)
    root = all_end(members)
    assert root.column("slow") == [blame if rank == host else None for rank in range(5)]
    assert f"n{host} (rank {host}) has a slow {blame}" in root.err
    assert snapshot(lab.disk(host) / "model") == snapshot(model)


def test_an_unplugged_host_is_routed_around_and_finishes_when_plugged_in(wc, make_lab):
    lab = make_lab(4, mbit=100)
    model = write_model(lab, 32 * MIB)
    members = start_ranks(wc, lab, "broadcast", "/mnt/model", "--peer-timeout", 600)
    wait_until(lambda: staged_bytes(lab.disk(3)))
    lab.unplug(2)
    wait_until(lambda: published(lab, [1, 3]))
    lab.replug(2)
    all_end(members)
    assert snapshot(lab.disk(2) / "model") == snapshot(model)


def test_a_large_group_uses_trees_and_survives_a_kill(wc, make_lab):
    lab = make_lab(36, mbit=20)
    model = write_model(lab, 6 * MIB)
    members = start_ranks(wc, lab, "broadcast", "/mnt/model", "--peer-timeout", 5)
    wait_until(lambda: staged_bytes(lab.disk(35)))
    members.pop(3).signal(signal.SIGKILL)
    root = all_end(members, 3)
    assert max(root.column("bytes_sent")) < 4 * root.report["bytes"], "no member is a hub"
    assert all(
        snapshot(lab.disk(host) / "model") == snapshot(model) for host in set(range(36)) - {3}
    )


@pytest.fixture
def busy_lab(wc, make_lab):
    lab = make_lab(3)
    write_model(lab, 64 * MIB)
    members = start_ranks(wc, lab, "broadcast", "/mnt/model", *SLOWLY)
    wait_until(lambda: staged_bytes(lab.disk(2)))
    return lab, members


def test_status_finds_every_group_on_the_node_while_rank_0_is_frozen(wc, busy_lab):
    lab, members = busy_lab
    wc.start("broadcast", "/mnt/model", "/mnt/copies", "--local", 2, *SLOWLY, wrap=on(lab, 0))

    def ask(host, *flags):
        return wc.run("status", "--timeout", 1, *flags, wrap=on(lab, host)).out

    def sizes():
        return sorted(json.loads(line)["processes"] for line in ask(0, "--json").splitlines())

    wait_until(lambda: sizes() == [2, 3])
    assert "3 processes on 3 hosts: running" in ask(2, "n0")
    members[0].signal(signal.SIGSTOP)
    assert f"INCOMPLETE  rank 0 (n0, pid {members[0].process.pid})" in ask(2)


def test_watch_goes_on_until_the_group_ends(wc, busy_lab):
    lab, members = busy_lab
    watcher = wc.start("status", "--watch", "--json", wrap=on(lab, 1))
    wait_until(lambda: watcher.out.count("\n") >= 2)
    members[0].signal(signal.SIGINT)
    all_end(members, 1)
    assert watcher.wait() == 0
    wc.start("status", wrap=on(lab, 1)).ends(1, "n1: no weightcast group")


def test_nc_is_a_client(busy_lab):
    command = busy_lab[0].on(1, ["nc", "-N", "127.0.0.1", "28029"])
    answer = subprocess.run(command, input="status\n", capture_output=True, text=True, check=True)
    assert "3 processes on 3 hosts" in answer.stdout


@pytest.fixture(scope="module")
def ncclras():
    return conda_program("ncclras", "nccl")


@needs("ncclras")
@pytest.mark.parametrize("flags", [[], ["-v", "-t", "3"]])
def test_ncclras_is_a_client(ncclras, busy_lab, flags):
    command = busy_lab[0].on(2, [ncclras, "-h", "127.0.0.1", "-p", "28029", *flags])
    answer = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "3 processes on 3 hosts: running, as rank 2 sees it" in answer.stdout
    assert ("rank 1 (n1" in answer.stdout.split("round trips")[0]) or not flags
