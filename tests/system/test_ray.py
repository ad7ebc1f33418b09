"""weightcast.ray on a real Ray cluster. The tests share it, and the last ones change it."""

import contextlib
import json
import os
import re
import signal
import subprocess
import textwrap
from pathlib import Path

import pytest
from clusters import RayCluster
from harness import MIB, contents, noise, staged_bytes, stepped, wait_until, weights, write_tree
from lab import Lab

FILES = {"config.json": b"{}", "weights/a.bin": noise(2 * MIB)}


@pytest.fixture(scope="module")
def cluster():
    with Lab(4) as lab:
        cluster = RayCluster(lab)
        cluster.add([1, 2])
        write_tree(lab.disk(0) / "model", FILES)
        yield cluster


@pytest.fixture
def lab(cluster):
    return cluster.lab


class Driver:
    def __init__(self, member):
        self.member = member
        self._asked = 0

    def start(self, code):
        self._asked += 1
        self.member.process.stdin.write(json.dumps(textwrap.dedent(code)).encode() + b"\n")
        self.member.process.stdin.flush()

    def finish(self):
        def answers():
            assert self.member.process.poll() is None, self.member.err
            return re.findall(r"^answer (.*)\n", self.member.out, re.MULTILINE)[self._asked - 1 :]

        if complaint := json.loads(wait_until(answers)[0]):
            pytest.fail(complaint + self.member.err)

    def run(self, code):
        self.start(code)
        self.finish()


@pytest.fixture
def driver(wc, cluster):
    wc.program = Path(__file__).with_name("ray_shell.py")
    env = cluster.environment | {"WEIGHTCAST_TOKEN": None}
    member = wc.start(wrap=lambda words: cluster.driver(*words), env=env, stdin=subprocess.PIPE)
    yield Driver(member)
    member.signal(signal.SIGKILL)
    wait_until(lambda: not workers(cluster.lab, range(4), b"FileTransferGroup|_Worker"))


def workers(lab, hosts, name=b"_Worker"):
    found = []
    for pid in (pid for host in hosts for pid in lab.pids(host)):
        with contextlib.suppress(OSError):
            if re.match(b"ray::(%s)" % name, Path(f"/proc/{pid}/cmdline").read_bytes()):
                found.append(pid)
    return found


def kill_everything_on(lab, host):
    for pid in lab.pids(host):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def holders(lab, name, files=FILES):
    return [host for host in range(lab.size) if contents(lab.disk(host) / name) == files]


def start_slowly(driver, lab, name, flags=""):
    driver.run(
        f"call = group.broadcast.remote('/mnt/model', '/mnt/{name}', limit_rate='512K', {flags})"
    )
    wait_until(lambda: any(staged_bytes(area) for area in lab.disk(2).glob(".weightcast-*")))


def test_the_example(cluster, lab):
    write_tree(lab.disk(0) / "data", {"rows": b"123"})
    command = cluster.driver(
        Path(__file__).parents[2] / "examples/with_ray.py", "/mnt/model", "/mnt/data"
    )
    assert "3 bytes are on 3 nodes" in subprocess.check_output(
        command, env=cluster.environment, text=True
    )
    assert holders(lab, "model") == holders(lab, "data", {"rows": b"123"}) == [0, 1, 2]
    assert not any(lab.root.glob("n*/home/.config/weightcast"))


def test_a_training_step_travels_as_a_delta(driver, lab):
    write_tree(lab.disk(0) / "steps/1", {"weights": weights(MIB)})
    write_tree(lab.disk(0) / "steps/2", {"weights": stepped(weights(MIB))})
    driver.run("""
    latest = dict(reuse="/mnt/steps/latest", link="/mnt/steps/latest", keep=1)
    group = weightcast.ray.broadcast_files("/mnt/steps/1", **latest)
    report = ray.get(group.broadcast.remote("/mnt/steps/2", **latest))
    assert 0 < max(node.wire_bytes_received for node in report.nodes) < report.bytes / 100
    """)
    assert holders(lab, "steps/2", {"weights": stepped(weights(MIB))}) == [0, 1, 2]
    assert not any((lab.disk(host) / "steps/1").exists() for host in range(3))


