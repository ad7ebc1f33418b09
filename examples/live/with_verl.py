"""Drives weightcast's checkpoint engine as verl does, between Ray actors that need no GPU.

python with_verl.py

In a verl job whose rollout has GPUs of its own, these two settings are all that it takes:
  actor_rollout_ref.rollout.checkpoint_engine.backend=weightcast
  actor_rollout_ref.rollout.checkpoint_engine.custom_backend_module=weightcast.verl
"""

from typing import Any

import ray
import torch
from verl.checkpoint_engine.base import CheckpointEngineRegistry
from verl.utils.import_utils import import_external_libs


class Worker:
    def __init__(self, **role: bool) -> None:
        import_external_libs("weightcast.verl")
        self.engine = CheckpointEngineRegistry.new("weightcast", bucket_size=1 << 30, **role)

    def call(self, method: str, **keywords: Any) -> Any:
        return getattr(self.engine, method)(**keywords)

    async def send(self, step: int) -> None:
        weights = ((f"layer.{n}", torch.full([512, 512], step + n)) for n in range(4))
        await self.engine.send_weights(weights, global_steps=step)

    async def receive(self, step: int) -> list[int]:
        return [int(tensor.max()) async for _, tensor in self.engine.receive_weights(step)]


ray.init()
import_external_libs("weightcast.verl")
actor = ray.remote(num_cpus=0)(Worker)
trainers = [actor.remote(is_master=rank == 0) for rank in range(2)]
rollouts = [actor.remote()]
for step in (0, 0, 1):
    metadata = ray.get([worker.call.remote("prepare") for worker in trainers + rollouts])
    topology = CheckpointEngineRegistry.get("weightcast").build_topology(
        len(trainers), len(rollouts), metadata
    )
    for workers, keywords in zip([trainers, rollouts], topology, strict=True):
        for rank, worker in enumerate(workers):
            own = {name: values[rank] for name, values in keywords.items()}
            ray.get(worker.call.remote("init_process_group", **own))
    sent = [worker.send.remote(step) for worker in trainers]
    print(f"step {step}:", *ray.get([worker.receive.remote(step) for worker in rollouts]))
    ray.get(sent + [worker.call.remote("finalize") for worker in trainers + rollouts])
    if len(rollouts) == 1:
        rollouts.append(actor.remote())  # a replica that is added later
