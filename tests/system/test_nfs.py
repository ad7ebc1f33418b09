"""The kernel's NFS client and server, in three emulated machines. The first is the server.

The clients cache a file's status for a minute from the start, as by default they come to do for a
file that has not changed lately. The members are an ordinary user.
"""

import json
import os
import shlex

import pytest
from guests import running_guests
from harness import BUILD, MIB, all_end
from releases import debian_packages

SIZE = 12 * MIB + 2
MAKE_MODEL = (
    "mkdir -p {0}/sub; printf {{}} >{0}/config.json; ln -s config.json {0}/link\n"
    "head -c 8M /dev/urandom >{0}/a.bin; head -c 4M /dev/urandom >{0}/sub/b.bin"
)
SLOWLY = "--limit-rate 512K"


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    package, _ = debian_packages(BUILD, tmp_path_factory.mktemp("package"))
    with running_guests(3) as guests:
        for guest in guests[1:]:
            guest.put(package, "/new.deb")
            guest.run("dpkg --install /new.deb; mkdir /nfs")
        guests[0].run(
            "install -d -m 1777 /export; echo '/export 10.78.0.0/24(rw,no_subtree_check)' "
            ">/etc/exports; printf '[nfsd]\\ngrace-time=10\\nlease-time=10\\n' >>/etc/nfs.conf\n"
            "systemctl start nfs-server"
        )
        yield guests


@pytest.fixture(scope="module", params=["3", "4.2"])
def mounted(request, machines):
    for guest in machines[1:]:
        guest.run(f"mount -t nfs -o vers={request.param},actimeo=60 g0:/export /nfs")
    yield machines
    for guest in machines[1:]:
        guest.run("umount --lazy /nfs")


class Cluster:
    """Commands run as a user, in a folder of the test's: `$S` is shared, and `$L` is local."""

    def __init__(self, guests):
        self.server, *self.clients = guests
        self._name = os.urandom(4).hex()
        self._started = []
        for guest in guests:
            self.run(guest, 'mkdir -p "$L" "$S"')

    def _as_user(self, guest, script):
        shared = "/export" if guest is self.server else "/nfs"
        variables = f"S={shared}/{self._name} L=/var/tmp/{self._name} HOME=/var/tmp/{self._name}"
        user = "setpriv --reuid 1000 --regid 1000 --clear-groups"
        return f"cd /; {variables} WEIGHTCAST_TOKEN=t {user} bash -ec {shlex.quote(script)}"

    def run(self, guest, script):
        return guest.run(self._as_user(guest, script))

    def start(self, guest, script):
        self._started.append(guest.start(self._as_user(guest, script)))
        return self._started[-1]

    def group(self, arguments, then=""):
        """`then` runs on each client at once after its member has ended well."""
        place = "--world-size 2 --coordinator g1 --json"
        return [
            self.start(guest, f"weightcast {arguments} {place} --rank {rank}\n{{ :\n{then}\n}} >&2")
            for rank, guest in enumerate(self.clients)
        ]

    def wait_until(self, guest, script):
        guest.wait_until(self._as_user(guest, script))

    def digest(self, guest, folder):
        return self.run(guest, digest_of(folder))

    def close(self):
        for guest in self.clients:
            guest.run("pkill -KILL -x weightcast || true")
        for member in self._started:
            member.close()


def digest_of(folder):
    return f'cd "{folder}"; find . ! -type d | sort | xargs cksum | cksum'


def is_same(folder, digest):
    return f'test "$({digest_of(folder)})" = "{digest.strip()}"'


def is_staging(folder):
    return f'find "{folder}" -path "*/.weightcast-staging-*" -type f -size +500k | grep .'


@pytest.fixture
def nfs(mounted):
    cluster = Cluster(mounted)
    yield cluster
    cluster.close()


def make_model(nfs, guest, folder):
    nfs.run(guest, MAKE_MODEL.format(folder))
    return nfs.digest(guest, folder)


def test_a_pull_reads_the_server_once(nfs):
    model = make_model(nfs, nfs.server, "$S/model")
    sent = "cat /sys/class/net/eth0/statistics/tx_bytes"
    before = int(nfs.server.run(sent))
    all_end(nfs.group("pull $S/model $L/copy", then=is_same("$L/copy", model)))
    assert SIZE < int(nfs.server.run(sent)) - before < 1.5 * SIZE


