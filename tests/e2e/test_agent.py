"""The agent: pulling from one or several, its routes, and what it keeps to itself."""

import base64
import contextlib
import functools
import http.client
import json
import os
import shutil
import signal

import pytest
from harness import (
    KIB,
    MIB,
    all_end,
    connect,
    contents,
    copies,
    faults,
    snapshot,
    staged_bytes,
    wait_until,
    write_tree,
)
from origins import crc32c


def address(agent, path):
    return f"weightcast://127.0.0.1:{agent.port}{path}"


def ask(agent, route, **body):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", agent.port)) as connection:
        connection.request("POST" if body else "GET", route, json.dumps(body) if body else None)
        response = connection.getresponse()
        response.body = response.read()
        return response


def metric(agent, name):
    lines = ask(agent, "/metrics").body.decode().splitlines()
    return sum(
        int(line.split()[-1]) for line in lines if line.startswith(f"weightcast_agent_{name}")
    )


def rewrite(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"changed")


def test_a_group_pulls_a_tree_with_one_reading(wc, tmp, model):
    (model / "latest").symlink_to("weights/a.bin")
    agent = wc.agent(model)
    root = all_end(wc.pull([address(agent, model)], copies(tmp, 3)))
    assert [snapshot(copy) for copy in copies(tmp, 3)] == [snapshot(model)] * 3
    assert metric(agent, "sent_bytes_total") == root.report["bytes"]


def test_a_file_by_its_path_below_the_export(wc, tmp, model):
    wc.run("pull", address(wc.agent(model), "/weights/b.bin"), tmp / "dst")
    assert contents(tmp / "dst") == {"b.bin": (model / "weights/b.bin").read_bytes()}


def test_only_what_changed_is_sent_again(wc, tmp, model):
    command = ["pull", address(wc.agent(model), model), tmp / "dst", "--json"]
    wc.run(*command)
    rewrite(model / "weights/a.bin", MIB)
    assert wc.run(*command).column("bytes_fetched") == [128 * KIB]
    assert contents(tmp / "dst") == contents(model)


@pytest.fixture
def pair(wc, tmp, model):
    """Two agents, each with a copy of the model, and their addresses."""
    shutil.copytree(model, tmp / "twin")
    agents = [wc.agent(model), wc.agent(tmp / "twin")]
    return agents, [address(agents[0], model), address(agents[1], tmp / "twin")]


def test_several_agents_are_read_at_once(wc, tmp, model, pair):
    agents, sources = pair
    wc.run("pull", *sources, tmp / "dst", "--limit-rate", "8M")
    assert contents(tmp / "dst") == contents(model)
    assert all(metric(agent, "sent_bytes_total") >= 512 * KIB for agent in agents)


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_an_agent_that_dies_is_dropped(wc, tmp, model, pair, victim, how):
    agents, sources = pair
    flags = ["--limit-rate", "2M", "--buffers", 1, "--peer-timeout", 1]
    member = wc.start("pull", *sources, tmp / "dst", *flags)
    wait_until(lambda: staged_bytes(tmp))
    agents[victim].signal(how)
    member.ends(0, f"dropped {sources[victim]}")
    assert contents(tmp / "dst") == contents(model)


def test_an_agent_that_is_dead_from_the_start_is_dropped(wc, tmp, model, pair):
    agents, sources = pair
    agents[0].signal(signal.SIGTERM)
    agents[0].ends(0)
    wc.run("pull", *sources, tmp / "dst").ends(0, f"dropped {sources[0]}", "refused")
    assert contents(tmp / "dst") == contents(model)


def test_an_agent_that_differs_where_no_sample_looks_is_dropped(wc, tmp, model, pair):
    for offset in range(64 * KIB, 3 * MIB, 128 * KIB):
        rewrite(tmp / "twin/weights/a.bin", offset)
    _, sources = pair
    member = wc.run("pull", *sources, tmp / "dst", "--limit-rate", "8M", "--buffers", 1)
    member.ends(0, f"dropped {sources[1]}: it holds other content, at weights/a.bin")
    assert contents(tmp / "dst") == contents(model)


def test_a_differing_agent_cannot_finish_what_another_began(wc, tmp, model, pair):
    rewrite(tmp / "twin/weights/a.bin", 64 * KIB)
    agents, sources = pair
    member = wc.start("pull", *sources, tmp / "dst", "--limit-rate", "1M", "--buffers", 1)
    wait_until(lambda: staged_bytes(tmp) > MIB)
    agents[0].signal(signal.SIGKILL)
    member.ends(1, "weights/a.bin", "other content")
    assert not (tmp / "dst").exists()


