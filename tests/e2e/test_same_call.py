"""A member that arrives during a transfer has to be making that call."""

import signal

import pytest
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

MODEL = {"weights": b"the model"}
DATA = {"rows": noise(MIB // 2)}
FLAGS = [*SLOWLY, "--delete", "--peer-timeout", 600]
WITHOUT_ONE = ["--min-members", 2, "--join-timeout", 1, "--limit-rate", "16K"]


@pytest.fixture
def nodes(tmp):
    """The script's first call has put the model everywhere. Its second is for the data."""
    for rank in range(3):
        write_tree(tmp / f"n{rank}/model", MODEL)
    write_tree(tmp / "n0/data", DATA)
    return tmp


@pytest.mark.parametrize(
    "paths",
    [
        lambda rank, name: [f"n{rank}/{name}"],
        lambda rank, name: [f"n0/{name}", f"n{rank}/{name}"],
        lambda rank, name: ["unused" if rank else f"n0/{name}", f"n{rank}/{name}"],
        lambda rank, name: ["n0/data", f"n{rank}/{name}"],
    ],
)
def test_a_script_that_restarts_at_its_top_is_refused(wc, nodes, paths):
    def start(rank, name):
        return wc.rank(rank, 3, "broadcast", *paths(rank, name), *FLAGS, cwd=nodes)

    root, other, victim = (start(rank, "data") for rank in range(3))
    wait_until(lambda: staged_bytes(nodes / "n2"))
    other.signal(signal.SIGSTOP)  # keeps the transfer running
    victim.signal(signal.SIGKILL)
    before = snapshot(nodes / "n2/model", identity=True)

    start(2, "model").ends(1, "same call", "n2/model", "n2/data", "--call-id")

    assert snapshot(nodes / "n2/model", identity=True) == before
    assert "rank 2 was refused" in root.err
    victim = start(2, "data")
    wait_until((nodes / "n2/data").exists)
    other.signal(signal.SIGCONT)
    all_end([root, other, victim])
    assert contents(nodes / "n2/data") == DATA


@pytest.mark.parametrize(
    ("late", "flags", "admitted"),
    [
        (["n2/data"], [], True),
        (["n0/data", "elsewhere"], [], True),
        (["elsewhere"], ["--call-id", "data"], True),
        (["elsewhere"], [], False),
        (["n2/model"], [], False),
        (["n2/data"], ["--call-id", "other"], False),
    ],
)
def test_a_member_that_was_never_seen_shows_its_call(wc, nodes, late, flags, admitted):
    common = [*WITHOUT_ONE, *(["--call-id", "data"] if flags else [])]
    for rank in (0, 1):
        wc.rank(rank, 3, "broadcast", f"n{rank}/data", *common, cwd=nodes)
    wait_until(lambda: staged_bytes(nodes / "n1"))

    member = wc.rank(2, 3, "broadcast", *late, *flags, cwd=nodes)

    if admitted:
        wait_until(lambda: staged_bytes(nodes) > staged_bytes(nodes / "n1") + MIB // 32)
    else:
        member.ends(1, "another command" if flags else "same call")
        assert staged_bytes(nodes / "n2") == 0
        assert contents(nodes / "n2/model") == MODEL


@pytest.mark.parametrize(
    ("command", "paths"),
    [
        ("broadcast", "step-{step} n{rank}/dst"),
        ("all-gather", "step-{step}/rank{rank} n{rank}/dst"),
        ("broadcast", "step-2 n{rank}/step-{step} --delete"),
    ],
)
def test_an_earlier_step_is_not_taken_for_this_one(wc, tmp, command, paths):
    def start(rank, step):
        words = paths.format(rank=rank, step=step).split()
        return wc.rank(rank, 3, command, *words, *WITHOUT_ONE, cwd=tmp)

    for folder in ("step-2/rank0", "step-2/rank2", "step-1/rank1", "n1/step-1"):
        write_tree(tmp / folder, {folder[-5:]: DATA["rows"]})
    start(0, 2), start(2, 2)
    wait_until(lambda: staged_bytes(tmp / "n2"))
    start(1, 1).ends(1, "same call")


def test_a_call_id_keeps_another_call_out_while_the_group_forms(wc, nodes):
    calls = [
        [f"{nodes}/n{rank}/{name}", "--call-id", name]
        for rank, name in enumerate(["data", "model"])
    ]
    all_end(wc.group("broadcast", calls, "--delete"), 1, "--call-id data", "--call-id model")
    assert contents(nodes / "n1/model") == MODEL


def test_the_one_member_with_other_paths_is_named_under_delete(wc, nodes):
    paths = [[nodes / "n0/data"], [nodes / "n0/data", nodes / "n1/data"], [nodes / "n2/copy"]]
    all_end(wc.group("broadcast", paths, "--delete")).ends(0, "(rank 2) gives", "--call-id")


def test_two_jobs_of_a_launcher_that_share_a_port_do_not_mix(wc, nodes):
    def start(rank, job):
        env = {"RANK": str(rank), "WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": job}
        place = ["--coordinator", f"127.0.0.1:{wc.port}"]
        return wc.start("broadcast", nodes / f"n{rank}" / job, *place, "--delete", env=env)

    root, stranger = start(0, "data"), start(1, "model")
    wait_until(lambda: "another job" in root.err)
    all_end([root, start(1, "data")])
    assert stranger.process.poll() is None
    assert contents(nodes / "n1/model") == MODEL