def test_every_call_with_the_arguments_that_scripts_use(driver, lab):
    shards = {f"shard-{host}": noise(100, host) for host in (0, 2)}
    for host in (0, 2):
        write_tree(lab.disk(host) / "shards", {f"shard-{host}": shards[f"shard-{host}"]})
    driver.run("""
    free = ray.available_resources()["CPU"]
    group = all_gather_files("/mnt/shards", None, 1 << 30, 10, 29555, {"memory": 1 << 20}, None)
    other = broadcast_files("/mnt/model/", "/mnt/second", chunk_size=1 << 30, num_buffers=10)
    assert ray.available_resources()["CPU"] == free == 3
    both = [group.pull.remote("/mnt/model", "/mnt/p0"), other.pull.remote("/mnt/model", "/mnt/p1")]
    assert [hosts(report) for report in ray.get(both)] == [["n0", "n1", "n2"]] * 2
    ray.get(group.gather.remote("/mnt/shards", "/mnt/gathered"))
    ray.get([each.teardown.remote() for each in (group, other, group)])
    """)
    wait_until(lambda: not workers(lab, range(3)))
    assert (
        holders(lab, "shards", shards) == holders(lab, "second") == holders(lab, "p1") == [0, 1, 2]
    )
    assert holders(lab, "gathered", shards) == [0]


def test_bad_input_is_named_and_the_group_goes_on(driver, lab):
    write_tree(lab.disk(1) / "clash", {"a": b"1"})
    write_tree(lab.disk(2) / "clash", {"a": b"2"})
    driver.run("""
    group = FileTransferGroup.remote()
    assert "before setup" in str(failure(group.broadcast.remote("/mnt/model")))
    error = failure(group.setup.remote(src_node_ip="10.1.2.3"))
    assert isinstance(error, ValueError) and "n2 (10.77.0.3)" in str(error)
    assert "no node to receive" in str(failure(group.setup.remote(nodes=["n0"])))
    assert "3 of 9 nodes" in str(failure(group.setup.remote(min_nodes=9, join_timeout=1)))
    assert "n0" in str(failure(group.setup.remote(None, {"resources": {"unicorn": 1}})))

    ray.get(group.setup.remote(None, None, "10.77.0.2", nodes=["n1", "10.77.0.3"]))
    error = failure(group.broadcast.remote("/mnt/absent"))
    assert (error.code, error.host, error.path) == ("source", "n1", "/mnt/absent")
    assert failure(group.all_gather.remote("/mnt/clash")).code == "conflict"
    report = ray.get(group.all_gather.remote("/mnt/clash", on_conflict="first"))
    assert [node.changes for node in report.nodes] == [(), (weightcast.Change("kept", "a"),)]
    """)


@pytest.mark.parametrize("stop", ["ray.get(group.cancel.remote())", "ray.cancel(call)"])
def test_a_transfer_can_be_stopped_and_the_group_goes_on(driver, lab, stop):
    folder = f"stopped-{len(stop)}"
    driver.run(f"""
        group = FileTransferGroup.remote()
        group.setup.remote()
        call = group.broadcast.remote("/mnt/model", "/mnt/{folder}/dst", limit_rate="8K")
    """)
    wait_until(lambda: staged_bytes(lab.disk(1) / folder))
    driver.run(f"""
        {stop}
        try:
            ray.get(call)
        except (weightcast.Error, ray.exceptions.TaskCancelledError) as error:
            assert "interrupted" in str(error) or "cancelled" in str(error)
        else:
            raise AssertionError("it ran to its end")
        ray.get(group.broadcast.remote("/mnt/model", "/mnt/{folder}/dst"))
    """)
    assert contents(lab.disk(1) / folder / "dst") == FILES