@pytest.mark.parametrize("cut_off", [None, 0, 1])
def test_a_mixed_file_is_found_whichever_member_is_to_check_it(wc, tmp, model, pair, cut_off):
    rewrite(tmp / "twin/weights/a.bin", 64 * KIB)
    agents, sources = pair
    envs = {cut_off: faults(no_route=",".join(str(agent.port) for agent in agents))}
    members = wc.pull(sources, copies(tmp, 2), "--limit-rate", "512K", "--buffers", 1, envs=envs)
    start = (model / "weights/a.bin").read_bytes()[: 128 * KIB]
    staged = functools.partial(copies(tmp, 2)[0].parent.rglob, "a.bin")
    wait_until(lambda: any(file.read_bytes().startswith(start) for file in staged()))
    agents[0].signal(signal.SIGKILL)
    all_end(members, 1, "weights/a.bin", "other content")
    assert not any(copy.exists() for copy in copies(tmp, 2))


def test_a_file_that_leaves_one_agent_fails_nobody(wc, tmp, model, pair):
    _, sources = pair
    members = wc.pull(sources, copies(tmp, 3), "--limit-rate", "2M", "--buffers", 1)
    wait_until(lambda: staged_bytes(tmp))
    (model / "weights/a.bin").unlink()
    all_end(members)
    assert [contents(copy) for copy in copies(tmp, 3)] == [contents(tmp / "twin")] * 3


def test_a_pull_outlasts_a_restart_of_its_agent(wc, tmp, model):
    agent = wc.agent(model)
    member = wc.start(
        "pull", address(agent, model), tmp / "dst", "--limit-rate", "2M", "--buffers", 1
    )
    wait_until(lambda: staged_bytes(tmp))
    agent.signal(signal.SIGTERM)
    agent.ends(0)
    wc.agent(model, "--listen", f"127.0.0.1:{agent.port}")
    member.ends(0)
    assert contents(tmp / "dst") == contents(model)


def test_it_needs_the_token_unless_told_not_to(wc, tmp, model):
    agent = wc.agent(model)
    command = ["pull", address(agent, model), tmp / "dst"]
    wc.start(*command, env={"WEIGHTCAST_TOKEN": "wrong"}).ends(1, "token is not the same")
    wc.start(*command, "--no-auth").ends(1, "asks for a token")
    for route in ("stat", "readat", "readat/raw"):
        assert ask(agent, f"/v1/exports/{route}", rootPath=str(model / "config.json")).status == 401
    assert ask(agent, "/healthz").status == 200
    assert metric(agent, "sent_bytes_total") == 0

    for flags in ([], ["--no-auth"]):
        wc.run("pull", address(wc.agent(model, "--no-auth"), model), tmp / "dst", *flags)
    assert contents(tmp / "dst") == contents(model)


def test_the_export_routes(wc, model):
    agent = wc.agent(model, "--no-auth")
    content = (model / "weights/b.bin").read_bytes()
    file = {"rootPath": str(model), "relativePath": "weights/b.bin"}

    assert json.loads(ask(agent, "/v1/exports/stat", **file).body) == {"sizeBytes": MIB}
    alone = ask(agent, "/v1/exports/stat", rootPath=str(model / "config.json"), relativePath="")
    assert json.loads(alone.body) == {"sizeBytes": 2}
    for offset, length in [(7, 500_000), (MIB, 0)]:
        part = content[offset : offset + length]
        raw = ask(agent, "/v1/exports/readat/raw", **file, offset=offset, length=length)
        assert (raw.body, raw.getheader("X-Chunk-CRC32C")) == (part, crc32c(part))
        encoded = json.loads(
            ask(agent, "/v1/exports/readat", **file, offset=offset, length=length).body
        )
        assert (base64.b64decode(encoded["data"]), encoded["crc32c"]) == (part, crc32c(part))

    for offset, length, status in [(MIB, 1, 416), (1, 2**64 - 1, 416), (-1, 1, 400), ("0", 1, 400)]:
        assert (
            ask(agent, "/v1/exports/readat/raw", **file, offset=offset, length=length).status
            == status
        )
    for route, status in [("exports/rdma/open", 501), ("collectives/step", 501), ("other", 404)]:
        assert ask(agent, f"/v1/{route}", **file).status == status


def test_a_long_range_is_given_up_when_its_caller_leaves(wc, tmp):
    size = 2**42
    with (tmp / "holes").open("wb") as file:
        file.truncate(size)
    agent = wc.agent(tmp, "--no-auth")
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", agent.port)) as connection:
        body = json.dumps({"rootPath": str(tmp / "holes"), "length": size})
        connection.request("POST", "/v1/exports/readat/raw", body)
        wait_until(lambda: metric(agent, "requests_total") == 1)
    wait_until(lambda: metric(agent, "connections") == 1)  # the one that asks


