"""Views, joins and the like, as the few moves that a graph has."""

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from numba_kernels.graph.numpy.operands import (
    along,
    axes_of,
    axis_of,
    delivered,
    lifted,
    only_c_order,
    positions,
)
from numba_kernels.graph.protocol import refuse, traces
from numba_kernels.graph.traced import Traced, order_of
from numba_kernels.graph.tracer import current_tracer
from numba_kernels.ops import movement
from numba_kernels.ops.dispatch import OPERATORS
from shapes import options
from shapes.broadcast import read_shape
from shapes.integers import smaller

_reshape: Callable[..., Any] = movement.reshape
_expand: Callable[..., Any] = movement.expand


def _scalar_like(result: Traced, a: Traced) -> Traced:
    result.is_scalar = a.is_scalar and not result.shape
    return result


@traces(np.reshape)
def reshape(a: Traced, /, shape: Any, order: str = "C") -> Traced:
    only_c_order("reshape", order)
    return _scalar_like(_reshape(a, shape), a)


@traces(np.ravel)
def ravel(a: Traced, order: str = "C") -> Traced:
    only_c_order("ravel", order)
    return current_tracer().flat(a)


traces(np.transpose)(lambda a, axes=None: _scalar_like(movement.transpose(a, axes), a))  # type: ignore[arg-type]
traces(np.squeeze)(lambda a, axis=None: _scalar_like(movement.squeeze(a, axis), a))  # type: ignore[arg-type]
traces(np.broadcast_to)(lambda array, shape: _expand(array, read_shape("broadcast_to", shape)))


@traces(np.swapaxes)
def swapaxes(a: Traced, axis1: int, axis2: int) -> Any:
    first, second = axis_of(axis1, a.ndim), axis_of(axis2, a.ndim)
    return a.transpose([{first: second, second: first}.get(axis, axis) for axis in range(a.ndim)])


@traces(np.moveaxis)
def moveaxis(a: Traced, source: Any, destination: Any) -> Any:
    moved = dict(zip(axes_of(destination, a.ndim), axes_of(source, a.ndim), strict=True))
    others = (axis for axis in range(a.ndim) if axis not in moved.values())
    return a.transpose([moved[axis] if axis in moved else next(others) for axis in range(a.ndim)])


@traces(np.expand_dims)
def expand_dims(a: Traced, axis: Any) -> Traced:
    rank, sizes = a.ndim + len(options.items(axis)), iter(a.shape)
    new = axes_of(axis, rank)
    return _reshape(a, [1 if own in new else next(sizes) for own in range(rank)])


def _with_rank(a: Any, rank: int) -> Traced:
    a = lifted("atleast", a)
    return a if a.ndim >= rank else _reshape(a, (1,) * (rank - a.ndim) + a.shape)


def _joined(join: Callable[..., Any], arrays: Any, axis: Any, out: Any = None, dtype: Any = None) -> Any:
    parts = [lifted(join.__name__, part, dtype) for part in arrays]
    result = join(parts, axis)
    result.place.memory.order = max(map(order_of, parts))
    return delivered(f"np.{join.__name__}", result, out)


@traces(np.concatenate)
def concatenate(arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None) -> Any:
    return _joined(movement.concatenate, arrays, axis, out, dtype)


@traces(np.stack)
def stack(arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None) -> Any:
    return _joined(movement.stack, arrays, axis, out, dtype)


@traces(np.hstack)
def hstack(tup: Any) -> Any:
    parts = [_with_rank(part, 1) for part in tup]
    return concatenate(parts, min(parts[0].ndim - 1, 1))


traces(np.vstack)(lambda tup: concatenate([_with_rank(part, 2) for part in tup]))
traces(np.column_stack)(
    lambda tup: concatenate([_with_rank(a, 2).T if np.ndim(a) < 2 else a for a in tup], 1)
)
traces(np.dstack)(
    lambda tup: concatenate([a if np.ndim(a) > 2 else _with_rank(a, 2)[..., None] for a in tup], 2)
)
traces(np.atleast_1d)(lambda a: _with_rank(a, 1))
traces(np.atleast_2d)(lambda a: _with_rank(a, 2))


@traces(np.array_split)
def array_split(ary: Traced, indices_or_sections: Any, axis: int = 0) -> list[Traced]:
    axis, cuts = axis_of(axis, ary.ndim), indices_or_sections
    if not options.is_sequence(cuts):
        if cuts <= 0:
            raise ValueError(f"np.split: the number of sections must be positive, not {cuts}.")
        each, extra = divmod(ary.shape[axis], cuts)
        cuts = list(accumulate(each + (i < extra) for i in range(cuts - 1)))
    return [ary[along(axis, slice(*ends))] for ends in pairwise((0, *cuts, None))]


@traces(np.split)
def split(ary: Traced, indices_or_sections: Any, axis: int = 0) -> list[Traced]:
    if not options.is_sequence(indices_or_sections) and ary.shape[axis] % indices_or_sections:
        raise ValueError(f"np.split: an axis of {ary.shape[axis]} has no {indices_or_sections} equal parts.")
    return array_split(ary, indices_or_sections, axis)


