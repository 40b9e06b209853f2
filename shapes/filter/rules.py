"""The types in which a filter works."""

from math import inf, isfinite, isnan
from typing import Literal

from shapes import dtypes
from shapes.borders import CONSTANT
from shapes.elementwise.map import contiguous, emit_copy, written
from shapes.filter.job import Combine
from shapes.filter.pipeline import Filter, emit_chain
from shapes.filter.sweeps import Chain, Sweep
from shapes.layout.reorder import plain
from shapes.plan import Draft
from shapes.view import View

Joining = Literal["sum", "norm"]
_MOST_FLOAT32_TAPS = 1024
_LARGEST_FLOAT32 = 3.4e38
_NUDGES = {"float32": 2**-21, "float64": 2**-48}
_LARGEST_TRANSFORMED_WHOLE = 2**42
"""Up to this, the error of a transform rounds away."""
_REASONS = {
    "direct": "each output sums, or compares, the taps of its window",
    "separable": "one axis at a time, while a few rows are in the cache",
    "running": "totals of parts of the window are shared, so its size hardly matters",
    "fft": "our own Fourier transform along one axis, in float64; data that it would spoil goes direct",
}


def _overflows_float32(number: float) -> bool:
    return inf > abs(number) > _LARGEST_FLOAT32


def _for_extremes(x: str, out: str, outside: float, operation: str) -> tuple[str, int | float]:
    """The type to compare in, and the constant border in it."""
    if x in dtypes.FLOATS:
        return "float64" if _overflows_float32(outside) else dtypes.working(x), outside
    low, high = dtypes.integer_range(x)
    outside = max(outside, low) if operation == "max" else min(outside, high)
    fits = low <= outside <= high and outside % 1 == 0
    if isnan(outside) or (out != x and not fits):
        return "float64", outside
    return "uint8" if x == "bool" else x, int(min(max(outside, low), high))


def _largest_input(x: str, out: str, chains: tuple[Chain, ...]) -> float:
    """Of any sweep. In an unsigned result, a negative sum wraps around before the next reads it."""
    if x in dtypes.FLOATS:
        return inf
    wraps = out in dtypes.UNSIGNED and any(len(chain) > 1 for chain in chains)
    return max(dtypes.largest_magnitude(x), dtypes.largest_magnitude(out) if wraps else 0)


def _for_sums(x: str, out: str, chains: tuple[Chain, ...], bound: float, is_whole: bool) -> str:
    """`bound` is that of any sum of integers."""
    sweeps = [sweep for chain in chains for sweep in chain]
    is_short = max(sweep.taps for sweep in sweeps) <= _MOST_FLOAT32_TAPS
    if out in dtypes.FLOATS:
        is_narrow = dtypes.promote(x, out, "float32") == "float32" and (not is_whole or bound <= 2**24)
        return "float32" if is_narrow and is_short else "float64"
    if is_whole and bound > 2**53 and all(sweep.divisor == 1 for sweep in sweeps):
        return "int64"
    has_wide_totals = dtypes.ITEM_BYTES[out] > 2 and len(chains) > 1
    fits = bound <= 2**24 if is_whole else bound <= 2**18 and is_short
    return "float32" if fits and not has_wide_totals else "float64"


def plan_filter(
    draft: Draft,
    x: View,
    weights: View | None = None,
    *,
    chains: tuple[Chain, ...],
    dtype: str,
    outside: int | float = 0.0,
    joining: Joining = "sum",
    gain: float = 1.0,
    whole_weights: bool = True,
) -> None:
    """The sum of the chains' results, or their norm.

    No sum within a chain is over `gain` times its largest input, which is infinite if it is not known.
    """
    out = draft.result(x.shape, dtype)
    if not draft.needs_kernel:
        return
    x, sweeps = plain(draft, x), [sweep for chain in chains for sweep in chain]
    if not sweeps:
        emit_copy(draft, x, out)
        return draft.choose("copy", "no axis is filtered")
    if not any(reach.border == CONSTANT for sweep in sweeps for reach in sweep.reaches):
        outside = 0.0
    bound = max(_largest_input(x.dtype, dtype, chains), abs(outside)) * gain
    is_whole = whole_weights and isfinite(bound) and outside % 1 == 0
    if sweeps[0].operation == "sum":
        work = (
            "float64" if _overflows_float32(outside) else _for_sums(x.dtype, dtype, chains, bound, is_whole)
        )
        outside = outside if work in dtypes.FLOATS else (int(outside) + 2**63) % 2**64 - 2**63
    else:
        work, outside = _for_extremes(x.dtype, dtype, outside, sweeps[0].operation)
    # Half floats could not hold the totals between chains.
    with written(
        draft, out, directly=dtype not in dtypes.HALVES or len(chains) == 1, dtype="float32"
    ) as totals:
        call = Filter(
            x=x,
            weights=weights and contiguous(draft, weights, "float64"),
            out=totals,
            work=work,
            outside=outside,
            nudge=1.0 if whole_weights else 1 + _NUDGES.get(work, 0),
            is_whole=is_whole,
            may_transform=not is_whole or bound <= _LARGEST_TRANSFORMED_WHOLE,
        )
        for i, chain in enumerate(chains):
            combine = Combine(
                0, squares=joining == "norm", adds=i > 0, roots=joining == "norm" and i == len(chains) - 1
            )
            method = emit_chain(
                draft, call, chain or (Sweep("sum", ()),), combine if combine.squares or i else None
            )
    draft.choose(f"filter.{method}", _REASONS[method])
