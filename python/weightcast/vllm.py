"""A weight-transfer engine for vLLM, which finds it under the name "weightcast"."""

from __future__ import annotations

import dataclasses
from typing import Any

from vllm.distributed.weight_transfer.base import (
    WeightTransferEngine,
    WeightTransferInitInfo,
    WeightTransferUpdateInfo,
)
from vllm.model_executor.model_loader.reload import finish_reload, start_reload

from weightcast._exact_version import ExactSubscriber
from weightcast._results import usage_error


@dataclasses.dataclass
class InitInfo(WeightTransferInitInfo):  # type: ignore[misc]
    address: str  # of the publisher. The token is each worker's own, and so travels in no request
    tls: bool = False
    no_auth: bool = False


@dataclasses.dataclass
class UpdateInfo(WeightTransferUpdateInfo):  # type: ignore[misc]
    version: int  # named, so that all ranks of one model load the same
    timeout: float = 600


class WeightcastEngine(WeightTransferEngine[InitInfo, UpdateInfo]):  # type: ignore[misc]
    """Each version arrives while the worker generates, so an update only has to load it."""

    init_info_cls = InitInfo
    update_info_cls = UpdateInfo
    supports_draft_weight_update = False

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._subscriber: ExactSubscriber | None = None

    def init_transfer_engine(self, init_info: InitInfo) -> None:
        self.shutdown()
        self._subscriber = ExactSubscriber(
            init_info.address, tls=init_info.tls, no_auth=init_info.no_auth
        )

    def start_weight_update(self) -> None:
        start_reload(self.model)

    def receive_weights(self, update_info: UpdateInfo) -> None:
        if self._subscriber is None:
            raise usage_error("there is no publisher yet", "call init_weight_transfer_engine first")
        update = self._subscriber.get(update_info.version, update_info.timeout)
        # All of them: a reload builds each layer anew, and one layer may be made of several.
        self.model.load_weights(update.tensors.items())

    def finish_weight_update(self) -> None:
        finish_reload(self.model, self.model_config, self.device)

    def shutdown(self) -> None:
        if self._subscriber is not None:
            self._subscriber.close()
        self._subscriber = None
