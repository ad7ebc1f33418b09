"""Pulling as a group: shares, reuse, faults, and members that cannot reach the source."""

import os
import signal
import threading

import pytest
from harness import (
    KIB,
    MIB,
    PATIENCE,
    SLOWLY,
    all_end,
    contents,
    copies,
    noise,
    snapshot,
    staged_bytes,
    staging_areas,
    wait_until,
    write_tree,
)
from origins import Reply, Web

WEIGHTS = noise(6 * MIB + 5)
FILES = {"weights.bin": WEIGHTS}
NO_ROUTE = {"http_proxy": "http://127.0.0.1:1"}


@pytest.fixture
def web(serve):
    web = serve(Web, FILES)
    web.file = f"{web.url}/weights.bin"
    return web


def test_a_shared_path_arrives_as_a_broadcast_would(wc, tmp, model):
    (model / "latest").symlink_to("weights/a.bin")
    (model / "empty").mkdir()
    write_tree(model, {"nothing": b"", "run.sh": b"#!/bin/sh"})
    (model / "run.sh").chmod(0o750)
    before = snapshot(model, identity=True)

    root = all_end(wc.pull([model], copies(tmp, 3)))

    assert [snapshot(copy) for copy in copies(tmp, 3)] == [snapshot(model)] * 3
    assert snapshot(model, identity=True) == before
    assert sum(root.column("bytes_fetched")) == root.report["bytes"]


def test_a_group_reads_the_origin_once(wc, tmp, web):
    root = all_end(wc.pull([web.file], copies(tmp, 4)), 0)

    assert [contents(copy) for copy in copies(tmp, 4)] == [FILES] * 4
    assert web.content_sent() == len(WEIGHTS) + 1
    assert sum(root.column("bytes_fetched")) == len(WEIGHTS)
    assert len([request for request in web.requests() if request.is_probe]) == 1
    assert {request.headers["accept-encoding"] for request in web.requests()} == {"identity"}


def test_every_member_fetches_a_share(wc, tmp, web):
    """Each has one connection, and the origin answers none until all four have asked."""
    asked = []

    def hold(request, reply):
        if not request.is_probe:
            asked.append(request)
            wait_until(lambda: len(asked) >= 4)

    web.script = hold
    root = all_end(wc.pull([web.file], copies(tmp, 4), "--buffers", 1), 0)
    assert all(root.column("bytes_fetched"))


def test_it_works_alone_with_no_group_or_when_told_to(wc, tmp, web):
    wc.run("pull", web.file, tmp / "a")
    slurm = {"SLURM_PROCID": "1", "SLURM_NTASKS": "2", "SLURM_STEP_ID": "0"}
    wc.run("pull", web.file, tmp / "b", "--alone", env=slurm)
    assert contents(tmp / "a") == contents(tmp / "b") == FILES


@pytest.mark.parametrize("rank", [0, 1])
def test_or_alone_fetches_when_no_group_forms(wc, tmp, web, rank):
    late = wc.rank(rank, 2, "pull", web.file, tmp / "dst", "--or-alone", "--join-timeout", 0.3)
    assert late.ends(0, "pulling alone").report["ok"]
    assert contents(tmp / "dst") == FILES


def test_or_alone_finishes_when_rank_0_is_lost(wc, tmp, web):
    root, other = wc.pull([web.file], copies(tmp, 2), "--or-alone", "--limit-rate", "4M")
    wait_until(lambda: staged_bytes(tmp / "n2") > MIB)
    root.signal(signal.SIGKILL)
    assert other.ends(0).report["ok"]
    assert contents(tmp / "n2/dst") == FILES


