"""From a git URL to a wheel, and from that to a machine that has none of our libraries."""

import os
import re
import subprocess
import sys

from harness import CHECKOUT, contents

ON_EVERY_LINUX = ("libc.", "libm.", "libz.", "libresolv.", "libstdc++.", "libgcc_s.")


def test_the_wheel_needs_nothing_else(tmp, model):
    # Optimising would double the time, and change nothing that is checked here.
    env = {
        **os.environ,
        "PYTHON": sys.executable,
        "SKBUILD_CMAKE_DEFINE": "CMAKE_CXX_FLAGS_RELEASE=-O0",
    }
    subprocess.run(
        [CHECKOUT / "scripts/build-wheel", f"git+file://{CHECKOUT}", tmp], env=env, check=True
    )
    (wheel,) = tmp.glob("weightcast-*-manylinux_2_*.whl")
    subprocess.run([sys.executable, "-m", "venv", tmp / "venv"], check=True)
    subprocess.run([tmp / "venv/bin/pip", "install", "--quiet", "--no-index", wheel], check=True)

    (package,) = tmp.glob("venv/lib/*/site-packages/weightcast")
    assert (package / "py.typed").exists()
    for binary in (package / "bin/weightcast", *package.glob("_native*.so")):
        libraries = re.findall(
            r"(\S+) => (\S+)", subprocess.check_output(["ldd", binary], text=True)
        )
        assert any(name.startswith("libcurl") for name, _ in libraries)
        assert [
            name
            for name, path in libraries
            if not path.startswith(str(tmp)) and not name.startswith(ON_EVERY_LINUX)
        ] == []

    options = {"env": {"HOME": str(tmp)}, "cwd": tmp, "check": True}
    subprocess.run(
        [tmp / "venv/bin/weightcast", "broadcast", model, "typed", "--local", "2"], **options
    )
    script = "import weightcast; weightcast.broadcast('model', 'called', local=2)"
    subprocess.run([tmp / "venv/bin/python", "-c", script], **options)
    assert contents(tmp / "typed/1") == contents(tmp / "called/1") == contents(model)
