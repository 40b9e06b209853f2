"""Picks the kernel for a convolution or pooling: each that applies states its cost, and the cheapest runs."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from shapes.conv import depthwise, direct, planar, wide, winograd
from shapes.conv.job import channel_chunk
from shapes.conv.problem import Problem
from shapes.elementwise.emit import contiguous
from shapes.integers import ceil_div
from shapes.matmul.choose import emit_product
from shapes.matmul.problem import Product
from shapes.plan import Draft
from shapes.reduction import emit_reduce
from shapes.target import BLOCK, Target
from shapes.tiling import LONG_WINDOW, TileKind, outer_tile
from shapes.view import View

# A float32 total that takes n additions is off by about 4e-8 * sqrt(n) of the largest output.
_MOST_ADDITIONS = 8192
# Winograd's transforms magnify that, and its products add all the channels to one total.
_MOST_WINOGRAD_CHANNELS = 16384
_FEWEST_PRODUCTS_A_CHUNK = 6
_PANEL_CYCLES = 0.3
FEWEST_BLOCKED_CHANNELS = 8
"""With fewer, a graph leaves a value plain."""


class _Candidate(NamedTuple):
    cycles: float
    emit: Callable[[], None]
    additions: int = 0
    """About how many an output takes one after another, each of which rounds its running total."""


def _window_additions(problem: Problem, kind: TileKind, target: Target) -> int:
    channels = problem.group_channels
    if kind.product == "dot":
        return ceil_div(channels, BLOCK) * problem.taps
    if kind.banks:
        return problem.height.kernel + problem.width.kernel
    chunk = channel_chunk(problem, target)
    return min(chunk, channels) * problem.taps + channels // chunk


def _planar_additions(problem: Problem, kind: TileKind) -> int:
    lines = problem.group_channels * problem.height.kernel
    return lines + problem.width.kernel if kind.banks else lines * problem.width.kernel


def _as_matrices(view: View) -> View | None:
    """(images, channels, pixels), if the pixels are evenly spaced."""
    images, channels, height, width = view.shape
    row, column = view.strides[2:]
    if view.blocked or (height > 1 and width > 1 and row != width * column):
        return None
    return view.restrided(
        (images, channels, height * width), (*view.strides[:2], column if width > 1 else row)
    )


def _product_cycles(problem: Problem, target: Target) -> float | None:
    """On plain NCHW a 1 x 1 convolution is weight @ x, which needs no reorder and no packed weights."""
    out, residual = _as_matrices(problem.out), problem.residual
    if not (problem.weight and problem.is_pointwise and problem.groups == 1 and out and out.strides[2] == 1):
        return None
    if problem.x.blocked or (residual and not _as_matrices(residual)):
        return None
    kind = outer_tile(target, out.dtype)
    columns = problem.images * kind.covered(out.shape[2])
    products = (
        1.03 * columns * (problem.channels + 5) * problem.filters / target.products_per_cycle(kind.dtype)
    )
    return products + columns * problem.channels * _PANEL_CYCLES


def _emit_as_product(draft: Draft, problem: Problem) -> None:
    x, weight = problem.x, problem.weight
    strides = *x.strides[:2], x.strides[2] * problem.height.stride, x.strides[3] * problem.width.stride
    x = x.restrided((*x.shape[:2], *problem.out.shape[2:]), strides)
    b = _as_matrices(x) or _as_matrices(contiguous(draft, x, x.dtype))
    out, bias, residual = (
        view and _as_matrices(view) for view in (problem.out, problem.bias, problem.residual)
    )
    assert weight and b and out
    a = weight.restrided(weight.shape[:2], weight.strides[:2]).with_rank(3)
    emit_product(draft, Product(a, b, out, bias, residual, activation=problem.activation))
    draft.choose("conv.pointwise_product", "a 1 x 1 kernel on plain NCHW is weight @ x, with no reorder")
    draft.note(f"interior: {problem.pixels} pixels; border: 0 pixels")


def _emit_as_reduction(draft: Draft, problem: Problem) -> None:
    """Windows that need no padding are two more axes of a view of x."""
    x, out, height, width = problem.x.storage(), problem.out.storage(), problem.height, problem.width
    row, column = x.strides[2:4]
    moves = *x.strides[:2], row * height.stride, column * width.stride, *x.strides[4:]
    windows = x.restrided(
        (*out.shape, height.kernel, width.kernel), (*moves, row * height.dilation, column * width.dilation)
    )
    emit_reduce(
        draft,
        problem.pooling,
        windows,
        out.with_axis(out.rank, 2),
        problem.taps if problem.pooling == "sum" else 1,
    )
    draft.choose("pool.reduction", "windows this large, and unpadded, are a reduction over a strided view")


def _direct_candidates(draft: Draft, problem: Problem) -> Iterator[_Candidate]:
    target = draft.target
    blocked = direct.best_scheme(problem, target)
    additions = _window_additions(problem, blocked.kind, target)
    yield _Candidate(blocked.cycles, partial(direct.emit_direct, draft, problem, blocked), additions)
    if sliding := depthwise.best_scheme(problem, target):
        emit = partial(depthwise.emit_depthwise, draft, problem, sliding)
        yield _Candidate(sliding.cycles, emit, problem.taps)
    if rows := planar.best_scheme(problem, target):
        additions = _planar_additions(problem, rows.kind)
        yield _Candidate(rows.cycles, partial(planar.emit_planar, draft, problem, rows), additions)
    if cycles := _product_cycles(problem, target):
        additions = problem.channels // _FEWEST_PRODUCTS_A_CHUNK
        yield _Candidate(cycles, partial(_emit_as_product, draft, problem), additions)


def emit_convolution(draft: Draft, problem: Problem, algorithm: str = "direct") -> None:
    """`algorithm` must be "direct" where Winograd cannot apply."""
    target = draft.target
    draft.products = problem.out.size * problem.group_channels * problem.taps if problem.weight else 0
    unpadded = problem.interior_pixels == problem.pixels and problem.x.blocked == problem.out.blocked
    if problem.pooling and problem.taps > LONG_WINDOW and unpadded:
        return _emit_as_reduction(draft, problem)
    candidates: list[_Candidate] = []
    if algorithm != "direct" and problem.channels > _MOST_WINOGRAD_CHANNELS:
        algorithm = "direct"
        draft.note(f"over {problem.channels} channels Winograd would not keep to its stated error")
    enough = min(problem.channels, problem.filters) >= winograd.FEWEST_CHANNELS
    if algorithm == "winograd" or (algorithm == "auto" and enough):
        fewer = winograd.best_scheme(problem, target)
        candidates.append(_Candidate(fewer.cycles, partial(winograd.emit_winograd, draft, problem, fewer)))
    if algorithm != "winograd":
        candidates += _direct_candidates(draft, problem)
    best, *others = sorted(candidates, key=lambda candidate: candidate.cycles)
    if best.additions > _MOST_ADDITIONS and problem.out.dtype == "float32" and problem.pooling != "max":
        wide.emit_in_float64(draft, problem, emit_convolution)
        return draft.note(f"a float32 total would drift over {best.additions} additions, so it is float64")
    best.emit()
    if others:
        draft.note(
            f"estimated at {best.cycles:.3g} cycles, against {others[0].cycles:.3g} for the next best kernel"
        )
