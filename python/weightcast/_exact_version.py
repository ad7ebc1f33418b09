"""For engines whose workers must all load the same version."""

from __future__ import annotations

import time

from weightcast._live import Subscriber, Update
from weightcast._results import Error, PublisherClosed


def await_version(subscriber: Subscriber, version: int, timeout: float) -> Update:
    """A higher number may be a lost publisher's last, so that is passed over too."""
    deadline, passed = time.monotonic() + timeout, None
    while True:
        try:
            update = subscriber.next(max(deadline - time.monotonic(), 0))
        except PublisherClosed:
            continue
        except Error as error:
            if error.code != "timeout" or passed is None or passed < version:
                raise
            cause = f"version {version} was asked for, and {passed} has taken its place"
            remedy = "publish the next version only when the workers have loaded this one"
            raise Error("mismatch", cause, remedy, error.host) from None
        if (passed := update.version) == version:
            return update
