"""Setting up a group and making its first transfer, in one call on the driver."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import ray
from ray.exceptions import RayTaskError

from weightcast._options import AnyPath, ConnectionKeywords, as_list
from weightcast._results import Error
from weightcast.ray._actor import ACTOR_CLASS

_FOR_SETUP = {"nodes", "min_nodes", "src_node_ip", "transport", *ConnectionKeywords.__annotations__}


def broadcast_files(
    src_path: AnyPath,
    dst_dir: AnyPath | None = None,
    chunk_size: int | str | None = None,
    num_buffers: int | None = None,
    master_port: int | None = None,
    worker_options: Mapping[str, Any] | None = None,
    bench_mode: str | None = None,
    **options: Any,
) -> Any:
    """Sends the driver's files to every node, and returns the live FileTransferGroup.

    It takes the keywords of that actor's `setup` and `broadcast`. If it raises, nothing is left
    running.
    """
    arguments = (_anchored(src_path), _anchored(dst_dir), chunk_size, num_buffers, bench_mode)
    return _set_up_and_call("broadcast", arguments, master_port, worker_options, options)


def all_gather_files(
    src_dir: AnyPath,
    dst_dir: AnyPath | None = None,
    chunk_size: int | str | None = None,
    num_buffers: int | None = None,
    master_port: int | None = None,
    worker_options: Mapping[str, Any] | None = None,
    bench_mode: str | None = None,
    **options: Any,
) -> Any:
    """Gives every node all the nodes' files. Otherwise like `broadcast_files`."""
    arguments = (_anchored(src_dir), _anchored(dst_dir), chunk_size, num_buffers, bench_mode)
    return _set_up_and_call("all_gather", arguments, master_port, worker_options, options)


def _anchored(path: AnyPath | None) -> AnyPath | None:
    """The workers have another working directory."""
    return os.path.join(os.getcwd(), os.fsdecode(path)) if path else path


def _set_up_and_call(
    method: str,
    arguments: tuple[Any, ...],
    master_port: int | None,
    worker_options: Mapping[str, Any] | None,
    options: Mapping[str, Any],
) -> Any:
    group = ACTOR_CLASS.remote()
    for_setup = {name: value for name, value in options.items() if name in _FOR_SETUP}
    for_setup.setdefault("src_node_ip", ray.get_runtime_context().get_node_id())
    others = {name: value for name, value in options.items() if name not in _FOR_SETUP}
    for name in others.keys() & {"link", "trace"}:
        others[name] = _anchored(others[name])
    if others.get("reuse"):
        others["reuse"] = [_anchored(folder) for folder in as_list(others["reuse"])]
    try:
        ray.get(group.setup.remote(master_port, worker_options, **for_setup))
        ray.get(getattr(group, method).remote(*arguments, **others))
    except BaseException as error:
        ray.kill(group)
        if isinstance(error, RayTaskError) and isinstance(error.cause, Error):
            raise error.cause from None
        raise
    return group
