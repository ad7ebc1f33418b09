"""Hands the caller's tensors to the library. It imports neither torch nor numpy."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any

from weightcast import _native
from weightcast._dtypes import BY_NAME
from weightcast._results import UsageError, usage_error

Tensors = Mapping[str, Any] | Iterable[tuple[str, Any]]

# Of each pinned buffer. The first copy and the last pass over a buffer overlap with nothing.
_PIECE_BYTES = 32 << 20
# Of a generator's tensors. Small ones, such as norms and biases, are often equal by chance.
_LEAST_TIED_BYTES = 1 << 20


@dataclasses.dataclass(slots=True)
class _Dense:
    """A tensor whose bytes lie row by row, on the host or on a GPU."""

    dtype: str
    shape: list[int]
    owner: Any = None  # of the bytes
    address: int = 0
    size: int = 0
    place: Hashable = None  # the same for those that show the same memory in the same way
    is_copy: bool = True
    on_gpu: bool = False


def _refusal(name: str, what: str, remedy: str) -> UsageError:
    return usage_error(f"{name!r} is {what}", remedy)


def _dtype(name: str, theirs: str) -> str:
    if theirs not in BY_NAME:
        raise _refusal(name, f"of the type {theirs}, which safetensors lacks", "convert it first")
    return BY_NAME[theirs]


def _make_dense_torch(torch: Any, name: str, tensor: Any) -> _Dense:
    if type(tensor) is not torch.Tensor and hasattr(tensor, "full_tensor"):
        raise _refusal(name, "a DTensor", "give its full_tensor(), which every rank has to call")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta:
        raise _refusal(name, "not a dense tensor that has data", "convert or load it first")
    dtype, shape = _dtype(name, str(tensor.dtype).removeprefix("torch.")), list(tensor.shape)
    if dtype == "F4":
        shape = [*shape[:-1], 2 * (shape[-1] if shape else 1)]
    if not (size := tensor.nbytes):
        return _Dense(dtype, shape)
    if not (address := tensor.data_ptr()) or not tensor.untyped_storage().nbytes():
        raise _refusal(name, "a tensor without memory of its own", "gather or convert it first")
    lazy, on_gpu = (tensor.is_conj(), tensor.is_neg()), tensor.is_cuda
    place = (tensor.device, address, dtype, *shape, tensor.stride(), lazy)
    if any(lazy) or not tensor.is_contiguous() or not (on_gpu or tensor.is_cpu):
        tensor = tensor.detach().resolve_conj().resolve_neg().contiguous()
        tensor = tensor if on_gpu else tensor.cpu()
    dense = tensor.data_ptr()
    return _Dense(dtype, shape, tensor, dense, size, place, dense != address, on_gpu)


def _make_dense_numpy(numpy: Any, name: str, value: Any) -> _Dense:
    array = numpy.asarray(value)
    dtype = _dtype(name, array.dtype.name)
    if not array.size:
        return _Dense(dtype, list(array.shape))
    address = array.ctypes.data
    place = (
        None
        if isinstance(value, numpy.generic)
        else (address, array.dtype, array.shape, array.strides)
    )
    little_endian = array.dtype.newbyteorder("<") if array.dtype.byteorder == ">" else array.dtype
    dense = numpy.asarray(array, little_endian, order="C")
    return _Dense(
        dtype, list(array.shape), dense, dense.ctypes.data, dense.nbytes, place, dense is not array
    )


def _make_dense(name: str, value: Any) -> _Dense:
    # A program that has not imported one of them has none of its tensors.
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return _make_dense_torch(torch, name, value)
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray | numpy.generic):
        return _make_dense_numpy(numpy, name, value)
    raise _refusal(
        name,
        f"a {type(value).__name__}, and no tensor",
        "give a torch tensor or a numpy array, or pass it in the metadata",
    )


def _guarded(items: Iterable[Any]) -> Iterator[Any]:
    try:
        yield from items
    except Exception as error:
        cause = f"the tensors could not be read: {error!r}"
        raise usage_error(cause, "nothing was sent; see the exception above") from error


def _pairs(tensors: Tensors | None) -> Iterator[tuple[str, Any]]:
    remedy = "give a mapping such as model.state_dict(), or pairs of a name and a tensor"
    if not isinstance(tensors, Iterable):
        raise usage_error(f"the tensors cannot be a {type(tensors).__name__} here", remedy)
    for pair in _guarded(tensors.items() if isinstance(tensors, Mapping) else tensors):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise usage_error(f"a {type(pair).__name__} is no pair", remedy)
        if not isinstance(pair[0], str):
            raise usage_error(f"a tensor's name cannot be a {type(pair[0]).__name__}", remedy)
        yield require_text(pair[0]), pair[1]
        del pair  # before a generator makes the next


def require_text(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise usage_error(f"{text!r} is not valid Unicode", "change it") from None
    return text


class TensorInput:
    """Keeps the pinned buffers from one version to the next."""

    def __init__(self) -> None:
        self._buffers: list[Any] = []
        self._copied: Any = None  # the part of the last one that the writer has yet to get

    @contextlib.contextmanager
    def source(self, tensors: Tensors | None) -> Iterator[Callable[[_native.TensorWriter], None]]:
        """For one call of the library, which has to end inside the block."""
        borrowed: list[Any] = []
        try:
            yield functools.partial(self._write, tensors, borrowed)
        finally:
            borrowed.clear()

    def _write(
        self, tensors: Tensors | None, borrowed: list[Any], writer: _native.TensorWriter
    ) -> None:
        self._copied = None
        # A generator may give each tensor the memory of the last, so then the bytes decide.
        all_exist_at_once = type(tensors) in (dict, collections.OrderedDict)
        names: dict[Hashable, str] = {}
        for name, value in _pairs(tensors):
            dense = _make_dense(name, value)
            may_be_tied = dense.place and (all_exist_at_once or dense.size >= _LEAST_TIED_BYTES)
            like = names.get(dense.place) if may_be_tied else None
            names[dense.place] = name
            if like is not None and all_exist_at_once:
                self._flush(writer)
                writer.tie(name, like)
            elif dense.on_gpu:
                self._write_from_gpu(name, dense, like, writer)
            elif all_exist_at_once and not dense.is_copy:
                self._flush(writer)
                borrowed.append(dense.owner)
                writer.borrow(name, dense.dtype, dense.shape, dense.address, dense.size)
            else:
                self._flush(writer)
                writer.add(name, dense.dtype, dense.shape, like)
                writer.append(dense.address, dense.size)
            del value, dense
        self._flush(writer)

    def _flush(self, writer: _native.TensorWriter) -> None:
        copied, self._copied = self._copied, None
        if copied is not None:
            writer.append(copied.data_ptr(), len(copied))

    def _write_from_gpu(
        self, name: str, dense: _Dense, like: str | None, writer: _native.TensorWriter
    ) -> None:
        """Each piece is copied while the writer takes the one before, of whichever tensor."""
        torch = sys.modules["torch"]
        while len(self._buffers) < 2:
            with torch.inference_mode(False):  # or they could not be written outside it later
                pinned = torch.empty(_PIECE_BYTES, dtype=torch.uint8, device="cpu", pin_memory=True)
            self._buffers.append(pinned)
        # The caller's stream, on which the tensor may still be being computed.
        stream = torch.cuda.current_stream(dense.owner.device)
        # view(-1) would keep any stride that a single element has.
        data = dense.owner.detach().as_strided([dense.owner.numel()], [1]).view(torch.uint8)
        for index, piece in enumerate(data.split(_PIECE_BYTES)):
            self._buffers.reverse()
            copy = self._buffers[0][: len(piece)].copy_(piece, non_blocking=True)
            try:
                self._flush(writer)
                if index == 0:
                    writer.add(name, dense.dtype, dense.shape, like)
            finally:
                stream.synchronize()
            self._copied = copy
