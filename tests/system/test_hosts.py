"""What takes separate hosts to show: their addresses, their mounts and their disks."""

import os
import re
import subprocess
import uuid

import pytest
from cluster import start_ranks, write_model
from harness import (
    KIB,
    MIB,
    RDMA,
    RDMA_ENVIRONMENT,
    all_end,
    contents,
    noise,
    snapshot,
    staged_bytes,
    staging_areas,
    wait_until,
    write_tree,
)


def test_docker0_and_a_host_name_that_resolves_to_loopback(wc, make_lab):
    lab = make_lab(3)
    model = write_model(lab)
    before = {}
    for host in range(3):
        lab.ip(host, "link add docker0 up mtu 9000 type bridge")
        lab.ip(host, "address add 172.17.0.1/16 dev docker0")
        (lab.disk(host) / "hosts").write_text(
            f"127.0.1.1 n{host}\n" + "10.77.0.1 n0\n" * (host > 0)
        )
        before[host] = "mount --bind /mnt/hosts /etc/hosts"
    all_end(start_ranks(wc, lab, "broadcast", "/mnt/model", before=before))
    assert snapshot(lab.disk(2) / "model") == snapshot(model)


@pytest.mark.parametrize(
    ("flags", "network"),
    [([], 1), (["--interface", "eth0"], 0), (["--interface", "10.77.0.0/16"], 0)],
)
def test_data_avoids_the_network_that_host_names_lead_to(wc, make_lab, flags, network):
    lab = make_lab(3)
    lab.add_network(1)
    write_model(lab)
    all_end(start_ranks(wc, lab, "broadcast", "/mnt/model", *flags))
    for host in (0, 1):
        assert lab.sent(host, network) > 2 * MIB > 20 * lab.sent(host, 1 - network)


def test_a_network_that_does_not_connect_is_passed_over(wc, make_lab):
    lab = make_lab(2)
    lab.add_network(1)
    lab.ip(1, "link set eth1 arp off")
    model = write_model(lab)
    all_end(start_ranks(wc, lab, "broadcast", "/mnt/model"))
    assert snapshot(lab.disk(1) / "model") == snapshot(model)


def test_rdma_uses_two_cards_together(wc, make_lab):
    lab = make_lab(2, mbit=100)
    lab.add_network(1)
    model = write_model(lab, 32 * MIB)
    arguments = ["broadcast", "/mnt/model", *RDMA, "--limit-rate", "32M"]
    root = all_end(start_ranks(wc, lab, *arguments, env=RDMA_ENVIRONMENT))
    assert root.column("transport") == ["rdma", "rdma"]
    assert min(lab.sent(0, 0), lab.sent(0, 1)) > MIB
    assert snapshot(lab.disk(1) / "model") == snapshot(model)


def as_another_machine(lab, host):
    """Shell code after which only a mark can show that a folder is shared."""
    (lab.root / f"boot{host}").write_text(str(uuid.uuid4()))
    return f"mount --bind {lab.root}/boot{host} /proc/sys/kernel/random/boot_id\n"


def mount(lab, host, folder, name):
    folder.mkdir(exist_ok=True)
    (lab.disk(host) / name).mkdir(exist_ok=True)
    return f"mount --bind {folder} /mnt/{name}\n"


@pytest.mark.parametrize("destination", ["data", "data/new"])
def test_one_name_is_shared_on_some_hosts_and_private_on_others(wc, make_lab, destination):
    lab = make_lab(4)
    model = write_model(lab)
    before = {host: as_another_machine(lab, host) for host in range(4)}
    for host in (1, 3):
        before[host] += mount(lab, host, lab.root / "data", "data")

    root = all_end(
        start_ranks(wc, lab, "broadcast", "/mnt/model", f"/mnt/{destination}", before=before)
    )

    assert root.column("shares_with") == [None, None, None, 1]
    assert root.column("bytes_received")[3] == 0
    assert (
        snapshot(lab.root / destination) == snapshot(lab.disk(2) / destination) == snapshot(model)
    )
    assert not staging_areas(lab.root)


