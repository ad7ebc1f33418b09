"""The GPU kit, as `make gpu-kit` makes it, against the double. test_nccl.py runs every check."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from harness import BUILD, CHECKOUT, is_running, wait_until

pytestmark = pytest.mark.skipif(
    not (BUILD / "python").exists(), reason="this build has no Python package"
)


@pytest.fixture
def kit(wc, tmp):
    """It is moved after it is made. `wc` then starts its script, which sees no other package."""
    subprocess.run([CHECKOUT / "scripts/build-gpu-kit", BUILD, tmp / "made"], check=True)
    kit = (tmp / "made").rename(tmp / "a kit")
    wc.program = sys.executable
    return kit


def check(wc, kit, *arguments, **options):
    return wc.start("-S", kit / "check.py", "--out", kit.parent / "out", *arguments, **options)


def report_of(kit):
    report = json.loads((kit.parent / "out/gpu-report.json").read_text())
    assert report["checks"]
    text = (kit.parent / "out/gpu-report.txt").read_text()
    assert all(result["name"] in text for result in report["checks"])
    return report, text


def test_it_takes_nccl_from_a_wheel_uses_every_gpu_and_reports(wc, tmp, kit, double):
    wheel = tmp / "site/nvidia/nccl/lib/libnccl.so.2"
    wheel.parent.mkdir(parents=True)
    wheel.symlink_to(wc.environment.pop("WEIGHTCAST_NCCL"))
    env = {"PYTHONPATH": str(tmp / "site"), "GPU_DOUBLE_GPUS": "2"}
    flags = ["--ranks", 2, "--speed-size", "1M", "--speed-target", 0]
    out = check(wc, kit, "a_broadcast", "speed", *flags, env=env).ends(0).out
    report, text = report_of(kit)
    assert report["verdict"] == "passed"
    assert report["machine"]["NCCL"] == f"2.28.9, {wheel}"
    assert [result["status"] for result in report["checks"]] == ["passed"] * 2
    assert report["checks"][1]["figures"]["weightcast_gb_per_s"] > 0
    assert "PASSED: 2 of 2" in out
    assert "PASSED: 2 of 2" in text
    logs = "".join(log.read_text() for log in double.folder.glob("*.log"))
    assert logs.count("join 1 of 2 on GPU 1") == 2
    assert not list(kit.rglob("*double*"))


def test_a_failure_comes_with_what_the_members_said(wc, kit, double):
    env = {"GPU_DOUBLE_FAIL": "3", "PYTHONOPTIMIZE": "1"}
    check(wc, kit, "a_broadcast", env=env).ends(1)
    report, text = report_of(kit)
    assert (report["verdict"], report["checks"][0]["status"]) == ("failed", "failed")
    assert "NCCL failed" in text


def test_an_interrupted_run_leaves_a_report_and_no_process(wc, kit, double):
    def joined():
        logs = double.folder.glob("*.log")
        return [int(log.stem) for log in logs if "broadcast" in log.read_text()]

    script = check(wc, kit, "a_broadcast", env={"GPU_DOUBLE_HANG": "1"})
    members = wait_until(joined)
    script.process.terminate()
    script.ends(1)
    assert report_of(kit)[0]["checks"][0]["status"] == "not run"
    wait_until(lambda: not any(map(is_running, members)))


def test_checks_that_get_no_time_do_not_pass(wc, kit, double):
    check(wc, kit, "--timeout", 0).ends(1)
    assert {result["status"] for result in report_of(kit)[0]["checks"]} == {"not run"}


@pytest.mark.parametrize(
    ("env", "phrase"),
    [
        ({"WEIGHTCAST_CUDA": "/nowhere"}, "No GPU can be used: cannot load NVIDIA's driver"),
        ({"WEIGHTCAST_NCCL": "/nowhere"}, "No NCCL can be used"),
    ],
)
def test_it_says_when_there_is_nothing_to_check(wc, kit, double, env, phrase):
    assert f"NOTHING WAS CHECKED. {phrase}" in check(wc, kit, env=env).ends(3).out
    assert report_of(kit)[0]["verdict"] == "cannot run"


def test_the_kits_libraries_are_used_only_if_the_machines_will_not_do(wc, tmp, kit):
    def libraries(**env):
        agent = wc.agent(tmp, "--transport", "tcp", env=env)
        with open(f"/proc/{agent.process.pid}/maps") as maps:
            return {os.path.basename(line.strip()) for line in maps if str(kit) in line}

    wc.program = kit / "bin/weightcast"
    assert libraries() == {"weightcast"}
    (tmp / "unfit").mkdir()
    unfit = kit / "glibc/libutil.so.1"
    shutil.copy(unfit, tmp / "unfit/libstdc++.so.6")
    some = libraries(LD_LIBRARY_PATH=str(tmp / "unfit"))
    assert ("libstdc++.so.6" in some, "libc.so.6" in some) == (True, False)
    shutil.copy(unfit, tmp / "unfit/libm.so.6")
    assert {"libstdc++.so.6", "libc.so.6"} < libraries(LD_LIBRARY_PATH=str(tmp / "unfit"))
