"""Picks the kernel for a convolution or pooling: each that applies states its cost, and the cheapest runs."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from shapes.axes import CopyAxis, merged
from shapes.conv import depthwise, direct, planar, winograd
from shapes.conv.direct_job import channel_chunk
from shapes.conv.problem import Problem
from shapes.elementwise.map import contiguous
from shapes.integers import ceil_div
from shapes.matmul.choose import emit_product
from shapes.matmul.problem import Product
from shapes.plan import Draft
from shapes.reduce.totals import emit_totals
from shapes.target import BLOCK, Target
from shapes.tile.kind import LONG_WINDOW, TileKind, outer_tile
from shapes.view import Shape, View

# A float32 total that takes n additions is off by about 4e-8 * sqrt(n) of the largest output.
_MOST_ADDITIONS = 8192
# Winograd's transforms magnify that, and its products add all the channels to one total.
_MOST_WINOGRAD_CHANNELS = 16384
_FEWEST_PRODUCTS_A_CHUNK = 6
FEWEST_BLOCKED_CHANNELS = 8
"""With fewer, a graph leaves a value plain."""


class _Candidate(NamedTuple):
    cycles: float
    emit: Callable[[], None]
    additions: int = 0
    """About how many an output takes one after another, each of which rounds its running total."""


def _direct_additions(problem: Problem, kind: TileKind, target: Target) -> int:
    channels = problem.group_channels
    if kind.product == "dot":
        return ceil_div(channels, BLOCK) * problem.live_taps
    if kind.banks:
        return _line_additions(problem, kind)
    chunk = channel_chunk(problem, target)
    return min(chunk, channels) * problem.live_taps + channels // chunk


def _line_additions(problem: Problem, kind: TileKind) -> int:
    """Where each line of the depth runs along a row of taps."""
    length = problem.windows[-1].kernel
    lines = problem.group_channels * problem.taps // length
    return lines + length if kind.banks else lines * length


def _as_matrices(view: View) -> View | None:
    """(images, channels, pixels), if the pixels are evenly spaced."""
    *outer, pixels = merged(map(CopyAxis, view.shape[2:], view.strides[2:])) or [CopyAxis(x=view.strides[-2])]
    if view.blocked or outer:
        return None
    return view.restrided((*view.shape[:2], pixels.size), (*view.strides[:2], pixels.x))


def _matrices(view: View) -> View:
    matrices = _as_matrices(view)
    assert matrices
    return matrices


def _window_strides(problem: Problem, x: View) -> Shape:
    """From one window to the next."""
    return tuple(
        stride * window.stride for stride, window in zip(x.strides[2:], problem.windows, strict=False)
    )


def _is_product(problem: Problem) -> bool:
    """On plain NCHW a 1 x 1 convolution is weight @ x, which needs no reorder and no packed weights."""
    if not (problem.weight and problem.is_pointwise and problem.groups == 1) or problem.x.blocked:
        return False
    out, residual = _as_matrices(problem.out), problem.epilogue.residual
    return bool(out and out.strides[2] == 1 and (not residual or _as_matrices(residual)))


def _product_cycles(problem: Problem, target: Target) -> float:
    kind = outer_tile(target, problem.types)
    columns = problem.images * kind.covered(problem.pixels // problem.images)
    products = (
        1.03 * columns * (problem.channels + 5) * problem.filters / target.products_per_cycle(kind.sums)
    )
    return products + columns * problem.channels * target.costs.panel_element


def _emit_as_product(draft: Draft, problem: Problem) -> None:
    x, weight = problem.x, problem.weight
    assert weight
    weight = problem.filters_first(draft, weight)
    x = x.restrided((*x.shape[:2], *problem.out.shape[2:]), (*x.strides[:2], *_window_strides(problem, x)))
    a = weight.restrided(weight.shape[:2], weight.strides[:2]).with_rank(3)
    b = _as_matrices(x) or _matrices(contiguous(draft, x, x.dtype))
    emit_product(
        draft, Product(a, b, _matrices(problem.out), problem.sums, problem.epilogue.with_addends(_matrices))
    )
    draft.choose("conv.pointwise_product", "a 1 x 1 kernel on plain NCHW is weight @ x, with no reorder")
    draft.note(problem.paths())


def _emit_as_reduction(draft: Draft, problem: Problem) -> None:
    """Windows that need no padding are more axes of a view of x."""
    x, out, windows = problem.x.storage(), problem.out.storage(), problem.windows
    moves = *x.strides[:2], *_window_strides(problem, x), *x.strides[2 + len(windows) :]
    taps = (stride * window.dilation for stride, window in zip(x.strides[2:], windows, strict=False))
    view = x.restrided((*out.shape, *(window.kernel for window in windows)), (*moves, *taps))
    divisor = problem.taps if problem.pooling == "sum" else 1
    emit_totals(draft, problem.pooling, view, out.with_axis(out.rank, len(windows)), divisor)
    draft.choose("pool.reduction", "windows this large, and unpadded, are a reduction over a strided view")


def _direct_candidates(draft: Draft, problem: Problem, typical: Problem) -> Iterator[_Candidate]:
    target = draft.target
    blocked = direct.best_scheme(typical, target)
    additions = _direct_additions(typical, blocked.kind, target)
    yield _Candidate(blocked.cycles, partial(direct.emit_direct, draft, problem, blocked), additions)
    if problem.is_spaced:
        return
    if sliding := depthwise.best_scheme(typical, target):
        emit = partial(depthwise.emit_depthwise, draft, problem, sliding)
        yield _Candidate(sliding.cycles, emit, typical.taps)
    if planar.applies(problem) and (rows := planar.best_scheme(typical, target)):
        additions = _line_additions(typical, rows.kind)
        yield _Candidate(rows.cycles, partial(planar.emit_planar, draft, problem, rows), additions)
    if _is_product(problem):
        additions = typical.channels // _FEWEST_PRODUCTS_A_CHUNK
        emit = partial(_emit_as_product, draft, problem)
        yield _Candidate(_product_cycles(typical, target), emit, additions)


def emit_convolution(draft: Draft, problem: Problem, algorithm: str = "direct") -> None:
    """`algorithm` must be "direct" where Winograd cannot apply."""
    target = draft.target
    if problem.weight:
        draft.products = problem.out.size * problem.group_channels * problem.taps // problem.spacing
    is_long = problem.pooling and problem.taps > LONG_WINDOW
    if is_long and problem.interior_pixels == problem.pixels and problem.x.blocked == problem.out.blocked:
        return _emit_as_reduction(draft, problem)
    typical, candidates = problem.typical(), list[_Candidate]()
    if algorithm != "direct" and problem.channels * winograd.kernel_planes(problem) > _MOST_WINOGRAD_CHANNELS:
        algorithm = "direct"
        draft.note(f"over {problem.channels} channels Winograd would not keep to its stated error")
    enough = min(problem.channels, problem.filters) >= winograd.FEWEST_CHANNELS
    if algorithm == "winograd" or (algorithm == "auto" and enough):
        fewer = winograd.best_scheme(typical, target)
        candidates.append(_Candidate(fewer.cycles, partial(winograd.emit_winograd, draft, problem, fewer)))
    if algorithm != "winograd":
        candidates += _direct_candidates(draft, problem, typical)
    best, *others = sorted(candidates, key=lambda candidate: candidate.cycles)
    if (
        best.additions > _MOST_ADDITIONS
        and problem.sums == problem.out.dtype == "float32"
        and problem.pooling != "max"
    ):
        emit_convolution(draft, replace(problem, sums="float64"))
        return draft.note(f"a float32 total would drift over {best.additions} additions, so it is float64")
    best.emit()
    if others:
        draft.note(
            f"estimated at {best.cycles:.3g} cycles, against {others[0].cycles:.3g} for the next best kernel"
        )
