"""Resizes one axis at a time. A small phase first lists the run of inputs that each output blends."""

from dataclasses import dataclass
from math import floor, inf, prod

from shapes import dtypes, options
from shapes.axes import Split
from shapes.elementwise.map import contiguous, emit_copy, written
from shapes.errors import ShapeError
from shapes.integers import ceil_div, larger
from shapes.layout.reorder import LAYOUTS, plain
from shapes.movement.gather import emit_gather
from shapes.movement.scatter import emit_scatter
from shapes.operands import Input, Operands, Result
from shapes.plan import Draft, spec
from shapes.view import Shape, View

NEAREST, CENTRED_NEAREST, LINEAR, CUBIC, AREA = range(5)
_MODES = {
    "nearest": (NEAREST, 0),
    "nearest-exact": (CENTRED_NEAREST, 0),
    "linear": (LINEAR, 1),
    "bilinear": (LINEAR, 2),
    "trilinear": (LINEAR, 3),
    "bicubic": (CUBIC, 2),
    "area": (AREA, 0),
}
"""Each one's rule, and the number of axes that it is for, if just one."""
_TASK_ELEMENTS, _TASK_BLENDS = 8192, 512


@dataclass(frozen=True)
class Rule:
    """How the `outputs` of an axis of `size` inputs are made."""

    mode: int
    size: int
    outputs: int
    ratio: float
    """From one output to the next, in inputs. If it is 0, the sizes give it."""
    aligns_corners: bool

    @property
    def most_taps(self) -> int:
        return ceil_div(self.size, self.outputs) + 1 if self.mode == AREA else (1, 1, 2, 4)[self.mode]


@dataclass(frozen=True)
class BlendsJob:
    """A task is a chunk of the outputs."""

    rule: Rule
    outputs: Split
    most_taps: int


@dataclass(frozen=True)
class BlendsOperands(Operands):
    firsts: Result
    counts: Result
    weights: Result
    """`most_taps` for each output."""


@dataclass(frozen=True)
class ResampleJob:
    """x is (outer, size, inner). A task is a chunk of the result's outer x `outputs` rows."""

    size: int
    outputs: int
    inner: int
    rows: Split
    most_taps: int


@dataclass(frozen=True)
class ResampleOperands(Operands):
    x: Input
    firsts: Input
    counts: Input
    weights: Input
    out: Result


