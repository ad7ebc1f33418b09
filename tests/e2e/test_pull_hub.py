"""Pulling from a scripted Hugging Face Hub."""

import dataclasses
import hashlib
import json
import os
import shutil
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
    assert len(hub.requests("/model.bin")) == 3  # the last has no range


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


NESTED = {name.removeprefix("nested/"): FILES[name] for name in FILES if "nested/" in name}


@pytest.mark.parametrize(
    ("address", "files"),
    [
        ("hf://models/org/model/", FILES),
        ("hf://spaces/org/model", FILES),
        ("hf://org/model@feature/x", FILES),
        ("hf://org/model@feature%2Fx/nested", NESTED),
        ("hf://org/model@feature/x/nested/", NESTED),
        ("hf://org/model/nested", NESTED),
        ("hf://datasets/org/model@refs/pr/1/nested/a b+c#.json", {"a b+c#.json": b"{}"}),
        ("https://huggingface.co/org/model", FILES),
        ("https://huggingface.co/datasets/org/model/tree/refs%2Fpr%2F1/nested", NESTED),
        ("https://hf.co/org/model/blob/main/config.json", {"config.json": b"{}"}),
    ],
)
def test_the_forms_of_an_address(wc, tmp, hub, address, files):
    # Should a page ever be asked for, the request ends here.
    member = wc.run("pull", address, tmp / "dst", env={"https_proxy": hub.cdn.url})
    assert contents(tmp / "dst") == files
    assert f"commit {COMMIT} in {tmp}/dst" in member.err


def test_a_path_keeps_its_place_in_the_cache(wc, tmp, hub):
    wc.run("pull", f"{SOURCE}@feature/x/nested", f"--hf-cache={tmp}", "--exclude", "/deeper")
    assert contents(tmp / "models--org--model/snapshots" / COMMIT) == {"nested/a b+c#.json": b"{}"}
    assert (tmp / "models--org--model/refs/feature/x").read_text() == COMMIT
    wc.start("pull", f"{SOURCE}/absent", tmp / "dst").ends(1, "no file or folder 'absent'")


@pytest.mark.parametrize("binds", ["the range", "everything"])
def test_a_signed_url_that_is_bound_to_its_range(wc, tmp, hub, binds):
    unranged = "any" if binds == "the range" else "none"

    def sign(request, reply):
        if reply.status == 302:
            reply.headers["Location"] += "&range=" + request.headers.get("range", unranged)

    def check(request, reply):
        allowed = ("any", request.headers.get("range", "none"))
        return request.query["range"] not in allowed and Reply(403)

    hub.script, hub.cdn.script = sign, check
    wc.run("pull", SOURCE, tmp / "dst")
    assert contents(tmp / "dst") == FILES
    assert hub.cdn.content_sent() == 5 * MIB + 3
    if binds == "the range":
        assert sum(reply.status == 403 for _, reply in hub.cdn.log) <= 16


def test_a_refusal_of_the_cdn_is_not_blamed_on_the_repository(wc, tmp, hub):
    hub.cdn.script = lambda request, reply: Reply(403)
    assert "gated" not in wc.start("pull", SOURCE, tmp / "dst").ends(1, hub.cdn.url, "403").err


def test_later_pages_come_from_the_mirror(wc, tmp, hub, serve):
    original = serve(Web)

    def name_the_original(request, reply):
        if "Link" in reply.headers:
            reply.headers["Link"] = reply.headers["Link"].replace(hub.url, original.url)

    hub.script = name_the_original
    wc.run("pull", SOURCE, tmp / "dst")
    assert contents(tmp / "dst") == FILES
    assert not original.log


def test_a_revoked_token_is_named_and_does_not_stop_a_public_pull(wc, tmp, hub):
    revoked = Reply(401, headers={"X-Error-Message": "Invalid credentials in Authorization header"})
    hub.script = lambda request, reply: "authorization" in request.headers and revoked
    token = write_tree(wc.scratch / "home/.cache/huggingface", {"token": b"old"}) / "token"
    wc.start("pull", SOURCE, tmp / "dst").ends(0, "rejects", token)
    assert contents(tmp / "dst") == FILES
    wc.start("pull", "hf://org/private", tmp / "dst").ends(1, "rejects", token, "hf auth login")


