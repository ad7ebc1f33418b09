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
    """Sends the root's file or folder `src` to the folder `dst` on every rank.

    The root is rank 0 by default, and `dst` is the same path as `src`. Raises `PartialFailure` if
    only other ranks failed, and `Error` if this one did.
    """
    return _run_transfer(Operation.broadcast, src, dst, options)


def all_gather(src: AnyPath, dst: AnyPath | None = None, **options: Unpack[Keywords]) -> Report:
    """Gives every rank the files that all ranks have in `src`. Otherwise like `broadcast`."""
    return _run_transfer(Operation.all_gather, src, dst, options)


def gather(src: AnyPath, dst: AnyPath | None = None, **options: Unpack[Keywords]) -> Report:
    """Gives the root the files that all ranks have in `src`. Otherwise like `broadcast`."""
    return _run_transfer(Operation.gather, src, dst, options)


def pull(source: Sources, dst: AnyPath | None = None, **options: Unpack[PullKeywords]) -> Report:
    """Downloads `source` once for all ranks. Without a launcher, it works alone.

    `source` may be a list of places that hold the same files. With `hf_cache=True` instead of
    `dst`, the files go into each node's Hugging Face cache.
    """
    return _run_transfer(Operation.pull, source, dst, options)


def broadcast_tensors(
    tensors: Tensors | None,
    framework: Framework | None = None,
    **options: Unpack[GroupTensorKeywords],
) -> dict[str, Any]:
    """Sends the root's tensors to every rank's memory. The other ranks pass None.

    Every rank gets them back by name, in host memory. `framework` is "torch" or "numpy". The
    default is torch, unless the program has imported only numpy.
    """
    require_known(options, GroupTensorKeywords)
    forming: dict[str, Any] = dict(options)
    if (timeout := options.get("timeout")) and options.get("join_timeout") is None:
        forming["join_timeout"] = timeout
    with Group(**forming) as group:
        return group.broadcast_tensors(tensors, framework)


class Group:
    """Connects the ranks once, for many transfers. Use it in a `with` block.

    After a transfer has failed, the members that are left can go on using it. Call it from one
    thread at a time, and not from a forked child. `rank` and `size` are this member's rank and the
    number of members.
    """

    def __init__(self, **options: Unpack[Keywords]) -> None:
        """Blocks until every member has joined. The keywords become its calls' defaults."""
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
        """A class method. Joins the ranks of `torch.distributed`, or else those of the launcher."""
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
        """Like the function `broadcast`, on this group."""
        return self._run(Operation.broadcast, src, dst, options)

    def all_gather(
        self, src: AnyPath, dst: AnyPath | None = None, **options: Unpack[TransferKeywords]
    ) -> Report:
        """Like the function `all_gather`, on this group."""
        return self._run(Operation.all_gather, src, dst, options)

    def gather(
        self, src: AnyPath, dst: AnyPath | None = None, **options: Unpack[TransferKeywords]
    ) -> Report:
        """Like the function `gather`, on this group."""
        return self._run(Operation.gather, src, dst, options)

    def pull(
        self, source: Sources, dst: AnyPath | None = None, **options: Unpack[TransferKeywords]
    ) -> Report:
        """Like the function `pull`, on this group."""
        return self._run(Operation.pull, source, dst, options)

    def broadcast_tensors(
        self,
        tensors: Tensors | None,
        framework: Framework | None = None,
        **options: Unpack[TensorKeywords],
    ) -> dict[str, Any]:
        """Like the function `broadcast_tensors`, on this group."""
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
