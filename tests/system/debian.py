"""Debian 12 systems in folders, made from Debian's packages and kept beside the build."""

import hashlib
import subprocess

from cluster import one_at_a_time
from harness import BUILD, CHECKOUT


def install_packages(*purposes):
    """One at a time, since apt refuses to run twice."""
    with one_at_a_time("apt"):
        subprocess.run([CHECKOUT / "scripts/install-packages", *purposes], check=True)


def debian_system(name, suffix, *options):
    """`options` are mmdebstrap's. `suffix` is ".tar" for an archive, or empty for a folder."""
    install_packages("debian")
    digest = hashlib.sha256(repr(options).encode()).hexdigest()[:8]
    system = BUILD / f"debian/{name}-{digest}{suffix}"
    system.parent.mkdir(exist_ok=True)
    with one_at_a_time(f"debian-{name}"):
        if not system.exists():
            partial = system.with_stem(f"{name}-partial")
            subprocess.run(["rm", "-rf", "--one-file-system", partial], check=True)
            subprocess.run(["mmdebstrap", "--quiet", *options, "bookworm", partial], check=True)
            partial.rename(system)
    return system