def _emit_axis(draft: Draft, x: View, axis: int, rule: Rule, out: View, backwards: bool) -> None:
    """Both views are contiguous."""
    outputs, taps, costs = Split(rule.outputs, _TASK_BLENDS), rule.most_taps, draft.target.costs
    firsts, counts = (draft.temporary((rule.outputs,), "int64") for _ in range(2))
    weights = draft.temporary((rule.outputs, taps), "float64")
    blends = BlendsOperands(firsts, counts, weights)
    cycles = weights.size * 4 * costs.gathered_index
    draft.run(
        spec("movement.blends"), BlendsJob(rule, outputs, taps), blends, tasks=outputs.parts, cycles=cycles
    )
    if backwards:
        return emit_scatter(draft, x, firsts, axis, out, counts=counts, weights=weights)
    if rule.mode < LINEAR:
        return emit_gather(draft, x, firsts, axis, out)
    inner = prod(x.shape[axis + 1 :])
    rows = Split(prod(out.shape[: axis + 1]), larger(_TASK_ELEMENTS // (inner * taps), 1))
    draft.run(
        spec("movement.resample", x.dtype, out.dtype),
        ResampleJob(rule.size, rule.outputs, inner, rows, taps),
        ResampleOperands(x, firsts, counts, weights, out),
        tasks=rows.parts,
        cycles=taps * (out.size * costs.gathered_element + rows.size * costs.gathered_index),
    )


def emit_resampled(draft: Draft, x: View, rules: dict[int, Rule], out: View, backwards: bool = False) -> None:
    """The last axes are the slowest to blend, so each is done while the array is smallest.

    `backwards`, each element of x is added to the inputs that it would have been made from.
    """
    shrinking = [axis for axis, rule in rules.items() if rule.outputs < rule.size]
    order = shrinking + [axis for axis in reversed(rules) if axis not in shrinking]
    order = order[::-1] if backwards else order
    if not order:
        emit_copy(draft, x, out)
        return
    x = contiguous(draft, x, x.dtype)
    with written(draft, out, directly=out.is_contiguous) as last:
        for axis in order:
            rule = rules[axis]
            shape = *x.shape[:axis], out.shape[axis], *x.shape[axis + 1 :]
            between = x.dtype if rule.mode < LINEAR and not backwards else dtypes.working(out.dtype)
            resized = last if axis == order[-1] else draft.temporary(shape, between)
            _emit_axis(draft, x, axis, rule, resized, backwards)
            x = resized


def _read_layout(op: str, x: View, layout: object, mode_axes: int, given: object) -> str:
    """The mode, the sizes or the layout say how many axes an image has. Otherwise x has two more."""
    layout = options.choice(op, "layout", layout, sum(LAYOUTS.values(), ()))
    listed = len(options.items(given)) if options.is_sequence(given) else 0
    # "NCHW" is the default, so it says only that the channels are first.
    axes = mode_axes or (len(layout) - 2) * (layout != "NCHW") or listed or x.rank - 2
    if axes not in LAYOUTS or x.rank not in (axes + 2, axes + 1) or listed not in (0, axes):
        raise ShapeError(
            f"{op}: x must have images, channels and then 1 to 3 axes, as many as the mode, the layout and "
            f"the sizes {given} are for, but has shape {x.shape}."
        )
    return LAYOUTS[axes][layout.endswith("C") and not x.blocked]


def _read_factors(op: str, scale_factor: object, axes: int) -> tuple[float, ...]:
    factors = tuple(options.number(op, "scale_factor", own) * 1.0 for own in options.items(scale_factor))
    if not all(0 < factor < inf for factor in factors):
        raise ValueError(f"{op}: scale_factor must be positive and finite, but is {scale_factor}.")
    return factors * (axes // len(factors))


def plan_interpolate(
    draft: Draft,
    x: View,
    *,
    size: object = None,
    scale_factor: object = None,
    mode: object = "nearest",
    align_corners: object = None,
    layout: object = "NCHW",
) -> None:
    op = draft.op
    kind, mode_axes = _MODES[mode := options.choice(op, "mode", mode, tuple(_MODES))]
    if (size is None) == (scale_factor is None):
        raise ValueError(f"{op}: pass either size or scale_factor.")
    if align_corners is not None and kind not in (LINEAR, CUBIC):
        raise ValueError(f"{op}: align_corners is only for the linear and cubic modes, not {mode!r}.")
    aligns = align_corners is not None and options.flag(op, "align_corners", align_corners)
    layout = _read_layout(op, x, layout, mode_axes, scale_factor if size is None else size)
    axes = len(layout) - 2
    first = x.rank - axes - layout.endswith("C")
    old: Shape = x.shape[first : first + axes]
    if size is None:
        factors = _read_factors(op, scale_factor, axes)
        new = tuple(floor(own * factor) for own, factor in zip(old, factors, strict=True))
        draft.normalise(scale_factor=factors)
    else:
        new, factors = options.integers(op, "size", size), (inf,) * axes
        draft.normalise(size=(new := new * (axes // max(len(new), 1))))
    if len(new) != axes or not all(own > 0 for own in old + new):
        raise ShapeError(f"{op}: an image of {old} cannot be resized to {new}: no size may be below 1.")
    draft.normalise(layout=layout, align_corners=aligns or None)
    x = x if x.rank == len(layout) else plain(draft, x)
    dtype = x.dtype if kind < LINEAR else dtypes.holding_float(x.dtype)
    out = draft.result(x.shape[:first] + new + x.shape[first + axes :], dtype, blocked=x.blocked)
    if not draft.needs_kernel:
        return
    emit_resampled(draft, x.storage(), _rules(kind, first, old, new, factors, aligns), out.storage())
    draft.choose("resample", "one axis at a time, by a table of the inputs that each output takes")


def _rules(
    kind: int, first: int, old: Shape, new: Shape, factors: tuple[float, ...], aligns: bool
) -> dict[int, Rule]:
    return {
        first + i: Rule(kind, old[i], new[i], 1 / factor, aligns)
        for i, factor in enumerate(factors)
        # As in PyTorch, a linear axis that keeps its size keeps its values.
        if old[i] != new[i] or (kind != LINEAR and factor not in (1, inf))
    }


def plan_interpolate_grad(
    draft: Draft,
    grad: View,
    *,
    size: Shape,
    scale_factor: tuple[float, ...] | None,
    mode: str,
    align_corners: bool | None,
    layout: str,
) -> None:
    """By the x, of images of `size`, of an `interpolate` with these options in their normal form."""
    first = grad.rank - len(size) - layout.endswith("C")
    new = grad.shape[first : first + len(size)]
    out = draft.result(
        grad.shape[:first] + size + grad.shape[first + len(size) :], grad.dtype, blocked=grad.blocked
    )
    if draft.needs_kernel:
        rules = _rules(
            _MODES[mode][0], first, size, new, scale_factor or (inf,) * len(size), bool(align_corners)
        )
        emit_resampled(draft, grad.storage(), rules, out.storage(), backwards=True)
        draft.choose("scatter", "one axis at a time, each element is added to the inputs that it blended")
