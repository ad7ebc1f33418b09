"""all-gather and gather."""

import signal

import pytest
from harness import KIB, all_end, contents, noise, snapshot, staging_areas, wait_until, write_tree

SHARD = 300 * KIB
COMMON = {"meta/config.json": noise(70 * KIB, 99)}


def shard(rank):
    return {f"shards/{rank}.bin": noise(SHARD, rank)}


def union(count):
    return {name: data for rank in range(count) for name, data in (shard(rank) | COMMON).items()}


@pytest.fixture
def nodes(tmp):
    return [write_tree(tmp / f"n{rank}", shard(rank) | COMMON) for rank in range(3)]


def test_everyone_gets_the_union_and_each_file_travels_once(wc, tmp, nodes):
    own = [snapshot(node / "meta", identity=True) for node in nodes]
    root = all_end(wc.group("all-gather", [[node] for node in [*nodes, tmp / "empty-handed"]]))

    for node in [*nodes, tmp / "empty-handed"]:
        assert contents(node) == union(3)
    assert root.column("bytes_received") == [2 * SHARD] * 3 + [root.report["bytes"]]
    assert [snapshot(node / "meta", identity=True) for node in nodes] == own
    assert not staging_areas(tmp)

    again = all_end(wc.group("all-gather", [[node] for node in nodes]))
    assert again.column("bytes_received") == again.column("files_written") == [0, 0, 0]


def test_into_another_folder(wc, tmp, nodes):
    before = [snapshot(node, identity=True) for node in nodes]
    all_end(wc.group("all-gather", [[node, f"{node}-all"] for node in nodes]))
    assert [contents(tmp / f"n{rank}-all") for rank in range(3)] == [union(3)] * 3
    assert [snapshot(node, identity=True) for node in nodes] == before


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("root", [0, 2])
def test_gather_fills_the_root_alone(wc, tmp, nodes, root, in_place):
    paths = [[node] if in_place else [node, f"{node}-all"] for node in nodes]
    all_end(wc.group("gather", paths, "--root", root))
    assert contents(nodes[root] if in_place else tmp / f"n{root}-all") == union(3)
    assert contents(nodes[1]) == shard(1) | COMMON
    assert not (tmp / "n1-all").exists()


def test_gather_from_more_members_than_links(wc, tmp):
    sources = [write_tree(tmp / f"n{rank}", shard(rank) | COMMON) for rank in range(6)]
    all_end(wc.group("gather", [[source, tmp / "all"] for source in sources], "--buffers", 1))
    assert contents(tmp / "all") == union(6)


@pytest.mark.parametrize("flags", [[], ["--buffers", 1]])
def test_ranks_with_sources_of_their_own_and_one_destination_a_node(wc, tmp, flags):
    sources = [write_tree(tmp / f"rank{rank}", shard(rank) | COMMON) for rank in range(6)]
    paths = [[source, tmp / f"node{rank % 2}"] for rank, source in enumerate(sources)]
    root = all_end(wc.group("all-gather", paths, *flags))
    assert contents(tmp / "node0") == contents(tmp / "node1") == union(6)
    assert root.column("bytes_received") == [5 * SHARD] * 2 + [0] * 4


def test_ranks_that_share_a_nodes_folder(wc, nodes):
    root = all_end(wc.group("all-gather", [[node] for node in nodes * 2]))
    assert [contents(node) for node in nodes] == [union(3)] * 3
    assert root.column("bytes_received") == [2 * SHARD] * 3 + [0] * 3


def test_single_files_in_one_shared_folder_are_left_as_they_are(wc, tmp):
    folder = write_tree(tmp / "shared", {f"{rank}.bin": noise(SHARD, rank) for rank in range(3)})
    before = snapshot(folder, identity=True)
    root = all_end(wc.group("all-gather", [[folder / f"{rank}.bin"] for rank in range(3)]))
    assert snapshot(folder, identity=True) == before
    assert root.column("bytes_received") == [0, 0, 0]


