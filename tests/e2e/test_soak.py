"""Many mixed transfers with random faults, on one live group and one agent.

`make soak` runs 500 of them. WEIGHTCAST_SOAK_SEED repeats a run's choices.
"""

import collections
import contextlib
import functools
import json
import os
import random
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import (
    BUILD,
    KIB,
    connect,
    contents,
    faults,
    staged_bytes,
    staging_areas,
    wait_until,
    write_tree,
)

ROUNDS = int(os.environ.get("WEIGHTCAST_SOAK_ROUNDS", 40))
SIZE = 4
NEVER_KILLED = [0, 1]
# On top of each round's own fault, any large read from a socket may be damaged or reset.
FLAKY = faults(flaky_one_in=150)
CRAWL = 64 * KIB  # at this rate, a member that lacks `large` takes many seconds

TAKEOVERS = ["freeze the coordinator", "freeze half", "kill the coordinator"]
HARMLESS = ["none", "noise", "freeze", "kill", "freeze the agent", *TAKEOVERS]
HARMFUL = ["cancel", "no source", "blocked", "source changes"]


def resources(member):
    root = Path(f"/proc/{member.process.pid}")
    status = dict(line.split(":", 1) for line in (root / "status").read_text().splitlines())
    return {
        "threads": int(status["Threads"]),
        "descriptors": len(os.listdir(root / "fd")),
        "KiB": int(status["RssAnon"].split()[0]),
    }


def is_back_to(at_first, member):
    """At first, a member's links in the health ring may not have been open yet, and it may
    coordinate now."""
    now = resources(member)
    spare = {"threads": 0, "descriptors": 3 * SIZE}
    return all(now[kind] <= at_first[kind] + more for kind, more in spare.items())


def assert_no_growth(what, kib, spare):
    """It takes the least of a stretch, since what is being wound up after a round is no leak."""
    fifth = ROUNDS // 5
    middle, late = min(kib[2 * fifth : 3 * fifth]), min(kib[-fifth:])
    print(f"{what}: {middle} KiB halfway, and {late} at the end")
    # In a short run the allocator is still filling. A sanitizer finds leaks by itself.
    if ROUNDS >= 500 and BUILD.name not in ("asan", "tsan"):
        assert late <= middle + spare, (what, kib)


