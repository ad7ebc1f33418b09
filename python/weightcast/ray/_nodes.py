"""Choosing the cluster's nodes that take part."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Sequence

import ray

from weightcast._results import Error, usage_error

_SECONDS_BETWEEN_LOOKS = 0.25


@dataclasses.dataclass(frozen=True, order=True)
class Node:
    ip: str
    id: str
    host: str
    has_gpu: bool

    def __str__(self) -> str:
        return f"{self.host} ({self.ip})"

    def is_called(self, name: str) -> bool:
        return name in (self.ip, self.id, self.host)


@dataclasses.dataclass(frozen=True)
class Placement:
    node: Node
    keeps_copy: bool


def _live_nodes() -> list[Node]:
    return sorted(
        Node(
            node["NodeManagerAddress"],
            node["NodeID"],
            node["NodeManagerHostname"],
            node["Resources"].get("GPU", 0) > 0,
        )
        for node in ray.nodes()
        if node["Alive"]
    )


def _listed(nodes: Sequence[Node]) -> str:
    shown = 64
    return ", ".join(map(str, nodes[:shown])) + (", ..." if len(nodes) > shown else "")


class Selection:
    """The source's node, and a rule for the others that is applied anew before every call."""

    def __init__(self, source: str, names: Sequence[str] | None) -> None:
        live = _live_nodes()
        found = next((node for node in live if node.is_called(source)), None)
        if found is None:
            raise usage_error(
                f"src_node_ip: no live node is called {source!r}", f"give one of {_listed(live)}"
            )
        self._source = found
        self._names = [names] if isinstance(names, str) else names

    def wait(self, least: int, seconds: float) -> None:
        """Until every node that was named is there, and so many are chosen."""
        deadline = time.monotonic() + seconds
        while True:
            live = _live_nodes()
            chosen = self._choose(live)
            missing = [
                name for name in self._names or [] if not any(node.is_called(name) for node in live)
            ]
            if not missing and len(chosen) >= least:
                return
            if time.monotonic() > deadline:
                cause = (
                    f"{', '.join(missing)} did not join the cluster"
                    if missing
                    else f"only {len(chosen)} of {least} nodes were there"
                )
                raise Error(
                    "timeout",
                    f"{cause} within {seconds:g} s",
                    f"start them, or raise join_timeout; the live nodes are {_listed(live)}",
                )
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def placements(self) -> list[Placement]:
        """By rank, with the source first."""
        live = _live_nodes()
        if self._source not in live:
            raise Error(
                "member_lost",
                "the source's node has left the cluster",
                "call setup with another src_node_ip",
                self._source.host,
            )
        chosen = self._choose(live)
        others = [Placement(node, keeps_copy=True) for node in chosen if node != self._source]
        if not others:
            raise usage_error(
                f"there is no node to receive from {self._source}",
                "add nodes, wait for them with min_nodes=, or name those without a GPU in nodes=",
            )
        return [Placement(self._source, keeps_copy=self._source in chosen), *others]

    def _choose(self, live: list[Node]) -> list[Node]:
        if self._names is not None:
            return [node for node in live if any(map(node.is_called, self._names))]
        return [node for node in live if node.has_gpu] or live
