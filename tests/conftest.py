import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("agents", "harness", "gpu.checks")

from harness import (  # noqa: E402
    MIB,
    PROGRAM,
    RDMA,
    RDMA_ENVIRONMENT,
    GpuDouble,
    Runner,
    noise,
    write_tree,
)

NOBODY = 65534

# A script's background job ignores Ctrl-C, and the processes that tests start would inherit that.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def tmp():
    """Unlike pytest's own folder, this one can be reached by another user, and is removed."""
    path = Path(tempfile.mkdtemp(prefix="weightcast-test-")).resolve()
    path.chmod(0o755)
    yield path
    subprocess.run(["chmod", "-R", "u+rwX", path], check=False)
    subprocess.run(["rm", "-rf", path], check=True)


@pytest.fixture
def wc(tmp):
    (tmp / "runner").mkdir()
    runner = Runner(tmp / "runner")
    yield runner
    runner.close()


@pytest.fixture(params=["tcp", "rdma"])
def each_transport(request, wc):
    if request.param == "rdma":
        wc.environment |= RDMA_ENVIRONMENT
        wc.flags = RDMA


@pytest.fixture
def double(wc, tmp):
    double = GpuDouble(tmp / "gpu")
    wc.environment |= double.environment
    yield double
    assert not double.violations()


@pytest.fixture
def drop_root(wc, tmp):
    """Call it once the files are made. Modes then bind the program, even if the tests are root."""

    def drop():
        if os.geteuid() == 0:
            wc.program = shutil.copy(PROGRAM, wc.scratch)
            wc.user = NOBODY
            subprocess.run(["chown", "-hR", str(NOBODY), tmp], check=True)

    return drop


@pytest.fixture
def model(tmp):
    files = {
        "config.json": b"{}",
        "weights/a.bin": noise(3 * MIB + 1),
        "weights/b.bin": noise(MIB, 1),
    }
    return write_tree(tmp / "model", files)


@pytest.fixture
def small(tmp):
    """Takes two seconds at the rate of SLOWLY."""
    return write_tree(tmp / "small", {"weights": noise(MIB // 2)})


@pytest.fixture
def serve():
    """serve(Web, ...) starts one of the servers of origins.py."""
    with contextlib.ExitStack() as servers:
        yield lambda kind, *arguments: servers.enter_context(contextlib.closing(kind(*arguments)))
