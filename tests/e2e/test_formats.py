"""What each version of our formats has stored must still open. Never change tests/formats."""

import json
import os
import shutil

import pytest
from harness import CHECKOUT, KIB, all_end, contents, noise, staging_areas, write_tree
from origins import Web

VERSIONS = sorted(CHECKOUT.glob("tests/formats/v*"))
assert VERSIONS
FILES = {"config.json": b"{}", "shards/weights": noise(48 * KIB)}
SMALL_CHUNKS = ["--chunk-size", "4K"]


@pytest.fixture(params=VERSIONS, ids=lambda folder: folder.name)
def restore(request, tmp):
    """Puts one of the kept folders at tmp/node, as it was left long ago."""

    def restore(name):
        node = shutil.copytree(request.param / name, tmp / "node")
        for area in staging_areas(node):
            os.utime(area, (0, 0))
        return node

    return restore


@pytest.mark.parametrize("name", ["interrupted", "killed"])
def test_a_half_finished_staging_area_is_taken_up(wc, tmp, restore, name):
    """`interrupted` lies beside a new destination, and `killed` inside one."""
    node = restore(name)
    (staged,) = node.glob("**/.weightcast-*/shards/weights")
    size = staged.stat().st_size
    source = write_tree(tmp / "source", FILES)
    root = all_end(wc.broadcast(source, [node / "dst"], *SMALL_CHUNKS))
    assert root.column("bytes_reused")[1] >= size > 0
    assert contents(node / "dst") == FILES
    assert not staging_areas(node)


def test_receipts_save_the_download(wc, restore, serve):
    node = restore("pulled")
    proxy = serve(Web, {"weights": FILES["shards/weights"]})
    env = {"http_proxy": proxy.url, "XDG_CACHE_HOME": str(node / "cache")}
    member = wc.run("pull", "http://origin.test/weights", node / "dst", "--json", env=env)
    assert member.column("bytes_fetched") == [0]
    assert contents(node / "dst") == {"weights": FILES["shards/weights"]}


def test_a_spec_gives_the_same_result(wc, restore):
    node = restore("spec")
    write_tree(node / "source", FILES)
    result = wc.run("run", "spec.json", cwd=node).report
    assert contents(node / "final") == FILES
    kept = json.loads((node / "result.json").read_text())
    for varying in ("startedAt", "finishedAt", "throughputMBps"):
        kept[varying] = result[varying]
    kept["solidifiedManifest"]["generatedAt"] = result["solidifiedManifest"]["generatedAt"]
    assert {key: result[key] for key in kept} == kept


def test_the_record_of_what_a_cache_lacks_is_heeded(wc, tmp, serve):
    wc.environment["HF_ENDPOINT"] = serve(Web).url
    cache = shutil.copytree(CHECKOUT / "tests/formats/hub-cache-v1", tmp / "cache", symlinks=True)
    command = ["pull", "hf://org/model", f"--hf-cache={cache}"]
    wc.run(*command, "--include", "*.json", env={"HF_HUB_OFFLINE": "1"})
    wc.start(*command, env={"HF_HUB_OFFLINE": "1"}).ends(1, "not found")