def test_the_variables_are_read_as_the_client_reads_them(wc, tmp, hub):
    env = {"HF_HOME": "${BASE}/$PART", "BASE": str(tmp), "PART": "hf", "HF_TOKEN": " "}
    write_tree(tmp / "hf", {"token": b"from-the-file"})
    wc.run("pull", SOURCE, "--hf-cache", env=env)
    assert (tmp / "hf/hub/models--org--model").is_dir()
    assert hub.requests()[-1].headers["authorization"] == "Bearer from-the-file"
    env |= {"HF_HUB_CACHE": "~", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "Yes", "HF_HUB_OFFLINE": "no"}
    wc.run("pull", SOURCE, "--hf-cache", env=env)
    assert (wc.scratch / "home/models--org--model").is_dir()
    assert "authorization" not in hub.requests()[-1].headers


@pytest.fixture
def cache(wc, tmp, hub):
    """The repository's folder in a cache that holds all of it."""
    wc.environment["HF_HUB_CACHE"] = str(tmp / "cache")
    wc.run("pull", SOURCE, "--hf-cache")
    hub.log.clear()
    hub.cdn.log.clear()
    return tmp / "cache/models--org--model"


OFFLINE = {"HF_HUB_OFFLINE": "1"}
BLOB = "blobs/" + hashlib.sha256(FILES["model.bin"]).hexdigest()


def test_a_blob_that_the_cache_shares_is_kept_while_it_is_right(wc, hub, cache):
    shared = write_tree(cache.parent / "blobs/5e", {}) / "5e00"
    (cache / BLOB).rename(shared)
    (cache / BLOB).symlink_to("../../blobs/5e/5e00")
    wc.run("pull", SOURCE, "--hf-cache", env={"HOME": str(cache.parent / "new-home")})
    assert (cache / BLOB).is_symlink()
    assert not hub.cdn.log

    damaged = b"!" + FILES["model.bin"][1:]
    shared.write_bytes(damaged)
    wc.run("pull", SOURCE, "--hf-cache")
    assert contents(cache / "snapshots" / COMMIT) == FILES
    assert shared.read_bytes() == damaged


def test_offline_the_cache_is_checked_and_the_hub_is_not_asked(wc, tmp, hub, cache):
    before = snapshot(cache, identity=True)
    assert wc.run("pull", SOURCE, "--hf-cache", "--json", env=OFFLINE).report["revision"] == COMMIT
    assert snapshot(cache, identity=True) == before
    wc.run("pull", SOURCE, tmp / "dst", env=OFFLINE)
    assert contents(tmp / "dst") == FILES
    members = [[SOURCE, "--hf-cache"], [SOURCE, f"--hf-cache={tmp}/empty"]]
    all_end(wc.group("pull", members, envs={0: OFFLINE, 1: OFFLINE}))
    assert contents(tmp / "empty/models--org--model/snapshots" / COMMIT) == FILES

    assert not hub.log


@pytest.mark.parametrize("fate", ["damaged", "removed", "unlinked", "never pulled"])
def test_offline_what_the_cache_lacks_comes_from_the_hub_or_fails(wc, hub, cache, fate):
    if fate == "damaged":
        (cache / BLOB).write_bytes(b"!" + FILES["model.bin"][1:])
    elif fate == "unlinked":
        (cache / "snapshots" / COMMIT / "model.bin").unlink()
    else:
        (cache / BLOB).unlink() if fate == "removed" else shutil.rmtree(cache)
    command = ["pull", SOURCE, "--hf-cache", "--peer-timeout", 1]
    hub.script = lambda request, reply: Reply(503)
    wc.start(*command, env=OFFLINE).ends(1, "503")
    hub.script = lambda request, reply: reply
    wc.run(*command, env=OFFLINE)
    assert contents(cache / "snapshots" / COMMIT) == FILES


