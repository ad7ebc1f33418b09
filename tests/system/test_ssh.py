"""--hosts, against a real sshd on each host."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from cluster import on, write_model
from harness import MIB, PROGRAM, SLOWLY, contents, snapshot, staged_bytes, wait_until, write_tree


@pytest.fixture
def lab(make_lab, wc, tmp):
    """Four hosts with an sshd each, and an `ssh` on PATH that has the key to them."""
    lab = make_lab(4)
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp / key], check=True)
    (tmp / "known").write_text("* " + (tmp / "host.pub").read_text())
    (tmp / "sshd_config").write_text(
        f"Port 2222\nHostKey {tmp}/host\nAuthorizedKeysFile {tmp}/user.pub\n"
        "StrictModes no\nPidFile none\nUsePAM yes\nPermitRootLogin prohibit-password\n"
        "SetEnv XDG_CACHE_HOME=/mnt/cache PATH=/usr/bin:/bin\n"
    )
    (tmp / "ssh_config").write_text(
        f"Port 2222\nIdentityFile {tmp}/user\nUserKnownHostsFile {tmp}/known\n"
    )
    write_tree(
        tmp / "bin", {"ssh": f'#!/bin/sh\nexec /usr/bin/ssh -F {tmp}/ssh_config "$@"\n'.encode()}
    )
    (tmp / "bin/ssh").chmod(0o755)
    wc.environment["PATH"] = f"{tmp}/bin:{os.environ['PATH']}"
    del wc.environment["WEIGHTCAST_TOKEN"]

    sshd = ["/usr/sbin/sshd", "-D", "-f", tmp / "sshd_config"]
    private_run = "mount -t tmpfs tmpfs /run && mkdir /run/sshd"
    servers = [subprocess.Popen(on(lab, host, private_run)(sshd)) for host in range(lab.size)]
    for server in servers:
        sockets = Path(f"/proc/{server.pid}/net/tcp")
        wait_until(lambda sockets=sockets: f":{2222:04X} 00000000:0000 0A" in sockets.read_text())
    yield lab
    for server in servers:
        server.kill()
        server.wait()


def members_running(lab):
    def is_member(pid):
        try:
            return Path(f"/proc/{pid}/comm").read_text() in ("weightcast\n", "ssh\n")
        except OSError:
            return False

    return [pid for host in range(lab.size) for pid in lab.pids(host) if is_member(pid)]


@pytest.mark.parametrize("own_name", ["n0", "10.77.0.1"])
def test_from_a_member(wc, lab, own_name):
    model = write_model(lab)
    hosts = f"n1,{own_name},root@n[2-3]"
    root = wc.run(
        "broadcast", "/mnt/model", "/mnt/a copy", "--hosts", hosts, "--json", wrap=on(lab, 0)
    )
    assert root.column("host") == [own_name, "n1", "n2", "n3"]
    assert all(snapshot(lab.disk(host) / "a copy") == snapshot(model) for host in range(4))
    assert not members_running(lab)


def test_from_a_login_node_which_stores_no_copy(wc, lab):
    model = write_model(lab)
    wc.run("broadcast", "/mnt/model", "/mnt/copy", "--hosts", "n[1-3]", wrap=on(lab, 0))
    assert all(snapshot(lab.disk(host) / "copy") == snapshot(model) for host in (1, 2, 3))
    assert os.listdir(lab.disk(0)) == ["model"]


def test_a_login_node_is_the_target_of_a_gather_and_no_part_of_an_all_gather(wc, lab):
    shards = {f"{host}.bin": b"%d" % host for host in (1, 2, 3)}
    for host in (1, 2, 3):
        write_tree(lab.disk(host) / "step", {f"{host}.bin": b"%d" % host})
    wc.run("gather", "/mnt/step", "/mnt/all", "--hosts", "n[1-3]", wrap=on(lab, 0))
    wc.run("all-gather", "/mnt/step", "--hosts", "n[1-3]", wrap=on(lab, 0))
    assert contents(lab.disk(0) / "all") == contents(lab.disk(3) / "step") == shards
    assert os.listdir(lab.disk(0)) == ["all"]


def test_hosts_that_lack_the_program_need_no_set_up(wc, lab):
    model = write_model(lab)
    shutil.copy(PROGRAM, lab.disk(0))
    wc.program = "/mnt/weightcast"
    wc.run("broadcast", "/mnt/model", "--hosts", "n[0-3]", wrap=on(lab, 0))
    for host in (1, 2, 3):
        assert snapshot(lab.disk(host) / "model") == snapshot(model)
        assert len(os.listdir(lab.disk(host) / "cache/weightcast/programs")) == 1


def test_a_host_that_refuses_the_login_is_named(wc, lab):
    write_model(lab)
    root = wc.start("broadcast", "/mnt/model", "--hosts", "n1,nobody@n2", wrap=on(lab, 0))
    root.ends(3, "n2: rank 2 could not be started")
    wait_until(lambda: not members_running(lab))
    assert os.listdir(lab.disk(1)) == ["model"]


@pytest.mark.parametrize("fate", ["kill", "interrupt", "unplug"])
def test_no_process_outlives_the_starter(wc, lab, fate):
    write_model(lab, 32 * MIB)
    flags = ["--hosts", "n[0-3]", *SLOWLY, "--peer-timeout", 2 if fate == "unplug" else 600]
    root = wc.start("broadcast", "/mnt/model", *flags, wrap=on(lab, 0))
    wait_until(lambda: staged_bytes(lab.disk(3)))
    for pid in members_running(lab):
        words = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
        assert pid == root.process.pid or not any(b"/mnt/model" in word for word in words)

    if fate == "unplug":
        lab.unplug(0)
    else:
        root.signal(signal.SIGKILL if fate == "kill" else signal.SIGINT)
    assert root.wait() != 0
    wait_until(lambda: not members_running(lab))
