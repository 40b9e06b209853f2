"""The same for 3 x 3 weights by Winograd: patches of x and of the gradient are multiplied point by point."""

import operator

from numba_kernels.kernels.conv.box import locate, new_box
from numba_kernels.kernels.conv.weight_grad import locate_share, new_share, start_summing
from numba_kernels.kernels.conv.winograd import redo_directly
from numba_kernels.kernels.conv.winograd_patches import input_transformer
from numba_kernels.kernels.conv.winograd_transforms import gather_weight, transform_gradient
from numba_kernels.kernels.launch.share import Tasks
from numba_kernels.kernels.tile.strip import new_strip
from numba_kernels.kernels.tile.tables import entry, put, set_line
from numba_kernels.runtime.compiler import Routine, helper
from numba_kernels.simd.bridge import cast_to, codegen, invoke, routine
from numba_kernels.simd.flow import Variable, repeat
from numba_kernels.simd.lanes import fold
from numba_kernels.simd.pointer import Pointer, pick, stack
from numba_kernels.simd.runs import zero_run
from numba_kernels.simd.vector import Vector, constant, fma
from shapes.conv.weight_grad import POINTS, SIDE, WeightGradJob, WeightGradOperands
from shapes.target import BLOCK

_floats = cast_to("float32")
_SIZE = SIDE + 2


def build(lanes: int) -> Routine:
    transform_inputs = input_transformer(SIDE + 2, lanes)

    @codegen
    def transform_patch(
        job: Pointer, corner: Pointer, rows: Vector, columns: Vector, points: Pointer
    ) -> None:
        """One block of the gradient, which is zero past `rows` and `columns`."""
        zeros, halfway = stack("float32", BLOCK), stack("float32", _SIZE * SIDE * BLOCK)
        zeros.store(constant(0, "float32", BLOCK))
        down, along, point = job.slides[1].grad, job.slides[2].grad, job.panel_point
        for j in repeat(SIDE):
            column = [
                pick((rows > i) & (columns > j), corner + j * along + down * i, zeros) for i in range(SIDE)
            ]
            for first in range(0, BLOCK, lanes):
                for k, value in enumerate(transform_gradient([(own + first).load(lanes) for own in column])):
                    (halfway + j * BLOCK + (k * SIDE * BLOCK + first)).store(value)
        for i in repeat(_SIZE):
            for first in range(0, BLOCK, lanes):
                row = [(halfway + i * (SIDE * BLOCK) + (j * BLOCK + first)).load(lanes) for j in range(SIDE)]
                for k, value in enumerate(transform_gradient(row)):
                    (points + (i * _SIZE + k) * point + first).store(value)

    @codegen
    def gather_taps(products: Pointer, point: Vector, count: Vector, sums: Pointer, tap: Vector) -> Vector:
        """Returns 0, or NaN if a sum was not finite."""
        poison = Variable(constant(0, "float32", lanes))
        for turn in repeat(count // lanes):
            rows = [
                gather_weight(
                    [(products + turn * lanes + point * (i * _SIZE + j)).load(lanes) for j in range(_SIZE)]
                )
                for i in range(_SIZE)
            ]
            for j, column in enumerate(zip(*rows, strict=True)):
                for i, value in enumerate(gather_weight(column)):
                    (sums + turn * lanes + tap * (3 * i + j)).store(value)
                    poison.value = fma(value, 0.0, poison.value)
        return fold(poison.value, operator.add)

    @helper
    def transform_box(job: Pointer, operands: Pointer, box: Pointer, share: Pointer) -> int:
        """Returns the number of its patches."""
        images, rows, columns, slides, patch = box.spans[0], box.spans[1], box.spans[2], job.slides, 0
        for image in range(images.start, images.start + images.count):
            x = _floats(operands.x) + image * slides[0].x_input + share.channels.start // BLOCK * job.x_block
            grad = (
                _floats(operands.grad)
                + image * slides[0].grad
                + share.filters.start // BLOCK * job.grad_block
            )
            for i in range((rows.count + SIDE - 1) // SIDE):
                for j in range((columns.count + SIDE - 1) // SIDE):
                    row, column = rows.start + i * SIDE, columns.start + j * SIDE
                    inputs, panel = (
                        _floats(operands.inputs) + patch * job.input_patch,
                        _floats(operands.panel) + patch * job.filters.chunk,
                    )
                    for block in range((share.channels.count + BLOCK - 1) // BLOCK):
                        transform_inputs(job, x + block * job.x_block, row, column, inputs + block * BLOCK)
                    corner = grad + (row * slides[1].grad + column * slides[2].grad)
                    for block in range(job.filters.chunk // BLOCK):
                        height = rows.count - i * SIDE if block * BLOCK < share.filters.count else 0
                        transform_patch(
                            job,
                            corner + block * job.grad_block,
                            height,
                            columns.count - j * SIDE,
                            panel + block * BLOCK,
                        )
                    patch += 1
        return patch

    def weight_grad(job: WeightGradJob, operands: WeightGradOperands, tasks: Tasks) -> None:
        share, box, strip, width = new_share(), new_box(), new_strip(), job.filters.chunk
        for task in range(tasks.start, tasks.stop):
            locate_share(share, job, task)
            start_summing(strip, job, operands, share)
            products, count = _floats(operands.products), share.channels.count * width
            for i in range(share.channels.count):
                put(strip.rows + i, entry(i, 0, 0, 0))
            put(operands.depth, entry(0, 0))
            strip.depth.end = strip.depth.lines + 1
            zero_run(products, POINTS * count)
            for number in range(share.boxes.start, share.boxes.start + share.boxes.count):
                locate(box, job.boxes, number)
                set_line(strip.depth, transform_box(job, operands, box, share), job.input_patch, width)
                for point in range(POINTS):
                    strip.a, strip.b = (
                        _floats(operands.inputs) + point * job.input_point,
                        _floats(operands.panel) + point * job.panel_point,
                    )
                    strip.partial = products + point * count
                    invoke(job.tile, strip)
            if (
                gather_taps(
                    products, count, count, _floats(operands.sums) + share.sums, job.channels.size * width
                )
                != 0
            ):
                redo_directly(job, operands, tasks, task)

    return routine(weight_grad)
