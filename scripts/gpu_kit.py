#!/usr/bin/env python3
"""Checks weightcast's NCCL transport and live weights on this machine's GPUs, and writes a report.

It ends within eight minutes, and exits with 0 if every check passed, 1 if any did not, and 3 if
there is no GPU or no NCCL to check. NCCL is PyTorch's, unless WEIGHTCAST_NCCL names another.
"""

# `make gpu-kit` makes this the kit's check.py. The checks are in tests/gpu/checks.

from __future__ import annotations

import argparse
import contextlib
import importlib.metadata
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

KIT = Path(__file__).resolve().parent
SECONDS_IN_ALL = 450
SECONDS_FOR_A_CHECK = 180
SECONDS_FOR_THE_DOCTOR = 120
SECONDS_TO_EXPLAIN = 5  # for a check that is out of time
EXIT_STATUS = {"passed": 0, "failed": 1, "cannot run": 3}


@dataclass
class Result:
    name: str
    status: str = "not run"  # or "passed", or "failed"
    seconds: float = 0
    figures: dict[str, float] = field(default_factory=dict)
    detail: str = ""

    def line(self) -> str:
        figures = "".join(f"\n{'':19}{name}: {value}" for name, value in self.figures.items())
        return f"{self.status:8} {self.seconds:5.1f} s  {self.name}{figures}"


@dataclass
class Report:
    checks: list[Result]
    machine: dict[str, str] = field(default_factory=dict)
    doctor: dict[str, Any] = field(default_factory=dict)
    problem: str | None = None  # why no check can run
    seconds: float = 0

    def verdict(self) -> str:
        if self.problem:
            return "cannot run"
        return "passed" if all(check.status == "passed" for check in self.checks) else "failed"

    def heading(self) -> str:
        return "".join(f"{name:11} {value}\n" for name, value in self.machine.items())

    def conclusion(self) -> str:
        if self.problem:
            return f"NOTHING WAS CHECKED. {self.problem}"
        passed = sum(check.status == "passed" for check in self.checks)
        counts = f"{passed} of {len(self.checks)} checks passed in {self.seconds:.0f} s"
        return f"{self.verdict().upper()}: {counts}"

    def details(self) -> str:
        return "".join(
            f"\n{check.name}:\n{textwrap.indent(check.detail, '  ')}\n"
            for check in self.checks
            if check.detail
        )

    def write(self, folder: Path) -> None:
        lines = "".join(f"{check.line()}\n" for check in self.checks)
        text = f"{self.heading()}\n{lines}{self.details()}\n{self.conclusion()}\n"
        (folder / "gpu-report.txt").write_text(text, errors="replace")
        whole = {"verdict": self.verdict(), **asdict(self)}
        (folder / "gpu-report.json").write_text(json.dumps(whole, indent=1) + "\n")


def run_bounded(command: list[str], seconds: float) -> tuple[int | None, str, str]:
    """Its status, or None if it ran out of time, and its two outputs. It leaves no process."""
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, start_new_session=True
        )
        status = None
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(SECONDS_TO_EXPLAIN)
        finally:
            # Not waited for, since a process that is stuck in the driver may never end.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        out.seek(0)
        err.seek(0)
        return status, out.read().decode(errors="replace"), err.read().decode(errors="replace")


def checks_command(*arguments: str) -> list[str]:
    return [sys.executable, "-m", "checks", *arguments]


def prepare_environment() -> None:
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(KIT / "python"))
    from weightcast._nccl import find_nccl

    find_nccl()
    os.environ.pop("PYTHONOPTIMIZE", None)  # it would take the assertions out
    os.environ |= {
        "PYTHONPATH": os.pathsep.join(filter(None, [sys.path[0], os.environ.get("PYTHONPATH")])),
        "PYTHONDONTWRITEBYTECODE": "1",
        "WEIGHTCAST_BUILD": str(KIT / "bin"),
    }


