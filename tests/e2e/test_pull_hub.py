"""Pulling from a scripted Hugging Face Hub."""

import dataclasses
import hashlib
import os
import signal
import threading

import pytest
from harness import (
    MIB,
    PATIENCE,
    all_end,
    contents,
    copies,
    noise,
    snapshot,
    wait_until,
    write_tree,
)
from origins import COMMIT, Hub, Reply, Web, json_reply

FILES = {
    "config.json": b"{}",
    "model.bin": noise(4 * MIB + 3),
    "nested/a b+c#.json": b"{}",
    "nested/deeper/extra.bin": noise(MIB, 1),
    "empty": b"",
}
SOURCE = "hf://org/model"


@pytest.fixture
def hub(wc, serve):
    hub = serve(Hub, FILES, serve(Web))
    wc.environment.update(hub.environment)
    return hub


@pytest.mark.parametrize(
    "source", [SOURCE, "hf://datasets/org/model@refs/pr/1", f"{SOURCE}@{COMMIT}"]
)
def test_one_member_lists_and_all_get_the_commit(wc, tmp, hub, source):
    root = all_end(wc.pull([source], copies(tmp, 3)))

    assert [contents(copy) for copy in copies(tmp, 3)] == [FILES] * 3
    assert root.report["revision"] == COMMIT
    assert len(hub.requests("/revision/")) == 1
    assert len(hub.requests("/model.bin")) <= 3


def test_a_file_is_resolved_again_when_its_url_expires(wc, tmp, hub):
    def expire(request, reply):
        if request.path == "/model.bin" and not hub.cdn.requests("/model.bin"):
            hub.signature += 1

    hub.cdn.script = expire
    wc.run("pull", SOURCE, tmp / "dst", "--buffers", 1)
    assert contents(tmp / "dst") == FILES
    assert len(hub.requests("/model.bin")) == 2


@pytest.mark.parametrize("where", ["HF_TOKEN", "HF_TOKEN_PATH", "HF_HOME"])
def test_the_token_goes_to_the_hub_alone(wc, tmp, hub, where):
    write_tree(tmp / "hf", {"token": b"hf_s3cret\r\n"})
    value = {"HF_TOKEN": "hf_s3cret", "HF_TOKEN_PATH": tmp / "hf/token", "HF_HOME": tmp / "hf"}
    member = wc.run("pull", SOURCE, tmp / "dst", "-v", "--json", env={where: str(value[where])})

    assert {request.headers["authorization"] for request in hub.requests()} == {"Bearer hf_s3cret"}
    assert not any("authorization" in request.headers for request in hub.cdn.requests())
    assert "s3cret" not in member.out + member.err


def test_one_member_with_a_token_is_enough(wc, tmp, hub):
    hub.script = lambda request, reply: "authorization" not in request.headers and Reply(401)
    root = all_end(wc.pull([SOURCE], copies(tmp, 3), envs={2: {"HF_TOKEN": "hf_x"}}))
    assert [contents(copy) for copy in copies(tmp, 3)] == [FILES] * 3
    assert root.column("bytes_fetched")[:2] == [0, 0]


def on_path(part, answer):
    return lambda request, reply: part in request.path and answer


def item(path, **more):
    return json_reply([{"type": "file", "path": path, "size": 1, "oid": "0" * 40, **more}])


@pytest.mark.parametrize(
    ("source", "script", "phrase"),
    [
        ("hf://org/absent", None, "not found, or is private"),
        (f"{SOURCE}@v9", None, "no revision 'v9'"),
        (SOURCE, on_path("/resolve/", Reply(403, headers={"X-Error-Code": "GatedRepo"})), "gated"),
        (SOURCE, on_path("/tree/", item("a", lfs={"oid": "*" * 64, "size": 1})), "gated"),
        (SOURCE, on_path("/tree/", item("../escape")), "'..'"),
        (SOURCE, on_path("/tree/", item("/etc/escape")), "absolute"),
        (SOURCE, on_path("/tree/", item("a", oid="../../escape")), "as the Hub does"),
        (SOURCE, on_path("/tree/", json_reply([])), "no files"),
        (SOURCE, on_path("/revision/", json_reply({"sha": "../x"})), "as the Hub does"),
        (SOURCE, on_path("/api/", Reply(200, b"<html>")), "as the Hub does"),
    ],
)
def test_what_the_hub_refuses_or_gets_wrong_is_explained(wc, tmp, hub, source, script, phrase):
    hub.script = script or hub.script
    all_end(wc.pull([source], copies(tmp, 2)), 1, source, phrase)
    assert not any(path.exists() for path in [*copies(tmp, 2), *tmp.rglob("escape")])