def test_a_request_that_stalls_at_the_end_is_made_again(wc, tmp, web):
    """Alone, a member would otherwise bear the silence for half the peer timeout."""
    stalled, done = [], threading.Event()

    def stall_one(request, reply):
        if request.range[0] >= 2 * MIB and not stalled:
            stalled.append(request)
            done.wait(PATIENCE)

    web.script = stall_one
    wc.run("pull", web.file, tmp / "dst", "--peer-timeout", 600)
    done.set()
    assert stalled
    assert contents(tmp / "dst") == FILES


def test_members_that_share_a_destination_write_it_once(wc, tmp, web):
    root = all_end(wc.pull([web.file], [tmp / "a", tmp / "a", tmp / "b"]))
    assert root.column("shares_with") == [None, 0, None]
    assert web.content_sent() == len(WEIGHTS) + 1


def test_filters_delete_and_link(wc, tmp, model):
    write_tree(tmp / "dst", {"stale.bin": b"old", "notes.txt": b"mine"})
    flags = ["--include", "*.bin", "--exclude", "b.*", "--delete", "--link", tmp / "latest"]
    wc.run("pull", model, tmp / "dst", *flags)
    assert sorted(contents(tmp / "latest")) == ["notes.txt", "weights/a.bin"]


def test_a_second_pull_downloads_and_rewrites_nothing(wc, tmp, web):
    all_end(wc.pull([web.file], copies(tmp, 2)))
    before = snapshot(tmp / "n1/dst", identity=True)
    web.log.clear()

    # The newcomer is rank 0, and takes everything from the others.
    homes = {rank: {"HOME": str(wc.scratch / f"home{(rank + 2) % 3}")} for rank in range(3)}
    root = all_end(wc.pull([web.file], [tmp / "new", *copies(tmp, 2)], envs=homes))

    assert web.content_sent() == 1
    assert root.column("bytes_reused") == [0, len(WEIGHTS), len(WEIGHTS)]
    assert contents(tmp / "new") == FILES
    assert snapshot(tmp / "n1/dst", identity=True) == before


def test_a_damaged_copy_is_mended_with_one_chunk(wc, tmp, web):
    wc.run("pull", web.file, tmp / "dst")
    write_tree(tmp / "dst", {"weights.bin": WEIGHTS[:MIB] + b"!" + WEIGHTS[MIB + 1 :]})
    assert wc.run("pull", web.file, tmp / "dst", "--json").column("bytes_fetched") == [128 * KIB]
    assert contents(tmp / "dst") == FILES


def test_a_new_version_at_the_origin_replaces_the_old(wc, tmp, web):
    wc.run("pull", web.file, tmp / "dst")
    web.files["weights.bin"] = noise(len(WEIGHTS), 1)
    wc.run("pull", web.file, tmp / "dst")
    assert contents(tmp / "dst") == web.files


@pytest.mark.parametrize("damage", [b"", noise(4000)], ids=["empty", "noise"])
def test_a_lost_receipt_costs_only_a_download(wc, tmp, web, damage):
    wc.run("pull", web.file, tmp / "dst")
    os.utime(tmp / "dst/weights.bin", (0, 0))  # or its ETag would prove it
    before = snapshot(tmp / "dst", identity=True)
    (receipt,) = (wc.scratch / "home/.cache/weightcast/receipts-v1").glob("*/*")
    receipt.write_bytes(damage)
    assert wc.run("pull", web.file, tmp / "dst", "--json").column("bytes_fetched") == [len(WEIGHTS)]
    assert snapshot(tmp / "dst", identity=True) == before


def test_reuse_takes_from_an_earlier_pull(wc, tmp, web):
    wc.run("pull", web.file, tmp / "old")
    again = wc.run("pull", web.file, tmp / "new", "--reuse", tmp / "old", "--json")
    assert again.column("bytes_fetched") == [0]
    assert contents(tmp / "new") == FILES


