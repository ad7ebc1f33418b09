"""What a call returns or raises. All of it can be pickled."""

from __future__ import annotations

import copy
import dataclasses
from typing import Literal

from weightcast._native import printable


class Error(Exception):
    """A call has failed. Every visible file is whole, and calling again finishes the job."""

    code: str  # such as "source", "destination", "member_lost" or "timeout"
    cause: str
    remedy: str
    host: str  # where it happened
    path: str  # empty if no file is concerned
    report: Report | None  # if a transfer was tried

    def __init__(self, code: str, cause: str, remedy: str, host: str = "", path: str = "") -> None:
        super().__init__(code, cause, remedy, host, path)
        self.code, self.cause, self.remedy = code, cause, remedy
        self.host, self.path = host, path
        self.report = None

    def __str__(self) -> str:
        what = ": ".join(filter(None, [self.host, self.path, self.cause]))
        return printable("; ".join(filter(None, [what, self.remedy])))


class UsageError(Error, ValueError):
    """An argument is wrong, or two contradict each other."""


class PublisherClosed(Error):
    """The publisher has ended in good order, and its last version has been given."""


class PartialFailure(Error):
    """This member is complete, but another failed. The fields are those of the first that did."""

    report: Report

    def __str__(self) -> str:
        shown = 8
        failed = self.report.failed
        lines = [f"rank {node.rank}: {node.error}" for node in failed[:shown]]
        lines += [f"and {len(failed) - shown} more"] if len(failed) > shown else []
        heading = f"{len(failed)} of {len(self.report.nodes)} members failed"
        return "\n  ".join([heading, *lines]) if failed else super().__str__()


@dataclasses.dataclass(frozen=True)
class Change:
    """A file that a dry run would write or remove, or that a member kept in a conflict."""

    kind: Literal["write", "remove", "kept"]
    path: str


@dataclasses.dataclass(frozen=True)
class Carried:
    """The bytes that a member exchanged with members and agents, for each transport."""

    tcp: int = 0
    rdma: int = 0
    nccl: int = 0


@dataclasses.dataclass(frozen=True)
class Waited:
    """Where a member's time went, in seconds, summed over the threads that move its bytes."""

    disk: float = 0
    parent: float = 0  # for data from its peers
    cpu: float = 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class NodeReport:
    """What one member did. The fields are the keys of a node in the command's `--json`."""

    rank: int
    host: str
    state: Literal["complete", "failed", "stopped"]
    transport: str = ""
    seconds: float = 0
    bytes_received: int = 0
    bytes_fetched: int = 0
    bytes_sent: int = 0
    wire_bytes_received: int = 0  # as they travelled, which is fewer if they were compressed
    wire_bytes_sent: int = 0
    bytes_changed: int = 0  # bytes_received, minus the weights that were unchanged
    bytes_reused: int = 0
    files_written: int = 0
    files_removed: int = 0
    slow: Literal["downlink", "uplink", "disk"] | None = None
    shares_with: int | None = None
    changes: tuple[Change, ...] = ()
    carried: Carried = dataclasses.field(default_factory=Carried)
    chunks_damaged: int = 0
    waited: Waited = dataclasses.field(default_factory=Waited)
    cpu_bound: float = 0
    fallback: Error | None = None  # why a slower transport carried some, or all
    error: Error | None = None
    unreachable: tuple[int, ...] = ()  # the ranks that did not answer when it tried to connect
    # In a pull with `via`, where the agent had the bytes from.
    bytes_from_origin: int = 0
    bytes_from_peers: int = 0
    bytes_from_cache: int = 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Report:
    """The result of a transfer. The fields are the keys of the command's `--json`."""

    rank: int  # the member that made the call
    ok: bool
    files: int
    bytes: int
    seconds: float
    dry_run: bool
    revision: str | None
    nodes: tuple[NodeReport, ...]
    error: Error | None
    bench_mode: Literal["sender", "receiver", "memory"] | None = None
    destination: str | None = None  # of the lowest rank that gets a copy
    coordinator: int = 0  # at the end

    @property
    def failed(self) -> tuple[NodeReport, ...]:
        """The members that failed."""
        return tuple(node for node in self.nodes if node.state == "failed")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Progress:
    """What `on_progress` is given. `bytes_done` is that of the member that is furthest behind."""

    rank: int  # the member that is being told
    files: int
    bytes: int
    bytes_done: int
    slowest_rank: int
    slowest_host: str
    members: int
    members_complete: int
    seconds: float


def usage_error(cause: str, remedy: str) -> UsageError:
    return UsageError("usage", cause, remedy)


def _lost_the_group(report: Report) -> bool:
    """Its holder then knows of no member but itself."""
    return (
        len(report.nodes) <= 1 and report.error is not None and report.error.code == "member_lost"
    )


def checked(report: Report, allow_partial: bool, *, as_member: bool = True) -> Report:
    """Raises where the command line's exit status would not be 0.

    To one that is not a member, such as Ray's driver, any member's failure is a partial one.
    """
    if report.ok:
        return report
    own = next((node for node in report.nodes if node.rank == report.rank), None)
    complete = own is not None and (own.state == "complete" or not as_member)
    errors = [report.error, own.error if own and as_member else None]
    first = next(filter(None, [*errors, *(node.error for node in report.nodes)]))
    if not complete or (report.error and not (as_member and _lost_the_group(report))):
        error = copy.copy(first)
    elif allow_partial:
        return report
    else:
        error = PartialFailure(*first.args)
    error.report = report
    raise error
