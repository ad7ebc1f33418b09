"""A worker on each node, joined in one group. After any change, a new group replaces it."""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from weightcast._options import AnyPath, Sources, group_options
from weightcast._results import Error, NodeReport, Report
from weightcast.ray._nodes import Node, Placement
from weightcast.ray._worker import _Worker

_TIME_TO_ANSWER = 5
_TIME_TO_END = 5
_RESERVATIONS = {
    "num_cpus",
    "num_gpus",
    "memory",
    "resources",
    "accelerator_type",
    "label_selector",
}
_WORKER = ray.remote(_Worker)


@dataclasses.dataclass(frozen=True)
class Terms:
    """All that a group is made from."""

    placements: Sequence[Placement]
    keywords: Mapping[str, Any]
    master_port: int | None
    worker_options: Mapping[str, Any]
    for_nccl: bool


def _outcome(call: Any, node: Node, timeout: float | None = None) -> Any:
    """Of a worker's call. Raises what the worker raised, or an Error that names its node."""
    try:
        return ray.get(call, timeout=timeout)
    except RayTaskError as error:
        if isinstance(error.cause, RayError):
            raise _loss_of(node, error.cause) from None
        raise error.cause from None
    except RayError as error:
        raise _loss_of(node, error) from None


def _loss_of(node: Node, error: Exception) -> Error:
    # Ray's account ends in the reason.
    reason = str(error).strip().rpartition("\n")[2].strip()
    if isinstance(error, GetTimeoutError):
        reason = "it does not answer"
    cause = f"the worker on {node.ip} was lost: {reason}"
    return Error("member_lost", cause, "see Ray's logs for that node, then call again", node.host)


class WorkerGroup:
    def __init__(self, terms: Terms) -> None:
        """Does without workers that do not start, if the source and a receiver remain."""
        self._terms = terms
        self._options = group_options(terms.keywords)
        self._workers = {
            placement.node: self._start(placement) for placement in terms.placements
        }  # by rank
        self.absent: dict[Node, Error] = {}
        self._whole = True
        self._calls = 0
        try:
            self._await_workers()
            self._form()
        except BaseException:
            self.dismiss()
            raise

    @property
    def nodes(self) -> list[Node]:
        """By rank."""
        return list(self._workers)

    def fits(self, terms: Terms) -> bool:
        """Whether it is what a new group would be."""
        if terms != self._terms or self.absent or not self._whole:
            return False
        source, leader = next(iter(self._workers.items()))
        try:
            return bool(_outcome(leader.is_intact.remote(), source, _TIME_TO_ANSWER))
        except Error:
            return False

    def run(
        self,
        operation: str,
        sources: Sources,
        destination: AnyPath | None,
        keywords: Mapping[str, Any],
        is_cancelled: Callable[[], bool],
    ) -> Report:
        self._whole = False
        self._calls += 1
        calls = [
            worker.run.remote(self._calls, operation, sources, destination, keywords)
            for worker in self._workers.values()
        ]
        report = self._await_report(calls[0], is_cancelled)
        self._whole = not report.failed
        absent = tuple(
            NodeReport(rank=rank, host=node.host, state="failed", error=error)
            for rank, (node, error) in enumerate(self.absent.items(), len(report.nodes))
        )
        return dataclasses.replace(report, ok=report.ok and not absent, nodes=report.nodes + absent)

    def forget(self, gone: set[Node]) -> None:
        """These have left the cluster since the group was started."""
        placements = [
            placement
            for placement in self._terms.placements
            if placement.node not in gone & self.absent.keys()
        ]
        self._terms = dataclasses.replace(self._terms, placements=placements)
        self.absent = {node: error for node, error in self.absent.items() if node not in gone}

    def dismiss(self) -> None:
        workers = list(self._workers.values())
        self._workers = {}
        for worker in workers:
            ray.kill(worker)
        # Ray kills in the background. A call fails once it has.
        deadline = time.monotonic() + _TIME_TO_END
        for worker in workers:
            with contextlib.suppress(RayError):
                while (left := deadline - time.monotonic()) > 0:
                    ray.get(worker.ping.remote(), timeout=left)

    def _start(self, placement: Placement) -> Any:
        pinned = NodeAffinitySchedulingStrategy(placement.node.id, soft=False)
        # A source that keeps no copy is not like the other nodes, and may have none of these.
        unwanted = set() if placement.keeps_copy else _RESERVATIONS
        wishes = {
            key: value for key, value in self._terms.worker_options.items() if key not in unwanted
        }
        options = {
            "num_cpus": 0,
            # Ray hides the GPUs from a worker that reserves none.
            "num_gpus": int(self._terms.for_nccl and placement.node.has_gpu),
            **wishes,
            "scheduling_strategy": pinned,
            "max_concurrency": 4,
        }
        return _WORKER.options(**options).remote(self._terms.keywords, placement.keeps_copy)

    def _await_workers(self) -> None:
        seconds = self._options.join_timeout
        pings = {node: worker.ping.remote() for node, worker in self._workers.items()}
        late = set(ray.wait(list(pings.values()), num_returns=len(pings), timeout=seconds)[1])
        for node, ping in pings.items():
            try:
                if ping in late:
                    cause = f"the worker on {node.ip} did not start within {seconds:g} s"
                    needs = "a free GPU, and " if self._terms.for_nccl else ""
                    remedy = f"check that the node has {needs}what worker_options asks for"
                    raise Error("timeout", cause, remedy, node.host)
                _outcome(ping, node)
            except Error as error:
                self.absent[node] = error
                ray.kill(self._workers.pop(node))
        if self._terms.placements[0].node in self.absent or len(self._workers) < 2:
            raise next(iter(self.absent.values()))

    def _form(self) -> None:
        (source, leader), *others = self._workers.items()
        size = len(self._workers)
        calls = {leader.lead.remote(size, self._terms.master_port): source}
        invitation = _outcome(leader.invitation.remote(), source, self._options.join_timeout)
        for rank, (node, worker) in enumerate(others, 1):
            calls[worker.follow.remote(rank, size, invitation)] = node
        # In the order in which they end, since all others would wait for one that has failed.
        pending, deadline = (
            list(calls),
            time.monotonic() + self._options.join_timeout + _TIME_TO_ANSWER,
        )
        while pending:
            ready, pending = ray.wait(pending, num_returns=len(pending), timeout=0.1)
            for call in ready if time.monotonic() < deadline else ready + pending:
                _outcome(call, calls[call], _TIME_TO_ANSWER)

    def _await_report(self, call: Any, is_cancelled: Callable[[], bool]) -> Report:
        """Rank 0's. Ray does not notice if its process is frozen, so it has to answer pings."""
        source, leader = next(iter(self._workers.items()))
        while not ray.wait([call], timeout=0.25)[0]:
            asked = leader.cancel.remote(self._calls) if is_cancelled() else leader.ping.remote()
            _outcome(asked, source, self._options.peer_timeout)
        report: Report = _outcome(call, source)
        return report
