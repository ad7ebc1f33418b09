"""Fewer bytes on the wire, and the same on the disk."""

import re

import pytest
from harness import KIB, MIB, all_end, contents, copies, faults, noise, weights, write_tree

ALWAYS = ["--compress", "always"]
NEVER = ["--compress", "never"]
SIZE = 2 * MIB


@pytest.fixture
def bf16(tmp):
    """As in a real file, a header of odd length comes first."""
    return write_tree(tmp / "bf16", {"model.safetensors": b"{} " + weights(SIZE - 3)})


def shares(root, way="received"):
    """By rank, the wire's bytes as a share of the plain ones, to one digit."""
    pairs = zip(root.column(f"wire_bytes_{way}"), root.column(f"bytes_{way}"), strict=True)
    return [round(wire / plain, 1) if plain else None for wire, plain in pairs]


def pull_from(wc, agent, source, destinations, *flags):
    url = f"weightcast://127.0.0.1:{agent.port}{source}"
    root = all_end(wc.pull([url], destinations, *flags))
    assert all(contents(copy) == contents(source) for copy in destinations)
    return root


@pytest.mark.usefixtures("each_transport")
def test_a_broadcast_counts_both_and_says_what_it_saved(wc, tmp, bf16):
    root = all_end(wc.broadcast(bf16, copies(tmp, 3), *ALWAYS))
    assert all(contents(copy) == contents(bf16) for copy in copies(tmp, 3))
    assert root.column("bytes_received") == [0, SIZE, SIZE, SIZE]
    assert shares(root) == [None, 0.7, 0.7, 0.7]
    assert sum(root.column("wire_bytes_sent")) == sum(root.column("wire_bytes_received"))
    assert sum(root.column("carried")[3].values()) == root.column("wire_bytes_received")[3]
    assert re.search(r"; compression saved 3\d%", root.err)


@pytest.mark.parametrize("flags", [[], ["--tls"]], ids=["plain", "tls"])
def test_it_is_on_by_default_where_the_link_is_the_limit(wc, tmp, bf16, flags):
    root = all_end(wc.broadcast(bf16, copies(tmp, 2), "--limit-rate", "1M", *flags))
    assert contents(tmp / "n2/dst") == contents(bf16)
    assert max(shares(root)[1:]) < 0.9


def test_it_stops_where_the_cpu_is_the_limit(wc, tmp, bf16):
    busy = {0: faults(busy=1)}
    root = all_end(
        wc.broadcast(bf16, copies(tmp, 1), "--limit-rate", "1M", "--streams", 1, envs=busy)
    )
    assert shares(root)[1] >= 0.9


def test_a_receiver_whose_cpu_is_the_limit_says_so(wc, tmp, bf16):
    busy = {1: faults(busy=1)}
    root = all_end(
        wc.broadcast(bf16, copies(tmp, 1), "--limit-rate", "512K", "--streams", 1, envs=busy)
    )
    assert shares(root)[1] >= 0.9


def test_a_relay_passes_on_what_it_would_not_have_compressed(wc, tmp, bf16):
    members = [wc.rank(0, 3, "broadcast", bf16, *ALWAYS, "--limit-rate", "1M")]
    members.append(wc.rank(1, 3, "broadcast", bf16, tmp / "n1/dst", env=faults(busy=1)))
    members.append(wc.rank(2, 3, "broadcast", bf16, tmp / "n2/dst"))
    assert shares(all_end(members)) == [None, 0.7, 0.7]


def test_a_member_that_says_never_neither_gets_nor_gives_any(wc, tmp, bf16):
    members = [wc.rank(0, 4, "broadcast", bf16, *ALWAYS)]
    for rank, copy in enumerate(copies(tmp, 3), 1):
        members.append(wc.rank(rank, 4, "broadcast", bf16, copy, *(NEVER if rank == 2 else ALWAYS)))
    root = all_end(members)
    assert shares(root) == [None, 0.7, 1, 1]
    assert contents(tmp / "n3/dst") == contents(bf16)


def test_noise_goes_plain_and_nothing_is_claimed(wc, tmp, model):
    root = all_end(wc.broadcast(model, copies(tmp, 2), *ALWAYS))
    assert root.column("wire_bytes_received") == root.column("bytes_received")
    assert "compression" not in root.err


