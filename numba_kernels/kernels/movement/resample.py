"""Blends runs of rows, by a table of weights."""

from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.runtime.compiler import Routine
from numba_kernels.simd.bridge import cast_to, codegen, routine
from numba_kernels.simd.convert import convert
from numba_kernels.simd.flow import Variable, either, repeat, when
from numba_kernels.simd.pointer import Pointer
from numba_kernels.simd.vector import Vector, constant, fma
from shapes import dtypes
from shapes.movement.resample import ResampleJob, ResampleOperands

_LANES = 16
_wholes, _reals = cast_to("int64"), cast_to("float64")


def build(source: str, stored: str) -> Routine:
    as_source, as_stored, sums = cast_to(source), cast_to(stored), dtypes.working(stored)

    @codegen
    def blend(x: Pointer, out: Pointer, inner: Vector, weights: Pointer, taps: Vector) -> None:
        def blend_lanes(first: Vector | int, lanes: int, count: Vector | None = None) -> None:
            total = Variable(constant(-0.0, sums, lanes))
            for tap in repeat(taps):
                value = convert((x + tap * inner + first).load(lanes, count), sums)
                total.value = fma(value, convert(weights[tap], sums), total.value)
            (out + first).store(total.value, count)

        with either(inner.equals(1)) as (singly, in_vectors):
            with singly:
                blend_lanes(0, 0)
            with in_vectors:
                for turn in repeat(inner // _LANES):
                    blend_lanes(turn * _LANES, _LANES)
                with when(rest := inner % _LANES):
                    blend_lanes(inner - rest, _LANES, rest)

    def resample(job: ResampleJob, operands: ResampleOperands, tasks: Tasks) -> None:
        firsts, counts = _wholes(operands.firsts), _wholes(operands.counts)
        inner, start = job.inner, tasks.start * job.rows.chunk
        x, i = as_source(operands.x) + start // job.outputs * job.size * inner, start % job.outputs
        for row in range(start, min(tasks.stop * job.rows.chunk, job.rows.size)):
            out, weights = as_stored(operands.out) + row * inner, _reals(operands.weights) + i * job.most_taps
            blend(x + firsts[i] * inner, out, inner, weights, counts[i])
            i += 1
            if i == job.outputs:
                x, i = x + job.size * inner, 0

    return routine(resample)
