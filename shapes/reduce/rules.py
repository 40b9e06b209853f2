"""Shapes, types and options of the reductions."""

from math import prod

from shapes import dtypes, options
from shapes.broadcast import check_broadcasts_to, read_shape
from shapes.elementwise.map import emit_copy
from shapes.errors import ShapeError
from shapes.layout.reorder import plain
from shapes.plan import Draft
from shapes.reduce.totals import emit_totals
from shapes.target import BLOCK
from shapes.view import Shape, View, long_axes, memory_order

_REASONS = {
    "inner": "the reduced axis is contiguous: vectors run along it, and their lanes are combined at the end",
    "outer": "a kept axis is contiguous: each lane reduces its own column",
    "strided": "no long axis is contiguous: columns are reduced element by element",
}


def _by_blocks(x: View, out: View) -> list[tuple[View, View]]:
    """Plain views of a blocked x and of its result, with an axis of lanes: the whole blocks, and the rest."""
    images, channels, *pixels = x.shape
    (image_stride, stride, *pixel_strides), kept = out.strides, out.shape[1] > 1
    whole, rest = divmod(channels, BLOCK)
    pairs = []
    for first, blocks, lanes in ((0, whole, BLOCK), (whole, 1, rest)):
        source = x.restrided((images, blocks, *pixels, lanes), (*x.strides, 1), first * x.strides[1])
        shape = out.shape[0], blocks if kept else 1, *out.shape[2:], lanes if kept else 1
        strides = image_stride, BLOCK * stride, *pixel_strides, stride
        pairs += [(source, out.restrided(shape, strides, first * BLOCK * stride))] * bool(blocks * lanes)
    return pairs


def reads_blocks(shape: Shape, reduced: Shape) -> bool:
    """Whether a blocked array can be reduced as it lies. Spare lanes must not join a total."""
    return 0 not in shape and (1 not in reduced or shape[1] % BLOCK == 0 or shape[1] < BLOCK)


def with_reduced_axes(out: View, shape: Shape, reduced: Shape) -> View:
    """The result of reducing an array of this shape, with its rank."""
    strides = iter(stride for size, stride in zip(out.shape, out.strides, strict=True) if size != 1)
    kept = tuple(1 if axis in reduced else size for axis, size in enumerate(shape))
    return out.restrided(kept, tuple(0 if size == 1 else next(strides) for size in kept))


def _reversed(view: View, axes: list[int]) -> View:
    strides = tuple(-stride if axis in axes else stride for axis, stride in enumerate(view.strides))
    return view.restrided(view.shape, strides, sum((view.shape[i] - 1) * view.strides[i] for i in axes))


def _emit_in_own_order(draft: Draft, formula: str, x: View, out: View, divisor: int) -> str:
    """If x lies in another order than the result, its kept axes join into long rows only in a temporary."""
    # The order within a total is ours to choose.
    backwards = [axis for axis in long_axes(x.shape) if x.size and x.strides[axis] < 0]
    x, out = _reversed(x, backwards), _reversed(out, backwards)
    order = memory_order(x)
    kept = [axis for axis in order if out.shape[axis] > 1]
    if kept == sorted(kept) and not set(kept[-1:]) & set(backwards):
        return emit_totals(draft, formula, x, out, divisor)
    totals = draft.temporary(tuple(out.shape[axis] for axis in order), out.dtype)
    loop = emit_totals(draft, formula, x.permuted(order), totals, divisor)
    emit_copy(draft, totals, out.permuted(order))
    return loop


def _plan(draft: Draft, formula: str, x: View, reduced: Shape, shape: Shape, dtype: str) -> None:
    """`shape` is x's, less some or all of the `reduced` axes, which are otherwise 1."""
    count = prod(x.shape[axis] for axis in reduced)
    if not count and formula in ("max", "min"):
        empty = next(axis for axis in reduced if not x.shape[axis])
        raise ShapeError(f"{draft.op}: axis {empty} of shape {x.shape} is empty, so it has no {formula}imum.")
    out = draft.result(shape, dtype)
    if not draft.needs_kernel:
        return
    out = with_reduced_axes(out, x.shape, reduced)
    if count == 1:
        emit_copy(draft, plain(draft, x), out)
        return draft.choose("copy", "each output has one input")
    formula, divisor = ("sum", count) if formula == "mean" else (formula, 1)
    if x.blocked and reads_blocks(x.shape, reduced):
        loop, *_ = [emit_totals(draft, formula, *pair, divisor) for pair in _by_blocks(x, out)]
        draft.note("x is read in its blocks, with no reorder")
    else:
        loop = _emit_in_own_order(draft, formula, plain(draft, x), out, divisor)
    draft.choose(f"reduce.{loop}", _REASONS[loop])


def reduced_dtype(formula: str, dtype: str) -> str:
    if dtype in dtypes.FLOATS or formula in ("max", "min"):
        return dtype
    return "float64" if formula == "mean" else "uint64" if dtype in dtypes.UNSIGNED else "int64"


def plan_reduce(
    draft: Draft, x: View, *, formula: str, axis: object = None, keepdims: object = False
) -> None:
    everything = axis is None or (isinstance(axis, list) and not axis)
    reduced = tuple(range(x.rank)) if everything else options.axis_indices(draft.op, axis, x.shape)
    keep = options.flag(draft.op, "keepdims", keepdims)
    draft.normalise(axis=tuple(sorted(reduced)), keepdims=keep)
    shape = tuple(1 if i in reduced else size for i, size in enumerate(x.shape) if keep or i not in reduced)
    _plan(draft, formula, x, reduced, shape, reduced_dtype(formula, x.dtype))


def plan_sum_to_shape(draft: Draft, grad: View, *, shape: object) -> None:
    shape = read_shape(draft.op, shape)
    draft.normalise(shape=shape)
    check_broadcasts_to(draft.op, "the target", shape, grad.shape, "grad")
    padded = (1,) * (grad.rank - len(shape)) + shape
    reduced = tuple(axis for axis, size in enumerate(padded) if size != grad.shape[axis])
    _plan(draft, "sum", grad, reduced, shape, reduced_dtype("sum", grad.dtype))
