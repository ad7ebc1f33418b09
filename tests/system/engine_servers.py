"""The makers' own routes and classes, with no model running behind them, for test_live_engines.py.

engine_servers.py vllm|sglang PORT      prints a line of JSON for each version that is loaded
"""

import json
import sys
import types

import fastapi
import safetensors.torch
import torch
import uvicorn


def report(version, tensors):
    sums = {name: float(tensor.detach().double().sum()) for name, tensor in tensors}
    print("loaded", json.dumps([version, sums]), flush=True)


def vllm_app():
    """The router, the plug-in loader, the factory, the base class and the reload are vLLM's."""
    from vllm.config.weight_transfer import WeightTransferConfig
    from vllm.distributed.weight_transfer.factory import WeightTransferEngineFactory
    from vllm.entrypoints.rl.online.api_router import router
    from vllm.model_executor.model_loader.reload import record_metadata_for_reloading
    from vllm.model_executor.model_loader.weight_utils import default_weight_loader
    from vllm.plugins import load_general_plugins

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.lm_head = torch.nn.Linear(8, 16, bias=False)

        def load_weights(self, weights):
            parameters = dict(self.named_parameters())
            for name, tensor in weights:
                if (parameter := parameters.get(name)) is not None:
                    getattr(parameter, "weight_loader", default_weight_loader)(parameter, tensor)

    model = Model()
    record_metadata_for_reloading(model)
    load_general_plugins()
    load_general_plugins()
    config = types.SimpleNamespace(
        parallel_config=None, model_config=types.SimpleNamespace(dtype=torch.float32)
    )
    engine = WeightTransferEngineFactory.create_engine(
        WeightTransferConfig(backend="weightcast"), config, torch.device("cpu"), model
    )
    torch.accelerator.synchronize = lambda: None  # there is none

    class Client:
        async def init_weight_transfer_engine(self, request):
            engine.init_transfer_engine(engine.parse_init_info(request.init_info))

        async def pause_generation(self, **how):
            pass

        async def start_weight_update(self):
            engine.start_weight_update()

        async def update_weights(self, request):
            engine.update_weights(request.update_info)

        async def finish_weight_update(self, weight_version=None):
            engine.finish_weight_update()
            report(weight_version, model.named_parameters())

        resume_generation = pause_generation

    app = fastapi.FastAPI()
    app.include_router(router)
    app.state.engine_client = Client()
    return app


def sglang_app():
    """The route and its request class are SGLang's."""
    from sglang.srt.entrypoints import http_server

    class TokenizerManager:
        async def update_weights_from_disk(self, order, request):
            if order.weight_version == "2":
                return False, "the shapes do not fit", 0
            report(
                order.weight_version,
                safetensors.torch.load_file(f"{order.model_path}/model.safetensors").items(),
            )
            return True, "", 0

    http_server._global_state = types.SimpleNamespace(tokenizer_manager=TokenizerManager())
    app = fastapi.FastAPI()
    app.router.routes += [
        route
        for route in http_server.app.routes
        if getattr(route, "path", "") == "/update_weights_from_disk"
    ]
    return app


uvicorn.run({"vllm": vllm_app, "sglang": sglang_app}[sys.argv[1]](), port=int(sys.argv[2]))
