"""Emulated machines that boot Debian 12 with its own kernel and systemd.

They share a network inside a lab's host, and have no way out of it. Their disks are thrown away.
"""

import contextlib
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

from debian import debian_system, install_packages
from harness import Member
from lab import Lab

PATIENCE = 400  # seconds; only a hang takes this long
_PACKAGES = (
    "linux-image-amd64,systemd-sysv,udev,dbus,openssh-server,nfs-kernel-server,procps,iproute2,"
    "busybox,curl,openssl,ca-certificates,libfmt9,libisal2,libpugixml1v5"
)
_SET_UP = """
systemctl enable systemd-networkd systemd-network-generator
systemctl mask nfs-blkmap systemd-networkd-wait-online
systemctl disable nfs-server
ssh-keygen -q -t ed25519 -N "" -f /root/.ssh/id_ed25519
cp /root/.ssh/id_ed25519.pub /root/.ssh/authorized_keys
echo "* $(cat /etc/ssh/ssh_host_ed25519_key.pub)" >/etc/ssh/ssh_known_hosts
echo "KexAlgorithms curve25519-sha256" >>/etc/ssh/ssh_config
echo "UsePAM no" >/etc/ssh/sshd_config.d/quick.conf
for host in 0 1 2 3; do echo "10.78.0.1$host g$host"; done >/etc/hosts
echo "127.0.0.1 localhost" >>/etc/hosts
rm /etc/hostname
"""


class Guest:
    def __init__(self, number, lab, system, folder):
        self.name, self.address = f"g{number}", f"10.78.0.1{number}"
        self._lab, self.console = lab, folder / f"{self.name}.log"
        self._ssh = ["ssh", "-F", "none", "-i", system / "root/.ssh/id_ed25519"]
        self._ssh += ["-o", f"UserKnownHostsFile={system}/etc/ssh/ssh_known_hosts"]
        self._ssh += ["-o", "BatchMode=yes", "-o", "ConnectTimeout=30", f"root@{self.address}"]
        lab.ip(0, f"tuntap add tap{number} mode tap")
        lab.ip(0, f"link set tap{number} master guests up")
        boot = (
            f"root=/dev/vda rw console=ttyS0 quiet mitigations=off net.ifnames=0 panic=-1 "
            f"systemd.hostname={self.name} ip={self.address}:::255.255.255.0::eth0:off"
        )
        machine = "qemu-system-x86_64 -accel tcg -cpu Nehalem -m 1G -nodefaults -display none"
        devices = [
            *("-drive", f"file={folder}/disk,format=raw,if=virtio,snapshot=on"),
            *("-netdev", f"tap,id=net,ifname=tap{number},script=no,downscript=no"),
            *("-device", f"virtio-net-pci,netdev=net,mac=52:54:00:00:00:0{number}"),
            *("-device", "virtio-rng-pci", "-serial", f"file:{self.console}"),
            *("-kernel", system / "vmlinuz", "-initrd", system / "initrd.img", "-append", boot),
        ]
        self.process = subprocess.Popen(
            lab.on(0, [*machine.split(), *devices]), stdin=subprocess.DEVNULL
        )

    def start(self, script, **options):
        """Runs shell code as root, and stops at its first failure."""
        command = self._lab.on(0, [*self._ssh, f"bash -ec {shlex.quote(script)}"])
        return Member(command, patience=PATIENCE, **options)

    def run(self, script, status=0, **options):
        """Returns what it printed."""
        with contextlib.closing(self.start(script, **options)) as command:
            return command.ends(status).out

    def succeeds(self, script):
        with contextlib.closing(self.start(script)) as command:
            return command.wait() == 0

    def wait_until(self, script):
        deadline = time.monotonic() + PATIENCE
        while not self.succeeds(script):
            assert self.process.poll() is None, self.console.read_text()
            assert time.monotonic() < deadline, (script, self.console.read_text())
            time.sleep(1)

    def put(self, file, path):
        with Path(file).open("rb") as content:
            self.run(f"cat >{shlex.quote(path)}", stdin=content)


@contextlib.contextmanager
def running_guests(count):
    install_packages("guests")
    hook = f"--customize-hook=chroot $1 sh -ec {shlex.quote(_SET_UP)}"
    system = debian_system("guest", "", "--variant=minbase", f"--include={_PACKAGES}", hook)
    with tempfile.TemporaryDirectory(prefix="weightcast-test-") as folder, Lab(1) as lab:
        subprocess.run(["mkfs.ext4", "-q", "-d", system, f"{folder}/disk", "3G"], check=True)
        lab.ip(0, "link add guests up type bridge")
        lab.ip(0, "address add 10.78.0.1/24 dev guests")
        guests = [Guest(number, lab, system, Path(folder)) for number in range(count)]
        try:
            for guest in guests:
                guest.wait_until("systemctl is-system-running --wait || true")
            yield guests
        finally:
            for guest in guests:
                guest.process.kill()
                guest.process.wait()