def test_nothing_outside_the_exports_is_served(wc, tmp, model):
    write_tree(tmp / "model-private", {"key": b"s3cret"})
    (model / "leak").symlink_to("../model-private/key")
    (model / "door").symlink_to("../model-private")
    os.mkfifo(model / "pipe")
    agent = wc.agent(model, "--no-auth")

    for root, relative, status in [
        (model, "leak", 403),
        (model, "door/key", 403),
        (model, "door/absent", 403),
        (model, "../model-private/key", 400),
        (model, str(tmp / "model-private/key"), 400),
        (tmp / "model-private", "key", 403),
        (model / "../model-private", "key", 403),
        (model, "config.json\0", 403),
        (model, "pipe", 404),
        (model, "absent", 404),
    ]:
        for route in ("stat", "readat/raw"):
            reply = ask(
                agent, f"/v1/exports/{route}", rootPath=str(root), relativePath=relative, length=6
            )
            assert reply.status == status, (root, relative)
    for path in (model, model / "leak", model / "door", tmp, model / "../model-private", "/absent"):
        wc.start("pull", address(agent, path), tmp / "dst").ends(1, "that the agent exports")
    wc.run("pull", address(agent, model), tmp / "dst", "--exclude", "leak", "--exclude", "door")
    assert b"s3cret" not in contents(tmp / "dst").values()


def test_a_snapshots_links_are_followed_within_an_export(wc, tmp):
    cache = write_tree(tmp / "models--a--b", {"blobs/1f": b"weights"})
    (cache / "snapshots/c").mkdir(parents=True)
    (cache / "snapshots/c/w.bin").symlink_to("../../blobs/1f")
    agent = wc.agent(cache, "--no-auth")
    wc.run("pull", address(agent, cache / "snapshots/c"), tmp / "dst")
    assert contents(tmp / "dst") == {"w.bin": b"weights"}
    asked = {"rootPath": str(cache / "snapshots/c"), "relativePath": "w.bin", "length": 7}
    assert ask(agent, "/v1/exports/readat/raw", **asked).body == b"weights"


def test_an_agent_that_cannot_start_says_why(wc, tmp, model):
    wc.start("agent").ends(2, "--export")
    wc.start("agent", "--export", tmp / "absent").ends(1, tmp / "absent", "No such file")
    taken = f"127.0.0.1:{wc.agent(model).port}"
    wc.start("agent", "--export", model, "--listen", taken).ends(1, "in use", "--listen")


def test_started_members_use_the_given_token_too(wc, tmp, model):
    (tmp / "token").write_text("only in this file")
    agent = wc.agent(model, "--token-file", tmp / "token")
    wc.run("pull", address(agent, model), "dst", "--local", 3, "--token-file", "token", cwd=tmp)
    assert contents(tmp / "dst/2") == contents(model)
    assert metric(agent, "refused_connections_total") == 0


def test_the_log_says_who_is_refused_and_why(wc, tmp, model):
    agent = wc.agent(model)
    address = f"weightcast://127.0.0.1:{agent.port}"
    for _ in range(2):
        wc.start("pull", f"{address}{model}", tmp / "dst", env={"WEIGHTCAST_TOKEN": "x" * 32}).ends(
            1
        )
    wc.start("pull", f"{address}/etc", tmp / "dst").ends(1)
    wait_until(lambda: "/etc" in agent.err)
    refusals = [line for line in agent.err.splitlines() if "from 127.0.0.1 was refused" in line]
    assert ["token" in line for line in refusals] == [True, True, False]  # it also tries with none


def test_one_model_of_a_cache_with_shared_blobs_leads_to_exporting_the_cache(wc, tmp):
    write_tree(tmp / "hub", {"blobs/5e/5e00": b"weights", "models--org--model/refs/main": b"c"})
    (tmp / "hub/models--org--model/weights").symlink_to("../blobs/5e/5e00")
    for export, status in (("hub/models--org--model", 1), ("hub", 0)):
        address = (
            f"weightcast://127.0.0.1:{wc.agent(tmp / export).port}{tmp}/hub/models--org--model"
        )
        wc.start("pull", address, tmp / "dst").ends(status, "whole Hugging Face cache" * status)


def test_the_agent_still_speaks_the_first_protocol(wc, model):
    """Its callers are upgraded, and it is not, or the reverse."""
    with connect(wc.agent(model).port) as caller:
        caller.sendall(b"\x89WCAST\r\n\x01\x00".ljust(64, b"\0"))
        assert caller.recv(10) == b"\x89WCAST\r\n\x01\x00"
