"""The exact convolution of bytes, by the direct kernel. Padding stands for the input's zero point."""

from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

from shapes.broadcast import check_broadcasts_to
from shapes.conv import direct
from shapes.conv.direct_job import DirectOperands
from shapes.conv.geometry import Window
from shapes.conv.operands import as_blocked
from shapes.conv.problem import Form, Problem, result_shape
from shapes.conv.rules import check_channels, read_settings
from shapes.elementwise.expression import Expression, Scalar, X, Y
from shapes.elementwise.map import emit_map, emit_zeros
from shapes.elementwise.rules import emit_over_any_layout
from shapes.errors import ShapeError
from shapes.integers import round_up
from shapes.layout.reorder import emit_from_blocked, plain
from shapes.plan import Draft
from shapes.quantised.formula import Formula, check_bytes, emit_shifted, padded_bytes, shift_to, totals_of
from shapes.target import BLOCK, Target
from shapes.tile.ending import Ended, ended
from shapes.tile.epilogue import Epilogue
from shapes.tile.kind import takes_matrices, unsigned_type
from shapes.view import View

_MOST_PADDING = 2


def _emit(draft: Draft, problem: Problem, is_small: bool, out: View, end: Ended) -> None:
    problem = replace(problem, out=out)
    scheme = direct.best_scheme(problem.typical(), draft.target)
    kind = replace(scheme.kind, is_small=is_small and scheme.kind.product == "quads", ending=end.ending)
    scheme = replace(scheme, kind=kind)
    direct.emit_direct(draft, replace(problem, epilogue=Epilogue.ending_in(end)), scheme)


def _repays_matrices(problem: Problem, target: Target) -> bool:
    """They need a padded copy, which must not be mostly padding."""
    return takes_matrices(target, problem.pixels, problem.channels * problem.taps) and all(
        window.before + window.after <= _MOST_PADDING * window.size for window in problem.windows
    )


def _centred(draft: Draft, view: View, zero: View | None, *, blocked: bool = False) -> View:
    if zero is None:
        return view
    centred = draft.temporary(view.shape, "int16", blocked=blocked)
    emit_over_any_layout(draft, X - Y, [view, zero], centred)
    return centred


def _fill(draft: Draft, view: View, x: View, zero: View | None) -> None:
    shift = shift_to(x, "uint8")
    emit_map(
        draft,
        (X + shift).typed("int32") if zero else Scalar(shift),
        [zero.restrided((), ())] if zero else [],
        view,
    )


def _staged(draft: Draft, problem: Problem, zero: View | None, dtype: str) -> Problem:
    """With x in whole bursts of `dtype`, and padded unless the border path can skip its padding.

    Few channels go last, so that a row of a window is one run: it becomes one tap of more channels.
    """
    x, windows = problem.x, problem.windows
    skips_padding = not (zero or x.dtype != "uint8" or problem.in_matrices)
    is_padded = not skips_padding and problem.interior_pixels != problem.pixels
    joins_taps = problem.channels < BLOCK and windows[-1].dilation == 1 and windows[-1].kernel > 1
    if x.blocked and x.dtype == "uint8" and not (is_padded or joins_taps):
        return replace(problem, x=as_blocked(draft, x, dtype))
    sizes = tuple(own.size + own.before + own.after for own in windows)
    shape = *x.shape[:2], *sizes
    if x.blocked and not joins_taps:
        whole = stage = draft.temporary(shape, dtype, blocked=True)
    else:
        last = View.dense((x.shape[0], *sizes, x.shape[1]))
        # A burst may read past the last pixel's channels.
        whole = draft.temporary((last.size + BLOCK,), dtype)
        stage = whole.restrided(last.shape, last.strides).permuted((0, x.rank - 1, *range(1, x.rank - 1)))
    if sizes != x.shape[2:]:
        _fill(draft, whole.storage(), x, zero)
    skip = sum(own.before * stride for own, stride in zip(windows, stage.strides[2:], strict=True))
    inside = replace(stage, shape=x.shape, offset_bytes=stage.offset_bytes + skip * stage.item_bytes)
    if x.blocked and x.dtype == "uint8" and joins_taps:
        emit_from_blocked(draft, x, inside)
    else:
        emit_shifted(draft, x.storage() if stage.blocked else plain(draft, x), inside.storage())
    windows = tuple(
        replace(own, size=size, before=0, after=0) for own, size in zip(windows, sizes, strict=True)
    )
    if joins_taps:
        *others, row = windows
        windows = *others, Window(row.size - row.kernel + 1, 1, row.stride)
        stage = replace(stage, shape=(x.shape[0], x.shape[1] * row.kernel, *(own.size for own in windows)))
    return replace(problem, x=stage, windows=windows)


