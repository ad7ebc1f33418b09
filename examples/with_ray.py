"""Sends a folder from the driver to every node, then a second one over the same connections.

python with_ray.py /data/model /data/dataset
"""

import os
import sys

import ray

from weightcast.ray import broadcast_files

model, dataset = map(os.path.abspath, sys.argv[1:])
ray.init(address="auto")

group = broadcast_files(model)
report = ray.get(group.broadcast.remote(dataset))
print(f"{report.bytes} bytes are on {len(report.nodes)} nodes")
ray.get(group.teardown.remote())
