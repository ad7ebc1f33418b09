"""How the kit's check.py calls the checks: with no argument, it lists them.

checks NAME FOLDER SETTINGS      runs one, writes FOLDER/figures.json, and explains a failure
"""

import json
import os
import signal
import sys
import traceback
from pathlib import Path

from harness import Runner

from . import Rig, all_checks

MOST_LINES = 40  # of each log


class MachineRunner(Runner):
    """Its members get the machine's variables, which NCCL and its plug-ins may depend on."""

    def __init__(self, scratch, nccl_version):
        super().__init__(scratch)
        self.on_one_gpu = True
        libraries = ("WEIGHTCAST_NCCL", "WEIGHTCAST_CUDA")
        inherited = {
            name: text
            for name, text in os.environ.items()
            if name in libraries or not name.startswith("WEIGHTCAST_")
        }
        self.environment = {"NCCL_SOCKET_IFNAME": "lo"} | inherited | self.environment
        # NCCL would log into the JSON on standard output. Before 2.22 it does whatever it is told.
        self.environment["NCCL_DEBUG_FILE"] = f"{scratch}/nccl.%p.log"
        if tuple(map(int, nccl_version.split("."))) < (2, 22):
            self.environment["NCCL_DEBUG"] = "NONE"
        elif self.environment.get("NCCL_DEBUG", "").upper() not in ("INFO", "TRACE"):
            self.environment["NCCL_DEBUG"] = "WARN"

    def accounts(self):
        for member in self._members:
            process = member.process
            state = "was running" if process.poll() is None else f"ended with {process.returncode}"
            yield f"Process {process.pid} {state}: {' '.join(process.args[1:])}", member.err
        for log in sorted(self.scratch.glob("nccl.*.log")):
            yield log.name, log.read_text(errors="replace")


def run(check, folder, settings):
    (folder / "runner").mkdir()
    wc = MachineRunner(folder / "runner", settings["nccl_version"])
    rig = Rig(wc, folder, patience=20, ranks=settings["ranks"], settings=settings)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # it is out of time
    try:
        check(rig)
    except (Exception, KeyboardInterrupt):
        traceback.print_exc()
        for title, text in wc.accounts():
            print(title, *text.splitlines()[-MOST_LINES:], sep="\n  ", file=sys.stderr)
        sys.exit(1)
    finally:
        (folder / "figures.json").write_text(json.dumps(rig.figures))
        wc.close()


if len(sys.argv) == 1:
    print(*all_checks(), sep="\n")
else:
    run(all_checks()[sys.argv[1]], Path(sys.argv[2]), json.loads(sys.argv[3]))
