"""RDMA and NCCL on a group that lives on."""

import json
import subprocess
import sys

from harness import BUILD, PATIENCE, RDMA_ENVIRONMENT, contents

SCRIPT = """
import json, sys, weightcast
source, folder, *transports = sys.argv[1:]
with weightcast.Group(local=3) as group:
    for number, transport in enumerate(transports):
        report = group.broadcast(source, f"{folder}/{number}", transport=transport)
        print(json.dumps([node.transport for node in report.nodes]))
"""


def test_transports_alternate_and_one_communicator_serves_them_all(wc, tmp, model, double):
    transports = ["nccl", "rdma", "nccl", "tcp"]
    lines = subprocess.check_output(
        [sys.executable, "-c", SCRIPT, model, tmp, *transports],
        env=wc.environment | RDMA_ENVIRONMENT | {"PYTHONPATH": str(BUILD / "python")},
        timeout=PATIENCE,
    )
    assert [json.loads(line) for line in lines.splitlines()] == [[name] * 3 for name in transports]
    assert contents(tmp / "2/2") == contents(model)
    logs = [log.read_text() for log in double.folder.glob("*.log")]
    assert [(log.count("join"), log.count("abort")) for log in logs] == [(1, 1)] * 3
