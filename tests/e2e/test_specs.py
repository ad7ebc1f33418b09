"""`weightcast run`."""

import dataclasses
import itertools
import json
import os
import signal

import pytest
from harness import KIB, all_end, contents, noise, staged_bytes, wait_until, write_tree
from origins import ExportRoutes, Reply, crc32c

WEIGHTS = noise(700 * KIB + 3)
FILES = {"sub/wé.bin": WEIGHTS, "config.json": b"123456789", "empty": b""}
SIZE = len(WEIGHTS)
RING = "PARTIAL_PULL_ALLGATHER"


def ranges(*spans, path="sub/wé.bin"):
    return [{"relativePath": path, "start": start, "end": end} for start, end in spans]


def segment(name, path, endpoint="", **more):
    source = {"sourceID": name, "endpoint": endpoint, "path": str(path)}
    return {"sourceID": name, "sourceEndpoint": source, "byteRanges": None, **more}


@pytest.fixture
def source(tmp):
    return write_tree(tmp / "source", FILES)


@pytest.fixture
def routes(serve):
    return serve(ExportRoutes, {f"/m/{name}": content for name, content in FILES.items()})


@pytest.fixture
def run(wc, tmp):
    numbers = itertools.count()

    def start(segments, *flags, files=FILES, save=str.encode, env=None, **keys):
        listed = [{"relativePath": name, "sizeBytes": len(files[name])} for name in files]
        spec = {
            "taskID": "t1",
            "artifactKey": "qwen",
            "transferMode": "SINGLE_SOURCE_DIRECT",
            "logicalManifest": {"digest": "abc", "files": listed or None},
            "sourceSegments": segments,
            "targetTempPath": str(tmp / "temp"),
            "chunkSizeBytes": 300 * KIB,
            "enableChunkCRC32C": True,
            "forceSyncClose": True,
        }
        path = tmp / f"spec{next(numbers)}.json"
        path.write_bytes(save(json.dumps(spec | keys, indent=1, ensure_ascii=False)))
        return wc.start("run", path, *flags, env=env)

    return start


def chunks_of(member, files=FILES):
    """(source, path, offset, size) of each chunk, once its CRC has been checked."""
    found = []
    for chunk in member.report["transferredChunks"]:
        path, offset, size = chunk["relativePath"], chunk["offset"], chunk["size"]
        assert chunk["crc32c"] == crc32c(files[path][offset : offset + size])
        assert chunk["chunkID"] == f"{chunk['sourceID']}:{path}:{offset}"
        found.append((chunk["sourceID"], path, offset, size))
    return found


def test_the_result_is_as_the_other_engine_gives_it(run, tmp, source):
    member = run([segment("a", source)], targetFinalPath=str(tmp / "cache/final")).ends(0)

    assert contents(tmp / "cache/final") == FILES
    assert not (tmp / "temp").exists()
    assert [chunk[2:] for chunk in chunks_of(member)] == [
        (0, 300 * KIB),
        (300 * KIB, 300 * KIB),
        (600 * KIB, 100 * KIB + 3),
        (0, 9),
    ]
    result = member.report
    assert result["transferredChunks"][-1]["crc32c"] == "e3069283"
    assert result["transferredChunks"][-1]["filePath"] == str(tmp / "temp/config.json")
    expected = {
        "taskID": "t1",
        "tempPath": str(tmp / "temp"),
        "bytesTransferred": SIZE + 9,
        "chunkCount": 4,
        "succeededChunks": 4,
        "failedChunks": 0,
        "transportPath": "TCP_FALLBACK",
    }
    assert {key: result[key] for key in expected} == expected
    assert 1.7e12 < result["startedAt"] <= result["finishedAt"]
    assert result["throughputMBps"] > 0
    manifest = result["solidifiedManifest"]
    assert (manifest["artifactKey"], manifest["logicalDigest"]) == ("qwen", "abc")
    assert manifest["chunks"] == result["transferredChunks"]
    assert manifest["files"][0] == {
        "relativePath": "sub/wé.bin",
        "sizeBytes": SIZE,
        "chunkCount": 3,
    }