def test_a_dry_run_fetches_and_writes_nothing(wc, tmp, web):
    flags = ["--dry-run", "--json"]
    assert wc.run("pull", web.file, tmp / "dst", *flags).column("files_written") == [1]
    assert web.content_sent() == 1
    assert not (tmp / "dst").exists()
    wc.run("pull", web.file, tmp / "dst")
    assert wc.run("pull", web.file, tmp / "dst", *flags).column("files_written") == [0]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_an_interrupted_pull_resumes(wc, tmp, web, how):
    first = wc.start("pull", web.file, tmp / "dst", *SLOWLY)
    receipts = wc.scratch / "home/.cache/weightcast/receipts-v1"
    wait_until(lambda: any(path.stat().st_size >= 4 * 40 for path in receipts.glob("*/part-*")))
    first.signal(how)
    first.wait()
    assert not (tmp / "dst").exists()

    assert wc.run("pull", web.file, tmp / "dst", "--json").column("bytes_reused")[0] >= 512 * KIB
    assert contents(tmp / "dst") == FILES
    assert not staging_areas(tmp)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_a_lost_members_share_is_fetched_by_the_others(wc, tmp, web, how):
    members = wc.pull([web.file], copies(tmp, 4), "--limit-rate", "4M", "--peer-timeout", 3)
    wait_until(lambda: staged_bytes(tmp / "n3") > MIB)
    members.pop(2).signal(how)

    assert all_end(members, 3, "rank 2").column("state").count("complete") == 3
    assert [contents(tmp / f"n{node}/dst") for node in (1, 2, 4)] == [FILES] * 3


def test_a_restarted_member_finishes_too(wc, tmp, web):
    flags = ["--limit-rate", "4M"]
    members = wc.pull([web.file], copies(tmp, 3), *flags)
    wait_until(lambda: staged_bytes(tmp / "n2") > MIB)
    members[1].signal(signal.SIGKILL)
    members[1].wait()
    members[1] = wc.rank(1, 3, "pull", web.file, tmp / "n2/dst", *flags)
    all_end(members)
    assert [contents(copy) for copy in copies(tmp, 3)] == [FILES] * 3


@pytest.mark.parametrize("able", [0, 3])
def test_members_with_no_route_get_the_files_from_one_that_has(wc, tmp, web, able):
    cut_off = {rank: NO_ROUTE for rank in range(4) if rank != able}
    root = all_end(wc.pull([web.file], copies(tmp, 4), envs=cut_off))
    assert [contents(copy) for copy in copies(tmp, 4)] == [FILES] * 4
    assert root.column("bytes_fetched")[able] == len(WEIGHTS)


def test_the_pull_fails_when_its_only_way_to_the_origin_dies(wc, tmp, web):
    flags = ["--limit-rate", "1M"]
    root, other = wc.pull([web.file], copies(tmp, 2), *flags, envs={0: NO_ROUTE})
    wait_until(lambda: staged_bytes(tmp / "n1"))
    other.signal(signal.SIGTERM)
    root.ends(1, "rank 1", "no other member can fetch weights.bin")
    assert not (tmp / "n1/dst").exists()


def test_a_login_node_relays_for_hosts_that_may_not_have_its_secret(wc, tmp, web):
    web.script = lambda request, reply: None if request.query == {"key": "s3cret"} else Reply(403)
    rsh = tmp / "rsh"
    rsh.write_text(f'mkdir {tmp}/$1 && cd {tmp}/$1 && tee {tmp}/$1.orders | sh -c "$2"')

    flags = ["--hosts", "a,b", "--rsh", f"sh {rsh}", "--json"]
    root = wc.run("pull", f"{web.file}?key=s3cret", "dst", *flags, cwd=tmp)

    assert contents(tmp / "dst") == FILES
    assert web.content_sent() == len(WEIGHTS) + 1
    assert "s3cret" not in root.out + root.err
    assert b"s3cret".hex() not in (tmp / "a.orders").read_text()