@pytest.mark.parametrize("recognised", [True, False])
def test_the_source_seen_through_a_shared_mount_is_untouched(wc, make_lab, recognised):
    lab = make_lab(3)
    model = write_model(lab)
    untouched = snapshot(model, identity=True)
    before = {1: mount(lab, 1, model, "copy") + ("" if recognised else as_another_machine(lab, 1))}
    root = all_end(start_ranks(wc, lab, "broadcast", "/mnt/model", "/mnt/copy", before=before))
    assert snapshot(model, identity=True) == untouched
    assert root.column("bytes_received") == [0, 0, root.report["bytes"]]


def test_machines_that_gather_in_one_shared_folder_move_nothing(wc, make_lab):
    lab = make_lab(3)
    shared = write_tree(lab.root / "step", {f"{n}.bin": noise(MIB, n) for n in range(2)})
    write_tree(lab.disk(2) / "step", {"2.bin": b"private"})
    before = {
        host: as_another_machine(lab, host) + mount(lab, host, shared, "step") for host in (0, 1)
    }
    root = all_end(start_ranks(wc, lab, "all-gather", "/mnt/step", before=before))
    assert root.column("bytes_received") == [7, 0, 2 * MIB]
    assert contents(shared) == contents(lab.disk(2) / "step")


def test_a_disk_that_is_too_small_says_so_and_the_rest_finish(wc, make_lab):
    lab = make_lab(3)
    model = write_model(lab)
    before = {1: "mount -t tmpfs -o size=1m tmpfs /mnt"}
    root, small, last = start_ranks(wc, lab, "broadcast", "/mnt/model", before=before)
    small.ends(1, "n1: /mnt/model: not enough space", "needed", "(1048576 bytes) free")
    all_end([root, last], 3)
    assert root.column("bytes_received")[1] == 0
    assert snapshot(lab.disk(2) / "model") == snapshot(model)


def test_a_dense_file_past_4_gib(wc, make_lab):
    lab = make_lab(2)
    block, size = noise(MIB), (4 << 30) + 3 * MIB
    (lab.disk(0) / "model").mkdir()
    with (lab.disk(0) / "model/big").open("wb") as file:
        for offset in range(0, size, MIB):
            file.write(offset.to_bytes(8, "big") + block[8:])
    all_end(start_ranks(wc, lab, "broadcast", "/mnt/model"))
    assert os.path.getsize(lab.disk(1) / "model/big") == size
    with (lab.disk(1) / "model/big").open("rb") as file:
        for offset in range(0, size, MIB):
            same = file.read(MIB) == offset.to_bytes(8, "big") + block[8:]
            assert same, offset


def test_a_stream_whose_path_dies_by_itself_is_opened_again(wc, make_lab):
    """As when a firewall forgets it. The rest fits the sender's buffer, so no write fails."""
    lab = make_lab(2)
    model = write_tree(lab.disk(0) / "model", {"weights": noise(32 * KIB)})
    flags = ["--limit-rate", "8K", "--peer-timeout", 4, "-v"]
    members = start_ranks(wc, lab, "broadcast", "/mnt/model", *flags)
    wait_until(lambda: staged_bytes(lab.disk(1)))
    sockets = subprocess.check_output(lab.on(1, ["ss", "-tniOH"]), text=True)
    rows = re.findall(r"^ESTAB +\S+ +\S+ +\S+:(\d+) .*bytes_received:(\d+)", sockets, re.M)
    port = max(rows, key=lambda row: int(row[1]))[0]
    lab.ip(0, f"rule add ipproto tcp dport {port} blackhole")
    all_end(members)
    assert "broke: Connection timed out" in members[1].err
    assert contents(lab.disk(1) / "model") == contents(model)
