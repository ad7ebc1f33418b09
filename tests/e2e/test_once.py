"""`weightcast once`, under the variables that launchers set."""

import os
import signal

import pytest
from harness import all_end, contents, is_running, wait_until


def torchrun(rank, node, local, counts):
    return {
        "RANK": rank,
        "WORLD_SIZE": sum(counts),
        "MASTER_ADDR": "127.0.0.1",
        "GROUP_RANK": node,
        "LOCAL_RANK": local,
        "LOCAL_WORLD_SIZE": counts[node],
    }


def slurm(rank, node, local, counts):
    return {
        "SLURM_STEP_ID": 0,
        "SLURM_STEP_NODELIST": "unreachable[0-2]",
        "SLURM_STEP_NUM_TASKS": sum(counts),
        "SLURM_STEP_TASKS_PER_NODE": f"{counts[0]}(x2),{counts[2]}",
        "SLURM_PROCID": rank,
        "SLURM_NODEID": node,
        "SLURM_LOCALID": local,
    }


def by_hand(rank, node, local, counts):
    return {
        "RANK": rank,
        "WORLD_SIZE": sum(counts),
        "MASTER_ADDR": "127.0.0.1",
        "LOCAL_RANK": local,
    }


def with_no_local_rank(rank, node, local, counts):
    return {"RANK": rank, "WORLD_SIZE": sum(counts), "MASTER_ADDR": "127.0.0.1"}


@pytest.fixture
def once(wc, tmp):
    def start(script, launcher=torchrun, counts=(3,), flags=()):
        """The script runs in `tmp`, and knows its $NODE."""
        places = [(node, local) for node, count in enumerate(counts) for local in range(count)]
        members = []
        for rank, (node, local) in enumerate(places):
            job = {"MASTER_PORT": tmp.name, "SLURM_JOB_ID": tmp.name, "NODE": node}
            env = {
                name: str(value)
                for name, value in (launcher(rank, node, local, counts) | job).items()
            }
            members.append(wc.start("once", *flags, "--", "sh", "-c", script, env=env, cwd=tmp))
        return members

    return start


@pytest.mark.parametrize("launcher", [torchrun, slurm, by_hand])
def test_each_node_runs_it_once_and_gets_its_own_status(once, tmp, launcher):
    os.mkfifo(tmp / "gate")
    script = 'echo $NODE >>ran; [ $NODE != 1 ] || read -r _ <gate; exit "$NODE"'
    members = once(script, launcher, (2, 2, 3))
    all_end(members[:2])
    all_end(members[4:], 2)
    assert [member.process.poll() for member in members[2:4]] == [None, None]
    (tmp / "gate").write_text("\n")
    members[3].ends(1, "status 1 on this node's first rank")
    assert sorted((tmp / "ran").read_text().split()) == ["0", "1", "2"]


def test_ranks_work_out_that_they_share_a_node(once, tmp):
    all_end(once("echo $RANK >>ran", with_no_local_rank))
    assert (tmp / "ran").read_text() == "0\n"


def test_the_wait_outlasts_every_timeout(once):
    all_end(once("sleep 7", flags=["--peer-timeout", 3, "--join-timeout", 5]))


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_the_loss_of_the_first_rank_ends_the_wait(once, tmp, how):
    first, *others = once(
        "echo $$ >pid.new; mv pid.new pid; exec sleep 600", flags=["--peer-timeout", 3]
    )
    wait_until((tmp / "pid").exists)
    first.signal(how)
    all_end(others, 1, "among this node's ranks, rank 0 was lost")
    first.signal(signal.SIGKILL)
    wait_until(lambda: not is_running(int((tmp / "pid").read_text())))


def test_a_signal_reaches_the_command_and_its_status_the_others(once, tmp):
    members = once("touch began; exec sleep 600")
    wait_until((tmp / "began").exists)
    members[0].signal(signal.SIGTERM)
    all_end(members, 128 + signal.SIGTERM)


@pytest.mark.parametrize("trap", ["", "trap '' TERM;"])
def test_a_timeout_ends_the_command_and_the_wait(once, tmp, trap):
    members = once(f"{trap} echo $$ >pid; exec sleep 600", flags=["--timeout", 5])
    members[0].ends(124, "sh has not finished in time")
    all_end(members, 124)
    assert not is_running(int((tmp / "pid").read_text()))


def test_a_waiting_rank_that_is_killed_harms_nobody(once, tmp):
    os.mkfifo(tmp / "gate")
    members = once("touch began; read -r _ <gate")
    wait_until((tmp / "began").exists)
    members.pop().close()
    (tmp / "gate").write_text("\n")
    all_end(members)


def test_weightcast_works_alone_inside(wc, once, tmp, model):
    all_end(once(f"{wc.program} pull {model} copy"))
    assert contents(tmp / "copy") == contents(model)


def test_even_explicit_ranks_work_alone_inside(wc, tmp, model):
    ranks = ["--rank", 1, "--world-size", 2, "--coordinator", f"127.0.0.1:{wc.port}"]
    inner = [wc.program, "pull", model, tmp / "copy", *ranks, "--join-timeout", 1]
    wc.run("once", "--", "sh", "-c", '"$@"', "sh", *inner, env={"WEIGHTCAST_ALONE": "0"})
    assert contents(tmp / "copy") == contents(model)
    wc.start(*inner[1:], env={"WEIGHTCAST_ALONE": "0"}).ends(1, "rank 0")


def test_with_no_launcher_it_runs_the_words_as_they_are(wc):
    words = ["[a,b]", "--", "--help", "", "a b"]
    assert wc.run("once", "--", "printf", "<%s>", *words).out == "<[a,b]><--><--help><><a b>"
    wc.start("once", "--", "no-such-command").ends(127, "no-such-command: cannot run")
    wc.start("once", "true").ends(2, "once -- CMD")
