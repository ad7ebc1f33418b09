"""FileTransferGroup, the actor that a driver talks to."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import ray

from weightcast._native import Operation
from weightcast._options import (
    LOG,
    AnyPath,
    ConnectionKeywords,
    Sources,
    TransferKeywords,
    group_options,
    only,
    require_known,
    transfer_of,
)
from weightcast._results import Error, Report, checked, usage_error
from weightcast.ray._nodes import Node, Selection
from weightcast.ray._worker_group import Terms, WorkerGroup

# A node may be lost at just the moment when the group forms.
_TRIES_TO_FORM = 3


class FileTransferGroup:
    """A Ray actor that keeps a worker on each node. Make one with `FileTransferGroup.remote()`.

    Call its methods with `.remote()`. The transfers take `TransferKeywords` and
    `ConnectionKeywords`, and `num_buffers` is another name for `buffers`. They raise
    `PartialFailure` if a node failed while the rest finished, and `Error` if the whole transfer
    failed.
    """

    def __init__(self) -> None:
        self._selection: Selection | None = None
        self._keywords: Mapping[str, Any] = {}
        self._master_port: int | None = None
        self._worker_options: Mapping[str, Any] = {}
        self._defaults: Mapping[str, Any] = {}
        self._workers: WorkerGroup | None = None
        self._counted_on: set[Node] = set()  # the caller has not been told that they failed
        self._cancelled = threading.Event()

    def setup(
        self,
        master_port: int | None = None,
        worker_options: Mapping[str, Any] | None = None,
        src_node_ip: str | None = None,
        *,
        nodes: Sequence[str] | None = None,
        min_nodes: int | None = None,
        transport: str | None = None,
        **options: Any,
    ) -> None:
        """Starts a worker on each GPU node, or on each node if there is no GPU, or on `nodes`.

        Name a node by its address, its host name or its id. The one at `src_node_ip`, by default
        the head, is rank 0. This waits for `nodes` and for `min_nodes` until `join_timeout`.
        A transfer's keywords, such as `transport`, are defaults for the calls. Workers reserve a
        GPU only while that is "nccl".
        """
        require_known(options, ConnectionKeywords, TransferKeywords)
        self.teardown()
        self._defaults = {**only(TransferKeywords, options), "transport": transport}
        options = only(ConnectionKeywords, options)
        selection = Selection(src_node_ip or ray.get_runtime_context().get_node_id(), nodes)
        selection.wait(min_nodes or 0, group_options(options).join_timeout)
        self._keywords, self._master_port = options, master_port
        self._worker_options = worker_options or {}
        workers = self._ready_workers(selection, options, transport)
        for error in workers.absent.values():
            LOG.warning("%s", error)
        self._counted_on = {*workers.nodes, *workers.absent}
        self._selection = selection

    def broadcast(
        self,
        src_path: AnyPath,
        dst_dir: AnyPath | None = None,
        chunk_size: int | str | None = None,
        num_buffers: int | None = None,
        bench_mode: str | None = None,
        **options: Any,
    ) -> Report:
        """Sends rank 0's files to every node."""
        return self._run(
            "broadcast", src_path, dst_dir, _merged(chunk_size, num_buffers, bench_mode, options)
        )

    def all_gather(
        self,
        src_dir: AnyPath,
        dst_dir: AnyPath | None = None,
        chunk_size: int | str | None = None,
        num_buffers: int | None = None,
        bench_mode: str | None = None,
        **options: Any,
    ) -> Report:
        """Gives every node all the nodes' files. A node that lacks `src_dir` still receives."""
        return self._run(
            "all_gather", src_dir, dst_dir, _merged(chunk_size, num_buffers, bench_mode, options)
        )

    def gather(
        self,
        src_dir: AnyPath,
        dst_dir: AnyPath | None = None,
        chunk_size: int | str | None = None,
        num_buffers: int | None = None,
        bench_mode: str | None = None,
        **options: Any,
    ) -> Report:
        """Gives rank 0 all the nodes' files."""
        return self._run(
            "gather", src_dir, dst_dir, _merged(chunk_size, num_buffers, bench_mode, options)
        )

    def pull(
        self,
        source: Sources,
        dst_dir: AnyPath | None = None,
        chunk_size: int | str | None = None,
        num_buffers: int | None = None,
        **options: Any,
    ) -> Report:
        """Downloads `source` once for all nodes. It may be a list of places with the same files."""
        return self._run("pull", source, dst_dir, _merged(chunk_size, num_buffers, None, options))

    @ray.method(concurrency_group="control")  # type: ignore[misc, unused-ignore]
    def cancel(self) -> None:
        """Stops the running transfer, which raises Error. The group stays usable."""
        self._cancelled.set()

    def teardown(self) -> None:
        """Ends the workers. It is safe to call twice, and `setup` may follow."""
        self._selection = None
        self._counted_on = set()
        self._dismiss()

    def _run(
        self,
        operation: str,
        sources: Sources,
        destination: AnyPath | None,
        keywords: Mapping[str, Any],
    ) -> Report:
        self._cancelled.clear()
        require_known(keywords, ConnectionKeywords, TransferKeywords)
        if self._selection is None:
            raise usage_error(
                f"{operation} was called before setup, or after teardown",
                "first call ray.get(group.setup.remote())",
            )
        keywords = {**self._defaults, **{k: v for k, v in keywords.items() if v is not None}}
        transfer_of(Operation[operation], sources, destination, keywords)  # refuses wrong values
        connection = {**self._keywords, **only(ConnectionKeywords, keywords)}
        workers = self._ready_workers(self._selection, connection, keywords.get("transport"))
        self._account_for_losses(workers, gathers=operation in ("all_gather", "gather"))
        report = workers.run(operation, sources, destination, keywords, self._is_cancelled)
        self._counted_on = {
            node
            for node, own in zip(workers.nodes, report.nodes, strict=False)
            if own.state != "failed"
        }
        return checked(report, keywords.get("allow_partial", False), as_member=False)

    def _is_cancelled(self) -> bool:
        # Older releases of Ray do not tell a running call of ray.cancel.
        by_ray = getattr(ray.get_runtime_context(), "is_canceled", None)
        return self._cancelled.is_set() or bool(by_ray and by_ray())

    def _account_for_losses(self, workers: WorkerGroup, gathers: bool) -> None:
        lost = sorted(self._counted_on - set(workers.nodes))
        self._counted_on = set(workers.nodes)
        names = ", ".join(map(str, lost))
        if lost and gathers:
            # Half a checkpoint looks like a whole one.
            raise Error(
                "member_lost",
                f"nothing was gathered, because the group has lost {names}",
                "call again to gather what the other nodes have",
                lost[0].host,
            )
        if lost:
            LOG.warning("weightcast goes on without %s", names)

    def _ready_workers(
        self,
        selection: Selection,
        keywords: Mapping[str, Any],
        transport: str | None,
        tries: int = _TRIES_TO_FORM,
    ) -> WorkerGroup:
        terms = Terms(
            selection.placements(),
            keywords,
            self._master_port,
            self._worker_options,
            transport == "nccl",
        )
        if self._workers is None or not self._workers.fits(terms):
            self._dismiss()
            try:
                self._workers = WorkerGroup(terms)
            except Error as error:
                if error.code != "member_lost" or tries == 1:
                    raise
                return self._ready_workers(selection, keywords, transport, tries - 1)
            self._workers.forget(
                self._workers.absent.keys()
                - {placement.node for placement in selection.placements()}
            )
        return self._workers

    def _dismiss(self) -> None:
        if self._workers is not None:
            self._workers.dismiss()
        self._workers = None


def _merged(
    chunk_size: int | str | None,
    num_buffers: int | None,
    bench_mode: str | None,
    options: Mapping[str, Any],
) -> dict[str, Any]:
    return {"chunk_size": chunk_size, "buffers": num_buffers, "bench_mode": bench_mode, **options}


# On the head node, which is the one that a cluster cannot outlive.
ACTOR_CLASS: Any = ray.remote(
    num_cpus=0,
    resources={"node:__internal_head__": 0.0001},
    scheduling_strategy="DEFAULT",
    concurrency_groups={"control": 1},
)(FileTransferGroup)
