"""Transfers that every rank of a job calls."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from weightcast import _native
from weightcast._joining import options_for_job
from weightcast._native import Operation
from weightcast._nccl import find_nccl
from weightcast._options import (
    AnyPath,
    GroupTensorKeywords,
    Keywords,
    PullKeywords,
    Sources,
    TensorKeywords,
    TransferKeywords,
    only,
    require_known,
    transfer_of,
    transfer_options,
)
from weightcast._results import Report, checked
from weightcast._tensor_input import TensorInput, Tensors
from weightcast._tensor_output import (
    Framework,
    default_framework,
    import_framework,
    independent_tensors,
)

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


def _run_transfer(
    operation: Operation, sources: Sources, destination: AnyPath | None, keywords: Mapping[str, Any]
) -> Report:
    require_known(keywords, PullKeywords if operation == Operation.pull else Keywords)
    transfer = transfer_of(operation, sources, destination, keywords)
    with options_for_job(keywords) as options:
        report = _native.run_transfer(options, transfer)
    return checked(report, keywords.get("allow_partial", False))


def broadcast(src: AnyPath, dst: AnyPath | None = None, **options: Unpack[Keywords]) -> Report:
    """Sends the root's files to every rank. `dst` is a folder, by default where `src` is.

    The keywords are the command line's flags. Raises PartialFailure if only another rank failed,
    and otherwise Error.
    """
    return _run_transfer(Operation.broadcast, src, dst, options)


def all_gather(src: AnyPath, dst: AnyPath | None = None, **options: Unpack[Keywords]) -> Report:
    """Gives every rank the union of all ranks' files."""
    return _run_transfer(Operation.all_gather, src, dst, options)


def gather(src: AnyPath, dst: AnyPath | None = None, **options: Unpack[Keywords]) -> Report:
    """Gives the root the union of all ranks' files."""
    return _run_transfer(Operation.gather, src, dst, options)


def pull(source: Sources, dst: AnyPath | None = None, **options: Unpack[PullKeywords]) -> Report:
    """Fetches a source, or a list of its replicas, once for all ranks. With no launcher, alone.

    `hf_cache=True` takes the place of `dst`, and fills each node's Hugging Face cache.
    """
    return _run_transfer(Operation.pull, source, dst, options)


def broadcast_tensors(
    tensors: Tensors | None,
    framework: Framework | None = None,
    **options: Unpack[GroupTensorKeywords],
) -> dict[str, Any]:
    """Sends the root's tensors to every rank's memory. The other ranks pass None.

    All get them back by name, on the host. By default they are torch's, unless the program has
    imported only numpy.
    """
    require_known(options, GroupTensorKeywords)
    forming: dict[str, Any] = dict(options)
    if (timeout := options.get("timeout")) and options.get("join_timeout") is None:
        forming["join_timeout"] = timeout
    with Group(**forming) as group:
        return group.broadcast_tensors(tensors, framework)


class Group:
    """Connects once, for many transfers. One thread at a time may call it, and no forked child.

    After a transfer has failed, the members that are left can go on using it.
    """

    def __init__(self, **options: Unpack[Keywords]) -> None:
        """Blocks until every member has joined. Its calls take their defaults from here."""
        require_known(options, Keywords)
        self._defaults = only(TransferKeywords, options)
        with options_for_job(options) as joining:
            starts_members = any(options.get(name) for name in ("hosts", "hostfile", "local"))
            if starts_members and options.get("transport") not in ("tcp", "rdma"):
                find_nccl()  # they get our variables only now, and a later call may ask for NCCL
            self._group = _native.Group(joining)
        self.rank = self._group.rank()
        self.size = self._group.size()

    @classmethod
    def from_env(cls, **options: Unpack[Keywords]) -> Self:
        """The ranks of torch.distributed if that is initialised, or else the launcher's."""
        return cls(**options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Leaves the group. It is safe to call twice."""
        self._group.close()

    def broadcast(
        self, src: AnyPath, dst: AnyPath | None = None, **options: Unpack[TransferKeywords]
    ) -> Report:
        return self._run(Operation.broadcast, src, dst, options)

    def all_gather(
        self, src: AnyPath, dst: AnyPath | None = None, **options: Unpack[TransferKeywords]
    ) -> Report:
        return self._run(Operation.all_gather, src, dst, options)

    def gather(
        self, src: AnyPath, dst: AnyPath | None = None, **options: Unpack[TransferKeywords]
    ) -> Report:
        return self._run(Operation.gather, src, dst, options)

    def pull(
        self, source: Sources, dst: AnyPath | None = None, **options: Unpack[TransferKeywords]
    ) -> Report:
        return self._run(Operation.pull, source, dst, options)

    def broadcast_tensors(
        self,
        tensors: Tensors | None,
        framework: Framework | None = None,
        **options: Unpack[TensorKeywords],
    ) -> dict[str, Any]:
        require_known(options, TensorKeywords)
        keywords = {**only(TensorKeywords, self._defaults), **options}
        if framework:
            import_framework(framework)
        with TensorInput().source(tensors) as write:
            report, update = self._group.broadcast_tensors(write, transfer_options(keywords))
        checked(report, keywords.get("allow_partial", False))
        assert update is not None  # this member is complete
        module = import_framework(framework or default_framework())
        return independent_tensors(update, module)

    def _run(
        self,
        operation: Operation,
        sources: Sources,
        destination: AnyPath | None,
        keywords: Mapping[str, Any],
    ) -> Report:
        require_known(keywords, TransferKeywords)
        keywords = {**self._defaults, **keywords}
        report = self._group.run(transfer_of(operation, sources, destination, keywords))
        return checked(report, keywords.get("allow_partial", False))
