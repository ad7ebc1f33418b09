"""RDMA, on libfabric's tcp provider. Tests of lost members use it through `each_transport`."""

import json

import pytest
from harness import (
    KIB,
    MIB,
    RDMA,
    RDMA_ENVIRONMENT,
    SLOWLY,
    all_end,
    contents,
    copies,
    faults,
    noise,
    write_tree,
)

WHERE_IT_WORKS = ["--rdma-device", "lo"]


@pytest.fixture(autouse=True)
def _provider(wc):
    wc.environment |= RDMA_ENVIRONMENT


def test_a_broadcast_with_holes_and_small_files(wc, tmp, model):
    write_tree(model, {f"many/{n}": noise(n, n) for n in range(300)})
    with (model / "sparse").open("wb") as file:
        file.seek(8 * MIB)
        file.write(b"end")
    root = all_end(wc.broadcast(model, copies(tmp, 2), *RDMA))
    assert contents(tmp / "n1/dst") == contents(tmp / "n2/dst") == contents(model)
    assert root.column("transport") == ["rdma"] * 3
    assert root.column("fallback") == [None] * 3
    relay = root.report["nodes"][1]
    assert relay["carried"] == {"tcp": 0, "rdma": relay["bytes_received"] * 2, "nccl": 0}
    assert "over RDMA;" in root.err


@pytest.mark.parametrize("command", ["all-gather", "gather"])
def test_gathering(wc, tmp, command):
    shards = [{f"shard-{rank}": noise(MIB, rank)} for rank in range(3)]
    nodes = [[write_tree(tmp / f"n{rank}", own)] for rank, own in enumerate(shards)]
    root = all_end(wc.group(command, nodes, *RDMA, "--buffers", 1))
    assert contents(tmp / "n0") == shards[0] | shards[1] | shards[2]
    assert root.column("transport") == ["rdma"] * 3


def test_a_group_pulls_from_an_agent_and_then_reuses(wc, tmp, model):
    source = f"weightcast://127.0.0.1:{wc.agent(model, *RDMA).port}{model}"
    root = all_end(wc.pull([source], copies(tmp, 2), *RDMA))
    assert root.column("transport") == ["rdma"] * 2
    write_tree(model, {"config.json": b"[]"})
    again = wc.run("pull", source, tmp / "n1/dst", "--json", *RDMA)
    assert again.column("carried") == [{"tcp": 0, "rdma": 2, "nccl": 0}]
    assert contents(tmp / "n1/dst") == contents(model)


@pytest.mark.parametrize(
    ("agents", "env", "path"),
    [
        ([RDMA], {}, "RDMA"),
        ([RDMA, []], {}, "MIXED"),
        ([RDMA], {"WD_FORCE_TCP_FALLBACK": "1"}, "TCP_FALLBACK"),
    ],
)
def test_a_specs_result_names_the_path(wc, tmp, agents, env, path):
    files = {f"file{number}": noise(300 * KIB, number) for number in range(len(agents))}
    source = write_tree(tmp / "source", files)
    segments = [
        {
            "sourceID": name,
            "sourceEndpoint": {
                "endpoint": f"http://127.0.0.1:{wc.agent(source, *flags).port}",
                "path": str(source),
            },
            "byteRanges": [{"relativePath": name, "start": 0, "end": len(files[name])}],
        }
        for name, flags in zip(files, agents, strict=True)
    ]
    listed = [{"relativePath": name, "sizeBytes": len(files[name])} for name in files]
    spec = {
        "transferMode": "DIRECT_STRIPED",
        "logicalManifest": {"files": listed},
        "sourceSegments": segments,
        "targetTempPath": str(tmp / "temp"),
    }
    (tmp / "spec").write_text(json.dumps(spec))
    assert wc.run("run", tmp / "spec", *WHERE_IT_WORKS, env=env).report["transportPath"] == path
    assert contents(tmp / "temp") == files


