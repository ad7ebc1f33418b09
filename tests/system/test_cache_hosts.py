"""The cluster cache on hosts of their own, and on real file systems."""

import fcntl
import os
import re
import struct
import subprocess

import pytest
from agents import MODEL, Agent, GatedHub, http, provenance
from cluster import on
from harness import MIB, contents, noise, wait_until, write_tree
from lab import Uplink
from origins import COMMIT, Web
from servers import start_nginx

SIZE = 16 * MIB
FILES = {"weights.bin": noise(SIZE)}


class Hosts:
    """Agents on a lab's hosts. The first host is also the origin."""

    def __init__(self, wc, lab):
        self.wc, self.lab = wc, lab
        write_tree(lab.disk(0) / "www", FILES)
        start_nginx(lab, 0)

    def start(self, host, peers, *flags):
        flags = ["--cache", "/mnt/cache", "--peers", peers, "--allow", "http://n0", *flags]
        agent = self.wc.start("agent", *flags, wrap=on(self.lab, host))
        wait_until(lambda: "serving" in agent.err)
        return agent

    def await_cluster(self, hosts):
        def agents_at(host):
            with self.lab.inside(host), http("http://127.0.0.1:18080/metrics") as page:
                return int(re.search(rb"\nweightcast_agent_cache_agents (\d+)", page.read())[1])

        wait_until(lambda: all(agents_at(host) == len(hosts) for host in hosts))

    def pull(self, host):
        command = ["pull", "http://n0/weights.bin", "/mnt/model", "--via", "localhost", "--json"]
        return self.wc.start(*command, wrap=on(self.lab, host))


def test_a_name_is_looked_up_again_as_its_addresses_change(wc, make_lab):
    hosts = Hosts(wc, lab := make_lab(4))
    names = (lab.root / "hosts").read_text()

    def name(*members):
        lines = [f"{lab.address(host)} agents\n" for host in members]
        (lab.root / "hosts").write_text(names + "".join(lines))

    first = hosts.start(1, "agents")
    hosts.start(2, "agents")
    assert provenance(hosts.pull(1)) == (SIZE, 0, 0)
    name(1, 2)
    hosts.await_cluster([1, 2])
    assert provenance(hosts.pull(2)) == (0, SIZE, 0)

    first.close()
    name(3)
    hosts.start(3, "agents")
    hosts.await_cluster([2, 3])
    assert provenance(hosts.pull(3)) == (0, SIZE, 0)
    assert contents(lab.disk(3) / "model") == FILES


def test_a_file_enters_a_rack_once(wc, make_lab):
    hosts = Hosts(wc, lab := make_lab(7, mbit=400))
    lab.split([1, 3, 5], Uplink())
    for host in range(1, 7):
        hosts.start(host, "n[1-6]", "--locality", f"rack{host % 2}")
    hosts.await_cluster(range(1, 7))
    for together in [2], [1], [3, 4, 5, 6]:
        for pull in [hosts.pull(host) for host in together]:
            pull.ends(0)
    assert SIZE < lab.sent_across() < 1.1 * SIZE
    assert all(contents(lab.disk(host) / "model") == FILES for host in range(1, 7))


class Disk:
    """A file system of its own, in a file."""

    def __init__(self, folder, kind):
        self.image, self.path = folder / "image", folder / "disk"
        # Otherwise XFS keeps room behind a new file's end for some minutes.
        self.options = "loop,allocsize=4k" if kind == "xfs" else "loop"
        self.path.mkdir()
        with self.image.open("wb") as image:
            image.truncate(320 * MIB)
        subprocess.run([f"mkfs.{kind}", "-q", self.image], check=True)
        self.mount()

    def mount(self):
        subprocess.run(["mount", "-o", self.options, self.image, self.path], check=True)

    def unmount(self):
        subprocess.run(["umount", "--lazy", self.path], check=True)

    def cut_power(self):
        """Nothing more reaches the disk, not even the journal."""
        shutdown, without_flushing = 0x8004587D, 2
        folder = os.open(self.path, os.O_RDONLY)
        fcntl.ioctl(folder, shutdown, struct.pack("I", without_flushing))
        os.close(folder)

    def free(self):
        os.sync()
        return os.statvfs(self.path).f_bfree * os.statvfs(self.path).f_frsize


@pytest.fixture
def make_disk(tmp):
    if not os.path.exists("/dev/loop-control"):
        pytest.skip("this machine has no loop devices")
    disks = []
    yield lambda kind: disks.append(Disk(tmp, kind)) or disks[-1]
    for disk in disks:
        disk.unmount()


@pytest.fixture
def hub(wc, serve):
    hub = serve(GatedHub, FILES, serve(Web))
    wc.environment |= hub.environment
    return hub


def test_a_pull_shares_the_caches_blocks_and_can_be_written_to(wc, hub, make_disk):
    disk = make_disk("xfs")
    agent = Agent(wc, disk.path / "cache").start()
    before = disk.free()
    for copy in "123":
        agent.pull(disk.path / copy).ends(0)
    wait_until(lambda: before - disk.free() < 1.2 * SIZE)
    with (disk.path / "1/weights.bin").open("r+b") as file:
        file.write(b"changed")
    assert provenance(agent.pull(disk.path / "4")) == (0, 0, SIZE)
    assert contents(disk.path / "2") == contents(disk.path / "4") == FILES


def test_the_cache_survives_a_power_cut(wc, tmp, hub, make_disk):
    disk = make_disk("ext4")
    agent = Agent(wc, disk.path / "cache").start()
    agent.cache("pin", MODEL).ends(0)
    hub.move({"more.bin": noise(SIZE, 1)})
    hub.held_back_from = SIZE // 2
    agent.cache("warm", MODEL)
    wait_until(lambda: agent.fetched("origin") >= SIZE + SIZE // 2)
    disk.cut_power()
    agent.kill()
    subprocess.run(["umount", disk.path], check=True)
    disk.mount()

    hub.flowing.set()
    assert [held["revision"] for held in agent.start().held() if held["pinned"]] == [COMMIT]
    assert provenance(agent.pull(tmp / "dst"))[2] >= SIZE
    assert contents(tmp / "dst") == hub.files
    assert contents(agent.folder / "hub/models--org--model/snapshots" / hub.commit) == hub.files


def test_a_disk_that_others_have_filled_is_given_back_its_tenth(wc, tmp, hub, make_disk):
    disk = make_disk("ext4")
    agent = Agent(wc, disk.path / "cache").start()
    agent.cache("warm", MODEL).ends(0)
    tenth = os.statvfs(disk.path).f_blocks * os.statvfs(disk.path).f_frsize // 10
    with (disk.path / "other").open("wb") as other:
        room = os.statvfs(disk.path).f_bavail * os.statvfs(disk.path).f_frsize
        os.posix_fallocate(other.fileno(), 0, room - tenth - SIZE // 2)
    hub.move({"weights.bin": noise(SIZE, 1)})
    assert provenance(agent.pull(tmp / "dst")) == (SIZE, 0, 0)
    assert len(agent.objects()) == agent.metric("evictions_total") == 1
