"""`bench --bottleneck` on hosts whose links and disks differ by far more than any noise."""

import pytest
from cluster import on
from harness import all_end, faults


@pytest.mark.parametrize(
    ("fault", "part", "rank"),
    [({}, "network", 2), ({"write_ms": 2000}, "destination disk", 1)],
)
def test_the_limit_is_named_with_its_node(wc, make_lab, fault, part, rank):
    lab = make_lab(4, mbit=200)
    lab.set_rate(2, 20, "down")
    arguments = ["bench", "--bottleneck", "/mnt", "-e", "2M", "--json"]
    members = [
        wc.start(
            *[*arguments, "--world-size", 4, "--coordinator", "n0", "--rank", host],
            wrap=on(lab, host),
            env=faults(**fault) if host == 1 else {},
        )
        for host in range(4)
    ]
    found = all_end(members).report["bottleneck"]
    assert (found["part"], found["rank"]) == (part.replace(" ", "_"), rank)
    assert found["sentence"].startswith(f"The {part} of n{rank} (rank {rank}) limits the job")
    assert not any(lab.root.glob("n*/.weightcast*"))