def _signed(draft: Draft, weight: View, joins_taps: bool) -> tuple[View]:
    """Its channels are in whole bursts, and as `_staged` has those of x."""
    if not joins_taps:
        return (padded_bytes(draft, weight, "int8", 1, BLOCK),)
    filters, channels, *kernel, row = weight.shape
    joined = draft.temporary((filters, round_up(row * channels, BLOCK), *kernel, 1), "int8")
    emit_zeros(draft, joined)
    by_filter, by_channel, *taps, _ = joined.strides
    emit_shifted(
        draft, weight, joined.restrided(weight.shape, (by_filter, by_channel, *taps, channels * by_channel))
    )
    return (joined,)


def _in_quads(
    draft: Draft, problem: Problem, formula: Formula, zero: View | None, weight_zero: View | None, dtype: str
) -> Problem:
    x, weight, staged = problem.x, problem.weight, _staged(draft, problem, zero, dtype)
    assert weight
    channels, depth, alone = staged.channels, prod(weight.shape[1:]), (1,) * (x.rank - 2)
    staged = replace(
        staged, x=replace(staged.x, shape=(x.shape[0], round_up(channels, BLOCK), *staged.x.shape[2:]))
    )
    if weight.dtype != "int8" or channels % BLOCK or channels != problem.channels:
        staged = replace(staged, arrange_weight=partial(_signed, joins_taps=channels != problem.channels))

    def filter_totals() -> View:
        shape, shift = (weight.shape[0], 1, *alone), shift_to(weight, "int8")
        (totals,) = draft.pack(weight, lambda once, own: (totals_of(once, own, shape, shift),))
        return totals.restrided((weight.shape[0], *alone), (1, *alone))

    def window_totals() -> View:
        ones, totals = (
            draft.temporary((1, *weight.shape[1:]), "int8"),
            draft.temporary((x.shape[0], 1, *problem.out.shape[2:]), "int32"),
        )
        emit_map(draft, Scalar(1), [], ones)
        bare = ended(X, (), totals, 1, DirectOperands)
        assert bare
        _emit(draft, replace(staged, weight=ones), True, totals, bare)
        return totals

    zeros = (
        formula.zero_point(zero, shift_to(x, "uint8")),
        formula.zero_point(weight_zero, shift_to(weight, "int8")),
    )
    formula.correct(*zeros, depth, window_totals, filter_totals)
    return staged


def plan_integer_conv(
    draft: Draft,
    x: View,
    weight: View,
    zero: View | None = None,
    weight_zero: View | None = None,
    *sources: View,
    blocked: bool | None = None,
    is_small: bool = False,
    expression: Expression = X,
    dtype: str = "int32",
    **given: Any,
) -> None:
    """`expression` of the convolution of x - zero by weight - weight_zero, which may be one a filter."""
    op, weight, axes = draft.op, weight.fixed(), weight.rank - 2
    check_bytes(op, x=x, weight=weight)
    settings = read_settings(op, axes, weight.shape, None, **given)
    if x.rank != weight.rank or 0 in weight.shape[1:] or 0 in x.shape[2:]:
        raise ShapeError(f"{op}: x of shape {x.shape} and weight {weight.shape} are empty, or do not fit.")
    form = Form.of(op, x, settings.layout)
    check_channels(op, x, form, weight=weight.shape, bias=None, settings=settings)
    check_broadcasts_to(op, "x's zero point", zero.shape if zero else (), (1,))
    check_broadcasts_to(
        op, "the weight's zero point", weight_zero.shape if weight_zero else (), weight.shape[:1]
    )
    windows = settings.windows(op, x.shape[2:], weight.shape[2:])
    draft.normalise(expression=expression, dtype=dtype)
    x, inputs = form.to_standard(x), [x, weight, zero, weight_zero]
    if axes == 1:
        windows, weight = (Window(1), *windows), weight.with_axis(2)
    shape = result_shape(x, weight.shape[0], windows)
    out = form.result(draft, shape, dtype, blocked=x.blocked if blocked is None else blocked)
    inputs += (form.addend(draft, "an operand", view, out) for view in sources)
    if not draft.needs_kernel:
        return
    problem, formula = Problem(x, out, windows, "int32", settings.groups, weight), Formula("int32")
    if settings.groups == 1:
        per_filter = weight_zero and weight_zero.with_axis(weight_zero.rank, len(windows))
        problem = replace(problem, in_matrices=_repays_matrices(problem, draft.target))
        taken = unsigned_type(draft.target, is_small=is_small)
        problem = _in_quads(draft, problem, formula, zero, per_filter, taken)
    else:
        per_filter = weight_zero and weight_zero.with_axis(weight_zero.rank, weight.rank - 1)
        problem = replace(
            problem, x=_centred(draft, x, zero, blocked=True), weight=_centred(draft, weight, per_filter)
        )
    whole = formula.whole(expression, inputs)
    formula.emit(draft, whole, out, 1, DirectOperands, partial(_emit, draft, problem, is_small))
    draft.products = out.size * prod(weight.shape[1:])
