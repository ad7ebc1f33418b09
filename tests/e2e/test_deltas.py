"""With an earlier version at both ends, only what has changed travels."""

import re

import pytest
from harness import (
    MIB,
    all_end,
    contents,
    faults,
    noise,
    safetensors,
    snapshot,
    staged_bytes,
    stepped,
    wait_until,
    weights,
    write_tree,
)

SIZE = 4 * MIB
OLDER = {f"layer.{n}": weights(SIZE // 8, n) for n in range(8)}
OLD = {name: stepped(data, seed=1) for name, data in OLDER.items()}
NEW = {name: stepped(data, seed=2) for name, data in OLD.items()}
SMALL = SIZE // 100  # the weights that change take as much


def model_of(tensors, **metadata):
    return {"model.safetensors": safetensors(tensors, **metadata), "config.json": b"{}"}


@pytest.fixture
def step(tmp):
    return write_tree(tmp / "ckpt/step-2", model_of(NEW, step="a longer header"))


def start(wc, tmp, words, bases, *flags, envs=None):
    """Rank R has bases[R] in nR/old, and `words` gives its command."""
    members = []
    for rank, base in enumerate(bases):
        if base is not None:
            write_tree(tmp / f"n{rank}/old", base)
        own = [*words(rank), "--reuse", tmp / f"n{rank}/old", *flags]
        members.append(wc.rank(rank, len(bases), *own, env=(envs or {}).get(rank)))
    return members


def broadcast(wc, tmp, source, bases, *flags, **options):
    def words(rank):
        return ["broadcast", source, *([tmp / f"n{rank}/new"] if rank else [])]

    root = all_end(start(wc, tmp, words, bases, *flags, **options))
    for rank in range(1, len(bases)):
        assert contents(tmp / f"n{rank}/new") == ({} if "--dry-run" in flags else contents(source))
    return root


def pull(wc, tmp, source, bases, *flags):
    url = f"weightcast://127.0.0.1:{wc.agent(tmp / 'ckpt', *wc.flags).port}{source}"
    root = all_end(start(wc, tmp, lambda rank: ["pull", url, tmp / f"n{rank}/new"], bases, *flags))
    for rank in range(len(bases)):
        assert contents(tmp / f"n{rank}/new") == ({} if "--dry-run" in flags else contents(source))
    return root


def is_small(root):
    return [wire < SMALL for wire in root.column("wire_bytes_received")]


@pytest.mark.usefixtures("each_transport")
def test_a_step_costs_about_a_byte_for_each_changed_weight(wc, tmp, step):
    root = broadcast(wc, tmp, step, [model_of(OLD)] * 4)
    (wire,) = set(root.column("wire_bytes_received")[1:])
    assert wire < 1.3 * SIZE / 2 / 100
    assert root.column("wire_bytes_sent")[0] == wire
    assert root.column("bytes_changed")[1] == pytest.approx(SMALL, rel=0.05)
    assert re.search(r"; 1\.0\d% of the weights changed, \d+.* KiB on the wire in all", root.err)


def test_another_order_and_another_split_cost_nothing(wc, tmp):
    names = sorted(OLD, reverse=True)
    shards = {
        f"part-{n}.safetensors": safetensors({name: OLD[name] for name in names[n::3]})
        for n in range(3)
    }
    root = broadcast(wc, tmp, write_tree(tmp / "split", shards), [model_of(OLD)] * 3)
    assert max(root.column("wire_bytes_received")) < SMALL / 10
    assert root.column("bytes_reused")[2] == SIZE


@pytest.mark.parametrize("odd", ["missing", "older", "damaged", "cut short"])
@pytest.mark.parametrize("command", [broadcast, pull])
def test_a_member_with_another_base_costs_nobody_else(wc, tmp, step, odd, command):
    bases = [model_of(OLD) for _ in range(4)]
    whole = bases[1]["model.safetensors"]
    damaged = whole[:MIB] + b"?" + whole[MIB + 1 :]
    other = {"older": safetensors(OLDER), "damaged": damaged, "cut short": whole[: 3 * MIB]}
    bases[1] = {"model.safetensors": other[odd]} if odd in other else None
    write_tree(tmp / "ckpt/step-1", bases[0])
    root = command(wc, tmp, step, bases, "--compress", "always")
    assert is_small(root) == [True, False, True, True]
    most = {"damaged": 0.1, "cut short": 0.3}.get(odd, 0.75)
    assert root.column("wire_bytes_received")[1] < most * SIZE
    assert root.column("chunks_damaged") == [0] * 4


def test_a_member_without_a_base_gets_no_delta_that_nobody_needs(wc, tmp, step):
    bases = [model_of(OLD), None, model_of(OLD)]
    root = broadcast(wc, tmp, step, bases, "--compress", "never")
    assert root.column("wire_bytes_received")[1] == root.report["bytes"]


def test_what_has_not_changed_since_an_older_base_is_still_reused(wc, tmp):
    frozen = {"frozen": noise(SIZE)}
    source = write_tree(tmp / "new", frozen | model_of(NEW))
    root = broadcast(wc, tmp, source, [frozen | model_of(OLD), frozen | model_of(OLDER)])
    assert root.column("bytes_reused")[1] >= SIZE


def test_an_unrelated_base_changes_nothing(wc, tmp, step):
    unrelated = model_of({name: weights(len(data), 99) for name, data in OLD.items()})
    root = broadcast(wc, tmp, step, [unrelated] * 3, "--compress", "always")
    assert round(root.column("wire_bytes_received")[2] / SIZE, 1) == 0.7
    assert "compression saved" in root.err


def test_without_the_base_at_the_source_equal_chunks_are_reused(wc, tmp, step):
    assert is_small(broadcast(wc, tmp, step, [None, contents(step)])) == [True, True]


def test_a_second_reuse_folder_still_gives_equal_chunks(wc, tmp, step):
    write_tree(tmp / "second", contents(step))
    assert is_small(broadcast(wc, tmp, step, [{"other": b"x"}] * 2, "--reuse", tmp / "second")) == [
        True,
        True,
    ]


def test_more_deltas_than_fit_in_memory_are_passed_on(wc, tmp):
    old = weights(MIB) * 64
    new = bytearray(old)
    new[::2] = noise(len(old) // 2)
    source = write_tree(tmp / "new", {"weights": bytes(new)})
    bases = [{"weights": old}, {"weights": old[2:]}, {"weights": old}]
    root = broadcast(wc, tmp, source, bases, "--compress", "never")
    assert 32 * MIB < root.column("wire_bytes_received")[2] < 0.7 * len(new)


@pytest.mark.parametrize("command", ["all-gather", "gather"])
def test_gathering(wc, tmp, command):
    def shards(tensors):
        return {f"rank-{n}.pt": b"odd" + tensors[f"layer.{n}"] for n in range(4)}

    for rank, (name, data) in enumerate(shards(NEW).items()):
        write_tree(tmp / f"n{rank}/new", {name: data})
    bases = [shards(OLD)] * 4
    if command == "gather":  # each has only its own
        bases[1:] = [dict([shard]) for shard in shards(OLD).items()][1:]
    root = all_end(start(wc, tmp, lambda rank: [command, tmp / f"n{rank}/new"], bases))
    assert contents(tmp / "n0/new") == shards(NEW)
    assert is_small(root) == [True] * 4


def test_in_a_ring_a_member_without_a_base_passes_deltas_on(wc, tmp):
    old = {f"rank-{n}": OLD[f"layer.{n}"] for n in range(4)}
    for rank in range(4):
        write_tree(
            tmp / f"n{rank}/new", {f"rank-{rank}": NEW[f"layer.{rank}"] if rank != 1 else b"new"}
        )
    root = all_end(
        start(wc, tmp, lambda rank: ["all-gather", tmp / f"n{rank}/new"], [old, None, old, old])
    )
    assert is_small(root) == [True, False, True, True]
    assert contents(tmp / "n1/new") == contents(tmp / "n2/new")


@pytest.mark.usefixtures("each_transport")
@pytest.mark.parametrize("members", [1, 3])
def test_an_agent_finds_the_base_under_any_name(wc, tmp, step, members):
    write_tree(tmp / "ckpt/another name", model_of(OLD))
    write_tree(tmp / "ckpt/old", model_of(OLDER))
    assert is_small(pull(wc, tmp, step, [model_of(OLD)] * members)) == [True] * members


def test_an_agent_uses_no_base_outside_its_exports(wc, tmp, step):
    (tmp / "ckpt/step-1").symlink_to(write_tree(tmp / "secret", model_of(OLD)))
    (write_tree(tmp / "ckpt/step-0", {"config.json": b"{}"}) / "model.safetensors").symlink_to(
        tmp / "secret/model.safetensors"
    )
    assert is_small(pull(wc, tmp, step, [model_of(OLD)])) == [False]


@pytest.mark.parametrize("command", [broadcast, pull])
def test_a_dry_run_says_what_the_real_one_costs(wc, tmp, step, command):
    write_tree(tmp / "ckpt/step-1", model_of(OLD))
    bases = [model_of(OLD), None, model_of(OLD)]
    dry = command(wc, tmp, step, bases, "--dry-run")
    assert re.search(r"dry run: .*; 1\.0\d% of the weights changed", dry.err)
    assert max(sum(carried.values()) for carried in dry.column("carried")) < SMALL / 10
    assert dry.column("bytes_received")[1] == dry.report["bytes"]
    real = command(wc, tmp, step, bases)
    assert dry.column("wire_bytes_received")[2] == pytest.approx(
        real.column("wire_bytes_received")[2], rel=0.01
    )


def test_a_damaged_delta_is_made_up_for(wc, tmp, step):
    root = broadcast(wc, tmp, step, [model_of(OLD)] * 3, envs={1: faults(damage=1)})
    assert root.column("chunks_damaged")[1] == 1


@pytest.mark.parametrize("rank", [0, 1])
def test_a_base_that_changes_meanwhile_costs_only_bytes(wc, tmp, step, rank):
    def words(rank):
        return ["broadcast", step, *([tmp / f"n{rank}/new"] if rank else [])]

    members = start(wc, tmp, words, [model_of(OLD)] * 3, envs={0: faults(read_ms=10)})
    wait_until(lambda: staged_bytes(tmp / "n1") > 0)
    with (tmp / f"n{rank}/old/model.safetensors").open("r+b") as file:
        file.seek(MIB)
        file.write(stepped(weights(MIB), 2))
        file.truncate()
    all_end(members)
    assert contents(tmp / "n1/new") == contents(tmp / "n2/new") == contents(step)


def test_the_base_is_only_read(wc, tmp, step):
    bases = [write_tree(tmp / f"n{rank}/old", model_of(OLD)) for rank in range(2)]
    before = [snapshot(base, identity=True) for base in bases]
    assert is_small(broadcast(wc, tmp, step, [None, None])) == [True, True]
    assert [snapshot(base, identity=True) for base in bases] == before
