"""Convolutions whose sums need more digits than float32 has: of wide integers, or very deep."""

from collections.abc import Callable
from dataclasses import replace

from shapes import dtypes
from shapes.activation import IDENTITY, Activation
from shapes.conv.problem import Problem
from shapes.elementwise.emit import contiguous, emit_copy, emit_map
from shapes.plan import Draft
from shapes.reorder import plain
from shapes.view import View

HALF_WORD = 2**32
Emit = Callable[[Draft, Problem], None]


def floating(x: str) -> str:
    """A float type that holds every value of type `x`, or comes nearest to it."""
    return x if x in dtypes.FLOATS else dtypes.promote(x, "float32")


def conv_dtype(x: str, weight: str) -> str:
    dtype = dtypes.promote(x, weight)
    return dtype if dtype in dtypes.FLOATS else floating(x)


def _in_float64(draft: Draft, addend: View | None) -> View | None:
    if addend is None or addend.dtype == "float64":
        return addend
    return contiguous(draft, plain(draft, addend.without_repeats()), "float64").broadcast_to(addend.shape)


def _float64_like(draft: Draft, out: View) -> View:
    if out.blocked or out.strides[1] != 1:
        return draft.temporary(out.shape, "float64", blocked=out.blocked)
    images, channels, *pixels = out.shape
    return draft.temporary((images, *pixels, channels), "float64").permuted((0, 3, 1, 2))


def emit_in_float64(draft: Draft, problem: Problem, emit: Emit) -> None:
    """Sum in float64, and round once to the result's type."""
    sums = _float64_like(draft, problem.out)
    bias, residual = _in_float64(draft, problem.bias), _in_float64(draft, problem.residual)
    emit(draft, replace(problem, out=sums, bias=bias, residual=residual))
    emit_copy(draft, sums.storage(), problem.out.storage())


def _half_words(x: View, which: int, dtype: str) -> View:
    """The low (0) or high (1) 32 bits of each element. Every supported CPU is little-endian."""
    strides = tuple(2 * step for step in x.strides)
    return replace(x, dtype=dtype, strides=strides, offset_bytes=x.offset_bytes + 4 * which)


def emit_in_halves(draft: Draft, problem: Problem, emit: Emit) -> None:
    """A 64-bit x is a multiple of 2**32 plus an int32. With whole weights, float64 sums each part exactly."""
    x = plain(draft, problem.x)
    low, high = _half_words(x, 0, "int32"), _float64_like(draft, x)
    carry, high_sums = _float64_like(draft, x), _float64_like(draft, problem.out)
    upper = _half_words(x, 1, "int32" if x.dtype in dtypes.SIGNED else "uint32")
    emit_map(draft, "identity", [upper], high, activation=Activation("scale", HALF_WORD))
    emit_map(draft, "subtract", [_half_words(x, 0, "uint32"), low], carry)
    emit_map(draft, "add", [high, carry], high)
    emit(draft, replace(problem, x=high, out=high_sums, bias=None, activation=IDENTITY))
    emit(draft, replace(problem, x=low, residual=high_sums))
    draft.note("float64 cannot hold every 64-bit integer, so their high and low halves are summed apart")
