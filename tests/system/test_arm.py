"""The whole build for 64-bit Arm, with its unit tests and a transfer under emulation."""

import platform
import subprocess

import pytest
from debian import debian_system, install_packages
from harness import BUILD, CHECKOUT, MIB, PROGRAM, all_end, contents, stepped, weights, write_tree

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="it starts from x86-64")

FOLDER = BUILD / "arm"
LIBRARIES = (
    "libstdc++-12-dev,libboost1.81-dev,libcli11-dev,libcurl4-openssl-dev,libfabric-dev,libfmt-dev,"
    "libgmock-dev,libhwy-dev,libisal-dev,libprotozero-dev,libpugixml-dev,librapidcheck-dev,"
    "libssl-dev,libxxhash-dev,libzstd-dev,nlohmann-json3-dev"
)
# So that an Arm program can start others. The registration holds only inside the namespace.
EMULATE = """mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
cat /usr/lib/binfmt.d/qemu-aarch64.conf >/proc/sys/fs/binfmt_misc/register
export QEMU_LD_PREFIX=$0
exec "$@"
"""


@pytest.fixture(scope="module")
def on_arm():
    """Builds, and gives a `wrap` for Runner.start."""
    install_packages("arm")
    options = ["--variant=extract", "--architectures=arm64", f"--include={LIBRARIES}"]
    system = debian_system("arm", "", *options)
    subprocess.run(["symlinks", "-rc", system], check=True, stdout=subprocess.DEVNULL)
    settings = {
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_SYSTEM_PROCESSOR": "aarch64",
        "CMAKE_CXX_COMPILER": "aarch64-linux-gnu-g++",
        "CMAKE_SYSROOT": system,
        "CMAKE_CROSSCOMPILING_EMULATOR": f"qemu-aarch64;-L;{system}",
        "WEIGHTCAST_TESTS": "ON",
        "WEIGHTCAST_WERROR": "ON",
    }
    packages = f"{system}/usr/lib/aarch64-linux-gnu/pkgconfig:{system}/usr/share/pkgconfig"
    cmake = ["env", f"PKG_CONFIG_LIBDIR={packages}", f"PKG_CONFIG_SYSROOT_DIR={system}", "cmake"]
    defines = [f"-D{name}={value}" for name, value in settings.items()]
    subprocess.run([*cmake, "--preset=release", "-B", FOLDER, *defines], cwd=CHECKOUT, check=True)
    subprocess.run([*cmake, "--build", FOLDER, "--target", "weightcast_tests"], check=True)
    apart = ["unshare", "--user", "--map-root-user", "--mount"]
    return lambda command: [*apart, "sh", "-ec", EMULATE, system, *command]


def test_the_unit_tests(on_arm):
    command = on_arm([FOLDER / "weightcast_tests", "--gtest_brief=1"])
    subprocess.run(command, check=True, timeout=1500)


@pytest.mark.parametrize("source", ["arm", "x86"])
def test_arm_and_x86_exchange_compressed_weights_and_deltas(wc, tmp, on_arm, source):
    def rank(number, *arguments):
        is_arm = (number == 0) == (source == "arm")
        wc.program = FOLDER / "weightcast" if is_arm else PROGRAM
        return wc.rank(number, 2, *arguments, wrap=on_arm if is_arm else list)

    first = weights(4 * MIB)
    for step, (data, most) in enumerate([(first, 0.8), (stepped(first), 0.05)]):
        folders = [tmp / f"n{number}/step-{step}" for number in (0, 1)]
        write_tree(folders[0], {"weights": data})
        flags = ["--compress", "always", "--tls"]
        root = all_end(
            [
                rank(number, "broadcast", folder, "--reuse", folder.with_name("step-0"), *flags)
                for number, folder in enumerate(folders)
            ]
        )
        assert contents(folders[1]) == {"weights": data}
        assert root.column("wire_bytes_received")[1] < most * len(data)