def test_whole_files_without_crcs_and_no_rename(run, tmp, source):
    keys = {"chunkSizeBytes": -1, "enableChunkCRC32C": False, "targetFinalPath": str(tmp / "final")}
    result = run([segment("a", source)], "--no-rename", **keys).ends(0).report
    assert [(chunk["size"], chunk["crc32c"]) for chunk in result["transferredChunks"]] == [
        (SIZE, ""),
        (9, ""),
    ]
    assert contents(tmp / "temp") == FILES
    assert not (tmp / "final").exists()


@pytest.mark.parametrize("preserve", [False, True])
def test_the_temporary_path_is_cleared_unless_preserved(run, tmp, source, preserve):
    write_tree(tmp / "temp", {"other": b"x"})
    run([segment("a", source)], preserveExisting=preserve).ends(0)
    assert contents(tmp / "temp") == FILES | ({"other": b"x"} if preserve else {})


def test_a_final_path_that_exists_keeps_its_other_files(run, tmp, source):
    write_tree(tmp / "final", {"other": b"x", "config.json": b"old"})
    with (tmp / "final/config.json").open("rb") as reader:
        run([segment("a", source)], targetFinalPath=str(tmp / "final")).ends(0)
        assert reader.read() == b"old"
    assert contents(tmp / "final") == FILES | {"other": b"x"}
    assert not (tmp / "temp").exists()


def only(start, end):
    """A source that is right in this range alone."""
    return {"sub/wé.bin": noise(start, 1) + WEIGHTS[start:end] + noise(SIZE - end, 2)}


def test_each_segment_gives_just_its_ranges(run, tmp):
    spans = {"a": (0, 1001), "b": (1001, SIZE)}
    segments = [
        segment(name, write_tree(tmp / name, only(*span)), byteRanges=ranges(span, (5, 5)))
        for name, span in spans.items()
    ]
    member = run(segments, files=only(0, SIZE)).ends(0)
    assert contents(tmp / "temp") == only(0, SIZE)
    assert [(chunk[0], chunk[2]) for chunk in chunks_of(member)][:2] == [("a", 0), ("b", 1001)]


@pytest.mark.parametrize("preserve", [False, True])
def test_bytes_outside_the_ranges(run, tmp, source, preserve):
    write_tree(tmp / "temp", {"sub/wé.bin": b"x" * SIZE})
    segments = [segment("a", source, byteRanges=ranges((10, 20), (15, 200_000)))]
    member = run(segments, files={"sub/wé.bin": WEIGHTS}, preserveExisting=preserve).ends(0)
    outside = b"x" if preserve else b"\0"
    assert contents(tmp / "temp") == {
        "sub/wé.bin": outside * 10 + WEIGHTS[10:200_000] + outside * (SIZE - 200_000)
    }
    assert sum(chunk[3] for chunk in chunks_of(member)) == 200_000 - 10


@pytest.mark.parametrize("preserve", [False, True])
def test_a_tree_with_gaps_is_not_made_final(run, tmp, source, preserve):
    segments = [segment("a", source, byteRanges=ranges((0, 10)))]
    run(segments, targetFinalPath=str(tmp / "final"), preserveExisting=preserve).ends(0, "gaps")
    assert not (tmp / "final").exists()
    run(segments, targetFinalPath=str(tmp / "temp"), preserveExisting=preserve).ends(2, "gaps")


def test_what_an_interrupted_run_parked_is_not_made_final(run, tmp, source):
    write_tree(tmp / "temp", {".weightcast-ranges-v1-0123/0": b"x"})
    run([segment("a", source)], targetFinalPath=str(tmp / "final"), preserveExisting=True).ends(0)
    assert contents(tmp / "final") == FILES


@pytest.mark.parametrize("kind", ["disk", "agent", "routes"])
def test_with_no_files_the_source_is_one_file(wc, run, tmp, source, routes, kind):
    endpoint = {"disk": "", "agent": "127.0.0.1", "routes": routes.url}[kind]
    path = "/m/config.json" if kind == "routes" else source / "config.json"
    run(
        [segment("a", path, endpoint)], files={}, env={"AGENT_PORT": str(wc.agent(source).port)}
    ).ends(0)
    assert contents(tmp / "temp") == {"config.json": b"123456789"}