@pytest.mark.parametrize("name", ["model.bin", "config.json"])
def test_bytes_without_the_stated_hash_are_never_published(wc, tmp, hub, name):
    def flip(request, reply):
        if request.path.endswith(name) and "ETag" in reply.headers:
            return dataclasses.replace(reply, body=b"!" + reply.body[1:])
        return reply

    hub.script = hub.cdn.script = flip
    all_end(wc.pull([SOURCE], copies(tmp, 3)), 1, name, "hash")
    assert not any(copy.exists() for copy in copies(tmp, 3))

    hub.script = hub.cdn.script = lambda request, reply: reply
    all_end(wc.pull([SOURCE], copies(tmp, 3)))
    assert contents(tmp / "n1/dst") == FILES


def test_the_hubs_hashes_count_when_it_is_not_the_first_source(wc, tmp, hub):
    damaged = bytearray(FILES["model.bin"])
    damaged[MIB] ^= 1
    copy = write_tree(tmp / "copy", FILES | {"model.bin": damaged})
    hub.cdn.script = lambda request, reply: len(reply.body) > 4096 and Reply(500)
    wc.start("pull", copy, SOURCE, tmp / "dst").ends(1, "model.bin", "hash")


def test_files_with_the_stated_hash_need_no_receipt(wc, tmp, hub):
    write_tree(tmp / "dst", FILES | {"config.json": b"[]"})
    assert wc.run("pull", SOURCE, tmp / "dst", "--json").column("bytes_fetched") == [2]
    assert contents(tmp / "dst") == FILES


def test_each_members_own_cache_is_filled(wc, tmp, hub):
    variables = [
        {"HOME": str(tmp / "a")},
        {"HF_HOME": str(tmp / "b")},
        {"HF_HUB_CACHE": str(tmp / "c")},
    ]
    all_end(wc.group("pull", [[SOURCE, "--hf-cache"]] * 3, envs=dict(enumerate(variables))))

    for cache in ("a/.cache/huggingface/hub", "b/hub", "c"):
        folder = tmp / cache / "models--org--model"
        assert (folder / "refs/main").read_text() == COMMIT
        assert contents(folder / "snapshots" / COMMIT) == FILES
        blob = hashlib.sha256(FILES["nested/deeper/extra.bin"]).hexdigest()
        link = folder / "snapshots" / COMMIT / "nested/deeper/extra.bin"
        assert os.readlink(link) == f"../../../../blobs/{blob}"
        assert len(os.listdir(folder / "blobs")) == len(set(FILES.values()))


def test_a_new_commit_adds_to_the_cache_and_leaves_the_old(wc, tmp, hub):
    command = ["pull", SOURCE, f"--hf-cache={tmp}/cache", "--json"]
    wc.run(*command)
    folder = tmp / "cache/models--org--model"
    (folder / "blobs").chmod(0o2775)
    old = snapshot(folder / "snapshots" / COMMIT, identity=True)
    hub.commit = "1" * 40
    hub.files["config.json"] = b'{"new": 1}'

    assert wc.run(*command).column("bytes_fetched") == [len(hub.files["config.json"]) + 40]

    assert (folder / "refs/main").read_text() == hub.commit
    assert contents(folder / "snapshots" / hub.commit) == hub.files
    assert snapshot(folder / "snapshots" / COMMIT, identity=True) == old
    assert (folder / "blobs").stat().st_mode & 0o7777 == 0o2775


def test_a_cache_can_be_filtered_and_mirrored(wc, tmp, hub):
    mirror = write_tree(tmp / "mirror", FILES)
    member = wc.run("pull", SOURCE, mirror, f"--hf-cache={tmp}/cache", "--include", "*.bin")
    assert "dropped" not in member.err
    files = contents(tmp / "cache/models--org--model/snapshots" / COMMIT)
    assert files == {name: content for name, content in FILES.items() if name.endswith(".bin")}


def test_a_member_that_freezes_while_it_lists_gets_its_copy(wc, tmp, serve):
    """Rank 0 cannot list, so the others are asked. Rank 1 answers only when it is too late."""
    late, other = (serve(Hub, FILES, serve(Web)) for _ in range(2))
    envs = {0: {"HF_ENDPOINT": serve(Web).url}, 1: late.environment, 2: other.environment}
    asked, set_aside = threading.Event(), threading.Event()

    def hold(request, reply):
        set_aside.wait(PATIENCE)

    late.script = lambda request, reply: asked.set() or hold(request, reply)
    other.script = hold
    members = wc.pull([SOURCE], copies(tmp, 3), "-v", envs=envs)
    assert asked.wait(PATIENCE)
    members[1].signal(signal.SIGSTOP)
    wait_until(lambda: "going ahead without" in members[0].err)
    set_aside.set()
    members[1].signal(signal.SIGCONT)
    all_end(members)
    assert [contents(copy) for copy in copies(tmp, 3)] == [FILES] * 3


def test_a_deeply_nested_reply_is_only_a_strange_one(wc, tmp, hub):
    nested = Reply(body=b"[" * 10**6 + b"]" * 10**6)
    hub.script = lambda request, reply: "/tree/" in request.path and nested
    wc.start("pull", SOURCE, tmp / "dst").ends(1, "does not answer as the Hub does")
