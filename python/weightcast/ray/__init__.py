"""Transfers on a Ray cluster.

The driver calls, Ray starts a worker on each node, and the bytes travel on our own connections.

group = broadcast_files("/data/model/")
ray.get(group.broadcast.remote("/data/dataset/"))
ray.get(group.teardown.remote())
"""

from weightcast.ray._actor import ACTOR_CLASS as FileTransferGroup
from weightcast.ray._functions import all_gather_files, broadcast_files

__all__ = ["FileTransferGroup", "all_gather_files", "broadcast_files"]