class Soak:
    def __init__(self, wc, tmp, mode, seed):
        self.wc, self.tmp, self.mode = wc, tmp, mode
        self.random = random.Random(seed)
        self.files = {}
        self.damaged = 0
        self.coordinator = 0
        self.takeovers = 0
        self.heaps = collections.defaultdict(list)  # what a rank had allocated after each round
        (tmp / "source").mkdir()
        self.agent = wc.agent(tmp / "source")
        wc.program = BUILD / "weightcast_soak_member"
        self.members = [self.start(rank) for rank in range(SIZE)]
        for member in self.members:
            self.answer(member)

    def start(self, rank):
        place = [rank, SIZE, f"127.0.0.1:{self.wc.port}", self.mode]
        member = self.wc.start(*place, env=FLAKY, stdin=subprocess.PIPE, bufsize=0)
        member.asked = 1  # it says when it has joined
        return member

    def ask(self, rank, order):
        self.members[rank].asked += 1
        self.members[rank].process.stdin.write(json.dumps(order).encode() + b"\n")

    def answer(self, member):
        wait_until(lambda: member.out.count("\n") == member.asked or member.process.poll())
        assert member.process.poll() is None, member.err
        return json.loads(member.out.splitlines()[-1])

    def copy(self, rank):
        return self.tmp / f"n{rank}/dst"

    def change_the_files(self):
        """Some stay, some get a patch, and some are new. `large` always is."""
        pick = self.random
        files = {name: data for name, data in self.files.items() if pick.random() < 0.7}
        for name, data in files.items():
            if pick.random() < 0.3:
                at = pick.randint(0, len(data))
                files[name] = data[:at] + pick.randbytes(9) + data[at + 9 :]
        for _ in range(pick.randint(0, 4)):
            size = int(2 ** pick.uniform(0, 19)) - 1
            files[f"d{pick.randrange(3)}/f{pick.randrange(8)}"] = pick.randbytes(size)
        self.files = files | {"large": pick.randbytes(pick.randint(900, 1100) * KIB)}

    def plan(self, fault):
        """Returns each rank's order, and the ranks that get a copy."""
        pick = self.random
        operation = pick.choice(["broadcast", "all-gather", "gather", "pull", "pull"])
        if fault in ("kill", "source changes"):
            operation = "broadcast"  # a killed owner, or a source read early, ends otherwise
        if fault == "freeze the agent":
            operation = "pull"
        shared = {
            "operation": operation,
            "root": pick.choice(NEVER_KILLED) if operation in ("broadcast", "gather") else 0,
            "delete": pick.random() < 0.5,
            "chunk_size": pick.choice([0, 4 * KIB, 64 * KIB]),
            "sync": pick.random() < 0.2,
        }
        for folder in (self.tmp / "source").iterdir():
            shutil.rmtree(folder)
        sources = [self.tmp / f"source/{rank * ('gather' in operation)}" for rank in range(SIZE)]
        owners = {name: pick.choice(sources) for name in self.files if fault != "no source"}
        if fault == "cancel":
            owners["large"] = sources[3]  # never a gather's root, whose own files would not crawl
        for name, owner in owners.items():
            write_tree(owner, {name: self.files[name]})
        if operation == "pull" and (fault == "freeze the agent" or pick.random() < 0.7):
            sources = [f"weightcast://127.0.0.1:{self.agent.port}{sources[0]}"] * SIZE
        orders = [
            {"source": str(source), "destination": str(self.copy(rank))}
            | {"streams": pick.choice([0, 0, 3])}
            | shared
            for rank, source in enumerate(sources)
        ]
        if fault == "source changes":
            # With a copy of its own, the root would be done with the source at once.
            orders[shared["root"]]["destination"] = ""
            return orders, [rank for rank in range(SIZE) if rank != shared["root"]]
        return orders, [shared["root"]] if operation == "gather" else list(range(SIZE))

    def disturb(self, fault, victim, orders):
        if fault == "noise":
            for port in (self.wc.port, self.agent.port):
                with connect(port) as caller, contextlib.suppress(ConnectionError):
                    caller.sendall(self.random.randbytes(self.random.randrange(300)))
        elif fault in TAKEOVERS:
            self.unseat(fault, victim)
        elif fault.startswith("freeze"):
            frozen = self.members[victim] if fault == "freeze" else self.agent
            frozen.signal(signal.SIGSTOP)
            with contextlib.suppress(subprocess.TimeoutExpired):
                frozen.process.wait(self.random.uniform(0, 0.8))  # how long is part of the fault
            frozen.signal(signal.SIGCONT)
        elif fault in ("kill", "cancel", "source changes"):
            wait_until(lambda: staged_bytes(self.copy(victim).parent))
            if fault == "cancel":
                self.random.choice(self.members).signal(signal.SIGINT)
            elif fault == "source changes":
                (self.tmp / "source/0/large").write_bytes(b"shorter")
            else:
                self.members[victim].process.kill()
                self.members[victim] = self.start(victim)
                self.ask(victim, orders[victim] | {"limit_rate": 0})

    def unseat(self, fault, victim):
        """With half frozen, two coordinators each have a follower when they thaw."""
        frozen = [self.members[victim]]
        if fault == "freeze half":
            frozen.append(self.members[victim - 1])
        with contextlib.suppress(subprocess.TimeoutExpired):
            frozen[0].process.wait(self.random.uniform(0, 0.1))  # in any phase
        for member in frozen:
            member.signal(signal.SIGSTOP)
        with contextlib.suppress(subprocess.TimeoutExpired):
            frozen[0].process.wait(self.random.uniform(0.6, 2.5))
        for member in frozen:
            member.signal(signal.SIGCONT)

    def round(self, fault):
        kills_coordinator = fault == "kill the coordinator" and self.coordinator not in NEVER_KILLED
        fault = "kill" if kills_coordinator else fault
        self.change_the_files()
        orders, receivers = self.plan(fault)
        victim = self.random.choice([2, 3] if fault == "kill" else receivers)
        if kills_coordinator or fault in TAKEOVERS:
            victim = self.coordinator
        if fault == "cancel" and 2 in receivers:
            victim = 2  # it is watched while it receives, so it must not own `large`
        if fault in ("kill", "cancel", "source changes"):
            for area in staging_areas(self.copy(victim).parent):
                shutil.rmtree(area)
            for rank in range(SIZE) if fault != "kill" else [victim]:
                orders[rank]["limit_rate"] = CRAWL
        elif fault in TAKEOVERS:
            for order in orders:
                order["limit_rate"] = 4096 * KIB
        elif fault.startswith("freeze"):
            orders[victim]["limit_rate"] = 4096 * KIB
        if fault == "blocked" or self.random.random() < 0.1:
            shutil.rmtree(self.copy(victim).parent, ignore_errors=True)
        if fault == "blocked":
            self.copy(victim).parent.write_text("in the way")
        before = [contents(self.copy(rank)) for rank in range(SIZE)]

        for rank, order in enumerate(orders):
            self.ask(rank, order)
        self.disturb(fault, victim, orders)
        answers = [self.answer(member) for member in self.members]

        self.damaged += sum(answer["damaged"] for answer in answers)
        coordinator = answers[0]["coordinator"]
        self.takeovers += coordinator != self.coordinator
        self.coordinator = coordinator
        for rank in NEVER_KILLED:
            self.heaps[rank].append(answers[rank]["heap_kib"])
        assert {answer["ok"] for answer in answers} == {fault in HARMLESS}, (orders, answers)
        for rank, answer in enumerate(answers):
            expected = before[rank]
            if rank in receivers and answer["state"] == "complete":
                expected = self.files if orders[rank]["delete"] else expected | self.files
            is_right = contents(self.copy(rank)) == expected
            assert is_right, (rank, orders, answers)
        if fault == "blocked":
            self.copy(victim).parent.unlink()


