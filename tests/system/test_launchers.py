"""Real torchrun, Slurm, Open MPI and MPICH, on three hosts with disks of their own."""

import os
import re
from pathlib import Path

import pytest
from cluster import needs, on, write_model
from clusters import PACKAGE, pytorch_program, start_slurm
from harness import BUILD, MIB, all_end, contents, staged_bytes, wait_until, write_tree

EXAMPLES = Path(__file__).parents[2] / "examples"

BESIDE_TORCH = """
import pathlib, weightcast, torch, torch.distributed as dist

def take_turns(scope):
    with weightcast.first_rank_per_node(scope) as first:
        with open(f"/mnt/turns-{scope}", "a") as turns:
            print(first, file=turns)

dist.init_process_group("gloo")
take_turns("job")
with weightcast.Group.from_env() as group:
    assert (group.rank, group.size) == (dist.get_rank(), 6)
    group.broadcast("/mnt/model")
take_turns("node")
total = torch.ones(1)
dist.all_reduce(total)
assert total == 6
dist.destroy_process_group()

with weightcast.first_rank_per_node(token="after torch has ended"):
    assert not dist.is_initialized()
"""

RESTARTED = """
import os, pathlib, time, weightcast, torch.distributed as dist

again = pathlib.Path("/mnt/again").exists()
rank = int(os.environ["RANK"])
store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
dist.init_process_group("gloo", f"file:///mnt/ranks-{again}", rank=rank, world_size=2)
dist.distributed_c10d._get_default_store = lambda: store  # the agent's, as with env://
if rank == 1 and not again:
    store.wait(["weightcast/python-0/invitation"])
    pathlib.Path("/mnt/again").touch()
    os._exit(1)
time.sleep(1 - rank)
weightcast.broadcast("/mnt/model", "/mnt/copy", join_timeout=30)
"""


@pytest.fixture
def lab(wc, make_lab):
    """Its hosts share a home, so they need no token of the user's."""
    wc.environment |= {
        "WEIGHTCAST_TOKEN": None,
        "PYTHONPATH": str(PACKAGE),
        "PATH": f"{BUILD}:{os.environ['PATH']}",
    }
    wc.program = "env"
    return make_lab(3)


def everywhere(lab, name):
    found = [contents(lab.disk(host) / name) for host in range(lab.size)]
    assert all(files == found[0] for files in found)
    return found[0]


def check_two_jobs_at_once(lab, launch):
    """`launch(job, words)` starts weightcast with these arguments, and returns its processes."""
    model = contents(write_model(lab, 64 * MIB))
    write_tree(lab.disk(0) / "other", {"other": b"x"})
    slow = launch(0, ["broadcast", "/mnt/model", "--limit-rate", "64K"])
    wait_until(lambda: staged_bytes(lab.disk(2)))
    all_end(launch(1, ["broadcast", "/mnt/other"]))
    assert everywhere(lab, "other") == {"other": b"x"}
    assert all(process.process.poll() is None for process in slow)
    all_end(launch(1, ["broadcast", "/mnt/model", "/mnt/copy"]))
    assert everywhere(lab, "copy") == model


def check_once(lab, launch):
    script = "echo ran >>/mnt/once; exit 7"
    all_end(launch(1, ["sh", "-c", f"weightcast once -- sh -c '{script}'; echo $? >>/mnt/once"]))
    assert [(lab.disk(host) / "once").read_text() for host in range(3)] == ["ran\n7\n7\n"] * 3


@pytest.fixture(scope="module")
def torchrun():
    return pytorch_program("torchrun")


@pytest.fixture
def start_torchrun(wc, lab, torchrun):
    def start(job, words, **options):
        place = [
            "--nnodes=3",
            "--nproc-per-node=2",
            "--master-addr=n0",
            f"--master-port={29500 + job}",
        ]
        return [
            wc.start(torchrun, *place, f"--node-rank={host}", *words, wrap=on(lab, host), **options)
            for host in range(3)
        ]

    return start


@needs("torchrun")
def test_the_torchrun_example(lab, start_torchrun):
    model = contents(write_model(lab))
    agents = start_torchrun(0, [EXAMPLES / "with_torchrun.py", "/mnt/model", "/mnt/copy"])
    all_end(agents)
    assert everywhere(lab, "copy") == model
    assert "rank 5 sees 2 files" in agents[2].out


