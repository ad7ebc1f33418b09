"""The transfers, from Python."""

import os
import pickle
import signal
import subprocess
import sys
import threading

import pytest
from harness import BUILD, all_end, contents, staged_bytes, wait_until, weights, write_tree

import weightcast


@pytest.fixture(autouse=True)
def own_home(tmp, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp / "home"))


def test_every_call_under_a_launcher(ranks, tmp, model):
    script = """
    report = weightcast.broadcast("model", f"n{rank}/copy", exclude="b.bin", chunk_size="64K")
    assert (report.ok, report.rank, report.files, len(report.nodes)) == (True, rank, 2, 3)
    Path(f"n{rank}/copy/own-{rank}").write_text("x")
    weightcast.all_gather(Path(f"n{rank}/copy"))
    weightcast.gather(f"n{rank}/copy", "gathered", root=1)
    report = weightcast.pull(["model"], f"n{rank}/pulled")
    assert sum(node.bytes_fetched for node in report.nodes) >= report.bytes
    """
    all_end(ranks(script))
    expected = {name: data for name, data in contents(model).items() if name != "weights/b.bin"}
    expected |= {f"own-{rank}": b"x" for rank in range(3)}
    assert contents(tmp / "n2/copy") == contents(tmp / "gathered") == expected
    assert contents(tmp / "n2/pulled") == contents(model)


def test_compression_is_a_keyword_and_is_counted(ranks, tmp):
    write_tree(tmp / "bf16", {"weights": weights(1 << 20)})
    script = """
    for choice, share in ("always", 0.7), ("never", 1):
        copy = f"n{rank}/{choice}"
        node = weightcast.broadcast("bf16", copy, compress=choice, direct_io=choice).nodes[1]
        assert round(node.wire_bytes_received / node.bytes_received, 1) == share
    with pytest.raises(weightcast.UsageError, match="auto.*always.*never"):
        weightcast.broadcast("bf16", compress="yes")
    """
    all_end(ranks(script, size=2))


def test_a_training_loop_sends_deltas_and_keeps_two(ranks, tmp):
    script = """
    data, latest = weights(1 << 20), f"n{rank}/latest"
    with weightcast.Group.from_env() as group:
        for step in range(4):
            data = stepped(data, seed=step)
            if rank == 0:
                write_tree(Path(f"n0/{step}"), {"weights": data})
            paths = f"n0/{step}", f"n{rank}/{step}"
            node = group.broadcast(*paths, reuse=latest, link=latest, keep=2).nodes[2]
            assert step == 0 or node.wire_bytes_received < node.bytes_changed < len(data) / 99
    assert contents(Path(latest).resolve()) == {"weights": data}
    """
    all_end(ranks(script))
    assert sorted(path.name for path in (tmp / "n2").glob("[0-9]")) == ["2", "3"]


def test_a_group_outlives_a_failure_and_other_calls(ranks, tmp, model):
    script = """
    with weightcast.Group.from_env() as group:
        assert (group.rank, group.size) == (rank, 3)
        with pytest.raises(weightcast.Error) as raised:
            group.broadcast("absent", f"n{rank}/copy")
        error = raised.value
        assert (error.code, error.host) == ("source", os.uname()[1]) and "absent" in error.path
        weightcast.broadcast("model", f"n{rank}/beside")
        if (child := os.fork()) == 0:
            with pytest.raises(weightcast.UsageError, match="forked"):
                group.broadcast("model")
            sys.exit(0)
        assert os.waitpid(child, 0)[1] == 0
        group.broadcast("model", f"n{rank}/copy", link=f"n{rank}/latest")
    with pytest.raises(weightcast.UsageError, match="closed"):
        group.broadcast("model")
    left_open = weightcast.Group.from_env()
    """
    all_end(ranks(script))
    assert contents(tmp / "n1/latest/") == contents(tmp / "n2/beside") == contents(model)


def test_a_missing_source_reaches_a_rank_that_comes_late(ranks):
    script = """
    if rank == 1:
        time.sleep(7)
    weightcast.broadcast("absent")
    """
    all_end(ranks(script, 2), 1, "weightcast.Error", "absent", "No such file")