@pytest.mark.parametrize("mode", ["plain", "tls"])
def test_no_wrong_byte_no_hang_and_no_growth(wc, tmp, mode):
    seed = int(os.environ.get("WEIGHTCAST_SOAK_SEED", random.randrange(10**9)))
    soak = Soak(wc, tmp, mode, seed)
    watched = {"agent": soak.agent, **{f"rank {r}": soak.members[r] for r in NEVER_KILLED}}
    at_first = {name: resources(member) for name, member in watched.items()}
    memory = collections.defaultdict(list)
    for number in range(ROUNDS):
        fault = soak.random.choice(["none"] * 5 + HARMLESS + HARMFUL)
        try:
            soak.round(fault)
        except AssertionError:
            print(f"seed {seed}, round {number}: {fault}")
            raise
        for name, member in watched.items():
            memory[name].append(resources(member)["KiB"])

    print(f"seed {seed}: {ROUNDS} transfers, in which {soak.damaged} chunks came damaged")
    print(f"the coordinator changed in {soak.takeovers} of them")
    for name, member in watched.items():
        wait_until(functools.partial(is_back_to, at_first[name], member))
        # Resident memory includes what malloc keeps in reserve, which fills for 1,000 rounds.
        assert_no_growth(f"{name}, resident", memory[name], spare=4096)
    for rank, heap in soak.heaps.items():
        assert_no_growth(f"rank {rank}, allocated", heap, spare=256)
    for member in reversed(soak.members):
        member.process.stdin.close()
        member.ends(0)
    soak.agent.signal(signal.SIGTERM)
    soak.agent.ends(0)
