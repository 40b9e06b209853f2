"""Runs maps and reductions together, a strip of one axis at a time, so that their results stay in cache."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from math import prod
from typing import Any

from shapes.axes import Split
from shapes.elementwise.expression import Block, Expression, Source, append_steps
from shapes.integers import ceil_div, even_chunk, larger, last_chunk, round_up, smaller
from shapes.movement.strided import reshaped
from shapes.operands import LINE_BYTES, WORKER, WorkerScratch
from shapes.plan import FIRST_INPUT, RESULT, SCRATCH, Draft, make_plan, spec
from shapes.reduce.fold import plan_fold
from shapes.reduce.rules import with_reduced_axes
from shapes.reduce.totals import accumulator, emit_totals
from shapes.strips import OUT, OWN, SOURCES, StripPhase, StripPlace, StripsJob, StripsOperands
from shapes.target import BLOCK
from shapes.view import Shape, View, long_axes

STRIP_BYTES = 2**17
_MOST_FOLDED = 2**19
"""Elements of a strip that are never stored. With more there would be too few tasks."""
_PRODUCT_ROWS = 48
"""So many repay the packing of b."""
_MOST_SIBLINGS = 4
PARTIAL_SHARE = 16
"""A strip has at least so many elements for each partial result that it stores."""
Cut = tuple[View, int | None]
"""An array and its axis that is cut, or None if every strip reads all of it."""


@dataclass(frozen=True, repr=False)
class Member:
    """A call, on the sources and the results of earlier members, which are numbered in that order."""

    op: str
    planner: Callable[..., None] | None
    """None for a reshape."""
    inputs: tuple[int | None, ...]
    options: tuple[tuple[str, Any], ...]
    shape: Shape
    dtype: str
    axis: int | None
    """The one that is cut. None in the last, if that reduces it."""
    folds: "Member | None" = None
    """The map that a reduction computes for itself. Its `inputs` are then those of the map."""

    def __repr__(self) -> str:
        if self.folds:
            return f"{self.op}({self.folds})"
        formula = dict(self.options).get("expression", "") if self.op == "map" else ""
        return f"{self.op}{formula}({', '.join(f'#{i}' for i in self.inputs if i is not None)})"


def _cut(shape: Shape, axis: int | None, rows: int) -> Shape:
    return shape if axis is None else (*shape[:axis], rows, *shape[axis + 1 :])


def row_bytes(members: Sequence[Member], sources: Iterable[Cut]) -> int:
    """Of all that is read or stored, for one position along the axis."""
    results = ((View.dense(member.shape, member.dtype), member.axis) for member in members if member.planner)
    cut = ((view, axis) for view, axis in (*sources, *results) if axis is not None)
    return sum(prod(_cut(view.shape, axis, 1)) * view.item_bytes for view, axis in cut)


def cuts_rows(members: Sequence[Member]) -> bool:
    """Whether the axis is the innermost of some matrix, whose strips are then not contiguous."""
    every = (own for member in members for own in (member, member.folds) if own)
    return any(own.axis == len(own.shape) - 1 and len(long_axes(own.shape)) > 1 for own in every)


def _fold_form(member: Member) -> Any:
    own, options = member.folds, dict(member.options)
    return own and (member.op, member.dtype, options["axis"], own.dtype, own.axis, member.shape, own.shape)


def _siblings(members: Sequence[Member], number: int, ready: int) -> list[int]:
    """This fold, and later ones like it that read what it reads. One loop then overlaps their work."""
    first = members[number]

    def can_join(own: Member) -> bool:
        shares = set(own.inputs) & set(first.inputs) and all((i or 0) < ready for i in own.inputs)
        return bool(shares) and _fold_form(own) == _fold_form(first)

    later = (i for i in range(number + 1, len(members) - 1) if can_join(members[i]))
    return [number, *islice(later, _MOST_SIBLINGS - 1)]


def _fold_options(folds: Sequence[Member], inputs: Sequence[int | None], rows: int) -> dict[str, Any]:
    steps: list[Expression] = []
    results = []
    for member in folds:
        assert member.folds
        sources = [Source(inputs.index(own)) for own in member.inputs]
        results.append(append_steps(steps, dict(member.folds.options)["expression"], sources).position)
    own, options = folds[0].folds, dict(folds[0].options)
    assert own
    described = {"block": Block(tuple(steps)), "results": tuple(results), "dtype": own.dtype}
    return described | {
        "shape": _cut(own.shape, own.axis, rows),
        "formula": options["formula"],
        "axis": options["axis"],
    }


def _plan_partial(draft: Draft, x: View, *, formula: str, axis: Shape) -> None:
    assert draft.out
    emit_totals(draft, formula, x, draft.result(draft.out.shape, draft.out.dtype))
    draft.choose("reduce", "of one strip")


class _Strip:
    """The phases for a strip of some length. A view's `buffer` is here its place among the operands."""

    def __init__(self, draft: Draft, steps: dict[int, int]) -> None:
        self._draft, self._steps = draft, steps
        self.own_bytes = self.cycles = 0

    def _reserve(self, count: int) -> int:
        start, self.own_bytes = self.own_bytes, self.own_bytes + round_up(count, LINE_BYTES)
        return start

    def _stored(self, shape: Shape, dtype: str) -> View:
        view = View.dense(shape, dtype)
        return view.placed(OWN, self._reserve(view.extent_bytes()[1]))

    def _planned(
        self, planner: Any, inputs: list[View | None], out: View, options: Any
    ) -> Iterator[StripPhase]:
        target = replace(self._draft.target, cores=1)
        program = make_plan(self._draft.op, planner, target, *inputs, out=out, **options).program
        starts = {SCRATCH: (OWN, self._reserve(program.scratch_bytes)), RESULT: (out.buffer, 0)}
        starts |= {FIRST_INPUT + i: (view.buffer, 0) for i, view in enumerate(inputs) if view}
        for phase in program.phases:
            starts[WORKER] = OWN, self._reserve(phase.worker_bytes)
            self.cycles += phase.cycles
            places = (
                self._place(own, *starts[own.buffer]) if own else StripPlace() for own in phase.operands
            )
            yield StripPhase(phase.body, phase.job, tuple(places), phase.tasks)

    def phases(
        self, members: Sequence[Member], sources: list[View], out: View, rows: int
    ) -> Iterator[StripPhase]:
        views: dict[int | None, Any] = {None: None, **dict(enumerate(sources))}
        for number, member in enumerate(members):
            at, shape, is_last = (
                len(sources) + number,
                _cut(member.shape, member.axis, rows),
                member is members[-1],
            )
            if at in views:
                continue
            if not member.planner:
                views[at] = reshaped(views[member.inputs[0]], shape)
            elif member.folds:
                together = [i for i in _siblings(members, number, at) if len(sources) + i not in views]
                inputs = list(dict.fromkeys(own for i in together for own in members[i].inputs))
                every = out.with_axis(0) if is_last else self._stored((len(together), *shape), member.dtype)
                for k, i in enumerate(together):
                    views[len(sources) + i] = every.restrided(
                        every.shape[1:], every.strides[1:], k * every.strides[0]
                    )
                options = _fold_options([members[i] for i in together], inputs, rows)
                yield from self._planned(plan_fold, [views[i] for i in inputs], every, options)
            else:
                views[at] = out if is_last else self._stored(shape, member.dtype)
                options = dict(member.options) | ({"shape": shape} if member.op == "map" else {})
                yield from self._planned(
                    member.planner, [views[i] for i in member.inputs], views[at], options
                )

    def _place(self, view: View, operand: int, start: int) -> StripPlace:
        return StripPlace(operand, start + view.offset_bytes, view.item_bytes, self._steps.get(operand, 0))


