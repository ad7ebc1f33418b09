"""Puts files on every node of a cluster in the time that one copy takes.

Every rank of a job makes the same calls, in the same order:

    weightcast.broadcast("/data/model")
    weightcast.pull("hf://org/model", "/nvme/model")

Under Ray the driver calls instead; see weightcast.ray. For the weights of a model that is being
trained, see Publisher and Subscriber.
"""

from weightcast import _native
from weightcast._first_rank import FirstRankPerNode, first_rank_per_node
from weightcast._group import Group, all_gather, broadcast, broadcast_tensors, gather, pull
from weightcast._live import Publisher, PublisherStatus, Subscriber, SubscriberStatus, Update
from weightcast._native import Cancellation
from weightcast._results import (
    Carried,
    Change,
    Error,
    NodeReport,
    PartialFailure,
    Progress,
    PublisherClosed,
    Report,
    UsageError,
    Waited,
)

__version__ = _native.VERSION

__all__ = [
    "Cancellation",
    "Carried",
    "Change",
    "Error",
    "FirstRankPerNode",
    "Group",
    "NodeReport",
    "PartialFailure",
    "Progress",
    "Publisher",
    "PublisherClosed",
    "PublisherStatus",
    "Report",
    "Subscriber",
    "SubscriberStatus",
    "Update",
    "UsageError",
    "Waited",
    "all_gather",
    "broadcast",
    "broadcast_tensors",
    "first_rank_per_node",
    "gather",
    "pull",
]

# So that tracebacks and pickles use the names that will last.
for _name in __all__:
    globals()[_name].__module__ = __name__