def test_a_broadcast_from_it_and_onto_itself(nfs):
    model = make_model(nfs, nfs.server, "$S/model")
    all_end(nfs.group("broadcast $S/model $L/copy", then=is_same("$L/copy", model)))
    assert all_end(nfs.group("broadcast $S/model")).column("files_written") == [0, 0]


def test_one_member_writes_a_shared_destination_and_both_see_it_at_once(nfs):
    first, second = nfs.clients
    model = make_model(nfs, first, "$L/model")
    nfs.run(second, "ls $S; test ! -e $S/copy")  # which its client remembers
    root = all_end(nfs.group("broadcast $L/model $S/copy", then=is_same("$S/copy", model)))
    assert root.column("shares_with") == [None, 0]

    # The same size, so that only a fresh look shows the change.
    nfs.run(first, "head -c 8M /dev/urandom >$L/model/a.bin; rm -r $L/model/sub")
    model = nfs.digest(first, "$L/model")
    all_end(nfs.group("broadcast $L/model $S/copy --delete", then=is_same("$S/copy", model)))
    assert nfs.run(nfs.server, "ls -A $S") == "copy\n"


def test_a_file_that_is_open_on_the_writer_is_replaced(nfs):
    first, _ = nfs.clients
    make_model(nfs, first, "$L/model")
    copy = "weightcast broadcast $L/model $S/copy --alone --delete"
    nfs.run(
        first,
        f"""{copy}; old=$(cat $L/model/a.bin $L/model/sub/b.bin | cksum)
        exec 3<$S/copy/a.bin 4<$S/copy/sub/b.bin
        echo new >$L/model/a.bin; rm -r $L/model/sub
        {copy}; {copy}
        cmp $L/model/a.bin $S/copy/a.bin; test ! -e $S/copy/sub/b.bin
        test "$(cat <&3 >$L/old; cat <&4 >>$L/old; cksum <$L/old)" = "$old"
        weightcast broadcast $S/copy $L/back --alone; test -z "$(find $L/back -name '.nfs*')" """,
    )


def test_an_old_step_that_is_still_open_goes_once_it_is_closed(nfs):
    first, _ = nfs.clients
    make_model(nfs, first, "$L/model")
    save = "weightcast broadcast $L/model --alone --link $S/latest --keep 1 $S/step"
    said = nfs.run(first, f"{save}-1; exec 3<$S/step-1/a.bin; {save}-2 2>&1; {save}-3 2>&1; ls $S")
    assert "warning" not in said
    assert said.split()[-2:] == ["latest", "step-3"]
    nfs.run(first, f"{save}-4")
    assert nfs.run(nfs.server, "ls -A $S").split() == [".latest.history", "latest", "step-4"]


def test_shards_are_gathered_onto_it_with_a_link_and_old_steps_go(nfs):
    for step in (1, 2, 3):
        for guest in nfs.clients:
            nfs.run(guest, f"mkdir -p $L/out; echo {step} >$L/out/{guest.name}")
        flags = "--require-all --link $S/latest --keep 2"
        sees_it = f'test "$(cat $S/latest/g1 $S/latest/g2 | xargs)" = "{step} {step}"'
        all_end(nfs.group(f"all-gather $L/out $S/step-{step} {flags}", then=sees_it))
    assert nfs.run(nfs.server, "ls $S").split() == ["latest", "step-2", "step-3"]


def test_shards_that_members_have_written_to_it_stay_in_place(nfs):
    for guest in nfs.clients:
        nfs.run(
            guest, f"mkdir -p $S/step; ls $S/step; head -c 1M /dev/urandom >$S/step/{guest.name}"
        )
    whole = nfs.digest(nfs.server, "$S/step")
    all_end(nfs.group("all-gather $S/step", then=is_same("$S/step", whole)))
    assert nfs.digest(nfs.server, "$S/step") == whole


def test_two_jobs_on_two_hosts_leave_one_whole_version(nfs):
    models = [make_model(nfs, guest, "$L/model") for guest in nfs.clients]
    nfs.run(nfs.server, "mkdir $S/copy")
    copy = "weightcast broadcast $L/model $S/copy --alone"
    all_end([nfs.start(guest, copy) for guest in nfs.clients])
    assert nfs.digest(nfs.server, "$S/copy") in models


