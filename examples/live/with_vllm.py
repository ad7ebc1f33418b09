"""Sends a model's weights to running vLLM servers.

On each server, with this package installed and the same WEIGHTCAST_TOKEN as here:
  VLLM_SERVER_DEV_MODE=1 vllm serve MODEL --weight-transfer-config '{"backend": "weightcast"}'
Here:
  python with_vllm.py MODEL THIS_HOST http://gpu01:8000 http://gpu02:8000
"""

import json
import sys
import urllib.request

from transformers import AutoModelForCausalLM

import weightcast

name, host, *servers = sys.argv[1:]


def post(route: str, **body: object) -> None:
    for server in servers:
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{server}/{route}", json.dumps(body).encode(), headers)
        urllib.request.urlopen(request, timeout=600).close()


model = AutoModelForCausalLM.from_pretrained(name)
with weightcast.Publisher(port=0) as publisher:
    post("init_weight_transfer_engine", init_info={"address": f"{host}:{publisher.port}"})
    for step in (1, 2, 3):
        # A trainer would change the model here.
        publisher.publish(model.named_parameters(), version=step)
        publisher.wait(timeout=600)  # the servers go on generating meanwhile
        post("pause?mode=keep")
        post("start_weight_update")
        post("update_weights", update_info={"version": step})
        post("finish_weight_update", weight_version=str(step))
        post("resume")
        print(f"the servers have version {step}")
