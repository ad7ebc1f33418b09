"""A training loop that saves, spreads and resumes checkpoints."""

import os
import shutil
import signal

import pytest
from harness import (
    MIB,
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


def save(tmp, step, ranks):
    for rank in ranks:
        write_tree(tmp / f"n{rank}" / step, {f"__{rank}_0.distcp": f"{step} {rank}".encode()})


def spread(wc, tmp, step, *flags, command="all-gather", link=True):
    def paths(node):
        return [node / step, *(["--link", node / "latest"] if link else [])]

    return wc.group(command, [paths(tmp / f"n{rank}") for rank in range(3)], *flags)


@pytest.mark.parametrize("command", ["all-gather", "gather"])
@pytest.mark.parametrize("what", ["does not exist", "has no file"])
def test_a_member_without_its_shard_is_named_or_fails_the_call(wc, tmp, command, what):
    save(tmp, "step-1", range(3))
    all_end(spread(wc, tmp, "step-1", "--require-all", command=command))
    save(tmp, "step-2", range(2))
    if what == "has no file":
        (tmp / "n2/step-2/empty").mkdir(parents=True)

    members = spread(wc, tmp, "step-2", "--require-all", command=command)
    all_end(members, 1, "(rank 2)", what, "no destination was changed")
    assert os.readlink(tmp / "n0/latest") == "step-1"
    assert list(contents(tmp / "n0/step-2")) == ["__0_0.distcp"]

    members = spread(wc, tmp, "step-2", command=command)
    all_end([members[0], members[2]], 0, "warning", "(rank 2)", what, "--require-all")
    assert os.readlink(tmp / "n0/latest") == "step-2"


def test_ranks_that_share_a_folder_all_count_as_giving(wc, tmp, model):
    all_end(wc.group("all-gather", [[model]] * 2, "--require-all"))


def test_require_all_outweighs_min_members(wc, tmp, model):
    flags = ["--require-all", "--min-members", 1, "--join-timeout", 1]
    wc.rank(0, 2, "gather", model, tmp / "all", *flags).ends(1, "never joined")
    assert not (tmp / "all").exists()


def test_the_link_holds_when_the_volume_is_mounted_elsewhere(wc, tmp, model):
    wc.run("pull", model, tmp / "volume/steps/1", "--link", tmp / "volume/links/latest")
    (tmp / "volume").rename(tmp / "moved")
    assert contents(tmp / "moved/links/latest") == contents(model)


@pytest.mark.parametrize("resume", ["all-gather", "broadcast"])
def test_a_new_node_that_resumed_through_the_link_gets_the_link_back(wc, tmp, resume):
    save(tmp, "step-1", range(3))
    all_end(spread(wc, tmp, "step-1"))
    shutil.rmtree(tmp / "n2")
    all_end(spread(wc, tmp, "latest", command=resume, link=False))
    save(tmp, "step-2", range(3))

    all_end(spread(wc, tmp, "step-2")).ends(0, "latest.replaced")

    assert os.readlink(tmp / "n2/latest") == "step-2"
    assert contents(tmp / "n2/latest.replaced") == contents(tmp / "n0/step-1")


def test_what_marks_a_checkpoint_as_whole_appears_last(wc, tmp):
    order = ["z/shard", "zz.distcp", "a.index.json", ".metadata", "latest"]
    source = write_tree(tmp / "src", dict.fromkeys(order, b"x"))
    write_tree(tmp / "dst", {"z/other": b""})
    wc.run("pull", source, tmp / "dst", env=faults(renamed=tmp / "log"))
    assert (tmp / "log").read_text().split() == order


@pytest.fixture
def killed(wc, tmp):
    """Leaves a dead job's staging area for tmp/disk/v1."""

    def kill(fate):
        source = write_tree(tmp / "v1", {"weights": noise(MIB)})
        member = wc.start("pull", source, tmp / "disk/v1", "--limit-rate", "64K")
        wait_until(lambda: staged_bytes(tmp / "disk"))
        member.signal(fate)
        if fate == signal.SIGKILL:
            member.wait()

    return kill


@pytest.mark.parametrize("existed", [False, True])
def test_a_dead_jobs_staging_area_goes_only_when_its_room_is_needed(
    wc, tmp, model, killed, existed
):
    (tmp / "disk/v1" if existed else tmp / "disk").mkdir(parents=True)
    killed(signal.SIGKILL)
    wc.run("pull", model, tmp / "disk/v2")
    wc.start("pull", model, tmp / "disk/v3", "--dry-run", env=faults(free_bytes=MIB)).ends(
        1, "space"
    )
    assert staging_areas(tmp / "disk")
    wc.start("pull", model, tmp / "disk/v3", env=faults(free_bytes=MIB)).ends(1, "space")
    assert not staging_areas(tmp / "disk")


def test_a_live_jobs_staging_area_is_named_and_left(wc, tmp, model, killed):
    killed(signal.SIGSTOP)
    (area,) = staging_areas(tmp / "disk")
    wc.start("pull", model, tmp / "disk/v2", env=faults(free_bytes=MIB)).ends(1, "space", area)
    assert area.exists()


@pytest.mark.parametrize(("held", "status"), [(None, 1), ("other", 1), ("same", 0)])
def test_a_dry_run_checks_the_space_for_what_it_would_write(wc, tmp, model, held, status):
    files = contents(model)
    if held:
        write_tree(tmp / "dst", files if held == "same" else {n: c[::-1] for n, c in files.items()})
    members = wc.broadcast(model, [tmp / "dst"], "--dry-run", envs={1: faults(free_bytes=MIB)})
    members[1].ends(status, "not enough space" * status)


def replace_files(folder):
    for path in list(folder.rglob("weights")):
        path.unlink()
        path.write_bytes(bytes(MIB))


def overwrite_files(folder):
    for path in folder.rglob("weights"):
        with path.open("r+b") as file:
            file.write(bytes(MIB))


@pytest.mark.parametrize("spoil", [replace_files, overwrite_files, shutil.rmtree])
@pytest.mark.parametrize("victim", [0, 1])
def test_a_copy_that_changes_after_it_was_published_costs_the_others_nothing(
    wc, tmp, spoil, victim
):
    files = {f"{part}/weights": noise(MIB // 8, part) for part in range(6)}
    source = write_tree(tmp / "src", files)
    paths = [[source, tmp / f"n{rank}/dst"] for rank in range(3)]
    paths[2] += ["--limit-rate", "256K", "--chunk-size", "16K"]
    members = wc.group("broadcast", paths)
    wait_until((tmp / f"n{victim}/dst").exists)
    spoil(tmp / f"n{victim}/dst")
    root = all_end(members)
    assert contents(tmp / "n2/dst") == files
    assert root.column("chunks_damaged")[2] <= 2  # those that were on their way


@pytest.mark.parametrize("fault", [faults(write=3), faults(scribble=10**6)])
def test_the_others_finish_from_the_source_when_the_roots_copy_goes_wrong(wc, tmp, model, fault):
    paths = [[model, folder] for folder in [tmp / "n0/dst", *copies(tmp, 2)]]
    members = wc.group("broadcast", paths, "--limit-rate", "8M", envs={0: fault})
    assert {member.wait() for member in members[1:]} <= {0, 3}
    assert [contents(copy) for copy in copies(tmp, 2)] == [contents(model)] * 2
