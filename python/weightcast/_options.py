"""The command line's flags as keywords, and their way into the library's options."""

from __future__ import annotations

import difflib
import enum
import logging
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

from weightcast import _native
from weightcast._nccl import find_nccl
from weightcast._results import Progress, UsageError, usage_error

PROGRAM = Path(__file__).parent / "bin" / "weightcast"
LOG = logging.getLogger("weightcast")

AnyPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Sources = AnyPath | Sequence[AnyPath]


class AccessKeywords(TypedDict, total=False):
    interface: str | Sequence[str] | None
    token: str | None
    token_file: AnyPath | None
    no_auth: bool
    tls: bool
    peer_timeout: float | None
    quiet: bool
    verbose: bool


class ConnectionKeywords(AccessKeywords, total=False):
    port_range: str | tuple[int, int] | None
    status_address: str | None
    join_timeout: float | None


class RankKeywords(ConnectionKeywords, total=False):
    rank: int | None
    world_size: int | None
    coordinator: str | None
    alone: bool


class GroupKeywords(RankKeywords, total=False):
    hosts: str | Sequence[str] | None
    hostfile: AnyPath | None
    rsh: str | None
    local: int | None
    min_members: int | None
    locality: str | None


class LinkKeywords(TypedDict, total=False):
    transport: str | None
    rdma_device: str | Sequence[str] | None
    buffers: int | None
    streams: int | None
    compress: Literal["auto", "always", "never"] | None
    limit_rate: int | str | None
    cancellation: _native.Cancellation | None


class TensorKeywords(LinkKeywords, total=False):
    root: int | None
    call_id: str | None
    gpu: int | None
    chunk_size: int | str | None
    trace: AnyPath | None
    timeout: float | None
    allow_partial: bool
    on_progress: Callable[[Progress], object] | None


class TransferKeywords(TensorKeywords, total=False):
    include: str | Sequence[str] | None
    exclude: str | Sequence[str] | None
    dry_run: bool
    delete: bool
    reuse: Sources | None
    link: AnyPath | None
    keep: int | None
    on_conflict: Literal["error", "first"] | None
    require_all: bool
    request_payer: bool
    via: str | None
    hf_cache: bool | AnyPath | None
    bench_mode: Literal["sender", "receiver", "memory"] | None
    direct_io: Literal["auto", "always", "never"] | None
    no_sync: bool


class Keywords(GroupKeywords, TransferKeywords, total=False):
    pass


class PullKeywords(Keywords, total=False):
    or_alone: bool


class GroupTensorKeywords(GroupKeywords, TensorKeywords, total=False):
    pass


class LiveKeywords(AccessKeywords, LinkKeywords, total=False):
    locality: str | None


class SubscriberKeywords(LiveKeywords, total=False):
    port_range: str | tuple[int, int] | None
    join_timeout: float | None


def as_list(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | bytes | os.PathLike) else list(value)


def _not_empty(value: Any) -> Any:
    """An unset variable must not quietly turn into a default."""
    if not os.fspath(value):
        raise usage_error("the value is an empty string", "give one, or leave it out")
    return value


def _each(convert: Callable[[Any], Iterable[Any]]) -> Callable[[Any], list[Any]]:
    def convert_all(value: Any) -> list[Any]:
        return [item for text in as_list(value) for item in convert(_not_empty(text))]

    return convert_all


def _amount(parse: Callable[[str], int]) -> Callable[[Any], int]:
    return lambda value: parse(value if isinstance(value, str) else str(int(value)))


def _choice(choices: type[enum.Enum]) -> Callable[[Any], enum.Enum]:
    def choose(name: Any) -> enum.Enum:
        if name not in choices.__members__:
            raise usage_error(
                f"{name!r} is not a choice", f"give {' or '.join(choices.__members__)}"
            )
        return choices[name]

    return choose


def _port_range(value: Any) -> _native.PortRange:
    return _native.parse_port_range(value if isinstance(value, str) else "{}-{}".format(*value))


def _same(value: Any) -> Any:
    return value


_texts = _each(lambda text: [text])
_items = _each(lambda text: text.split(","))