def test_every_kind_of_file_arrives_as_it_was(wc, tmp):
    files = {f"short/{size}": weights(size, size) for size in range(250, 5000, 77)}
    files["text"] = b"".join(b'{"id": %d, "text": "hello"}\n' % n for n in range(30_000))
    files["zeros"] = bytes(MIB)
    files["mixed"] = weights(100_001) + noise(70_000) + files["text"][:50_000] + weights(90_000)
    source = write_tree(tmp / "source", files)
    with (source / "holes").open("wb") as file:
        file.seek(8 * MIB)
        file.write(weights(100 * KIB))
    root = all_end(wc.broadcast(source, copies(tmp, 2), *ALWAYS))
    assert contents(tmp / "n2/dst") == contents(source)
    assert (tmp / "n2/dst/holes").stat().st_blocks * 512 < MIB
    assert shares(root)[2] <= 0.3


@pytest.mark.parametrize("command", ["all-gather", "gather"])
def test_gathering(wc, tmp, command):
    shards = [{f"shard-{rank}": weights(MIB, rank)} for rank in range(3)]
    nodes = [[write_tree(tmp / f"n{rank}", own)] for rank, own in enumerate(shards)]
    root = all_end(wc.group(command, nodes, *ALWAYS))
    assert contents(tmp / "n0") == shards[0] | shards[1] | shards[2]
    assert set(shares(root)) - {None} == {0.7}


def test_members_that_were_started_take_the_choice(wc, tmp, bf16):
    root = wc.run("broadcast", bf16, tmp / "copies", "--local", 3, "--json", *NEVER)
    assert shares(root) == [None, 1, 1]


def test_a_damaged_chunk_is_fetched_again(wc, tmp, bf16):
    root = all_end(wc.broadcast(bf16, copies(tmp, 2), *ALWAYS, envs={1: faults(damage=3)}))
    assert root.column("chunks_damaged")[1] > 0
    assert all(contents(copy) == contents(bf16) for copy in copies(tmp, 2))


@pytest.mark.usefixtures("each_transport")
def test_from_an_agent_and_on_to_the_others(wc, tmp, bf16):
    root = pull_from(wc, wc.agent(bf16, *wc.flags), bf16, copies(tmp, 3), *ALWAYS)
    assert shares(root) == [0.7] * 3
    assert sum(root.column("bytes_fetched")) == SIZE


@pytest.mark.parametrize(("agent", "client"), [(NEVER, ALWAYS), (ALWAYS, NEVER)])
def test_either_end_of_a_pull_may_refuse(wc, tmp, bf16, agent, client):
    assert shares(pull_from(wc, wc.agent(bf16, *agent), bf16, copies(tmp, 1), *client)) == [1]


def test_a_damaged_chunk_from_an_agent_is_fetched_again(wc, tmp, bf16):
    agent = wc.agent(bf16, env=faults(garble=2))
    assert shares(pull_from(wc, agent, bf16, copies(tmp, 1), *ALWAYS)) == [0.7]


def test_a_pull_from_a_folder_compresses_between_members(wc, tmp, bf16):
    root = all_end(wc.pull([bf16], copies(tmp, 3), *ALWAYS))
    assert all(contents(copy) == contents(bf16) for copy in copies(tmp, 3))
    assert set(shares(root, "sent")) - {None} == {0.7}


def test_bench_takes_rank_0s_weights(wc, tmp, bf16):
    sweep = ["bench", tmp, "--local", 3, "-b", "3M", "-e", "3M", "-n", 1, *ALWAYS]
    report = wc.run(*sweep, "--weights", bf16 / "model.safetensors", "--json").report
    values = {sample["metric"]: sample["value"] for sample in report["samples"]}
    assert (values["disk_wrong"], round(values["disk_wire_share"], 1)) == (0, 0.7)
    assert "# Wire bytes" in wc.run(*sweep, "--weights", bf16 / "model.safetensors").out
    wc.start(*sweep, "--weights", bf16).ends(2, bf16, "model.safetensors")
    wc.start(*sweep, "--weights", tmp / "none").ends(1, tmp / "none", "No such file")
