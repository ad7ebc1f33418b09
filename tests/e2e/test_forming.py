"""The ways of forming a group, and the token."""

import os
import re
import shlex
import shutil
import signal
import socket

import pytest
from harness import (
    PROGRAM,
    SLOWLY,
    all_end,
    contents,
    faults,
    free_port,
    is_running,
    staged_bytes,
    wait_until,
    write_tree,
)


def test_start_order_does_not_matter_and_the_port_can_be_used_again(wc, tmp, model):
    for run in range(2):
        members = [
            wc.rank(rank, 3, "broadcast", model, tmp / f"{run}/{rank}") for rank in (2, 1, 0)
        ]
        all_end(members)
        assert contents(tmp / f"{run}/2") == contents(model)


def test_a_script_can_run_one_command_after_another(wc, tmp, model):
    def thrice(command):
        return ["sh", "-ec", 'for _ in 1 2 3; do "$@" >/dev/null; done', "sh", *command]

    all_end([wc.rank(r, 4, "broadcast", model, tmp / f"out/{r}", wrap=thrice) for r in range(4)])
    assert contents(tmp / "out/3") == contents(model)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_restarted_rank_replaces_its_dead_self(wc, tmp, model, fate):
    root = wc.rank(0, 3, "broadcast", model, "--verbose")
    first = wc.rank(1, 3, "broadcast", model, tmp / "one")
    wait_until(lambda: "(rank 1) joined" in root.err)
    first.signal(fate)
    second = wc.rank(1, 3, "broadcast", model, tmp / "one")
    wait_until(lambda: root.err.count("(rank 1) joined") == 2)
    all_end([root, second, wc.rank(2, 3, "broadcast", model, tmp / "two")])
    assert contents(tmp / "one") == contents(model)


LAUNCHERS = {
    "torchrun": "RANK={r} WORLD_SIZE=2 MASTER_ADDR=localhost MASTER_PORT={job}",
    "open_mpi": "OMPI_COMM_WORLD_RANK={r} OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=2"
    " PMIX_NAMESPACE={job}",
    "mpich": "PMI_RANK={r} PMI_SIZE=2 MPI_LOCALNRANKS=2 PBS_JOBID={job}",
    "slurm": "SLURM_PROCID={r} SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NODELIST=localhost,n[1-2]"
    " SLURM_JOB_ID={job} SLURM_STEP_ID=0",
}


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_two_jobs_of_a_launcher_form_two_groups(wc, tmp, model, launcher):
    sources = {wc.port: model, wc.port + 1: model / "weights"}
    members = []
    for rank in (1, 0):
        for job, source in sources.items():
            env = dict(
                pair.split("=") for pair in LAUNCHERS[launcher].format(r=rank, job=job).split()
            )
            members.append(wc.start("broadcast", source, tmp / f"{job}/{rank}", env=env))
    all_end(members)
    for job, source in sources.items():
        assert contents(tmp / f"{job}/1") == contents(source)


def test_a_kubernetes_indexed_job(wc, tmp, model):
    flags = ["--world-size", 2, "--coordinator", f"127.1.{wc.port >> 8}.{wc.port & 255}"]
    pods = [{"JOB_COMPLETION_INDEX": str(index)} for index in range(2)]
    all_end([wc.start("broadcast", model, tmp / f"{i}", *flags, env=e) for i, e in enumerate(pods)])
    assert contents(tmp / "1") == contents(model)


def test_ranks_that_share_a_home_agree_on_a_new_token(wc, tmp, model):
    envs = {rank: {"WEIGHTCAST_TOKEN": None} for rank in range(6)}
    all_end(wc.broadcast(model, [tmp / "out"] * 5, envs=envs))
    folder = wc.scratch / "home/.config/weightcast"
    assert os.listdir(folder) == ["token"]
    assert (folder / "token").stat().st_mode & 0o777 == 0o600


def test_a_token_file_reads_like_the_variable(wc, tmp, model):
    (tmp / "token").write_bytes(b"\xef\xbb\xbfsecret\r\n")
    root = wc.rank(0, 2, "broadcast", model, "--token-file", tmp / "token")
    all_end(
        [root, wc.rank(1, 2, "broadcast", model, tmp / "out", env={"WEIGHTCAST_TOKEN": "secret"})]
    )
    assert contents(tmp / "out") == contents(model)


def test_no_auth_needs_no_token(wc, tmp, model):
    envs = {rank: {"WEIGHTCAST_TOKEN": None, "HOME": None} for rank in range(2)}
    all_end(wc.broadcast(model, [tmp / "out"], "--no-auth", envs=envs))
    assert contents(tmp / "out") == contents(model)


def test_port_range(wc, tmp, model):
    port = free_port()
    with socket.create_server(("127.0.0.1", port)):
        taken = wc.rank(1, 2, "broadcast", model, "--port-range", f"{port}-{port}")
        taken.ends(1, f"port {port} is in use", "--port-range")
    members = wc.broadcast(
        model, [tmp / "a", tmp / "b"], "-v", "--port-range", f"{port}-{port + 9}"
    )
    all_end(members)
    assert any(f"at 127.0.0.1:{port + offset}" in members[2].err for offset in range(10))


