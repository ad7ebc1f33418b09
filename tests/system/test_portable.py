"""What `make release` builds, on a system that has glibc 2.28 and no other library."""

import platform
import shutil
import subprocess
import sys

import pytest
from cluster import needs
from debian import install_packages
from harness import BUILD, CHECKOUT, contents, noise
from origins import Web

pytestmark = [
    needs("micromamba"),
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the release is for x86-64"),
]

WORK = BUILD / "portable"
GLIBC = WORK / "sysroot/compiler/x86_64-conda-linux-gnu/sysroot"
# $0 is the new root. It gets the folders before "--" at their own paths.
ENTER = """
for folder in /dev /proc /sys; do mkdir -p $0$folder; mount --rbind $folder $0$folder; done
while [ "$1" != -- ]; do mkdir -p "$0$1"; mount --bind "$1" "$0$1"; shift; done
shift
exec /usr/sbin/chroot $0 "$@"
"""
USE_IT = """
import ctypes, weightcast, numpy as np, sys
ctypes.pythonapi.gnu_get_libc_version.restype = ctypes.c_char_p
assert ctypes.pythonapi.gnu_get_libc_version() == b"2.28"
weightcast.broadcast(sys.argv[1], sys.argv[2], local=2)
with weightcast.Publisher(0) as publisher:
    with weightcast.Subscriber(f"127.0.0.1:{publisher.port}", "numpy") as subscriber:
        publisher.publish({"w": np.arange(9)})
        assert subscriber.next().tensors["w"].sum() == 36
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    install_packages("release")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run([CHECKOUT / "scripts/build-release", WORK, folder], check=True)
    return folder


@pytest.fixture
def old_system(release, tmp, tmp_path):
    """old_system(*folders) gives a `wrap` for Runner.start."""
    (tmp_path / "lib64").mkdir()
    for name in ("ld-linux-x86-64", "libc", "libdl", "libm", "libpthread", "librt", "libutil"):
        for library in GLIBC.glob(f"lib64/{name}.so.*"):
            shutil.copy(library, tmp_path / "lib64")

    def wrap_with(*folders):
        enter = ["unshare", "--mount", "sh", "-ec", ENTER, tmp_path, tmp, *folders, "--"]
        return lambda command: [*enter, *command]

    return wrap_with


def test_the_program_needs_nothing_else(wc, tmp, model, serve, release, old_system):
    wc.program = release / "weightcast"
    wc.run("broadcast", model, tmp / "copies", "--local", 3, "--tls", wrap=old_system(release))
    assert contents(tmp / "copies/2") == contents(model)
    web = serve(Web, {"file": noise(100_000)})
    wc.run("pull", f"{web.url}/file", tmp / "pulled", wrap=old_system(release))
    assert contents(tmp / "pulled") == web.files


def test_the_program_passes_the_tests_of_downloads_and_encryption(release, tmp):
    (tmp / "weightcast").symlink_to(release / "weightcast")
    (tmp / "libweightcast_faults.so").symlink_to(BUILD / "libweightcast_faults.so")
    files = [f"tests/e2e/test_{name}.py" for name in ("pull_http", "pull_s3", "tls", "compression")]
    command = ["env", f"WEIGHTCAST_BUILD={tmp}", sys.executable, "-m", "pytest", "-q", "-n2"]
    subprocess.run([*command, *files, "tests/system/test_origins.py"], cwd=CHECKOUT, check=True)


@pytest.mark.parametrize(
    ("version", "tag"),
    [
        ("3.10", "cp310-cp310"),
        ("3.11", "cp311-cp311"),
        *[(version, "cp312-abi3") for version in ("3.12", "3.13", "3.14")],
    ],
)
def test_each_python_has_a_wheel(wc, tmp, model, release, old_system, version, tag):
    (wheel,) = release.glob(f"weightcast-*-{tag}-manylinux_2_28_x86_64.whl")
    create = ["micromamba", "create", "--quiet", "--yes", "-c", "conda-forge", "--prefix"]
    subprocess.run([*create, tmp / "python", f"python={version}", "pip", "numpy"], check=True)
    subprocess.run([tmp / "python/bin/pip", "install", "--quiet", "--no-index", wheel], check=True)
    assert list(tmp.glob("python/lib/*/site-packages/weightcast-*/licenses/NOTICES"))

    wc.program = tmp / "python/bin/python"
    wc.run("-c", USE_IT, model, tmp / "called", wrap=old_system())
    wc.program = tmp / "python/bin/weightcast"
    wc.run("broadcast", model, tmp / "typed", "--local", 2, wrap=old_system())
    assert contents(tmp / "typed/1") == contents(tmp / "called/1") == contents(model)