@pytest.mark.parametrize(
    "other", ["weightcast.all_gather('model')", "weightcast.first_rank_per_node().__enter__()"]
)
@pytest.mark.parametrize("odd_rank", [0, 2])
def test_different_calls_are_named_on_every_rank(ranks, model, other, odd_rank):
    script = f"{other} if rank == {odd_rank} else weightcast.broadcast('model')"
    all_end(ranks(script), 1, "the members disagree")


def test_another_ranks_failure_is_partial(ranks, tmp, model):
    (tmp / "n2").write_text("in the way")
    script = """
    with pytest.raises(weightcast.Error) as raised:
        weightcast.broadcast("model", f"n{rank}/copy")
    assert isinstance(raised.value, weightcast.PartialFailure) == (rank != 2)
    assert [node.rank for node in raised.value.report.failed] == [2]
    assert "n2" in raised.value.path and "n2" in str(raised.value)
    assert not weightcast.broadcast("model", f"n{rank}/copy", allow_partial=True).ok
    """
    members = ranks(script)
    all_end(members[:2])
    members[2].ends(1, "weightcast.Error")
    assert contents(tmp / "n1/copy") == contents(model)


def test_ctrl_c_interrupts_a_transfer_and_the_others_learn_of_it(ranks, tmp, model):
    script = """
    weightcast.broadcast("model", f"n{rank}/copy" if rank else None, limit_rate="64K")
    """
    members = ranks(script)
    wait_until(lambda: staged_bytes(tmp / "n2"))
    members[1].signal(signal.SIGINT)
    members.pop(1).ends(-signal.SIGINT, "KeyboardInterrupt")
    all_end(members, 1, "interrupted on rank 1")


def test_a_signal_interrupts_the_wait_for_a_group(wc, monkeypatch):
    def ring(number, frame):
        raise TimeoutError

    monkeypatch.setenv("WEIGHTCAST_TOKEN", "0123456789abcdef")
    earlier = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    with pytest.raises(TimeoutError):
        weightcast.Group(rank=0, world_size=2, coordinator=f"127.0.0.1:{wc.port}")
    signal.signal(signal.SIGALRM, earlier)


def test_other_threads_run_meanwhile_and_can_cancel(tmp, model):
    cancellation = weightcast.Cancellation()
    watcher = threading.Thread(
        target=lambda: wait_until(lambda: staged_bytes(tmp)) and cancellation.cancel()
    )
    watcher.start()
    with pytest.raises(weightcast.Error) as raised:
        weightcast.pull(model, tmp / "copy", limit_rate=65536, cancellation=cancellation)
    watcher.join()
    assert raised.value.code == "cancelled"


def test_progress_comes_on_the_calling_thread_and_may_raise(tmp, model):
    seen = []

    def follow(progress):
        seen.append((threading.current_thread(), progress))
        if progress.bytes_done > 0:
            raise KeyError("enough")

    with pytest.raises(KeyError, match="enough"):
        weightcast.broadcast(model, tmp / "copies", local=2, limit_rate="256K", on_progress=follow)
    assert {thread for thread, _ in seen} == {threading.current_thread()}
    assert seen[-1][1].bytes == sum(map(len, contents(model).values()))


def test_results_can_be_pickled_and_names_need_not_be_utf_8(tmp):
    name = os.fsdecode(b"caf\xe9\n")
    write_tree(tmp / name, {name: b"x"})
    report = weightcast.pull(os.fsencode(tmp / name), tmp / "copy", dry_run=True)
    assert report.nodes[0].changes == (weightcast.Change("write", name),)
    assert pickle.loads(pickle.dumps(report)) == report

    with pytest.raises(weightcast.Error) as raised:
        weightcast.pull(tmp / name / "absent", tmp / "copy")
    error = pickle.loads(pickle.dumps(raised.value))
    assert error.path == str(tmp / name / "absent")
    assert "caf\\xe9\\x0a" in str(error).lower()
    assert not error.report.ok


