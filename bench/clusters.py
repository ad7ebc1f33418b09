"""Real schedulers on a lab's hosts. Each ends with its lab."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from lab import Lab
from measure import PROGRAM, wait_until
from servers import serve

PACKAGE = PROGRAM.parent / "python"  # for PYTHONPATH


def python_with(
    name: str, packages: Sequence[str], base: Path | None = None, bare: Sequence[str] = ()
) -> Path:
    """A Python with these packages from PyPI and those of `base`. It is kept beside the build.

    Those in `bare` come without the packages that they ask for.
    """
    folder = PROGRAM.parent / name
    ready, wanted = folder / "ready", " ".join([*packages, *bare])
    if not ready.exists() or ready.read_text() != wanted:
        inherit = ["--system-site-packages"] if base else []
        subprocess.run([base or sys.executable, "-m", "venv", *inherit, folder], check=True)
        install = [str(folder / "bin/pip"), "install", "--quiet"]
        subprocess.run([*install, *packages], check=True)
        if bare:
            subprocess.run([*install, "--no-deps", *bare], check=True)
        ready.write_text(wanted)
    return folder / "bin/python"


def conda_programs(name: str, packages: Sequence[str]) -> Path:
    """The bin folder of these conda-forge packages, for this Python, kept beside the build."""
    folder = PROGRAM.parent / "conda-tools" / name
    if not (folder / "bin/python").exists():
        create = ["micromamba", "create", "-qy", "-p", str(folder), "-c", "conda-forge"]
        subprocess.run([*create, "python={}.{}".format(*sys.version_info), *packages], check=True)
    return folder / "bin"


def pytorch_program(name: str) -> Path:
    """Of an environment that has PyTorch: one on PATH, or else conda-forge's."""
    if found := shutil.which("torchrun"):
        return Path(found).with_name(name)
    return conda_programs("pytorch", ["pytorch-cpu=*=cpu_generic*", "numpy"]) / name


class RayCluster:
    """Its head is n0."""

    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self.python = python_with("ray-tools", ["ray>=2.40,<3", "tqdm"])
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": "/mnt/home",
            "PYTHONPATH": str(PACKAGE),
            "RAY_AUTH_TOKEN": os.urandom(32).hex(),
            "RAY_TMPDIR": "/mnt",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_enable_worker_prestart": "0",
            # A lost node is then noticed within about 10 s.
            "RAY_health_check_period_ms": "1000",
            "RAY_health_check_timeout_ms": "5000",
            "RAY_health_check_failure_threshold": "2",
        }
        self._await([self._start(0, ["--head", "--include-dashboard=false"])])

    def add(self, hosts: Sequence[int], flags: Sequence[str] = ()) -> None:
        address = f"--address={self.lab.address(0)}:6379"
        self._await([self._start(host, [address, *flags]) for host in hosts])

    def driver(self, *arguments: str | Path) -> list[str]:
        """A command line for Python on the head. It needs `environment`."""
        return self.lab.on(0, [self.python, *arguments])

    def _await(self, starts: Sequence[subprocess.Popen[bytes]]) -> None:
        if any(start.wait() != 0 for start in starts):
            raise RuntimeError(f"Ray did not start: {(self.lab.root / 'ray.log').read_text()}")

    def _start(self, host: int, flags: Sequence[str]) -> subprocess.Popen[bytes]:
        place = [f"--node-ip-address={self.lab.address(host)}", "--num-cpus=1"]
        command = [
            str(self.python.with_name("ray")),
            "start",
            *place,
            "--object-store-memory=1500000000",
            *flags,
        ]
        with (self.lab.root / "ray.log").open("a") as log:
            return subprocess.Popen(
                self.lab.on(host, command), env=self.environment, stdout=log, stderr=log
            )


def start_slurm(lab: Lab) -> dict[str, str]:
    """Its controller is on the first host. Returns the variables that its commands need."""
    folder = lab.root / "slurm"
    folder.mkdir()
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "slurm.conf").write_text(f"""\
ClusterName=lab
SlurmctldHost={lab.names[0]}
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmctldPidFile={folder}/controller.pid
SlurmdSpoolDir=/mnt/slurmd
SlurmdPidFile=/mnt/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
MailProg=/bin/true
SlurmdParameters=config_overrides
NodeName={",".join(lab.names)} CPUs=4
PartitionName=all Nodes=ALL Default=YES State=UP
""")
    # Nothing here uses cgroups, and a lab's host has none for slurmd to detect.
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed", "log")]
    subprocess.run(
        lab.on(0, ["munged", "--force", f"--socket={folder}/munge.socket", *files]), check=True
    )
    variables = {"SLURM_CONF": str(folder / "slurm.conf")}
    setting = ["env", f"SLURM_CONF={folder}/slurm.conf"]
    serve(lab, 0, 6817, [*setting, "slurmctld", "-D"])
    for host in range(lab.size):
        (lab.disk(host) / "slurmd").mkdir()
        serve(lab, host, 6818, [*setting, "slurmd", "-D"])
    idle = lab.on(0, [*setting, "sinfo", "--noheader", "--states=idle", "--format=%D"])
    wait_until(lambda: subprocess.check_output(idle, text=True).strip() == str(lab.size))
    return variables