def test_striping_uses_every_kind_of_source(wc, run, tmp, source, routes):
    segments = [
        segment("a", source, f"127.0.0.1:{wc.agent(source).port}", byteRanges=ranges((0, 1))),
        segment("dead", source, "127.0.0.1:1"),
        segment("b", "/m", routes.url, weight=1),
    ]
    member = run(
        segments,
        "--limit-rate",
        "2M",
        transferMode="DIRECT_STRIPED",
        parallelism=1,
        chunkSizeBytes=128 * KIB,
    )
    member.ends(0, "dropped http://127.0.0.1:1:")
    assert contents(tmp / "temp") == FILES
    assert {chunk[0] for chunk in chunks_of(member)} == {"a", "b"}


@pytest.mark.parametrize("status", [404, 500])
def test_the_base64_route_stands_in_for_the_raw_one(run, tmp, routes, status):
    routes.script = lambda request, reply: request.path.endswith("/raw") and Reply(status)
    run([segment("a", "/m", routes.url)]).ends(0)
    assert contents(tmp / "temp") == FILES


@pytest.mark.parametrize(("times", "status"), [(2, 0), (1000, 1)])
def test_a_reply_with_a_wrong_crc_is_retried_within_the_limit(run, tmp, routes, times, status):
    count = itertools.count()

    def damage(request, reply):
        hit = request.path.endswith("/raw") and next(count) < times
        return hit and dataclasses.replace(reply, body=b"!" + reply.body[1:])

    routes.script = damage
    member = run([segment("a", "/m", routes.url)], retryLimit=2, parallelism=1).ends(status)
    assert contents(tmp / "temp") == ({} if status else FILES)
    if status:
        assert "CRC32C" in member.err
        assert (member.report["failedChunks"], len(routes.requests("/raw"))) == (4, 3)


def test_files_that_a_source_lacks_or_has_otherwise(run, tmp, source):
    run([segment("a", source)], files=FILES | {"absent": b"x"}).ends(
        1, source / "absent", "no such file"
    )
    run([segment("a", source)], files={"config.json": b"x"}).ends(
        1, "9 bytes, and sizeBytes says 1"
    )
    assert not (tmp / "temp").exists()
    listed = [{"relativePath": "empty"}, {"relativePath": "absent", "required": False}]
    run([segment("a", source)], logicalManifest={"files": listed}).ends(0, "absent is left out")


@pytest.fixture
def ring(run, tmp):
    def start(spans, *flags, sources=None):
        """A peer for each span, whose source is right in that span alone. None owns nothing."""
        owned = [ranges(span) if span else None for span in spans]
        peers = [
            {
                "nodeName": f"n{rank}",
                "endpoint": "http://127.0.0.1:18080",
                "rank": rank,
                "ownedRanges": own,
            }
            for rank, own in enumerate(owned)
        ]
        members = []
        for rank, span in enumerate(spans):
            path = (sources or {}).get(rank) or write_tree(tmp / f"s{rank}", only(*span or (0, 0)))
            collective = {
                "sessionID": str(tmp),
                "mode": "RING",
                "ring": {"rank": rank, "worldSize": len(spans)},
                "peers": peers,
            }
            segments = [segment(f"s{rank}", path, byteRanges=owned[rank])]
            members.append(
                run(
                    segments,
                    *flags,
                    files=only(0, SIZE),
                    transferMode=RING,
                    collectiveSpec=collective,
                    targetTempPath=str(tmp / f"t{rank}"),
                )
            )
        return members

    return start


def test_peers_pull_their_ranges_and_exchange_the_rest(ring, tmp):
    members = ring([(200_001, SIZE), None, (0, 200_001)])
    all_end(members)
    assert [contents(tmp / f"t{rank}") for rank in range(3)] == [only(0, SIZE)] * 3
    assert [chunk[0] for chunk in chunks_of(members[0])] == ["n2", "s0", "s0"]
    assert members[1].report["bytesTransferred"] == SIZE