# By keyword, the library's name for it and the way to its value.
_Fields = Mapping[str, tuple[str, Callable[[Any], Any]]]
_GROUP_FIELDS: _Fields = {
    "interface": ("interfaces", _items),
    "port_range": ("port_range", _port_range),
    "hosts": ("hosts", _each(_native.parse_host_list)),
    **{
        name: (name, _same)
        for name in ("rank", "world_size", "local", "min_members", "peer_timeout", "join_timeout")
    },
    **{
        name: (name, _not_empty)
        for name in ("coordinator", "rsh", "token", "token_file", "status_address", "locality")
    },
    **{name: (name, bool) for name in ("alone", "or_alone", "no_auth", "tls")},
}
_TRANSFER_FIELDS: _Fields = {
    "dry_run": ("dry_run", bool),
    "delete": ("delete_extra", bool),
    "require_all": ("require_all", bool),
    "request_payer": ("request_payer", bool),
    "via": ("via", _not_empty),
    "call_id": ("call_id", lambda value: _not_empty(str(value))),
    "no_sync": ("sync", lambda value: not value),
    "link": ("link", _not_empty),
    "on_conflict": ("on_conflict", _choice(_native.OnConflict)),
    "transport": ("transport", _choice(_native.Transport)),
    "compress": ("compress", _choice(_native.Compression)),
    "direct_io": ("direct_io", _choice(_native.DirectIo)),
    "bench_mode": ("bench_mode", _choice(_native.BenchMode)),
    "trace": ("trace", _not_empty),
    "rdma_device": ("rdma_devices", _items),
    "chunk_size": ("chunk_size", _amount(_native.parse_size)),
    "limit_rate": ("limit_rate", _amount(_native.parse_rate)),
    **{name: (name, _texts) for name in ("include", "exclude", "reuse")},
    **{
        name: (name, _same)
        for name in ("root", "gpu", "buffers", "streams", "keep", "timeout", "cancellation")
    },
}


def _fill(target: object, fields: _Fields, keywords: Mapping[str, Any]) -> None:
    for keyword, (name, convert) in fields.items():
        if (value := keywords.get(keyword)) is None:
            continue
        try:
            setattr(target, name, convert(value))
        except UsageError as error:
            raise usage_error(f"{keyword}: {error.cause}", error.remedy) from None
        except (TypeError, ValueError, IndexError):
            shown = type(value).__name__ if keyword == "token" else repr(value)
            raise usage_error(
                f"{keyword} cannot be {shown}",
                "see the flag of that name in 'weightcast broadcast --help'",
            ) from None


def require_known(keywords: Iterable[str], *kinds: type) -> None:
    known = [name for kind in kinds for name in kind.__annotations__]
    for keyword in keywords:
        if keyword in known:
            continue
        if keyword in PullKeywords.__annotations__:
            raise TypeError(f"the keyword {keyword!r} does not go with this call")
        guesses = "".join(
            f"; did you mean {guess!r}?" for guess in difflib.get_close_matches(keyword, known, 1)
        )
        raise TypeError(f"there is no keyword {keyword!r}{guesses}")


def only(kind: type, keywords: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in keywords.items() if name in kind.__annotations__}


def group_options(keywords: Mapping[str, Any]) -> _native.GroupOptions:
    options = _native.GroupOptions()
    options.program = PROGRAM
    if keywords.get("or_alone"):
        options.join_timeout = _native.WAIT_BEFORE_GOING_ALONE
    _fill(options, _GROUP_FIELDS, keywords)
    if keywords.get("hostfile") is not None:
        options.add_host_file(keywords["hostfile"])
    quiet, verbose = keywords.get("quiet"), keywords.get("verbose")

    def log(is_warning: bool, text: str) -> None:
        if verbose and not is_warning:
            print(f"weightcast: {text}", file=sys.stderr)
        else:
            LOG.log(logging.WARNING if is_warning and not quiet else logging.DEBUG, "%s", text)

    options.set_on_log(log)
    return options


def transfer_options(keywords: Mapping[str, Any]) -> _native.TransferOptions:
    options = _native.Transfer().options
    _fill(options, _TRANSFER_FIELDS, keywords)
    if keywords.get("transport") == "nccl":
        find_nccl()
    if on_progress := keywords.get("on_progress"):
        options.set_on_progress(on_progress)
    return options


def live_options(keywords: Mapping[str, Any]) -> _native.LiveOptions:
    options = _native.LiveOptions()
    options.group, options.transfer = group_options(keywords), transfer_options(keywords)
    return options


def transfer_of(
    operation: _native.Operation,
    sources: Sources,
    destination: AnyPath | None,
    keywords: Mapping[str, Any],
) -> _native.Transfer:
    transfer = _native.Transfer()
    transfer.operation = operation
    transfer.options = transfer_options(keywords)
    if (cache := keywords.get("hf_cache")) not in (None, False):
        if destination is not None:
            raise usage_error(
                "there is both a destination and hf_cache",
                "give one of them; hf_cache may be a folder",
            )
        transfer.options.hf_cache = True
        destination = None if cache is True else cache
    transfer.source, *transfer.replicas = [os.fspath(source) for source in as_list(sources)] or [""]
    if destination is not None:
        transfer.destination = _not_empty(destination)
    return transfer