def _strips(members: Sequence[Member], sources: Sequence[Cut], least: int = 1) -> Split:
    first = next(own for member in members for own in (member.folds, member) if own and own.axis is not None)
    length, stored = first.shape[first.axis or 0], larger(row_bytes(members, sources), 1)
    folded = sum(prod(_cut(own.folds.shape, own.folds.axis, 1)) for own in members if own.folds)
    least = larger(least, _PRODUCT_ROWS if any(member.op == "matmul" for member in members) else 1)
    most = larger(smaller(STRIP_BYTES // stored, _MOST_FOLDED // larger(folded, 1)), least)
    unit = BLOCK if cuts_rows(members) or most >= 4 * BLOCK else 1
    return Split(length, smaller(even_chunk(length, most, unit), length))


def _emit(draft: Draft, members: Sequence[Member], sources: Sequence[Cut], out: Cut, strips: Split) -> None:
    """If the last member reduces the axis, `out` has one position on it for each strip."""
    arrays = {OUT: out} | dict(enumerate(sources, SOURCES))

    def rows_of(operand: int, rows: int) -> int:
        return 1 if operand == OUT and members[-1].axis is None else rows

    cut = ((i, view, axis) for i, (view, axis) in arrays.items() if axis is not None)
    steps = {i: view.strides[axis] * view.item_bytes * rows_of(i, strips.chunk) for i, view, axis in cut}

    def strip_of(rows: int) -> tuple[_Strip, tuple[StripPhase, ...]]:
        result, *inputs = (
            View(_cut(view.shape, axis, rows_of(i, rows)), view.strides, view.dtype, buffer=i)
            for i, (view, axis) in arrays.items()
        )
        return (strip := _Strip(draft, steps)), tuple(strip.phases(members, inputs, result, rows))

    end, last_phases = strip_of(last_chunk(strips.size, strips.chunk))
    whole, phases = strip_of(strips.chunk) if strips.parts > 1 else (end, ())
    own = WorkerScratch().array(larger(whole.own_bytes, end.own_bytes), "uint8")
    draft.run(
        spec("strips"),
        StripsJob(strips.parts, phases, last_phases),
        StripsOperands(out[0], own, tuple(view for view, _ in sources)),
        tasks=strips.parts,
        cycles=whole.cycles * strips.parts,
    )
    names = ", ".join(member.op for member in members if member.planner)
    draft.choose("reduce.strips", f"{names} run together on {strips.chunk} of {strips.size} rows at a time")


def _emit_in_parts(draft: Draft, members: Sequence[Member], sources: Sequence[Cut], out: View) -> None:
    """Each strip stores a partial result, and a second phase combines them."""
    *earlier, last = members
    x, options = last.folds or members[(last.inputs[0] or 0) - len(sources)], dict(last.options)
    out, reduced = with_reduced_axes(out, x.shape, options["axis"]), options["axis"]
    formula, divisor = ("sum", prod(x.shape) // out.size) if last.op == "mean" else (last.op, 1)
    strips = _strips(members, sources, ceil_div(PARTIAL_SHARE * out.size, prod(_cut(x.shape, x.axis, 1))))
    parts = draft.temporary(_cut(out.shape, x.axis, strips.parts), accumulator(formula, out.dtype))
    last = replace(last, planner=_plan_partial, options=(("formula", formula), ("axis", reduced)))
    _emit(draft, (*earlier, last), sources, (parts, x.axis), strips)
    emit_totals(draft, formula, parts, out, divisor)


def plan_strips(
    draft: Draft, *views: View, members: tuple[Member, ...], axes: tuple[int | None, ...]
) -> None:
    """`axes` has the one that is cut of each source."""
    last, sources = members[-1], list(zip(views, axes, strict=True))
    out = draft.result(last.shape, last.dtype)
    if draft.needs_kernel and last.axis is None:
        _emit_in_parts(draft, members, sources, out)
    elif draft.needs_kernel:
        _emit(draft, members, sources, (out, last.axis), _strips(members, sources))
