"""Functions that move data without arithmetic. `shapes` owns their rules; NumPy makes the result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from itertools import accumulate
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from numba_kernels.ops import intake
from numba_kernels.ops.annotations import Out
from numba_kernels.ops.blocked import Blocked
from numba_kernels.ops.dispatch import Deferred
from numba_kernels.ops.explain import EXPLAINERS
from numba_kernels.ops.out import clean_out, unwrapped
from numba_kernels.ops.targets import current_target
from shapes import dtypes, options
from shapes.broadcast import read_shape
from shapes.movement import rules
from shapes.plan import Draft, Plan
from shapes.view import Shape

_Arguments = ParamSpec("_Arguments")
_Made = TypeVar("_Made")


class _Move(NamedTuple, Generic[_Made]):
    """A validated movement, which `make` carries out."""

    kernel: str
    shape: Shape
    dtype: str
    make: Callable[[], _Made]
    operands: Sequence[Any] = ()
    options: dict[str, Any] | None = None
    """With the operands, what a graph needs to make the same move."""
    out: Any = None


def _movement(describe: Callable[_Arguments, _Move[_Made]]) -> Callable[_Arguments, _Made]:
    op = describe.__name__

    def plan_for(move: _Move) -> Plan:
        draft = Draft(op, current_target(), out=intake.view_of(op, clean_out(op, move.out)))
        draft.result(move.shape, move.dtype)
        draft.choose(move.kernel, "no kernel is needed: NumPy makes the result")
        return draft.finish()

    @wraps(describe)
    def function(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Any:
        move = describe(*args, **kwargs)
        for operand in move.operands:
            if isinstance(operand, Deferred):
                traced_as = "reshape" if op == "squeeze" else op
                return operand.take_over_move(traced_as, list(move.operands), move.out, move.options or {})
        plan_for(move)
        made: Any = move.make()
        if (out := unwrapped(op, move.out)) is None:
            return made
        np.copyto(out, made)
        return out

    EXPLAINERS[function] = lambda *args, **kwargs: plan_for(describe(*args, **kwargs))
    return function


def _take_in(op: str, x: Any) -> tuple[Any, str]:
    """A Blocked stays one until the movement is made."""
    array: Any = x if isinstance(x, Blocked | Deferred) else intake.as_ndarray(op, "x", x)
    return array, intake.type_name(op, "x", array.dtype)


@_movement
def reshape(x: ArrayLike, shape: int | Sequence[int]) -> _Move[np.ndarray]:
    """x with another shape, as a view where NumPy would give one. One size may be -1.

    >>> nk.reshape(np.ones(6), (2, -1)).shape
    (2, 3)
    """
    array, dtype = _take_in("reshape", x)
    new = rules.reshape(array.shape, shape)
    return _Move("view", new, dtype, lambda: np.asarray(array).reshape(new), [array], {"to": new})


@_movement
def expand(x: ArrayLike, shape: int | Sequence[int]) -> _Move[np.ndarray]:
    """A read-only view of x broadcast to `shape`, in which -1 keeps an axis that x has.

    >>> nk.expand([1, 2], (3, -1)).shape
    (3, 2)
    """
    array, dtype = _take_in("expand", x)
    new = rules.expand(array.shape, shape)
    return _Move("view", new, dtype, lambda: np.broadcast_to(array, new), [array], {"to": new})


@_movement
def squeeze(x: ArrayLike, axis: int | Sequence[int] | None = None) -> _Move[np.ndarray]:
    """A view of x without the given axes of size 1, or without all of them.

    >>> nk.squeeze(np.ones((1, 3, 1)), 0).shape
    (3, 1)
    """
    array, dtype = _take_in("squeeze", x)
    new = rules.squeeze(array.shape, axis)
    return _Move("view", new, dtype, lambda: np.asarray(array).reshape(new), [array], {"to": new})


@_movement
def transpose(x: ArrayLike, axes: Sequence[int] | None = None) -> _Move[np.ndarray]:
    """A view of x with its axes in the given order, or reversed.

    >>> nk.transpose(np.ones((2, 3, 4)), (2, 0, 1)).shape
    (4, 2, 3)
    """
    array, dtype = _take_in("transpose", x)
    order = rules.transpose_axes(array.shape, axes)
    return _Move(
        "view",
        tuple(array.shape[i] for i in order),
        dtype,
        lambda: np.asarray(array).transpose(order),
        [array],
        {"to": order},
    )


def _joined(
    op: str, rule: Callable[..., Any], join: Callable[..., Any], arrays: Any, axis: Any, out: Any
) -> _Move[np.ndarray]:
    if not isinstance(arrays, Iterable | Deferred):
        raise TypeError(f"{op}: arrays must be a sequence of arrays, not {type(arrays).__name__}.")
    taken = [_take_in(op, x) for x in arrays]  # type: ignore[union-attr]
    new, index = rule([array.shape for array, _ in taken], axis)
    dtype = dtypes.promote(*(dtype for _, dtype in taken))
    common, index = intake.numpy_type(dtype), None if axis is None else index
    return _Move(
        "copy",
        new,
        dtype,
        # Left to itself, NumPy would follow the memory order of the parts.
        make=lambda: join([np.asarray(a, common) for a, _ in taken], index, out=np.empty(new, common)),
        operands=[a for a, _ in taken],
        options={"axis": index, "dtype": dtype},
        out=out,
    )


@_movement
def stack(arrays: Iterable[ArrayLike], axis: int = 0, *, out: Out = None) -> _Move[np.ndarray]:
    """Arrays of one shape, joined along a new axis.

    >>> nk.stack([[1, 2], [3, 4]], axis=1).tolist()
    [[1, 3], [2, 4]]
    """
    return _joined("stack", rules.stack, np.stack, arrays, axis, out)


@_movement
def concatenate(arrays: Iterable[ArrayLike], axis: int | None = 0, *, out: Out = None) -> _Move[np.ndarray]:
    """Arrays joined along an axis that they have, or flattened first if `axis` is None.

    >>> nk.concatenate([[1, 2], [3]])
    array([1, 2, 3])
    """
    return _joined("concatenate", rules.concatenate, np.concatenate, arrays, axis, out)


@_movement
def split(
    x: ArrayLike, count: int | None = None, axis: int = 0, *, sizes: Sequence[int] | None = None
) -> _Move[list[np.ndarray]]:
    """A list of views: `count` equal pieces, or pieces of the given `sizes`, one of which may be -1.

    >>> nk.split(np.arange(5), sizes=(2, -1))
    [array([0, 1]), array([2, 3, 4])]
    """
    array, dtype = _take_in("split", x)
    lengths, index = rules.split_sizes(array.shape, count, axis, sizes)
    first = *array.shape[:index], *lengths[:1], *array.shape[index + 1 :]
    cuts = list(accumulate(lengths))[:-1]
    return _Move(
        "view",
        first,
        dtype,
        lambda: np.split(np.asarray(array), cuts, index)[: len(lengths)],
        [array],
        {"axis": index, "sizes": lengths},
    )


@_movement
def shape(x: ArrayLike, *, out: Out = None) -> _Move[np.ndarray]:
    """The shape of x as an int64 vector, which is empty for 0-D.

    >>> nk.shape(np.ones((2, 3)))
    array([2, 3])
    """
    sizes = _take_in("shape", x)[0].shape
    return _Move("copy", (len(sizes),), "int64", lambda: np.array(sizes, np.int64), out=out)


@_movement
def gaussian(
    shape: int | Sequence[int],
    *,
    mean: float = 0.0,
    std: float = 1.0,
    seed: Any = None,
    dtype: DTypeLike = np.float32,
    out: Out = None,
) -> _Move[np.ndarray]:
    """Normal random numbers. `seed` is whatever `np.random.default_rng` takes.

    >>> nk.gaussian((2, 3), std=0.1, seed=0).shape
    (2, 3)
    """
    op = "gaussian"
    sizes, name = read_shape(op, shape), intake.type_name(op, "the result", np.dtype(dtype))
    if name not in dtypes.FLOATS:
        raise TypeError(f"{op}: dtype must be a float type, not {name}.")
    mean, std = options.number(op, "mean", mean), options.number(op, "std", std)
    if not std >= 0:
        raise ValueError(f"{op}: std must not be negative, but is {std}.")

    def draw() -> np.ndarray:
        values = np.random.default_rng(seed).standard_normal(sizes, intake.numpy_type(dtypes.working(name)))
        values *= std
        values += mean
        return np.asarray(values, intake.numpy_type(name))

    return _Move("random", sizes, name, draw, out=out)
