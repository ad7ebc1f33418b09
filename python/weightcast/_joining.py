"""How the ranks of a running job find each other, beyond what the library reads from a launcher."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

from weightcast import _native
from weightcast._options import group_options
from weightcast._results import Error

# Every rank makes the same calls in the same order, so their number pairs them up.
_calls = itertools.count()


@contextlib.contextmanager
def options_for_job(keywords: Mapping[str, Any]) -> Iterator[_native.GroupOptions]:
    """They are good inside the block."""
    options = group_options(keywords)
    all_given = options.rank is not None and options.world_size is not None and options.coordinator
    switch = os.environ.get(_native.ALONE_VARIABLE, "")
    alone = options.alone or switch.lower() not in ("", "0", "false")
    if alone or all_given or options.hosts or options.local:
        yield options
        return
    options.name = f"python-{next(_calls)}"
    # A program that has not imported torch has not initialised it.
    distributed = sys.modules.get("torch.distributed")
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        yield options
        return
    options.rank, options.world_size = distributed.get_rank(), distributed.get_world_size()
    patience = min(options.join_timeout, keywords.get("timeout") or options.join_timeout)
    mailbox = _TorchMailbox(distributed, options.name, patience, keywords.get("cancellation"))
    options.set_send_invitation(mailbox.send)
    options.set_receive_invitation(mailbox.receive)
    with contextlib.closing(mailbox):
        yield options


class _TorchMailbox:
    """Passes the invitation through torch's store.

    A collective would need a device, and would hang on a dead rank. The store outlives torchrun's
    workers, so an invitation counts only while its sender is seen to be alive.
    """

    def __init__(
        self,
        distributed: Any,
        name: str,
        patience: float,
        cancellation: _native.Cancellation | None,
    ) -> None:
        self._store = distributed.distributed_c10d._get_default_store()
        self._readers = distributed.get_world_size() - 1
        self._invitation, self._beats, self._readings = (
            f"weightcast/{name}/{key}" for key in ("invitation", "beats", "readings")
        )
        self._patience = patience
        self._cancellation = cancellation
        self._closed = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="weightcast-invitation", daemon=True)

    def send(self, invitation: str) -> None:
        self._store.set(self._readings, "0")
        self._store.set(self._invitation, invitation)
        self._heart.start()

    def receive(self) -> str:
        try:
            self._wait_for_a_beat()
            invitation: bytes = self._store.get(self._invitation)
            self._store.add(self._readings, 1)
        except RuntimeError as error:
            cause = f"torch.distributed's store does not answer: {error}"
            raise Error("member_lost", cause, "see what happened to rank 0") from error
        return invitation.decode()

    def close(self) -> None:
        self._closed.set()
        if self._heart.is_alive():
            self._heart.join()

    def _beat(self) -> None:
        # If the store fails, the others cannot come, and the group says so.
        with contextlib.suppress(RuntimeError):
            while self._store.add(self._readings, 0) < self._readers:
                self._store.add(self._beats, 1)
                if self._closed.wait(0.005):
                    break
            self._store.set(self._invitation, "")

    def _wait_for_a_beat(self) -> None:
        began, beats = time.monotonic(), self._store.add(self._beats, 0)
        while self._store.add(self._beats, 0) == beats:
            waited = time.monotonic() - began
            if self._cancellation and self._cancellation.is_requested():
                raise Error("cancelled", "interrupted", "call again")
            if waited > self._patience:
                cause = f"rank 0 did not make this call within {self._patience:g} s"
                raise Error(
                    "timeout", cause, "make the same calls on every rank, in the same order"
                )
            time.sleep(min(0.002 + waited / 8, 0.5))