def test_a_worker_that_died_between_calls_is_replaced_and_all_end_with_the_handle(driver, lab):
    driver.run("group = broadcast_files('/mnt/model')")
    (victim,) = workers(lab, [1])
    os.kill(victim, signal.SIGKILL)
    wait_until(lambda: not Path(f"/proc/{victim}").exists())
    driver.run("ray.get(group.broadcast.remote('/mnt/model', '/mnt/replaced')); del group")
    assert holders(lab, "replaced") == [0, 1, 2]
    wait_until(lambda: not workers(lab, range(3)))


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_worker_is_named_while_the_rest_finish(driver, lab, how):
    driver.run("group = FileTransferGroup.remote(); ray.get(group.setup.remote(peer_timeout=4))")
    start_slowly(driver, lab, how.name)
    os.kill(workers(lab, [1])[0], how)
    driver.run("""
    error = failure(call)
    assert isinstance(error, weightcast.PartialFailure) and error.host == "n1", error
    assert [node.state for node in error.report.nodes] == ["complete", "failed", "complete"]
    """)
    assert holders(lab, how.name) == [0, 2]
    assert "weightcast broadcast" in driver.member.err, "the progress bar"
    driver.run(f"ray.get(group.broadcast.remote('/mnt/model', '/mnt/{how.name}'))")
    assert holders(lab, how.name) == [0, 1, 2]
    wait_until(lambda: len(workers(lab, range(3))) == 3)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_the_loss_of_the_sources_worker_fails_one_call(driver, lab, how):
    name = f"source-{how.name}"
    driver.run("group = FileTransferGroup.remote(); ray.get(group.setup.remote(peer_timeout=4))")
    start_slowly(driver, lab, name)
    os.kill(workers(lab, [0])[0], how)
    driver.run(f"""
    error = failure(call)
    assert (error.code, error.host) == ("member_lost", "n0"), error
    ray.get(group.broadcast.remote("/mnt/model", "/mnt/{name}"))
    """)
    assert holders(lab, name) == [0, 1, 2]


def test_a_lost_node_is_named_and_a_new_one_taken_in(driver, cluster, lab):
    driver.run("group = FileTransferGroup.remote(); ray.get(group.setup.remote(peer_timeout=4))")
    start_slowly(driver, lab, "last")
    lab.unplug(1)
    driver.run("assert [node.host for node in failure(call).report.failed] == ['n1']")
    kill_everything_on(lab, 1)
    cluster.add([3])
    driver.run("""
    assert hosts(ray.get(group.broadcast.remote("/mnt/model", "/mnt/last"))) == ["n0", "n2", "n3"]
    """)
    assert holders(lab, "last") == [0, 2, 3]

    kill_everything_on(lab, 3)
    driver.run("assert failure(group.gather.remote('/mnt/last', '/mnt/all')).host == 'n3'")
    assert holders(lab, "all") == []
    driver.run("ray.get(group.gather.remote('/mnt/last', '/mnt/all'))")
    assert holders(lab, "all") == [0]


def test_beside_a_node_with_a_gpu_the_driver_keeps_no_copy(driver, cluster, lab):
    lab.replug(1)
    cluster.add([1], ["--num-gpus=1"])
    driver.run("""
    group = broadcast_files("/mnt/model", "/mnt/for-gpus")
    assert ray.available_resources()["GPU"] == 1
    group = broadcast_files("/mnt/model", "/mnt/for-gpus", worker_options={"num_gpus": 1})
    """)
    assert holders(lab, "for-gpus") == [1]


def test_workers_reserve_a_gpu_only_while_they_use_nccl(driver, cluster, lab, double):
    cluster.add([3], ["--num-gpus=1"])
    nodes = [write_tree(lab.disk(host) / "mine", {f"{host}": noise(MIB, host)}) for host in (1, 3)]
    driver.run(f"""
    import time
    def await_free_gpus(count):
        while ray.available_resources().get("GPU", 0) != count:
            time.sleep(0.01)
    group = FileTransferGroup.remote()
    options = {{"runtime_env": {{"env_vars": {double.environment!r}}}}}
    ray.get(group.setup.remote(worker_options=options, transport="nccl"))
    await_free_gpus(0)
    report = ray.get(group.all_gather.remote("/mnt/mine"))
    assert [node.transport for node in report.nodes[1:]] == ["nccl", "nccl"], report
    ray.get(group.all_gather.remote("/mnt/mine", transport="auto"))
    await_free_gpus(2)
    """)
    assert contents(nodes[0]) == contents(nodes[1]) == {"1": noise(MIB, 1), "3": noise(MIB, 3)}