def examine_machine(report: Report) -> None:
    report.machine = {
        "date": time.strftime("%Y-%m-%d %H:%M:%S %z"),
        "host": platform.node(),
        "system": platform.platform(),
        "python": platform.python_version(),
    }
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        report.machine["torch"] = importlib.metadata.version("torch")
    doctor = [str(KIT / "bin/weightcast"), "doctor", "--json"]
    try:
        status, out, err = run_bounded(doctor, SECONDS_FOR_THE_DOCTOR)
    except OSError as error:
        status, out, err = None, "", str(error)
    if status != 0:
        report.problem = f"The kit's program does not run here: {err.strip() or 'no answer'}"
        return
    report.doctor = json.loads(out)
    report.machine["weightcast"] = report.doctor["version"]
    gpus, nccl = report.doctor["gpus"], report.doctor["nccl"][0]
    if not gpus[0]["usable"]:
        report.problem = f"No GPU can be used: {gpus[0]['problem']}"
    elif not nccl["usable"]:
        report.problem = f"No NCCL can be used; run this with PyTorch's Python: {nccl['problem']}"
    else:
        file = os.environ.get("WEIGHTCAST_NCCL", "the system's libnccl.so.2")
        report.machine["GPUs"] = ", ".join(gpu["model"] for gpu in gpus)
        report.machine["NCCL"] = f"{nccl['version']}, {file}"


def run_check(result: Result, settings: dict[str, Any], seconds: float) -> None:
    began = time.monotonic()
    folder = Path(tempfile.mkdtemp(prefix="weightcast-check-"))
    try:
        command = checks_command(result.name, str(folder), json.dumps(settings))
        status, _, err = run_bounded(command, seconds)
        with contextlib.suppress(FileNotFoundError):
            result.figures = json.loads((folder / "figures.json").read_text())
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    result.seconds = round(time.monotonic() - began, 1)
    result.status = "passed" if status == 0 else "failed"
    if status != 0:
        ending = f"ran out of its {seconds:.0f} s" if status is None else f"ended with {status}"
        result.detail = f"It {ending}.\n{err.rstrip()}"


def parse_arguments(names: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="checks:\n  " + "\n  ".join(names),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("only", nargs="*", metavar="WORD", help="run only the checks whose names hold one")
    add("--out", type=Path, default=Path(), metavar="DIR", help="for gpu-report.txt and .json (.)")
    add("--ranks", type=int, metavar="N", help="of a broadcast (one for each GPU, and at least 3)")
    add("--speed-size", default="2G", metavar="SIZE", help="of each timed run (2G)")
    add("--speed-target", type=float, default=0.9, metavar="X", help="of a bare loop's rate (0.9)")
    add("--timeout", type=float, default=SECONDS_IN_ALL, metavar="S", help="in all (%(default)s)")
    arguments = parser.parse_args()
    for word in arguments.only:
        if not any(word in name for name in names):
            parser.error(f"no check has '{word}' in its name")
    if arguments.ranks is not None and arguments.ranks < 2:
        parser.error("--ranks must be 2 or more")
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
        (arguments.out / "gpu-report.txt").touch()
    except OSError as error:
        parser.error(f"cannot write the report: {error}; choose a folder with --out")
    return arguments


def main() -> int:
    began = time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    prepare_environment()
    names = subprocess.check_output(checks_command(), text=True).split()
    arguments = parse_arguments(names)
    words = arguments.only or [""]
    report = Report([Result(name) for name in names if any(word in name for word in words)])
    try:
        examine_machine(report)
        print(report.heading(), flush=True)
        for result in [] if report.problem else report.checks:
            settings = {
                "ranks": arguments.ranks or max(3, len(report.doctor["gpus"])),
                "nccl_version": report.doctor["nccl"][0]["version"],
                "speed_size": arguments.speed_size,
                "speed_target": arguments.speed_target,
            }
            if (left := began + arguments.timeout - time.monotonic()) > 0:
                run_check(result, settings, min(left, SECONDS_FOR_A_CHECK))
            else:
                result.detail = "No time was left. Name it to run it alone."
            print(result.line(), flush=True)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
    report.seconds = round(time.monotonic() - began, 1)
    report.write(arguments.out)
    print(f"{report.details()}\n{report.conclusion()}")
    print(f"The report is {arguments.out / 'gpu-report.txt'}, and .json.")
    return EXIT_STATUS[report.verdict()]


if __name__ == "__main__":
    sys.exit(main())