def test_a_cache_that_cannot_be_written_will_do_if_it_is_whole(wc, tmp, hub, cache, drop_root):
    shutil.rmtree(cache / ".weightcast-v1")
    drop_root()
    cache.chmod(0o555)
    for env in ({}, OFFLINE):
        assert wc.run("pull", SOURCE, "--hf-cache", "--json", env=env).report["dry_run"] is False
    (cache / BLOB).write_bytes(b"!" + FILES["model.bin"][1:])
    wc.start("pull", SOURCE, "--hf-cache", env=OFFLINE).ends(1, "Permission denied")


@pytest.mark.parametrize("env", [{}, OFFLINE])
def test_a_snapshot_that_may_be_partial_never_stands_in_for_the_hub(wc, tmp, hub, cache, env):
    wc.run("pull", SOURCE, tmp / "dst")
    shutil.rmtree(cache / ".weightcast-v1")
    (cache / "snapshots" / COMMIT / "model.bin").unlink()
    hub.script = lambda request, reply: Reply(503)
    wc.start("pull", SOURCE, tmp / "dst", "--delete", "--peer-timeout", 1, env=env).ends(1, "503")
    assert contents(tmp / "dst") == FILES
    member = wc.start("pull", SOURCE, "--hf-cache", "--peer-timeout", 1, env=env)
    member.ends(0, "no record of whether that is all") if env else member.ends(1, "503")


def test_offline_a_cache_without_links_will_do(wc, tmp, hub, cache):
    copy = shutil.copytree(cache.parent, tmp / "copied")
    before = snapshot(copy, identity=True)
    wc.run("pull", SOURCE, f"--hf-cache={copy}", env=OFFLINE)
    assert contents(copy / cache.name / "snapshots" / COMMIT) == FILES
    assert snapshot(copy).keys() == before.keys()


@pytest.mark.parametrize("by", ["weightcast", "the client"])
def test_offline_a_partial_snapshot_is_not_taken_for_a_whole_one(wc, tmp, hub, by):
    command = ["pull", SOURCE, f"--hf-cache={tmp}"]
    wc.run(*command, "--include", "*.json")
    if by == "the client":
        shutil.rmtree(tmp / "models--org--model/.weightcast-v1")
        listing = {"format_version": 1, "files": {name: {} for name in FILES}}
        write_tree(
            tmp / "models--org--model/trees", {f"{COMMIT}.json": json.dumps(listing).encode()}
        )
    hub.script = lambda request, reply: Reply(503)
    wc.run(*command, "--include", "*.json", env=OFFLINE)
    wc.start(*command, "--peer-timeout", 1, env=OFFLINE).ends(1, "the cache lacks")


@pytest.mark.parametrize("reply", [Reply(503), Reply(429, headers={"Retry-After": "300"})])
def test_a_whole_cache_outlasts_the_hub(wc, hub, cache, reply):
    hub.script = lambda request, usual: reply
    wc.run("pull", f"{SOURCE}@{COMMIT}", "--hf-cache")
    assert not hub.log
    wc.start("pull", SOURCE, "--hf-cache", "--peer-timeout", 1).ends(0, f"taking commit {COMMIT}")


def test_two_pulls_into_one_cache_read_the_hub_once(wc, tmp, hub):
    release = threading.Event()
    hub.cdn.script = lambda request, reply: release.wait(PATIENCE) and None
    members = [
        wc.start("pull", SOURCE, f"--hf-cache={tmp}/cache", env={"HOME": str(tmp / home)})
        for home in "ab"
    ]
    wait_until(lambda: any("waiting for another job" in member.err for member in members))
    release.set()
    all_end(members)
    assert hub.cdn.content_sent() == 5 * MIB + 3


def test_a_teams_cache_stays_the_teams(wc, tmp, hub):
    (tmp / "team").mkdir()
    (tmp / "team").chmod(0o2775)
    for flags in (["--exclude", "nested"], []):
        wc.run("pull", SOURCE, f"--hf-cache={tmp}/team", *flags, umask=0o002)
    modes = {path.stat().st_mode & 0o7777 for path in (tmp / "team").rglob("*")}
    assert modes == {0o2775, 0o664}