@pytest.mark.parametrize(
    ("keywords", "kind", "phrase"),
    [
        ({}, ValueError, "no group to join"),
        ({"exlude": "x"}, TypeError, "did you mean 'exclude'"),
        ({"on_conflict": "last"}, ValueError, "on_conflict: 'last' is not a choice"),
        ({"chunk_size": -1}, ValueError, "chunk_size"),
        ({"chunk_size": "much"}, ValueError, "chunk_size"),
        ({"root": "0"}, ValueError, "root cannot be '0'"),
        ({"buffers": -1}, ValueError, "buffers cannot be -1"),
        ({"link": ""}, ValueError, "link: the value is an empty string"),
        ({"include": [1]}, ValueError, "include cannot be"),
        ({"port_range": (9, 1)}, ValueError, "port_range"),
        ({"alone": True, "root": 1}, ValueError, "no rank 1"),
        ({"alone": True, "include": "a\0"}, ValueError, "NUL"),
    ],
)
def test_wrong_keywords_are_named(model, keywords, kind, phrase):
    with pytest.raises(kind, match=phrase):
        weightcast.broadcast(model, **keywords)


def test_importing_it_imports_neither_ray_nor_torch(tmp):
    write_tree(tmp, {"ray.py": b"raise SystemExit(1)", "torch.py": b"raise SystemExit(1)"})
    script = "import weightcast; weightcast.pull('ray.py', 'copy')"
    env = {"PYTHONPATH": f"{tmp}:{BUILD / 'python'}"}
    subprocess.run([sys.executable, "-c", script], env=env, cwd=tmp, check=True)
    assert (tmp / "copy/ray.py").exists()


def test_a_groups_keywords_are_defaults_for_its_calls(tmp, model):
    with weightcast.Group(local=2, tls=True, exclude="*.bin") as group:
        assert group.broadcast(model, tmp / "some").files == 1
        assert group.broadcast(model, tmp / "all", exclude=[]).files == 3


def test_a_member_that_comes_back_and_never_calls_is_given_up(ranks, tmp, model):
    script = """
    group = weightcast.Group(join_timeout=8, peer_timeout=9)  # the longer one counts
    if Path("restarted").exists():
        time.sleep(600)
    group.broadcast("model", f"n{rank}/copy", limit_rate="64K" if rank else None)
    """
    root, first = ranks(script, 2)
    wait_until(lambda: staged_bytes(tmp / "n1"))
    first.signal(signal.SIGKILL)
    (tmp / "restarted").touch()
    ranks(script, 2, only=[1])
    root.ends(1, "rank 1 did not resume this transfer within 9 s")


def test_a_restarted_script_is_refused_and_stays_out_of_the_group(ranks, tmp, model, small):
    script = """
    with weightcast.Group(delete=True, peer_timeout=600) as group:
        try:
            group.broadcast("model", f"n{rank}/model")
        except weightcast.Error as error:
            assert error.code == "mismatch" and "same call" in str(error)
        group.broadcast("small", f"n{rank}/data", limit_rate="16K")
    """
    root, victim, _ = ranks(script)
    wait_until(lambda: (tmp / "n1/model").exists() and staged_bytes(tmp / "n1"))
    wait_until(lambda: list((tmp / "n1").glob(".*/weights")))
    victim.signal(signal.SIGKILL)
    ranks(script, only=[1])[0].ends(1, "same call")
    assert contents(tmp / "n1/model") == contents(model)
    assert "rank 1 was refused" in root.err


def test_require_all(ranks, tmp):
    write_tree(tmp / "n0", {"shard": b"x"})
    script = """
    with pytest.raises(weightcast.Error, match=r"rank 1.*does not exist"):
        weightcast.all_gather(f"n{rank}", require_all=True, call_id=7)
    assert weightcast.all_gather(f"n{rank}").destination == os.path.abspath("n0")
    """
    all_end(ranks(script, size=2))


@pytest.mark.parametrize("busy", ["waits", "calls back", "returns"])
def test_the_interpreter_can_exit_while_a_daemon_thread_transfers(ranks, model, busy):
    script = f"""
    began = threading.Event()
    def on_progress(progress):
        began.set()
        while {busy == "calls back"}:
            time.sleep(0.001)
    def transfer():
        with weightcast.Group(alone=True) as group:
            while {busy == "returns"}:
                group.pull("model", "copy")
                began.set()
            group.pull("model", "copy", limit_rate="64K", on_progress=on_progress)
    class SlowExit:
        def __del__(self, sleep=time.sleep):
            sleep(0.6)  # the thread has time to ask for the GIL
    sys.modules["slow_exit"] = SlowExit()
    threading.Thread(target=transfer, daemon=True).start()
    began.wait()
    """
    assert all_end(ranks(script, size=1)).err == ""
