"""Live weights between processes that share a node, die, freeze or lack memory."""

import mmap
import signal
import threading

import numpy as np
import pytest
from harness import PATIENCE, wait_until
from live import SIZE, is_same, model_at, shared_memories

import weightcast


def received(publisher):
    return {each.pid: each.wire_bytes_received for each in publisher.status().subscribers}


def start_in_turn(fleet, publisher, nodes):
    """The first on each node runs its stream, and the nodes relay in this order."""
    workers = []
    for node in nodes:
        workers.append(fleet.worker(node))
        wait_until(lambda: len(publisher.status().subscribers) == len(workers))
    return workers


def all_take(workers):
    for worker in workers:
        worker.tell("next")
    return {worker.answer() for worker in workers}


def test_eight_workers_of_a_node_share_one_stream_and_each_version(fleet):
    publisher = fleet.publisher(compress="never")
    workers = [fleet.worker() for _ in range(8)]
    publisher.wait(8, PATIENCE)

    def memories():
        return len(set().union(*(shared_memories(worker.pid) for worker in workers)))

    publisher.publish(model_at(1))
    assert all_take(workers) == {1}
    assert memories() == 1
    publisher.publish(model_at(2))
    assert all_take(workers[:3]) == {2}
    assert {worker.ask("check") for worker in workers[3:]} == {1}
    assert memories() == 2
    assert all_take(workers[3:]) == {2}
    wait_until(lambda: memories() == 1)
    assert publisher.status().wire_bytes_sent < 2 * SIZE


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_node_outlives_the_worker_that_runs_its_stream(fleet, fault):
    publisher = fleet.publisher()
    first, *others = start_in_turn(fleet, publisher, [1, 1, 1])
    publisher.publish(model_at(1))
    assert all_take([first, *others]) == {1}
    first.member.signal(fault)
    before = publisher.status().wire_bytes_sent
    for step in (2, 3):
        publisher.publish(model_at(step))
        assert all_take(others) == {step}
    assert publisher.status().wire_bytes_sent - before < 0.1 * SIZE
    if fault == signal.SIGSTOP:
        first.member.signal(signal.SIGCONT)
        assert first.ask("check") == 1
        while (version := first.ask("next")) != 3:
            assert version == 2
        assert {worker.ask("check") for worker in others} == {3}


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_relay_that_dies_or_freezes_holds_nobody_up(fleet, fault):
    publisher = fleet.publisher(peer_timeout=600, limit_rate="4M", compress="never")
    workers = start_in_turn(fleet, publisher, [1, 2, 3])
    publisher.publish(model_at(1))
    wait_until(lambda: received(publisher)[workers[2].pid] > 0)
    workers[0].member.signal(fault)
    for step in (1, 2, 3):
        assert all_take(workers[1:]) == {step}
        publisher.publish(model_at(step + 1))
    if fault == signal.SIGSTOP:
        workers[0].member.signal(signal.SIGCONT)
        publisher.wait(3, PATIENCE)
        assert workers[0].ask("next") == 4


def test_one_that_has_missed_versions_catches_up_by_a_delta(fleet):
    publisher = fleet.publisher()
    steady, paused = start_in_turn(fleet, publisher, [1, 2])
    publisher.publish(model_at(1))
    publisher.wait(2, PATIENCE)
    assert steady.ask("next") == 1
    before = received(publisher)[paused.pid]
    paused.member.signal(signal.SIGSTOP)
    for step in range(2, 10):
        publisher.publish(model_at(step))
        assert steady.ask("next") == step
    paused.member.signal(signal.SIGCONT)
    publisher.wait(2, PATIENCE)
    assert paused.ask("next") == 9
    assert received(publisher)[paused.pid] - before < 0.05 * SIZE


def test_a_first_copy_completes_though_the_trainer_is_far_faster(fleet):
    publisher, subscriber = fleet.publisher(), fleet.subscriber(limit_rate="4M")
    step = 0
    while not any(each.version for each in publisher.status().subscribers):
        publisher.publish(model_at(step := step + 1))
    update = subscriber.next(PATIENCE)
    assert is_same(update.tensors, model_at(update.version))


def test_subscribers_follow_a_trainer_that_is_killed_and_goes_back(fleet, caplog):
    script = f"p = weightcast.Publisher({fleet.port}); p.publish(model_at(9), 9); time.sleep(600)"
    trainer, subscriber = fleet.run(script), fleet.subscriber()
    update = subscriber.next(PATIENCE)
    trainer.close()
    wait_until(lambda: subscriber.publisher_state == "lost")
    assert is_same(update.tensors, model_at(9))

    publisher, earlier = (
        fleet.publisher(compress="never"),
        model_at(9) | {"layer.1": model_at(4)["layer.1"]},
    )
    publisher.publish(earlier, 4)
    update = subscriber.next(PATIENCE)
    assert (update.version, update.restarted, update.changed) == (4, True, ["layer.1"])
    assert is_same(update.tensors, earlier)
    assert publisher.status().wire_bytes_sent == SIZE // 2
    assert "was lost" in caplog.text
    assert "another publisher has started" in caplog.text
    publisher.publish(model_at(5))
    assert not subscriber.next(PATIENCE).restarted


def test_a_killed_worker_leaves_no_shared_memory(fleet):
    publisher = fleet.publisher()
    killed, other = start_in_turn(fleet, publisher, [1, 1])
    publisher.publish(model_at(1))
    assert all_take([killed, other]) == {1}
    (old,) = shared_memories(killed.pid)
    killed.member.close()
    publisher.publish(model_at(2))
    assert other.ask("next") == 2
    wait_until(lambda: old not in shared_memories(other.pid))
    assert len(shared_memories(other.pid)) == 1


def test_too_little_memory_is_an_error_with_the_amounts(fleet):
    publisher = fleet.publisher()
    publisher.publish(model_at(1))
    script = f"""
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, [MIB, MIB])
weightcast.Subscriber({fleet.address(1)!r}, "numpy").next()
"""
    fleet.run(script).ends(1, "need 4.00 MiB more of memory, and ulimit -f allows 1.00 MiB")
    assert is_same(fleet.subscriber().next(PATIENCE).tensors, model_at(1))

    huge = np.frombuffer(mmap.mmap(-1, 1 << 42, mmap.MAP_PRIVATE, mmap.PROT_READ), np.uint8)
    with pytest.raises(
        weightcast.Error, match=r"need 4.00 TiB more of memory, and only \S+ .iB is"
    ):
        publisher.publish({"huge": huge})


def test_closing_waits_for_a_subscriber_that_pauses(fleet):
    publisher = fleet.publisher()
    (worker,) = start_in_turn(fleet, publisher, [1])
    worker.member.signal(signal.SIGSTOP)
    publisher.publish(model_at(1))
    wait_until(lambda: publisher.status().subscribers[0].silent)
    threading.Timer(0.1, worker.member.signal, [signal.SIGCONT]).start()
    publisher.close(PATIENCE)
    assert worker.ask("next") == 1


def test_ctrl_c_ends_a_wait(fleet):
    script = (
        f"s = weightcast.Subscriber({fleet.address(1)!r}, 'numpy'); print(flush=True); s.next()"
    )
    waiting = fleet.run(script)
    wait_until(lambda: waiting.out)
    waiting.signal(signal.SIGINT)
    waiting.ends(-signal.SIGINT, "KeyboardInterrupt")
