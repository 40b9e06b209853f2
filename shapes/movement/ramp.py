"""Evenly spaced numbers, or just one. It is how a symbolic size becomes a value in a graph."""

from dataclasses import dataclass

from shapes import dtypes
from shapes.axes import Split
from shapes.elementwise.expression import Number
from shapes.elementwise.map import written
from shapes.operands import Operands, Result
from shapes.plan import Draft, spec
from shapes.view import Shape

_TASK_ELEMENTS = 8192


@dataclass(frozen=True)
class RampOperands(Operands):
    out: Result


@dataclass(frozen=True)
class RampJob:
    """A task is a chunk of the elements."""

    elements: Split
    start: Number
    step: Number


def plan_ramp(draft: Draft, *, shape: Shape, dtype: str, start: float, step: float = 0) -> None:
    """It is computed in 64 bits. For a result of integers, `start` and `step` are integers."""
    out = draft.result(shape, dtype)
    if not draft.needs_kernel:
        return
    wide = "float64" if dtype in dtypes.FLOATS else "int64"
    numbers = (Number(real=n) if wide == "float64" else Number(whole=n) for n in (start, step))  # type: ignore[arg-type]
    job, cycles = (
        RampJob(Split(out.size, _TASK_ELEMENTS), *numbers),
        out.size * draft.target.costs.copied_element,
    )
    with written(draft, out, directly=out.is_contiguous and dtype == wide, dtype=wide) as destination:
        draft.run(
            spec("movement.ramp", wide),
            job,
            RampOperands(destination),
            tasks=job.elements.parts,
            cycles=cycles,
        )
    draft.choose("ramp", "its values depend on a size or on an argument, so each call writes them")