@pytest.mark.parametrize("other", [b"same size", b"another size"])
@pytest.mark.parametrize("command", ["all-gather", "gather"])
def test_a_conflict_is_an_error_before_anything_is_published(wc, nodes, command, other):
    write_tree(nodes[0], {"step": b"SAME SIZE"})
    write_tree(nodes[2], {"step": other})
    before = [snapshot(node, identity=True) for node in nodes]
    members = wc.group(command, [[node] for node in nodes])
    all_end(members, 1, "step: ", "(rank 0) and", "(rank 2) hold different", "--on-conflict")
    assert [snapshot(node, identity=True) for node in nodes] == before


def test_with_first_the_lowest_rank_wins_and_a_loser_keeps_its_own(wc, tmp, nodes):
    write_tree(nodes[0], {"step": b"zero"})
    write_tree(nodes[1], {"step": b"one!"})
    write_tree(tmp / "n3", {"step": b"three"})
    paths = [[nodes[0]], [nodes[1]], [nodes[2]], [tmp / "n3", tmp / "n3-all"]]

    root = all_end(wc.group("all-gather", paths, "--on-conflict", "first"))

    steps = [contents(folder)["step"] for folder in [*nodes, tmp / "n3", tmp / "n3-all"]]
    assert steps == [b"zero", b"one!", b"zero", b"three", b"zero"]
    assert root.column("changes") == [[], [{"kind": "kept", "path": "step"}], [], []]
    assert "(rank 1) kept its own step" in root.err
    assert not staging_areas(tmp)


def test_a_losers_file_survives_when_its_folder_is_the_roots_destination(wc, tmp):
    write_tree(tmp / "a", {"step": b"a", "extra": b"x"})
    write_tree(tmp / "b", {"step": b"b"})
    all_end(wc.group("gather", [[tmp / "a", tmp / "b"], [tmp / "b"]], "--on-conflict", "first"))
    assert contents(tmp / "b") == {"step": b"b", "extra": b"x"}


def test_an_empty_union_is_an_error(wc, tmp):
    all_end(wc.group("all-gather", [[tmp / "a"], [tmp / "b"]]), 1, "nothing to gather")
    (tmp / "b/folder").mkdir(parents=True)
    all_end(wc.group("gather", [[tmp / "a"], [tmp / "b"]]), 1, "nothing to gather")
    assert not (tmp / "a").exists()


def test_nothing_is_published_without_every_listing(wc, tmp, nodes):
    def start(rank):
        return wc.rank(rank, 3, "gather", nodes[rank], tmp / "all", "-v", "--peer-timeout", 2)

    root, frozen = start(0), start(1)
    wait_until(lambda: "(rank 1) joined" in root.err)
    frozen.signal(signal.SIGSTOP)
    all_end([root, start(2)], 1, "rank 1 was lost")
    assert not (tmp / "all").exists()


def test_others_files_are_not_written_through_a_members_own_link(wc, tmp, nodes):
    outside = write_tree(tmp / "outside", {"x": b"x"})
    (nodes[0] / "extra").symlink_to(outside)
    write_tree(nodes[1], {"extra/y": b"y"})
    members = wc.group("all-gather", [[node] for node in nodes])
    members[0].ends(1, "through a link")
    all_end(members[1:], 3)
    assert contents(outside) == {"x": b"x"}


@pytest.mark.parametrize("same_source", [True, False])
def test_a_source_is_untouched_whoever_writes_its_folder(wc, tmp, same_source):
    write_tree(tmp, {"blobs/aa": b"weights", "other/extra": b"x"})
    source = write_tree(tmp / "snapshot", {})
    (source / "model.bin").symlink_to("../blobs/aa")
    (source / "folder").symlink_to("../blobs")
    before = snapshot(source, identity=True)
    paths = [[source], [source] if same_source else [tmp / "other", source]]
    all_end(wc.group("gather", paths, "--root", 1))
    assert snapshot(source, identity=True).items() >= before.items()
    assert (source / "extra").exists() != same_source


def test_a_destination_inside_another_members_source(wc, nodes):
    all_end(wc.group("gather", [[nodes[0], nodes[1] / "all"], [nodes[1]]]), 2, "inside the source")
    assert not (nodes[1] / "all").exists()
