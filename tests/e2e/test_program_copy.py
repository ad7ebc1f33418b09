"""--hosts, where a host lacks the program or has another release."""

import os
import shutil

import pytest
from harness import PROGRAM, contents, write_tree

# Each host has its own home and PATH, and lacks the path of our program. It runs `before` first.
RSH = """
echo "$1" >>{tmp}/logins
export HOME="{tmp}/home of $1" PATH={tmp}/$1/bin:/usr/bin:/bin
[ ! -e {tmp}/$1/before ] || . {tmp}/$1/before
rm -f {tmp}/only-here
exec sh -c "$2"
"""
A, B = "127.0.0.2", "127.0.0.3"


@pytest.fixture
def broadcast(wc, tmp, model):
    (tmp / "rsh").write_text(RSH.format(tmp=tmp))

    def start(hosts=f"{A},{B}"):
        wc.program = shutil.copy(PROGRAM, tmp / "only-here")
        (tmp / "logins").write_text("")
        shutil.rmtree(tmp / "out", ignore_errors=True)
        flags = ["--hosts", hosts, "--rsh", f"sh {tmp}/rsh", "--verbose"]
        return wc.start("broadcast", model, tmp / "out", *flags)

    return start


def cached(tmp, host):
    return list((tmp / f"home of {host}").glob(".cache/weightcast/programs/*"))


def logins(tmp, host):
    return (tmp / "logins").read_text().split().count(host)


def install_another_release(tmp, host):
    script = f'[ "$1" != --version ] || exec echo weightcast 9.9 "(protocol 2)"\n>{tmp}/other-ran\n'
    write_tree(tmp / host, {"bin/weightcast": f'#!/bin/sh\n{script}exec {PROGRAM} "$@"'.encode()})
    (tmp / host / "bin/weightcast").chmod(0o755)


def test_a_host_that_lacks_it_gets_one_copy_and_keeps_it(tmp, model, broadcast):
    (tmp / B / "bin").mkdir(parents=True)
    (tmp / B / "bin/weightcast").symlink_to(PROGRAM)
    broadcast().ends(0, f"copying the program to {A}")
    assert contents(tmp / "out") == contents(model)
    (copy,) = cached(tmp, A)
    assert copy.read_bytes() == PROGRAM.read_bytes()
    assert copy.stat().st_mode & 0o777 == 0o700
    assert (logins(tmp, B), cached(tmp, B)) == (1, [])

    assert "copying" not in broadcast().ends(0).err
    assert (logins(tmp, A), cached(tmp, A)) == (1, [copy])


def test_another_release_is_passed_over(tmp, broadcast):
    install_another_release(tmp, A)
    broadcast(A).ends(0)
    assert len(cached(tmp, A)) == 1
    assert not (tmp / "other-ran").exists()


def test_another_release_is_used_where_no_copy_can_be_kept(tmp, broadcast):
    install_another_release(tmp, A)
    (tmp / f"home of {A}").touch()
    broadcast(A).ends(0, f"warning: {A}: a copy of the program failed there: mkdir")
    assert (tmp / "other-ran").exists()


def test_a_copy_that_no_longer_runs_is_replaced(tmp, broadcast):
    broadcast(A).ends(0)
    (copy,) = cached(tmp, A)
    os.truncate(copy, 5000)
    broadcast(A).ends(0)
    assert copy.read_bytes() == PROGRAM.read_bytes()


def test_a_refused_login_that_echoes_its_command_is_not_taken_for_a_missing_program(tmp, broadcast):
    write_tree(tmp / A, {"before": b'echo "$2" >&2; exit 255'})
    broadcast().ends(3, "needs no password")
    assert logins(tmp, A) == 1


def test_hosts_that_share_a_cache_leave_one_copy(tmp, broadcast):
    hosts = [f"127.0.0.{number}" for number in range(2, 8)]
    for host in hosts:
        write_tree(tmp / host, {"before": f"export XDG_CACHE_HOME={tmp}/shared".encode()})
    broadcast(",".join(hosts)).ends(0)
    assert len(os.listdir(tmp / "shared/weightcast/programs")) == 1


@pytest.mark.parametrize(
    ("before", "said"),
    [
        (': >"$HOME"', "Not a directory"),
        ('set -- "$1" "head -c 5000 | $2"', "the copy was cut short"),
        ('set -- "$1" "{ printf X; tail -c +2; } | $2"', "programs/."),
    ],
    ids=["no room", "cut short", "does not run"],
)
def test_a_copy_that_fails_is_explained_and_not_kept(tmp, model, broadcast, before, said):
    only_copying = f"case $2 in *mktemp*) {before};; esac"
    write_tree(tmp / A, {"before": only_copying.encode()})
    broadcast().ends(3, f"{A}: rank 1", "not installed, and a copy failed", said)
    assert cached(tmp, A) == []
    assert contents(tmp / "out") == contents(model)
