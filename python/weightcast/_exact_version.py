"""For engines whose workers must all load the same version."""

from __future__ import annotations

import contextlib
import time

from weightcast._live import Subscriber, Update
from weightcast._results import Error, PublisherClosed


class ExactSubscriber(Subscriber):
    _held: Update | None = None

    def get(self, version: int, timeout: float) -> Update:
        """That version of the present publisher, as often as it is asked for."""
        deadline = time.monotonic() + timeout
        while (
            not self._held or self._held.version < version or self._subscriber.has_new_publisher()
        ):
            with contextlib.suppress(PublisherClosed):
                self._held = self.next(max(deadline - time.monotonic(), 0))
        if self._held.version > version:
            cause = f"version {version} was asked for, and {self._held.version} has taken its place"
            remedy = "publish the next version only when the workers have loaded this one"
            raise Error("mismatch", cause, remedy)
        return self._held