@needs("torchrun")
def test_an_initialised_torch_passes_on_a_token_of_its_own(lab, start_torchrun):
    model = contents(write_model(lab))
    (lab.root / "job.py").write_text(BESIDE_TORCH)
    all_end(start_torchrun(0, [lab.root / "job.py"], env={"HOME": "/mnt/home"}))
    assert everywhere(lab, "model") == model
    for scope in ("job", "node"):
        assert [(lab.disk(host) / f"turns-{scope}").read_text() for host in range(3)] == [
            "True\nFalse\n"
        ] * 3


@needs("torchrun")
def test_restarted_workers_ignore_the_invitation_of_dead_ones(wc, lab, torchrun):
    model = contents(write_model(lab))
    (lab.root / "job.py").write_text(RESTARTED)
    flags = ["--nproc-per-node=2", "--max-restarts=1", "--master-port=29500"]
    wc.run(torchrun, *flags, lab.root / "job.py", wrap=on(lab, 0))
    assert contents(lab.disk(0) / "copy") == model


@needs("torchrun")
def test_two_torchrun_jobs_do_not_meet(lab, start_torchrun):
    check_two_jobs_at_once(
        lab, lambda job, words: start_torchrun(job, ["--no-python", "weightcast", *words])
    )


def test_slurm(wc, lab):
    wc.environment |= start_slurm(lab)

    def srun(job, words):
        return [wc.start("srun", "--nodes=3", "--ntasks-per-node=2", *words, wrap=on(lab, 0))]

    check_once(lab, srun)

    source = write_tree(lab.root / "shared", {"weights": b"w"})
    script = [EXAMPLES / "with_slurm.sbatch", source, "/mnt/staged", "cat", "/mnt/staged/weights"]
    wc.run("sbatch", "--wait", "--nodes=3", f"--output={lab.root}/out", *script, wrap=on(lab, 0))
    output = (lab.root / "out").read_text()
    assert "3 members complete" in output
    assert (output.count("\t/mnt/staged\n"), output.count("wwwwww")) == (3, 1)

    (lab.root / "order").write_text("n2\nn0\nn1\nn0\n")
    script = [EXAMPLES / "bench.sbatch", "/mnt", "-e", "1M", "-n", 1, "--transport", "rdma"]
    wc.run(
        *[
            "sbatch",
            "--wait",
            "--nodes=3",
            "--ntasks-per-node=2",
            f"--output={lab.root}/table",
            *script,
        ],
        wrap=on(lab, 0),
        env={"FI_PROVIDER": "tcp", "SLURM_HOSTFILE": str(lab.root / "order")},
    )
    table = (lab.root / "table").read_text()
    assert re.findall(r"Rank .* on +(n\d)", table) == ["n2", "n0", "n1", "n0"], table
    assert "0 OK" in table

    check_two_jobs_at_once(lab, lambda job, words: srun(job, ["weightcast", *words]))


def test_open_mpi(wc, lab):
    def mpirun(job, words):
        settings = {
            "plm_rsh_agent": lab.remote_shell(),
            "plm_rsh_no_tree_spawn": 1,
            "orte_tmpdir_base": "/mnt",
        }
        flags = [word for setting in settings.items() for word in ("--mca", *setting)]
        flags += ["--allow-run-as-root", "--bind-to", "none", "--host", "n0:2,n1:2,n2:2"]
        return [wc.start("mpirun.openmpi", *flags, *words, wrap=on(lab, 0))]

    check_once(lab, mpirun)
    # Open MPI does not say where rank 0 is.
    check_two_jobs_at_once(
        lab, lambda job, words: mpirun(job, ["weightcast", *words, "--coordinator", "n0"])
    )


def test_mpich(wc, lab):
    # Hydra puts ssh's own -x before the host.
    (lab.root / "ssh").write_text(f'#!/bin/sh\n[ "$1" != -x ] || shift\n{lab.remote_shell()} "$@"')
    (lab.root / "ssh").chmod(0o755)

    def mpiexec(job, words):
        flags = ["-launcher", "ssh", "-launcher-exec", lab.root / "ssh"]
        flags += ["-hosts", "n0:2,n1:2,n2:2", "-n", 6]
        return [wc.start("mpiexec.mpich", *flags, *words, wrap=on(lab, 0))]

    check_once(lab, mpiexec)
    check_two_jobs_at_once(
        lab, lambda job, words: mpiexec(job, ["weightcast", *words, "--coordinator", "n0"])
    )
