"""Letting one rank of each node go first."""

from __future__ import annotations

import functools
import os
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, ParamSpec, TypeVar, overload

from weightcast import _native
from weightcast._joining import options_for_job
from weightcast._options import RankKeywords, require_known
from weightcast._results import usage_error

if TYPE_CHECKING:
    from typing_extensions import Unpack

Scope = Literal["job", "node"]
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


class FirstRankPerNode:
    """Every rank runs the block, and local rank 0 of each node goes first. Also a decorator.

    The others enter when the first ranks of all nodes have left, or with scope="node" when their
    own node's has, however long that takes. They raise Error if it raises or dies. The value is
    true on a rank that went first, and in a process with no launcher. Inside the block, weightcast
    works alone.
    """

    def __init__(self, scope: Scope = "job", **options: Unpack[RankKeywords]) -> None:
        require_known(options, RankKeywords)
        if scope not in ("job", "node"):
            raise usage_error(f"scope: {scope!r} is not a choice", "give job or node")
        self._scope = scope
        self._options = options
        self._entered: list[
            tuple[_native.FirstRank, str | None]
        ] = []  # with the variable's old value

    def __enter__(self) -> bool:
        with options_for_job(self._options) as options:
            turn = _native.FirstRank(options, self._scope == "job")
        self._entered.append((turn, os.environ.get(_native.ALONE_VARIABLE)))
        os.environ[_native.ALONE_VARIABLE] = "1"
        return turn.is_first()

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        turn, earlier = self._entered.pop()
        if earlier is None:
            os.environ.pop(_native.ALONE_VARIABLE, None)
        else:
            os.environ[_native.ALONE_VARIABLE] = earlier
        if error is None or (isinstance(error, SystemExit) and error.code in (None, 0)):
            turn.leave()
        else:
            message = "".join(traceback.format_exception_only(error)).strip()
            turn.fail(message.encode(errors="backslashreplace").decode())

    def __call__(self, function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
        @functools.wraps(function)
        def in_turn(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
            with self:
                return function(*arguments, **keywords)

        return in_turn


@overload
def first_rank_per_node(
    scope: Callable[_Parameters, _Result], /
) -> Callable[_Parameters, _Result]: ...
@overload
def first_rank_per_node(
    scope: Scope = "job", **options: Unpack[RankKeywords]
) -> FirstRankPerNode: ...
def first_rank_per_node(
    scope: Scope | Callable[_Parameters, _Result] = "job", **options: Unpack[RankKeywords]
) -> FirstRankPerNode | Callable[_Parameters, _Result]:
    """Lets one rank of each node run a `with` block or a function before the node's other ranks.

    `scope` is "job" or "node"; see `FirstRankPerNode`. As a decorator, it needs no parentheses.
    """
    if callable(scope):
        return FirstRankPerNode(**options)(scope)
    return FirstRankPerNode(scope, **options)
