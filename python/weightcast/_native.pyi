import enum
import os
from collections.abc import Callable
from typing import Any, Literal

from weightcast._live import PublisherStatus
from weightcast._results import Progress, Report

VERSION: str
ALONE_VARIABLE: str
WAIT_BEFORE_GOING_ALONE: float

_Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]

class PortRange: ...

class Operation(enum.Enum):
    broadcast = 0
    all_gather = 1
    gather = 2
    pull = 3

class OnConflict(enum.Enum):
    error = 0
    first = 1

class DirectIo(enum.Enum):
    auto = 0
    always = 1
    never = 2

class Compression(enum.Enum):
    auto = 0
    always = 1
    never = 2

class Transport(enum.Enum):
    auto = 0
    tcp = 1
    rdma = 2
    nccl = 3

class BenchMode(enum.Enum):
    sender = 1
    receiver = 2
    memory = 3

class Cancellation:
    """Pass one to a call as `cancellation`, and another thread can stop that call."""

    def cancel(self) -> None:
        """Stops the transfer on every member."""

    def is_requested(self) -> bool:
        """Whether `cancel` or `leave` has been called."""

    def leave(self) -> None:
        """Takes only this member out of the transfer. The others go on."""

# The fields that _options.py sets by name are left out of these two.
class GroupOptions:
    rank: int | None
    world_size: int | None
    coordinator: str
    name: str
    keeps_copy: bool
    hosts: list[str]
    local: int
    program: _Path
    alone: bool
    or_alone: bool
    locality: str
    def add_host_file(self, path: _Path, /) -> None: ...
    port_range: PortRange | None
    peer_timeout: float
    join_timeout: float
    def set_send_invitation(self, send: Callable[[str], None], /) -> None: ...
    def set_receive_invitation(self, receive: Callable[[], str], /) -> None: ...
    def set_on_log(self, on_log: Callable[[bool, str], None], /) -> None: ...

class TransferOptions:
    hf_cache: bool
    def set_on_progress(self, on_progress: Callable[[Progress], object], /) -> None: ...

class Transfer:
    operation: Operation
    source: _Path
    destination: _Path
    replicas: list[_Path]
    options: TransferOptions

class Group:
    def __init__(self, options: GroupOptions, /) -> None: ...
    def rank(self) -> int: ...
    def size(self) -> int: ...
    def is_intact(self) -> bool: ...
    def run(self, transfer: Transfer, /) -> Report: ...
    def broadcast_tensors(
        self, write: Callable[[TensorWriter], None], options: TransferOptions, /
    ) -> tuple[Report, Update | None]: ...
    def close(self) -> None: ...

class TensorWriter:
    def add(self, name: str, dtype: str, shape: list[int], like: str | None) -> None: ...
    def append(self, address: int, size: int, /) -> None: ...
    def borrow(
        self, name: str, dtype: str, shape: list[int], address: int, size: int, /
    ) -> None: ...
    def tie(self, name: str, earlier: str, /) -> None: ...

class LiveOptions:
    group: GroupOptions
    transfer: TransferOptions
    listen: str

class Update:
    version: int
    metadata: dict[str, str]
    changed: list[str]
    removed: list[str]
    restarted: bool
    def names(self) -> list[str]: ...
    def tensor(self, index: int, /) -> tuple[str, list[int], Any]: ...
    def save(self, folder: _Path, options: LiveOptions, /) -> None: ...

class Publisher:
    def __init__(self, options: LiveOptions, /) -> None: ...
    def port(self) -> int: ...
    def status(self) -> PublisherStatus: ...
    def publish(
        self, write: Callable[[TensorWriter], None], version: int | None, metadata: dict[str, str]
    ) -> int: ...
    def publish_files(
        self, folder: _Path, version: int | None, metadata: dict[str, str]
    ) -> int: ...
    def wait(self, subscribers: int | None, timeout: float | None) -> None: ...
    def end(self, linger: float, /) -> None: ...
    def close(self) -> None: ...

class Subscriber:
    def __init__(self, address: str, options: LiveOptions, /) -> None: ...
    def publisher_state(self) -> Literal["awaited", "connected", "closed", "lost"]: ...
    def has_new_publisher(self) -> bool: ...
    def next(self, timeout: float | None) -> Update | None: ...
    def close(self) -> None: ...

class FirstRank:
    def __init__(self, options: GroupOptions, whole_job: bool, /) -> None: ...
    def is_first(self) -> bool: ...
    def leave(self) -> None: ...
    def fail(self, why: str, /) -> None: ...

def run_transfer(options: GroupOptions, transfer: Transfer, /) -> Report: ...
def parse_size(text: str, /) -> int: ...
def parse_rate(text: str, /) -> int: ...
def parse_port_range(text: str, /) -> PortRange: ...
def parse_host_list(text: str, /) -> list[str]: ...
def printable(text: str, /) -> str: ...
