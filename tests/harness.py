"""Starting real weightcast processes, and looking at what they leave on the disk."""

import contextlib
import hashlib
import json
import os
import random
import re
import socket
import stat
import subprocess
import tempfile
import time
from pathlib import Path

CHECKOUT = Path(__file__).parent.parent
BUILD = Path(os.environ.get("WEIGHTCAST_BUILD", CHECKOUT / "build")).resolve()
PROGRAM = BUILD / "weightcast"
SUPPRESSIONS = Path(__file__).with_name("tsan.supp")
STAGING = ".weightcast-staging-"
KIB = 1 << 10
MIB = 1 << 20
PATIENCE = 90  # seconds; only a hang takes this long

# Slow enough that a transfer of a few MiB outlasts whatever a test does meanwhile.
SLOWLY = ["--limit-rate", "256K"]

RDMA = ["--transport", "rdma"]
NCCL = ["--transport", "nccl"]
# The guest of tests/verbs sets the variable, and has a card.
RDMA_ENVIRONMENT = {} if "WEIGHTCAST_TEST_VERBS" in os.environ else {"FI_PROVIDER": "tcp"}


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the awaited condition never came"
        time.sleep(0.005)
    return value


def free_port():
    """One below the ephemeral range, so that no outgoing connection takes it meanwhile."""
    while True:
        port = random.SystemRandom().randrange(10000, 20000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("", port))
            return port


