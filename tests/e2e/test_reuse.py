"""Running it again finishes the job, and moves only what is missing or different."""

import mmap
import os
import random
import shutil
import signal

import pytest
from harness import (
    KIB,
    MIB,
    SLOWLY,
    STAGING,
    all_end,
    contents,
    faults,
    noise,
    snapshot,
    staged_bytes,
    staging_areas,
    wait_until,
    write_tree,
)

CHUNK = 32 * KIB


def overwrite(path, offset, data):
    """Keeps the size and the time, so that only the content tells."""
    status = path.stat()
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), data, offset)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_the_same_tree_again_moves_and_rewrites_nothing(wc, tmp, model):
    (model / "link").symlink_to("config.json")
    (model / "empty").touch()
    wc.run("broadcast", model, tmp / "out", "--local", 3)
    before = snapshot(tmp / "out/2", identity=True)
    root = wc.run("broadcast", model, tmp / "out", "--local", 3, "--json")
    assert root.column("bytes_sent") == root.column("files_written") == [0, 0, 0]
    assert root.column("bytes_reused") == [root.report["bytes"]] * 3
    assert snapshot(tmp / "out/2", identity=True) == before


def test_each_member_fetches_only_what_its_own_copy_lacks(wc, tmp, model):
    copies = [shutil.copytree(model, tmp / f"n{rank}") for rank in range(1, 6)]
    overwrite(copies[0] / "weights/a.bin", MIB, b"rot")
    os.truncate(copies[1] / "weights/b.bin", MIB - 2 * CHUNK)
    (copies[2] / "weights/b.bin").write_bytes(noise(MIB, 1) + b"tail")
    (copies[3] / "weights/b.bin").unlink()
    (copies[4] / "weights/a.bin").chmod(0o600)
    os.utime(copies[4] / "weights/a.bin", (1, 1))

    root = all_end(wc.broadcast(model, copies))

    assert root.column("bytes_received") == [0, CHUNK, 2 * CHUNK, 0, MIB, 0]
    assert root.column("files_written") == [0, 1, 1, 1, 1, 0]
    assert all(snapshot(copy) == snapshot(model) for copy in copies)


def test_a_replaced_file_is_not_modified_in_place(wc, tmp, model):
    copy = shutil.copytree(model, tmp / "copy")
    overwrite(model / "weights/b.bin", 0, b"new")
    with (copy / "weights/b.bin").open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    all_end(wc.broadcast(model, [copy]))
    assert mapped[:] == noise(MIB, 1)
    assert contents(copy) == contents(model)


def test_reuse_takes_matching_bytes_from_another_folder(wc, tmp, model):
    previous = shutil.copytree(model, tmp / "step-100")
    overwrite(model / "weights/a.bin", 0, b"new")
    before = snapshot(previous, identity=True)
    root = all_end(
        wc.broadcast(model, [tmp / "step-200"], "--reuse", tmp / "none", "--reuse", previous)
    )
    assert root.column("bytes_received") == [0, CHUNK]
    assert snapshot(tmp / "step-200") == snapshot(model)
    assert snapshot(previous, identity=True) == before


def interrupt(wc, model, copies, fate=signal.SIGKILL):
    members = wc.broadcast(model, copies, "--limit-rate", "1M")
    wait_until(lambda: staged_bytes(copies[-1].parent) > 10 * CHUNK)
    for member in members:
        member.signal(fate)
    for member in members:
        member.wait()


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("exists", [False, True])
def test_the_next_run_takes_up_what_had_arrived(wc, tmp, model, fate, exists):
    copies = [tmp / "n1/dst", tmp / "n2/dst"]
    for copy in copies:
        (copy if exists else copy.parent).mkdir(parents=True)
    interrupt(wc, model, copies, fate)
    staged = [staged_bytes(copy.parent) for copy in copies]

    root = all_end(wc.broadcast(model, copies))

    for had, reused in zip(staged, root.column("bytes_reused")[1:], strict=True):
        assert had - CHUNK < reused <= had
    assert all(snapshot(copy) == snapshot(model) for copy in copies)
    assert not staging_areas(tmp)


def scramble(area, _victim):
    overwrite(area / "weights/a.bin", 5, b"rot")
    write_tree(area, {"config.json": b"longer than it should be", "stray/file": b"x"})


def link_the_folder(area, victim):
    shutil.rmtree(area / "weights")
    (area / "weights").symlink_to(victim)


def link_the_file(area, victim):
    (area / "weights/a.bin").unlink()
    (area / "weights/a.bin").symlink_to(victim / "a.bin")


def hard_link_the_file(area, victim):
    (area / "weights/a.bin").unlink()
    os.link(victim / "a.bin", area / "weights/a.bin")


def swap_kinds(area, _victim):
    (area / "config.json").unlink()
    write_tree(area, {"config.json/x": b"x"})
    shutil.rmtree(area / "weights")
    os.mkfifo(area / "weights")


@pytest.mark.parametrize(
    "damage", [scramble, link_the_folder, link_the_file, hard_link_the_file, swap_kinds]
)
def test_a_damaged_staging_area_is_neither_trusted_nor_fatal(wc, tmp, model, damage):
    victim = write_tree(tmp / "victim", {"a.bin": b"precious"})
    interrupt(wc, model, [tmp / "n1/dst"])
    damage(staging_areas(tmp)[0], victim)
    all_end(wc.broadcast(model, [tmp / "n1/dst"]))
    assert snapshot(tmp / "n1/dst") == snapshot(model)
    assert contents(victim) == {"a.bin": b"precious"}
    assert not staging_areas(tmp)


