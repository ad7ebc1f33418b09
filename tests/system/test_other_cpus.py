"""The codec's kernels for CPUs that this machine may not have, under emulation."""

import platform
import subprocess

import pytest
from harness import BUILD, CHECKOUT

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="it starts from x86-64")

SOURCES = ["tests/codec/kernel_check.cc"]
SOURCES += [f"src/codec/{name}.cc" for name in ("plain_kernels", "planes", "simd_kernels", "tiers")]


def passed(*command):
    said = subprocess.check_output(command, text=True, timeout=600)
    return [line.removesuffix(": ok") for line in said.splitlines()]


def test_neon(tmp):
    # Only Highway's headers may come from this machine's own /usr/include.
    (tmp / "hwy").symlink_to("/usr/include/hwy")
    flags = ["-std=c++20", "-O2", "-static", "-Isrc", f"-isystem{tmp}", "-o", tmp / "check"]
    compiler = ["aarch64-linux-gnu-g++", *flags, *SOURCES]
    subprocess.run(compiler, cwd=CHECKOUT, check=True)
    assert passed("qemu-aarch64", tmp / "check") == ["NEON", "plain"]


@pytest.mark.parametrize(("cpu", "kernels"), [("Nehalem", []), ("Haswell", ["AVX2"])])
def test_an_older_cpu_runs_only_what_it_has(cpu, kernels):
    check = [BUILD / "weightcast_kernel_check", "1500"]
    assert passed("qemu-x86_64", "-cpu", cpu, *check) == [*kernels, "plain"]
