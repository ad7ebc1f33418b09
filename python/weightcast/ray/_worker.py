"""The actor on each node. It is a member of one group, and ends with that."""

from __future__ import annotations

import concurrent.futures
import threading
from collections.abc import Callable, Mapping
from typing import Any

from ray.experimental import tqdm_ray

from weightcast import _native
from weightcast._options import AnyPath, Sources, group_options, transfer_of
from weightcast._results import Progress, Report


class _Worker:
    """Ray calls it on several threads, so that it answers while it forms a group or transfers."""

    def __init__(self, keywords: Mapping[str, Any], keeps_copy: bool) -> None:
        self._options = group_options(keywords)
        self._options.keeps_copy = keeps_copy
        self._quiet = keywords.get("quiet", False)
        self._invitation: concurrent.futures.Future[str] = concurrent.futures.Future()
        self._turn = (
            threading.Lock()
        )  # the next call may come before this member has ended the last
        self._group: _native.Group
        self._cancellations: dict[int, _native.Cancellation] = {}  # by the number of a call

    def ping(self) -> None:
        pass

    def lead(self, size: int, port: int | None) -> None:
        if port is not None:
            self._options.port_range = _native.parse_port_range(str(port))
        self._options.set_send_invitation(self._invitation.set_result)
        try:
            self._form(0, size)
        except Exception as error:
            if not self._invitation.done():
                self._invitation.set_exception(error)
            raise

    def invitation(self) -> str:
        return self._invitation.result()

    def follow(self, rank: int, size: int, invitation: str) -> None:
        self._options.set_receive_invitation(lambda: invitation)
        self._form(rank, size)

    def is_intact(self) -> bool:
        return self._group.is_intact()

    def cancel(self, number: int) -> None:
        """It may overtake the call that it is for."""
        self._cancellations.setdefault(number, _native.Cancellation()).cancel()

    def run(
        self,
        number: int,
        operation: str,
        sources: Sources,
        destination: AnyPath | None,
        keywords: Mapping[str, Any],
    ) -> Report | None:
        """Only rank 0 returns the report."""
        bar = _Bar(operation, keywords.get("on_progress"), hidden=self._quiet)
        keywords = {**keywords, "on_progress": bar.show if self._options.rank == 0 else None}
        keywords["cancellation"] = self._cancellations.setdefault(number, _native.Cancellation())
        transfer = transfer_of(_native.Operation[operation], sources, destination, keywords)
        with self._turn:
            report = self._group.run(transfer)
        del self._cancellations[number]
        bar.close(report)
        return report if self._options.rank == 0 else None

    def _form(self, rank: int, size: int) -> None:
        self._options.rank, self._options.world_size = rank, size
        self._group = _native.Group(self._options)


class _Bar:
    """One of Ray's progress bars, which show on the driver. A short transfer gets none."""

    def __init__(
        self, title: str, on_progress: Callable[[Progress], object] | None, hidden: bool
    ) -> None:
        self._title = f"weightcast {title}"
        self._on_progress = on_progress
        self._hidden = hidden
        self._bar: Any = None
        self._shown = 0

    def show(self, progress: Progress) -> None:
        if self._on_progress:
            self._on_progress(progress)
        if self._bar is None and not self._hidden and progress.bytes_done < progress.bytes:
            self._bar = tqdm_ray.tqdm(desc=self._title, total=progress.bytes, unit="B")
        self._advance(progress.bytes_done)

    def close(self, report: Report) -> None:
        if report.ok:
            self._advance(report.bytes)
        if self._bar is not None:
            self._bar.close()

    def _advance(self, done: int) -> None:
        if self._bar is not None:
            self._bar.update(done - self._shown)
            self._shown = done
