"""The types in which a filter works."""

from math import isfinite, isnan
from typing import Literal

from shapes import dtypes
from shapes.borders import CONSTANT
from shapes.elementwise.map import contiguous, emit_copy
from shapes.filter.job import Combine
from shapes.filter.pipeline import Filter, emit_chain
from shapes.filter.sweeps import Chain, Sweep
from shapes.layout.reorder import plain
from shapes.plan import Draft
from shapes.view import View

Joining = Literal["sum", "norm"]
_MOST_FLOAT32_TAPS = 1024
_LARGEST_FLOAT32 = 3.4e38
_REASONS = {
    "direct": "each output sums, or compares, the taps of its window",
    "separable": "one axis at a time, while a few rows are in the cache",
    "running": "totals of parts of the window are shared, so its size hardly matters",
    "fft": "our own Fourier transform along one axis, in float64; data that it would spoil goes direct",
}


def _largest(dtype: str) -> int:
    return max(map(abs, dtypes.integer_range(dtype)))


def _for_extremes(x: str, outside: float, operation: str) -> tuple[str, int | float]:
    """The type to compare in, and the constant border in it. One that can never win is clamped."""
    if x in dtypes.FLOATS:
        is_exact = x == "float64" or not (isfinite(outside) and abs(outside) > _LARGEST_FLOAT32)
        return dtypes.working(x) if is_exact else "float64", outside
    low, high = dtypes.integer_range(x)
    outside = max(outside, low) if operation == "max" else min(outside, high)
    if not isnan(outside) and low <= outside <= high and outside == int(outside):
        return "uint8" if x == "bool" else x, int(outside)
    return "float64", outside


def _for_sums(x: str, out: str, sweeps: list[Sweep], bound: float, is_whole: bool) -> str:
    """`bound` is that of any sum of integers."""
    is_short = max(sweep.taps for sweep in sweeps) <= _MOST_FLOAT32_TAPS
    if out in dtypes.FLOATS:
        is_narrow = dtypes.promote(x, out, "float32") == "float32" and (not is_whole or bound <= 2**24)
        return "float32" if is_narrow and is_short else "float64"
    if is_whole:
        divides = any(sweep.divisor != 1 for sweep in sweeps)
        return "float32" if bound <= 2**24 else "float64" if bound <= 2**53 or divides else "int64"
    return "float32" if bound <= 2**18 and is_short else "float64"


def plan_filter(
    draft: Draft,
    x: View,
    weights: View | None = None,
    *,
    chains: tuple[Chain, ...],
    dtype: str,
    outside: float = 0.0,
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
    # A negative sum wraps around, in an unsigned result, before the next sweep reads it.
    wraps = dtype in dtypes.UNSIGNED and any(len(chain) > 1 for chain in chains)
    largest = float("inf") if x.dtype in dtypes.FLOATS else max(map(_largest, (x.dtype, *[dtype] * wraps)))
    bound = max(largest, abs(outside)) * gain
    is_whole, nudge = whole_weights and isfinite(bound) and outside % 1 == 0, 1.0
    if sweeps[0].operation == "sum":
        work = _for_sums(x.dtype, dtype, sweeps, bound, is_whole)
        has_wide_totals = dtype not in dtypes.FLOATS and dtypes.ITEM_BYTES[dtype] > 2 and len(chains) > 1
        if work == "float32" and (has_wide_totals or float("inf") > abs(outside) > _LARGEST_FLOAT32):
            work = "float64"
        if not whole_weights:
            nudge += 2**-21 if work == "float32" else 2**-48 if dtypes.ITEM_BYTES[dtype] < 8 else 0
        constant = outside if work in dtypes.FLOATS else (int(outside) + 2**63) % 2**64 - 2**63
    else:
        work, constant = _for_extremes(x.dtype, outside, sweeps[0].operation)
    weights = weights and contiguous(draft, weights, "float64")
    call = Filter(x, weights, out, work, constant, nudge, is_whole, not is_whole or bound <= 2**42)
    for i, chain in enumerate(chains):
        combine = Combine(0, joining == "norm", i > 0, joining == "norm" and i == len(chains) - 1)
        method = emit_chain(
            draft, call, chain or (Sweep("sum", ()),), combine if combine.squares or i else None
        )
    draft.choose(f"filter.{method}", _REASONS[method])