@pytest.fixture
def rsh(tmp):
    """A remote shell whose hosts are all this machine. It records its pid and its arguments."""
    script = tmp / "my rsh"
    script.write_text(
        f'echo "$$ $*" >>{tmp}/calls\n'
        '[ "$1" != 127.0.0.9 ] || { echo "no route to $1" >&2; exit 255; }\n'
        'cd / && exec sh -c "$2"\n'
    )
    return ["--rsh", f"sh {shlex.quote(str(script))}"]


def started_pids(tmp):
    return [int(line.split()[0]) for line in (tmp / "calls").read_text().splitlines()]


def test_hosts_starts_each_other_host_once(wc, tmp, model, rsh):
    (tmp / "hosts").write_bytes(
        b"# nodes\r\nlocalhost slots=8\r\nme@127.0.0.[2-3]\r\n127.0.0.2\r\n"
    )
    wc.program = tmp / "it's $(here)"
    wc.program.write_bytes(PROGRAM.read_bytes())
    wc.program.chmod(0o755)

    root = wc.run("broadcast", "model", "$(out) ;", "--hostfile", "hosts", *rsh, "--json", cwd=tmp)

    assert root.column("host") == ["localhost", "127.0.0.2", "127.0.0.3"]
    assert contents(tmp / "$(out) ;") == contents(model)
    calls = (tmp / "calls").read_text()
    assert sorted(line.split()[1] for line in calls.splitlines()) == [
        "me@127.0.0.2",
        "me@127.0.0.3",
    ]
    assert "$(out)" not in calls
    assert not re.search("[0-9a-f]{32}", calls), "a token is on a command line"
    assert not any(map(is_running, started_pids(tmp)))


@pytest.mark.parametrize(
    ("command", "hosts", "flags", "status"),
    [
        ("broadcast", "127.0.0.2,127.0.0.9", [], 3),
        ("broadcast", "127.0.0.2,127.0.0.9", ["--min-members", 3], 1),
        ("broadcast", "localhost,127.0.0.9", [], 1),
        ("gather", "127.0.0.2,127.0.0.9", [], 1),
        ("gather", "127.0.0.2,127.0.0.9", ["--min-members", 2], 3),
    ],
)
def test_a_host_that_cannot_be_reached_is_named(wc, tmp, model, rsh, command, hosts, flags, status):
    root = wc.start(command, model, tmp / "out", "--hosts", hosts, *rsh, *flags)
    root.ends(status, "127.0.0.9: rank", "could not be started", "no route to 127.0.0.9")
    assert contents(tmp / "out") == (contents(model) if status == 3 else {})
    assert not any(map(is_running, started_pids(tmp)))


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_started_members_end_with_the_starter(wc, tmp, model, rsh, fate):
    root = wc.start("broadcast", model, tmp / "out", "--hosts", "127.0.0.[2-4]", *rsh, *SLOWLY)
    wait_until(lambda: staged_bytes(tmp))
    root.signal(fate)
    assert root.wait() == (-fate if fate == signal.SIGKILL else 1)
    wait_until(lambda: not any(map(is_running, started_pids(tmp))))
    assert not (tmp / "out").exists()


def test_a_missing_token_is_in_the_report(wc, tmp, model):
    root = wc.rank(0, 2, "broadcast", model, "--token-file", tmp / "absent").ends(1, "absent")
    assert root.report["error_detail"]["code"] == "auth"


def test_only_a_launchers_rank_0_reports_a_missing_token(wc, tmp, model):
    env = {"RANK": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "localhost"}
    member = wc.start("broadcast", model, "--json", "--token-file", tmp / "absent", env=env)
    assert member.ends(1, "absent").out == ""


def test_started_members_look_for_the_program_on_the_path(wc, tmp, model):
    (tmp / "bin").mkdir()
    (tmp / "bin/weightcast").symlink_to(PROGRAM)
    wc.program = shutil.copy(PROGRAM, tmp / "only-here")
    rsh = f"""sh -c 'rm -f {wc.program}; PATH={tmp}/bin:$PATH exec sh -c "$1"'"""
    wc.run("broadcast", model, tmp / "out", "--hosts", "127.0.0.2", "--rsh", rsh)
    assert contents(tmp / "out") == contents(model)


def test_a_starter_never_goes_alone(wc, tmp, model):
    wc.start("pull", model, tmp / "out", "--local", 2, "--or-alone").ends(2, "--or-alone")


def test_a_missing_libcurl_is_named_and_needed_only_for_the_web(wc, tmp, model):
    wc.environment["WEIGHTCAST_LIBCURL"] = str(tmp / "absent.so")
    wc.run("pull", model, tmp / "out")
    wc.start("pull", "http://127.0.0.1:1/file", tmp / "out").ends(1, "libcurl4")