def test_jobs_outlive_what_others_remove_and_replace_under_them(nfs):
    script = """
    copy_often() {
      mkdir -p $L/$1/sub
      for _ in $(seq 12); do
        head -c 9k /dev/urandom | tee $L/$1/a >$L/$1/sub/b
        weightcast broadcast $L/$1 $S/copy --alone --quiet
      done
    }
    copy_often one & copy_often two
    wait $!
    """
    all_end([nfs.start(guest, script) for guest in nfs.clients])
    assert nfs.run(nfs.server, "cd $S/copy; cmp a sub/b; ls -A").split() == ["a", "sub"]


def begin_slow_update(nfs):
    """Of $S/copy/a/b, which is deep enough for the client to rely on its cache of that folder."""
    guest = nfs.clients[0]
    nfs.run(guest, "mkdir -p $L/model/a/b; echo ours >$L/model/a/b/kept")
    nfs.run(guest, "weightcast pull $L/model $S/copy; mkdir $L/model/a/b/new")
    nfs.run(guest, "head -c 5M /dev/urandom >$L/model/a/b/new/ours")
    member = nfs.start(guest, f"weightcast pull $L/model $S/copy {SLOWLY}")
    nfs.wait_until(nfs.server, is_staging("$S"))
    return member


def test_a_kept_file_that_another_host_replaces_is_noticed(nfs):
    member = begin_slow_update(nfs)
    nfs.run(nfs.server, "echo theirs >$S/other; mv $S/other $S/copy/a/b/kept")
    member.ends(1, "another process changed this file")


def test_a_folder_that_another_host_makes_meanwhile_is_merged_with(nfs):
    member = begin_slow_update(nfs)
    nfs.run(nfs.server, "mkdir $S/copy/a/b/new; touch $S/copy/a/b/new/theirs")
    member.ends(0)
    assert nfs.run(nfs.server, "ls $S/copy/a/b/new").split() == ["ours", "theirs"]


def test_another_host_finishes_what_a_killed_one_began(nfs):
    first, second = nfs.clients
    model = make_model(nfs, nfs.server, "$S/model")
    killed = nfs.start(first, f"weightcast pull $S/model $S/copy {SLOWLY}")
    nfs.wait_until(nfs.server, is_staging("$S"))
    first.run("pkill -KILL -x weightcast")
    killed.wait()
    report = json.loads(nfs.run(second, "weightcast pull $S/model $S/copy --json"))
    assert report["nodes"][0]["bytes_reused"] > 0
    assert nfs.digest(nfs.server, "$S/copy") == model


def test_a_source_that_changes_on_the_server_is_noticed(nfs):
    make_model(nfs, nfs.server, "$S/model")
    members = nfs.group(f"broadcast $S/model/a.bin $L/copy {SLOWLY}")
    nfs.wait_until(nfs.clients[1], is_staging("$L"))
    nfs.run(nfs.server, "dd if=/dev/urandom of=$S/model/a.bin bs=1M count=8 conv=notrunc")
    # Or else the root had read it all before the change.
    if members[0].wait() != 0:
        all_end(members, 1, "the source changed")
    assert len({nfs.run(guest, "cat $L/copy/* | cksum") for guest in nfs.clients}) == 1


@pytest.mark.parametrize("command", ["pull {}", "broadcast {} --alone"])
def test_a_source_that_another_host_has_just_rewritten_is_sent_as_it_is(nfs, command):
    guest, run = nfs.clients[0], "weightcast " + command.format("$S/model $L/copy")
    nfs.run(nfs.server, "mkdir -p $S/model/a/b; echo old >$S/model/a/b/file")
    nfs.run(guest, run)
    nfs.run(nfs.server, "echo newer >$S/model/a/b/file")
    assert nfs.run(guest, f"{run} --quiet; cat $L/copy/a/b/file") == "newer\n"


def test_a_server_that_stops_answering_is_named_and_nothing_hangs(nfs):
    first, _ = nfs.clients
    model = make_model(nfs, first, "$L/model")
    nfs.server.run("ip route add blackhole 10.78.0.11")
    try:
        copy = "weightcast broadcast $L/model $S/copy --alone"
        nfs.start(first, f"{copy} --peer-timeout 3").ends(1, "the disk has not answered")
    finally:
        nfs.server.run("ip route delete blackhole 10.78.0.11")
    nfs.run(first, copy)
    assert nfs.digest(nfs.server, "$S/copy") == model
