"""Running sums or products along the middle axis of (outer, length, columns)."""

from numba_kernels.kernels.cursor import part_count, part_size
from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import cast_to, codegen, routine
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import Variable, either, repeat, when
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.runs import copy_run
from numba_kernels.simd.vector import Vector
from shapes.dtypes import working
from shapes.operands import CopyOperands
from shapes.reduce.cumulative import CumulativeJob
from shapes.target import BLOCK


def build(dtype: str, multiplies: bool) -> Routine:
    typed = cast_to(dtype)

    def joined(a: Vector, b: Vector) -> Vector:
        a, b = convert(a, working(dtype)), convert(b, working(dtype))
        return convert(a * b if multiplies else a + b, dtype)

    @codegen
    def accumulate(x: Pointer, out: Pointer, length: Vector, stride: Vector, columns: Vector) -> None:
        def add_part(at: Vector, count: Vector | None) -> None:
            (out + at).store(
                joined((out + (at - stride)).load(BLOCK, count), (x + at).load(BLOCK, count)), count
            )

        copy_run(x, out, columns)
        with either(stride.equals(1)) as (one_column, several):
            with one_column:
                total = Variable(x[0])
                for i in repeat(length - 1):
                    out[i + 1] = total.value = joined(total.value, x[i + 1])
            with several:
                for i in repeat(length - 1):
                    for vector in repeat(columns // BLOCK):
                        add_part((i + 1) * stride + vector * BLOCK, None)
                    with when(rest := columns % BLOCK):
                        add_part((i + 1) * stride + columns - rest, rest)

    def cumulate(job: CumulativeJob, operands: CopyOperands, tasks: Tasks) -> None:
        parts, stride = part_count(job.columns), job.columns.size
        for task in range(tasks.start, tasks.stop):
            for i in range(part_size(job.outer, task // parts)):
                at = (
                    task // parts * job.outer.chunk + i
                ) * job.length * stride + task % parts * job.columns.chunk
                columns = part_size(job.columns, task % parts)
                accumulate(typed(operands.x) + at, typed(operands.out) + at, job.length, stride, columns)

    return routine(cumulate)
