"""What vLLM calls in each of its processes. It loads the engine only if that is chosen."""

from __future__ import annotations

import contextlib


def register() -> None:
    # A release with no such engines has to go on working, and so has a second call.
    with contextlib.suppress(ImportError, ValueError):
        from vllm.distributed.weight_transfer.factory import WeightTransferEngineFactory

        WeightTransferEngineFactory.register_engine(
            "weightcast", "weightcast.vllm", "WeightcastEngine"
        )
