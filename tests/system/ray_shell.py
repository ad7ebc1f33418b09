"""A Ray driver that executes each line of its input, and answers whether that raised."""

import json
import sys
import traceback

import ray

import weightcast
from weightcast.ray import FileTransferGroup, all_gather_files, broadcast_files


def failure(call):
    """What a call on the group raises."""
    try:
        ray.get(call)
    except weightcast.Error as error:
        return error
    raise AssertionError("nothing was raised")


def hosts(report):
    return [node.host for node in report.nodes]


ray.init(address="auto")
for line in sys.stdin:
    try:
        exec(json.loads(line))
        print("\nanswer", json.dumps(None), flush=True)
    except Exception:
        print("\nanswer", json.dumps(traceback.format_exc()), flush=True)

__all__ = ["FileTransferGroup", "all_gather_files", "broadcast_files"]
