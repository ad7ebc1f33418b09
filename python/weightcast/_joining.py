"""How the ranks of a running job find each other, beyond what the library reads from a launcher."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import time
from collections.abc import Mapping
from typing import Any

from weightcast import _native
from weightcast._options import group_options
from weightcast._results import Error

# Every rank makes the same calls in the same order, so their number pairs them up.
_calls = itertools.count()


def options_for_job(keywords: Mapping[str, Any]) -> _native.GroupOptions:
    options = group_options(keywords)
    if options.alone or options.hosts or options.local or os.environ.get(_native.ALONE_VARIABLE):
        return options
    if options.rank is not None and options.world_size is not None and options.coordinator:
        return options
    options.name = f"python-{next(_calls)}"
    # A program that has not imported torch has not initialised it.
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        options.rank, options.world_size = distributed.get_rank(), distributed.get_world_size()
        mailbox = _TorchMailbox(distributed, options.name, options.join_timeout)
        options.send_invitation, options.receive_invitation = mailbox.send, mailbox.receive
    return options


class _TorchMailbox:
    """Passes the invitation through torch's store.

    A collective would need a device, and would hang on a dead rank.
    """

    def __init__(self, distributed: Any, name: str, timeout: float) -> None:
        self._store = distributed.distributed_c10d._get_default_store()
        self._readers = distributed.get_world_size() - 1
        self._key = f"weightcast/{name}"
        self._timeout = timeout

    def send(self, invitation: str) -> None:
        self._store.set(self._key, invitation)

    def receive(self) -> str:
        try:
            self._wait()
            invitation: bytes = self._store.get(self._key)
            # torchrun's store outlives its workers, and restarted ones must not find this.
            if self._store.add(f"{self._key}/read", 1) == self._readers:
                with contextlib.suppress(NotImplementedError):
                    self._store.delete_key(self._key)
                    self._store.delete_key(f"{self._key}/read")
        except RuntimeError as error:
            raise Error(
                "member_lost",
                f"torch.distributed's store does not answer: {error}",
                "see what happened to rank 0",
            ) from error
        return invitation.decode()

    def _wait(self) -> None:
        """The store's own waiting is deaf to Ctrl-C."""
        began = time.monotonic()
        while not self._store.check([self._key]):
            waited = time.monotonic() - began
            if waited > self._timeout:
                raise Error(
                    "timeout",
                    f"rank 0 did not make this call within {self._timeout:g} s",
                    "make the same calls on every rank, or raise join_timeout",
                )
            time.sleep(min(0.001 + waited / 8, 0.5))
