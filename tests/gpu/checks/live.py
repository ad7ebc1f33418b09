"""Live weights from a GPU. These need torch, and a kit that was made for this Python."""

import ctypes
import statistics
import sys
import time

from harness import BUILD, PATIENCE


def import_package():
    kit = BUILD.parent
    for library in sorted(kit.glob("lib/*/*")):
        try:
            ctypes.CDLL(library.name)
        except OSError:
            ctypes.CDLL(str(library))
    sys.path.insert(0, str(kit / "package"))
    try:
        import weightcast
    except ImportError as error:
        wanted = "KIT_PYTHON=python{}.{}".format(*sys.version_info)
        raise AssertionError(f"make the kit again, with {wanted}") from error
    return weightcast


def connect(rig):
    weightcast, token = import_package(), rig.wc.environment["WEIGHTCAST_TOKEN"]
    publisher = weightcast.Publisher("127.0.0.1:0", token=token)
    return publisher, weightcast.Subscriber(f"127.0.0.1:{publisher.port}", token=token)


def assert_same(got, expected):
    import torch

    def bytes_of(tensor):
        return (
            tensor.cpu().clone(memory_format=torch.contiguous_format).reshape(-1).view(torch.uint8)
        )

    assert list(got) == list(expected)
    for name, tensor in expected.items():
        assert (got[name].dtype, got[name].shape) == (tensor.dtype, tensor.shape), name
        assert torch.equal(bytes_of(got[name]), bytes_of(tensor)), name


def check_tensors_of_every_kind(rig):
    import torch

    large = torch.randn(7001, 7001, device="cuda").bfloat16()
    kinds = [torch.bool, torch.int64, torch.float16, torch.float8_e4m3fn, torch.complex64]
    tensors = {str(kind): torch.arange(9.0, device="cuda").to(kind) for kind in kinds} | {
        "large": large,
        "on the host": torch.ones(3),
        "tied": large[:],
        "transposed": large.T,
        "parameter": torch.nn.Parameter(torch.ones(5, device="cuda")),
        "empty": torch.zeros(0, 3, device="cuda"),
        "scalar": torch.tensor(1.5, device="cuda"),
    }
    publisher, subscriber = connect(rig)
    with subscriber, publisher:
        for given in (tensors, iter(tensors.items())):
            large[::97] += 1
            publisher.publish(given)
            got = subscriber.next(PATIENCE).tensors
            assert_same(got, tensors)
            assert got["tied"].data_ptr() == got["large"].data_ptr()


def check_a_generator_that_gathers_into_one_buffer_on_another_stream(rig):
    import torch

    buffer = torch.zeros(50 << 20, dtype=torch.uint8, device="cuda")
    side = torch.cuda.Stream()

    def gather():
        for number in range(1, 5):
            with torch.cuda.stream(side):
                torch.cuda._sleep(50_000_000)  # so that the tensor is not ready when it is given
                buffer.fill_(number)
            torch.cuda.current_stream().wait_stream(side)
            yield str(number), buffer

    publisher, subscriber = connect(rig)
    with subscriber, publisher:
        torch.cuda.synchronize()
        publisher.publish(gather())
        expected = {str(number): torch.full_like(buffer, number) for number in range(1, 5)}
        assert_same(subscriber.next(PATIENCE).tensors, expected)


def check_against_a_bare_copy_to_the_host(rig):
    import torch

    def seconds_for(work):
        torch.cuda.synchronize()
        began = time.perf_counter()
        work()
        torch.cuda.synchronize()
        return time.perf_counter() - began

    whole = (0.02 * torch.randn(64, 4096, 8192, device="cuda")).bfloat16()
    tensors = {f"layer.{number}": layer for number, layer in enumerate(whole)}
    pinned = torch.empty_like(whole, device="cpu", pin_memory=True)
    bare = min(seconds_for(lambda: pinned.copy_(whole, non_blocking=True)) for _ in range(3))
    pageable = min(seconds_for(whole.cpu) for _ in range(2))
    publisher, subscriber = connect(rig)
    holds, arrivals = [], []
    with subscriber, publisher:
        for _ in range(6):
            for layer in whole:
                layer.view(torch.int16).add_(torch.rand(layer.shape, device="cuda") < 0.01)
            holds.append(seconds_for(lambda: publisher.publish(tensors)))
            began = time.perf_counter()
            update = subscriber.next(PATIENCE)
            arrivals.append(time.perf_counter() - began)
        assert_same(update.tensors, tensors)
    hold = statistics.median(holds[1:])
    rig.figures |= {
        "bytes": whole.nbytes,
        "bare_copy_to_pinned_memory_s": round(bare, 4),
        "tensor_cpu_s": round(pageable, 4),
        "first_publish_s": round(holds[0], 4),
        "publish_of_a_step_s": round(hold, 4),
        "over_the_bare_copy": round(hold / bare, 3),
        "from_then_until_a_subscriber_has_it_s": round(statistics.median(arrivals[1:]), 4),
    }
