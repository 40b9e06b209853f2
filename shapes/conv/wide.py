"""The types of a convolution's sums, and the convolution of integers that even float64 cannot hold."""

from collections.abc import Callable
from dataclasses import replace

from shapes import dtypes
from shapes.conv.problem import Problem
from shapes.elementwise.expression import Source
from shapes.elementwise.map import emit_map
from shapes.layout.reorder import plain
from shapes.plan import Draft
from shapes.tile.epilogue import Epilogue
from shapes.view import View

HALF_WORD = 2**32


def conv_dtype(x: str, weight: str) -> str:
    dtype = dtypes.promote(x, weight)
    return dtype if dtype in dtypes.FLOATS else dtypes.holding_float(x)


def result_dtype(draft: Draft, x: View, summed: str, algorithm: str = "auto") -> str:
    """Integers that are summed in float64 still give float32, rounded once, to a call that asks for it."""
    asks = algorithm == "winograd" or (draft.out is not None and draft.out.dtype == "float32")
    return "float32" if asks and summed == "float64" and x.dtype not in dtypes.FLOATS else summed


def sums_dtype(draft: Draft, summed: str, stored: str) -> str:
    if summed != stored:
        draft.note("float32 would lose digits of these integers, so they are summed directly, in float64")
    return dtypes.working(summed)


def _float64_like(draft: Draft, out: View) -> View:
    if out.blocked or out.strides[1] != 1:
        return draft.temporary(out.shape, "float64", blocked=out.blocked)
    images, channels, *pixels = out.shape
    return draft.temporary((images, *pixels, channels), "float64").permuted(
        (0, out.rank - 1, *range(1, out.rank - 1))
    )


def _half_words(x: View, which: int, dtype: str) -> View:
    """The low (0) or high (1) 32 bits of each element. Every supported CPU is little-endian."""
    strides = tuple(2 * stride for stride in x.strides)
    return replace(x, dtype=dtype, strides=strides, offset_bytes=x.offset_bytes + 4 * which)


def emit_in_halves(draft: Draft, problem: Problem, emit: Callable[[Draft, Problem], None]) -> None:
    """A 64-bit x is a multiple of 2**32 plus an int32. With whole weights, float64 sums each part exactly."""
    x = plain(draft, problem.x)
    upper = _half_words(x, 1, "int32" if x.dtype in dtypes.SIGNED else "uint32")
    low, high, high_sums = (
        _half_words(x, 0, "int32"),
        _float64_like(draft, x),
        _float64_like(draft, problem.out),
    )
    # A low word that is negative as an int32 carries 2**32 into the high part.
    carry = Source(1) - Source(2)
    emit_map(draft, Source(0) * HALF_WORD + carry, [upper, _half_words(x, 0, "uint32"), low], high)
    epilogue = problem.epilogue
    emit(draft, replace(problem, x=high, out=high_sums, epilogue=Epilogue.of(residual=epilogue.residual)))
    last = Epilogue.of(epilogue.bias, high_sums, activation=epilogue.parts().activation)
    emit(draft, replace(problem, x=low, epilogue=last))
    draft.note("float64 cannot hold every 64-bit integer, so their high and low halves are summed apart")
