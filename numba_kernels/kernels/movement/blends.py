"""Lists, for each output along a resized axis, the run of inputs that it blends and their weights."""

from numba_kernels.kernels.cursor import part_size
from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.runtime.compiler import Routine, helper
from numba_kernels.simd.bridge import cast_to, codegen, routine
from numba_kernels.simd.convert import convert
from numba_kernels.simd.vector import Vector, where
from shapes.movement.resample import AREA, CENTRED_NEAREST, CUBIC, LINEAR, BlendsJob, BlendsOperands

_CUBIC_SLOPE = -0.75
_wholes, _reals = cast_to("int64"), cast_to("float64")


@codegen
def _in_float32(value: Vector) -> Vector:
    """As PyTorch has it when it looks for the nearest input, unless that would skip some."""
    return where(value < 2.0**24, convert(convert(value, "float32"), "float64"), value)


@helper
def _cubic(distance: float) -> float:
    if distance <= 1:
        return ((_CUBIC_SLOPE + 2) * distance - (_CUBIC_SLOPE + 3)) * distance * distance + 1
    return (((distance - 5) * distance + 8) * distance - 4) * _CUBIC_SLOPE


def list_blends(job: BlendsJob, operands: BlendsOperands, tasks: Tasks) -> None:
    rule, firsts, counts = job.rule, _wholes(operands.firsts), _wholes(operands.counts)
    size, ratio = rule.size, rule.ratio if rule.ratio else rule.size / rule.outputs
    if rule.aligns_corners:
        ratio = (size - 1) / max(rule.outputs - 1, 1)
    for task in range(tasks.start, tasks.stop):
        for i in range(task * job.outputs.chunk, task * job.outputs.chunk + part_size(job.outputs, task)):
            weights = _reals(operands.weights) + i * job.most_taps
            if rule.mode < LINEAR:
                position = _in_float32(_in_float32(ratio) * (i + 0.5 * (rule.mode == CENTRED_NEAREST)))
                firsts[i], counts[i], weights[0] = min(int(position), size - 1), 1, 1.0
            elif rule.mode == AREA:
                firsts[i] = i * size // rule.outputs
                counts[i] = ((i + 1) * size + rule.outputs - 1) // rule.outputs - firsts[i]
                for tap in range(counts[i]):
                    weights[tap] = 1 / counts[i]
            else:
                position = ratio * i if rule.aligns_corners else ratio * (i + 0.5) - 0.5
                below = int(position + 1) - 1
                # An output that lies on an input takes only that, so that a NaN beside it stays there.
                reach = 0 if position == below else 2 if rule.mode == CUBIC else 1
                low, high = below - max(reach - 1, 0), below + reach
                firsts[i] = first = min(max(low, 0), size - 1)
                counts[i] = min(max(high, 0), size - 1) + 1 - first
                for tap in range(counts[i]):
                    weights[tap] = 0.0
                for source in range(low, high + 1):
                    distance = abs(position - source)
                    weight = _cubic(distance) if rule.mode == CUBIC else 1 - distance
                    weights[min(max(source, 0), size - 1) - first] += weight


def build() -> Routine:
    return routine(list_blends)