def test_a_request_to_wait_reaches_the_hosts_behind_a_login_node(wc, tmp, web):
    waits = iter([Reply(429, headers={"Retry-After": "6"})])
    web.script = lambda request, reply: not request.is_probe and next(waits, None)
    (tmp / "rsh").write_text('exec sh -c "$2"')
    flags = ["--hosts", "a", "--rsh", f"sh {tmp}/rsh"]
    wc.start("pull", f"{web.file}?key=1", tmp / "dst", *flags).ends(0, "trying again in 6.")


def test_status_names_the_origin_that_is_waited_for(wc, tmp, web):
    release = threading.Event()
    web.script = lambda request, reply: (request.is_probe or release.wait(PATIENCE)) and reply
    members = wc.pull([web.file], copies(tmp, 2))
    wait_until(lambda: staging_areas(tmp))
    wait_until(lambda: f"waiting for {web.file}" in wc.run("status", f"127.0.0.1:{wc.port}").out)
    release.set()
    all_end(members)


def test_members_must_name_the_same_source(wc, tmp, web, model):
    members = wc.group("pull", [[web.file, tmp / "a"], [model, tmp / "b"]])
    all_end(members, 1, "disagree", web.file, model)


def test_a_shared_source_that_changes_is_an_error(wc, tmp, model):
    member = wc.start("pull", model, tmp / "dst", *SLOWLY)
    wait_until(lambda: staged_bytes(tmp))
    with (model / "weights/a.bin").open("r+b") as file:
        file.write(b"new")
    member.ends(1, "a.bin", "changed")
    assert not (tmp / "dst").exists()


@pytest.mark.parametrize(
    ("arguments", "status", "phrase"),
    [
        (["{model}"], 2, "needs a destination"),
        (["{model}", "s3://bucket/x"], 2, "needs a destination"),
        (["{model}", "{model}"], 2, "the destination is the source"),
        (["{model}", "{model}/inner"], 2, "inside the source"),
        (["{model}/config.json", "{dst}", "--delete"], 2, "single file"),
        (["{model}/absent", "{dst}"], 1, "No such file"),
        (["{model}", "{dst}", "--include", "*.absent"], 1, "leave no file"),
        (["ftp://host/file", "{dst}"], 2, "no kind of source called 'ftp'"),
        (["http://127.0.0.1:1/folder/", "{dst}"], 2, "cannot list a folder"),
        (["http://127.0.0.1:1/file", "{dst}"], 1, "Connection refused"),
        (["s3://", "{dst}"], 2, "s3://BUCKET/PREFIX"),
        (["weightcast://host", "{dst}"], 2, "HOST[:PORT]/PATH"),
        (["hf://org/model/../up", "{dst}"], 2, "[/PATH]"),
        (["hf://buckets/org/name", "{dst}"], 2, "storage bucket"),
        (["hf://org/model@../../x", "--hf-cache"], 2, "does not name a repository"),
        (["hf://org/model", "--hf-cache", "{dst}"], 2, "--hf-cache=DIR"),
        (["hf://org/model", "--hf-cache", "--delete"], 2, "other revisions"),
        (["{model}", "--hf-cache"], 2, "needs an hf:// source"),
    ],
)
def test_wrong_commands_are_explained(wc, tmp, model, arguments, status, phrase):
    before = contents(model)
    words = [word.format(model=model, dst=tmp / "dst") for word in arguments]
    wc.start("pull", *words).ends(status, phrase)
    assert contents(model) == before
    assert not (tmp / "dst").exists()
    assert not staging_areas(tmp)


def test_a_relative_source_means_the_same_to_started_members(wc, tmp, model):
    wc.run("pull", "model", "./model/", "copies", "--local", 3, cwd=tmp)
    assert [contents(tmp / f"copies/{rank}") for rank in range(3)] == [contents(model)] * 3


def test_a_path_in_brackets_is_no_list(wc, tmp, model):
    wc.run("pull", model, "[a,b]", cwd=tmp)
    assert contents(tmp / "[a,b]") == contents(model)