def test_a_newer_or_foreign_staging_area_is_left_alone(wc, tmp, model):
    others = {f"{STAGING}v2-0-1/config.json": b"[]", f"{STAGING}v1-0-1-2-3-4-5-6": b"a file"}
    write_tree(tmp / "dst", others)
    all_end(wc.broadcast(model, [tmp / "dst"], "--delete"))
    assert contents(tmp / "dst") == contents(model)
    assert len(staging_areas(tmp)) == 2


def test_the_area_of_a_dead_job_on_another_host_is_used_and_removed(wc, tmp, model):
    area = shutil.copytree(model, tmp / f"dst/{STAGING}v1-0-1-2-3-4-5-6")
    turn = write_tree(tmp / f"dst/{area.name}.turn", {})
    for path in (area, turn):
        os.utime(path, (1, 1))
    root = all_end(wc.broadcast(model, [tmp / "dst"]))
    assert root.column("bytes_received") == [0, 0]
    assert snapshot(tmp / "dst") == snapshot(model)


def test_a_run_with_another_source_does_not_publish_the_old_staging(wc, tmp, model):
    interrupt(wc, model, [tmp / "n1/dst"])
    other = write_tree(tmp / "other", {"weights/a.bin": noise(MIB, 7)})
    all_end(wc.broadcast(other, [tmp / "n1/dst"]))
    assert snapshot(tmp / "n1/dst") == snapshot(other)


def test_the_rate_limit_paces_what_is_sent(wc, tmp, model):
    root, _ = wc.broadcast(model, [tmp / "out"], *SLOWLY, "--timeout", 1)
    seconds = root.ends(1).report["seconds"]
    assert root.column("bytes_sent")[0] <= 256 * KIB * seconds + 2 * CHUNK


def test_the_rate_limit_paces_what_is_received(wc, tmp, model):
    root = wc.rank(0, 2, "broadcast", model, "--chunk-size", CHUNK, "--timeout", 1)
    wc.rank(1, 2, "broadcast", model, tmp / "out", *SLOWLY)
    seconds = root.ends(1).report["seconds"]
    assert root.column("bytes_received")[1] <= 256 * KIB * seconds + 2 * CHUNK


@pytest.mark.parametrize("seed", range(int(os.environ.get("WEIGHTCAST_KILL_SEEDS", "24"))))
def test_a_kill_at_any_point_leaves_whole_files_and_one_more_run_finishes(wc, tmp, seed):
    """The fault library kills at the Nth write, sync, rename or removal."""
    rng = random.Random(seed)
    command = rng.choice(["broadcast", "all-gather"])
    names = [f"{folder}{n}" for folder in ("", "d/", "d/e/") for n in range(3)]
    old = {name: noise(rng.choice([0, 9, 70 * KIB]), name) for name in rng.sample(names, 7)}
    new = {name: noise(rng.choice([0, 9, 70 * KIB]), rng.choice([name, 0])) for name in names[1:]}
    sources = [tmp / f"src{rank}" for rank in range(3)]
    for number, (name, data) in enumerate(new.items()):
        write_tree(sources[0 if command == "broadcast" else number % 3], {name: data})
    copies = [tmp / f"dst{rng.choice([0, rank])}" for rank in range(3)]
    existed = {copy for copy in copies if rng.random() < 0.7}
    for copy in existed:
        write_tree(copy, old)
    paths = list(zip(sources, copies, strict=True))

    for _ in range(2):
        envs = {rank: faults(kill=rng.randint(1, 36)) for rank in rng.sample(range(3), 2)}
        for member in wc.group(command, paths, "--delete", "--peer-timeout", 2, envs=envs):
            assert member.wait() in (0, 1, 3, -signal.SIGKILL), member.err
        for copy in copies:
            found = contents(copy)
            assert all(data in (old.get(name), new.get(name)) for name, data in found.items())
            if copy in existed:
                assert found.keys() >= old.keys() or found.items() >= new.items()
            else:
                assert found == new or not copy.exists()

    all_end(wc.group(command, paths, "--delete"))
    assert all(contents(copy) == new for copy in copies)
    assert not staging_areas(tmp)


def test_a_new_mode_does_not_reach_a_files_other_names(wc, tmp, model):
    old = shutil.copytree(model, tmp / "old")
    (old / "config.json").chmod(0o600)
    shutil.copytree(old, tmp / "new", copy_function=os.link)
    before = snapshot(old)
    root = all_end(wc.broadcast(model, [tmp / "new"]))
    assert (snapshot(old), snapshot(tmp / "new")) == (before, snapshot(model))
    assert root.column("bytes_received") == [0, 0]


def test_removing_a_hard_link_to_a_sealed_source_is_no_change(wc, tmp):
    source = write_tree(tmp / "src", {"weights": noise(MIB // 4)})
    shutil.copytree(source, tmp / "n0", copy_function=os.link)
    os.link(source / "weights", tmp / "n0/extra")
    all_end(wc.group("broadcast", [[source, tmp / f"n{r}"] for r in range(2)], "--delete", *SLOWLY))
    assert contents(tmp / "n0") == contents(tmp / "n1") == contents(source)
