"""The codec's AVX-512 kernels, in Bochs. QEMU cannot emulate them."""

import platform
import re
import shutil
import subprocess

import pytest
from debian import install_packages
from harness import BUILD, CHECKOUT
from test_other_cpus import SOURCES

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="it starts from x86-64")

# The end of the first process makes the kernel reset the CPU, which ends Bochs. It would also drop
# what the console has not yet sent.
INIT = "#!/busybox sh\n/check 2450\n/busybox sleep 1\n"

# Bochs gives sizes for the compact forms of XSAVE that Linux does not accept.
BOOT = """default check
label check
kernel /kernel
append initrd=/initrd console=ttyS0 quiet mitigations=off panic=-1 reboot=t \
clearcpuid=xsaves,xsavec,pku,fsrm
"""

MACHINE = """megs: 256
cpu: model={cpu}, ips=200000000, reset_on_triple_fault=0
ata0-master: type=cdrom, path={disc}, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console
display_library: term
sound: driver=dummy
speaker: enabled=0
panic: action=fatal
log: log
"""


@pytest.fixture(scope="module")
def disc(tmp_path_factory):
    folder = tmp_path_factory.mktemp("disc")
    install_packages("avx512", "verbs")
    subprocess.run([CHECKOUT / "tests/verbs/guest", BUILD / "guest"], check=True)
    flags = ["-std=c++20", "-O2", "-static", "-s", "-Isrc", "-o", folder / "check"]
    flags += ["-include", "tests/codec/vbmi2_stand_ins.h"]
    subprocess.run(["g++", *flags, *SOURCES], cwd=CHECKOUT, check=True)
    (folder / "init").write_text(INIT)
    (folder / "init").chmod(0o755)
    shutil.copy("/bin/busybox", folder)
    shutil.copy(BUILD / "guest/kernel", folder)
    shutil.copy("/usr/lib/ISOLINUX/isolinux.bin", folder)
    shutil.copy("/usr/lib/syslinux/modules/bios/ldlinux.c32", folder)
    (folder / "isolinux.cfg").write_text(BOOT)
    image = tmp_path_factory.mktemp("image") / "check.iso"
    subprocess.run(
        "ls init check busybox | cpio -oH newc >initrd", shell=True, cwd=folder, check=True
    )
    make = ["genisoimage", "-quiet", "-o", image, "-b", "isolinux.bin"]
    boot = ["-no-emul-boot", "-boot-load-size", "4", "-boot-info-table"]
    subprocess.run([*make, *boot, "."], cwd=folder, check=True)
    return image


@pytest.mark.parametrize(
    ("cpu", "kernels"),
    [("corei7_skylake_x", ["AVX-512"]), ("corei7_icelake_u", ["AVX-512 VBMI2", "AVX-512"])],
)
def test_each_version_agrees_with_the_plain_one(tmp, disc, cpu, kernels):
    (tmp / "machine").write_text(MACHINE.format(cpu=cpu, disc=disc))
    (tmp / "orders").write_text("continue\nquit\n")  # for the debugger, in which it starts
    bochs = ["bochs", "-q", "-f", "machine", "-rc", "orders"]
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    subprocess.run(bochs, cwd=tmp, env={"PATH": "/usr/bin", "TERM": "vt100"}, timeout=1800, **quiet)
    console = (tmp / "console").read_text()
    assert re.findall(r"^(.*): ok$", console, re.M) == [*kernels, "AVX2", "plain"], console
