"""The Debian package and its unit, under systemd in an emulated machine."""

import re

import pytest
from guests import running_guests
from harness import BUILD, CHECKOUT
from releases import OLD, build_0_1_0, debian_packages

UNIT = (CHECKOUT / "packaging/weightcast-agent.service").read_text()
# The commands that the unit's first lines give.
SET_UP = "\n".join(re.findall(r"^#   (.*)", UNIT, re.M)).replace("sudo ", "")
PULL = "weightcast pull --token-file /etc/weightcast/token"
IS_UP = "curl --silent --fail localhost:18080/healthz"


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    build_0_1_0()
    with running_guests(1) as (guest,):
        for name, build in (("old", OLD.parent), ("new", BUILD)):
            guest.put(debian_packages(build, tmp_path_factory.mktemp(name))[0], f"/{name}.deb")
        guest.run("mkdir -p /models/m && head -c 3M /dev/urandom >/models/m/weights")
        yield guest


@pytest.fixture
def guest(machine):
    yield machine
    print(machine.run("journalctl --no-pager --unit weightcast-agent"))
    machine.run("dpkg --purge weightcast; rm -rf /etc/weightcast /copy /var/cache/private/*")


def running_version(guest):
    guest.wait_until(IS_UP)
    pid = "$(systemctl show --value --property MainPID weightcast-agent)"
    return guest.run(f"/proc/{pid}/exe --version")


def test_an_upgrade_from_0_1_0_keeps_the_settings_and_restarts_the_agent(wc, guest):
    guest.run(f"apt-get install --yes /old.deb\n{SET_UP}")
    assert "0.1.0" in running_version(guest)
    guest.run(f"{PULL} weightcast://localhost/models/m /copy")

    guest.run("apt-get install --yes /new.deb")
    assert running_version(guest) == wc.run("--version").out
    assert (
        guest.run("systemctl show --value --property NeedDaemonReload weightcast-agent") == "no\n"
    )
    again = guest.run(
        f"{PULL} weightcast://localhost/models/m /copy --json; diff -r /models/m /copy"
    )
    assert '"bytes_received":0,' in again


def test_it_is_not_root_comes_back_after_a_crash_and_ends_with_its_package(guest):
    guest.run("apt-get install --yes /new.deb; ! systemctl is-active weightcast-agent")
    guest.run(SET_UP)
    guest.wait_until(IS_UP)
    assert guest.run("ps -o uid= -C weightcast").strip() != "0"
    guest.run("systemctl kill --signal KILL weightcast-agent")
    guest.run(f"{PULL} weightcast://localhost/models/m /copy; diff -r /models/m /copy")

    guest.run("apt-get remove --yes weightcast")
    assert not guest.succeeds("pgrep -x weightcast")
    assert guest.run("find /etc/systemd -name 'weightcast*'") == ""


def test_the_cache_outlives_a_restart(guest):
    (flags,) = re.findall(r"EXPORTS=--cache .*? 8090", UNIT)
    flags += " --allow http://localhost:18081"
    guest.run(f"apt-get install --yes /new.deb\n{SET_UP}")
    guest.run(f"echo '{flags}' >/etc/weightcast/agent.env; systemctl restart weightcast-agent")
    guest.run("systemd-run --unit origin busybox httpd -f -p 18081 -h /models")
    guest.wait_until(IS_UP)
    pull = f"rm -rf /copy; {PULL} http://localhost:18081/m/weights /copy --via localhost 2>&1"
    assert "3.00 MiB from the origin" in guest.run(pull)
    guest.run("systemctl restart weightcast-agent")
    guest.wait_until(IS_UP)
    assert "3.00 MiB from this node" in guest.run(f"{pull}; diff -r /models/m /copy")


def test_a_wrong_setting_stops_it_with_the_reason(guest):
    guest.run(f"apt-get install --yes /new.deb\n{SET_UP}")
    guest.run("echo EXPORTS=--cache-size 1G >/etc/weightcast/agent.env")
    guest.run("systemctl restart weightcast-agent")
    guest.wait_until("systemctl is-failed weightcast-agent")
    assert "pass --export DIR or --cache DIR" in guest.run("journalctl --unit weightcast-agent")
    assert guest.run("systemctl show --value --property NRestarts weightcast-agent") == "0\n"
