"""`weightcast doctor`."""

import os
import resource

from harness import RDMA_ENVIRONMENT

NOTHING = {f"WEIGHTCAST_{name}": "/nowhere" for name in ("LIBFABRIC", "CUDA", "NCCL", "LIBCURL")}


def named(items):
    return {item["name"]: item for item in items}


def test_each_thing_that_is_missing_has_a_cause_and_a_remedy(wc):
    def limit():
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (65536, 65536))
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    report = wc.run("doctor", "--json", env=NOTHING, preexec_fn=limit).report
    assert [item["usable"] for item in report["transports"]] == [True, False, False]
    text = wc.run("doctor", env=NOTHING, preexec_fn=limit).out
    for section in ("libfabric", "gpus", "nccl", "libcurl", "limits"):
        assert report[section]
        for item in report[section]:
            assert item["problem_detail"]["cause"] in text
            assert f"To do: {item['problem_detail']['remedy']}" in text
    assert named(report["limits"])["locked memory"]["bytes"] == 65536
    assert "ulimit -l unlimited" in text


def test_what_works(wc, double):
    report = wc.run("doctor", "--json", env=RDMA_ENVIRONMENT | {"GPU_DOUBLE_GPUS": "2"}).report
    assert all(item["usable"] for item in report["transports"])
    assert named(report["libfabric"])["tcp"]["kind"] == "software"
    assert [item["model"] for item in report["gpus"]] == ["Double", "Double"]
    assert report["nccl"][0]["version"] == "2.28.9"
    assert report["libcurl"][0]["usable"]
    interfaces = {name for name in os.listdir("/sys/class/net") if name != "lo"}
    assert set(named(report["interfaces"])) == interfaces - {"bonding_masters"}


def test_the_codecs_speed(wc):
    (codec,) = wc.run("doctor", "--json", env=NOTHING).report["compression"]
    assert codec["usable"]
    assert min(codec["compress_bytes_per_second"], codec["decompress_bytes_per_second"]) > 0
    assert "one core compresses BF16 at" in wc.run("doctor", env=NOTHING).out


def test_free_space_of_folders_that_exist_or_could(wc, tmp):
    (tmp / "file").touch()
    folders = [tmp, tmp / "new/\x1b[2J", tmp / "file/below"]
    here, new, blocked = wc.run("doctor", "--json", *folders, env=NOTHING).report["disks"]
    system = os.statvfs(tmp)
    assert 0 < here["free_bytes"] <= system.f_blocks * system.f_frsize
    assert (new["usable"], blocked["usable"]) == (True, False)
    assert "\x1b" not in wc.run("doctor", *folders, env=NOTHING).out
