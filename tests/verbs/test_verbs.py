"""What only real verbs can show. These run inside ./guest, one at a time."""

import resource
import subprocess

import pytest
from harness import MIB, RDMA, SLOWLY, all_end, contents, copies, staged_bytes, wait_until


def system(command):
    subprocess.run(command.split(), check=True)


@pytest.fixture
def second_card():
    system("ip link add roce1 mtu 9000 up type dummy")
    system("ip address add 203.0.113.1/24 dev roce1")
    system("rdma link add rxe1 type rxe netdev roce1")
    yield
    system("ip link delete roce1")


@pytest.fixture
def unplug():
    yield lambda: system("ip link set roce0 down")
    system("ip link set roce0 up")
    system("ip address replace 198.51.100.1/24 dev roce0")


def packets(card):
    with open(f"/sys/class/infiniband/{card}/ports/1/hw_counters/rcvd_pkts") as counter:
        return int(counter.read())


def test_auto_takes_the_card_and_doctor_says_so(wc, tmp, model):
    assert all_end(wc.broadcast(model, copies(tmp, 2))).column("transport") == ["rdma"] * 3
    assert contents(tmp / "n2/dst") == contents(model)
    assert "verbs on rxe0; auto takes it" in wc.run("doctor").out


@pytest.mark.parametrize("entries", [128, 4096])
def test_reads_have_room_whatever_the_size_of_the_receive_queue(wc, tmp, small, entries):
    wc.environment["FI_VERBS_RX_SIZE"] = str(entries)
    assert all_end(wc.broadcast(small, copies(tmp, 1))).column("transport") == ["rdma"] * 2


@pytest.fixture
def card_without_an_address():
    system("ip link add bare0 mtu 9000 up type dummy")
    system("rdma link add rxe2 type rxe netdev bare0")
    yield
    system("ip link delete bare0")


@pytest.mark.usefixtures("card_without_an_address")
def test_a_card_without_an_address_is_left_out(wc, tmp, small):
    root = all_end(wc.broadcast(small, copies(tmp, 1)))
    assert root.column("fallback") == [None] * 2
    assert "verbs on rxe0; auto takes it" in wc.run("doctor").out


def test_an_agent(wc, tmp, model):
    source = f"weightcast://127.0.0.1:{wc.agent(model).port}{model}"
    assert wc.run("pull", source, tmp / "dst", "--json").column("transport") == ["rdma"]
    assert contents(tmp / "dst") == contents(model)


@pytest.mark.usefixtures("second_card")
def test_two_cards_are_used_together(wc, tmp, model):
    before = packets("rxe0")
    assert all_end(wc.broadcast(model, copies(tmp, 1))).column("transport") == ["rdma"] * 2
    assert min(packets("rxe0") - before, packets("rxe1")) > 50


def test_a_low_limit_on_locked_memory_binds_only_the_unprivileged(wc, tmp, small):
    def broadcast(name, *flags, **options):
        return wc.start(
            *["broadcast", small, tmp / name, "--local", 2, "--json", *flags],
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_MEMLOCK, (MIB, MIB)),
            **options,
        )

    def unprivileged(command):
        return ["setpriv", "--bounding-set=-ipc_lock", *command]

    phrases = ["only 1.00 MiB may be locked", "ulimit -l unlimited"]
    assert broadcast("a").ends(0).column("fallback") == [None] * 2
    assert broadcast("b", wrap=unprivileged).ends(0, *phrases).column("transport") == ["tcp"] * 2
    broadcast("c", *RDMA, wrap=unprivileged).ends(1, *phrases)


# These come last, since a Soft-RoCE device that has lost its address makes no further connection.


def test_a_card_that_goes_down_midway(wc, tmp, model, unplug):
    members = wc.broadcast(model, copies(tmp, 2), *RDMA, *SLOWLY)
    wait_until(lambda: staged_bytes(tmp / "n2") > MIB // 8)
    unplug()
    system("ip address flush dev roce0")
    root = all_end(members)
    assert root.column("transport") == ["mixed"] * 3
    assert contents(tmp / "n2/dst") == contents(model)


def test_a_port_that_is_down(wc, tmp, small, unplug):
    unplug()
    phrases = ["port 1 of rxe0 is down", "check its cable"]
    root = all_end(wc.broadcast(small, copies(tmp, 1))).ends(0, *phrases)
    assert root.column("transport") == ["tcp"] * 2
    wc.start("broadcast", small, tmp / "dst", "--alone", *RDMA).ends(1, *phrases)
    assert phrases[0] in wc.run("doctor").out
