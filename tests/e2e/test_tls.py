"""--tls, seen by someone on the path too."""

import json

import pytest
from harness import (
    MIB,
    NCCL,
    RDMA,
    RDMA_ENVIRONMENT,
    all_end,
    contents,
    copies,
    faults,
    noise,
    staged_bytes,
    wait_until,
    write_tree,
)
from origins import ExportRoutes

NAME, CONTENT = "a-secret-name", noise(2 * MIB)  # which travels uncompressed


def is_readable(recording):
    """Whether someone on the path could have read the file. Its name and its bytes must agree."""
    heard = recording.read_bytes()
    assert len(heard) > len(CONTENT)
    assert (NAME.encode() in heard) == (CONTENT[:32] in heard)
    return NAME.encode() in heard


@pytest.fixture
def secret(tmp):
    return write_tree(tmp / "secret", {NAME: CONTENT})


@pytest.mark.parametrize("flags", [[], ["--tls"]])
def test_a_groups_names_and_bytes_are_hidden(wc, tmp, secret, flags):
    envs = {rank: faults(record=tmp / f"heard{rank}") for rank in (1, 2)}
    all_end(wc.broadcast(secret, copies(tmp, 2), *flags, envs=envs))
    assert contents(tmp / "n2/dst") == contents(secret)
    assert is_readable(tmp / "heard1") == is_readable(tmp / "heard2") == (not flags)


@pytest.mark.parametrize("asks", ["agent", "caller", "neither"])
def test_it_is_enough_that_an_agent_or_its_caller_asks(wc, tmp, secret, asks):
    agent = wc.agent(secret, *["--tls"] * (asks == "agent"))
    source, flags = f"weightcast://127.0.0.1:{agent.port}{secret}", ["--tls"] * (asks == "caller")
    wc.run("pull", source, tmp / "dst", *flags, env=faults(record=tmp / "heard"))
    assert contents(tmp / "dst") == contents(secret)
    assert is_readable(tmp / "heard") == (asks == "neither")


def test_relays_encrypt_too_and_a_changed_record_is_fetched_again(wc, tmp, model):
    envs = {1: faults(sendfile=-1), 2: faults(damage=2)}
    all_end(wc.broadcast(model, copies(tmp, 3), "--tls", "--streams", 2, envs=envs))
    assert [contents(copy) for copy in copies(tmp, 3)] == [contents(model)] * 3


def test_started_members_and_status_follow_the_group(wc, tmp, small):
    wc.run("broadcast", small, tmp / "local", "--local", 3, "--tls")
    assert contents(tmp / "local/2") == contents(small)
    wc.broadcast(small, copies(tmp, 1), "--tls", "--limit-rate", "16K")
    wait_until(lambda: staged_bytes(tmp / "n1"))
    assert "transferring" in wc.run("status", f"127.0.0.1:{wc.port}").out


@pytest.mark.parametrize("rank", [0, 1])
def test_members_must_agree(wc, tmp, small, rank):
    members = [wc.rank(r, 2, "broadcast", small, *["--tls"] * (r == rank)) for r in range(2)]
    members[1].ends(1, "--tls to every member or to none")


def test_it_never_falls_back_to_an_open_agent_or_to_plain_http(wc, tmp, secret, serve):
    source = f"weightcast://127.0.0.1:{wc.agent(secret, '--no-auth').port}{secret}"
    wc.start("pull", source, tmp / "dst", "--tls").ends(1, "--no-auth")
    endpoint = {"endpoint": serve(ExportRoutes, {f"/m/{NAME}": CONTENT}).url, "path": "/m"}
    spec = {
        "taskID": "t",
        "transferMode": "SINGLE_SOURCE_DIRECT",
        "logicalManifest": {"files": [{"relativePath": NAME, "sizeBytes": len(CONTENT)}]},
        "sourceSegments": [{"sourceID": "a", "sourceEndpoint": endpoint}],
        "targetTempPath": str(tmp / "dst"),
    }
    (tmp / "spec").write_text(json.dumps(spec))
    wc.start("run", tmp / "spec", "--tls").ends(1, "only plain HTTP")
    assert not (tmp / "dst").exists()


def test_a_fabric_gives_way_to_tcp_and_that_is_said(wc, tmp, model):
    wc.environment |= RDMA_ENVIRONMENT
    root = all_end(wc.broadcast(model, copies(tmp, 1), "--tls", "--rdma-device", "lo"))
    assert root.column("transport") == ["tcp", "tcp"]
    assert "TLS cannot encrypt RDMA" in root.err
    source = f"weightcast://127.0.0.1:{wc.agent(model, '--tls').port}{model}"
    wc.start("pull", source, tmp / "dst", *RDMA).ends(1, "TLS cannot encrypt RDMA")


@pytest.mark.parametrize("flags", [RDMA, NCCL, ["--no-auth"]])
def test_what_cannot_be_encrypted_is_refused(wc, tmp, small, flags):
    wc.start("broadcast", small, tmp / "dst", "--local", 2, "--tls", *flags).ends(2, flags[-1])
    if flags != NCCL:
        wc.start("agent", "--export", small, "--tls", *flags).ends(2, flags[-1])
