"""first_rank_per_node. A "node" here is a run of ranks that starts at LOCAL_RANK 0."""

import os
import signal

import pytest
from harness import all_end, contents, wait_until

import weightcast


@pytest.mark.parametrize(("per_node", "firsts"), [(2, [0, 2]), (None, [0])])
def test_the_others_enter_when_all_first_ranks_have_left(ranks, tmp, per_node, firsts):
    script = f"""
    for round in range(3):
        with weightcast.first_rank_per_node() as first:
            assert first == (rank in {firsts})
            assert first or all(Path(f"left-{{round}}-{{other}}").exists() for other in {firsts})
            time.sleep(rank / 20)
            Path(f"left-{{round}}-{{rank}}").touch()
    """
    all_end(ranks(script, 4, per_node))


def test_with_the_scope_of_a_node_nobody_waits_for_another(ranks, tmp):
    script = """
    with weightcast.FirstRankPerNode(scope="node") as first:
        if rank == 2:
            wait_until(Path("gate").exists)
        assert rank != 3 or Path("gate").exists()
    """
    members = ranks(script, 4, 2)
    all_end(members[:2])
    (tmp / "gate").touch()
    all_end(members)


@pytest.mark.parametrize("failing", [0, 2])
def test_a_first_ranks_exception_reaches_those_that_wait_at_once(ranks, tmp, failing):
    script = f"""
    with weightcast.first_rank_per_node():
        if rank == {failing}:
            raise OSError("the disk is \\udcff full")
        wait_until(Path("gate").exists)
    """
    members = ranks(script, 4, 2)
    members[failing].ends(1, "OSError")
    all_end(members[1::2], 1, "weightcast.Error", "OSError: the disk is \\udcff full")
    (tmp / "gate").touch()
    members[2 - failing].ends(1, "the rank that went first failed")


@pytest.mark.parametrize("killed", [0, 2])
def test_a_first_ranks_death_reaches_those_that_wait(ranks, killed):
    script = f"""
    with weightcast.first_rank_per_node():
        if rank == {killed}:
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(600)
    """
    all_end(ranks(script, 4, 2)[1::2], 1, f"rank {killed} was lost")


def test_a_first_rank_that_holds_the_gil_is_not_taken_for_dead(ranks):
    script = """
    import ctypes
    with weightcast.first_rank_per_node(peer_timeout=3) as first:
        if first:
            ctypes.PyDLL(None).sleep(5)
    """
    all_end(ranks(script, 2))


def test_ctrl_c_interrupts_the_wait(ranks, tmp):
    script = """
    with weightcast.first_rank_per_node():
        Path("inside").touch()
        time.sleep(600)
    """
    members = ranks(script, 2)
    wait_until((tmp / "inside").exists)
    members[1].signal(signal.SIGINT)
    members[1].ends(-signal.SIGINT, "KeyboardInterrupt")


def test_as_a_decorator_and_alone_inside(ranks, tmp, model):
    script = """
    @weightcast.first_rank_per_node
    def fetch():
        return weightcast.pull("model", "copy")

    @weightcast.first_rank_per_node(scope="node")
    def add(a, b):
        return a + b

    assert [node.files_written for node in fetch().nodes] == [0 if rank else 3]
    assert add(1, b=2) == 3
    assert len(weightcast.broadcast("model").nodes) == 3
    """
    all_end(ranks(script))
    assert contents(tmp / "copy") == contents(model)


def test_ranks_must_agree_on_the_scope(ranks):
    script = "weightcast.first_rank_per_node('job' if rank else 'node').__enter__()"
    all_end(ranks(script), 1, "disagree on the scope")


def test_a_process_with_no_launcher_is_first():
    before = dict(os.environ)
    with weightcast.first_rank_per_node() as first, weightcast.first_rank_per_node() as inner:
        assert first is inner is True
    assert os.environ == before


def test_processes_that_one_rank_spawned_have_one_first(ranks, wc):
    script = f"""
    parent = os.getpid()
    os.environ |= {{"RANK": "0", "WORLD_SIZE": "1", "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}}
    place = {{"rank": rank, "world_size": 3, "coordinator": "127.0.0.1:{wc.port}"}}
    for scope in ("job", "node"):
        with weightcast.first_rank_per_node(scope, **place) as first:
            assert first == (rank == 0)
            assert len(weightcast.pull(sys.executable, f"{{scope}}{{rank}}", **place).nodes) == 1
            if os.fork() == 0:  # it keeps the group's descriptors
                wait_until(lambda: not Path(f"/proc/{{parent}}/fd/0").exists())
                os._exit(0)
    """
    all_end(ranks(script))