@traces(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    if type(repeats) is Traced:
        refuse("np.repeat by a traced array, whose result has a size that depends on the data,")
    a, axis = (a.reshape(-1), 0) if axis is None or not a.ndim else (a, axis_of(axis, a.ndim))
    if options.is_sequence(repeats):
        return np.take(a, np.repeat(np.arange(a.shape[axis]), repeats), axis)
    before, (size, *after), (count,) = a.shape[:axis], a.shape[axis:], read_shape("repeat", repeats)
    spread = _expand(expand_dims(a, axis + 1), (*before, size, count, *after))
    return _reshape(spread, (*before, size * count, *after)).copied("repeat")


@traces(np.tile)
def tile(A: Traced, reps: Any) -> Any:
    counts = read_shape("tile", reps)
    a = _with_rank(A, len(counts))
    pairs = list(zip((1,) * (a.ndim - len(counts)) + counts, a.shape, strict=True))
    spread = _expand(expand_dims(a, range(0, 2 * a.ndim, 2)), [size for pair in pairs for size in pair])
    return _reshape(spread, [count * size for count, size in pairs]).copied("tile", order_of(A))


@traces(np.flip)
def flip(m: Traced, axis: Any = None) -> Any:
    flipped = axes_of(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if own in flipped else 1) for own in range(m.ndim))]


@traces(np.roll)
def roll(a: Traced, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return roll(a.reshape(-1), shift, 0).reshape(a.shape)
    shifts, axes = options.items(shift), options.items(axis)
    result = a
    for own, along_which in zip(
        shifts * (len(axes) if len(shifts) == 1 else 1),
        axes * (len(shifts) if len(axes) == 1 else 1),
        strict=True,
    ):
        if size := a.shape[along_which := axis_of(along_which, a.ndim)]:
            cut = size - own % size
            parts = [result[along(along_which, part)] for part in (slice(cut, None), slice(cut))]
            result = concatenate(parts, along_which)
    return result.copied("roll", order_of(a))


@traces(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n <= 0:
        return a if not n else np.diff([0], n)
    a = lifted("diff", a)
    axis = axis_of(axis, a.ndim)
    one = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
    parts = [lifted("diff", part) for part in (prepend, a, append) if part is not None]
    a = concatenate([part if part.ndim else _expand(part, one) for part in parts], axis)
    for _ in range(n):
        later, earlier = a[along(axis, slice(1, None))], a[along(axis, slice(-1))]
        a = later != earlier if a.dtype == bool else later - earlier
    return a


def _triangle(m: Traced, k: int, keeps: Callable[..., Any]) -> Any:
    rows, columns = (m.shape * 2)[-2:]
    return np.where(keeps(positions(columns), positions(rows)[:, None] + k), m, np.zeros((), m.dtype))


traces(np.tril)(lambda m, k=0: _triangle(m, k, np.less_equal))
traces(np.triu)(lambda m, k=0: _triangle(m, k, np.greater_equal))


@traces(np.diagonal)
def diagonal(a: Traced, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    source = a
    a = moveaxis(a, (axis1, axis2), (-2, -1))
    a = a[..., offset:] if offset >= 0 else a[..., -offset:, :]
    count = smaller(*a.shape[-2:])
    square = _reshape(a[..., :count, :count], (*a.shape[:-2], count * count))
    return np.take(square, positions(count) * (count + 1), -1).as_view_of(source)


traces(np.trace)(lambda a, offset=0, axis1=0, axis2=1: diagonal(a, offset, axis1, axis2).sum(-1))


def _pairs(given: Any, rank: int) -> list[tuple[Any, Any]]:
    """One for each axis, from any of the forms that np.pad takes."""
    rows = options.items(given)
    rows = rows if options.is_sequence(rows[0]) else [rows]
    pairs = [tuple(options.items(row) * (2 if len(options.items(row)) == 1 else 1)) for row in rows]
    if len(pairs) not in (1, rank) or any(len(pair) != 2 for pair in pairs):
        raise ValueError(f"np.pad: {given} does not give a pair for each of {rank} axes.")
    return pairs * (rank if len(pairs) == 1 else 1)


def padded_positions(size: int, before: int, after: int, mode: str) -> Any:
    if not size:
        raise ValueError(f"an empty axis cannot be padded in mode {mode!r}.")
    at = positions(before + size + after) - before
    if mode == "edge" or size == 1:
        return np.clip(at, 0, size - 1)
    if mode == "wrap":
        return at % size
    period = 2 * size - 2 * (mode == "reflect")
    return np.minimum(at % period, period - (mode == "symmetric") - at % period)


@traces(np.pad)
def pad(array: Traced, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        refuse(f"np.pad in mode {mode!r}")
    widths, result = [read_shape("pad", pair) for pair in _pairs(pad_width, array.ndim)], lifted("pad", array)
    if mode == "constant" and not options.is_sequence(constant_values):
        filler = lifted("pad", lifted("pad", constant_values), array.dtype)
        return OPERATORS["pad"]((result, filler), None, {"pads": tuple(widths)}).copied(
            "pad", order_of(array)
        )
    for axis, (width, values) in enumerate(zip(widths, _pairs(constant_values, array.ndim), strict=True)):
        if mode == "constant":
            shapes = ((*result.shape[:axis], count, *result.shape[axis + 1 :]) for count in width)
            sides: list[Any] = [np.full_like(result, own, shape=next(shapes)) for own in values]
            result = concatenate([sides[0], result, sides[1]], axis)
        elif any(width):
            result = np.take(result, padded_positions(result.shape[axis], width[0], width[1], mode), axis)
    return result.copied("pad", order_of(array))
