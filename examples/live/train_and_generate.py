"""Trains a small model, while three workers generate text with each new version of it.

python train_and_generate.py [MODEL]

One worker is killed on the way, and another takes its place. All run on this machine, and need
torch and transformers. On a cluster, only the address would differ.
"""

import multiprocessing
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import weightcast

MODEL = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "The fastest way to move weights is"
LESSON = f"{PROMPT} to send only those that have changed."
STEPS = 8


def work(name: str, address: str) -> None:
    torch.set_num_threads(1)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
    prompt = tokenizer(PROMPT, return_tensors="pt")
    with weightcast.Subscriber(address) as subscriber:
        for update in subscriber:
            changed = {name: update.tensors[name] for name in update.changed}
            model.load_state_dict(changed, strict=False)
            tokens = model.generate(**prompt, max_new_tokens=8, do_sample=False)
            text = tokenizer.decode(tokens[0])
            sys.stdout.write(f"worker {name}, version {update.version}: {text!r}\n")
            sys.stdout.flush()


def train() -> None:
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    batch = AutoTokenizer.from_pretrained(MODEL)(LESSON, return_tensors="pt").input_ids
    with weightcast.Publisher(port=0) as publisher:

        def start(name: str) -> multiprocessing.Process:
            worker = multiprocessing.Process(
                target=work, args=[name, f"localhost:{publisher.port}"], daemon=True
            )
            worker.start()
            return worker

        workers = [start(name) for name in "ABC"]
        for step in range(1, STEPS + 1):
            loss = model(batch, labels=batch).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            sent = publisher.status().wire_bytes_sent
            served = ((name, each.bfloat16()) for name, each in model.named_parameters())
            publisher.publish(served, version=step)
            publisher.wait(subscribers=3, timeout=600)
            status = publisher.status()
            share = (status.wire_bytes_sent - sent) / status.bytes
            print(f"step {step}: loss {loss.item():.2f}, {share:.1%} of the model sent", flush=True)
            if step == STEPS // 2:
                print("killing worker B, and starting D", flush=True)
                workers[1].kill()
                workers[1].join()
                workers[1] = start("D")
    for worker in workers:
        worker.join()


if __name__ == "__main__":
    multiprocessing.set_start_method("spawn")
    train()