def test_auto_chooses_for_each_pair_and_says_why(wc, tmp, model):
    envs = {2: {"WEIGHTCAST_LIBFABRIC": "/nowhere/libfabric.so"}}
    root = all_end(wc.broadcast(model, copies(tmp, 2), *WHERE_IT_WORKS, envs=envs))
    assert root.column("transport") == ["rdma", "mixed", "tcp"]
    first, *others = root.column("fallback")
    assert first is None
    assert all("cannot load libfabric: /nowhere/libfabric.so" in why for why in others)
    assert root.err.count("using a slower transport") == 1
    assert contents(tmp / "n2/dst") == contents(model)


def test_auto_neither_imitates_rdma_nor_complains_where_there_is_no_card(wc, tmp, small):
    root = all_end(wc.broadcast(small, copies(tmp, 1)))
    assert root.column("transport") == ["tcp", "tcp"]
    assert root.column("fallback_detail")[1]["code"] == "transport"
    assert "warning" not in root.err


@pytest.mark.parametrize("fault", ["fabric_reset", "fabric_hang"])
def test_a_link_that_fails_midway_goes_on_over_tcp(wc, tmp, model, fault):
    envs = {1: faults(**{fault: MIB})}
    root = all_end(wc.broadcast(model, copies(tmp, 1), *RDMA, "--peer-timeout", 4, envs=envs))
    assert contents(tmp / "n1/dst") == contents(model)
    assert root.column("transport") == ["mixed", "mixed"]
    sent, received = root.column("carried")
    assert sent == received
    assert received["tcp"] + received["rdma"] == root.report["bytes"]
    assert "RDMA from" in root.err


def test_so_does_a_link_from_an_agent(wc, tmp, model):
    source = f"weightcast://127.0.0.1:{wc.agent(model, *RDMA).port}{model}"
    member = wc.run("pull", source, tmp / "dst", "--json", *RDMA, env=faults(fabric_reset=2 * MIB))
    assert member.column("transport") == ["mixed"]
    assert contents(tmp / "dst") == contents(model)


@pytest.mark.parametrize(("flags", "status"), [(WHERE_IT_WORKS, 0), (RDMA, 1)])
def test_a_fabric_that_never_connects_is_an_error_only_if_it_was_named(
    wc, tmp, small, flags, status
):
    root, member = wc.broadcast(small, copies(tmp, 1), *flags, envs={1: faults(fabric_reset=1)})
    member.ends(status)
    root.ends(3 * status, "RDMA from", "through lo", "--rdma-device")
    assert (tmp / "n1/dst").exists() == (status == 0)


@pytest.mark.parametrize(
    ("env", "flags", "phrases"),
    [
        ({"WEIGHTCAST_LIBFABRIC": "/nowhere"}, [], ["cannot load libfabric", "install it"]),
        ({"WEIGHTCAST_LIBFABRIC": "libc.so.6"}, [], ["has no fi_version"]),
        ({"FI_PROVIDER": "^verbs,efa"}, [], ["FI_PROVIDER"]),
        ({}, ["--rdma-device", "mlx5_77"], ["no RDMA device called 'mlx5_77'", "lo"]),
    ],
)
def test_rdma_that_cannot_start_gives_the_cause_and_the_remedy(wc, tmp, small, env, flags, phrases):
    wc.start("broadcast", small, tmp / "dst", "--alone", *RDMA, *flags, env=env).ends(1, *phrases)
    agent = wc.start("agent", "--export", small, "--listen", "127.0.0.1:0", *RDMA, *flags, env=env)
    agent.ends(1, *phrases)


def test_started_members_get_the_fabrics_settings(wc, tmp, small):
    (tmp / "rsh").write_text('shift; exec env -i PATH="$PATH" sh -c "$*"')
    hosts = ["--hosts", "127.0.0.2", "--rsh", f"sh {tmp / 'rsh'}"]
    root = wc.run("broadcast", small, tmp / "dst", *hosts, *RDMA, *SLOWLY, "--json")
    assert root.column("transport") == ["rdma", "rdma"]
