"""Live weights with real PyTorch, on the CPU."""

import os
import re
import subprocess
import textwrap

import pytest
from clusters import PACKAGE, python_with, pytorch_program
from harness import CHECKOUT

PRELUDE = """
import sys, ml_dtypes, pytest, safetensors.torch, torch, weightcast
publisher = weightcast.Publisher("127.0.0.1:0")
address = f"127.0.0.1:{publisher.port}"

def assert_same(got, expected):
    def bytes_of(tensor):
        dense = tensor.detach().resolve_conj().clone(memory_format=torch.contiguous_format)
        return dense.reshape(-1).view(torch.uint8).tolist()
    assert set(got) == set(expected)
    for name, tensor in expected.items():
        assert (got[name].dtype, got[name].shape) == (tensor.dtype, tensor.shape), name
        assert bytes_of(got[name]) == bytes_of(tensor), name
"""


@pytest.fixture
def run(tmp):
    packages = ["ml_dtypes", "pytest", "safetensors", "transformers"]
    python = python_with("live-tools", packages, pytorch_program("python"))
    env = os.environ | {"PYTHONPATH": str(PACKAGE), "WEIGHTCAST_TOKEN": os.urandom(16).hex()}

    def start(*arguments):
        return subprocess.check_output(
            [python, *arguments], cwd=tmp, env=env, text=True, timeout=900
        )

    return start


def script(text):
    return ["-W", "error", "-c", PRELUDE + textwrap.dedent(text)]


def test_every_type_that_safetensors_has_arrives_and_is_saved(run):
    text = """
    from weightcast._dtypes import NAMES
    for ours, theirs in safetensors.torch._TYPES.items():
        assert f"torch.{NAMES[ours]}" == str(theirs)
    ones = torch.tensor([1, 0, 0, 1] * 12, dtype=torch.uint8).reshape(2, 24)
    tensors = {name: ones.clone().view(getattr(torch, name)) for name in NAMES.values()} | {
        "odd": torch.ones(3, dtype=torch.uint8),
        "transposed": torch.arange(6.0).reshape(2, 3).T,
        "one of a column": torch.arange(6.0).reshape(2, 3)[1:, 1],
        "conjugate": torch.tensor([1j]).conj(),
        "parameter": torch.nn.Parameter(torch.ones(2)),
        "empty": torch.zeros(0, 3),
        "scalar": torch.tensor(3),
    }
    tensors["tied"] = tensors["bfloat16"]
    publisher.publish(tensors)
    update = weightcast.Subscriber(address).next()
    assert_same(update.tensors, tensors)
    assert update.tensors["tied"].data_ptr() == update.tensors["bfloat16"].data_ptr()
    update.save("saved")
    assert_same(safetensors.torch.load_file("saved/model.safetensors"), tensors)

    arrays = weightcast.Subscriber(address, "numpy", ["bfloat16", "float8_*"]).next().tensors
    assert arrays["bfloat16"].dtype == ml_dtypes.bfloat16
    publisher.publish(arrays)
    update = weightcast.Subscriber(address, include="*").next()
    assert_same(update.tensors, {name: tensors[name] for name in arrays})
    own = weightcast.broadcast_tensors(tensors, alone=True)
    assert_same(own, tensors)
    assert own["tied"].data_ptr() != own["bfloat16"].data_ptr()
    """
    run(*script(text))


def test_the_way_from_a_gpu_with_a_stand_in(run):
    """Only the order of the pieces in the two buffers. The GPU kit runs the real one."""
    text = """
    import dataclasses, types
    from weightcast import _tensor_input as module
    make_dense, empty = module._make_dense, torch.empty
    module._make_dense = lambda name, value: dataclasses.replace(
        make_dense(name, value), on_gpu=name != "host" and value.numel() > 0
    )
    module._PIECE_BYTES, module._LEAST_TIED_BYTES = 1000, 0
    torch.empty = lambda *size, pin_memory=False, **how: empty(*size, **how)
    torch.cuda.current_stream = lambda device: types.SimpleNamespace(synchronize=lambda: None)
    large, subscriber = torch.randn(301, 301), weightcast.Subscriber(address)
    tensors = {"large": large, "tied": large, "host": torch.ones(3), "transposed": large.T}
    tensors |= {"scalar": torch.tensor(1.5), "empty": torch.zeros(0), "last": torch.ones(999)}
    for given in (tensors, iter(tensors.items())):
        large += 1
        publisher.publish(given)
        assert_same(subscriber.next().tensors, tensors)
    """
    run(*script(text))


def test_writing_to_an_update_harms_nobody(run):
    text = """
    careless, other = weightcast.Subscriber(address), weightcast.Subscriber(address)
    weights = torch.arange(100_000.0)
    for _ in range(2):
        weights[7] += 1
        publisher.publish({"w": weights})
        got = careless.next().tensors["w"]
        assert torch.equal(got, weights)
        got.zero_()
        assert torch.equal(other.next().tensors["w"], weights)
    """
    run(*script(text))


def test_tensors_without_plain_data_are_refused(run):
    text = """
    from torch.distributed.tensor import distribute_tensor, init_device_mesh
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    freed = torch.ones(9)[4:]
    freed.untyped_storage().resize_(0)  # as FSDP does
    for tensor, words in [
        (torch.ones(2, device="meta"), "not a dense tensor that has data"),
        (torch.ones(2).to_sparse(), "not a dense tensor"),
        (torch.ones(2, dtype=torch.complex128), "complex128, which safetensors lacks"),
        (freed, "without memory of its own"),
        (distribute_tensor(torch.ones(2), init_device_mesh("cpu", [1])), "give its full_tensor"),
    ]:
        with pytest.raises(weightcast.UsageError, match=words):
            publisher.publish({"w": tensor})
    assert publisher.status().version is None
    """
    run(*script(text))


def test_the_example_trains_while_workers_generate_and_one_is_replaced(run):
    out = run(CHECKOUT / "examples/live/train_and_generate.py")
    last = dict(re.findall(r"worker (\w), version 8: (.*)", out))
    assert sorted(last) == ["A", "C", "D"]
    assert len(set(last.values())) == 1
    assert len(set(re.findall(r"version \d: (.*)", out))) > 1
    assert max(map(float, re.findall(r"([\d.]+)% of the model", out)[1:])) < 10