def test_bytes_that_no_peer_owns_are_an_error(ring, tmp):
    all_end(ring([(0, 1000), (2000, SIZE)]), 1, "wé.bin", "from offset 1000")
    assert not (tmp / "t0").exists()


@pytest.mark.parametrize("rank", [0, 1])
def test_a_peer_without_its_source_tells_the_others(ring, tmp, rank):
    all_end(ring([(0, 1000), (1000, SIZE)], sources={rank: tmp / "absent"}), 1, tmp / "absent")


def test_a_peer_with_a_broken_temporary_path_tells_the_others(ring, tmp):
    (tmp / "t1").symlink_to("t1")
    all_end(ring([(0, 1000), (1000, SIZE)]), 1, tmp / "t1")


def test_the_loss_of_an_owner_ends_the_ring(ring, tmp):
    first, second = ring([(0, 1000), (1000, SIZE)], "--limit-rate", "128K", "--buffers", 1)
    wait_until(lambda: staged_bytes(tmp) > 100 * KIB)
    second.signal(signal.SIGTERM)
    first.ends(1, "rank 1", "no other member can fetch")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
    ],
)
def test_a_spec_reads_the_same_however_it_was_saved(run, tmp, source, save):
    run([segment("a", source)], save=save).ends(0)
    assert contents(tmp / "temp") == FILES


def listing(*paths, size=1):
    return {
        "logicalManifest": {"files": [{"relativePath": path, "sizeBytes": size} for path in paths]}
    }


def ranged(*spans, **more):
    return {"sourceSegments": [segment("a", "/absent", byteRanges=ranges(*spans, **more))]}


@pytest.mark.parametrize(
    ("keys", "phrase"),
    [
        ({"transferMode": "FAST"}, "transferMode"),
        ({"targetTempPath": None}, "targetTempPath is missing"),
        ({"taskID": 7}, "taskID is not a string"),
        ({"parallelism": "8"}, "parallelism is not a number"),
        ({"retryLimit": -1}, "retryLimit"),
        ({"preserveExisting": "yes"}, "preserveExisting"),
        ({"sourceSegments": None}, "sourceSegments is missing"),
        ({"sourceSegments": {}}, "sourceSegments is not a list"),
        ({"sourceSegments": [{}]}, "sourceSegments[0].sourceEndpoint.path"),
        ({"sourceSegments": [segment("a", "/m", "ftp://x")]}, "sourceEndpoint.endpoint"),
        (listing("a", "../b"), "logicalManifest.files[1].relativePath"),
        (listing("/etc/a"), "files[0].relativePath"),
        (listing("a", "a"), "files[1].relativePath"),
        (listing("a", "a/b"), "as a file and as a folder"),
        (listing("a", size=-1), "files[0].sizeBytes"),
        (listing("a", size=1.5), "files[0].sizeBytes"),
        (ranged((9, 3)), "byteRanges[0].end"),
        (ranged((0, 1), (0, SIZE + 1)), "byteRanges[1].end"),
        (ranged((0, 1), path="other"), "byteRanges[0].relativePath"),
        ({"transferMode": RING}, "collectiveSpec is missing"),
        (
            {"transferMode": RING, "collectiveSpec": {"ring": {"worldSize": 2, "rank": 2}}},
            "ring.rank",
        ),
        ({"transferMode": RING, "collectiveSpec": {"ring": {"worldSize": 1}}}, "byteRanges"),
        ({"save": lambda text: text[:-9].encode()}, "is not JSON"),
        ({"save": lambda text: b"[" * 100_000 + b"]" * 100_000}, "is not a JSON object"),
        ({"save": lambda text: b""}, "is not JSON"),
    ],
)
def test_a_malformed_spec_is_named_by_key(run, tmp, source, keys, phrase):
    run([segment("a", source)], **keys).ends(2, "spec0.json", phrase)
    assert sorted(os.listdir(tmp)) == ["runner", "source", "spec0.json"]


def test_the_source_is_never_cleared_as_the_temporary_path(run, tmp, source):
    run([segment("a", source)], targetTempPath=str(tmp)).ends(2, "holds the source")
    assert contents(source) == FILES
