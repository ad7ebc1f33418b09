"""Live weights: from a trainer's memory to every worker's, each step."""

from __future__ import annotations

import dataclasses
import operator
import os
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from weightcast import _native
from weightcast._options import (
    AnyPath,
    LiveKeywords,
    SubscriberKeywords,
    live_options,
    require_known,
)
from weightcast._results import Error, PublisherClosed, usage_error
from weightcast._tensor_input import TensorInput, Tensors, require_text
from weightcast._tensor_output import Framework, TensorMap, import_framework

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


@dataclasses.dataclass(frozen=True, kw_only=True)
class SubscriberStatus:
    """One worker, as its publisher sees it."""

    host: str
    pid: int
    version: int | None  # the newest that has arrived at its node
    in_use: int | None  # the last that next() has given it
    lag: int  # how many were published after `version`
    silent: bool
    error: Error | None
    wire_bytes_received: int  # these two are its node's
    wire_bytes_sent: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class PublisherStatus:
    """What a publisher has sent, and who has received it."""

    version: int | None
    bytes: int
    wire_bytes_sent: int
    subscribers: tuple[SubscriberStatus, ...]


def _version(version: Any) -> int | None:
    if version is None:
        return None
    try:
        if not isinstance(version, bool) and abs(number := operator.index(version)) < 1 << 63:
            return number
    except TypeError:
        pass
    raise usage_error(f"the version cannot be {version!r}", "give a whole number, such as the step")


def _metadata(metadata: Any) -> dict[str, str]:
    remedy = "give a mapping from strings to strings"
    if not isinstance(metadata, Mapping | None):
        raise usage_error(f"the metadata cannot be a {type(metadata).__name__}", remedy)
    for key, value in (metadata or {}).items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise usage_error(f"the metadata's {key!r} is a {type(value).__name__}", remedy)
    return {require_text(key): require_text(value) for key, value in (metadata or {}).items()}


class Publisher:
    """Sends a trainer's weights to all subscribers. Use it in a `with` block.

    Call it from one thread at a time, and not from a forked child.
    """

    def __init__(self, port: int | str = 29800, **options: Unpack[LiveKeywords]) -> None:
        """Listens on `port`, on every address, or on one address if you give "IP:PORT".

        With 0 it takes a free port. The attribute `port` says which.
        """
        require_known(options, LiveKeywords)
        native = live_options(options)
        native.listen = str(port)
        self._publisher = _native.Publisher(native)
        self._input = TensorInput()
        self.port = self._publisher.port()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, exception: BaseException | None, trace: object) -> None:
        """If an exception leaves the block, subscribers see a crash, and wait for a restart."""
        if exception is None or (isinstance(exception, SystemExit) and not exception.code):
            self.close()
        self._publisher.close()

    def publish(
        self,
        tensors: Tensors,
        version: int | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> int:
        """Publishes one version, and returns its number once the tensors may change again.

        `tensors` is a mapping from names to tensors, or an iterable of such pairs. `version` must
        rise, and counts up from 1 by default. This does not wait for any subscriber.
        """
        with self._input.source(tensors) as write:
            return self._publisher.publish(write, _version(version), _metadata(metadata))

    def publish_files(
        self, folder: AnyPath, version: int | None = None, metadata: Mapping[str, str] | None = None
    ) -> int:
        """Publishes the files of a saved checkpoint as one version, and returns its number."""
        path = os.fspath(folder)
        return self._publisher.publish_files(path, _version(version), _metadata(metadata))

    def wait(self, subscribers: int | None = None, timeout: float | None = None) -> None:
        """Waits until that many subscribers have the newest version.

        The default is all that are connected. A timeout raises an `Error` that names those that
        are behind.
        """
        self._publisher.wait(subscribers, timeout)

    def status(self) -> PublisherStatus:
        """Says which version each subscriber has. Any thread may call it."""
        return self._publisher.status()

    def close(self, linger: float = 30) -> None:
        """Tells the subscribers that no more versions will come.

        First it gives them up to `linger` seconds to get the newest one. It is safe to call twice.
        """
        try:
            self._publisher.end(linger)
        finally:
            self._publisher.close()


class Update:
    """One whole version. Its tensors stay unchanged until `next` returns another."""

    version: int
    metadata: dict[str, str]
    tensors: Mapping[str, Any]  # all of them, in host memory; do not write to them
    changed: list[str]  # the names that differ from this subscriber's last update
    removed: list[str]  # the names that its last update had, and this one has not
    restarted: bool  # it comes from another publisher than the last update did

    def __init__(self, update: _native.Update, framework: Any, in_use: threading.Lock) -> None:
        self._update = update
        self._in_use = in_use  # by next() or by save()
        self._is_replaced = False
        self.version = update.version
        self.metadata = update.metadata
        self.tensors = TensorMap(update, framework)
        self.changed = update.changed
        self.removed = update.removed
        self.restarted = update.restarted

    def save(self, folder: AnyPath) -> None:
        """Writes model.safetensors, or the files that were published. Other files there stay."""
        is_idle = self._in_use.acquire(blocking=False)
        try:
            if self._is_replaced or not is_idle:
                cause = f"version {self.version} cannot be saved, since next() replaces its bytes"
                raise usage_error(cause, "save an update before the next call of next()")
            self._update.save(os.fspath(folder), live_options({}))
        finally:
            if is_idle:
                self._in_use.release()

    def __repr__(self) -> str:
        return (
            f"<Update {self.version}: {len(self.changed)} of {len(self.tensors)} tensors changed>"
        )


class Subscriber:
    """Receives a publisher's weights in a worker. Use it in a `with` block.

    Iterating over it yields each `Update` until the publisher is closed. Call it from one thread at
    a time, and not from a forked child.
    """

    def __init__(
        self,
        address: str,
        framework: Framework = "torch",
        include: str | Sequence[str] | None = None,
        **options: Unpack[SubscriberKeywords],
    ) -> None:
        """`address` is the publisher's "HOST[:PORT]". The publisher need not be running yet.

        `framework` is "torch" or "numpy". `include` chooses tensors by name, with glob patterns.
        """
        require_known(options, SubscriberKeywords)
        if not isinstance(address, str):
            raise usage_error(f"the address cannot be {address!r}", 'write it like "trainer:29800"')
        self._framework = import_framework(framework)
        self._address = address
        self._in_use = threading.Lock()
        self._last: weakref.ref[Update] | None = None
        self._subscriber = _native.Subscriber(
            address, live_options({**options, "include": include})
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Update]:
        """It ends when the publisher is closed, and goes on through a crash and a restart."""
        try:
            while True:
                yield self.next()
        except PublisherClosed:
            return

    def next(self, timeout: float | None = None) -> Update:
        """Waits for a version that it has not returned yet, and returns the newest.

        Raises `Error` with the code "timeout" if none comes in time, and `PublisherClosed` if the
        publisher has been closed.
        """
        with self._in_use:
            if (native := self._subscriber.next(timeout)) is None:
                cause = f"the publisher at {self._address} has been closed"
                raise PublisherClosed("closed", cause, "call again to wait for another")
            if self._last and (last := self._last()):
                last._is_replaced = True
            update = Update(native, self._framework, self._in_use)
            self._last = weakref.ref(update)
        return update

    @property
    def publisher_state(self) -> Literal["awaited", "connected", "closed", "lost"]:
        """Whether there is a publisher. Any thread may read it."""
        return self._subscriber.publisher_state()

    def close(self) -> None:
        """Stops receiving. The last update stays as it is. It is safe to call twice."""
        self._subscriber.close()
