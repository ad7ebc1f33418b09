"""A version's bytes as torch tensors or numpy arrays. It imports only the one that is asked for."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from weightcast import _native
from weightcast._dtypes import NAMES
from weightcast._results import usage_error

Framework = Literal["torch", "numpy"]


def default_framework() -> Framework:
    if "torch" in sys.modules:
        return "torch"
    return "numpy" if "numpy" in sys.modules or not importlib.util.find_spec("torch") else "torch"


def import_framework(name: str) -> Any:
    if name not in ("torch", "numpy"):
        raise usage_error(f"framework: {name!r} is not a choice", "give torch or numpy")
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise usage_error(
            f"framework: {name} cannot be imported ({error})", "install it, or give the other"
        ) from error


def _as_torch(torch: Any, dtype: str, shape: list[int], data: memoryview) -> Any:
    theirs = getattr(torch, NAMES[dtype])
    if dtype == "F4":
        shape = [*shape[:-1], shape[-1] // 2]
    if not data.nbytes:
        return torch.empty(shape, dtype=theirs, device="cpu")
    return torch.frombuffer(data, dtype=torch.uint8).view(theirs).reshape(shape)


def _as_numpy(numpy: Any, dtype: str, shape: list[int], data: memoryview) -> Any:
    name = NAMES[dtype]
    is_extra = name.startswith(("bfloat", "float8", "float4"))
    theirs = getattr(importlib.import_module("ml_dtypes"), name) if is_extra else name
    return numpy.frombuffer(data.toreadonly(), dtype=theirs).reshape(shape)


def independent_tensors(update: _native.Update, framework: Any) -> dict[str, Any]:
    """For a caller who may write to them. Two that have travelled as one may be equal by chance."""
    tensors = dict(TensorMap(update, framework))
    if framework.__name__ == "numpy":
        return tensors  # which cannot be written to
    first = {tensor.data_ptr(): name for name, tensor in reversed(tensors.items())}
    return {
        name: each if first[each.data_ptr()] == name else each.clone()
        for name, each in tensors.items()
    }


class TensorMap(Mapping[str, Any]):
    """Makes each tensor when it is first asked for, without a copy."""

    def __init__(self, update: _native.Update, framework: Any) -> None:
        self._update = update
        self._framework = framework
        self._indices = {name: index for index, name in enumerate(update.names())}
        self._made: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._made:
            dtype, shape, buffer = self._update.tensor(self._indices[name])
            make = _as_torch if self._framework.__name__ == "torch" else _as_numpy
            try:
                self._made[name] = make(self._framework, dtype, shape, memoryview(buffer))
            except (KeyError, AttributeError, ImportError) as error:
                raise usage_error(
                    f"{name!r} is of the type {dtype}, which this {self._framework.__name__} lacks",
                    "use a recent torch, or for numpy install ml_dtypes",
                ) from error
        return self._made[name]

    def __contains__(self, name: object) -> bool:
        return name in self._indices

    def __iter__(self) -> Iterator[str]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)

    def __repr__(self) -> str:
        return f"<{len(self)} tensors>"