def connect(port):
    def attempt():
        try:
            return socket.create_connection(("127.0.0.1", port), PATIENCE)
        except ConnectionRefusedError:
            return None

    return wait_until(attempt)


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def weights(size, seed=0):
    """BF16 numbers, whose exponents have about as few bits of entropy as a trained model's."""
    made = bytearray(noise(size, seed))
    top_bytes = bytes((n & 0x80) | (0x3E - (n & 0x7F).bit_count() // 2) for n in range(256))
    made[1::2] = made[1::2].translate(top_bytes)
    return bytes(made)


def stepped(data, one_in=100, seed=0):
    """A later version of BF16 weights, in which some have moved by one unit."""
    chance, later = random.Random(seed), bytearray(data)
    for index in chance.sample(range(len(data) // 2), len(data) // 2 // one_in):
        later[2 * index] ^= 1
    return bytes(later)


def safetensors(tensors, **metadata):
    header, at = {"__metadata__": metadata}, 0
    for name, data in tensors.items():
        span = [at, at := at + len(data)]
        header[name] = {"dtype": "BF16", "shape": [len(data) // 2], "data_offsets": span}
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + b"".join(tensors.values())


def write_tree(root, files):
    root.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def copies(tmp, count):
    """A destination for each of ranks 1 to `count`, each on a "node" of its own."""
    return [tmp / f"n{rank}/dst" for rank in range(1, count + 1)]


def _walk(root):
    for folder, folders, files in os.walk(root):
        for name in folders + files:
            yield Path(folder, name)


def contents(root):
    """The files below root, staging areas left out, in the form that write_tree takes."""
    paths = (path for path in _walk(root) if STAGING not in str(path) and path.is_file())
    return {str(path.relative_to(root)): path.read_bytes() for path in paths}


def snapshot(root, identity=False):
    """All that a transfer must carry over; with `identity`, also proof that nothing was touched."""
    found = {}
    for path in _walk(root):
        status = path.lstat()
        facts = [stat.filemode(status.st_mode), status.st_mtime_ns]
        if stat.S_ISLNK(status.st_mode):
            facts.append(os.readlink(path))
        elif stat.S_ISREG(status.st_mode):
            facts.append(hashlib.sha256(path.read_bytes()).hexdigest())
        if identity:
            facts += [status.st_ino, status.st_ctime_ns]
        found[str(path.relative_to(root))] = facts
    return found


def staging_areas(root):
    return [path for path in _walk(root) if path.name.startswith(STAGING)]


def staged_bytes(root):
    total = 0
    for path in _walk(root):
        with contextlib.suppress(FileNotFoundError):
            if STAGING in str(path.parent) and path.is_file():
                total += path.stat().st_size
    return total


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def faults(**settings):
    """Environment variables for tests/faults/faults.cc."""
    variables = {f"FAULT_{name.upper()}": str(value) for name, value in settings.items()}
    return {"LD_PRELOAD": str(BUILD / "libweightcast_faults.so"), **variables}


class Member:
    def __init__(self, command, patience=PATIENCE, **options):
        self._patience = patience
        self._out, self._err = (tempfile.TemporaryFile() for _ in range(2))  # noqa: SIM115
        options = {"stdin": subprocess.DEVNULL, "stdout": self._out, "stderr": self._err, **options}
        self.process = subprocess.Popen(command, **options)

    @property
    def out(self):
        return os.pread(self._out.fileno(), 1 << 24, 0).decode()

    @property
    def err(self):
        return os.pread(self._err.fileno(), 1 << 24, 0).decode()

    @property
    def report(self):
        return json.loads(self.out)

    def column(self, key):
        return [node[key] for node in self.report["nodes"]]

    def signal(self, number):
        self.process.send_signal(number)

    def children(self):
        tasks = Path(f"/proc/{self.process.pid}/task").iterdir()
        return [int(pid) for task in tasks for pid in (task / "children").read_text().split()]

    def wait(self):
        return self.process.wait(self._patience)

    def ends(self, status, *phrases):
        assert self.wait() == status, self.err
        for phrase in phrases:
            assert str(phrase) in self.err
        return self

    def close(self):
        self.process.kill()
        self.process.wait()
        self._out.close()
        self._err.close()


class Runner:
    """Starts members in a clean environment, and ends those that a test leaves running."""

    def __init__(self, scratch):
        self.scratch = scratch
        self.program = PROGRAM
        self.user = None
        self.port = free_port()
        self.flags = []  # for every rank
        self.on_one_gpu = False
        self._members = []
        log = f"log_path={scratch}/sanitizer"
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(scratch / "home"),
            "WEIGHTCAST_TOKEN": os.urandom(16).hex(),
            "AWS_EC2_METADATA_DISABLED": "true",  # tests talk only to their own servers
            "ASAN_OPTIONS": f"{log}:verify_asan_link_order=0",
            "UBSAN_OPTIONS": log,
            # Threads beside one that is stuck on a disk are never joined. The soak counts threads.
            "TSAN_OPTIONS": f"{log}:report_thread_leaks=0:suppressions={SUPPRESSIONS}",
        }

    def start(self, *arguments, env=None, wrap=lambda command: command, **options):
        command = wrap([os.fsdecode(word) for word in (self.program, *map(str, arguments))])
        variables = {**self.environment, **(env or {})}
        variables = {name: value for name, value in variables.items() if value is not None}
        self._members.append(Member(command, env=variables, user=self.user, **options))
        return self._members[-1]

    def run(self, *arguments, **options):
        return self.start(*arguments, **options).ends(0)

    def rank(self, rank, size, *arguments, **options):
        place = ["--rank", rank, "--world-size", size, "--coordinator", f"127.0.0.1:{self.port}"]
        if self.on_one_gpu:
            # NCCL refuses two ranks of one host on one GPU.
            options["env"] = {"NCCL_HOSTID": f"rank{rank}", **(options.get("env") or {})}
        return self.start(*arguments, *place, *self.flags, "--json", **options)

    def group(self, command, paths, *flags, envs=None):
        """One member for each item of `paths`, which holds its SRC and perhaps its DST."""
        return [
            self.rank(rank, len(paths), command, *own, *flags, env=(envs or {}).get(rank))
            for rank, own in enumerate(paths)
        ]

    def broadcast(self, source, destinations, *flags, **options):
        """Rank 0 has the source in place, and each further rank has one of the destinations."""
        paths = [[source], *([source, destination] for destination in destinations)]
        return self.group("broadcast", paths, *flags, **options)

    def pull(self, sources, destinations, *flags, envs=None, env=None):
        """One member for each destination, each with a home of its own."""
        everyone = {
            rank: {"HOME": str(self.scratch / f"home{rank}"), **(env or {})}
            | (envs or {}).get(rank, {})
            for rank in range(len(destinations))
        }
        paths = [[*sources, destination] for destination in destinations]
        return self.group("pull", paths, *flags, envs=everyone)

    def agent(self, *arguments, **options):
        """Returns once it listens, with its `port`."""
        agent = self.start("agent", "--listen", "127.0.0.1:0", "--export", *arguments, **options)
        agent.port = int(wait_until(lambda: re.search(r"on port (\d+)", agent.err))[1])
        return agent

    def close(self):
        for member in self._members:
            member.close()
        reports = [path.read_text() for path in self.scratch.glob("sanitizer.*")]
        assert not any("Sanitizer:" in text or "runtime error" in text for text in reports), (
            "".join(reports)
        )


class GpuDouble:
    """Stands in for CUDA and NCCL in the processes that have `environment`."""

    patience = 3  # a peer timeout within which it starts

    def __init__(self, folder):
        folder.mkdir()
        self.folder = folder
        library = str(BUILD / "libweightcast_gpu_double.so")
        self.environment = {
            "WEIGHTCAST_CUDA": library,
            "WEIGHTCAST_NCCL": library,
            "GPU_DOUBLE_FOLDER": str(folder),
        }

    def said(self, member, word):
        """The other words of each line of the member's log that starts with this one."""
        log = self.folder / f"{member.process.pid}.log"
        lines = log.read_text().splitlines() if log.exists() else []
        return [line.split()[1:] for line in lines if line.split()[0] == word]

    def violations(self):
        lines = (line for log in self.folder.glob("*.log") for line in log.read_text().splitlines())
        return [line for line in lines if line.startswith("violation")]


def all_end(members, status=0, *phrases):
    """Returns rank 0."""
    for member in members:
        member.ends(status, *phrases)
    return members[0]
