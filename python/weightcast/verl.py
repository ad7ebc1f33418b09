"""A checkpoint engine for verl. Importing this registers it as "weightcast"."""

from __future__ import annotations

import asyncio
import collections
import secrets
from collections.abc import AsyncIterator, Iterable
from typing import Any

import ray
from verl.checkpoint_engine.base import CheckpointEngine, CheckpointEngineRegistry

from weightcast._exact_version import ExactSubscriber
from weightcast._live import Publisher


class WeightcastCheckpointEngine(CheckpointEngine):  # type: ignore[misc]
    """The master rank of the trainer publishes, and each rollout worker subscribes.

    verl builds its topology anew for every step. The connections outlast that, since each step
    travels as its differences from the last.
    """

    def __init__(
        self,
        bucket_size: int,
        is_master: bool = False,
        port: int = 0,
        timeout: float = 1800,
        **options: Any,
    ) -> None:
        """`options` are a Publisher's keywords. There are no buckets, so their size is not used."""
        self._is_master, self._port, self._timeout, self._options = (
            is_master,
            port,
            timeout,
            options,
        )
        self._publisher: Publisher | None = None
        self._subscriber: ExactSubscriber | None = None
        self._source: dict[str, str] = {}
        self._version = 0  # counted here, since verl may send one step twice, or none

    def prepare(self) -> dict[str, Any]:
        if not self._is_master:
            return {}
        if self._publisher is None:
            token = secrets.token_hex(32)
            self._publisher = Publisher(self._port, token=token, **self._options)
            host = ray.util.get_node_ip_address().strip("[]")
            address = f"[{host}]" if ":" in host else host
            self._source = {"address": f"{address}:{self._publisher.port}", "token": token}
        return {"source": self._source, "version": self._version + 1}

    @classmethod
    def build_topology(
        cls, actor_wg_world_size: int, rollout_world_size: int, metadata: list[dict[str, Any]]
    ) -> tuple[dict[str, list[Any]], dict[str, list[Any]]]:
        (master,) = filter(None, metadata)
        trainers = {"version": [master["version"]] * actor_wg_world_size}
        return trainers, {name: [value] * rollout_world_size for name, value in master.items()}

    def init_process_group(self, version: int, source: dict[str, str] | None = None) -> None:
        self._version = version
        if source is None or source == self._source:
            return
        if self._subscriber is not None:
            self._subscriber.close()
        self._subscriber = ExactSubscriber(
            source["address"], token=source["token"], **self._options
        )
        self._source = source

    def finalize(self) -> None:
        pass

    async def send_weights(
        self, weights: Iterable[tuple[str, Any]], global_steps: int | None = None
    ) -> None:
        # On this thread, whose device and process groups the generator gathers with.
        if self._publisher is None:
            collections.deque(weights, maxlen=0)
        else:
            self._publisher.publish(weights, self._version, {"global_steps": str(global_steps)})

    async def receive_weights(
        self, global_steps: int | None = None
    ) -> AsyncIterator[tuple[str, Any]]:
        assert self._subscriber is not None, "verl calls init_process_group first"
        update = await asyncio.to_thread(self._subscriber.get, self._version, self._timeout)
        for name, tensor in update.tensors.items():
            yield name, tensor


CheckpointEngineRegistry.register("weightcast")(WeightcastCheckpointEngine)
