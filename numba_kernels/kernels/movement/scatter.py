"""Adds slices into the places that an array of indices names."""

from numba_kernels.kernels.cursor import part_count, part_size
from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.kernels.launch.status import report
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import address, cast_to, codegen, routine
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import either, repeat, when
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.runs import zero_run
from numba_kernels.simd.vector import Vector, fma, maximum, minimum
from shapes.movement.scatter import ScatterJob, ScatterOperands

_LANES = 16
_JOINS = {"none": lambda old, new: new, "mul": Vector.__mul__, "max": maximum, "min": minimum}
_wholes, _reals = cast_to("int64"), cast_to("float64")


def build(dtype: str, reduction: str) -> Routine:
    typed = cast_to(dtype)

    @codegen
    def add_run(x: Pointer, weight: Vector, out: Pointer, length: Vector) -> None:
        def add(first: Vector | int, lanes: int, count: Vector | None = None) -> None:
            value, total = ((own + first).load(lanes, count) for own in (x, out))
            joined = (
                fma(value, convert(weight, dtype), total)
                if reduction == "add"
                else _JOINS[reduction](total, value)
            )
            (out + first).store(joined, count)

        with either(length.equals(1)) as (singly, in_vectors):
            with singly:
                add(0, 0)
            with in_vectors:
                for turn in repeat(length // _LANES):
                    add(turn * _LANES, _LANES)
                with when(rest := length % _LANES):
                    add(length - rest, _LANES, rest)

    def scatter(job: ScatterJob, operands: ScatterOperands, tasks: Tasks) -> None:
        size, inner, parts, blends = job.size, job.inner.size, part_count(job.inner), address(operands.counts)
        for task in range(tasks.start, tasks.stop):
            start, first, length = (
                task // parts * job.outer.chunk,
                task % parts * job.inner.chunk,
                part_size(job.inner, task % parts),
            )
            for outer in range(start, start + part_size(job.outer, task // parts)):
                x = typed(operands.x) + (outer * job.indices * inner + first)
                out = typed(operands.out) + (outer * size * inner + first)
                for row in range((1 if parts == 1 else size) * job.clears):
                    zero_run(out + row * inner, size * inner if parts == 1 else length)
                for i in range(job.indices):
                    given = _wholes(operands.indices)[i]
                    position = given + (size if given < 0 else 0)
                    if not 0 <= position < size:
                        report(tasks, i, given, size)
                        break
                    for tap in range(_wholes(operands.counts)[i] if blends else 1):
                        weight = _reals(operands.weights)[i * job.most_taps + tap] if blends else 1.0
                        add_run(x + i * inner, weight, out + (position + tap) * inner, length)

    return routine(scatter)