@pytest.mark.parametrize(
    "variables",
    [
        "PET_NNODES=2 PET_NODE_RANK={rank} PET_MASTER_ADDR=localhost PET_MASTER_PORT={job}",
        "PET_NNODES=2:2 PET_NODE_RANK={rank} PET_MASTER_ADDR=localhost PET_MASTER_PORT={job} "
        "JOB_COMPLETION_INDEX={rank}",
        # A PyTorchJob counts the processes that torchrun is to start.
        "PET_NNODES=2 PET_NODE_RANK={rank} RANK={rank} WORLD_SIZE=16 MASTER_ADDR=localhost "
        "PET_MASTER_PORT={job}",
        "PET_NNODES=1 PET_NODE_RANK=0 RANK={rank} LOCAL_RANK={rank} WORLD_SIZE=2 "
        "MASTER_ADDR=localhost MASTER_PORT={job}",
        "LWS_GROUP_SIZE=2 LWS_WORKER_INDEX={rank} LWS_LEADER_ADDRESS={address}",
    ],
)
def test_the_pods_of_an_operator_form_one_group(wc, tmp, model, variables):
    def start(rank):
        address = f"127.0.{wc.port // 256}.{wc.port % 256}"
        words = variables.format(rank=rank, job=wc.port, address=address).split()
        env = dict(word.split("=") for word in words)
        return wc.start("pull", model, tmp / f"n{rank}", "--json", env=env)

    assert all_end([start(0), start(1)]).column("state") == ["complete"] * 2


def test_a_pull_that_is_typed_in_sruns_shell_works_alone(wc, tmp, model):
    step = {"JOB_ID": wc.port, "STEP_ID": 0, "STEP_NODELIST": "localhost", "STEP_NUM_TASKS": 2}
    step |= {"PTY_PORT": 1, "TASK_PID": 1}

    def start(rank, **options):
        env = {f"SLURM_{name}": str(value) for name, value in (step | {"PROCID": rank}).items()}
        return wc.start("pull", model, tmp / f"n{rank}", "--json", env=env, **options)

    screen, terminal = os.openpty()
    typed = start(0, stdin=terminal, wrap=lambda words: ["setsid", "--wait", "--ctty", *words])
    assert len(typed.ends(0).report["nodes"]) == 1
    os.close(screen)
    os.close(terminal)
    tasks = [start(rank, start_new_session=True) for rank in range(2)]
    assert len(all_end(tasks).report["nodes"]) == 2


def test_ports_and_ipv6_addresses_reach_ssh(wc, tmp, model):
    ssh = write_tree(tmp / "bin", {"ssh": b""}) / "ssh"
    ssh.write_text(f'#!/bin/bash\necho "${{*:6:$#-6}}" >> {tmp}/logins\nexec sh -c "${{@: -1}}"\n')
    ssh.chmod(0o755)
    (tmp / "hosts").write_text("me@localhost:2201\nlocalhost:222\n127.0.0.3:8\n[::1]:2203\n")
    flags = ["--hostfile", tmp / "hosts", "--hosts", "[fd77::2],127.0.0.4:22"]
    path = f"{tmp}/bin:{os.environ['PATH']}"
    wc.run("broadcast", model, tmp / "dst", *flags, env={"PATH": path})
    assert set((tmp / "logins").read_text().splitlines()) == {
        *("-p 2201 me@localhost", "-p 222 localhost", "127.0.0.3", "-p 2203 ::1"),
        *("fd77::2", "-p 22 127.0.0.4"),
    }


def test_each_side_says_whom_it_waits_for(wc, model):
    flags = ["broadcast", model, "--join-timeout", 12]
    root, joined = (wc.rank(rank, 3, *flags) for rank in (0, 1))
    lost = wc.rank(2, 3, *flags, env=faults(no_route=wc.port))
    wait_until(lambda: all("waiting for rank 2 to join" in member.err for member in (root, joined)))
    wait_until(lambda: "waiting to join" in lost.err)
    assert f"port {wc.port}" in root.err
    assert f"127.0.0.1:{wc.port}: No route to host" in lost.err


def test_a_master_address_that_is_not_rank_0s_is_named(wc, model):
    env = {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.9", "MASTER_PORT": str(wc.port)}
    root = wc.start("broadcast", model, "--join-timeout", 12, env=env)
    wait_until(lambda: "from MASTER_ADDR" in root.err)
    assert "--coordinator" in root.err


def test_hosts_that_cannot_connect_back_say_so(wc, tmp, model):
    settings = " ".join(f"{name}={value}" for name, value in faults(no_route=wc.port).items())
    rsh = f"""sh -c 'exec env {settings} sh -c "$1"'"""
    flags = ["--rsh", rsh, "--port-range", f"{wc.port}-{wc.port + 9}", "--peer-timeout", 1]
    member = wc.start("broadcast", model, tmp / "dst", "--hosts", "127.0.0.2", *flags)
    member.ends(1, "rank 1 could not join", "connect back")
    assert "password" not in member.err
