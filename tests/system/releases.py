"""Release 0.1.0, built from its commit, and the Debian packages of a build."""

import subprocess

import pytest
from cluster import one_at_a_time
from harness import BUILD, CHECKOUT

COMMIT = "7ca0d54"
SOURCE = BUILD / "release-0.1.0"
OLD = SOURCE / "build/weightcast"


def build_0_1_0():
    with one_at_a_time("release-0.1.0"):
        if OLD.exists():
            return
        known = subprocess.run(["git", "cat-file", "-e", COMMIT], cwd=CHECKOUT, check=False)
        if known.returncode:
            pytest.skip("this clone lacks the release's commit; run git fetch --unshallow")
        SOURCE.mkdir(exist_ok=True)
        archive = subprocess.check_output(["git", "archive", COMMIT], cwd=CHECKOUT)
        subprocess.run(["tar", "-x"], input=archive, cwd=SOURCE, check=True)
        # Without optimisation, and as one unit, it builds in a quarter of the time.
        flags = ["-DCMAKE_BUILD_TYPE=None", "-DWEIGHTCAST_ONE_UNIT=ON"]
        subprocess.run(["cmake", "-B", "build", "-G", "Ninja", *flags], cwd=SOURCE, check=True)
        subprocess.run(["cmake", "--build", "build"], cwd=SOURCE, check=True)


def debian_packages(build, folder):
    """The program's and the library's."""
    command = ["cpack", "--config", build / "CPackConfig.cmake", "-B", folder]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    (program,), (library,) = folder.glob("weightcast_*.deb"), folder.glob("libweightcast-dev_*.deb")
    return program, library
